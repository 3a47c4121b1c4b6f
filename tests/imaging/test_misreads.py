"""Angles, cubes and arguments with units give the clean numbers, or a refusal with a remedy."""

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
import scipy.io
from astropy.coordinates import Angle
from astropy.io import fits
from astropy.nddata import CCDData, NDData
from astropy.table import Column, MaskedColumn, QTable, Table
from astropy.utils.masked import Masked

from rocopt import imaging
from tests.disks import full_disk
from tests.imaging.scenes import stamp

DEGREES = np.array([-14.25, 3.5, 67.0, 80.0])
RADIANS = np.radians(DEGREES)
CUBE = np.random.default_rng(0).normal(size=(4, 8, 8))


def angles_of(source):
    return imaging.load(CUBE, source, stamp()).angles


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "angles.csv").write_bytes(text.encode())
        return angles_of(tmp_path / "angles.csv")

    return read


def column(heading, values, row="{}"):
    return "\n".join([heading, *map(row.format, values)])


def test_decimal_commas_between_spaces_are_read(read):
    for text in "-14,25 3,5 67 80,0", "frame angle\n1 -14,25\n2 3,5\n3 67\n4 80":
        np.testing.assert_array_equal(read(text), DEGREES)


@pytest.mark.parametrize("options", [{}, {"index": False}, {"header": False}])
def test_index_or_numbered_heading_is_settled_by_the_frames(read, options):
    np.testing.assert_array_equal(read(pd.Series(DEGREES).to_csv(**options)), DEGREES)


def test_honest_angles_from_zero_and_blank_rows_are_read(read):
    assert read("0\n10\n\n20\n30").tolist() == [0, 10, 20, 30]


def test_total_row_never_stands_in_for_a_missing_angle(read):
    with pytest.raises(ValueError, match="line 5 has the label 'Mean'"):
        read("file,angle\na,10\nb,20\nc,60\nMean,30")


def test_blank_cell_is_refused_by_its_line(read):
    with pytest.raises(ValueError, match="line 3 has a blank"):
        read("angle\n-14.25\n\n67\n80")


@pytest.mark.parametrize(
    "text",
    [
        column("angle (rad)", RADIANS),
        column("# Parallactic angles in radians", RADIANS),
        column("theta_rad", RADIANS),
        column("PA/mrad", 1000 * RADIANS),
        column("rotation [arcmin]", 60 * DEGREES),
        column("angle (turns)", DEGREES / 360),
        column("time (s) parang [rad]", RADIANS, "7 {}"),
        column("time,angle\ns,radians", RADIANS, "7,{}"),
        column('"seeing (arcsec)";"Angle (Rad)"', RADIANS, "1;{}"),
        "# unit: rad\n" + ", ".join(map(str, RADIANS)),
    ],
)
def test_radians_and_other_units_in_a_heading_are_converted(read, text):
    np.testing.assert_allclose(read(text), DEGREES)


@pytest.mark.parametrize(
    "heading",
    [
        *("Second cycle", "Cycle 3", "band H", "Angles over 2 hours", "Night 2 (cloudy)"),
        *("# pixel scale: 27 mas", "# seeing 0.6 arcsec", "PA (deg E of N)", "angle (°)"),
        "# converted from radians\nangle (deg)",
    ],
)
def test_a_title_does_not_change_the_unit(read, heading):
    np.testing.assert_array_equal(read(column(heading, DEGREES)), DEGREES)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (column("angle (furlong)", DEGREES), "unit 'furlong'"),
        (column("angles in furlongs", DEGREES), "unit 'furlongs'"),
        (column("time,angle\ns,furlong", DEGREES, "7,{}"), "unit 'furlong'"),
        (column("angle_grad", DEGREES), "unit 'grad'"),
        (column("angle [0.01 deg]", DEGREES), "unit '0.01 deg'"),
        (column("# converted from radians", DEGREES), "line 1 has the word 'radians'"),
        (column("# rotation centre (arcsec): 0.1 0.2", DEGREES), "line 1 has the word 'arcsec'"),
        (column("", RADIANS, "{} rad"), "line 2 has the word 'rad'"),
    ],
)
def test_unknown_or_doubtful_unit_is_refused(read, text, words):
    with pytest.raises(ValueError, match=words):
        read(text)


@pytest.mark.parametrize(
    "source",
    [
        RADIANS * u.rad,
        list(RADIANS * u.rad),
        Angle(DEGREES / 15, "hourangle"),
        Column(RADIANS, unit="rad"),
        MaskedColumn(3600 * DEGREES, unit="arcsec"),
        QTable({"mjd": np.ones(4), "parang": RADIANS * u.rad}),
        pd.Series(RADIANS, name="angle (rad)"),
        pd.DataFrame({"angle_rad": RADIANS}),
        fits.table_to_hdu(Table({"PARANG": RADIANS * u.rad})),
        fits.table_to_hdu(Table({"PARANG": RADIANS * u.rad})).data,
    ],
    ids=lambda source: type(source).__name__,
)
def test_radians_and_other_units_of_an_object_are_converted(source):
    np.testing.assert_allclose(angles_of(source), DEGREES)


