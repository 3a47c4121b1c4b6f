import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from pytest import approx  # noqa: PT013
from scipy import integrate, stats

import rocopt
from rocopt.models import GaussianMean

Y = np.array([0.8, 1.9, -0.2, 1.1, 2.4, 0.6])


def normal(x, mu):
    return dist.Normal(mu, 1.0).log_prob(x).sum()


def hierarchical(size, y=None):
    tau = numpyro.sample("tau", dist.HalfNormal(2.0))
    mu = numpyro.sample("mu", dist.Uniform(-3 * tau, 3 * tau))
    with numpyro.plate("data", size):
        numpyro.sample("y", dist.Normal(mu, 1.0), obs=y)


def test_numpyro_model_with_a_dependent_prior_matches_quadrature():
    model = rocopt.Model.from_numpyro(hierarchical, null={"mu": 0.0}, kwargs={"size": 6})

    def joint(mu, tau):
        ratio = np.exp(mu * Y.sum() - 3 * mu**2)
        return ratio * stats.halfnorm.pdf(tau, scale=2) / (6 * tau)

    evidence = integrate.dblquad(
        joint, 0, 12, lambda t: -min(3 * t, 5), lambda t: min(3 * t, 5), epsrel=1e-4
    )[0]
    found = rocopt.detect(model, Y, draws=32_768)
    assert found.log_bf01 == approx(-np.log(evidence), abs=0.01)
    assert found.log_glrt01 == approx(-3 * Y.mean() ** 2, abs=0.001)
    assert (np.abs(found.params["mu"]) <= 3 * found.params["tau"]).all()
    assert np.isnan(found.lr_sd)

    study = rocopt.run_study(model, {"mu": 0.5}, 4000, detectors=[rocopt.Clairvoyant()])
    expected = stats.norm.cdf(0.5 * 6**0.5 + stats.norm.ppf(0.1))
    low, high = study.operating_point(rocopt.Clairvoyant(), 0.1, level=0.999).pd_interval
    assert low < expected < high


def no_plate(y=None):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal()), 1.0), obs=y)


def discrete(y=None):
    on = numpyro.sample("on", dist.Poisson(0.5))
    numpyro.sample("y", dist.Normal(on * numpyro.sample("mu", dist.Normal()), 1.0), obs=y)


def centred(y=None):
    scale = numpyro.sample("mu", dist.HalfNormal())
    effects = numpyro.sample("effects", dist.Normal(0.0, scale).expand([4]))
    numpyro.sample("y", dist.Normal(effects.sum(), 1.0), obs=y)


def zero_scale(y=None):
    numpyro.sample("y", dist.Normal(0.0, numpyro.sample("mu", dist.HalfNormal())), obs=y)


def unobserved(y=None):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal()), 1.0))


def misnamed(x=None):
    numpyro.sample("obs", dist.Normal(numpyro.sample("mu", dist.Normal()), 1.0), obs=x)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (no_plate, "numpyro.plate"),
        (discrete, "'on' is discrete"),
        (centred, "non-centred"),
        (zero_scale, "NaN at null"),
        (unobserved, "obs=y"),
        (misnamed, "must name a sample site"),
    ],
)
def test_numpyro_models_that_cannot_work_are_refused_with_the_remedy(fn, message):
    with pytest.raises(ValueError, match=message):
        rocopt.detect(rocopt.Model.from_numpyro(fn, null={"mu": 0.0}), Y)


def test_a_column_of_data_is_not_broadcast_against_a_flat_mean():
    def simulate(key, slope):
        return slope * jnp.arange(3) + jax.random.normal(key, (3,))

    def log_likelihood(y, slope):
        return normal(y, slope * jnp.arange(3))

    for simulator in simulate, None:
        model = rocopt.Model(log_likelihood, dist.Normal(), 0.0, simulator)
        with pytest.raises(ValueError, match=r"\(3, 1\)"):
            rocopt.detect(model, np.arange(3.0)[:, None])


def test_simplex_and_vector_parameters_with_integer_data():
    model = rocopt.Model(
        lambda counts, p: (counts * jnp.log(p)).sum(), dist.Dirichlet(np.ones(3)), np.ones(3) / 3
    )
    counts = np.array([12, 3, 5], np.uint8)
    found = rocopt.detect(model, counts, draws=32_768)
    evidence = stats.dirichlet_multinomial.logpmf(counts, np.ones(3), 20)
    assert found.log_bf01 == approx(
        stats.multinomial.logpmf(counts, 20, np.ones(3) / 3) - evidence, abs=0.005
    )
    np.testing.assert_allclose(found.mean, (counts + 1) / 23, atol=0.003)
    np.testing.assert_allclose(found.mle, counts / 20, atol=0.003)


def test_a_rebuilt_model_sees_a_changed_variable():
    def log_likelihood(x, mu):
        return -((x - mu) ** 2) / (2 * variance)

    spreads = []
    for variance in 1.0, 0.01:  # noqa: B007
        spreads.append(
            rocopt.sample(rocopt.Model(log_likelihood, dist.Normal(), 0), [0.0]).params.std()
        )
    assert spreads == approx([0.5**0.5, 101**-0.5], rel=0.12)


def test_models_pickle():
    model = pickle.loads(pickle.dumps(GaussianMean(3, prior_sd=2.0)))
    assert (model.prior.loc, model.prior.scale, model.null) == (0, 2, 0)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"log_likelihood": 3}, TypeError, "log_likelihood must be a function"),
        ({"prior": stats.norm()}, TypeError, "NumPyro distribution"),
        ({"prior": dist.Poisson(1.0)}, ValueError, "discrete"),
        ({"prior": dist.Normal().expand([501])}, ValueError, "limit is 500"),
        ({"null": [0.0, 1.0]}, ValueError, r"null has shape \(2,\)"),
        ({"null": np.nan}, ValueError, "finite"),
        ({"null": {"mu": 0.0}}, TypeError, "like the prior"),
        ({"prior": {"mu": dist.Normal()}, "null": {"nu": 0.0}}, ValueError, "'nu'"),
        ({"prior": {"mu": dist.Normal()}, "null": {}}, ValueError, "at least one"),
        ({"log_likelihood": lambda x, mu: -((x - mu) ** 2)}, ValueError, "one real number"),
    ],
)
def test_bad_models_are_refused_by_name(arguments, error, message):
    settings = {"log_likelihood": normal, "prior": dist.Normal(), "null": 0.0} | arguments
    with pytest.raises(error, match=message):
        rocopt.detect(rocopt.Model(**settings), Y)
