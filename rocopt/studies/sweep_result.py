"""A finished sweep: PD along it, and the point at which a PD is reached."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from rocopt.base.arguments import probability
from rocopt.base.display import Table, Tabular, estimate, html_table
from rocopt.detectors import Detector
from rocopt.detectors.base import check_detector
from rocopt.roc import OperatingPoint
from rocopt.studies.study import Study, pd_text


@dataclass(frozen=True, eq=False, repr=False)
class SweepCurve(Tabular):
    """One detector's PD at a sweep's `values`, with a pointwise band from `low` to `high`."""

    values: np.ndarray
    pd: np.ndarray
    low: np.ndarray
    high: np.ndarray
    points: tuple[OperatingPoint, ...]

    def _table(self) -> Table:
        pairs, first = zip(self.values, self.points, strict=True), self.points[0]
        rows = [[f"{value:.4g}", estimate(p.pd, p.pd_interval, ".4f")] for value, p in pairs]
        header = ["Value", f"PD ({100 * first.level:g}% interval)"]
        given = math.isnan(first.target_pfa)
        if given or any(point.held_back_by_ties for point in self.points):
            header.append("PFA")
            rows = [
                [*row, f"{point.pfa:.3g}"] for row, point in zip(rows, self.points, strict=True)
            ]
        title = (
            f"At the threshold of {first.detector.name}"
            if given
            else f"At PFA {first.target_pfa:g}"
        )
        return Table(title, header, rows)


@dataclass(frozen=True)
class Requirement:
    """Where a sweep reaches a PD. An end of `interval` beyond the sweep is infinite."""

    value: float
    interval: tuple[float, float]

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return estimate(self.value, self.interval)


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """A study at each point of a sweep. They share their random numbers.

    Attributes:
        name: What `values` are, for an axis label.
        values: One number per point: the setting, or the signal's strength.
        studies: One study per point.
        pfa: The PFA that the methods use by default.
    """

    name: str
    values: np.ndarray
    studies: tuple[Study, ...]
    pfa: float

    @cached_property
    def detectors(self) -> tuple[Detector, ...]:
        """The detectors that every point has."""
        first, *rest = (study.detectors for study in self.studies)
        return tuple(d for d in first if all(d in others for others in rest))

    def at_point(self, detector: Detector, study: Study) -> Detector:
        """For one of `detectors`, its counterpart among those of one of the `studies`.

        A user's function has an identity at each point, for the shape of that point's data.
        """
        if any(detector.code is not None and detector.code is own.code for own in self.detectors):
            twin = next(scorer for scorer in study.scorers if scorer == detector.scorer)
            return detector.with_code(twin.code)
        return detector

    def curve(
        self, detector: Detector, pfa: float | None = None, *, level: float = 0.95
    ) -> SweepCurve:
        """PD at each point.

        Args:
            detector: With a threshold, it keeps that at every point, whatever its PFA then is.
                Otherwise it is tuned for `pfa` at each point anew.
            pfa: By default, the sweep's own.
            level: Of the band.
        """
        pfa = self.pfa if pfa is None else pfa
        points = tuple(
            study.point_of(self.at_point(check_detector(detector), study), pfa, level=level)
            for study in self.studies
        )
        pd, low, high = np.array([(point.pd, *point.pd_interval) for point in points]).T
        return SweepCurve(self.values, pd, low, high, points)

    def required_signal(
        self, detector: Detector, pd: float = 0.9, pfa: float | None = None, *, level: float = 0.95
    ) -> Requirement:
        """The value at which PD reaches `pd`, and the values at which its band does.

        Between points, PD is taken to be linear on the probit scale, as it is for a known signal
        in Gaussian noise. The other arguments are those of `curve`.
        """
        pd, curve = probability("pd", pd), self.curve(detector, pfa, level=level)
        order = np.argsort(self.values)
        if curve.pd[order[0]] > curve.pd[order[-1]]:
            order = order[::-1]
        floor = 0.5 / max(study.datasets[1] for study in self.studies)
        value, *ends = (
            _crossing(self.values[order], ndtri(np.clip(y[order], floor, 1 - floor)) - ndtri(pd))
            for y in (curve.pd, curve.low, curve.high)
        )
        if not np.isfinite(value):
            raise ValueError(
                f"The PD of {detector.name} runs from {curve.pd[order[0]]:.3g} to "
                f"{curve.pd[order[-1]]:.3g}, so it does not cross pd={pd:g}. Extend the sweep."
            )
        return Requirement(value, (min(ends), max(ends)))

    def __repr__(self) -> str:
        failed = sum(sum(study.diagnostics.failed) for study in self.studies)
        return (
            f"Sweep over {self.name}: {len(self.values)} points from {self.values.min():.4g} to "
            f"{self.values.max():.4g}, at PFA {self.pfa:g}; {failed:,} failed datasets"
        )

    def _repr_html_(self) -> str:
        header = self.name, *(detector.name for detector in self.detectors)
        rows = [
            (
                f"{value:g}",
                *(pd_text(study, self.at_point(d, study), self.pfa) for d in self.detectors),
            )
            for value, study in zip(self.values, self.studies, strict=True)
        ]
        return html_table(repr(self), header, rows, ["Each cell is PD, with its 95% interval."])


def _crossing(x: np.ndarray, y: np.ndarray) -> float:
    """Where y last rises through 0. Beyond an end of x, that is infinitely far."""
    outward = np.copysign(np.inf, x[-1] - x[0])
    below = np.flatnonzero(y < 0)
    if not len(below) or below[-1] == len(x) - 1:
        return float(outward if len(below) else -outward)
    pair = slice(below[-1], below[-1] + 2)
    return float(np.interp(0, y[pair], x[pair]))
