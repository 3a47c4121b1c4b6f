"""pandas objects among a function's arguments, in forms that JAX can compute with."""

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import jax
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


def argument_forms(kwargs: Mapping[str, object]) -> list[Mapping[str, object]]:
    """The forms in which to try `kwargs`, in order.

    They come first as they are, so that a function which calls pandas' own methods keeps their
    meaning. Then each Series becomes an array, and each DataFrame its columns, and last a matrix.
    """
    forms = [kwargs]
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return forms

    def converted(convert: Callable[[object], object]) -> Mapping[str, object]:
        return {name: _mapped(convert, item) for name, item in kwargs.items()}

    def by_column(item: object) -> object:
        return Columns(item) if isinstance(item, pandas.DataFrame) else _as_array(item)

    items: list[object] = []
    converted(items.append)
    if any(isinstance(item, pandas.DataFrame) for item in items):
        forms.append(converted(by_column))
    if any(_as_array(item) is not item for item in items):
        forms.append(converted(_as_array))
    return forms


def _mapped(convert: Callable[[object], object], item: object) -> object:
    """`convert` on everything inside dicts, lists and tuples. Dicts keep their order."""
    if type(item) is dict:
        return {key: _mapped(convert, part) for key, part in item.items()}
    if isinstance(item, list | tuple | Mapping):
        parts, layout = jax.tree.flatten(item, is_leaf=lambda part: part is not item)
        if not any(part is item for part in parts):
            return jax.tree.unflatten(layout, [_mapped(convert, part) for part in parts])
    return convert(item)


def _as_array(item: object) -> object:
    """A pandas object as a NumPy array, with categories as their codes. Others are unchanged."""
    pandas = sys.modules["pandas"]
    if isinstance(item, pandas.DataFrame):
        return np.column_stack([np.asarray(_as_array(column)) for _, column in item.items()])
    if not isinstance(item, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        return item
    if not isinstance(item.dtype, pandas.CategoricalDtype):
        return item.to_numpy()
    codes = pandas.Categorical(item).codes
    # A missing category has the code −1, which as an index would pick the last one.
    return np.where(codes < 0, np.nan, codes) if (codes < 0).any() else codes.astype(int)
