"""A pilot's datasets, and an engine's first attempt at them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rocopt.compute.axes import Mask, PerRow, Streams
from rocopt.compute.streams import Origin, Use, branch, dataset_streams
from rocopt.inference.engines.interface import Engine, Integrals, Problem, Quadrature
from rocopt.inference.status import Status, first_failure
from rocopt.models import BaseModel
from rocopt.models.axes import Datasets, LaneParams, Summaries
from rocopt.models.datasets import take
from rocopt.models.likelihoods import summarise
from rocopt.models.simulation import Truths, draw_batch


class Batch(NamedTuple):
    """Datasets in the `active` lanes, and if they were simulated, their true parameters."""

    summaries: Summaries
    keys: Streams
    active: Mask
    params: LaneParams = None


class Trial(NamedTuple):
    """What an engine made of a batch. `log_z` and its `error` are NaN where it made nothing."""

    problem: Problem
    state: object
    integrals: Integrals
    log_z: PerRow
    error: PerRow

    @property
    def sound(self) -> Mask:
        return self.problem.active & (self.integrals.status == Status.OK)


@dataclass(frozen=True, eq=False)
class Pilot:
    """Its seed is its own, so that jobs of any seed and size choose alike.

    Attributes:
        width: The job's own, so that its kernels serve here too. So are the powers in `asked`.
        cost: The operations in one evaluation of the likelihood.
    """

    model: BaseModel
    width: int
    asked: Quadrature
    cost: float

    def simulated(
        self, simulator: BaseModel, truths: Truths, h: int, count: int
    ) -> Iterator[Batch]:
        """`count` datasets from hypothesis `h`."""
        for first in range(0, count, self.width):
            indices = np.arange(first, first + self.width)
            streams = dataset_streams(0, Origin.AUDIT + h, indices)
            xs, params = draw_batch(simulator, truths, streams, h)
            yield Batch(summarise(self.model, xs), streams, indices < count, params[h])

    def given(self, xs: Datasets, rows: np.ndarray) -> Iterator[Batch]:
        """Those `rows` of the user's datasets."""
        for first in range(0, len(rows), self.width):
            indices = np.arange(first, first + self.width)
            summaries = summarise(self.model, take(xs, rows[indices % len(rows)]))
            yield Batch(summaries, dataset_streams(0, Origin.AUDIT, indices), indices < len(rows))

    def trial(self, engine: Engine, h: int, batch: Batch) -> Trial:
        """The evidence under hypothesis `h`, at the engine's first effort."""
        keys = branch(batch.keys, Use.HYPOTHESIS, h)
        problem = Problem(self.model, batch.summaries, h, keys, batch.active, engine.efforts[0])
        with np.errstate(all="ignore"):
            state, status = engine.prepare(problem)
            prepared = problem.among(status == Status.OK)
            found = engine.evidence(prepared, state, replace(self.asked, keep_samples=True))
            own_power = found.evidence._replace(log_z=found.evidence.log_z[..., [-1, -1]])
            log_z, error = (
                np.where(prepared.active, x[:, 0], np.nan) for x in own_power.scaled([0])
            )
        found = found._replace(status=first_failure(status, found.status))
        return Trial(problem, state, found, log_z, error)


def clearly_above(first: Trial, second: Trial) -> Mask:
    """Where the first found more mass than the second, by more than their errors allow."""
    margin = 0.03 + 5 * np.hypot(first.error, np.minimum(second.error, 0.1))
    return first.sound & (first.log_z - second.log_z > margin)
