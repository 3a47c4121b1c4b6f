"""What the ROC statistics return."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rocopt.base.display import estimate, html_table

Interval = tuple[float, float]


def read_only(array: np.ndarray) -> np.ndarray:
    """The same array, closed to writing."""
    array.flags.writeable = False
    return array


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold for a target PFA, and the PD that goes with it.

    `pd` and `pfa` are the rates seen on datasets that did not choose `column`, where a failed
    dataset is no detection. The upper ends of `pd_bounds` and `pfa_bounds` count it as one.

    `pd_interval` is for the column's PD at a true PFA of `target_pfa`, so it includes the noise of
    the threshold. With a `confidence`, it is for the PD of the guaranteed threshold itself.

    Tied scores can keep `pfa` well under its target. `randomised_pd` is then the PD of a test that
    tosses a coin on those scores, so as to reach it. Without ties it equals `pd`.

    `tied_columns` are those that a paired test cannot tell from the best.

    For a threshold that was given and not tuned, `target_pfa` is NaN.
    """

    pd: float
    pd_interval: Interval
    target_pfa: float
    pfa: float
    threshold: float
    column: int
    tied_columns: tuple[int, ...]
    pd_bounds: Interval
    pfa_bounds: Interval
    level: float = 0.95
    confidence: float | None = None
    detector: Any = None
    randomised_pd: float = math.nan

    @property
    def held_back_by_ties(self) -> bool:
        """Whether ties at the threshold cost more than 0.001 in PD."""
        return self.randomised_pd > self.pd + 1e-3

    @property
    def _where(self) -> str:
        given = math.isnan(self.target_pfa)
        return "the given threshold" if given else f"PFA {self.target_pfa:g}"

    def __str__(self) -> str:
        low, high = self.pd_interval
        text = (
            f"PD {self.pd:.4g} ({100 * self.level:g}% interval {low:.4g} to {high:.4g}) "
            f"at {self._where} (achieved {self.pfa:.3g}), threshold {self.threshold:.6g}"
        )
        if self.held_back_by_ties:
            text += f"; ties keep it under its PFA, at which PD would be {self.randomised_pd:.4g}"
        if self.confidence is not None:
            text += f", guaranteed with probability {self.confidence:g}"
        if self.pd_bounds[1] > self.pd or self.pfa_bounds[1] > self.pfa:
            text += (
                f"; failed datasets could raise PD to {self.pd_bounds[1]:.4g} "
                f"and PFA to {self.pfa_bounds[1]:.3g}"
            )
        return text if self.detector is None else f"{self.detector}: {text}"

    def _repr_html_(self) -> str:
        rows = {} if self.detector is None else {"Detector": str(self.detector)}
        rows[f"PD, with its {100 * self.level:g}% interval"] = estimate(self.pd, self.pd_interval)
        rows["PFA achieved"] = f"{self.pfa:.3g}"
        if self.held_back_by_ties:
            rows["PD with ties split at random"] = f"{self.randomised_pd:.4g}"
        rows["Threshold on the score"] = f"{self.threshold:.6g}"
        if self.confidence is not None:
            rows["PFA guaranteed with probability"] = f"{self.confidence:g}"
        if self.pd_bounds[1] > self.pd or self.pfa_bounds[1] > self.pfa:
            rows["If failed datasets detect"] = (
                f"PD {self.pd_bounds[1]:.4g}, PFA {self.pfa_bounds[1]:.3g}"
            )
        return html_table(f"At {self._where}", (), rows.items())


@dataclass(frozen=True, eq=False, repr=False)
class Roc:
    """Held-out PD with a pointwise band, and the column and threshold chosen at each PFA."""

    pfa: np.ndarray
    pd: np.ndarray
    low: np.ndarray
    high: np.ndarray
    column: np.ndarray
    threshold: np.ndarray

    def __repr__(self) -> str:
        return f"Roc({self.pfa.size} points, PFA {self.pfa.min():.3g} to {self.pfa.max():.3g})"


@dataclass(frozen=True, eq=False, repr=False)
class Surface:
    """The rates of every column at every threshold, on all the data: (columns, thresholds)."""

    thresholds: np.ndarray
    pfa: np.ndarray
    pd: np.ndarray

    def __repr__(self) -> str:
        return f"Surface({self.pd.shape[0]} columns, {self.pd.shape[1]} thresholds)"


@dataclass(frozen=True)
class Difference:
    """A paired difference, its standard error, and a two-sided test that it is zero.

    `interval` and `p_value` also allow for the worst that failed datasets could do.
    """

    difference: float
    error: float
    interval: Interval
    p_value: float

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.difference:+.4g} ({low:+.4g} to {high:+.4g}), p = {self.p_value:.2g}"


@dataclass(frozen=True)
class Comparison:
    """One detector minus another: in PD at `pfa`, in AUC, and in the area from 0 to `pfa`.

    The AUC's difference is NaN if the H0 weights cover only the tail.
    """

    pfa: float
    pd: Difference
    auc: Difference
    partial_auc: Difference
    level: float = 0.95

    def __str__(self) -> str:
        return (
            f"Paired differences at PFA {self.pfa:g}, with {100 * self.level:g}% intervals\n"
            f"  PD           {self.pd}\n"
            f"  AUC          {self.auc}\n"
            f"  partial AUC  {self.partial_auc}"
        )

    def _repr_html_(self) -> str:
        gaps = {"PD": self.pd, "AUC": self.auc, "partial AUC": self.partial_auc}
        header = "In", f"Difference, with its {100 * self.level:g}% interval", "p-value"
        rows = [
            (name, estimate(gap.difference, gap.interval, "+.4g"), f"{gap.p_value:.2g}")
            for name, gap in gaps.items()
        ]
        return html_table(f"Paired differences at PFA {self.pfa:g}", header, rows)
