"""What the engines find out about a batch of datasets."""

from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple

import numpy as np

from rocopt.compute.axes import PerRow
from rocopt.compute.namespaces import AnyArray, Namespace
from rocopt.inference.chains.lr_chain import LrChain, WeightedLr, WeightedParams
from rocopt.inference.evidence import Evidence, PerPower
from rocopt.inference.status import Statuses, first_failure
from rocopt.models.axes import RowParams

#: The stages of inference. Each succeeds or fails, and is run again, without regard to the others.
CHAIN, EVIDENCE, MAXIMUM, RATIO = STAGES = "chain", "evidence", "maximum", "ratio"


class Maximum(NamedTuple):
    """The largest value of a log likelihood or log ratio, and the parameters that attain it."""

    value: PerRow
    params: RowParams


class Maxima(NamedTuple):
    """The log likelihoods in a GLRT, under (H0, H1), and each hypothesis's parameters there."""

    values: Annotated[AnyArray, "datasets 2"]
    params: tuple[RowParams, RowParams]

    @property
    def log_glrt01(self) -> PerRow:
        return self.values[:, 0] - self.values[:, 1]


class Posterior(NamedTuple):
    """What `Stages` asked for, and None for the rest. Every array has the datasets first.

    Attributes:
        statuses: For each stage that ran, how it went.
        attempts: How hard the hardest stage was tried, from 1.
        point_null: The log likelihood under an H0 without parameters, and otherwise 0.
        evidence: Under (H0, H1), with None for a point null. So are the `samples`.
        ratio: The maximum of the likelihoods' ratio, given as its log against 0.
    """

    statuses: dict[str, Statuses]
    attempts: PerRow
    point_null: PerRow
    chain: LrChain | None = None
    divergences: PerRow | None = None
    evidence: tuple[Evidence | None, Evidence] | None = None
    weighted: WeightedLr | None = None
    samples: tuple[WeightedParams | None, WeightedParams] | None = None
    maxima: Maxima | None = None
    ratio: Maxima | None = None

    def status(self, stages: Iterable[str] = STAGES) -> Statuses:
        """Each dataset's first failure in any of the `stages`."""
        statuses = [self.statuses[stage] for stage in stages if stage in self.statuses]
        return first_failure(np.zeros(len(self.attempts), np.int8), *statuses)

    def scaled_log_fbf01(
        self, powers: Sequence[float], xp: Namespace = np
    ) -> tuple[PerPower, PerPower]:
        """log FBF(b) / (1 − b) at the `powers` that were estimated, and its standard error."""
        assert self.evidence is not None
        with np.errstate(all="ignore"):  # failed datasets hold NaN
            value1, error1 = self.evidence[1].scaled(powers, xp)
            if self.evidence[0] is None:
                return self.point_null[:, None] - value1, error1
            value0, error0 = self.evidence[0].scaled(powers, xp)
            return value0 - value1, xp.hypot(error0, error1)
