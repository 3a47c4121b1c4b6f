"""The maximum of p(x|θ1) / p(x|θ0) over both hypotheses' parameters at once.

A point here is H0's u followed by H1's. A shared parameter takes its value from H1's part.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np

from rocopt.compute.axes import PerLane, PerRow, Scalar, Vectors
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import lanes_first
from rocopt.inference.fit.sobol import SobolSets
from rocopt.inference.maxima.lbfgs import Peak
from rocopt.inference.maxima.restarts import multistart, start_candidates
from rocopt.inference.maxima.unbounded import HostVectors, unbounded, warn_unbounded
from rocopt.inference.results import Maximum
from rocopt.inference.target import Target
from rocopt.models import BaseModel
from rocopt.models.axes import LaneParams, RowParams, Summaries


def _parameters(model: BaseModel, u: Vectors) -> tuple[LaneParams, LaneParams]:
    parts = jnp.split(u, [model.spaces[0].size])
    own0, params1 = (Target(model, None, h, u.dtype).constrain(parts[h])[0] for h in (0, 1))
    return model.null_params(params1, own0), params1


def _log_ratio(model: BaseModel, summaries: Summaries, u: Vectors) -> PerLane:
    params0, params1 = _parameters(model, u)
    value = model.log_densities(1, summaries, params1) - model.log_densities(0, summaries, params0)
    return jnp.where(value < jnp.inf, value, -jnp.inf)


@kernel
def _ratio_and_parameters(
    model: BaseModel, summaries: Summaries, u: Vectors
) -> tuple[PerLane, tuple[RowParams, RowParams]]:
    return _log_ratio(model, summaries, u), lanes_first(_parameters(model, u))


@kernel
def _search(
    model: BaseModel, summaries: Summaries, candidates: SobolSets, length: Scalar, *, width: int
) -> tuple[Vectors, Peak]:
    log_ratio = partial(_log_ratio, model, summaries)
    return multistart(log_ratio, model.spaces, candidates, width, length)


def maximum_ratio(model: BaseModel, summaries: Summaries, width: int, length: int) -> Maximum:
    """Its log, which is NaN where the search failed, and the parameters there as (H0's, H1's)."""

    def log_ratio(u: HostVectors) -> PerRow:
        return to_host(_ratio_and_parameters(model, summaries, u))[0]

    candidates = start_candidates(sum(space.size for space in model.spaces))
    start, peak = to_host(_search(model, summaries, candidates, length, width=width))
    endless = unbounded(model.spaces, start, peak.u, peak.value, log_ratio)
    warn_unbounded(endless, "The ratio of the likelihoods")
    found = peak.converged & (peak.value > -np.inf)
    value = np.where(endless, np.inf, np.where(found, peak.value, np.nan))
    params = to_host(_ratio_and_parameters(model, summaries, np.where(endless, np.nan, peak.u)))[1]
    return Maximum(value, params)
