import csv

import numpy as np
import numpyro.distributions as dist
import pytest
import typer
from astropy.io import fits
from matplotlib.figure import Figure
from typer.testing import CliRunner

from rocopt import imaging
from rocopt.cli.image import image
from rocopt.imaging import scores
from rocopt.plot import imaging as plot
from tests.imaging.scenes import FWHM, PLANETS, scene

QUICK = {"radii": (8, 9), "noise": imaging.StationaryNoise(1.7, 0.9)}


def test_each_source_is_listed_once_with_its_position_and_flux(found):
    for candidate, (x, y, flux) in zip(found.candidates, PLANETS, strict=False):
        assert np.hypot(candidate.x - x, candidate.y - y) < 2 * FWHM / candidate.snr + 0.05
        assert abs(candidate.flux - flux) < 4 * candidate.flux_sd
    strengths = [candidate.log_bf01 for candidate in found.candidates]
    assert strengths == sorted(strengths)
    assert sum(strength < -8 for strength in strengths) == len(PLANETS)
    best = found.candidates[0]
    assert best.theta == pytest.approx(np.degrees(np.arctan2(2.7, 8.4)), abs=0.5)
    assert best.position_angle == pytest.approx(best.theta + 270)


def test_a_very_bright_source_is_listed_once():
    search = imaging.search(*scene([(24.4, 18.7, 3000.0)]), radii=(6, 11))
    assert [candidate.log_bf01 < -8 for candidate in search.candidates].count(True) == 1


def test_maps_cover_the_radii_and_nothing_else(found):
    separation = np.hypot(*(np.indices((33, 33)) - 16))
    inside = (separation >= 4) & (separation <= 12)
    for values in (found.log_bf01, found.plr, found.log_glrt2, found.snr, found.flux):
        np.testing.assert_array_equal(np.isfinite(values), inside)
    assert f"Searched {inside.sum()} positions" in repr(found)


@pytest.mark.parametrize("unit", [1e-17, 1e9])
def test_units_and_radii_change_no_bayes_factor(found, unit):
    cube, angles, psf = scene(PLANETS)
    other = imaging.search(cube * unit, angles, psf / 7, radii=(8.5, 9))
    at = other.covered
    error = np.hypot(other.log_bf01_error, found.log_bf01_error)[at]
    assert (np.abs(other.log_bf01 - found.log_bf01)[at] < 5 * error + 0.005).all()
    np.testing.assert_allclose(other.snr[at], found.snr[at], atol=0.005, rtol=1e-3)
    assert other.candidates[0].flux / (7 * unit) == pytest.approx(150, rel=0.05)


def test_reversed_angles_lose_the_source():
    cube, angles, psf = scene([(24.4, 18.7, 12.0)])
    right = imaging.search(cube, angles, psf, **QUICK)
    wrong = imaging.search(cube, -angles, psf, **QUICK)
    mended = imaging.search(cube, -angles, psf, reverse=True, **QUICK)
    assert right.snr[19, 24] > 6
    assert wrong.snr[19, 24] < 3
    np.testing.assert_array_equal(mended.log_bf01, right.log_bf01)


def test_missing_pixels_and_the_frames_edge_spoil_nothing():
    cube, angles, psf = scene(PLANETS[:1])
    cube[:, 17, 24] = cube[:, :, :12] = np.nan
    cube[np.random.default_rng(0).random(cube.shape) < 0.01] = np.nan
    search = imaging.search(cube, angles, psf, radii=(8, 9))
    best = search.candidates[0]
    assert np.hypot(best.x - 24.4, best.y - 18.7) < 0.1
    assert abs(best.flux - 150) < 4 * best.flux_sd
    np.testing.assert_array_equal(np.isfinite(search.log_bf01), search.covered)
    assert "more lie mostly on missing pixels" in repr(search)


def test_a_stopped_search_resumes_and_other_results_are_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(scores, "CHUNK_BYTES", 2**17)
    data, seen = scene(PLANETS[:1]), []

    def stop(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        imaging.search(*data, out=tmp_path, progress=stop, **QUICK)
    resumed = imaging.search(*data, out=tmp_path, progress=lambda *n: seen.append(n), **QUICK)
    assert 0 < seen[0][0] < seen[-1][0] == seen[-1][1]
    np.testing.assert_array_equal(resumed.log_bf01, imaging.search(*data, **QUICK).log_bf01)

    (tmp_path / "candidates.csv").write_text("my notes")
    imaging.search(*data, out=tmp_path, **QUICK)
    for change in ({"center": (16, 15.5)}, {"flux_prior": dist.HalfNormal(9.0)}):
        with pytest.raises(ValueError, match=next(iter(change))):
            imaging.search(*data, out=tmp_path, **QUICK, **change)
    with pytest.raises(ValueError, match="exists"):
        resumed.save(tmp_path)
    assert (tmp_path / "candidates.csv").read_text() == "my notes"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"radii": (9, 4)}, "radii must be"),
        ({"radii": (60, 70)}, "no position"),
        ({"center": (1, 1)}, "give radii"),
        ({"flux_prior": dist.Normal()}, "positive"),
        ({"flux_prior": 100.0}, "NumPyro distribution"),
        ({"noise": "white"}, "StationaryNoise"),
        ({"zeta": 0}, "zeta"),
    ],
)
def test_bad_settings_are_refused_by_name(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        imaging.search(*scene(), **change)


def test_command_writes_maps_candidates_and_a_contrast_curve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cube, angles, psf = scene(PLANETS[:1])
    fits.writeto("cube.fits", cube.astype(">f4"))
    fits.writeto("psf.fits", psf)
    np.savetxt("angles.txt", angles % 360)
    app = typer.Typer()
    app.command()(image)
    line = "cube.fits --angles angles.txt --psf psf.fits --center 16 16 --radii 8 9 --out "
    (tmp_path / "maps.png").write_text("mine")
    assert "exists" in str(CliRunner().invoke(app, line + ".").exception)

    result = CliRunner().invoke(app, line + "out", catch_exceptions=False)
    assert "per position" in result.output
    with open("out/candidates.csv") as file:
        best = next(csv.DictReader(file))
    assert " ".join(best) == "x y separation theta log_bf01 plr flux flux_sd"
    assert np.hypot(float(best["x"]) - 24.4, float(best["y"]) - 18.7) < 0.1
    log_bf01, header = fits.getdata("out/log_bf01.fits", header=True)
    assert np.unravel_index(np.nanargmin(log_bf01), log_bf01.shape) == (19, 24)
    assert header["STAR_X"] == 16
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert {"plr.fits", "log_glrt2.fits", "maps.png", "contrast.csv", "contrast.png"} <= written


def test_map_is_drawn_with_y_upwards_and_the_best_candidate_circled(found):
    ax = plot.detection_map(found, "snr", Figure().subplots())
    np.testing.assert_array_equal(ax.images[0].get_array().filled(np.nan), found.snr)
    assert ax.images[0].origin == "lower"
    assert ax.patches[0].center == (found.candidates[0].x, found.candidates[0].y)
