"""Figures for the commands: they need no display, and are saved atomically."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rocopt.base.display import Record
from rocopt.base.files import rendered, write_atomically
from rocopt.plot import style

PANEL = 5.6, 4.2  # inches
DPI = 150


def panels(count: int) -> tuple[Figure, Sequence[Axes]]:
    """A figure and its `count` axes, in rows of three."""
    columns, rows = min(count, 3), (count + 2) // 3
    figure = Figure((PANEL[0] * columns, PANEL[1] * rows), dpi=DPI, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def save_png(figure: Figure, path: Path, dpi: int = DPI) -> None:
    """Write `figure`, replacing any file at `path`."""
    write_atomically(path, rendered(partial(figure.savefig, format="png", dpi=dpi)))


def along_sweep(
    ax: Axes, lines: Mapping[str, tuple[Iterable[Record], str]], xlabel: str, ylabel: str
) -> None:
    """Draw estimates and their intervals against a sweep's values.

    `lines` has, for each label, the records of a sweep's table and the field of them to draw.
    """
    ax = style.axes(ax)
    for label, (records, field) in lines.items():
        rows = [(r["value"], r[field], r[f"{field}_low"], r[f"{field}_high"]) for r in records]
        x, y, low, high = np.reshape(sorted(rows), (-1, 4)).T
        (line,) = ax.plot(x, y, marker=".", linewidth=1.4, label=style.literal(label))
        ax.fill_between(x, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    ax.set(xlabel=style.literal(xlabel), ylabel=ylabel)
    style.grid(ax)
    style.legend(ax)
