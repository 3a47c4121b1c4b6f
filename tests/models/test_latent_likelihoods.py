"""The likelihood with its local parameters integrated out, against closed forms and brute force."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from pytest import approx  # noqa: PT013
from scipy import special, stats

import rocopt
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import repeated
from rocopt.models.latent.blocks import block_sums
from rocopt.models.latent.coordinates import standardised
from rocopt.models.pinning import pinned

RANDOM = np.random.default_rng(0)
#: Twelve groups of very unequal sizes, one of them empty, in no order.
GROUP = RANDOM.permutation(np.repeat(np.arange(12), [1, 1, 2, 2, 3, 3, 4, 5, 0, 6, 7, 40]))
T, Y = RANDOM.normal(size=(2, len(GROUP)))
KEYS = RANDOM.integers(2**32, size=(2, 2000), dtype=np.uint32)
TAU = {"tau": dist.HalfNormal()}, {"tau": 0.0}


def effects(count):
    return lambda eta: {"u": dist.Normal(0.0, eta["tau"]).expand([count])}


def grouped_normal(design):
    """The log density of Y, with unit noise and standard effects on the columns of `design`."""
    covariance = (GROUP[:, None] == GROUP) * (design @ design.T) + np.eye(len(Y))
    return stats.multivariate_normal.logpdf(Y, cov=covariance)


def test_correlated_slopes_with_the_group_index_among_the_data():
    root, design = np.array([[1.0, 0.0], [0.6, 0.8]]), np.c_[np.ones(len(T)), T]

    def log_likelihood(x, eta):
        residuals = x["y"] - (eta["u"][x["group"]] * design).sum(1)
        return -(residuals @ residuals) / 2 - len(T) / 2 * np.log(2 * np.pi)

    def latent(eta):
        return {"u": dist.MultivariateNormal(np.zeros((12, 2)), scale_tril=eta["tau"] * root)}

    model = rocopt.Model(log_likelihood, *TAU, latent=latent)
    for tau in 0.0, 1.5, 300.0:
        found = model.log_likelihood({"y": Y, "group": GROUP}, {"tau": tau})
        assert found == approx(grouped_normal(tau * design @ root), abs=1e-6)


@kernel
def draws(model, y, params, keys):
    summaries = jax.tree.map(lambda x: x[..., 0], model.summarise(y[None]))
    return model.draw_locals(*repeated((summaries, params), keys.shape[1]), keys)


def test_classes_within_schools_are_integrated_in_turn():
    school = np.array([0, 0, 0, 0, 0, 1, 1, 1, 1, 3, 3, 3])  # the third has no classes
    model = rocopt.Model(
        lambda y, eta: dist.Normal((eta["u"][school] + eta["v"])[GROUP]).log_prob(y),
        *TAU,
        latent=lambda eta: effects(4)(eta) | {"v": dist.Normal().expand([12])},
    )
    members = school[GROUP] == np.arange(4)[:, None]
    covariance = 4 * members.T @ members + (GROUP[:, None] == GROUP) + np.eye(len(Y))
    exact = stats.multivariate_normal.logpdf(Y, cov=covariance)
    assert model.log_likelihood(Y, {"tau": 2.0}) == approx(exact, abs=1e-6)

    found = to_host(draws(pinned(model, Y), Y, {"tau": 2.0}, KEYS))
    link = 4 * members[0] + (GROUP == 0)  # the covariance of the data with the first class's mean
    gain = np.linalg.solve(covariance, link)
    first = stats.norm(gain @ Y, np.sqrt(5 - gain @ link))
    assert stats.kstest(found["u"][0] + found["v"][0], first.cdf).pvalue > 1e-4


def test_data_that_tie_two_groups_together_have_no_answer():
    def log_likelihood(y, eta):
        return dist.Normal(eta["u"] + jnp.where(y > 50, eta["u"][0], 0)).log_prob(y)

    model = rocopt.Model(log_likelihood, *TAU, latent=effects(4))
    exact = stats.norm.logpdf(Y[:4], scale=5**0.5).sum()
    assert model.log_likelihood(Y[:4], {"tau": 2.0}) == approx(exact)
    assert np.isnan(model.log_likelihood(np.array([0, 0, 60.0, 0]), {"tau": 2.0}))


def test_gamma_effects_on_counts_of_any_size_settle_on_the_negative_binomial():
    counts = np.array([0, 0, 1, 3, 7, 50, 2000, 10**6])
    model = rocopt.Model(
        lambda y, eta: dist.Poisson(eta["mean"] * eta["u"]).log_prob(y),
        {"mean": dist.LogNormal(), "shape": dist.LogNormal()},
        {"mean": 1.0},
        latent=lambda eta: {"u": dist.Gamma(eta["shape"], eta["shape"]).expand([8])},
    )

    def error(model, mean, shape):
        exact = stats.nbinom.logpmf(counts, shape, shape / (shape + mean)).sum()
        return abs(model.log_likelihood(counts, {"mean": mean, "shape": shape}) - exact)

    for mean, shape in (5, 2), (1e-3, 1), (10, 1e4), (1e9, 1), (1e20, 1):
        assert error(model, mean, shape) < 1e-3
    assert error(model.finer(), 1e5, 0.05) < 2e-3 < error(model, 1e5, 0.05)
    assert model.finer().finer().finer().finer() is None
    assert rocopt.models.GaussianMean().finer() is None


@kernel
def derivatives(model, y, tau):
    """The log likelihood's slope by reverse mode, and its curvature by forward over reverse."""
    slope = jax.grad(lambda tau: model.log_density(1, y, {"tau": tau}))
    return jax.jvp(slope, (tau,), (1.0,))


