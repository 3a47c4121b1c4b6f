"""Published and closed-form cases, through `detect` with its default settings.

The t-test figures are those printed by the R packages bridgesampling and BayesFactor and by
pingouin. The rest follow from closed forms.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.scipy.special import logsumexp
from numpyro.distributions import constraints
from pytest import approx  # noqa: PT013

import rocopt
from rocopt.models import GaussianMean

FLAT = dist.ImproperUniform(constraints.real, (), ())
SLEEP = [1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4]
POWERS = [0.05, 0.25, 0.5, 0.75, 1, 2]
ZETAS = [0.01, 0.1, 0.3, 1.0, 3.0, 10.0]


def assert_fbf(found, expected):
    assert [found.log_fbf01(b) for b in POWERS] == approx(np.log(expected), abs=0.02)


def assert_plr(found, expected):
    assert [found.plr(zeta) for zeta in ZETAS] == approx(expected, abs=0.005)


def binomial(null):
    def log_likelihood(x, p):
        return dist.Binomial(x["n"], p).log_prob(x["k"])

    return rocopt.Model(log_likelihood, dist.Uniform(0, 1), null)


@pytest.mark.parametrize(
    ("k", "n", "bf01", "glrt"), [(115, 200, 1.1971343, 0.10450563), (3, 7, 1 / 0.457143, 0.930904)]
)
def test_binomial(k, n, bf01, glrt):
    found = rocopt.detect(binomial(0.5), {"k": k, "n": n})
    assert found.log_bf01 == approx(np.log(bf01), abs=0.02)
    assert found.log_glrt01 == approx(np.log(glrt), abs=0.001)
    assert found.lr_sd == np.inf


def test_stones_case_where_the_chain_average_fails():
    average = rocopt.BayesFactor(zeta=1.0, estimator="chain")
    found = rocopt.detect(binomial(0.2), {"k": 106298, "n": 527135}, detector=average)
    assert found.log_bf01 == approx(np.log(8.1148536), abs=0.02)
    assert found.log_glrt01 == approx(np.log(0.01124105), abs=0.001)
    assert_plr(found, [0.0, 0.96344887, 0.98961968, 0.99726509, 0.99917031, 0.99977158])
    assert np.exp(-found.score) < 1


@pytest.mark.parametrize(
    ("effect", "bf10"),
    [(dist.Cauchy(0, 0.5**0.5), 17.25888), (dist.HalfCauchy(0.5**0.5), 34.41694)],
)
def test_jzs_t_test_with_an_improper_nuisance(effect, bf10):
    def log_likelihood(y, p):
        sigma = jnp.exp(p["log_sigma"])
        return dist.Normal(p["delta"] * sigma, sigma).log_prob(y).sum()

    model = rocopt.Model(log_likelihood, {"delta": effect, "log_sigma": FLAT}, {"delta": 0})
    assert rocopt.detect(model, SLEEP).log_bf01 == approx(-np.log(bf10), abs=0.02)


def noncentral_t(x, delta):
    """Up to a constant: a normal whose scale is integrated over a chi distribution."""
    t, dof, size = (x[name][:, None] for name in ("t", "dof", "size"))
    log_s = jnp.linspace(-8, 8, 49) / jnp.sqrt(2 * dof)
    s = jnp.exp(log_s)
    terms = (dof + 1) * log_s - dof * s**2 / 2 - (t * s - delta * jnp.sqrt(size)) ** 2 / 2
    return logsumexp(terms, 1).sum()


@pytest.mark.parametrize(("dof", "size", "bf10"), [(38, 10, 26.742659), (19, 20, 17.184749)])
def test_jzs_from_a_t_statistic(dof, size, bf10):
    model = rocopt.Model(noncentral_t, dist.Cauchy(0, 0.707), 0)
    found = rocopt.detect(model, {"t": [3.5], "dof": [dof], "size": [size]})
    assert found.log_bf01 == approx(-np.log(bf10), abs=0.02)


@pytest.mark.parametrize(("sign", "bf10"), [(1, 38.682476), (-1, 0.00803339)])
def test_one_sided_meta_analysis(sign, bf10):
    sizes = np.array([100, 150, 97, 99])
    x = {"t": sign * np.array([-0.15, 2.39, 2.42, 2.43]), "dof": sizes - 1, "size": sizes}
    found = rocopt.detect(rocopt.Model(noncentral_t, dist.HalfCauchy(1), 0), x)
    assert found.log_bf01 == approx(-np.log(bf10), abs=0.02)


@pytest.mark.parametrize(
    ("variance", "bf01", "lr_sd"),
    [
        (0.02, 0.5792335, 1.9035863),
        (0.25, 0.3049969, np.inf),
        (1, 0.4237163, np.inf),
        (4, 0.7619219, np.inf),
    ],
)
def test_conjugate_mean(variance, bf01, lr_sd):
    model, x = GaussianMean(20, variance**0.5), np.full(20, 0.5)
    found = rocopt.detect(model, x)
    assert model.exact_log_bf01(x) == approx(np.log(bf01))
    assert found.log_bf01 == approx(np.log(bf01), abs=0.02)
    assert found.log_glrt01 == approx(-2.5, abs=0.001)
    assert found.lr_sd == approx(lr_sd, rel=0.02)
    if variance == 1:
        assert_fbf(found, [0.3189360, 0.2912022, 0.3980112, 0.6143607, 1.0, 8.6934649])
    if variance == 0.25:
        assert_plr(found, [0.0, 0.47387865, 0.89742375, 0.97725322, 0.99389782, 0.99851893])
        assert model.exact_plr(x, 0.1) == approx(0.47387865)


def test_flat_prior_gives_the_plr_and_the_fbf_but_no_bayes_factor():
    def simulate(key, mu):
        return mu + jax.random.normal(key, (20,))

    model = rocopt.Model(lambda x, mu: -((x - mu) ** 2).sum() / 2, FLAT, 0.0, simulate)
    found = rocopt.detect(model, np.full(20, 0.5))
    assert_fbf(found, [0.4159734, 0.3067099, 0.4051790, 0.6180667, 1.0, 8.6143241])
    assert_plr(found, [0.0, 0.47022849, 0.89259905, 0.97465268, 0.99269836, 0.99805970])
    assert rocopt.detect(model, np.full(20, 2 / 20**0.5)).log_fbf01(0.1) == approx(
        -0.6487, abs=0.02
    )
    assert "improper" in repr(found)
    with pytest.raises(ValueError, match=r"no Bayes factor.*improper"):
        _ = found.log_bf01
    with pytest.raises(ValueError, match="cannot be simulated from the improper prior"):
        rocopt.run_study(model)


def complex_amplitude(prior):
    model = rocopt.Model(lambda y, a: -(jnp.abs(y - a[0] - 1j * a[1]) ** 2), prior.expand([2]), 0)
    return rocopt.detect(model, 1.5 - 1j)


def test_complex_amplitude():
    found = complex_amplitude(dist.Normal(0, 2**0.5))
    assert found.log_bf01 == approx(np.log(0.3713679), abs=0.02)
    assert found.log_glrt01 == approx(-3.25, abs=0.001)
    assert_fbf(found, [0.3179693, 0.2787446, 0.3657369, 0.5776822, 1.0, 13.329653])
    assert_plr(found, [0.0, 0.63708519, 0.88963252, 0.97050000, 0.99124778, 0.99771224])
    flat = complex_amplitude(FLAT)
    assert_plr(flat, [0.0, 0.61225792, 0.87075264, 0.96122579, 0.98707526, 0.99612258])


def unknown_variance(null):
    def log_likelihood(x, p):
        squares = x["squares"] - 2 * p["mu"] * x["sum"] + x["n"] * p["mu"] ** 2
        return -x["n"] * p["log_sigma"] - squares * jnp.exp(-2 * p["log_sigma"]) / 2

    return rocopt.Model(log_likelihood, {"mu": FLAT, "log_sigma": FLAT}, {"mu": null})


def test_unknown_variance():
    found = rocopt.detect(unknown_variance(5.0), {"n": 28, "sum": 123.0, "squares": 615.0})
    assert found.log_fbf01(2 / 28) == approx(np.log(1.1990119), abs=0.02)
    x = {"n": 10, "sum": np.sum(SLEEP), "squares": np.sum(np.square(SLEEP))}
    assert rocopt.detect(unknown_variance(0.0), x).plr(1.0) == approx(0.99716711, abs=0.001)
