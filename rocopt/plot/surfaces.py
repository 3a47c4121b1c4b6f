"""PD over a detector's two parameters, under contours of equal PFA."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from scipy.special import logit

from rocopt.detectors import PLR, Detector
from rocopt.plot import style
from rocopt.roc import OperatingPoint, TooFewDatasets
from rocopt.studies.study import Study

_P0_TICKS = {0.001: "0.001", 0.01: "0.01", 0.1: "0.1", 0.5: "0.5", 0.9: "0.9", 0.99: "0.99"}
_P0_TICKS |= {0.999: "0.999"} | {1 - 10.0**-e: f"$1-10^{{-{e}}}$" for e in (4, 6, 8, 10, 12)}
_B_TICKS = 0, 0.05, 0.25, 0.5, 1, 2, 3
_SHADES = LinearSegmentedColormap.from_list("pd", ["#4A8CC2", "#A9D3E4", "#FCFBEA"])
_DECADE = -1 / math.log(10)  # from a score to log10 of its threshold on the ratio


def surface(
    study: Study, detector: Detector | None = None, pfas: Any = None, *, ax: Axes | None = None
) -> Axes:
    """PD over (ζ0, p0) for `PLR()`, the default, or over (ζ, b) for `FBF()`.

    Each of `pfas` gets a contour. A dot marks its optimum, and the contour is bold where the
    parameters tie with that. The dots are joined into the ridge of optima.
    """
    detector = PLR() if detector is None else detector
    family, members = study.family(detector), study.members(detector)
    if len(members) < 2:
        raise ValueError(f"{detector!r} has no surface. Use PLR() or FBF(), with nothing fixed.")
    is_plr = isinstance(detector, PLR)
    heights = np.array([_height(member) for member in members])
    points = []
    for pfa in _default_pfas(study) if pfas is None else np.sort(np.ravel(pfas)):
        try:
            points.append(family.operating_point(pfa))
        except TooFewDatasets:
            if pfas is not None:
                raise
    points = points or [family.operating_point(0.5)]
    top = max(logit(0.9999), *(heights[p.column] for p in points)) + 0.01 if is_plr else math.inf
    shown = heights <= top
    edges = _contours(study, detector, [point.target_pfa for point in points])
    limits = _limits(edges[:, shown])
    x, pd = _shading(study, detector, edges, limits, shown)

    ax, levels = style.axes(ax), np.linspace(0, 1, 21)
    y = np.broadcast_to(heights[shown, None], x.shape)
    shades = ax.contourf(x * _DECADE, y, pd, levels, cmap=_SHADES)
    ax.figure.colorbar(shades, ax=ax, label="Probability of detection", ticks=levels[::4])
    _draw_optima(ax, points, edges * _DECADE, heights, 0 if is_plr else -1)
    if is_plr:
        ax.set_yticks(logit(list(_P0_TICKS)), list(_P0_TICKS.values()))
    else:
        ax.set_yticks(np.sqrt(_B_TICKS), [f"{b:g}" for b in _B_TICKS])
    ax.set(xlim=limits[::-1] * _DECADE, ylim=(heights[0], heights[shown][-1]))
    ax.set_xlabel(r"$\log_{10}\zeta_0$" if is_plr else r"$\log_{10}\zeta\;/\;(1-b)$")
    ax.set(ylabel="$p_0$" if is_plr else "$b$", title=style.label(detector).removeprefix("best "))
    style.legend(ax, "lower right" if is_plr else "upper right")
    return ax


def _height(member: Any) -> float:
    """A scale that opens up the ends at which the detector changes fastest."""
    return float(logit(member.p0) if isinstance(member, PLR) else math.sqrt(member.b))


def _default_pfas(study: Study) -> list[float]:
    """From low to high, with enough false alarms for a smooth contour."""
    if lowest := study.settings.get("min_pfa"):
        return [lowest, *(p for p in (1e-9, 1e-6, 1e-3, 0.1) if p > 10 * lowest)]
    return [p for p in (1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3) if p * study.datasets[0] >= 20]


def _contours(study: Study, detector: Detector, pfas: list[float]) -> np.ndarray:
    """Each member's threshold at each PFA on all the H0 datasets, as (PFAs, members)."""
    scores = study.scores(detector)[0]
    weights = study.h0.get("weight", np.ones(len(scores)))
    edges = np.empty((len(pfas), scores.shape[1]))
    for i, column in enumerate(scores.T):
        order = np.argsort(-column)  # failed datasets come last
        ranks = np.searchsorted(weights[order].cumsum() / len(column), pfas)
        edges[:, i] = column[order[np.minimum(ranks, len(column) - 1)]]
    return np.where(np.isfinite(edges), edges, np.nan)


def _limits(edges: np.ndarray) -> np.ndarray:
    finite = edges[np.isfinite(edges)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    margin = 0.08 * (high - low) or 1.0
    return np.array([low - margin, high + margin])


def _shading(
    study: Study, detector: Detector, edges: np.ndarray, limits: np.ndarray, shown: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Thresholds and their PD, a row a member. The rows are shifted to follow the contours, since
    on a square grid the shades between two unlike members would cut across them."""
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
