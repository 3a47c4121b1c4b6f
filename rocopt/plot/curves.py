"""Plots of a study's curves and rates."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from rocopt.detectors import Detector
from rocopt.plot import style
from rocopt.plot.style import Detectors
from rocopt.roc import Curve, Roc, TooFewDatasets
from rocopt.studies.study import Study
from rocopt.studies.sweep_result import Sweep

PFA, PD = "Probability of false alarm", "Probability of detection"
Value = TypeVar("Value")


def roc(
    study: Study | Curve | dict[str, Curve],
    detectors: Detectors = None,
    *,
    log: bool | None = None,
    bands: bool = True,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Held-out PD against PFA. A detector that has a threshold is also marked at that.

    Args:
        study: A study, a `roc_curve`, or a dict of those curves by label.
        detectors: One or several of a study's. By default, all.
        log: Whether the PFA axis is logarithmic. By default it is in a study with `min_pfa`.
        bands: Whether to shade the pointwise intervals.
        level: Of those intervals.
        ax: The axes to draw on. By default, those of a new figure.
    """
    if not isinstance(study, Study | Curve) and not (
        isinstance(study, dict) and all(isinstance(curve, Curve) for curve in study.values())
    ):
        raise TypeError(f"study must come from run_study or roc_curve, got {type(study).__name__}.")
    ax = style.axes(ax)
    if isinstance(study, Study):
        log = "weight" in study.h0 if log is None else log
        lowest = _study_rocs(study, style.listed(detectors, study.detectors), bands, level, ax)
    else:
        named = {"": study} if isinstance(study, Curve) else study
        curves = {style.literal(name): curve.roc(level=level) for name, curve in named.items()}
        for label, curve in curves.items():
            _draw_roc(curve, {"label": label} if label else {}, bands, ax)
        lowest = min((curve.pfa[0] for curve in curves.values()), default=0.01)
    chance = np.geomspace(lowest, 1, 200)
    ax.plot(chance, chance, color="0.75", linewidth=0.8, zorder=1)
    ax.set(xscale="log" if log else "linear", xlim=(lowest if log else 0, 1), ylim=(0, 1.005))
    ax.set(xlabel=PFA, ylabel=PD)
    style.grid(ax)
    style.legend(ax, "best" if log else "lower right")
    return ax


def _study_rocs(study: Study, chosen: list[Detector], bands: bool, level: float, ax: Axes) -> float:
    """Draw each distinct score's curve and each given threshold. Returns the least PFA to show."""
    scorers = list({d.scorer.name: d.scorer for d in chosen}.values())
    looks = dict(zip((s.name for s in scorers), style.line_styles(scorers), strict=True))
    starts = []
    for scorer in scorers:
        try:
            curve = study.roc(scorer, level=level)
        except TooFewDatasets as error:
            style.left_out(ax, style.label(scorer), "not resolved", error)
            continue
        _draw_roc(curve, looks[scorer.name] | {"label": style.label(scorer)}, bands, ax)
        starts.append(curve.pfa[0])
    # Below a few false alarms, the curves are noise.
    noise = study.settings.get("min_pfa") or min(4 / study.datasets[0], 0.01)
    lowest = max(min(starts, default=0.01), noise)
    for rule in (detector for detector in chosen if detector.threshold is not None):
        try:
            rates = study.rates(rule, level=level)
        except TooFewDatasets as error:
            style.left_out(ax, style.label(rule), "not resolved", error)
            continue
        x, y = rates.pfa.value, rates.pd.value
        yerr, xerr = (np.abs(np.array([r.interval]).T - r.value) for r in (rates.pd, rates.pfa))
        label = style.label(rule) + ("" if x else ", with no false alarm")
        colour = looks[rule.scorer.name]["color"]
        ax.errorbar(
            x, y, yerr, xerr, fmt="o", color=colour, markersize=4.5, linewidth=1, label=label
        )
        lowest = min(lowest, x / 1.5 if x else rates.pfa.interval[1] / 3)
    return lowest


def _draw_roc(curve: Roc, look: dict[str, Any], bands: bool, ax: Axes) -> None:
    # Scores that tie at the bottom leave no lower threshold, so the line runs on to (1, 1).
    end = np.argmax(curve.threshold == curve.threshold[-1]) + 1
    pfa, pd, low, high = (
        np.append(x[:end], 1) for x in (curve.pfa, curve.pd, curve.low, curve.high)
    )
    (line,) = ax.plot(pfa, pd, linewidth=1.4, **look)
    if bands:
        ax.fill_between(pfa, low, high, color=line.get_color(), alpha=0.08, linewidth=0)


