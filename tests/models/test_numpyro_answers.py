"""NumPyro models give the Bayes factors, error rates and datasets of their closed forms."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import cond, scan
from pytest import approx  # noqa: PT013
from scipy import special, stats

import rocopt

Y = np.array([2.0, 1.5, 2.5, 0.4])
SEEN = np.array([True, False, True, True])


def assert_gaussian_bayes_factor(model, y, null_covariance, added_covariance, kept=slice(None)):
    """For data of mean 0, whose covariance under H1 is H0's plus `added_covariance`."""
    exact = [
        stats.multivariate_normal.logpdf(np.ravel(y)[kept], cov=covariance)
        for covariance in (null_covariance, null_covariance + added_covariance)
    ]
    found = rocopt.detect_many(model, [y], draws=0, glrt=False, evaluations=8192)
    assert found.log_bf01_error[0] < 0.02
    # The error comes from 8 scrambles, so the deviation has the tails of a t distribution.
    assert found.log_bf01[0] == approx(exact[0] - exact[1], abs=6 * found.log_bf01_error[0])
    return found


def test_sample_shape_gives_each_entry_a_parameter_of_its_own():
    def effects(y=None):
        a = numpyro.sample("a", dist.Normal())
        z = numpyro.sample("z", dist.Normal(), sample_shape=(3,))
        numpyro.sample("y", dist.Normal(a + z + np.zeros(3), 0.5), obs=y)

    model = rocopt.Model.from_numpyro(effects, {"a": 0.0})
    found = assert_gaussian_bayes_factor(model, Y[:3], 1.25 * np.eye(3), np.ones((3, 3)))
    assert found.log_bf01[0] == approx(-2.776, abs=0.02)


def trial(control=None, treated=None):
    a = numpyro.sample("a", dist.Normal(0.0, 1.5))
    b = numpyro.sample("b", dist.Normal())
    numpyro.sample("control", dist.Binomial(100, logits=a), obs=control)
    numpyro.sample("treated", dist.Binomial(100, logits=a + b), obs=treated)


def test_a_study_simulates_every_observed_site():
    # The probability of each pair of counts, by quadrature over the two arms' logits.
    logits, step = np.linspace(-10, 10, 1001, retstep=True)
    arm = stats.binom.pmf(np.arange(101)[:, None], 100, special.expit(logits))
    control = arm * stats.norm.pdf(logits, scale=1.5) * step
    under0 = control @ arm.T
    under1 = control @ (stats.norm.pdf(logits[:, None] - logits) * step) @ arm.T
    rates = [under[under0 < under1 / 3].sum() for under in (under0, under1)]
    assert rates == approx([0.027, 0.450], abs=0.004)

    model = rocopt.Model.from_numpyro(trial, {"b": 0.0}, observed=("treated", "control"))
    rule = rocopt.BayesFactor(zeta=1 / 3)
    study = rocopt.run_study(model, datasets=1500, detectors=[rule], draws=0)
    point = study.rates(rule)
    for found, exact in zip((point.pfa, point.pd), rates, strict=True):
        assert float(found) == approx(exact, abs=4 * np.sqrt(exact * (1 - exact) / 1500))


def test_a_second_observed_site_is_held_fixed_only_on_request():
    arguments = trial, {"b": 0.0}, "treated", {"control": 30}
    model = rocopt.Model.from_numpyro(*arguments)
    for simulating in rocopt.run_study, rocopt.simulate, rocopt.check:
        with pytest.raises(
            ValueError, match=r"includes control.* observed= .* fixed=\['control'\]"
        ):
            simulating(model)

    held = rocopt.Model.from_numpyro(*arguments, fixed="control")
    exact = stats.binom.logpmf([30, 45], 100, special.expit([-1.0, -0.5])).sum()
    for either in model, held:
        assert either.log_likelihood(45, {"a": -1.0, "b": 0.5}) == approx(exact, rel=1e-4)
    treated = rocopt.simulate(held, {"a": -1.0, "b": 1.0}, 400)
    assert treated.mean() == approx(50, abs=4 * 5 / 20)


def test_latent_states_reach_the_carry_of_a_scan():
    def state_space(y=None):
        level = numpyro.sample("level", dist.Normal())

        def step(previous, y_now):
            state = numpyro.sample("state", dist.Normal(0.8 * previous, 1.0))
            numpyro.sample("y", dist.Normal(level + state, 0.5), obs=y_now)
            return state, None

        scan(step, 0.0, y, length=4)

    model = rocopt.Model.from_numpyro(state_space, {"level": 0.0})
    response = np.tril(0.8 ** np.subtract.outer(np.arange(4.0), np.arange(4)))
    covariance = response @ response.T + 0.25 * np.eye(4)
    assert_gaussian_bayes_factor(model, Y, covariance, np.ones((4, 4)))
    assert_covariance(rocopt.simulate(model, None, 4000, hypothesis=0), covariance)


