"""pandas objects among a function's arguments, in forms that JAX can compute with."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


class Columns:
    """A DataFrame that gives its columns as arrays, by `frame["x"]` or `frame.x`."""

    def __init__(self, frame: "pd.DataFrame") -> None:
        self._frame = frame

    def __getitem__(self, key: object) -> object:
        return _as_array(self._frame[key])

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):  # unpickling asks for these before `_frame` exists
            raise AttributeError(name)
        return _as_array(getattr(self._frame, name))

    def __len__(self) -> int:
        return len(self._frame)


def argument_forms(kwargs: Mapping[str, object]) -> Iterator[Mapping[str, object]]:
    """The forms in which to try `kwargs`, in order.

    They come first as they are, so that a function which calls pandas' own methods keeps their
    meaning. Then each Series becomes an array, and each DataFrame its columns, and last a matrix.
    """
    yield kwargs
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return

    def by_column(item: object) -> object:
        return Columns(item) if isinstance(item, pandas.DataFrame) else _as_array(item)

    items = list(_contents(kwargs))
    if any(isinstance(item, pandas.DataFrame) for item in items):
        yield {name: _converted(item, by_column) for name, item in kwargs.items()}
    if any(_as_array(item) is not item for item in items):
        yield {name: _converted(item, _as_array) for name, item in kwargs.items()}


def _contents(item: object) -> Iterator[object]:
    """Everything inside dicts, lists and tuples, at any depth."""
    if isinstance(item, dict | list | tuple):
        for part in item.values() if isinstance(item, dict) else item:
            yield from _contents(part)
    else:
        yield item


def _converted(item: object, convert: Callable[[object], object]) -> object:
    """`convert` on each of the `_contents`. Unlike `jax.tree.map`, it keeps the order of dicts."""
    if isinstance(item, dict):
        return {key: _converted(part, convert) for key, part in item.items()}
    if isinstance(item, list | tuple):
        rebuild = getattr(item, "_make", type(item))  # a named tuple has `_make`
        return rebuild([_converted(part, convert) for part in item])
    return convert(item)


def _as_array(item: object) -> object:
    """A pandas object as a NumPy array, with categories as their codes. Others are unchanged."""
    pandas = sys.modules["pandas"]
    if isinstance(item, pandas.DataFrame):
        columns = [np.asarray(_as_array(column)) for _, column in item.items()]
        numeric = columns and all(column.dtype.kind in "biufc" for column in columns)
        return np.column_stack(columns) if numeric else item.to_numpy()
    if not isinstance(item, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        return item
    if not isinstance(item.dtype, pandas.CategoricalDtype):
        return item.to_numpy()
    codes = pandas.Categorical(item).codes
    # A missing category has the code −1, which as an index would pick the last one.
    return np.where(codes < 0, np.nan, codes) if (codes < 0).any() else codes.astype(int)
