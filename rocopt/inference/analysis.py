"""A batch of datasets to their posteriors: the one path that every feature of rocopt takes."""

from functools import partial
from typing import Any

import numpy as np

from rocopt.compute.gathering import in_groups
from rocopt.compute.kernels import to_host
from rocopt.compute.lanes import where_lanes
from rocopt.compute.streams import Use, branch
from rocopt.inference.chains.lr_chain import (
    LrChain,
    lr_chain,
    weighted_lr,
    weighted_parameters,
)
from rocopt.inference.engines.adaptive import EFFORTS, Effort, point_likelihood
from rocopt.inference.engines.choose_sampler import run_chain
from rocopt.inference.engines.guided import side_class
from rocopt.inference.options import Plan
from rocopt.inference.results import Maxima, Posterior
from rocopt.inference.status import Status, earliest, flag
from rocopt.models import BaseModel


def analyse(model: BaseModel, summaries: Any, streams: np.ndarray, plan: Plan) -> Posterior:
    """The posteriors of one batch. A dataset that fails is run again with more effort.

    No lane's result depends on what the other lanes hold.
    """
    pending = np.ones(streams.shape[1], bool)
    result = None
    for number, effort in enumerate(EFFORTS):
        active = pending
        if result is not None and not effort.float64:
            active = pending & (result.status != Status.IMPRECISE)
        if active.any():
            keys = branch(streams, Use.ATTEMPT, number)
            attempt = partial(_attempt, model, plan=plan, effort=effort)
            # The last attempt is costly, and is compiled anew at any width, so it runs narrow.
            parts = 15 if effort.float64 else 1
            with np.errstate(all="ignore"):  # failed lanes hold NaN
                fresh = in_groups(attempt, (summaries, keys), active, parts)
            fresh = fresh._replace(attempts=fresh.attempts + number)
            result = fresh if result is None else where_lanes(active, fresh, result)
            pending = (result.status != Status.OK) & (result.status != Status.NULL_UNDEFINED)
    assert result is not None
    return result


def point_null(model: BaseModel, summaries: Any, width: int) -> np.ndarray:
    """The log likelihood under an H0 without parameters, and otherwise zeros."""
    return np.zeros(width) if model.spaces[0].size else point_likelihood(model, summaries, width, 0)


def _attempt(
    model: BaseModel, summaries: Any, keys: np.ndarray, active: Any, plan: Plan, effort: Effort
) -> Posterior:
    null = point_null(model, summaries, len(active))
    h0, h1 = sides = [side_class(model)(model, summaries, keys, active, h, effort) for h in (0, 1)]
    chain = weighted = evidence = maxima = kept = samples0 = samples1 = None
    h0.keep_samples, h1.keep_samples = plan.samples, plan.samples or plan.weighted
    if plan.draws:
        records1 = run_chain(h1, plan.draws, plan.sampler)
        own = model.has_own_null_parameters
        records0 = run_chain(h0, plan.draws, plan.sampler) if own else None
        chain = to_host(
            lr_chain(model, summaries, records1, records0, null, keep_params=plan.keep_params)
        )
    if plan.evaluations:
        (evidence0, samples0), (evidence1, samples1) = (
            side.integrate(plan.evaluations, plan.powers, plan.pooled) for side in sides
        )
        evidence = evidence0, evidence1
        if plan.weighted and not model.has_own_null_parameters:
            keep = plan.keep_params and not plan.draws
            weighted = to_host(weighted_lr(model, summaries, samples1, null, keep_params=keep))
        if plan.samples:
            kept = tuple(
                None if found is None else to_host(weighted_parameters(model, found, h=h))
                for h, found in enumerate((samples0, samples1))
            )
    if plan.maximum:
        maxima = _maxima(model, null, h0.maximum(samples0), h1.maximum(samples1))

    status = flag(earliest(h1.status, h0.status), ~(null < np.inf), Status.NULL_UNDEFINED)
    if chain is not None:
        status = flag(status, np.isnan(chain.log_lr01.max(1)), Status.NULL_UNDEFINED)
        status = flag(status, ~well_mixed(chain, plan.draws), Status.POOR_MIXING)
    ones, divergences = np.ones(len(active), np.int8), h0.divergences + h1.divergences
    return Posterior(status, ones, divergences, null, chain, weighted, evidence, maxima, kept)


def well_mixed(chain: LrChain, draws: int) -> np.ndarray:
    """Whether chains pass their checks. Short ones get room for their noise."""
    return (chain.ess > min(draws / 20, 200)) & (chain.rhat**2 < 1 + max(0.15, 100 / draws))


def _maxima(model: BaseModel, null: np.ndarray, peak0: Any, peak1: Any) -> Maxima:
    (value0, params0), (value1, params1) = peak0, peak1
    value0 = value0 + null
    if model.nested:  # the null is a candidate too
        params1 = where_lanes(value0 > value1, params0, params1)
        value1 = np.maximum(value0, value1)
    return Maxima(np.stack([value0, value1], 1), (params0, params1))
