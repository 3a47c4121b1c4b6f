import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from rocopt import imaging
from rocopt.imaging.reading import read_angles, read_image
from tests.imaging.scenes import scene, stamp

ANGLES = [-14.25, 3.5, 67.0]


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def test_big_endian_and_unsigned_pixels_keep_their_values(tmp_path):
    fits.writeto(tmp_path / "float.fits", np.full((3, 8, 8), 2.5, ">f4"))
    cube, _ = read_image(tmp_path / "float.fits", "cube", 3)
    assert cube.dtype == np.dtype("=f8")
    assert (cube == 2.5).all()
    counts = np.full((3, 8, 8), 103, np.uint16)
    counts[0] = 100
    fits.writeto(tmp_path / "counts.fits", counts)
    for source in (counts, tmp_path / "counts.fits"):
        cube, _ = read_image(source, "cube", 3)
        assert (cube[0] - cube[1] == -3).all()


def test_cube_in_an_extension_is_found_and_named(tmp_path):
    path, cube = tmp_path / "cube.fits", noise(3, 8, 8)
    errors, science = fits.ImageHDU(cube**2, name="ERR"), fits.ImageHDU(cube, name="SCI")
    fits.HDUList([fits.PrimaryHDU(), errors, science]).writeto(path)
    observation = imaging.load(path, ANGLES, stamp())
    np.testing.assert_array_equal(observation.cube[0], cube)
    assert "extension SCI" in str(observation)
    for choice in ("err", "1"):
        np.testing.assert_array_equal(read_image(f"{path}[{choice}]", "cube", 3)[0], cube**2)
    with pytest.raises(ValueError, match=r"HDU 0 is empty.*SCI"):
        read_image(f"{path}[0]", "cube", 3)


