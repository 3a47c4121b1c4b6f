"""What the plots share. Nothing here touches Matplotlib's global settings."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes

from rocopt.detectors import Detector
from rocopt.detectors.base import check_detector

#: One detector, several, or None for all of a result's.
Detectors = Detector | Iterable[Detector] | None

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
BLUE, RED, GREEN = "#0072B2", "#D55E00", "#009E73"
PINK, ORANGE, SKY = "#CC79A7", "#E69F00", "#56B4E9"
GREY = "#777777"
_COLOURS = BLUE, RED, ORANGE, GREEN, SKY, PINK, GREY, "#6A3D9A"
_DASHES = "-", (0, (5, 1.5)), (0, (4, 1, 1, 1))


def axes(ax: Axes | None) -> Axes:
    """`ax`, or the axes of a new figure, with a light frame."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.0, 4.2), layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib Axes, got {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def grid(ax: Axes) -> None:
    """Faint lines behind the data."""
    ax.grid(color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)


def literal(text: str) -> str:
    """Text that Matplotlib draws as it stands: not as mathematics, nor hidden from a legend."""
    text = text.replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def label(detector: Detector) -> str:
    """A detector's name for a legend."""
    return literal(detector.name).replace("(ζ0=", "(ζ₀=").replace("(p0=", "(p₀=")


def line_styles(detectors: Sequence[Detector]) -> list[dict[str, Any]]:
    """A colour and a dash for each detector, so that curves which coincide still show."""
    styles: list[dict[str, Any]] = []
    count = 0
    for detector in detectors:
        if detector.is_bound:
            styles.append({"color": "black", "linestyle": ":"})
        else:
            styles.append({"color": _COLOURS[count % 8], "linestyle": _DASHES[count % 3]})
            count += 1
    return styles


def legend(ax: Axes, loc: str = "best", **options: Any) -> None:
    """The legend, if anything has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(
            loc=loc,  # type: ignore[call-overload]
            **{"frameon": False, "fontsize": "small", **options},
        )


def left_out(ax: Axes, label: str, why: str, error: Exception) -> None:
    """Say in the legend, and in a warning with the details, that something cannot be drawn."""
    ax.plot([], [], linestyle="none", label=f"{label}: {why}")
    warnings.warn(f"The plot lacks {label}. {error}", stacklevel=4)


def listed(detectors: Detectors, default: Sequence[Detector]) -> list[Detector]:
    """One detector, several, or by default all of a result's."""
    if detectors is None:
        return list(default)
    return [detectors] if isinstance(detectors, Detector) else list(map(check_detector, detectors))
