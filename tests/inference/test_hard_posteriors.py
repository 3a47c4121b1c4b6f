"""Posteriors that defeat simple estimators: narrow, far off, correlated, multimodal, circular."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from pytest import approx  # noqa: PT013

import rocopt
from rocopt.models import GaussianMean
from tests.inference.linear_twin import KINDS, linear_case


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [1, 4, 20])
def test_linear_model_evidence_and_its_stated_error(size, kind):
    model, x, exact = linear_case(size, kind)
    copies = {name: np.repeat(value[None], 32, 0) for name, value in x.items()}
    found = rocopt.detect_many(model, copies, draws=0)
    errors = found.log_bf01 - exact(0)
    assert not found.failed.any()
    assert np.sqrt(np.mean(errors**2)) < (0.02 if size <= 4 else 0.1)
    assert 0.5 < np.sqrt(np.mean(found.log_bf01_error**2) / np.mean(errors**2)) < 2
    assert np.sqrt(np.mean((found.log_fbf01(0.5) - exact(0.5)) ** 2)) < 0.05
    np.testing.assert_allclose(found.log_glrt01, exact("glrt"), atol=0.01)


@pytest.mark.parametrize(
    ("y", "prior_sd", "log_bf10"),
    [
        (2, 1, 0.6534),
        (2, 10, -0.327),
        (2, 1000, -4.908),
        (8, 1, 15.653),
        (20, 1, 99.653),
        (60, 1, 899.653),
    ],
)
def test_bayes_factor_of_one_datum(y, prior_sd, log_bf10):
    found = rocopt.detect(GaussianMean(prior_sd=prior_sd), np.float32(y), draws=4096)
    assert found.log_bf01 == approx(-log_bf10, abs=0.002)
    assert found.bf01 == approx(np.exp(-log_bf10), rel=0.003)
    assert found.probabilities()[1] == approx(1 / (1 + np.exp(-log_bf10)), abs=0.001)


def test_plr_stays_sharp_beyond_the_chain_and_says_when_it_saturates():
    model = GaussianMean()
    near, far, farthest = (rocopt.detect(model, y, draws=4096) for y in (2.0, 8.0, 200.0))
    assert near.plr(1.0) == approx(0.9213, abs=4 * near.plr_error(1.0))
    assert 1 - far.plr(1.0) == approx(7.7e-9, rel=0.1)
    assert not far.plr_saturated(1.0)
    assert farthest.plr_saturated(1.0)
    assert "saturated" in repr(farthest)
    assert farthest.plr(log_zeta=-15_000) == approx(0.5, abs=0.04)


def unit_normal(y, theta):
    return -((y - theta) ** 2) / 2


def test_one_sided_prior_against_the_data():
    found = rocopt.detect(rocopt.Model(unit_normal, dist.HalfNormal(1.0), 0.0), -12.0)
    assert found.log_bf01 == approx(2.724, abs=0.005)
    assert (found.log_glrt01, found.mle) == (0, 0)


def test_bounded_prior_does_not_leak_and_a_null_may_lie_outside_it():
    found = rocopt.detect(rocopt.Model(unit_normal, dist.Uniform(0, 20), -1.0), -1.0)
    assert found.params.min() >= 0
    assert found.mean == approx(0.525, abs=0.004)
    assert found.log_glrt01 == approx(0.5, abs=0.001)


def test_glrt_finds_the_higher_of_two_maxima():
    model = rocopt.Model(
        lambda x, t: -((t**2 - x) ** 2 + (t - 1) ** 2) / 2, dist.Normal(-2.0, 2.0), 0.0
    )
    found = rocopt.detect_many(model, np.full(32, 4.0))
    np.testing.assert_allclose(found.log_glrt01, -8.030, atol=0.002)
    np.testing.assert_allclose(found.mle, 1.939, atol=0.005)


def two_modes(size):
    def log_likelihood(width, theta):
        modes = dist.Normal(jnp.array([[-6.0], [6.0]]), width).log_prob(theta).sum(1)
        return jnp.logaddexp(*(modes + jnp.log(jnp.array([0.3, 0.7]))))

    return rocopt.Model(log_likelihood, dist.Normal(0.0, 10.0).expand([size]), 0.0)


@pytest.mark.parametrize("width", [0.2, 0.002])
def test_both_of_two_distant_modes_get_their_share(width):
    found = rocopt.detect(two_modes(1), width)
    assert np.mean(found.params > 0) == approx(0.7, abs=0.01)
    assert not found.failed


def test_a_phase_wraps_round_the_cut():
    model = rocopt.Model(lambda x, phase: 20 * jnp.cos(phase - x), rocopt.Phase(), 0.0)
    found = rocopt.detect(model, np.pi)
    assert np.mean(found.params > 0) == approx(0.5, abs=0.01)
    assert np.abs(found.params).max() <= np.pi
    assert abs(found.mean) == approx(np.pi, abs=0.005)
    assert found.sd == approx(0.2266, abs=0.003)
    assert found.log_bf01 == approx(-20 - np.log(np.i0(20)), abs=0.005)


def test_a_heavy_tailed_prior_under_a_likelihood_that_levels_off():
    model = rocopt.Model(lambda x, t: -jnp.logaddexp(0, -x * t), dist.Cauchy(0.0, 2.5), 0.0)
    found = rocopt.detect(model, 1.0)
    assert found.log_bf01 == approx(0, abs=0.005)  # by symmetry
    assert np.mean(found.params > 250) == approx(2 * np.arctan(0.01) / np.pi, rel=0.1)


@pytest.mark.parametrize(("size", "width"), [(1, 0.2), (2, 0.5), (6, 1.0)])
def test_every_single_chain_finds_both_modes(size, width):
    chains = rocopt.sample(two_modes(size), np.full(64, width), draws=2000)
    shares = np.mean(chains.params[..., 0] > 0, 1)
    assert np.abs(shares - 0.7).max() < 0.1
    assert shares.mean() == approx(0.7, abs=4 * shares.std() / np.sqrt(len(shares)))
