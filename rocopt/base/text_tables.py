"""Tables of numbers, as people type them and as spreadsheets save them."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rocopt.base.files import read_text
from rocopt.base.formats import conversion

_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NUMBER_START = re.compile(r"""[\s,;|"'(\[]*[-+]?\.?\d""")
_SHEET_ERROR = r"#(?:N/A|DIV/0!|VALUE!|NUM!|REF!|NAME\?)"
_NUMBER_LIKE = re.compile(rf"\(?[-+]?(\.?\d\S*|nan|inf)|n/?a|null|none|{_SHEET_ERROR}", re.I)
_COMMENT = re.compile(f"(?!{_SHEET_ERROR})#.*")


class TextTable:
    """A file's cells, without its titles, blank rows and # comments.

    Attributes:
        rows: The rows of data by line number, all of one width.
        columns: The indices of those that hold numbers, and not just labels or notes.
        headings: The lines above the data, comments too, that have a name for each of `columns`.
    """

    def __init__(self, path: Path, limit: int) -> None:
        self.path = path
        whole = read_text(path, limit, conversion(path)).replace("−", "-").splitlines()
        every = enumerate((_COMMENT.sub("", line) for line in whole), start=1)
        self._lines = {n: line for n, line in every if line.strip(",;|\t \xa0\x1a")}
        self._separator = _separator(list(self._lines.values()))
        rows = self._data({n: self._cells(line) for n, line in self._lines.items()})
        width = max(map(len, rows.values()))
        self.rows = {n: _padded(row, width) for n, row in rows.items()}
        self.columns = [i for i in range(width) if self._holds_numbers(i)]
        above = (self._cells(line.lstrip("# ")) for line in whole[: min(rows) - 1])
        self.headings = [_padded(row, width) for row in above if self._is_heading(row, width)]

    def numbers(self, columns: Sequence[int], may_group_thousands: bool = True) -> np.ndarray:
        """Those columns as (rows, columns). Beside a stronger separator, a comma is decimal."""
        cells = [(n, row[i]) for n, row in self.rows.items() for i in columns]
        doubtful = [pair for pair in cells if may_group_thousands and _THOUSANDS.fullmatch(pair[1])]
        if any("," in cell and "." not in cell for _, cell in cells):
            doubtful += [pair for pair in cells if "." in pair[1]]
        if doubtful:
            line, cell = doubtful[0]
            raise self._fault(line, f"{cell!r}, which is ambiguous. Write it like 1234.5")
        return np.array([self._number(*cell) for cell in cells]).reshape(len(self.rows), -1)

    def refuse_decimal_commas(self) -> None:
        """Raise if two columns without headings could as well be one, with decimal commas."""
        first = min(self.rows)
        if self._separator != "," or len(self.rows) == 1 or len(self.rows[first]) != 2:
            return
        named = any(n < first and len(self._cells(line)) > 1 for n, line in self._lines.items())
        if not named and all(_DECIMAL_COMMA.fullmatch(self._lines[n].strip()) for n in self.rows):
            raise self._fault(
                first,
                "a decimal comma, or two columns. Use decimal points, or give the columns headings",
            )

    def _cells(self, line: str) -> list[str]:
        if self._separator is None:
            cells = line.split()
        else:
            cells = next(csv.reader([line], delimiter=self._separator, skipinitialspace=True))
        return [cell.strip().strip("\"'°[]") for cell in cells]

    def _data(self, rows: dict[int, list[str]]) -> dict[int, list[str]]:
        """The rows from the first that holds numbers."""
        last = rows[max(rows)] if rows else []
        first = next((n for n, row in rows.items() if _starts_the_data(row, last)), None)
        if first is None:
            raise ValueError(f"{self.path} holds no rows of numbers.")
        above = [n for n in rows if n < first]
        if len(above) > 1 and re.search(r"\d\.\d|^$", "".join(rows[above[-1]])):
            first = above[-1]  # a spoilt first value, under the true heading
        rows = {n: row for n, row in rows.items() if n >= first and (any(row) or len(row) == 1)}
        for line, row in rows.items():
            # Between spaces a missing value leaves no trace, and would shift the later columns.
            if self._separator is None and len(row) != len(last):
                counts = f"{len(row)} values, and line {max(rows)} has {len(last)}"
                raise self._fault(line, f"{counts}. Mend that, or start other text with #")
        return rows

    def _holds_numbers(self, column: int) -> bool:
        cells = [row[column] for row in self.rows.values()]
        # In a single row, a word is a mistyped value.
        return any(cells if len(cells) == 1 else map(_NUMBER_LIKE.fullmatch, cells))

    def _is_heading(self, row: list[str], width: int) -> bool:
        if self._separator is None:
            return len(row) == width
        # pandas and R leave the first column, of row labels, without a name.
        return any(row) and all(i < len(row) and (row[i] or not i) for i in self.columns)

    def _number(self, line: int, cell: str) -> float | complex:
        text = cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell
        try:
            return complex(text) if "j" in text else float(text)
        except ValueError:
            found = f"{cell!r}, which is not a number" if cell else "a value missing"
            raise self._fault(line, f"{found}. Mend it, or start the line with #") from None

    def _fault(self, line: int, found: str) -> ValueError:
        return ValueError(f"{self.path}: line {line} has {found}.")


def _separator(lines: list[str]) -> str | None:
    """The strongest mark between the numbers, or None for spaces."""
    body = "".join([line for line in lines if _NUMBER_START.match(line)] or lines[-1:])
    return next((mark for mark in ";\t|," if mark in body), None)


def _starts_the_data(row: list[str], last: list[str]) -> bool:
    """A row with a mistyped number must be refused, so it cannot pass for a title."""
    numeric, at_end = ([bool(_NUMBER_LIKE.fullmatch(c)) for c in cells] for cells in (row, last))
    if not any(numeric) or row == ["", *map(str, range(len(row) - 1))]:  # pandas' default heading
        return False
    filled = [flag for flag, cell in zip(numeric, row, strict=True) if cell]
    return numeric == at_end or 2 * sum(filled) >= len(filled) + (not filled[0])


def _padded(row: list[str], width: int) -> list[str]:
    return [*row, *[""] * width][:width]
