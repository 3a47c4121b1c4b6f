"""What an engine is: one way from a batch of datasets to their posteriors under one hypothesis."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from rocopt.compute.axes import Mask, PerRow, Streams, Vectors
from rocopt.inference.chains.driver import Chain
from rocopt.inference.evidence import Evidence, Samples
from rocopt.inference.maxima.ratio import maximum_ratio
from rocopt.inference.results import Maximum
from rocopt.inference.status import Status, Statuses, failing
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries
from rocopt.models.space import Space

State = TypeVar("State")


@dataclass(frozen=True)
class Effort:
    """How hard one attempt tries. The defaults are those of the first.

    Attributes:
        warm_up_rounds: The most rounds of a warm-up that starts from the prior.
        refining_rounds: The most rounds of one that starts from a mode in many dimensions.
        population: A factor on the points in each of those rounds, or on a search's breadth.
        from_prior: Whether to start from the prior in any case. In a funnel, the mode is no guide.
        log2_thinning: The slice sampler keeps one draw in 2 to this power.
        ticks_per_draw: The likelihood evaluations that a transition may take, on average.
        nuts_log2_thinning: The same thinning for NUTS.
        nuts_acceptance: Its target acceptance. A higher one gives shorter steps.
        evidence_rounds: The most rounds of importance sampling.
        climb_length: A factor on the steps that a maximisation may take.
        float64: Whether to use float64 even if the model allows less.
        narrowing: How many times narrower than the first attempt's its batches are. Another width
            is compiled anew, which pays only for an attempt that is compiled anew anyway.
    """

    warm_up_rounds: int = 40
    refining_rounds: int = 6
    population: int = 1
    from_prior: bool = False
    log2_thinning: int = 0
    ticks_per_draw: int = 12
    nuts_log2_thinning: int = 0
    nuts_acceptance: float = 0.8
    evidence_rounds: int = 16
    climb_length: int = 1
    float64: bool = False
    narrowing: int = 1


_FIRST = Effort()
_SECOND = Effort(
    warm_up_rounds=80,
    refining_rounds=24,
    log2_thinning=2,
    ticks_per_draw=48,
    nuts_log2_thinning=1,
    nuts_acceptance=0.95,
    evidence_rounds=64,
    climb_length=4,
)
_THIRD = replace(
    _SECOND,
    warm_up_rounds=160,
    refining_rounds=96,
    log2_thinning=4,
    nuts_log2_thinning=2,
    nuts_acceptance=0.9875,
    climb_length=16,
)
_LAST = replace(
    _THIRD, population=8, from_prior=True, evidence_rounds=128, float64=True, narrowing=15
)
EFFORTS = _FIRST, _SECOND, _THIRD, _LAST


@dataclass(frozen=True, eq=False)
class Problem:
    """Prior · likelihood^power under hypothesis `h`, for one batch of datasets.

    Attributes:
        keys: Each lane's random stream. An engine branches it for each of its uses.
        active: The lanes whose results are wanted. The others may be given any values.
        sampler: The user's choice of "auto", "slice" or "nuts".
        maximum_only: Whether neither a chain nor the evidence will be asked for.
    """

    model: BaseModel
    summaries: Summaries
    h: int
    keys: Streams
    active: Mask
    effort: Effort = _FIRST
    power: float = 1.0
    sampler: str = "auto"
    maximum_only: bool = False

    @property
    def space(self) -> Space:
        return self.model.spaces[self.h]

    @property
    def width(self) -> int:
        """The number of lanes."""
        return len(self.active)

    @property
    def lanes(self) -> list[int]:
        """The numbers of the active lanes."""
        return np.flatnonzero(self.active).tolist()

    def among(self, lanes: Mask) -> Self:
        """The same problem, with only those of its active lanes that are in `lanes`."""
        return replace(self, active=self.active & lanes)


@dataclass(frozen=True)
class Quadrature:
    """What is asked of the evidence.

    Attributes:
        evaluations: The importance samples in one round.
        powers: The values of b at which to estimate Z(b), beside the problem's own power.
        pooled: How many lanes' estimates will be averaged for each dataset.
        keep_samples: Whether one round's samples are wanted too. There must then be `evaluations`
            of them in each lane, since other lanes' may come from another engine.
    """

    evaluations: int
    powers: tuple[float, ...]
    pooled: int = 1
    keep_samples: bool = False


class Integrals(NamedTuple):
    """The evidence on the host, and the weighted samples behind it, which may be on the device.

    `log_intensity` is for the audit. From one point u in each lane, it gives the log of the number
    of samples times the density that they were drawn from.
    """

    evidence: Evidence
    samples: Samples | None
    status: Statuses
    log_intensity: Callable[[np.ndarray], PerRow] | None = None


class Engine(Generic[State]):
    """The base of all engines. Their methods return values, and change nothing that they are given.

    `prepare` runs first, and each other method gets its `State`. What one of them returns must not
    depend on whether the others are called, nor on what the other lanes hold. A lane that fails is
    tried again at the next of the `efforts`, and after the last, by the next engine that suits it.
    """

    efforts: ClassVar[tuple[Effort, ...]] = EFFORTS
    #: Whether `maximum` needs the evidence's samples.
    climbs_from_samples: ClassVar[bool] = False

    def suits(self, model: BaseModel, summaries: Summaries, power: float) -> Mask | bool:
        """Which of a batch's datasets this engine can take, or one answer for them all."""
        return True

    def may_mend(self, model: BaseModel, status: Statuses) -> Mask | bool:
        """Which of the failures of an earlier attempt are worth another by this engine."""
        return True

    def under(self, h: int) -> "Engine":
        """The engine that does the work for hypothesis `h`."""
        return self

    def prepare(self, problem: Problem) -> tuple[State, Statuses]:
        """The work that the stages share, such as a fit to the posterior."""
        raise NotImplementedError

    def typical_point(self, problem: Problem, state: State) -> Vectors | np.ndarray | None:
        """A point u in the bulk of each posterior, at which to check an approximate likelihood."""
        return None

    def chain(self, problem: Problem, state: State, draws: int) -> Chain:
        """A Markov chain in each active lane."""
        raise NotImplementedError

    def evidence(self, problem: Problem, state: State, asked: Quadrature) -> Integrals:
        """Independent estimates of Z(b) = ∫ likelihood^b · prior."""
        raise NotImplementedError

    def maximum(
        self, problem: Problem, state: State, samples: Samples | None
    ) -> tuple[Maximum, Statuses]:
        """The likelihood's maximum over the prior's support."""
        raise NotImplementedError

    def maximum_ratio(self, problem: Problem) -> tuple[Maximum, Statuses]:
        """The maximum of H1's likelihood over H0's, with both hypotheses' parameters as a pair."""
        length = problem.effort.climb_length
        found = maximum_ratio(problem.model, problem.summaries, problem.width, length)
        return found, failing(np.isnan(found.value), Status.NO_MAXIMUM)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
