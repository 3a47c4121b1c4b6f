"""Linear algebra on many small matrices at once, with the dataset axis (the lanes) last.

Batched LAPACK takes the matrices one by one. Here every operation runs across the lanes, which
fills a CPU's vector units and a GPU's threads.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

_UNROLLED = 12
_LARGEST_BY_LANES = 16


def lanes_last(tree: Any) -> Any:
    """Move every array's first axis to the end. NumPy arrays stay on the host."""
    return jax.tree.map(lambda x: x.transpose(*range(1, x.ndim), 0), tree)


def lanes_first(tree: Any) -> Any:
    """Move every array's last axis to the front."""
    return jax.tree.map(lambda x: x.transpose(x.ndim - 1, *range(x.ndim - 1)), tree)


def repeated(tree: Any, width: int) -> Any:
    """The same values in each of `width` lanes."""
    return jax.tree.map(lambda x: x[..., None].repeat(width, -1), tree)


def where(condition: Array, first: Any, second: Any) -> Any:
    """Each lane from one of two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


def apart(x: Array) -> Array:
    """x, stored in another shape. XLA then cannot overwrite it in place, in scalar code."""
    return jax.lax.optimization_barrier(x[None])[0]


def total(x: Array) -> Array:
    """The sum over the first axis. Short sums are written out, so that XLA fuses them."""
    return sum(x[1:], x[0]) if 0 < len(x) <= _UNROLLED else x.sum(0)


def matvec(matrix: Array | np.ndarray, x: Array) -> Array:
    """(m, n, lanes) matrices times (n, ..., lanes) vectors, as (m, ..., lanes)."""
    if len(x) > _UNROLLED and x.ndim > 2:
        return jnp.einsum("ijl,j...l->i...l", matrix, x)
    matrix = jnp.expand_dims(matrix, range(2, x.ndim))
    return sum((matrix[:, j] * x[j] for j in range(1, len(x))), matrix[:, 0] * x[0])


def gram(a: Array, b: Array) -> Array:
    """a · bᵀ for (m, points, lanes) and (n, points, lanes), as (m, n, lanes)."""
    if len(a) > 4:
        return jnp.einsum("ipl,jpl->ijl", a, b)
    return jax.lax.optimization_barrier(a[:, None] * b).sum(2)


def transposed(matrix: Array) -> Array:
    """The transposes of (m, n, lanes) matrices."""
    return jnp.swapaxes(matrix, 0, 1)


def diagonal(matrix: Array) -> Array:
    """The (n, lanes) diagonals of (n, n, lanes) matrices."""
    return jnp.diagonal(matrix).T


def identity(size: int, dtype: Any) -> Array:
    """An identity matrix that broadcasts over the lanes."""
    return jnp.eye(size, dtype=dtype)[..., None]


def each_matrix(function: Callable[[Array], Any], matrices: Array) -> Any:
    """A LAPACK routine on (n, n, lanes) matrices. Its results have the lanes first."""
    if jax.default_backend() == "cpu":  # one at a time stays in cache, and needs no lock
        return jax.lax.map(function, lanes_first(matrices))
    return jax.vmap(function, -1)(matrices)


def _factor_and_inverse(matrix: Array) -> tuple[Array, Array]:
    root = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return root, solve_triangular(root, jnp.eye(len(root), dtype=root.dtype), lower=True)


def cholesky(matrix: Array | np.ndarray) -> tuple[Array, Array]:
    """The lower Cholesky factors of (n, n, lanes) matrices, and their inverses. NaN if none."""
    size = len(matrix)
    if size > _LARGEST_BY_LANES:
        return lanes_last(each_matrix(_factor_and_inverse, jnp.asarray(matrix)))
    rows = jnp.arange(size)[:, None, None]

    def eliminate(k: Array, table: Array) -> Array:
        row = table[k] * jax.lax.rsqrt(table[k, k])
        below = table - row[:size, None] * row
        return jnp.where(rows > k, below, jnp.where(rows == k, row, table))

    unit = jnp.broadcast_to(identity(size, matrix.dtype), matrix.shape)
    table = jax.lax.fori_loop(0, size, eliminate, jnp.concatenate([matrix, unit], 1))
    return transposed(table[:, :size]) * np.tri(size, dtype=bool)[..., None], table[:, size:]


def where_lanes(condition: np.ndarray, first: Any, second: Any) -> Any:
    """Each dataset from one of two host pytrees that have the datasets first."""

    def pick(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(condition.reshape(-1, *[1] * (a.ndim - 1)), a, b)

    return jax.tree.map(pick, first, second)
