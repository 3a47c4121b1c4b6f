"""Users' datasets as pytrees of 64-bit NumPy arrays."""

import jax
import numpy as np

from rocopt.compute.axes import Indices
from rocopt.models.axes import Dataset, Datasets

_WIDEST = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}


def as_arrays(data: object, argument: str) -> Dataset:
    """Dicts and tuples keep their structure, and lists become arrays."""

    def convert(leaf: object) -> np.ndarray:
        if np.ma.is_masked(leaf):
            raise ValueError(f"{argument} has masked values. Pass the mask as data of its own.")
        try:
            array = np.asarray(leaf)
        except ValueError:
            raise ValueError(f"{argument} is ragged: its datasets must share one shape.") from None
        if array.dtype.kind not in _WIDEST:
            raise TypeError(f"{argument} must hold numbers, but it holds {array.dtype}.")
        return array

    arrays = jax.tree.map(convert, data, is_leaf=lambda x: isinstance(x, list))
    if not jax.tree.leaves(arrays) or any(x.size == 0 for x in jax.tree.leaves(arrays)):
        raise ValueError(f"{argument} is empty.")
    return arrays


def as_datasets(xs: object, argument: str = "xs") -> tuple[Datasets, int]:
    """Datasets stacked on a first axis, and their number. A list of pytrees is stacked."""
    if isinstance(xs, list) and xs and isinstance(xs[0], dict | tuple):
        xs = jax.tree.map(lambda *parts: list(parts), *(as_arrays(x, argument) for x in xs))
    arrays = as_arrays(xs, argument)
    lengths = {x.shape[:1] for x in jax.tree.leaves(arrays)}
    if len(lengths) != 1 or lengths == {()}:
        raise ValueError(
            f"Every array in {argument} needs the datasets on its first axis, but the shapes are "
            f"{jax.tree.map(lambda x: x.shape, arrays)}."
        )
    return arrays, lengths.pop()[0]


def take(xs: Datasets, indices: Indices | int) -> Datasets:
    """Some of the datasets, or one, in 64 bits and the machine's byte order."""
    rows: Indices | int | slice = indices
    if isinstance(indices, np.ndarray) and (np.diff(indices) == 1).all():
        rows = slice(indices[0], indices[-1] + 1)  # a view, not a copy
    return jax.tree.map(lambda x: np.asarray(x[rows], _WIDEST[x.dtype.kind]), xs)
