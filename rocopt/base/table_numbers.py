"""Which of a text table's numbers are data, and which are an index, a heading or a total.

Honest data can look like any of those: counts may begin with 0, and times may be 0, 1, 2. Nothing
is guessed. The expected shape decides, and if it cannot, the file is refused.
"""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from rocopt.base.text_tables import (
    DECIMAL_COMMA,
    TextTable,
    is_blank,
    is_number_like,
    is_numbered_heading,
)

#: The rows and columns of a table.
Shape = tuple[int, int]

#: What pandas and R put above row labels, also after they have read their own file back.
_LABELS_HEADING = re.compile(r"|Unnamed: 0(\.\d+)?|\.\.\.1")
_SUMMARY = re.compile(
    r"((grand |sub-?)?totals?\b.*|sum|all|mean|average|avg|median|std|stdev|sd|min|max)\s*:?",
    re.IGNORECASE,
)
#: In fewer rows than these, a count or a sum is too likely to be chance.
_FEWEST_INDEX_ROWS, _FEWEST_SUMMED_ROWS = 3, 3
_IF_DATA = "If it is data, save the numbers as a .npy file"


def data_columns(table: TextTable) -> list[int]:
    """The columns of numbers, without those that their heading marks as row labels."""
    if not table.headings:
        return table.columns
    names = table.headings[-1]
    return [i for i in table.columns if not _LABELS_HEADING.fullmatch(names[i])] or table.columns


def read_numbers(
    table: TextTable,
    columns: Sequence[int],
    expected: Sequence[Shape] = (),
    *,
    may_have_index: bool = True,
    may_group_thousands: bool = True,
) -> np.ndarray:
    """The data in `columns`, as (rows, columns).

    Args:
        expected: The shapes that the data may have, if known. The first is the usual one, and a
            table with its number of columns may have any number of rows.
        may_have_index: Whether the first of `columns` could be a count of the rows.
        may_group_thousands: Whether "1,234" could mean 1234, and so is ambiguous.
    """
    _refuse_summary_rows(table)
    _refuse_decimal_commas(table, expected)
    lines = list(table.rows)
    values = table.numbers(lines, columns, may_group_thousands)

    readings = [values]
    first_row = [table.rows[lines[0]][i] for i in columns]
    may_be_heading = len(lines) > 1 and not table.headings and is_numbered_heading(first_row)
    if may_be_heading:
        readings.append(values[1:])
    is_named_index = any(names[columns[0]].lower() == "index" for names in table.headings)
    indexed = [
        reading
        for reading in readings
        if may_have_index and len(columns) > 1 and (is_named_index or _is_count(reading[:, 0]))
    ]
    readings += [reading[:, 1:] for reading in indexed]
    fitting = [reading for reading in readings if reading.shape in expected]
    if len(fitting) == 1:
        return fitting[0]

    if may_be_heading:
        raise table.fault(
            lines[0],
            "what could be data, or the heading 0, 1, 2, … that pandas writes. If it is a heading, "
            "delete it. If it is data, add a line above it with a one-word name for each column",
        )
    width = expected[0][1] if expected else None
    if indexed and width == len(columns) - 1:
        values = values[:, 1:]
    elif indexed and width is None and len(lines) >= _FEWEST_INDEX_ROWS:
        raise ValueError(
            f"{table.path}: the first column of numbers could be an index of the rows. If it is, "
            f"delete it. {_IF_DATA}."
        )
    if _ends_with_sum(values):
        raise table.fault(
            lines[-1], f"the sum of the rows above it. If it is a total, delete it. {_IF_DATA}"
        )
    if values.shape[1] == 1 and (line := _possible_missing_value(table)):
        raise table.fault(
            line,
            "a blank in a single column, which could be a missing value. Fill it in, or if no "
            "value is missing, delete the line",
        )
    return values


def _is_count(column: np.ndarray) -> bool:
    """Whether a column is 0, 1, 2, … or 1, 2, 3, …."""
    return len(column) > 1 and column[0] in (0, 1) and bool((np.diff(column) == 1).all())


def _ends_with_sum(values: np.ndarray) -> bool:
    """Whether the last row is the sum of those above, as a spreadsheet's AutoSum leaves it."""
    summed, last = values[:-1], values[-1]
    if np.count_nonzero(summed.any(axis=1)) < _FEWEST_SUMMED_ROWS or not last.any():
        return False
    return np.isfinite(values).all() and np.allclose(summed.sum(axis=0), last, rtol=1e-6, atol=0)


def _possible_missing_value(table: TextTable) -> int | None:
    """The first blank line between two values, unless it is surely a blank row.

    A spreadsheet saves an empty cell of a single column as a blank line. That is not the cause if
    other columns are always filled, or if the whole file is double-spaced.
    """
    full_columns = sum(map(all, zip(*table.rows.values(), strict=True)))
    if full_columns > 1:
        return None
    gaps = [
        [n for n in range(above + 1, below) if is_blank(table.lines[n - 1])]
        for above, below in itertools.pairwise(table.rows)
    ]
    if len(gaps) > 1 and len({len(gap) for gap in gaps}) == 1:
        return None
    return next((gap[0] for gap in gaps if gap), None)


def _refuse_summary_rows(table: TextTable) -> None:
    """Raise if a row is labelled as a total or a mean, or the last is labelled unlike the rest."""
    if len(table.rows) == 1:
        return
    remedy = "Delete the line, or if it is data, label it like the others"
    width = len(table.rows[min(table.rows)])
    for column in (i for i in range(width) if i == 0 or i not in table.columns):
        labels = {n: row[column] for n, row in table.rows.items()}
        counts = Counter(labels.values())
        for line, label in labels.items():
            if counts[label] == 1 and _SUMMARY.fullmatch(label):
                raise table.fault(line, f"the label {label!r}, of a summary row. {remedy}")
    if 0 not in data_columns(table):
        *others, last = (_kind_of(row[0]) for row in table.rows.values())
        if len(others) > 1 and len(set(others)) == 1 and last != others[0]:
            raise table.fault(max(table.rows), f"another kind of label, as a total has. {remedy}")


def _kind_of(cell: str) -> str:
    if not cell:
        return "blank"
    return "number" if is_number_like(cell) else "text"


def _refuse_decimal_commas(table: TextTable, expected: Sequence[Shape]) -> None:
    """Raise if the commas that separate the columns could as well be decimal commas."""
    if table.separator != ",":
        return
    first = min(table.rows)
    width = len(table.rows[first])
    above = (line for n, line in table.filled_lines.items() if n < first)
    names = max((len(table.cells(line)) for line in above), default=1)
    if width != 2 * names:  # with decimal commas, each name would stand over two columns
        return
    if len(table.rows) == 1:
        if not expected or (1, width) in expected:
            return
    elif expected and expected[0][1] == width:
        return
    if all(_could_be_decimals(table.filled_lines[n]) for n in table.rows):
        raise table.fault(
            first,
            "a decimal comma, or one between columns. Use decimal points, or give every column a "
            "heading, on a line without #",
        )


def _could_be_decimals(line: str) -> bool:
    """Whether a line, after any label, is like "1,25" or "1,25,0,41"."""
    if ", " in line:
        return False
    parts = line.split()[-1].split(",")
    pairs = (",".join(parts[i : i + 2]) for i in range(0, len(parts), 2))
    return all(map(DECIMAL_COMMA.fullmatch, pairs))