def test_derivatives_survive_impossible_values_and_overflow():
    """A site is occupied or not, and its counts are 0 unless it is."""
    counts = np.array([0.0, 3.0, 40.0])

    def log_likelihood(y, eta):
        rate = jnp.exp(eta["u"]) * eta["occupied"]
        return jnp.where(y > 0, y * jnp.log(jnp.where(y > 0, rate, 1)), 0) - rate

    def exact(tau):
        z, step = np.linspace(-9, 9, 180_001, retstep=True)
        log_rate = np.minimum(tau * z, 30)
        given = np.exp(counts[:, None] * log_rate - np.exp(log_rate)) @ stats.norm.pdf(z) * step
        return np.log(0.7 * given + 0.3 * (counts == 0)).sum()

    prior = TAU[0] | {"occupied": dist.Bernoulli(0.7).expand([3])}
    model = pinned(rocopt.Model(log_likelihood, prior, TAU[1], latent=effects(3)), counts).finer()
    for tau in 1.5, 25.0:
        below, at, above = (exact(tau + step) for step in (-0.01, 0, 0.01))
        wanted = (above - below) / 0.02, (above - 2 * at + below) / 1e-4
        assert to_host(derivatives(model, counts, tau)) == approx(wanted, rel=5e-3, abs=2e-4)


def test_a_change_point_is_summed_out():
    after = np.arange(len(Y)) >= np.arange(len(Y))[:, None]
    model = rocopt.Model(
        lambda y, eta: dist.Normal(eta["jump"] * jnp.asarray(after)[eta["at"]]).log_prob(y).sum(),
        {"jump": dist.Normal(), "at": dist.DiscreteUniform(1, len(Y) - 1)},
        {"jump": 0.0},
    )
    each = stats.norm.logpdf(Y, 0.7 * after[1:]).sum(1)
    assert model.integrated == ("at",)
    assert model.finer() is None
    assert model.log_likelihood(Y, {"jump": 0.7}) == approx(
        special.logsumexp(each, b=1 / len(each))
    )
    assert model.log_likelihood(Y, {"jump": 0.7, "at": 5}) == approx(each[4], rel=1e-5)