def test_unknown_unit_of_an_object_or_in_fits_is_refused(tmp_path):
    fits.writeto(tmp_path / "a.fits", DEGREES, fits.Header({"BUNIT": "ADU"}))
    for source in DEGREES * u.m, Column(DEGREES, unit="s"), tmp_path / "a.fits":
        with pytest.raises(ValueError, match="not a known unit of angle"):
            angles_of(source)


def test_other_units_in_fits_are_converted(tmp_path):
    fits.writeto(tmp_path / "image.fits", 60 * DEGREES, fits.Header({"BUNIT": "arcmin"}))
    Table({"PARANG": 1000 * RADIANS * u.mrad}).write(tmp_path / "unit.fits")
    Table({"PARANG_RAD": RADIANS}).write(tmp_path / "name.fits")
    for name in "image", "unit", "name":
        np.testing.assert_allclose(angles_of(tmp_path / f"{name}.fits"), DEGREES)


def test_null_values_are_missing(tmp_path):
    stored, mask = np.array([10, -99, 30, 40]), [False, True, False, False]
    tables = {
        "binary": fits.BinTableHDU.from_columns([fits.Column("PA", "J", null=-99, array=stored)]),
        "scaled": fits.BinTableHDU.from_columns([fits.Column("PA", "J", null=-99, array=stored)]),
        "ascii": fits.TableHDU.from_columns([fits.Column("PA", "I6", null="-99", array=stored)]),
    }
    for name, hdu in tables.items():
        hdu.writeto(tmp_path / f"{name}.fits")
    fits.setval(tmp_path / "scaled.fits", "TSCAL1", value=0.5, ext=1)
    image = fits.PrimaryHDU(stored, fits.Header({"BLANK": -99}))
    masked = MaskedColumn(stored, mask=mask, unit="deg"), Masked(stored * u.deg, mask)
    for source in *tmp_path.iterdir(), image, *masked:
        with pytest.raises(ValueError, match="frame 1 has no angle"):
            angles_of(source)


def test_quantity_in_place_of_pixels_or_a_flux_is_refused(found):
    calls = [
        lambda: imaging.load(CUBE, DEGREES, stamp(), center=Column([4, 4], unit="arcsec")),
        lambda: imaging.load(CUBE, DEGREES, stamp(), fwhm=2 * u.mas),
        lambda: imaging.inject(found, 3 * u.mJy),
        lambda: imaging.contrast_curve(found, separations=Column([8.0], unit="arcsec")),
        lambda: found.field.observation.position(0.5 * u.arcsec, 30),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"has the unit \w+\. Give plain numbers"):
            call()
    assert imaging.load(CUBE, DEGREES, stamp(), center=[3, 4] * u.pix).center == (3, 4)


def test_full_disk_leaves_the_old_maps_and_candidates_intact(found, tmp_path):
    found.save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with full_disk(), pytest.raises(OSError, match="too large"):
        found.save(tmp_path, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_astropy_objects_are_read_as_cubes_with_their_masks():
    mask = np.zeros(CUBE.shape, bool)
    mask[:, 2, 3] = True
    clean = np.where(mask, np.nan, CUBE)
    sources = [
        CCDData(CUBE, unit="adu", mask=mask),
        NDData(CUBE, mask=mask),
        [CCDData(frame, unit="adu", mask=mask[0]) for frame in CUBE],
        fits.PrimaryHDU(clean),
        fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(clean, name="SCI")]),
        clean * u.Jy,
    ]
    for source in sources:
        cube = imaging.load(source, DEGREES, CCDData(stamp(), unit="adu")).cube
        assert type(cube) is np.ndarray
        np.testing.assert_array_equal(cube[0], clean)


def test_binary_files_are_read_or_named_with_their_remedy(tmp_path):
    np.savez(tmp_path / "psf.npz", stamp())
    np.savez(night := tmp_path / "night.npz", cube=CUBE, angles=DEGREES)
    observation = imaging.load(f"{night}[cube]", f"{night}[angles]", tmp_path / "psf.npz")
    np.testing.assert_array_equal(observation.cube[0], CUBE)
    np.testing.assert_array_equal(observation.angles, DEGREES)
    with pytest.raises(ValueError, match=r"Use 'night.npz\[cube\]' or"):
        imaging.load(night, DEGREES, stamp())
    scipy.io.savemat(mat := tmp_path / "night.mat", {"cube": CUBE})
    for arguments in (mat, DEGREES, stamp()), (CUBE, mat, stamp()), (CUBE, DEGREES, mat):
        with pytest.raises(ValueError, match=r"night\.mat is a MATLAB file.*loadmat"):
            imaging.load(*arguments)
