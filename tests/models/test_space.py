import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import stats

import rocopt
from rocopt.compute.kernels import kernel, to_host
from rocopt.models.priors import IndependentPrior
from rocopt.models.space import Space

MIXTURE = dist.MixtureSameFamily(
    dist.Categorical(np.array([0.3, 0.7])), dist.Normal(np.array([-3.0, 3.0]))
)


@kernel
def log_density(space, u):
    return jax.vmap(lambda point: space.constrain(point[None])[1])(u)


@pytest.mark.parametrize(
    "prior",
    [
        dist.Cauchy(3, 0.1),
        dist.Gamma(0.5, 2.0),
        dist.LogUniform(1e-3, 1e3),
        dist.Pareto(2.0, 1.5),
        dist.TruncatedNormal(0.0, 1.0, low=6.0, high=50.0),
        dist.Uniform(np.float32(-1), np.float32(4)),
        MIXTURE,
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_the_prior_keeps_its_mass_and_moments_in_the_unconstrained_space(prior):
    space, (u, step) = Space(IndependentPrior(prior)), np.linspace(-32, 32, 6401, retstep=True)
    mass = np.exp(to_host(log_density(space, u))) * step
    assert mass.sum() == pytest.approx(1, abs=1e-4)
    assert space.mean[0] == pytest.approx(mass @ u, abs=4 * np.sqrt(space.covariance[0, 0] / 4096))


def test_improper_priors_are_recognised():
    priors = {
        "flat": dist.ImproperUniform(constraints.positive, (), (2,)),
        "masked": dist.Normal().mask(False),
        "proper": dist.Normal(),
        "angle": rocopt.Phase().expand([2]),
    }
    space = Space(IndependentPrior(priors))
    assert space.improper == ("flat", "masked")
    assert space.mask("circular").tolist() == [True, True, False, False, False, False]


@kernel
def log_prior(space, params):
    return space.log_prior(params)


def test_log_prior_is_the_density_of_the_free_parameters_on_their_own_scale():
    prior = IndependentPrior(
        {
            "angle": dist.VonMises(0.5, 2.0),
            "flat": dist.ImproperUniform(constraints.positive, (), (), validate_args=False),
            "rate": dist.Gamma(2.0, 3.0).expand([2]),
            "shares": dist.Dirichlet(np.array([1.0, 2.0, 3.0])),
            "shift": dist.Cauchy(),
        }
    )
    point = {
        "angle": 1.0 + 2 * np.pi,
        "flat": 7.0,
        "rate": np.array([0.3, 1.1]),
        "shares": np.array([0.2, 0.3, 0.5]),
        "shift": 40.0,
    }
    others = (
        stats.vonmises.logpdf(1.0, 2.0, loc=0.5)
        + stats.dirichlet.logpdf(point["shares"], [1, 2, 3])
        + stats.cauchy.logpdf(40.0)
    )
    rates = stats.gamma.logpdf(point["rate"], 2, scale=1 / 3).sum()
    full, null = Space(prior), Space(prior, {"rate": np.array([-1.0, 0.0])})
    assert float(log_prior(full, point)) == pytest.approx(others + rates)
    assert float(log_prior(null, point)) == pytest.approx(others)
    for outside in {"flat": -1.0}, {"rate": np.array([1.0, -1.0])}, {"shares": np.ones(3)}:
        assert float(log_prior(full, point | outside)) == -np.inf