def test_ambiguous_missing_and_broken_files_are_refused(tmp_path):
    cubes = [fits.ImageHDU(noise(3, 30, 30), name=name) for name in ("LEFT", "RIGHT")]
    fits.HDUList([fits.PrimaryHDU(), *cubes]).writeto(tmp_path / "two.fits")
    fits.writeto(tmp_path / "flat.fits", noise(8, 8))
    (tmp_path / "text.fits").write_text("not an image")
    for name, message in [
        ("two", r"several HDUs.*LEFT.*RIGHT"),
        ("flat", "right shape"),
        ("text", "not a complete FITS"),
        ("absent", "no file"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_image(tmp_path / f"{name}.fits", "cube", 3)


@pytest.mark.filterwarnings("ignore:File may have been truncated")
def test_truncated_cube_is_refused(tmp_path):
    path = tmp_path / "cube.fits"
    fits.writeto(path, noise(3, 30, 30))
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(ValueError, match="not a complete FITS"):
        read_image(path, "cube", 3)


def test_wrapped_angles_are_unwrapped_and_columns_flattened():
    angles = read_angles([[170], [179], [-172]])
    assert angles.shape == (3,)
    assert (np.ptp(angles), angles.mean()) == (18, 179)
    with pytest.raises(ValueError, match="one row or one column"):
        read_angles(np.ones((3, 2)))
    with pytest.raises(ValueError, match="one angle per frame"):
        imaging.load(noise(3, 8, 8), [0, 30], stamp())


@pytest.mark.parametrize(
    "text",
    [
        "-14.25\n3.5\n67\n",
        "\ufeff-14.25\r\n\r\n 3.5 \r\n6.7E+01\r\n\r\n",
        "-14.25, 3.5, 67",
        "[-14.25, 3.5, 67]",
        "−14.25 3.5 67  # degrees",
        "Night 2 of the run\n\nPARANG\n-14.25\n3.5\n67",
        "# frame  parang\n0  -14.25\n1  3.5\n2  67",
        '"Frame","PA (deg)"\n0,"-14.25"\n1,"3.5"\n2,"67"',
        "frame;angle\n0;-14,25\n1;3,5\n2;67\n;\n",
        "frame,note,angle\n0,,-14.25\n1,cloud,3.5\n2,,67",
        "file,filter,angle\n,,deg\na.fits,L,-14.25\nb.fits,L,3.5\nc.fits,L,67",
        "frame;angle\n0;-14,250\n1;3,500\n2;67,000",
        "date\tangle\n2013-01-31\t-14.25\n2013-01-31\t3.5\n2013-01-31\t67",
    ],
)
def test_angle_text_reads_as_people_save_it(tmp_path, text):
    (tmp_path / "angles.txt").write_bytes(text.encode())
    np.testing.assert_array_equal(read_angles(tmp_path / "angles.txt", [3]), ANGLES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 -14.25\n1 3.5\n2 67", "which of the 2 column"),
        ("frame,angle\n0,\n1,\n2,", "only column of numbers .* is 'frame'"),
        ("-14,25\n3,5\n67,0", "decimal points"),
        ("-14.25\n3.5 4\n67", "line 2"),
        ("note angle mjd\na -14.25 1\n3.5 2\nb 67 3", "line 3"),
        ("Angles of the night\n0 -14.25\n1 3.5\n2 67", "which of the 2 column"),
        ("-14.25\nn/a\n67", "line 2"),
        ("-14.25\nnan\n67", "frame 1"),
        ("angles\n", "no rows of numbers"),
    ],
)
def test_doubtful_angle_text_is_refused(tmp_path, text, message):
    (tmp_path / "angles.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_angles(tmp_path / "angles.txt")


def test_angles_in_fits_images_and_tables(tmp_path):
    fits.writeto(tmp_path / "column.FITS", np.array(ANGLES, ">f4")[:, None])
    table = Table({"MJD": [1.0, 2.0, 3.0], "PARANG": np.radians(ANGLES)}, units={"PARANG": "rad"})
    table.write(tmp_path / "table.fits")
    for name in ("column.FITS", "table.fits"):
        np.testing.assert_allclose(read_angles(tmp_path / name), ANGLES)


def test_a_bad_pixel_is_masked_alone():
    cube = 1 + noise(3, 8, 8)
    cube[1, 4, 5] = np.nan
    for source in (cube, np.ma.masked_invalid(cube), np.nan_to_num(cube, nan=np.inf)):
        observation = imaging.load(source, ANGLES, stamp())
        assert np.isfinite(observation.cube).sum() == 3 * 63
        assert "63 pixels used, 1 masked" in str(observation)
    assert np.isnan(cube).sum() == 1, "the caller's array is untouched"


def test_passing_gaps_are_filled_and_blank_frames_dropped():
    cube, angles, psf = scene()
    damaged = cube.copy()
    damaged[2, 10, 12], damaged[5], damaged[:, :, 0] = np.nan, np.nan, 0.0
    observation = imaging.load(damaged, angles, psf)
    np.testing.assert_array_equal(observation.angles, np.delete(angles, 5))
    assert observation.usable.sum() == 33 * 32
    assert abs(observation.cube[0, 2, 10, 12] - cube[2, 10, 12]) < 5  # pixel noise is 1
    assert "mostly blank: 5." in str(observation)


def test_channels_may_come_before_or_after_frames():
    cube = noise(2, 3, 8, 8)
    for layout in (cube, cube.swapaxes(0, 1)):
        np.testing.assert_array_equal(imaging.load(layout, ANGLES, stamp()).cube, cube)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cube": noise(8, 8)}, "cube must be"),
        ({"cube": np.ones((3, 8, 8))}, "no usable pixel"),
        ({"cube": np.full((3, 8, 8), np.nan)}, "at least 3 frames"),
        ({"cube": noise(1001, 4, 4), "angles": np.arange(1001)}, "limits are 1000"),
        ({"cube": noise(3, 8, 8) * 1j}, "real numbers"),
        ({"angles": [5, 5, 365]}, "all equal"),
        ({"psf": -stamp()}, "positive peak"),
        ({"psf": np.where(stamp() > 0.2, np.nan, stamp())}, "hole"),
        ({"psf": np.stack([stamp()] * 4)}, "Average a sequence"),
        ({"center": (8, 3)}, "outside the frame"),
        ({"center": 4}, "two numbers"),
        ({"psf_center": (40, 3)}, "outside the PSF"),
        ({"fwhm": 0.1}, "fwhm"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        imaging.load(**{"cube": noise(3, 8, 8), "angles": ANGLES, "psf": stamp()} | change)
