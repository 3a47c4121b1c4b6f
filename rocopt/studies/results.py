"""What a study's questions return, beside the operating points and curves of `rocopt.roc`."""

from dataclasses import dataclass

import numpy as np

from rocopt.base.display import estimate
from rocopt.detectors import Detector
from rocopt.roc.results import Interval


@dataclass(frozen=True, eq=False, repr=False)
class DetectorSurface:
    """PFA and PD over a detector's two parameters, on all the datasets.

    Attributes:
        members: One detector per row, such as the PLR at one p0.
        parameter: Each row's p0 or b. It is NaN for a detector that has neither.
        thresholds: One score per column.
        log_zeta: The same thresholds as log ζ0 or log ζ, on the paper's scale: (rows, columns).
        pfa: The PFA at each (row, column). It is NaN where importance weights cannot support it.
        pd: The PD there. Its largest values are too good: `operating_point` holds data out.
    """

    members: tuple[Detector, ...]
    parameter: np.ndarray
    thresholds: np.ndarray
    log_zeta: np.ndarray
    pfa: np.ndarray
    pd: np.ndarray

    def __repr__(self) -> str:
        return f"DetectorSurface({self.pd.shape[0]} detectors × {self.pd.shape[1]} thresholds)"


@dataclass(frozen=True, repr=False)
class Rate:
    """A probability and its interval, which allows for any failed datasets."""

    value: float
    interval: Interval

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return estimate(self.value, self.interval)


@dataclass(frozen=True)
class Rates:
    """The error rates of a detector whose threshold is fixed."""

    pfa: Rate
    pd: Rate


@dataclass(frozen=True)
class EvidenceShares:
    """Under one true hypothesis, how often the BF is strong for it, in between, or against it."""

    strong: Rate
    inconclusive: Rate
    misleading: Rate


@dataclass(frozen=True)
class EvidenceRates:
    """`EvidenceShares` under each hypothesis. BF01 < low favours H1, and BF01 > high favours H0."""

    low: float
    high: float
    h0: EvidenceShares
    h1: EvidenceShares
