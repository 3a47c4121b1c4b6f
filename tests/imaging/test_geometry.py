import numpy as np
import pytest

from rocopt import imaging
from rocopt.imaging.patches import Cells
from rocopt.imaging.pixels import bin_pixels
from tests.imaging.scenes import FWHM, gaussian, light, scene, stamp


def observe(size, angles=(0, 30, 60), psf=None, **options):
    cube = np.random.default_rng(0).normal(size=(len(angles), size, size))
    return imaging.load(cube, angles, stamp() if psf is None else psf, **options)


def test_thirty_degrees_east_of_north_is_theta_120():
    observation = observe(33)
    x, y = observation.position(10, 120)
    np.testing.assert_allclose([x - 16, y - 16], [-5, 8.660], atol=1e-3)
    np.testing.assert_allclose(observation.polar(x, y), [10, 120])
    np.testing.assert_allclose(np.array(observation.track(x, y))[:, 1], [16, 26])
    np.testing.assert_allclose(observe(33, reverse=True).track(26, 16)[1][1], 21)


def test_default_centre_is_stated_and_can_be_set():
    for size in (8, 9):
        assert observe(size).center == (4, 4)
        assert "x = 4, y = 4 (0-based)" in str(observe(size))
    np.testing.assert_allclose(observe(8, center=(3.5, 3.5)).track(5.5, 3.5)[1][1], 2.5)


@pytest.mark.parametrize("size", [15, 16])
def test_psf_centre_and_width_are_measured(size):
    dy, dx = np.indices((size, size))
    psf = gaussian(dx - 7.3, dy - 8.6, 4.0)
    psf[0, 0] = psf[3, 12] = np.nan
    observation = observe(33, psf=psf)
    np.testing.assert_allclose(observation.psf.centers, [[7.3, 8.6]], atol=0.01)
    assert observation.fwhm == pytest.approx(4.0, abs=0.02)


def test_profiles_follow_the_track_between_pixels():
    rng = np.random.default_rng(1)
    for _ in range(5):
        center, (x, y), angles = (
            rng.uniform(14, 18, 2),
            rng.uniform(6, 26, 2),
            rng.uniform(-99, 99, 3),
        )
        profiles = observe(33, angles, center=center).profiles(x, y)
        np.testing.assert_allclose(profiles[0], light(x, y, angles, 33, center), atol=0.01)


def test_a_source_on_the_edge_is_clipped_not_wrapped():
    frame = observe(16, psf=stamp(5)).profiles(0, 8)[0, 0]
    np.testing.assert_allclose(frame[6:11, :3], stamp(5)[:, 2:], atol=1e-3)
    assert not frame[:, 4:].any()


def test_patch_holds_the_pixels_within_one_fwhm_of_the_track():
    rng = np.random.default_rng(2)
    rows, columns = np.indices((33, 33))
    for _ in range(20):
        observation = observe(
            33, rng.uniform(-180, 180, 5), center=rng.uniform(15, 17, 2), fwhm=FWHM
        )
        x, y = rng.uniform(8, 24, 2)
        along_x, along_y = (values[:, None, None] for values in observation.track(x, y))
        distance = np.hypot(columns - along_x, rows - along_y).min(axis=0)
        for fewest in (0, 150):
            patch = Cells(observation, 1, fewest).patch(x, y)
            limit = max(FWHM, np.sort(distance.ravel())[fewest - 1] if fewest else 0)
            chosen = np.zeros((33, 33), bool)
            chosen[patch.rows, patch.columns] = True
            np.testing.assert_array_equal(chosen, distance <= limit)


@pytest.mark.parametrize("size", [2, 3])
def test_binned_profiles_are_the_profiles_binned(size):
    observation = imaging.load(*scene(fwhm=7.0, size=41))
    patch = Cells(observation, size, 50).patch(28.3, 25.6)
    expected = bin_pixels(observation.profiles(28.3, 25.6), size)[:, :, patch.rows, patch.columns]
    np.testing.assert_allclose(patch.profiles, expected, atol=1e-6)
