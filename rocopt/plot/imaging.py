"""Maps and contrast curves."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from rocopt.base.arguments import one_of
from rocopt.plot import style

if TYPE_CHECKING:
    from rocopt.imaging import ContrastCurve, Search

_TITLES = {
    "log_bf01": "Bayes factor",
    "plr": "PLR",
    "log_glrt2": "White-noise GLRT",
    "snr": "Signal to noise",
}
_MARKED = 5


def detection_map(found: "Search", statistic: str = "log_bf01", ax: Axes | None = None) -> Axes:
    """One map, bright where it favours a source, with the star and strongest candidates marked.

    `statistic` is "log_bf01", "plr", "log_glrt2" or "snr".
    """
    values = getattr(found, one_of("statistic", statistic, _TITLES))
    ax = style.axes(ax)
    ax.spines[:].set_visible(True)
    label, colormap, norm = _scale(statistic, values, found.scorer.zeta)
    shades = colormaps[colormap].with_extremes(bad="0.93")
    image = ax.imshow(values, origin="lower", cmap=shades, norm=norm, interpolation="nearest")
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.05, 1)), label=label)
    bar.formatter = ticker.FuncFormatter(lambda value, _: f"{value:g}".replace("-", "−"))
    observation = found.field.observation
    ax.plot(*observation.center, "+", color="0.35")
    radius = 1.1 * observation.fwhm
    for rank, candidate in enumerate(found.candidates[:_MARKED], start=1):
        ax.add_patch(
            Circle((candidate.x, candidate.y), radius, fill=False, color="#56E0FF", lw=0.8)
        )
        corner = candidate.x + 0.8 * radius, candidate.y + 0.8 * radius
        ax.annotate(str(rank), corner, color="#56E0FF", fontsize="small", fontweight="bold")
    rows, columns = np.nonzero(found.covered)
    ax.set(
        title=_TITLES[statistic],
        xlabel="x (px)",
        ylabel="y (px)",
        xlim=(columns.min() - 2, columns.max() + 2),
        ylim=(rows.min() - 2, rows.max() + 2),
        facecolor="0.93",
    )
    return ax


def detection_maps(found: "Search", figure: Figure | None = None) -> Figure:
    """The maps of log BF, the PLR and GLRT₂ side by side."""
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    figure.set_size_inches(12.8, 3.6)
    figure.set_layout_engine("constrained", wspace=0.05)
    for ax, statistic in zip(figure.subplots(1, 3), _TITLES, strict=False):
        detection_map(found, statistic, ax)
    return figure


def contrast_curve(curve: "ContrastCurve", ax: Axes | None = None) -> Axes:
    """The faintest detected source by separation, with each ring's count of positions."""
    ax = style.axes(ax)
    ax.semilogy(curve.separation, curve.contrast, "o-", markersize=4, label=curve.label)
    step = -(-curve.separation.size // 12)
    for point in list(zip(curve.separation, curve.contrast, curve.positions, strict=True))[::step]:
        ax.annotate(
            f"n = {point[2]}",
            point[:2],
            xytext=(3, 5),
            textcoords="offset points",
            fontsize="x-small",
            color="0.35",
        )
    ax.set(
        xlabel="Separation (px); n independent positions on each ring",
        ylabel="Contrast" if curve.star_flux else "Flux (× PSF)",
    )
    ax.margins(0.09, 0.15)
    style.grid(ax)
    style.legend(ax)
    return ax


def _scale(statistic: str, values: np.ndarray, zeta: float) -> tuple[str, str, colors.Normalize]:
    low, high = np.nanmin(values), np.nanmax(values)
    if statistic == "plr":
        return f"P(LR ≤ {zeta:g} | data)", "magma", colors.Normalize(0, 1)
    if statistic == "log_glrt2":
        return "ln GLRT$_2$", "magma_r", colors.Normalize(low, 0)
    # Linear through the noise and logarithmic beyond it, so that one bright source hides nothing.
    if statistic == "snr":
        return "S/N", "magma", colors.SymLogNorm(10, vmin=-3, vmax=max(high, 5))
    return "ln BF$_{01}$", "magma_r", colors.SymLogNorm(10, vmin=min(low, -10), vmax=max(high, 0))
