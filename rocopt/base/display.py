"""Results as tables, which read well in a terminal and in a notebook."""

import html
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rocopt.base.spelling import for_stdout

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
    records: Sequence[Record] = ()
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        rows = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        # A remark may run past its column, so it does not count towards the column's width.
        measured = [row if len(row) == len(self.header) else row[:-1] for row in rows]
        widths = [
            max(len(row[i]) for row in measured if len(row) > i) for i in range(len(self.header))
        ]
        rows.insert(1, ["-" * width for width in widths])
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if self.notes:
            lines += ["", *(textwrap.fill(printable(note), LINE) for note in self.notes)]
        return "\n".join([printable(self.title), "", *lines])

    def _repr_html_(self) -> str:
        return html_table(self.title, self.header, self.rows, self.notes)


class Tabular:
    """A result that shows as its `_table`."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()


def printable(text: str) -> str:
    """`text` on one line, without control characters, in letters that standard output has."""
    return for_stdout("".join(letter if letter.isprintable() else " " for letter in text))


def stacked(label: str, tables: Sequence[tuple[float, Table]]) -> Table:
    """Tables of one kind, one for each value of a sweep, as one table that leads with the value."""
    rows: list[Sequence[str]] = []
    records: list[Record] = []
    notes: list[str] = []
    for value, table in tables:
        if rows:
            rows.append([])
        for i, row in enumerate(row for row in table.rows if row):
            rows.append([f"{value:g}" if i == 0 else "", *row])
        records += [{"value": value} | record for record in table.records]
        notes += [note for note in table.notes if note not in notes]
    first = tables[0][1]
    return Table(first.title, (label, *first.header), rows, records, notes)


def html_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], notes: Iterable[str] = ()
) -> str:
    """A table in HTML, with all text escaped. A short row's last cell spans the other columns."""

    def line(row: Sequence[str], tag: str) -> str:
        spans = [*[1] * (len(row) - 1), max(len(header) - len(row), 0) + 1]
        cells = (
            f'<{tag} colspan="{span}" style="text-align:left">{html.escape(cell)}</{tag}>'
            for cell, span in zip(row, spans, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head = f"<thead>{line(header, 'th')}</thead>" if header else ""
    body = "".join(line(row, "td") for row in rows if row)
    below = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    # The classes keep a notebook from typesetting the text between two dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><table><caption>{html.escape(title)}'
        f"</caption>{head}<tbody>{body}</tbody></table>{below}</div>"
    )


def estimate(value: float, interval: Sequence[float], form: str = ".4g") -> str:
    """A value, and its interval in brackets."""
    return f"{value:{form}} ({interval[0]:{form}} to {interval[1]:{form}})"
