"""Plots of a study's curves and rates."""

from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rocopt.detectors import Detector
from rocopt.plot import style
from rocopt.roc import Curve, Roc, TooFewDatasets
from rocopt.studies.study import Study
from rocopt.studies.sweep_result import Sweep

PFA, PD = "Probability of false alarm", "Probability of detection"


def roc(
    study: Study | Curve | dict[str, Curve],
    detectors: Any = None,
    *,
    log: bool | None = None,
    bands: bool = True,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Held-out PD against PFA, with pointwise bands, for a study, a `roc_curve` or a dict of those.

    The PFA axis is logarithmic with `log=True`, and by default in a study with `min_pfa`.
    """
    lines: list[tuple[Roc, dict[str, Any]]] = []
    if isinstance(study, Curve):
        lines.append((study.roc(level=level), {}))
    elif isinstance(study, dict) and all(isinstance(c, Curve) for c in study.values()):
        lines += [(c.roc(level=level), {"label": style.literal(k)}) for k, c in study.items()]
    elif isinstance(study, Study):
        log = "weight" in study.h0 if log is None else log
        chosen = style.listed(detectors, study.detectors)
        for detector, look in zip(chosen, style.line_styles(chosen), strict=True):
            with suppress(TooFewDatasets):
                curve = study.roc(detector, level=level)
                lines.append((curve, look | {"label": style.label(detector)}))
    else:
        raise TypeError(f"study must come from run_study or roc_curve, got {type(study).__name__}.")
    ax = style.axes(ax)
    for curve, look in lines:
        # Scores that tie at the bottom leave no lower threshold, so the line runs on to (1, 1).
        end = np.argmax(curve.threshold == curve.threshold[-1]) + 1
        pfa, pd, low, high = (
            np.append(x[:end], 1) for x in (curve.pfa, curve.pd, curve.low, curve.high)
        )
        (line,) = ax.plot(pfa, pd, linewidth=1.4, **look)
        if bands:
            ax.fill_between(pfa, low, high, color=line.get_color(), alpha=0.08, linewidth=0)
    lowest = min((curve.pfa[0] for curve, _ in lines), default=0.01)
    if log and isinstance(study, Study):  # below a few false alarms, the curves are noise
        lowest = max(lowest, study.settings.get("min_pfa") or min(4 / study.datasets[0], 0.01))
    chance = np.geomspace(lowest, 1, 200)
    ax.plot(chance, chance, color="0.75", linewidth=0.8, zorder=1)
    ax.set(xscale="log" if log else "linear", xlim=(lowest if log else 0, 1), ylim=(0, 1.005))
    ax.set(xlabel=PFA, ylabel=PD)
    style.grid(ax)
    style.legend(ax, "best" if log else "lower right")
    return ax


def comparison(
    study: Study,
    a: Any,
    b: Detector,
    pfas: Any = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The PD of `a` minus that of `b` against PFA, with a paired band. `a` may be a list."""
    chosen = style.listed(a, ())
    if pfas is None:
        lowest = study.settings.get("min_pfa") or min(10 / study.datasets[0], 0.1)
        pfas = np.geomspace(lowest, 0.9, 25)
    ax = style.axes(ax)
    for detector, look in zip(chosen, style.line_styles(chosen), strict=True):
        rows = []
        for pfa in np.sort(np.ravel(pfas)):
            with suppress(TooFewDatasets):
                gap = study.family(detector).compare_pd(study.family(b), pfa, level=level)
                rows.append((pfa, gap.difference, *gap.interval))
        resolved, difference, low, high = np.reshape(rows, (-1, 4)).T
        ax.plot(resolved, difference, linewidth=1.4, label=style.label(detector), **look)
        ax.fill_between(resolved, low, high, color=look["color"], alpha=0.15, linewidth=0)
    ax.axhline(0, color="0.3", linewidth=0.8, zorder=1)
    ax.set_xlim(0.9 * np.min(pfas), 1)
    ax.set(xscale="log", xlabel=PFA, ylabel=f"PD minus that of {style.label(b)}")
    style.grid(ax)
    style.legend(ax)
    return ax


def sweep(
    sweep: Sweep,
    detectors: Any = None,
    *,
    pfa: float | None = None,
    pd: Any = (),
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """PD at each of a sweep's values, with pointwise bands. Each target `pd` gets a line."""
    chosen, order = style.listed(detectors, sweep.detectors), np.argsort(sweep.values)
    pfa, ax = sweep.pfa if pfa is None else pfa, style.axes(ax)
    for detector, look in zip(chosen, style.line_styles(chosen), strict=True):
        with suppress(TooFewDatasets):
            curve = sweep.curve(detector, pfa, level=level)
            x, y, low, high = (a[order] for a in (curve.values, curve.pd, curve.low, curve.high))
            ax.plot(x, y, marker=".", linewidth=1.4, label=style.label(detector), **look)
            ax.fill_between(x, low, high, color=look["color"], alpha=0.08, linewidth=0)
    for target in np.ravel(pd):
        ax.axhline(target, color="0.5", linewidth=0.8, zorder=1)
    wide = sweep.values.min() > 0 and sweep.values.max() >= 50 * sweep.values.min()
    if wide:  # the limits cannot come from the curves, as there may be none
        ax.set(xlim=(sweep.values.min() / 1.2, sweep.values.max() * 1.2), xscale="log")
    ax.set(xlabel=style.literal(sweep.name), ylim=(0, 1.02))
    ax.set_ylabel(f"{PD} at PFA {pfa:g}")
    style.grid(ax)
    style.legend(ax)
    return ax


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
