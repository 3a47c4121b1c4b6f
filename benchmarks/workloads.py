"""The models that several benchmarks share."""

import jax
import numpy as np
import numpyro.distributions as dist

import rocopt
from rocopt.models import spot_profiles
from rocopt.models.exoplanet.default import DEFAULT_SIGNAL, default_model

#: Shapes (K, L, M) of the imaging model: frames, channels and pixels.
DEFAULT = default_model().profiles.shape
PAPER, ONE_CHANNEL, FOUR_CHANNELS = (20, 2, 425), (12, 1, 3), (18, 4, 3)


def imaging(shape, datasets=10):
    """The default study's model at a shape, and datasets of which every other holds its signal."""
    model = default_model(spot_profiles(*shape))
    sides = [rocopt.simulate(model, DEFAULT_SIGNAL, datasets // 2, hypothesis=h) for h in (0, 1)]
    return model, np.stack(sides, 1).reshape(-1, *shape)


def design(rows, columns):
    """Regressors with a correlation of 0.5."""
    rng = np.random.default_rng(0)
    return (rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))) / np.sqrt(2)


def model_of(data, prior, null):
    """The model whose data, given the parameters, have the distribution `data(parameters)`."""
    return rocopt.Model(
        log_likelihood=lambda x, eta: data(eta).log_prob(x).sum(),
        simulate=lambda key, eta: data(eta).sample(key),
        prior=prior,
        null=null,
    )


def logistic(rows=100, size=4):
    x = design(rows, size)
    return model_of(lambda b: dist.Bernoulli(logits=x @ b), dist.Normal(np.zeros(size), 1.0), 0.0)


def student():
    return model_of(lambda m: dist.StudentT(3.0, m).expand([30]), dist.Normal(0.0, 2.0), 0.0)


def poisson():
    line = np.exp(-(np.linspace(-4, 4, 20) ** 2) / 2)
    prior = {"signal": dist.HalfNormal(5.0), "background": dist.Gamma(4.0, 1.0)}
    return model_of(
        lambda p: dist.Poisson(p["background"] + p["signal"] * line), prior, {"signal": 0.0}
    )


def regression(rows=100, size=20):
    x = design(rows, size)
    return model_of(lambda b: dist.Normal(x @ b, 1.0), dist.Normal(np.zeros(size), 1.0), 0.0)


def simulated(model, count):
    """Datasets drawn from the prior, and the unconstrained parameters behind them."""

    def one(key):
        keys = jax.random.split(key)
        eta, u = model.spaces[1].draw(keys[0])
        return model.simulate(keys[1], eta), u

    keys = jax.random.split(jax.random.key(0), count)
    return jax.tree.map(np.asarray, jax.jit(jax.vmap(one))(keys))
