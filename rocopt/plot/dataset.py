"""The paper's three plots for one dataset."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from rocopt.detection.result import Detection
from rocopt.models.axes import Params
from rocopt.models.space import entries
from rocopt.plot import style

_LOG_LR = r"$\log_{10}\,\mathrm{LR}$"
_BINS = 60


def posterior(
    found: Detection, parameters: str | Sequence[str] | None = None, *, ax: Axes | None = None
) -> Axes:
    """The posterior density of one parameter, or the joint density of two.

    `parameters` are names as `found` prints them, such as "eta[0]". By default, the first two.
    """
    draws, means = _flat(_single(found).params, 1), _flat(found.mean, 0)
    names = list(draws)[:2] if parameters is None else np.ravel(parameters).tolist()
    if not 1 <= len(names) <= 2 or not set(names) <= set(draws):
        raise ValueError(f"parameters must be one or two of {list(draws)}, got {parameters!r}.")
    ax, bins = style.axes(ax), [_edges(draws[name]) for name in names]
    ax.set_xlabel(_symbol(names[0]))
    if len(names) == 1:
        _histogram(ax, draws[names[0]], bins[0])
        ax.axvline(means[names[0]], color=style.RED, label="posterior mean")
    else:
        counts = np.histogram2d(draws[names[0]], draws[names[1]], bins)[0]
        density = counts / len(draws[names[0]]) / np.outer(*map(np.diff, bins))
        shades = LinearSegmentedColormap.from_list("density", ["white", style.SKY, "#002B45"])
        mesh = ax.pcolormesh(*bins, density.T, cmap=shades, rasterized=True)
        ax.figure.colorbar(mesh, ax=ax, label="Posterior density")
        ax.plot(*(means[n] for n in names), "+", ms=11, mew=2, c=style.RED, label="posterior mean")
        ax.set_ylabel(_symbol(names[1]))
    style.legend(ax)
    return ax


def lr_histogram(found: Detection, *, ax: Axes | None = None) -> Axes:
    """The posterior density of log10 LR, with the Bayes factor and the GLRT marked."""
    values, ax = _log10_lr(found), style.axes(ax)
    _histogram(ax, values, _edges(values, lowest=0.0))
    return _marked(found, ax)


def lr_cdf(found: Detection, *, ax: Axes | None = None) -> Axes:
    """The posterior distribution function of LR, which is PLR(ζ), with the same marks."""
    values, ax = np.sort(_log10_lr(found)), style.axes(ax)
    ranks = np.unique(np.linspace(0, len(values) - 1, 2000).astype(int))
    ax.plot(values[ranks], (ranks + 1) / len(values), color=style.BLUE, drawstyle="steps-post")
    style.grid(ax)
    _marked(found, ax).set(xlabel=r"$\log_{10}\zeta$", ylim=(0, 1.02))
    ax.set_ylabel(r"$\mathrm{PLR}(\zeta) = \Pr(\mathrm{LR} \leq \zeta \mid x)$")
    return ax


def _single(found: object) -> Detection:
    if not isinstance(found, Detection) or np.ndim(found.status):
        raise TypeError(f"found must come from rocopt.detect, on one dataset; got {found!r}.")
    return found


def _log10_lr(found: Detection) -> np.ndarray:
    return _single(found).log_lr01.astype(float) / math.log(10)


def _flat(params: Params, leading: int) -> dict[str, Any]:
    """Each scalar parameter by name, from arrays with `leading` axes before their own."""
    flat = {}
    for name, value in (params if isinstance(params, dict) else {"eta": params}).items():
        for label, index in entries(name, np.shape(value)[leading:]).items():
            flat[label] = value[..., *index] if index else value
    return flat


def _symbol(name: str) -> str:
    return f"η{name[3:]}" if name.partition("[")[0] == "eta" else style.literal(name)


def _edges(values: np.ndarray, lowest: float = 0.001) -> np.ndarray:
    """Bins that leave out the thin tails."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [lowest, 0.999]) if finite.size else (0, 1)
    return np.histogram_bin_edges(finite, _BINS, (low, high))


def _histogram(ax: Axes, values: np.ndarray, edges: np.ndarray) -> None:
    density = np.histogram(values, edges)[0] / len(values) / np.diff(edges)
    ax.stairs(density, edges, fill=True, color=style.BLUE, alpha=0.6)
    ax.set_ylabel("Posterior density")


def _marked(found: Detection, ax: Axes) -> Axes:
    marks = [("GLRT", found.log_glrt01, style.GREEN, "--")]
    with suppress(ValueError):  # an improper prior has no Bayes factor
        marks.append(("BF", found.log_bf01, style.RED, "-"))
    for name, log_value, colour, dash in marks:
        decades = log_value / math.log(10)
        value = f"{10**decades:.3g}" if abs(decades) < 4 else f"$10^{{{decades:.1f}}}$"
        ax.axvline(decades, color=colour, linestyle=dash, label=f"{name} = {value}")
    ax.set_xlabel(_LOG_LR)
    style.legend(ax, frameon=True, edgecolor="none")
    return ax
