"""Splitting a text file into the cells of a table, as people type it or as programs save it.

This module finds the rows, columns and headings. `table_numbers` decides which of them are data.
"""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rocopt.base.files import read_text
from rocopt.base.formats import conversion

#: A whole number, or one with a decimal comma.
DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_SPACED_THOUSANDS = re.compile(r"(?<![\d,])[1-9]\d{0,2}\s\d{3},\d")
_NUMBER_START = re.compile(r"""[\s,;|"'(\[]*[-+]?\.?\d""")
_DATE_OR_TIME = r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{2,4}\s\d\d?:"
_SHEET_ERROR = r"#(?:N/A|DIV/0!|VALUE!|NUM!|REF!|NAME\?)"
#: A cell that stands where a number should: a sound one, a mistyped one, or a mark for none.
_NUMBER_LIKE = re.compile(
    rf"(?!{_DATE_OR_TIME})\(?[-+]?(\.?\d(\S*|[-+\d\s.,e]*)|nan|inf)|n/?a|null|none|{_SHEET_ERROR}",
    re.IGNORECASE,
)
#: A number with something attached, as in "1.5 V", "$3" or "<0.5".
_DECORATED_NUMBER = re.compile(rf"(?!{_DATE_OR_TIME})[$€£<>~]?\s?[-+]?\.?\d")
#: A comment, or the fence round a block that was pasted from Markdown.
_COMMENT = re.compile(f"(?!{_SHEET_ERROR})#.*|^```.*")
#: Between spaces, quoted text is one cell, and a unit in brackets belongs to the name before it.
_SPACED_CELL = re.compile(r'"[^"]*"|\S+')
_SPACED_NAME = re.compile(r'"[^"]*"|\S+(?:\s+[(\[][^)\]]*[)\]])?')
#: A row from R's write.table: a quoted name, and somewhere after it a value without quotes.
_R_ROW = re.compile(r'".*[\s,;][-+]?\d[^"]*($|[\s,;]")')


class TextTable:
    """A file's cells, without its titles, blank rows and # comments.

    Attributes:
        lines: The whole file.
        separator: The mark between cells, or None for spaces.
        rows: The rows of data by line number, all of one width.
        columns: The indices of the columns that hold numbers, and not just labels or notes.
        above: The lines above the data that are not blank, comments included.
        headings: The cells of those among them that have a name for each of `columns`.
    """

    def __init__(self, path: Path, limit: int) -> None:
        self.path = path
        self.lines = read_text(path, limit, conversion(path)).replace("−", "-").splitlines()
        uncommented = enumerate((_COMMENT.sub("", line) for line in self.lines), start=1)
        self.filled_lines = {n: line for n, line in uncommented if not is_blank(line)}
        self.separator = self._find_separator()
        rows = self._data_rows({n: self.cells(line) for n, line in self.filled_lines.items()})
        width = max(map(len, rows.values()))
        self.rows = {n: _padded(row, width) for n, row in rows.items()}
        self.columns = self._columns_of_numbers()
        above = (line.lstrip("# ") for line in self.lines[: min(rows) - 1])
        self.above = [line for line in above if not is_blank(line)]
        self.headings = [names for line in self.above if (names := self._heading(line, width))]
        self._refuse_empty_first_row(width)

    def cells(self, line: str) -> list[str]:
        """A line of data, split and stripped of quotes, brackets and degree signs."""
        return [cell.strip("°[]") for cell in self._split(line, _SPACED_CELL)]

    def numbers(
        self, lines: Sequence[int], columns: Sequence[int], may_group_thousands: bool
    ) -> np.ndarray:
        """Those cells as (lines, columns). A comma within a cell is a decimal comma."""
        cells = [(n, self.rows[n][i]) for n in lines for i in columns]
        doubtful = [pair for pair in cells if may_group_thousands and _THOUSANDS.fullmatch(pair[1])]
        if any("," in cell and "." not in cell for _, cell in cells):
            doubtful += [pair for pair in cells if "." in pair[1]]
        if doubtful:
            line, cell = doubtful[0]
            raise self.fault(line, f"{cell!r}, which is ambiguous. Write it like 1234.5")
        return np.array([self._number(*cell) for cell in cells]).reshape(len(lines), -1)

    def fault(self, line: int, found: str) -> ValueError:
        """An error that names the file, the line, and what was `found` there."""
        return ValueError(f"{self.path}: line {line} has {found}.")

    def _find_separator(self) -> str | None:
        """The strongest mark between the numbers, or None for spaces."""
        lines = self.filled_lines
        body = {n: line for n, line in lines.items() if _NUMBER_START.match(line)}
        if not body:  # every row starts with a label, so the last one with a digit stands for all
            last = next((n for n in reversed(lines) if re.search(r"\d", lines[n])), None)
            body = {} if last is None else {last: lines[last]}
        text = "".join(body.values())
        separator = next((mark for mark in ";\t|," if mark in text), None)
        if separator != ",":
            return separator
        spaced = {n: line for n, line in body.items() if _has_spaced_decimal_commas(line)}
        for n, line in spaced.items():
            if ", " in line or _SPACED_THOUSANDS.search(line):
                raise self.fault(
                    n,
                    "commas and spaces that can be read in two ways. Write numbers like 1234.5, "
                    "with one kind of separator",
                )
        return None if spaced else separator

    def _split(self, line: str, between_spaces: re.Pattern[str]) -> list[str]:
        if self.separator is None:
            cells = between_spaces.findall(line)
        else:
            try:
                cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
            except csv.Error as error:
                raise ValueError(f"{self.path} is not a table of numbers: {error}.") from None
        return [cell.strip().strip("\"'") for cell in cells]

    def _data_rows(self, rows: dict[int, list[str]]) -> dict[int, list[str]]:
        """The rows from the first that holds numbers."""
        last = rows[max(rows)] if rows else []
        first = next((n for n, row in rows.items() if _starts_the_data(row, last)), None)
        if first is None:
            raise ValueError(f"{self.path} holds no rows of numbers.")
        above = [n for n in rows if n < first]
        if len(above) > 1 and re.search(r"\d\.\d|^[-?.]?$", "".join(rows[above[-1]])):
            first = above[-1]  # a mistyped or missing first value, under the true heading
        rows = {n: row for n, row in rows.items() if n >= first and (any(row) or len(row) == 1)}
        for line, row in rows.items():
            # Between spaces a missing value leaves no trace, and would shift the later columns.
            if self.separator is None and len(row) != len(last):
                counts = f"{len(row)} values, and line {max(rows)} has {len(last)}"
                raise self.fault(line, f"{counts}. Mend that, or start other text with #")
        return rows

    def _columns_of_numbers(self) -> list[int]:
        if len(self.rows) == 1:
            # In a single row, a word is a mistyped value and a gap is a missing one.
            (row,) = self.rows.values()
            filled = [i for i, cell in enumerate(row) if cell] or [0]
            return list(range(filled[0], filled[-1] + 1))
        columns = zip(*self.rows.values(), strict=True)
        return [i for i, cells in enumerate(columns) if _holds_numbers(cells)]

    def _heading(self, line: str, width: int) -> list[str] | None:
        """The line's name for each column, if it is a heading. Row labels have the name ""."""
        names = self._split(line, _SPACED_NAME)
        if len(names) == width - 1 and self._has_r_row_names(line):
            return ["", *names]
        if self.separator is None:
            return names if len(names) == width else None
        # pandas and R leave the first column, of row labels, without a name.
        named = all(i < len(names) and (names[i] or i == 0) for i in self.columns)
        return _padded(names, width) if named and any(names) else None

    def _has_r_row_names(self, heading: str) -> bool:
        """R's write.table quotes the row names, and its quoted heading has no cell for them."""
        rows = (self.filled_lines[n].strip() for n in self.rows)
        return heading.startswith('"') and all(_R_ROW.match(row) for row in rows)

    def _refuse_empty_first_row(self, width: int) -> None:
        """Under a heading, a row with a label but no numbers is data that must not be skipped."""
        earlier = [n for n in self.filled_lines if n < min(self.rows)]
        if len(earlier) < 2 or not self._heading(self.filled_lines[earlier[-2]], width):
            return
        row = self.cells(self.filled_lines[earlier[-1]])
        if len(row) == width and not any(row[i] for i in self.columns):
            raise self.fault(earlier[-1], "a value missing. Mend it, or start the line with #")

    def _number(self, line: int, cell: str) -> float | complex:
        text = cell.replace(",", ".") if DECIMAL_COMMA.fullmatch(cell) else cell
        try:
            return complex(text) if "j" in text else float(text)
        except ValueError:
            found = f"{cell!r}, which is not a number" if cell else "a value missing"
            raise self.fault(line, f"{found}. Mend it, or start the line with #") from None


