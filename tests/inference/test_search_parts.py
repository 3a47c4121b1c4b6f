"""The parts of the scanning engine, and the checks on importance weights."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

import rocopt
from rocopt.compute import newton
from rocopt.compute.cost import operations
from rocopt.compute.kernels import precise, to_host
from rocopt.inference.chains.independence import Offers, independence_chain, offers_of
from rocopt.inference.pareto import heavy_tailed, largest, pareto_shape
from rocopt.inference.search.background import Background
from rocopt.inference.search.mixture import BLOCK, Mixture, degrees_of_freedom
from rocopt.models.far_tails import with_exact_tail


@pytest.mark.parametrize("size", [1, 3, 8])
def test_newtons_method_finds_a_normals_mean_and_covariance_in_any_units(size):
    rng = np.random.default_rng(size)
    whitener = rng.normal(size=(size, size)) * 10 ** rng.uniform(-1, 4, size)
    state = newton.begin(rng.normal(size=(size, 5)), np.eye(size)[..., None] * np.full(5, 0.01))
    for _ in range(12):
        z = np.tensordot(whitener, newton.stencil(state), 1)
        state = newton.advance(state, -(z**2).sum(0) / 2)
    assert state.done(1e-6).all()
    np.testing.assert_allclose(whitener @ state.centre, 0, atol=1e-3)
    for root in np.moveaxis(state.root, -1, 0):
        np.testing.assert_allclose(np.linalg.svdvals(whitener @ root), 1, atol=0.01)


def words(rng, size):
    return rng.integers(2**32, size=(size + 4, 16 * BLOCK), dtype=np.uint32)


@pytest.mark.parametrize("size", [1, 2, 9])
def test_a_mixture_has_scipys_density_and_draws_from_it(size):
    rng = np.random.default_rng(size)
    loc, shares = rng.normal(size=(3, size)), rng.dirichlet(np.full(3, 5.0))
    root = np.eye(size) + rng.normal(size=(3, size, size)) / 4 / size**0.5
    mixture = Mixture(loc, root, shares, np.zeros(size, bool), [])
    y, _, log_density = mixture.draw(words(rng, size))
    dof = degrees_of_freedom(size)
    parts = [stats.multivariate_t(m, r @ r.T, dof).pdf(y.T) for m, r in zip(loc, root, strict=True)]
    np.testing.assert_allclose(log_density, np.log(shares @ parts), atol=1e-9)
    np.testing.assert_allclose(mixture.log_density(y), log_density, atol=1e-9)
    weights = np.exp(stats.norm.logpdf(y).sum(0) - log_density)
    assert weights.mean() == approx(1, abs=4 * stats.sem(weights))


@pytest.mark.parametrize("free_angle", [False, True])
def test_weights_average_one_with_an_angle_and_a_background(free_angle):
    rng, circular = np.random.default_rng(0), np.array([False, True, False])
    root, masses = np.diag([0.5, 1.0, 0.7]), rng.dirichlet(np.full(50, 3.0))
    free = np.array([False, free_angle, True])
    background = Background(free, circular, np.array([0.3, 2, 0]), root, root, root, 1.0, 2, masses)
    loc = np.array([[0, 0, 0], [0.5, 3.0, -1]])
    mixture = Mixture(loc, np.stack([2 * root] * 2), np.array([0.6, 0.4]), circular, [background])
    y, _, log_density = mixture.draw(words(rng, 3))
    log_target = stats.norm.logpdf(y[[0, 2]]).sum(0) + stats.vonmises.logpdf(y[1], 1.0)
    weights = np.exp(log_target - log_density)
    assert weights.mean() == approx(1, abs=4 * stats.sem(weights))


@pytest.mark.parametrize("tries", [1, 3])
def test_an_independence_chain_has_its_targets_distribution(tries):
    rng, steps = np.random.default_rng(tries), 2000
    lanes = []
    for y in 2 * rng.normal(size=(16, steps * tries)):
        log_weights = stats.norm.logpdf(y, 1, 0.5) - stats.norm.logpdf(y, 0, 2)
        lanes.append(offers_of(y[None], log_weights, steps, rng))
    offers = Offers(*(np.stack(part, -1) for part in zip(*lanes, strict=True)))
    draws = to_host(independence_chain(offers, burn_in=50, draws=steps - 50))[:, 0]
    for moments, exact in ((draws.mean(0), 1), (((draws - 1) ** 2).mean(0), 0.25)):
        assert moments.mean() == approx(exact, abs=4.5 * stats.sem(moments))


@pytest.mark.parametrize("shape", [0.2, 0.5, 1.2])
def test_pareto_k_is_the_tails_shape(shape):
    weights = stats.genpareto.rvs(shape, size=(100, 4096), random_state=np.random.default_rng(0))
    tails = largest(np.log(weights / weights.sum(1, keepdims=True)))
    found = pareto_shape(np.exp(tails))
    assert found.mean() == approx(shape, abs=0.01 + 4 * stats.sem(found))
    assert heavy_tailed(tails, 0.03).mean() == approx(float(shape > 0.7), abs=0.15)


def test_a_prior_whose_density_is_not_normalised_is_flagged():
    class Doubled(dist.Normal):
        def log_prob(self, value):
            return super().log_prob(value) + np.log(2)

    model = rocopt.Model(lambda x, mean: -((x - mean) ** 2) / 2, Doubled(0.0, 1.0), 0.0)
    with pytest.warns(rocopt.FailedDatasets, match="does not integrate to 1"):
        found = rocopt.detect_many(model, np.ones(2), draws=0, glrt=False, engine="adaptive")
    assert (found.status == rocopt.Status.PRIOR_MASS).all()


@pytest.mark.parametrize(("low", "high"), [(40.0, 45.0), (7.0, None), (None, -50.0)])
def test_a_normal_that_is_cut_far_out_is_scipys(low, high):
    exact = stats.truncnorm(-np.inf if low is None else low, np.inf if high is None else high)
    with precise():
        prior = with_exact_tail(dist.TruncatedNormal(0.0, 1.0, low=low, high=high))
        draws = np.asarray(prior.sample(jax.random.key(0), (2000,)))
        np.testing.assert_allclose(prior.log_prob(draws), exact.logpdf(draws), atol=1e-6)
    assert stats.kstest(draws, exact.cdf).pvalue > 1e-4


def test_cost_counts_every_turn_of_a_loop():
    def cost(function):
        return operations(jax.make_jaxpr(function)(np.ones(100)))

    assert cost(lambda x: jnp.sin(x).sum()) == 200
    assert cost(lambda x: jax.lax.scan(lambda y, _: (jnp.sin(y), None), x, length=7)) == 700
