"""PD over a detector's two parameters, under contours of equal PFA."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from numpy.typing import ArrayLike
from scipy.special import logit

from rocopt.detectors import PLR, Detector
from rocopt.plot import style
from rocopt.roc import OperatingPoint, TooFewDatasets
from rocopt.studies.study import Study

_SHADES = LinearSegmentedColormap.from_list("pd", ["#4A8CC2", "#A9D3E4", "#FCFBEA"])
_DECADE = -1 / math.log(10)  # from a score to log10 of its threshold on the ratio


@dataclass(frozen=True)
class _Axes:
    """How to show a family whose members differ in one parameter.

    Attributes:
        scale: It opens up the ends of the parameter's range, where the detector changes fastest.
        shown_to: The parameter up to which the plot reaches, unless an optimum lies further out.
        labelled_end: The end of each contour that gets its label: 0 is the lower, −1 the upper.
        unit: The horizontal axis, for each unit of the score.
    """

    x_label: str
    y_label: str
    scale: Callable[[np.ndarray], np.ndarray] = np.asarray
    ticks: Mapping[float, str] = field(default_factory=dict)
    shown_to: float = math.inf
    labelled_end: int = -1
    unit: float = _DECADE


_P0_TICKS = {p0: f"{p0:g}" for p0 in (0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999)}
_P0_TICKS |= {1 - 10.0**-e: f"$1-10^{{-{e}}}$" for e in (4, 6, 8, 10, 12)}
_B_TICKS = {b: f"{b:g}" for b in (0, 0.05, 0.25, 0.5, 1, 2, 3)}
_BY_PARAMETER = {
    "p0": _Axes(r"$\log_{10}\zeta_0$", "$p_0$", logit, _P0_TICKS, 0.9999, labelled_end=0),
    "b": _Axes(r"$\log_{10}\zeta\;/\;(1-b)$", "$b$", np.sqrt, _B_TICKS),
}


def surface(
    study: Study,
    detector: Detector | None = None,
    pfas: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """PD over (ζ0, p0) for `PLR()`, or over (ζ, b) for `FBF()`.

    Args:
        study: Its datasets give the shades.
        detector: One with nothing fixed. By default `PLR()`.
        pfas: Each gets a contour. A dot marks its optimum, and the contour is bold where the
            parameters tie with that. The dots are joined into the ridge of optima.
        ax: The axes to draw on. By default, those of a new figure.
    """
    detector = PLR() if detector is None else detector
    family, members = study.family(detector), study.members(detector)
    if len(members) < 2 or (name := detector.axis) is None:
        raise ValueError(f"{detector!r} has no surface. Use PLR() or FBF(), with nothing fixed.")
    look = _BY_PARAMETER.get(name) or _Axes("Threshold", style.literal(name), unit=1.0)
    heights = look.scale(np.array([getattr(member, name) for member in members], float))
    points = []
    for pfa in _default_pfas(study) if pfas is None else np.sort(np.ravel(pfas)):
        try:
            points.append(family.operating_point(pfa))
        except TooFewDatasets:
            if pfas is not None:
                raise
    points = points or [family.operating_point(0.5)]
    top = max(float(look.scale(np.array(look.shown_to))), *(heights[p.column] for p in points))
    shown = heights <= top + 0.01
    edges = family.thresholds_at([point.target_pfa for point in points])
    limits = _limits(edges[:, shown])
    x, pd = _shading(study, detector, edges, limits, shown)

    ax, levels = style.axes(ax), np.linspace(0, 1, 21)
    y = np.broadcast_to(heights[shown, None], x.shape)
    shades = ax.contourf(x * look.unit, y, pd, levels, cmap=_SHADES)
    ax.figure.colorbar(shades, ax=ax, label="Probability of detection", ticks=levels[::4])
    _draw_optima(ax, points, edges * look.unit, heights, look.labelled_end)
    if look.ticks:
        ax.set_yticks(look.scale(np.array(list(look.ticks))), list(look.ticks.values()))
    ax.set(xlim=np.sort(limits * look.unit), ylim=(heights[0], heights[shown][-1]))
    title = style.label(detector).removeprefix("best ")
    ax.set(xlabel=look.x_label, ylabel=look.y_label, title=title)
    style.legend(ax, "lower right" if look.labelled_end == 0 else "upper right")
    return ax


def _default_pfas(study: Study) -> list[float]:
    """From low to high, with enough false alarms for a smooth contour."""
    if lowest := study.settings.get("min_pfa"):
        return [lowest, *(p for p in (1e-9, 1e-6, 1e-3, 0.1) if p > 10 * lowest)]
    return [p for p in (1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3) if p * study.datasets[0] >= 20]


def _limits(edges: np.ndarray) -> np.ndarray:
    finite = edges[np.isfinite(edges)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    margin = 0.08 * (high - low) or 1.0
    return np.array([low - margin, high + margin])


def _shading(
    study: Study, detector: Detector, edges: np.ndarray, limits: np.ndarray, shown: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Thresholds and their PD, with a row per member.

    The rows are shifted to follow the contours. On a square grid, the shades between two unlike
    members would cut across them.
    """
    found = study.surface(detector, np.linspace(limits[0], limits[1], 400))
    shifts = np.nan_to_num(edges[len(edges) // 2, shown], nan=limits.mean())
    x = shifts[:, None] + np.linspace(limits[0] - shifts.max(), limits[1] - shifts.min(), 300)
    rows = zip(x, found.pd[shown], strict=True)
    return x, np.array([np.interp(row, found.thresholds, pd) for row, pd in rows])


def _draw_optima(
    ax: Axes, points: list[OperatingPoint], x: np.ndarray, y: np.ndarray, end: int
) -> None:
    """Contours at `x`, each labelled at its lower (0) or upper (-1) `end`."""
    for i, (point, edge) in enumerate(zip(points, x, strict=True)):
        tied = np.where(np.isin(np.arange(len(y)), point.tied_columns), edge, np.nan)
        ax.plot(edge, y, color="0.15", linewidth=0.6, label=None if i else "equal PFA")
        ax.plot(tied, y, color="0.15", linewidth=1.9, label=None if i else "ties the optimum")
        if (finite := np.flatnonzero(np.isfinite(edge))).size:
            ax.annotate(
                f"{point.target_pfa:.2g}",
                (edge[finite[end]], y[finite[end]]),
                (-1, -4 if end else 4),
                textcoords="offset points",
                rotation=90,
                ha="right",
                va="top" if end else "bottom",
                fontsize="small",
            )
    columns = [point.column for point in points]
    ridge = x[np.arange(len(points)), columns], y[columns]
    look: dict[str, Any] = {"color": style.RED, "markeredgecolor": "white", "clip_on": False}
    ax.plot(*ridge, "o-", linewidth=1.2, zorder=5, label="ridge of optima", **look)
