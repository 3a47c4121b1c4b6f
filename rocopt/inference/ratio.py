"""The maximum of p(x|θ1) / p(x|θ0) over both hypotheses' parameters at once."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.inference.maximum import Peak, best_point, climb
from rocopt.inference.posterior import Maxima
from rocopt.inference.pseudo_target import Shape, sobol
from rocopt.inference.target import Target
from rocopt.inference.unbounded import unbounded, warn_unbounded
from rocopt.kernels import kernel, to_host
from rocopt.models import BaseModel
from rocopt.models.lanes import identity, lanes_first

_STARTS, _POINTS = 8, 256


def _parameters(model: BaseModel, u: Array) -> tuple[Any, Any]:
    """Both hypotheses' parameters, at H0's u followed by H1's. Shared ones are H1's."""
    parts = jnp.split(u, [model.spaces[0].size])
    own, params1 = (Target(model, None, h, u.dtype).constrain(parts[h])[0] for h in (0, 1))
    return model.null_params(params1, own), params1


def _log_ratio(model: BaseModel, summaries: Any, u: Array) -> Array:
    params0, params1 = _parameters(model, u)
    value = model.log_densities(1, summaries, params1) - model.log_densities(0, summaries, params0)
    return jnp.where(value < jnp.inf, value, -jnp.inf)


@kernel
def _at(model: BaseModel, summaries: Any, u: Array) -> tuple[Array, Any]:
    return _log_ratio(model, summaries, u), lanes_first(_parameters(model, u))


@kernel
def _search(model: BaseModel, summaries: Any, nets: Array, lanes: Array) -> tuple[Array, Peak]:
    """The best of several climbs, each from the best of its own points spread over the priors."""
    mean = jnp.concatenate([space.mean for space in model.spaces])[:, None, None]
    sd = (
        jnp.concatenate([jnp.diag(space.covariance) for space in model.spaces])[:, None, None]
        ** 0.5
    )
    size = len(mean)

    def function(u: Array) -> Array:
        return _log_ratio(model, summaries, u)

    def one(net: Array) -> tuple[Array, Peak]:
        z = Shape(jnp.zeros((size, 1, 1))).quantile((net[..., None] + 0.5) * 2.0**-31 - 1)[0]
        u = mean + sd * z + lanes
        start = best_point(u, jax.lax.map(function, jnp.swapaxes(u, 0, 1)))
        # Short first steps keep a climb on the peak that its start found.
        root = identity(size, float) * sd * _POINTS ** (-1 / size) + lanes
        return start, climb(function, start, root, 200 + 40 * size)

    found = jax.lax.map(one, nets)
    best = found[1].value.argmax(0)
    return jax.tree.map(
        lambda x: jnp.take_along_axis(x, best.reshape((1,) * (x.ndim - 1) + (-1,)), 0)[0], found
    )


def maximum_ratio(model: BaseModel, summaries: Any, width: int) -> Maxima:
    """Its log as H1's value, against 0 as H0's. It is NaN where the search failed."""
    size = sum(space.size for space in model.spaces)
    nets = sobol(size, _STARTS, _POINTS)
    start, peak = to_host(_search(model, summaries, nets, np.zeros(width)))
    endless = unbounded(
        model.spaces, start, peak.u, peak.value, lambda u: to_host(_at(model, summaries, u))[0]
    )
    warn_unbounded(endless, "The ratio of the likelihoods")
    found = peak.converged & (peak.value > -np.inf)
    value = np.where(endless, np.inf, np.where(found, peak.value, np.nan))
    params = to_host(_at(model, summaries, np.where(endless, np.nan, peak.u)))[1]
    return Maxima(np.stack([np.zeros(width), value], 1), params)
