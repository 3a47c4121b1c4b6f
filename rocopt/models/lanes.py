"""Linear algebra on many small matrices at once, with the dataset axis (the lanes) last.

Batched LAPACK takes the matrices one by one. Here every operation runs across the lanes, which
fills a CPU's vector units and a GPU's threads.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_UNROLLED = 12
_SCALAR_DETERMINANT = 12
_COLUMN_DETERMINANT = 28


def lanes_last(tree: Any) -> Any:
    """Move every array's first axis to the end."""
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), tree)


def lanes_first(tree: Any) -> Any:
    """Move every array's last axis to the front."""
    return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), tree)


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
    return (a[:, None] * b).sum(2) if len(a) <= 4 else jnp.einsum("ipl,jpl->ijl", a, b)


def transposed(matrix: Array) -> Array:
    """The transposes of (m, n, lanes) matrices."""
    return jnp.swapaxes(matrix, 0, 1)


def diagonal(matrix: Array) -> Array:
    """The (n, lanes) diagonals of (n, n, lanes) matrices."""
    return jnp.diagonal(matrix).T


def identity(size: int, dtype: Any) -> Array:
    """An identity matrix that broadcasts over the lanes."""
    return jnp.eye(size, dtype=dtype)[..., None]


def cholesky(matrix: Array | np.ndarray) -> tuple[Array, Array]:
    """The lower Cholesky factors of (n, n, lanes) matrices, and their inverses. NaN if none."""
    size = len(matrix)
    rows = jnp.arange(size)[:, None, None]

    def eliminate(k: Array, table: Array) -> Array:
        row = table[k] * jax.lax.rsqrt(table[k, k])
        below = table - row[:size, None] * row
        return jnp.where(rows > k, below, jnp.where(rows == k, row, table))

    unit = jnp.broadcast_to(identity(size, matrix.dtype), matrix.shape)
    table = jax.lax.fori_loop(0, size, eliminate, jnp.concatenate([matrix, unit], 1))
    return transposed(table[:, :size]) * np.tri(size, dtype=bool)[..., None], table[:, size:]


def logdet_of_sum(weights: Sequence[Array], terms: Array) -> Array:
    """log det(I + Σ weights[k] · terms[k]), for symmetric terms of shape (k, n, n, lanes).

    The result is not finite where rounding leaves a pivot that is not positive, or on overflow.
    """
    size, on_cpu = terms.shape[1], jax.default_backend() == "cpu"

    def entries(*index: Any) -> Array:
        return sum(weight * terms[(k, *index)] for k, weight in enumerate(weights))  # type: ignore[return-value]

    if size > _COLUMN_DETERMINANT:
        matrices = lanes_first(entries(...) + identity(size, terms.dtype))
        # One at a time: this stays in cache, and several threads may do it at once.
        roots = jax.lax.map(_root_diagonal, matrices) if on_cpu else _root_diagonal(matrices)
        return 2 * jnp.log(roots).sum(1)
    if size <= _SCALAR_DETERMINANT:
        # The barriers keep this one loop with few inputs, which the compiler can vectorise.
        weights = list(jax.lax.optimization_barrier(jnp.stack(weights)))
        pivots = [jnp.maximum(pivot, 0) for pivot in _scalar_pivots(entries, size)]
        return jnp.log(jax.lax.optimization_barrier(math.prod(pivots)))
    first, *rest = map(jnp.log, _column_pivots(entries, size))
    return sum(rest, first)


def _root_diagonal(matrix: Array) -> Array:
    return jnp.diagonal(jax.lax.linalg.cholesky(matrix, symmetrize_input=False), 0, -2, -1)


def _scalar_pivots(entries: Any, size: int) -> list[Array]:
    """Elimination entry by entry, which XLA fuses into one loop over the lanes."""
    a = {(i, j): entries(i, j) + (i == j) for i in range(size) for j in range(i + 1)}
    for k in range(size - 1):
        inverse = 1 / a[k, k]
        for i in range(k + 1, size):
            ratio = a[i, k] * inverse
            for j in range(k + 1, i + 1):
                a[i, j] -= ratio * a[j, k]
    return [a[k, k] for k in range(size)]


def _column_pivots(entries: Any, size: int) -> list[Array]:
    """Elimination a column at a time. The barrier stops XLA from recomputing earlier columns."""
    columns: list[Array] = []
    inverses: list[Array] = []
    for j in range(size):
        column = entries(j, slice(j, None)) + (np.arange(size - j) == 0)[:, None]
        for k, (earlier, inverse) in enumerate(zip(columns, inverses, strict=True)):
            column -= earlier[j - k :] * (earlier[j - k] * inverse)
        columns.append(jax.lax.optimization_barrier(column))
        inverses.append(1 / columns[-1][0])
    return [column[0] for column in columns]