def test_a_spike_and_slab_has_its_mixture_likelihood_and_its_conditional_posterior():
    y = np.array([0.3, -1.5, 2.5])
    model = rocopt.Model(
        lambda y, eta: dist.Normal(eta["on"] * eta["u"]).log_prob(y).sum(),
        *TAU,
        latent=lambda eta: effects(3)(eta) | {"on": dist.Bernoulli(0.3).expand([3])},
    )
    model, slab, spike = (
        pinned(model, y),
        0.3 * stats.norm.pdf(y, 0, 5**0.5),
        0.7 * stats.norm.pdf(y),
    )
    assert model.log_likelihood(y, {"tau": 2.0}) == approx(np.log(slab + spike).sum())

    found = to_host(draws(model, y, {"tau": 2.0}, KEYS))
    for value, share, on, u in zip(y, slab / (slab + spike), found["on"], found["u"], strict=True):
        assert stats.binomtest(on.sum(), len(on), share).pvalue > 1e-4
        assert stats.kstest(u[on == 1], stats.norm(0.8 * value, 0.8**0.5).cdf).pvalue > 1e-4
        assert stats.kstest(u[on == 0], stats.norm(0, 2).cdf).pvalue > 1e-4


FAMILIES = [
    (dist.StudentT(3.0, 1.0, 2.0), stats.t(3, 1, 2)),
    (dist.Cauchy(1.0, 2.0), stats.cauchy(1, 2)),
    (dist.Laplace(1.0, 2.0), stats.laplace(1, 2)),
    (dist.Gumbel(1.0, 2.0), stats.gumbel_r(1, 2)),
    (dist.HalfNormal(2.0), stats.halfnorm(0, 2)),
    (dist.LogNormal(1.0, 0.5), stats.lognorm(0.5, 0, np.e)),
    (dist.InverseGamma(3.0, 2.0), stats.invgamma(3, 0, 2)),
    (dist.Beta(0.5, 3.0), stats.beta(0.5, 3)),
    (dist.Uniform(100.0, 103.0), stats.uniform(100, 3)),
]


@kernel
def in_coordinates(eps):
    return [standardised(ours, eps) for ours, _ in FAMILIES]


def test_each_family_keeps_its_distribution_in_its_coordinates():
    eps, step = np.linspace(-4, 4, 8001, retstep=True)
    for (value, log_density), (_, exact) in zip(
        to_host(in_coordinates(eps)), FAMILIES, strict=True
    ):
        density = np.abs(np.gradient(exact.cdf(value), step))
        assert np.exp(log_density)[1:-1] == approx(density[1:-1], abs=2e-4)
        assert density.sum() * step > 0.9


@kernel
def sums(terms, *, owners):
    return block_sums(terms, np.array(owners), 12)


@pytest.mark.parametrize("owners", [GROUP, np.arange(36) // 3, np.arange(36) % 12, GROUP[:9]])
def test_block_sums_are_those_of_a_scatter(owners):
    found = to_host(sums(Y[: len(owners), None], owners=tuple(owners)))
    assert found[:, 0] == approx(np.bincount(owners, Y[: len(owners)], 12))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"latent": effects(4)}, r"4 continuous entries are tied together.*term for each"),
        ({"latent": {"u": dist.Bernoulli(0.5).expand([13])}}, "4,096 combinations"),
        ({"latent": {"u": dist.Poisson(1.0)}}, "two fixed bounds"),
        ({"latent": {"u": dist.Normal().mask(False), "tau": dist.Normal()}}, "both prior and"),
        ({"latent": {"u": dist.ImproperUniform(dist.constraints.real, (), ())}}, "improper"),
        ({"latent": lambda eta: dist.Normal()}, "dict of NumPyro distributions"),
        ({"latent": effects(4), "null": {"u": 0.0}}, "Move it to prior"),
        ({"latent": effects(4), "prior": dist.Normal(), "null": 0.0}, "must be dicts"),
    ],
)
def test_locals_that_cannot_be_integrated_out_are_refused(arguments, message):
    def log_likelihood(y, eta):
        return dist.Normal(eta["u"].sum()).log_prob(y)

    arguments = {"prior": TAU[0], "null": TAU[1]} | arguments
    with pytest.raises((ValueError, TypeError), match=message):
        rocopt.detect(rocopt.Model(log_likelihood, **arguments), Y)
