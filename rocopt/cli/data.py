"""Arrays from the user's files: .npy, .npz, and tables of text."""

import csv
import math
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from rocopt.cli.study_file import known_keys, read_text

MAX_TEXT_BYTES = 200_000_000
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NUMBER_START = re.compile(r"""[\s,;|"'(]*[-+]?\.?\d""")
_SHEET_ERROR = r"#(?:N/A|DIV/0!|VALUE!|NUM!|REF!|NAME\?)"
_NUMBER_LIKE = re.compile(rf"\(?[-+]?(\.?\d\S*|nan|inf)|n/?a|null|none|{_SHEET_ERROR}", re.I)
_COMMENT = re.compile(f"(?!{_SHEET_ERROR})#.*")


def read_arrays(path: Path, expected: Any = None) -> Any:
    """The file's array, or for an .npz file of several, a dict of them.

    `expected` has the shapes of a dataset. With it, columns become the entries of a dict or a
    tuple, and a row of text may hold several axes.
    """
    if path.suffix.lower() in (".npy", ".npz"):
        found = _read_numpy(path)
    else:
        names, table = _read_table(path, expected)
        if not isinstance(expected, dict | tuple):
            found = table.ravel() if 1 in table.shape else table
        elif isinstance(expected, dict) and not names:
            raise ValueError(f"{path} needs the column headings {', '.join(expected)}.")
        else:
            found = dict(zip(names or range(table.shape[1]), table.T, strict=True))
    if isinstance(expected, dict) and isinstance(found, dict):
        found = known_keys(found, expected)
        return {name: _shaped(array, expected[name]) for name, array in found.items()}
    if isinstance(expected, tuple) and isinstance(found, dict):
        return tuple(found.values())
    if isinstance(found, dict) and len(found) == 1:
        (found,) = found.values()
    return _shaped(found, expected)


def _shaped(array: Any, expected: Any) -> Any:
    """`array` in the expected shape, if that only adds axes of length 1 or splits its last."""
    if not isinstance(array, np.ndarray) or not hasattr(expected, "shape"):
        return array
    shape = expected.shape
    flattened = {(*shape[:i], math.prod(shape[i:])) for i in range(len(shape) + 1)}
    squeezed = {tuple(n for n in option if n != 1) for option in flattened}
    array = array.reshape(shape) if array.squeeze().shape in squeezed else array
    whole = expected.dtype.kind in "iub" and array.dtype.kind == "f"
    if whole and np.isfinite(array).all() and (array.astype(expected.dtype) == array).all():
        return array.astype(expected.dtype)
    return array


def _read_numpy(path: Path) -> Any:
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    try:
        with path.open("rb") as file:
            found = np.load(file, allow_pickle=False)
            return found if isinstance(found, np.ndarray) else dict(found)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise ValueError(
            f"{path} is not a complete NumPy file of plain arrays. Save it again with numpy.save."
        ) from None


def _read_table(path: Path, expected: Any) -> tuple[list[str], np.ndarray]:
    """Headings, if any, and the numbers. Titles, blank rows and # comments are skipped."""
    text = _COMMENT.sub("", read_text(path, MAX_TEXT_BYTES).replace("−", "-"))
    every = enumerate(text.splitlines(), start=1)
    lines = {n: line for n, line in every if line.strip(",;|\t \xa0\x1a")}
    body = "".join(line for line in lines.values() if _NUMBER_START.match(line))
    separator = next((mark for mark in ";\t|," if mark in body), None)
    names, rows = _headed({n: _cells(line, separator) for n, line in lines.items()}, path)
    doubtful = separator == "," and len(names) == 2 and not any(names) and len(rows) > 1
    if doubtful and not _wants_pairs(expected):
        _refuse_decimal_commas({n: lines[n].strip() for n in rows}, path)
    used = [i for i in range(len(names)) if any(row[i] for row in rows.values())]
    if any(names) and not names[0] and len(used) > 1:  # the row labels that pandas and R write
        used = [i for i in used if i]
    if isinstance(expected, dict):
        wanted = [i for i in used if names[i].lower() in map(str.lower, expected)]
        used = wanted if len(wanted) == len(expected) else used
    commas = any("," in row[i] and "." not in row[i] for row in rows.values() for i in used)
    table = [[_number(row[i], commas, n, path) for i in used] for n, row in rows.items()]
    return [names[i] for i in used] if any(names) else [], np.array(table)


def _cells(line: str, separator: str | None) -> list[str]:
    if separator is None:
        cells = line.split()
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip().strip("\"'") for cell in cells]


def _headed(rows: dict[int, list[str]], path: Path) -> tuple[list[str], dict[int, list[str]]]:
    """A heading for each column, empty if there is none, and the rows of data at that width."""
    first = next((n for n, row in rows.items() if _starts_the_data(row)), None)
    if first is None:
        raise ValueError(f"{path} holds no rows of numbers.")
    above = [n for n in rows if n < first]
    if len(above) > 1 and re.search(r"\d\.\d|^$", "".join(rows[above[-1]])):
        first = above.pop()  # a spoilt first value, under the true heading
    heading = rows[above[-1]] if above else []
    rows = {n: row for n, row in rows.items() if n >= first and (any(row) or len(row) == 1)}
    width = max(map(len, rows.values()))
    filled = max(i + 1 for row in rows.values() for i, cell in enumerate(row) if cell)
    names = [*heading, *[""] * width][:width] if len(heading) >= filled else [""] * width
    return names, {n: row + [""] * (width - len(row)) for n, row in rows.items()}


def _starts_the_data(row: list[str]) -> bool:
    """A row with a mistyped number must be refused, so it cannot pass for a title."""
    numeric = [bool(_NUMBER_LIKE.fullmatch(cell)) for cell in row if cell]
    if not numeric or row == ["", *map(str, range(len(row) - 1))]:  # the second is pandas' heading
        return False
    return 2 * sum(numeric) >= len(numeric) + (not numeric[0])


def _refuse_decimal_commas(lines: dict[int, str], path: Path) -> None:
    if all(map(_DECIMAL_COMMA.fullmatch, lines.values())):
        raise ValueError(
            f"{path}: line {min(lines)} could hold a decimal comma, or two columns. Use decimal "
            "points, or give the two columns headings."
        )


def _wants_pairs(expected: Any) -> bool:
    return isinstance(expected, tuple) or math.prod(getattr(expected, "shape", ())[1:]) == 2


def _number(cell: str, commas: bool, line: int, path: Path) -> float | complex:
    place = f"{path}: line {line}"
    if _THOUSANDS.fullmatch(cell) or (commas and "." in cell):
        raise ValueError(f"{place} has {cell!r}, which is ambiguous. Write it like 1234.5.")
    try:
        text = cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell
        return complex(text) if "j" in text else float(text)
    except ValueError:
        found = f"{cell!r}, which is not a number" if cell else "a value missing"
        raise ValueError(f"{place} has {found}. Mend it, or start the line with #.") from None