def assert_covariance(draws, exact):
    """For normal draws of mean 0."""
    error = np.sqrt((np.outer(np.diag(exact), np.diag(exact)) + exact**2) / len(draws))
    assert np.abs((draws.T @ draws / len(draws) - exact) / error).max() < 4.5


@pytest.mark.parametrize("reverse", [False, True])
def test_an_autoregression_is_simulated_from_its_own_draws(reverse):
    def autoregression(y):
        phi = numpyro.sample("phi", dist.Normal())

        def step(previous, y_now):
            return numpyro.sample("y", dist.Normal(phi * previous, 1.0), obs=y_now), None

        scan(step, 0.0, y, length=4, reverse=reverse)

    # Forwards it is given None, and backwards a stand-in for the data.
    function = (lambda y: autoregression(jnp.asarray(y))) if reverse else autoregression
    example = {"data": Y} if reverse else {}
    model = rocopt.Model.from_numpyro(function, {"phi": 0.0}, **example)
    response = np.tril(0.7 ** np.subtract.outer(np.arange(4.0), np.arange(4)))
    response = response.T if reverse else response
    exact = stats.multivariate_normal.logpdf(Y, cov=response @ response.T)
    assert model.log_likelihood(Y, {"phi": 0.7}) == approx(exact, rel=1e-5)
    assert_covariance(rocopt.simulate(model, {"phi": 0.7}, 4000), response @ response.T)


def test_cond_takes_the_branch_of_each_parameter_value():
    def asymmetric(y=None):
        mu = numpyro.sample("mu", dist.Normal())

        def branch(sd):
            return lambda _: numpyro.sample("y", dist.Normal(mu, sd).expand([4]), obs=y)

        cond(mu > 0, branch(2.0), branch(0.5), None)

    model = rocopt.Model.from_numpyro(asymmetric, {"mu": 0.0})
    for mu, sd in (1.0, 2.0), (-1.0, 0.5):
        exact = stats.norm.logpdf(Y, mu, sd).sum()
        assert model.log_likelihood(Y, {"mu": mu}) == approx(exact, rel=1e-5)
        assert_covariance(rocopt.simulate(model, {"mu": mu}, 4000) - mu, sd**2 * np.eye(4))


def test_masked_out_entries_leave_the_bayes_factor_defined():
    def ragged(y=None):
        mu = numpyro.sample("mu", dist.Normal())
        with numpyro.plate("groups", 4):
            with handlers.mask(mask=SEEN):
                effect = numpyro.sample("effect", dist.Normal())
            mean = mu + jnp.where(SEEN, effect, 0)
            numpyro.sample("y", dist.Normal(mean, 0.5), obs=y, obs_mask=SEEN)

    model = rocopt.Model.from_numpyro(ragged, {"mu": 0.0})
    y = np.where(SEEN, Y, np.nan)
    found = assert_gaussian_bayes_factor(model, y, 1.25 * np.eye(3), np.ones((3, 3)), SEEN)
    posterior_mean = Y[SEEN].sum() / (1.25 + 3)
    assert found.mean["y_unobserved"][0, 1] == approx(posterior_mean, abs=0.05)
    assert model.tested_hyperparameters == ()


def substituted(y=None):
    mu = numpyro.sample("mu", dist.Normal())
    with handlers.substitute(data={"sd": 2.0}):
        sd = numpyro.sample("sd", dist.Exponential(1.0))
    numpyro.sample("y", dist.Normal(mu, sd).expand([4]), obs=y)


def sized_from_data(y):
    count = len(y)
    mu = numpyro.sample("mu", dist.Normal())
    with numpyro.plate("N", count):
        numpyro.sample("y", dist.Normal(mu, 2.0), obs=y)


def factor_of_data(y):
    numpyro.factor("fit", dist.Normal(numpyro.sample("mu", dist.Normal()), 2.0).log_prob(y))


def missing_counts(y=None):
    rate = jnp.exp(numpyro.sample("mu", dist.Normal()))
    numpyro.sample("y", dist.Poisson(rate).expand([4]), obs=y, obs_mask=SEEN)


@pytest.mark.parametrize(
    ("fn", "y", "exact"),
    [
        (substituted, Y, stats.norm.logpdf(Y, 0.5, 2).sum() + stats.expon.logpdf(2)),
        (sized_from_data, Y, stats.norm.logpdf(Y, 0.5, 2).sum()),
        (factor_of_data, Y, stats.norm.logpdf(Y, 0.5, 2).sum()),
        (missing_counts, np.array([1, -9, 0, 4]), stats.poisson.logpmf([1, 0, 4], np.e**0.5).sum()),
    ],
    ids=["substitute", "len", "factor", "obs_mask"],
)
def test_handlers_and_functions_of_the_data_give_the_likelihood(fn, y, exact):
    model = rocopt.Model.from_numpyro(fn, {"mu": 0.0})
    assert model.spaces[1].names == ("mu",)
    assert model.log_likelihood(y, {"mu": 0.5}) == approx(exact, rel=1e-5)