def comparison(
    study: Study,
    a: Detectors,
    b: Detector,
    pfas: ArrayLike | None = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The PD of `a` minus that of `b` against PFA, with a paired band.

    Args:
        study: Its datasets are scored by both.
        a: One detector or several. Each is tuned at every PFA, as `b` is.
        b: The detector to subtract.
        pfas: Where to compare them. By default, from 10 false alarms upwards.
        level: Of the band.
        ax: The axes to draw on. By default, those of a new figure.
    """
    chosen, ax = style.listed(a, ()), style.axes(ax)
    if pfas is None:
        lowest = study.settings.get("min_pfa") or min(10 / study.datasets[0], 0.1)
        pfas = np.geomspace(lowest, 0.9, 25)
    x = np.sort(np.ravel(pfas))
    for detector, look in zip(chosen, style.line_styles(chosen), strict=True):

        def gap(pfa: float, detector: Detector = detector) -> tuple[float, float, float]:
            found = study.family(detector).compare_pd(study.family(b), pfa, level=level)
            return found.difference, *found.interval

        draw_where_resolved(x, gap, list(x), style.label(detector.scorer), look, 0.15, ax)
    ax.axhline(0, color="0.3", linewidth=0.8, zorder=1)
    ax.set_xlim(0.9 * x[0], 1)
    ax.set(xscale="log", xlabel=PFA, ylabel=f"PD minus that of {style.label(b.scorer)}")
    style.grid(ax)
    style.legend(ax)
    return ax


def sweep(
    sweep: Sweep,
    detectors: Detectors = None,
    *,
    pfa: float | None = None,
    pd: ArrayLike = (),
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """PD at each of a sweep's values, with pointwise bands.

    Args:
        sweep: From `rocopt.sweep`.
        detectors: One or several; by default, all. One that has a threshold keeps it.
        pfa: The PFA that the others are tuned for. By default, the sweep's own.
        pd: Targets to draw a line at.
        level: Of the bands.
        ax: The axes to draw on. By default, those of a new figure.
    """
    chosen, order = style.listed(detectors, sweep.detectors), np.argsort(sweep.values)
    target, ax = sweep.pfa if pfa is None else pfa, style.axes(ax)
    studies = [sweep.studies[i] for i in order]
    for detector, look in zip(chosen, style.line_styles(chosen), strict=True):

        def power(study: Study, detector: Detector = detector) -> tuple[float, float, float]:
            point = study.point_of(sweep.at_point(detector, study), target, level=level)
            return point.pd, *point.pd_interval

        label = style.label(detector) + ("" if detector.threshold is None else ", at its own PFA")
        draw_where_resolved(
            sweep.values[order], power, studies, label, look | {"marker": "."}, 0.08, ax
        )
    for line in np.ravel(pd):
        ax.axhline(line, color="0.5", linewidth=0.8, zorder=1)
    wide = sweep.values.min() > 0 and sweep.values.max() >= 50 * sweep.values.min()
    if wide:  # the limits cannot come from the curves, as there may be none
        ax.set(xlim=(sweep.values.min() / 1.2, sweep.values.max() * 1.2), xscale="log")
    ax.set(xlabel=style.literal(sweep.name), ylim=(0, 1.02))
    tuned = any(detector.threshold is None for detector in chosen)
    ax.set_ylabel(f"{PD} at PFA {target:g}" if tuned else PD)
    style.grid(ax)
    style.legend(ax)
    return ax


def draw_where_resolved(
    x: np.ndarray,
    estimate: Callable[[Value], tuple[float, ...]],
    inputs: list[Value],
    label: str,
    look: dict[str, Any],
    shade: float,
    ax: Axes,
) -> None:
    """A line and its band, from an `estimate` for each x. The legend says if any are missing."""
    rows, errors = [], []
    for item in inputs:
        try:
            rows.append(estimate(item))
        except TooFewDatasets as error:
            rows.append((np.nan,) * 3)
            errors.append(error)
    if len(errors) == len(x):
        style.left_out(ax, label, "not resolved", errors[0])
        return
    if errors:
        label += f", not resolved at {len(errors)} of {len(x)} points"
    y, low, high = np.array(rows).T
    ax.plot(x, y, linewidth=1.4, label=label, **look)
    ax.fill_between(x, low, high, color=look["color"], alpha=shade, linewidth=0)


def evidence_rates(
    study: Study,
    low: float = 0.1,
    high: float | None = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """How often the Bayes factor is strong, inconclusive or misleading under each hypothesis."""
    found, ax = study.evidence_rates(low, high, level=level), style.axes(ax)
    sides = (found.h0, "H₀ true", style.BLUE, -0.19), (found.h1, "H₁ true", style.ORANGE, 0.19)
    for shares, name, colour, offset in sides:
        rates, places = list(vars(shares).values()), np.arange(3) + offset
        values = np.array([rate.value for rate in rates])
        ends = np.array([rate.interval for rate in rates]).T
        ax.bar(places, values, 0.36, yerr=abs(ends - values), color=colour, label=name, capsize=3)
        for place, value, top in zip(places, values, ends[1], strict=True):
            ax.text(place, top + 0.015, f"{value:.3g}", ha="center", fontsize="small")
    between = f"Inconclusive\n{found.low:g} ≤ BF₀₁ ≤ {found.high:g}"
    ax.set_xticks(range(3), ["Strong, for the\ntrue hypothesis", between, "Misleading"])
    ax.set(ylabel="Share of datasets", ylim=(0, 1.08))
    style.legend(ax)
    return ax
