"""Arrays from the user's files: .npy, .npz, and tables of text."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from rocopt.base.files import read_numpy
from rocopt.base.text_tables import TextTable
from rocopt.cli.study_file import known_keys

MAX_TEXT_BYTES = 200_000_000


def read_arrays(path: Path, expected: Any = None) -> Any:
    """The file's array, or for an .npz file of several, a dict of them.

    `expected` has the shapes of a dataset. With it, columns become the entries of a dict or a
    tuple, and a row of text may hold several axes.
    """
    if path.suffix.lower() in (".npy", ".npz"):
        found = read_numpy(path)
    else:
        names, table = _read_table(path, expected)
        if not isinstance(expected, dict | tuple):
            found = table.ravel() if 1 in table.shape else table
        elif isinstance(expected, dict) and not names:
            raise ValueError(f"{path} needs the column headings {', '.join(expected)}.")
        else:
            keys = names if isinstance(expected, dict) else range(table.shape[1])
            found = dict(zip(keys, table.T, strict=True))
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


def _read_table(path: Path, expected: Any) -> tuple[list[str], np.ndarray]:
    """The columns' names, if they have any, and their numbers."""
    table = TextTable(path, MAX_TEXT_BYTES)
    if not (isinstance(expected, tuple) or math.prod(getattr(expected, "shape", ())[1:]) == 2):
        table.refuse_decimal_commas()
    columns, wanted = table.columns, expected if isinstance(expected, dict) else {}
    for names in reversed(table.headings):
        named = [i for i in columns if names[i].lower() in map(str.lower, wanted)]
        if named and len(named) == len(wanted):
            return [names[i] for i in named], table.numbers(named)
    if not table.headings:
        return [], table.numbers(columns)
    names = table.headings[-1]
    if len(columns) > 1:  # without any row labels
        columns = [i for i in columns if names[i]]
    return [names[i] for i in columns], table.numbers(columns)
