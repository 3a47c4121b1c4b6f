"""Trying each dataset with one engine and effort after another, until it succeeds."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from rocopt.compute.axes import Mask, PerRow, RowsFirst, Streams
from rocopt.compute.gathering import on_gathered_lanes
from rocopt.compute.lanes import where_rows
from rocopt.compute.streams import Use, branch
from rocopt.inference.engines.interface import Effort, Engine
from rocopt.inference.status import Status, Statuses
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries

#: A finer model is compiled anew, so its batches may as well be narrow.
_FINER_NARROWING = 15


class BeyondReach(ValueError):
    """No engine can compute this quantity for this model."""


class Outcome(NamedTuple):
    """What one stage found for each dataset, and whether that can be trusted."""

    result: RowsFirst
    status: Statuses


@dataclass(frozen=True, eq=False)
class Attempt:
    """One try at some lanes of a batch. `pending` has the lanes that each stage is wanted for."""

    model: BaseModel
    engine: Engine
    effort: Effort
    summaries: Summaries
    keys: Streams
    pending: dict[str, Mask]


def with_reruns(
    run: Callable[[Attempt], dict[str, Outcome]],
    model: BaseModel,
    summaries: Summaries,
    streams: Streams,
    wanted: dict[str, Mask],
    engines: Sequence[Engine],
    power: float = 1.0,
    final: Collection[Status] = (Status.NULL_UNDEFINED,),
    narrowing: int = 1,
) -> tuple[dict[str, Outcome], PerRow]:
    """Each stage's outcome in its `wanted` lanes, and how hard each lane was tried, from 1.

    A stage is run again only where it failed itself, so its result does not depend on which other
    stages are wanted. The statuses in `final` are answers that more effort would not change.
    Where the model's own quadrature is too coarse, the whole ladder is climbed with a finer one.
    """
    outcomes: dict[str, Outcome] = {}
    untried, hardest = dict(wanted), np.ones(streams.shape[1], np.int8)

    def waiting(stage: str, engine: Engine, effort: Effort) -> Mask:
        if stage not in outcomes:
            return untried[stage]
        status = outcomes[stage].status
        failed = ~np.isin(status, [Status.OK, Status.COARSE_QUADRATURE, *final])
        failed &= engine.may_mend(model, status)
        if not effort.float64:  # only wider arithmetic can mend this one
            failed &= status != Status.IMPRECISE
        return untried[stage] | (wanted[stage] & failed)

    for engine, suited, level, effort in _ladder(engines, model, summaries, power):
        pending = {stage: suited & waiting(stage, engine, effort) for stage in wanted}
        pending = {stage: lanes for stage, lanes in pending.items() if lanes.any()}
        if not pending:
            continue
        active = np.logical_or.reduce(list(pending.values()))
        inputs = summaries, branch(streams, Use.ATTEMPT, level), pending
        work = partial(_on_group, run, model, engine, effort)
        with np.errstate(all="ignore"):  # failed lanes hold NaN
            fresh = on_gathered_lanes(work, inputs, active, max(effort.narrowing, narrowing))
        for stage, lanes in pending.items():
            earlier = outcomes.get(stage)
            outcomes[stage] = where_rows(lanes, fresh[stage], earlier) if earlier else fresh[stage]
            untried[stage] = untried[stage] & ~lanes
        hardest[active] = np.maximum(hardest[active], level + 1)

    if any(lanes.any() for lanes in untried.values()):
        raise BeyondReach(
            f"FBF(b) is not available for b < 0 when {type(model).__name__} has a search to make."
        )
    coarse = {s: wanted[s] & (o.status == Status.COARSE_QUADRATURE) for s, o in outcomes.items()}
    coarse = {stage: lanes for stage, lanes in coarse.items() if lanes.any()}
    finer = model.finer() if coarse else None
    if finer is not None and finer.finer() is not None:  # the finest serves only as a check
        batch = summaries, streams, coarse, engines, power, final, _FINER_NARROWING
        fresh, tried = with_reruns(run, finer, *batch)
        outcomes |= {s: where_rows(lanes, fresh[s], outcomes[s]) for s, lanes in coarse.items()}
        hardest = np.maximum(hardest, np.any(list(coarse.values()), 0) * np.maximum(tried, 2))
    return outcomes, hardest


def _ladder(
    engines: Sequence[Engine], model: BaseModel, summaries: Summaries, power: float
) -> Iterator[tuple[Engine, Mask | bool, int, Effort]]:
    """Each engine with the lanes that it suits, at each of its numbered efforts."""
    for engine in engines:
        suited = engine.suits(model, summaries, power)
        for level, effort in enumerate(engine.efforts if np.any(suited) else ()):
            yield engine, suited, level, effort


def _on_group(
    run: Callable[[Attempt], dict[str, Outcome]],
    model: BaseModel,
    engine: Engine,
    effort: Effort,
    summaries: Summaries,
    keys: Streams,
    pending: dict[str, Mask],
    real: Mask,
) -> dict[str, Outcome]:
    """An attempt on one group of lanes, of which those that are not `real` are padding."""
    pending = {stage: lanes & real for stage, lanes in pending.items()}
    return run(Attempt(model, engine, effort, summaries, keys, pending))
