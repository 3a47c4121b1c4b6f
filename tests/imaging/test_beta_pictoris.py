"""The VLT/NACO sequence of Absil et al. 2013 (A&A 559, L12), as reduced by the VIP project."""

import numpy as np
import numpyro.distributions as dist
import pytest

from rocopt import imaging
from rocopt.compute.blas import one_blas_thread
from rocopt.imaging.scores import Scorer

STAR, RING = (51, 51), (16, 17.5)


@pytest.fixture(scope="module")
def without_planet(naco):
    return imaging.search(*naco("cube_planet_removed"), center=STAR, radii=RING)


def test_the_planet_is_the_one_strong_candidate(naco, without_planet):
    found = imaging.search(*naco("cube"), center=STAR, radii=RING)
    planet, *others = found.candidates
    assert np.hypot(planet.x - 62.6, planet.y - 62.9) < 1
    assert 413 < planet.flux < 554
    assert planet.log_bf01 < -300
    assert all(other.log_bf01 > -10 for other in others)
    assert np.nanmin(without_planet.log_bf01) > -10
    y, x = np.unravel_index(np.nanargmin(found.log_glrt2), found.log_glrt2.shape)
    assert np.hypot(x - planet.x, y - planet.y) > 10, "the white-noise GLRT prefers a speckle"


@pytest.mark.parametrize(
    ("noise", "expected"),
    [
        (imaging.StationaryNoise(2.0, 0.95), [-417.1, 507.0, 16.3]),
        (imaging.StationaryNoise(), [-1775.5, 530.6, 6.6]),
    ],
)
@one_blas_thread()
def test_stationary_priors_match_float64_quadrature(naco, noise, expected):
    observation = imaging.load(*naco("cube"), center=STAR, psf_center=(19, 19), fwhm=4.8)
    field = imaging.Field(observation, noise=noise, flux_prior=dist.LogNormal(np.log(100), 2.0))
    scores = Scorer(0.1, 0)(field, *observation.position([16.62], [45.59]))
    found = [scores[name][0] for name in ("log_bf01", "flux", "flux_sd")]
    np.testing.assert_allclose(found, expected, rtol=0.01)


def test_error_bars_and_bayes_factors_are_honest(without_planet):
    injections = imaging.inject(without_planet, 100.0, separations=np.arange(12, 41, 2.5))
    assert injections.x.size >= 400
    assert injections.coverage() >= 0.85
    assert np.mean(injections.empty.log_bf01 < np.log(0.1)) <= 0.02
