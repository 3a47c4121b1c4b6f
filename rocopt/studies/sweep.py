"""`sweep`: PD against the signal's strength, or against any setting of the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from rocopt.arguments import probability
from rocopt.detectors import Clairvoyant, Detector
from rocopt.models import BaseModel
from rocopt.roc import OperatingPoint
from rocopt.studies.collect import Progress, Task, collect
from rocopt.studies.design import Design, Records
from rocopt.studies.setup import dataset_counts, describe, make_design
from rocopt.studies.study import Study, tasks_of
from rocopt.studies.truth import Truth

MAX_POINTS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class SweepCurve:
    """One detector's held-out PD at each of a sweep's `values`, with a pointwise band."""

    values: np.ndarray
    pd: np.ndarray
    low: np.ndarray
    high: np.ndarray
    points: tuple[OperatingPoint, ...]

    def __repr__(self) -> str:
        rows = zip(self.values, self.pd, self.low, self.high, strict=True)
        return "\n".join("{:>10.4g}  PD {:.4f} ({:.4f} to {:.4f})".format(*row) for row in rows)


@dataclass(frozen=True)
class Requirement:
    """Where a sweep reaches a PD. An end of `interval` beyond the sweep is infinite."""

    value: float
    interval: tuple[float, float]

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return "{:.4g} ({:.4g} to {:.4g})".format(self.value, *self.interval)


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """A study at each point of a sweep. They share their random numbers.

    Attributes:
        name: What `values` are, for an axis label.
        values: One number a point: the setting, or the signal's strength.
        studies: One study a point.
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

    def curve(
        self, detector: Detector, pfa: float | None = None, *, level: float = 0.95
    ) -> SweepCurve:
        """PD at each point. Parameters left open are optimised at each point anew."""
        pfa = self.pfa if pfa is None else pfa
        points = tuple(study.operating_point(detector, pfa, level=level) for study in self.studies)
        pd, low, high = np.array([(point.pd, *point.pd_interval) for point in points]).T
        return SweepCurve(self.values, pd, low, high, points)

    def required_signal(
        self, detector: Detector, pd: float = 0.9, pfa: float | None = None, *, level: float = 0.95
    ) -> Requirement:
        """The value at which PD reaches `pd`, and the values at which its band does.

        Between points, PD is taken to be linear on the probit scale, as it is for a known signal
        in Gaussian noise.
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


def _crossing(x: np.ndarray, y: np.ndarray) -> float:
    """Where y last rises through 0. Beyond an end of x, that is infinitely far."""
    outward = np.copysign(np.inf, x[-1] - x[0])
    below = np.flatnonzero(y < 0)
    if not len(below) or below[-1] == len(x) - 1:
        return float(outward if len(below) else -outward)
    pair = slice(below[-1], below[-1] + 2)
    return float(np.interp(0, y[pair], x[pair]))


def sweep(
    model: BaseModel | Callable[[Any], BaseModel],
    signals: Sequence[Any] | None = None,
    pfa: float = 0.1,
    *,
    values: Sequence[float] | None = None,
    name: str | None = None,
    datasets: int | tuple[int, int] = 4000,
    out: Any = None,
    executor: Any = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Sweep:
    """Run a study at each of several signals, or of several models.

    Args:
        model: A model, to sweep its signal. Or a function that builds one from each of `values`.
        signals: The signal at each point, as for `run_study`. With one model, the points share
            their H0 datasets.
        pfa: The PFA at which to read PD.
        values: One number a point. For signals it defaults to their strength: the one number
            that changes, or else their distance from the null.
        name: What `values` are, for an axis label.
        datasets: As for `run_study`, at each point. So are `out`, `executor`, `progress` and the
            other `settings`.
    """
    counts, pfa = dataset_counts(datasets), probability("pfa", pfa)
    if settings.get("min_pfa") is None and pfa * (counts[0] + 1) < 1:
        raise ValueError(
            f"{counts[0]:,} H0 datasets cannot resolve pfa={pfa:g}. Raise datasets, or pass "
            f"min_pfa={pfa:g}."
        )
    if signals is not None and "signal" in settings:
        raise ValueError("Give signals= or signal=, not both.")
    one_model = isinstance(model, BaseModel)
    if isinstance(model, BaseModel):
        signals = _points("signals", signals)
        designs = _signal_designs(model, signals, settings)
        axis = _checked_values(_strengths(designs) if values is None else values, len(designs))
    elif callable(model):
        values = _points("values", values)
        each = [settings.pop("signal", None)] * len(values) if signals is None else signals
        axis = _checked_values(values, len(each))
        designs = [make_design(model(v), s, **settings) for v, s in zip(values, each, strict=True)]
    else:
        raise TypeError(f"model must be a model, or a function that builds one; got {model!r}.")

    tasks: dict[str, Task] = {}
    for i, design in enumerate(designs):
        own = tasks_of(design, counts)
        tasks.setdefault("h0" if one_model else f"h0_{i}", own["h0"])
        tasks[f"h1_{i}"] = own["h1"]
    records = collect(tasks, out=out, executor=executor, progress=progress)
    studies = []
    for i, design in enumerate(designs):
        h0, h1 = point_records(records, design.detectors, i)
        studies.append(Study(describe(design), design.detectors, h0, h1, design))
        studies[-1].diagnostics.warn()
    return Sweep(name or ("signal" if one_model else "setting"), axis, tuple(studies), pfa)


def point_records(
    records: Mapping[str, Records], detectors: tuple[Detector, ...], point: int
) -> tuple[Records, Records]:
    """One point's records. Points that share H0 datasets differ in its clairvoyant scores."""
    h0 = dict(records.get("h0") or records[f"h0_{point}"])
    if (rivals := h0.pop("rival_scores", None)) is not None:
        h0[f"scores_{detectors.index(Clairvoyant())}"] = rivals[:, point : point + 1]
    return h0, records[f"h1_{point}"]


def _signal_designs(model: BaseModel, signals: list[Any], settings: dict[str, Any]) -> list[Design]:
    first = make_design(model, signals[0], **settings)
    rivals = tuple(Truth(first.source.spaces[1], signal, "signals") for signal in signals)
    return [replace(first, truths=(first.truths[0], truth), rivals=rivals) for truth in rivals]


def _points(argument: str, points: Any) -> list[Any]:
    if isinstance(points, str | Mapping) or not hasattr(points, "__len__"):
        raise TypeError(f"{argument} must be a list, with one entry a point; got {points!r}.")
    if not 1 <= len(points) <= MAX_POINTS:
        raise ValueError(f"{argument} must have 1 to {MAX_POINTS:,} entries, got {len(points):,}.")
    return list(points)


def _strengths(designs: list[Design]) -> np.ndarray:
    truths, null = [design.truths[1] for design in designs], designs[0].source.spaces[0].fixed
    names = list(truths[0].values)
    if not names or any(list(truth.values) != names for truth in truths):
        raise ValueError("These signals have no plain strength. Give values=, a number for each.")
    table = np.array([np.concatenate([t.values[k].ravel() for k in names]) for t in truths])
    origin = [null.get(k, np.zeros_like(truths[0].values[k])).ravel() for k in names]
    changing = np.ptp(table, axis=0) > 0
    if not changing.any() or (table[:, changing] == table[:, changing][:, :1]).all():
        return table[:, changing.argmax()]
    return np.linalg.norm((table - np.concatenate(origin))[:, changing], axis=1)


def _checked_values(values: Any, count: int) -> np.ndarray:
    array = np.array(values)
    if array.shape != (count,) or array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise ValueError(f"values must be {count} finite numbers, one a point; got {values!r}.")
    return array.astype(float)
