"""A batch of datasets to their posteriors: the one path that every feature of rocopt takes."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rocopt.compute.kernels import to_host
from rocopt.compute.streams import Use, branch
from rocopt.inference.chains.lr_chain import (
    LrChain,
    WeightedLr,
    lr_chain,
    weighted_lr,
    weighted_parameters,
)
from rocopt.inference.engines.adaptive import (
    EFFORTS,
    Effort,
    in_groups,
    point_likelihood,
    where_lanes,
)
from rocopt.inference.engines.choose_sampler import run_chain
from rocopt.inference.engines.guided import side_class
from rocopt.inference.evidence import Evidence
from rocopt.inference.status import Status, earliest, flag
from rocopt.models import BaseModel


@dataclass(frozen=True)
class Plan:
    """What to compute for each dataset.

    Attributes:
        draws: The length of the chain, or 0 for none.
        sampler: "auto", "slice" or "nuts".
        evaluations: Importance samples in a round, or 0 for none. The rest need them.
        powers: The values of b at which to estimate m(b).
        weighted: Whether to keep log LR at the importance samples.
        maximum: Whether to find the GLRT.
        keep_params: Whether to keep the parameters beside log LR.
        pooled: How many lanes' estimates will be averaged for each dataset.
        samples: Whether to keep both hypotheses' importance samples, for other posterior means.
    """

    draws: int = 0
    sampler: str = "auto"
    evaluations: int = 0
    powers: tuple[float, ...] = (0.0, 0.5)
    weighted: bool = False
    maximum: bool = False
    keep_params: bool = False
    pooled: int = 1
    samples: bool = False


class Maxima(NamedTuple):
    """Each hypothesis's largest log likelihood, as (datasets, 2), and the parameters there."""

    values: np.ndarray
    params: tuple[Any, Any]

    @property
    def log_glrt01(self) -> np.ndarray:
        return self.values[:, 0] - self.values[:, 1]


class Posterior(NamedTuple):
    """What a `Plan` asked for, with the datasets on the first axis of every array."""

    status: np.ndarray
    attempts: np.ndarray
    divergences: np.ndarray
    #: The log likelihood of a point null, and otherwise 0.
    null: np.ndarray
    chain: LrChain | None
    weighted: WeightedLr | None
    evidence: tuple[Evidence | None, Evidence] | None
    maxima: Maxima | None
    #: For each hypothesis but a point null, its parameters and their posterior weights.
    samples: tuple[Any, ...] | None = None

    def scaled_log_fbf01(self, powers: Any) -> tuple[np.ndarray, np.ndarray]:
        """log FBF(b) / (1 − b) at the plan's `powers`, and its standard error."""
        assert self.evidence is not None
        powers = np.asarray(powers)
        with np.errstate(all="ignore"):
            value1, error1 = self.evidence[1].scaled(powers)
            if self.evidence[0] is None:
                return self.null[:, None] - value1, error1
            value0, error0 = self.evidence[0].scaled(powers)
            return value0 - value1, np.hypot(error0, error1)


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
