"""Hierarchical models give the Bayes factors, ratios and posteriors of their marginal forms."""

import pickle

import cloudpickle
import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import plate, sample
from pytest import approx  # noqa: PT013
from scipy import special, stats

import rocopt
from tests.models.random_effects import FAMILIES, SIZE, draw, exact_log_likelihood


def test_a_null_on_a_hyperparameter_has_every_statistic():
    """With θ integrated out, y ~ N(μ, 2)."""

    def hierarchy(y=None):
        mu = sample("mu", dist.Normal(0.0, 5.0))
        sample("y", dist.Normal(sample("theta", dist.Normal(mu))), obs=y)

    model = rocopt.Model.from_numpyro(hierarchy, {"mu": 0.0})
    assert repr(model) == "NumPyroModel(parameters={'mu': (), 'theta': ()}, null={'mu': 0.0})"
    random, mu = np.random.default_rng(0), stats.norm(8 * 25 / 27, (50 / 27) ** 0.5)
    given = {"mu": mu.rvs((4, 1000), random), "theta": np.zeros((4, 1000))}
    found = rocopt.detect(model, 8.0, chains=8, posterior=given)
    exact = stats.norm.logpdf(8, 0, 2**0.5) - stats.norm.logpdf(8, 0, 27**0.5)
    assert not found.failed
    assert found.log_bf01 == approx(exact, abs=6 * found.log_bf01_error)
    assert found.log_bf01_error < 0.008
    assert found.log_glrt01 == approx(-16, abs=1e-5)
    assert found.log_lr01 == approx(((8 - given["mu"].ravel()) ** 2 - 64) / 4)
    half = (64 - 4 * 15) ** 0.5  # log LR is below −15 within this of 8
    inside = mu.cdf(8 + half) - mu.cdf(8 - half)
    assert found.plr(log_zeta=-15) == approx(inside, abs=4 * found.plr_error(log_zeta=-15))
    assert found.plr(0.1) == approx(0.9999997, abs=1e-5)

    theta = found.params["theta"] - (8 + given["mu"].ravel()) / 2
    assert stats.kstest(theta, stats.norm(0, 0.5**0.5).cdf).pvalue > 1e-4
    assert found.mean["theta"] == approx(8 * 26 / 27, abs=4 / 4000**0.5)
    assert found.sd["theta"] == approx((26 / 27) ** 0.5, abs=4 / 8000**0.5)
    assert found.to_arviz().posterior["theta"].shape == (4, 1000)

    with pytest.raises(ValueError, match=r"'theta', which is integrated out.*truth="):
        rocopt.simulate(model, {"theta": 1.0})
    data = rocopt.simulate(pickle.loads(cloudpickle.dumps(model)), {"mu": 3.0}, 2000)
    assert stats.kstest(data, stats.norm(3, 2**0.5).cdf).pvalue > 1e-4


def test_the_funnel_of_the_eight_schools():
    y = np.array([28, 8, -3, 7, -1, 1, 18, 12.0]) + 15
    errors = np.array([15, 10, 16, 11, 9, 11, 10, 18.0])

    def schools(y=None):
        mu, tau = sample("mu", dist.Normal(0.0, 10.0)), sample("tau", dist.HalfCauchy(5.0))
        with plate("schools", 8):
            sample("y", dist.Normal(sample("theta", dist.Normal(mu, tau)), errors), obs=y)

    taus = stats.halfcauchy.ppf((np.arange(400) + 0.5) / 400, scale=5)
    covariances = [np.diag(errors**2 + tau**2) for tau in taus]
    under0, under1 = (
        special.logsumexp([stats.multivariate_normal.logpdf(y, cov=c + v) for c in covariances])
        for v in (0, 100)
    )
    assert under0 - under1 == approx(-6.036, abs=1e-3)
    model = rocopt.Model.from_numpyro(schools, {"mu": 0.0})
    found = rocopt.detect_many(model, [y] * 8, draws=0, glrt=False)
    assert not found.failed.any()
    assert found.log_bf01 == approx(under0 - under1, abs=0.05)

    # Given τ, the first school's effect is jointly normal with the data.
    weights = special.softmax(
        [stats.multivariate_normal.logpdf(y, cov=c + 100) for c in covariances]
    )
    pairs = zip(taus, covariances, strict=True)
    means = [(100 + tau**2 * np.eye(8)[0]) @ np.linalg.solve(c + 100, y) for tau, c in pairs]
    error = found.sd["theta"][:, 0].mean() / (8 * 256) ** 0.5
    assert found.mean["theta"][:, 0].mean() == approx(weights @ means, abs=4 * error)


def test_non_centred_effects_with_unknown_noise():
    def effects(y=None):
        tau, sigma = sample("tau", dist.HalfNormal(2.0)), sample("sigma", dist.HalfNormal(2.0))
        z = sample("z", dist.Normal().expand([30]))
        sample("y", dist.Normal(tau * z[:, None], sigma).expand([30, 5]), obs=y)

    random = np.random.default_rng(0)
    ys = 1.5 * random.normal(size=(8, 30, 1)) + random.normal(size=(8, 30, 5))
    grid, step = np.arange(0.005, 6, 0.01), 0.01
    prior = stats.halfnorm.logpdf(grid, scale=2)

    def log_evidence(y, tau):
        """With σ integrated out, from the group means and the scatter around them."""
        variance = grid**2 + 5 * tau**2
        between = 30 * np.log(variance) + 5 * (y.mean(1) ** 2).sum() / variance
        within = 120 * np.log(grid**2) + 5 * y.var(1).sum() / grid**2
        return special.logsumexp(prior - (between + within) / 2, -1)

    exact = [
        log_evidence(y, 0) - special.logsumexp(log_evidence(y, grid[:, None]) + prior, b=step)
        for y in ys
    ]
    model = rocopt.Model.from_numpyro(effects, {"tau": 0.0})
    found = rocopt.detect_many(model, ys, draws=0, glrt=False)
    assert model.integrated == ("z",)
    assert not found.failed.any()
    assert found.log_bf01 == approx(exact, abs=0.05)


def latent_model(family, groups):
    """The model of `effects_model`, which is quicker to build without a NumPyro function."""
    return rocopt.Model(
        lambda y, eta: FAMILIES[family][0](eta["effect"]).log_prob(y),
        {"mu": dist.Normal(), "tau": dist.HalfNormal()},
        {"tau": 0.0},
        lambda key, eta: eta["effect"] + jax.random.normal(key, (groups, SIZE)),
        latent=lambda eta: {"effect": dist.Normal(eta["mu"], eta["tau"]).expand([groups, 1])},
    )


@pytest.mark.parametrize(("family", "groups"), [("logistic", 30), ("poisson", 600)])
def test_effects_have_the_likelihood_of_quadrature(family, groups):
    model, y = latent_model(family, groups), draw(family, groups, 0)
    for mu, tau in (0.0, 0.1), (1.0, 1.0), (-1.0, 2.5):
        (exact,) = exact_log_likelihood(family, y, mu, tau)
        assert model.log_likelihood(y, {"mu": mu, "tau": tau}) == approx(exact, abs=0.02)


def test_the_simulator_draws_the_effects_unless_it_is_given_them():
    model, key = latent_model("gaussian", 2000), jax.random.key(0)
    for given, variance in ({}, 4.2), ({"effect": np.ones((2000, 1))}, 0.2):
        means = model.simulate(key, {"mu": 1.0, "tau": 2.0} | given).mean(1)
        assert stats.kstest(means, stats.norm(1, variance**0.5).cdf).pvalue > 1e-4
