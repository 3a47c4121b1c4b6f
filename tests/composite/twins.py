"""Slow, obvious twins of the radar model's integrals."""

import jax
import numpy as np
from scipy.special import logsumexp

from rocopt.compute.kernels import precise, to_host
from rocopt.compute.streams import dataset_streams
from rocopt.models.simulation import simulate_batch, true_parameters, truths_of


def datasets(model, count, h=1, signal=None, seed=0):
    """Simulated datasets, and the true parameters of hypothesis `h`."""
    truths = truths_of(model, None, signal)
    params = true_parameters(model, truths, dataset_streams(seed, 0, np.arange(count)), h)[h]
    xs = simulate_batch(model, params, dataset_streams(seed, 1, np.arange(count)), h=h)
    return to_host((xs, params))


def prior_average(model, xs, draws):
    """log BF01, its error, log FBF01(½), PLR(e⁻²) and the largest log likelihood ratio seen."""

    def both(key):
        params = model.spaces[1].draw(key)[0]
        return [jax.vmap(lambda x, h=h: model.log_density(h, x, params))(xs) for h in (0, 1)]

    with precise():
        keys = jax.random.split(jax.random.key(1), draws)
        log0, log1 = to_host(jax.jit(lambda k: jax.lax.map(both, k, batch_size=1000))(keys))
    weights = [np.exp(log - logsumexp(log, 0)) for log in (log0, log1)]
    log_bf = logsumexp(log0, 0) - logsumexp(log1, 0)
    return {
        "log_bf01": log_bf,
        "error": np.sqrt(((weights[0] - weights[1]) ** 2).sum(0)),
        "log_fbf01": log_bf + logsumexp(log1 / 2, 0) - logsumexp(log0 / 2, 0),
        "plr": (weights[1] * (log0 - log1 <= -2)).sum(0),
        "log_glrt01": log0.max(0) - log1.max(0),
    }
