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
from rocopt.plot.curves import draw_where_resolved
from rocopt.roc import TooFewDatasets
from rocopt.studies.sweep_result import Sweep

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
    ax: Axes, sweep: Sweep, lines: Mapping[str, tuple[Iterable[Record], str]], ylabel: str
) -> None:
    """Draw estimates and their intervals against a sweep's values.

    `lines` has, for each label, the records of a sweep's table and the field of them to draw.
    """
    ax, values = style.axes(ax), np.sort(sweep.values)
    for i, (label, (records, field)) in enumerate(lines.items()):
        estimate = partial(_estimate, {record["value"]: record for record in records}, field)
        look = {"color": f"C{i}", "marker": "."}
        draw_where_resolved(values, estimate, list(values), style.literal(label), look, 0.15, ax)
    ax.set(xlabel=style.literal(sweep.name), ylabel=ylabel)
    style.grid(ax)
    style.legend(ax)


def _estimate(records: Mapping[float, Record], field: str, value: float) -> tuple[float, ...]:
    """The `field` at one of a sweep's values, and its interval. An unresolved one has no record."""
    if value not in records:
        raise TooFewDatasets("There are too few datasets to resolve it.")
    return tuple(records[value][field + end] for end in ("", "_low", "_high"))
