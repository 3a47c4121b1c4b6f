"""A table that reads well in a terminal and in a notebook, and keeps its numbers for export."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rocopt.display import html_table

Record = dict[str, Any]
LINE = 100


@dataclass(frozen=True, repr=False)
class Table:
    """Results twice over: `records` at full precision, and `rows` as text under `header`.

    An empty row is a gap between groups. A row shorter than the header ends in a remark, which
    spans the remaining columns.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    records: Sequence[Record]
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        rows = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        measured = [row if len(row) == len(self.header) else row[:-1] for row in rows]
        widths = [
            max(len(row[i]) for row in measured if len(row) > i) for i in range(len(self.header))
        ]
        rows.insert(1, ["-" * width for width in widths])
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        notes = [textwrap.fill(printable(note), LINE) for note in self.notes]
        return "\n".join([printable(self.title), "", *lines, *[""] * bool(notes), *notes])

    def _repr_html_(self) -> str:
        return html_table(self.title, self.header, self.rows, self.notes)


def printable(text: str) -> str:
    """One line, with nothing that a terminal would obey."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def share(value: float) -> str:
    """A probability to three decimals, or to two figures where those would hide it."""
    return f"{value:.3f}" if value == 0 or not abs(value) < 0.0095 else f"{value:.2g}"


def span(interval: Sequence[float], form: Any = share) -> str:
    """An interval's two ends."""
    return "unknown" if math.isnan(interval[0]) else f"{form(interval[0])} to {form(interval[1])}"


def with_interval(name: str, value: float, interval: Sequence[float]) -> Record:
    """An estimate as the three fields `name`, `name_low` and `name_high`."""
    return {name: value, f"{name}_low": interval[0], f"{name}_high": interval[1]}
