"""The maximum of p(x|θ1) / p(x|θ0) over both hypotheses' parameters at once."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import lanes_first
from rocopt.inference.maxima.lbfgs import Peak
from rocopt.inference.maxima.restarts import restarts, start_nets
from rocopt.inference.maxima.unbounded import unbounded, warn_unbounded
from rocopt.inference.results import Maxima
from rocopt.inference.target import Target
from rocopt.models import BaseModel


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
    return restarts(partial(_log_ratio, model, summaries), model.spaces, nets, len(lanes))


def maximum_ratio(model: BaseModel, summaries: Any, width: int) -> Maxima:
    """Its log as H1's value, against 0 as H0's. It is NaN where the search failed."""
    nets = start_nets(sum(space.size for space in model.spaces))
    start, peak = to_host(_search(model, summaries, nets, np.zeros(width)))
    endless = unbounded(
        model.spaces, start, peak.u, peak.value, lambda u: to_host(_at(model, summaries, u))[0]
    )
    warn_unbounded(endless, "The ratio of the likelihoods")
    found = peak.converged & (peak.value > -np.inf)
    value = np.where(endless, np.inf, np.where(found, peak.value, np.nan))
    params = to_host(_at(model, summaries, np.where(endless, np.nan, peak.u)))[1]
    return Maxima(np.stack([np.zeros(width), value], 1), params)
