"""Fixed inputs at which a function's values are recorded, in a form that a JSON file can hold."""

import math
from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from rocopt.base.files import plain
from rocopt.compute.axes import Indices, PerRow, PyTree, RowsFirst
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.programs import GOLDEN, sketch
from rocopt.compute.streams import Origin, Use, branch, dataset_streams
from rocopt.models.axes import Datasets, DatasetShapes, RowParams
from rocopt.models.base import BaseModel
from rocopt.models.simulation import parameter_shapes
from rocopt.models.space import Space

EXAMPLES = 32
#: Datasets are kept up to about this many values in all, and at least two of them are.
_KEPT_VALUES = 1024

#: A function of some datasets and of each hypothesis's parameters, a row for each.
Evaluation = Callable[[Datasets, RowParams, RowParams], RowsFirst]


@dataclass(frozen=True, eq=False)
class Abridged:
    """The first values of a few arrays of one `shape`, which are repeated to fill it again."""

    values: np.ndarray
    shape: tuple[int, ...]

    def rows(self, indices: Indices) -> np.ndarray:
        return np.stack([np.resize(self.values[i % len(self.values)], self.shape) for i in indices])


@dataclass(frozen=True, eq=False)
class Examples:
    """A few simulated datasets, and parameters spread over the priors, as pytrees of `Abridged`.

    They are saved with the values found at them. Those can then be checked by any later version of
    JAX, whatever random numbers it would draw, and without the model's simulator.
    """

    xs: PyTree
    params: tuple[PyTree, PyTree]

    @staticmethod
    def of(xs: Datasets, params: tuple[RowParams, RowParams]) -> "Examples":
        size = sum(math.prod(x.shape[1:]) for x in jax.tree.leaves(xs))
        kept = int(np.clip(_KEPT_VALUES // size, 2, EXAMPLES))

        def abridged(array: np.ndarray, rows: int, values: int | None) -> Abridged:
            return Abridged(array.reshape(len(array), -1)[:rows, :values].copy(), array.shape[1:])

        return Examples(
            jax.tree.map(lambda x: abridged(x, kept, _KEPT_VALUES // 2), to_host(xs)),
            jax.tree.map(lambda x: abridged(x, EXAMPLES, None), to_host(params)),
        )

    @staticmethod
    def of_shapes(model: BaseModel, x: DatasetShapes) -> "Examples":
        """Zeros, for where only programs are wanted."""
        shapes = x, tuple(parameter_shapes(space) for space in model.spaces)
        return Examples(
            *jax.tree.map(lambda a: Abridged(np.zeros((1, 1), a.dtype), a.shape), shapes)
        )

    @property
    def shapes(self) -> tuple[DatasetShapes, PyTree, PyTree]:
        """Those of one dataset, of H0's parameters and of H1's."""
        trees = self.xs, *self.params
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.values.dtype), trees)

    def probe(self, evaluate: Evaluation, width: int) -> PerRow:
        """One number for each example that moves with any of `evaluate`'s results.

        They are evaluated `width` at a time, so that kernels of that width need no compiling.
        """

        def batch(indices: Indices) -> PerRow:
            inputs = jax.tree.map(lambda x: x.rows(indices), (self.xs, *self.params))
            with np.errstate(all="ignore"):
                return sketch_rows(to_host(evaluate(*inputs)), width)

        return in_batches(batch, EXAMPLES, width)

    def as_json(self) -> dict[str, Any]:
        return _encoded((self.xs, *self.params))

    @staticmethod
    def from_json(content: dict[str, Any]) -> "Examples":
        xs, params0, params1 = _decoded(content)
        return Examples(xs, (params0, params1))


def in_batches(work: Callable[[Indices], RowsFirst], count: int, width: int) -> RowsFirst:
    """The first `count` rows of `work(indices)`, called on `width` indices at a time."""
    batches = [work(np.arange(first, first + width)) for first in range(0, count, width)]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *batches)


def spread_params(space: Space) -> RowParams:
    """`EXAMPLES` points that are spread over a prior, even an improper one."""
    return spread_points(space)[0]


def spread_points(space: Space) -> tuple[RowParams, PerRow]:
    """Those points, and the prior's log density in u at each."""
    streams = dataset_streams(0, Origin.PROBES, np.arange(EXAMPLES))
    words = [branch(streams, Use.WARM_UP, axis)[0] for axis in range(space.size)]
    normals = ndtri((np.reshape(words, (space.size, EXAMPLES)) + 0.5) / 2**32)
    return to_host(_at_normals(space, normals.T))


@kernel
def _at_normals(space: Space, normals: Annotated[Array, "rows size"]) -> tuple[RowParams, Array]:
    return jax.vmap(space.constrain)(jnp.sqrt(jnp.diag(space.covariance)) * normals + space.mean)


def sketch_rows(tree: RowsFirst, rows: int) -> PerRow:
    """One number per row, which moves with each of that row's values in any of the arrays."""
    leaves = enumerate(jax.tree.leaves(tree))
    return sum((sketch(x) * (1 + i * GOLDEN % 1) for i, x in leaves), np.zeros(rows))


def _encoded(tree: PyTree) -> dict[str, Any]:
    """A class of the user's own keeps only its arrays, as a tuple."""
    if isinstance(tree, Abridged):
        values = tree.values
        real = values.view(values.real.dtype) if values.dtype.kind == "c" else values
        return {"shape": list(tree.shape), "dtype": values.dtype.name, "values": plain(real)}
    if isinstance(tree, dict) and all(isinstance(key, str) for key in tree):
        return {"dict": {key: _encoded(part) for key, part in tree.items()}}
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return {"fields": list(tree._fields), "tuple": list(map(_encoded, tree))}
    parts = tree if isinstance(tree, tuple) else jax.tree.leaves(tree)
    return {"tuple": list(map(_encoded, parts))}


def _decoded(content: dict[str, Any]) -> PyTree:
    if "dict" in content:
        return {key: _decoded(part) for key, part in content["dict"].items()}
    if "tuple" in content:
        parts = tuple(map(_decoded, content["tuple"]))
        return namedtuple("Data", content["fields"])(*parts) if "fields" in content else parts
    dtype = np.dtype(content["dtype"])
    values = np.array(content["values"], np.zeros(0, dtype).real.dtype).view(dtype)
    return Abridged(values, tuple(content["shape"]))
