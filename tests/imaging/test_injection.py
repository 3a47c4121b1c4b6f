import numpy as np
import pytest
from scipy import stats

from rocopt import TooFewDatasets, imaging
from rocopt.imaging.contrast import FIVE_SIGMA, student_threshold
from tests.imaging.scenes import PLANETS, scene


def test_few_samples_raise_the_five_sigma_threshold():
    samples = stats.zscore(np.arange(11.0), ddof=1)
    threshold = student_threshold(samples, FIVE_SIGMA)
    assert threshold / np.sqrt(1 + 1 / 11) == pytest.approx(11.17, abs=0.01)


def test_threshold_from_few_samples_keeps_its_pfa():
    samples = np.random.default_rng(0).normal(size=(3000, 6))
    pfa = stats.norm.sf([student_threshold(each, 0.01) for each in samples])
    assert abs(pfa.mean() - 0.01) < 4 * stats.sem(pfa)


def test_injection_scores_as_a_source_in_the_cube_does():
    options = {"radii": (8, 9), "noise": imaging.StationaryNoise(1.7, 0.9)}
    injections = imaging.inject(imaging.search(*scene(speckle=2), **options), 10.0, separations=8)
    assert (injections.x[0], injections.y[0]) == (24, 16)
    cube, angles, psf = scene(speckle=2)
    cube += 10.0 * imaging.load(cube, angles, psf).profiles(24, 16)[0]
    real = imaging.search(cube, angles, psf, **options)
    for name in ("log_bf01", "snr", "flux", "log_glrt2"):
        expected = getattr(real, name)[16, 24]
        assert getattr(injections.injected, name)[0] == pytest.approx(expected, rel=0.01)


def test_injections_avoid_real_sources_and_give_roc_curves(found):
    injections = imaging.inject(found, [30.0, 20.0], separations=[6, 10])
    for x, y, _ in PLANETS[:1]:
        assert np.hypot(injections.x - x, injections.y - y).min() > 4
    assert injections.coverage(4.0) == 1
    assert injections.roc().auc == injections.roc("snr", separation=9).auc == 1
    with pytest.raises(TooFewDatasets):
        injections.roc().operating_point(1e-3)


@pytest.mark.parametrize("completeness", [0.5, 0.85])
def test_contrast_curve_has_its_stated_completeness(found, completeness):
    curve = imaging.contrast_curve(found, 0.001, completeness, separations=[7, 11], star_flux=1e4)
    injections = imaging.inject(found, curve.flux, curve.separation)
    for separation, threshold, count in zip(
        curve.separation, curve.threshold, curve.positions, strict=True
    ):
        snr = injections.injected.snr[injections.separation == separation]
        assert snr.size == count
        assert abs((snr > threshold).sum() - completeness * (count + 1)) <= 1.01
    np.testing.assert_allclose(curve.contrast, curve.flux / 1e4)


def test_contrast_curve_says_what_it_rests_on(found):
    local = imaging.contrast_curve(found, 0.01 / found.covered.sum(), separations=10)
    whole = imaging.contrast_curve(found, 0.01, per="field", separations=10)
    np.testing.assert_allclose(whole.threshold, local.threshold)
    assert "PFA 0.01 per field" in repr(whole)
    sparse = imaging.contrast_curve(found, completeness=0.99, separations=[1, 5])
    assert np.isnan(sparse.flux).all()
    assert "too few positions" in repr(sparse)


def test_bad_requests_are_refused_by_name(found):
    for call, message in [
        (lambda: imaging.inject(found, -1.0), "flux must be"),
        (lambda: imaging.inject(found, [1.0, 2.0], separations=[5, 7, 9]), "each of 3"),
        (lambda: imaging.inject(found, 1.0, separations=1e9), "outside the frame"),
        (lambda: imaging.inject(found, 1.0, separations=40), "No position"),
        (lambda: imaging.inject("cube.fits", 1.0), "from search"),
        (lambda: imaging.contrast_curve(found, pfa=5), "pfa"),
        (lambda: imaging.contrast_curve(found, per="pixel"), "per must be"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
