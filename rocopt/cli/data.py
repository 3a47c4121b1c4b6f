"""Arrays from the user's files: .npy, .npz, and tables of text."""

import math
from collections.abc import Collection
from pathlib import Path

import numpy as np

from rocopt.base.files import NUMPY_SUFFIXES, read_numpy
from rocopt.base.table_numbers import Shape, data_columns, read_numbers
from rocopt.base.text_tables import TextTable
from rocopt.cli.study_file import known_keys
from rocopt.models.axes import Dataset, DatasetShapes

MAX_TEXT_BYTES = 200_000_000


def read_arrays(path: Path, expected: DatasetShapes = None) -> Dataset:
    """The file's array, or for an .npz file of several, a dict of them.

    `expected` has the shapes of a dataset. With it, columns become the entries of a dict or a
    tuple, and a row of text may hold several axes.
    """
    is_numpy = path.suffix.lower() in NUMPY_SUFFIXES
    found = read_numpy(path) if is_numpy else _read_table(path, expected)
    if isinstance(expected, dict) and isinstance(found, dict):
        found = known_keys(found, expected)
        return {name: _shaped(array, expected[name]) for name, array in found.items()}
    if isinstance(expected, tuple) and isinstance(found, dict):
        return tuple(found.values())
    if isinstance(found, dict) and len(found) == 1:
        (found,) = found.values()
    return _shaped(found, expected)


def _shaped(array: Dataset, expected: DatasetShapes) -> Dataset:
    """`array` in the expected shape, if that only adds axes of length 1 or splits its last."""
    if not isinstance(array, np.ndarray) or not hasattr(expected, "shape"):
        return array
    shape = expected.shape
    flattened = {(*shape[:i], math.prod(shape[i:])) for i in range(len(shape) + 1)}
    squeezed = {tuple(n for n in option if n != 1) for option in flattened}
    if array.squeeze().shape in squeezed:
        array = array.reshape(shape)
    wants_integers = expected.dtype.kind in "iub" and array.dtype.kind == "f"
    if wants_integers and np.isfinite(array).all():
        integers = array.astype(expected.dtype)
        if (integers == array).all():
            return integers
    return array


def _read_table(path: Path, expected: DatasetShapes) -> np.ndarray | dict[str, np.ndarray]:
    """A vector or a matrix; or if a dataset has several parts, a column for each."""
    table = TextTable(path, MAX_TEXT_BYTES)
    if isinstance(expected, dict):
        named = _named_columns(table, expected)
        shapes = _column_shapes(expected.values())
        values = read_numbers(table, list(named.values()), shapes, may_have_index=False)
        return dict(zip(named, values.T, strict=True))
    if isinstance(expected, tuple):
        values = read_numbers(table, data_columns(table), _column_shapes(expected))
        return {str(i): column for i, column in enumerate(values.T)}
    values = read_numbers(table, data_columns(table), _table_shapes(expected))
    return values.ravel() if 1 in values.shape else values


def _named_columns(table: TextTable, wanted: Collection[str]) -> dict[str, int]:
    """The index of each column by its heading: the `wanted` ones, if a heading has them all."""
    if not table.headings:
        raise ValueError(f"{table.path} needs the column headings {', '.join(wanted)}.")
    lowered = {name.lower() for name in wanted}
    for names in reversed(table.headings):
        found = [i for i in table.columns if names[i].lower() in lowered]
        if len(found) == len(wanted):
            return {names[i]: i for i in found}
    return {table.headings[-1][i]: i for i in data_columns(table)}


def _column_shapes(parts: Collection[DatasetShapes]) -> list[Shape]:
    """The shape of a table with one column for each part of a dataset."""
    rows = max(math.prod(getattr(part, "shape", ())) for part in parts)
    return [(rows, len(parts))]


def _table_shapes(expected: DatasetShapes) -> list[Shape]:
    """The tables that hold one array: a row per entry of its first axis, a column, or a row."""
    if not hasattr(expected, "shape"):
        return []
    size = math.prod(expected.shape)
    rows = next((length for length in expected.shape if length > 1), 1)
    return [(rows, size // rows), (size, 1), (1, size)]