def is_blank(line: str) -> bool:
    """Whether a line holds nothing but separators. Old Windows programs end a file with Ctrl-Z."""
    return not line.strip(",;|\t \xa0\x1a")


def is_number_like(cell: str) -> bool:
    """Whether a cell is meant as a number, even if it is mistyped or marked as missing."""
    return bool(_NUMBER_LIKE.fullmatch(cell))


def is_numbered_heading(cells: Sequence[str]) -> bool:
    """Whether the cells are 0, 1, 2, …, which pandas writes above columns that have no names."""
    return list(cells) == [str(number) for number in range(len(cells))]


def _holds_numbers(column: Sequence[str]) -> bool:
    """Whether a column must be read or refused, and not skipped as labels or notes."""
    if "+" in column and set(column) <= {"+", "-"}:  # signs apart from their numbers: "1 + 2j"
        return True
    return any(map(is_number_like, column)) or all(map(_DECORATED_NUMBER.match, column))


def _has_spaced_decimal_commas(line: str) -> bool:
    """Whether a line is like "1,25 0,41": numbers between spaces, some with a comma inside."""
    words = [word.strip(",°[]") for word in line.split()]
    if len(words) < 2 or not any("," in word for word in words):
        return False
    return all(map(DECIMAL_COMMA.fullmatch, words))


def _starts_the_data(row: list[str], last: list[str]) -> bool:
    """Whether `row` is like the `last` row of the file, or is mostly numbers.

    A row with one mistyped number counts, so that it is refused and not skipped as a title.
    """
    numeric, numeric_in_last = (list(map(is_number_like, cells)) for cells in (row, last))
    if not any(numeric):
        return False
    over_row_labels = bool(last[0]) and (not row[0] or (numeric_in_last[0] and not numeric[0]))
    if over_row_labels and is_numbered_heading(row[1:]):
        return False
    if numeric == numeric_in_last:
        return True
    filled = [is_number for is_number, cell in zip(numeric, row, strict=True) if cell]
    numbers, words = sum(filled), len(filled) - sum(filled)
    return numbers >= words if filled[0] else numbers > words


def _padded(row: list[str], width: int) -> list[str]:
    return row[:width] + [""] * (width - len(row))
