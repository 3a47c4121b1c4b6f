"""The log-determinant of a weighted sum of small matrices in each lane: the imaging likelihood."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rocopt.models import lanes

_SCALAR_ENTRIES = 400
_PANEL = 12
_LARGEST_BY_PANELS = 28


def logdet_of_sum(weights: Sequence[Array], terms: Array) -> Array:
    """log det(I + Σ weights[k] · terms[k]), for symmetric terms of shape (k, n, n, lanes).

    The result is not finite where rounding leaves a pivot that is not positive, or on overflow.
    """
    size = terms.shape[1]
    if size <= _PANEL and len(terms) * size * (size + 1) / 2 <= _SCALAR_ENTRIES:
        return _by_entries(weights, terms)
    parts = (weight * term for weight, term in zip(weights, terms, strict=True))
    matrix = sum(parts, lanes.identity(size, terms.dtype))
    return _by_panels(matrix) if size <= _LARGEST_BY_PANELS else _by_lapack(matrix)


def _by_entries(weights: Sequence[Array], terms: Array) -> Array:
    """Scalar elimination. The barriers make it one loop with few inputs, which vectorises."""
    size, weights = terms.shape[1], list(jax.lax.optimization_barrier(jnp.stack(weights)))
    a: dict[tuple[int, int], Any] = {
        (i, j): sum(weight * terms[k, i, j] for k, weight in enumerate(weights)) + (i == j)
        for i in range(size)
        for j in range(i + 1)
    }
    for k in range(size - 1):
        inverse = 1 / a[k, k]
        for i in range(k + 1, size):
            ratio = a[i, k] * inverse
            for j in range(k + 1, i + 1):
                a[i, j] -= ratio * a[j, k]
    pivots = [jnp.maximum(a[k, k], 0) for k in range(size)]
    return jnp.log(jax.lax.optimization_barrier(math.prod(pivots)))


def _by_panels(matrix: Array) -> Array:
    """Elimination by columns, a panel at a time, which keeps the program's length linear in n.

    The barriers stop XLA from recomputing earlier columns inside later ones.
    """
    logs = []
    while len(matrix):
        matrix, width = jax.lax.optimization_barrier(matrix), min(_PANEL, len(matrix))
        done: list[tuple[Array, Array]] = []
        for j in range(width):
            column = matrix[j, j:]
            for k, (earlier, scaled) in enumerate(done):
                column -= earlier[j - k :] * scaled[j - k]
            column = jax.lax.optimization_barrier(column)
            done.append((column, jax.lax.optimization_barrier(column * (1 / column[0]))))
            logs.append(jnp.log(column[0]))
        updates = (c[width - k :, None] * s[width - k :] for k, (c, s) in enumerate(done))
        matrix = matrix[width:, width:] - sum(updates)
    return sum(logs[1:], logs[0])


def _by_lapack(matrix: Array) -> Array:
    def logdet(one: Array) -> Array:
        root = jax.lax.linalg.cholesky(one, symmetrize_input=False)
        return 2 * jnp.log(jnp.diagonal(root, 0, -2, -1)).sum(-1)

    matrices = lanes.lanes_first(matrix)
    # On a CPU, one at a time stays in cache.
    return jax.lax.map(logdet, matrices) if jax.default_backend() == "cpu" else logdet(matrices)
