"""The log-determinant of a weighted sum of small matrices in each lane: the imaging likelihood."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rocopt.compute import lanes

_SCALAR_ENTRIES = 200
_PANEL = 10
# Past this size, the columns would take longer to compile than LAPACK takes to run.
_LARGEST_BY_COLUMNS = 100
_barrier = jax.lax.optimization_barrier


def logdet_of_sum(weights: Sequence[Array], terms: Array) -> Array:
    """log det(I + Σ weights[k] · terms[k]), for symmetric terms of shape (k, n, n, lanes).

    The result is not finite where rounding leaves a pivot that is not positive, or on overflow.
    """
    size = terms.shape[1]
    if len(terms) * size * (size + 1) / 2 <= _SCALAR_ENTRIES:
        return _by_entries(weights, terms)
    method = _by_columns if size <= _LARGEST_BY_COLUMNS else _by_lapack
    return method(list(_barrier(jnp.stack(weights))), terms)


def _weighted(weights: Sequence[Array], terms: Array, *index: Any) -> Any:
    return sum(weight * terms[k, *index] for k, weight in enumerate(weights))


def _by_entries(weights: Sequence[Array], terms: Array) -> Array:
    """Scalar elimination. The barrier keeps it one loop with few inputs, which vectorises."""
    size = terms.shape[1]
    a: dict[tuple[int, int], Any] = {
        (i, j): _weighted(weights, terms, i, j) + (i == j)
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
    return jnp.log(_barrier(math.prod(pivots)))


def _by_columns(weights: Sequence[Array], terms: Array) -> Array:
    """Cholesky's method, which writes each column once. Panels of them keep the program short.

    The barriers stop XLA from recomputing earlier columns inside later ones.
    """
    size, total = terms.shape[1], jnp.zeros((), terms.dtype)
    columns: list[Array] = []  # column k holds rows k + 1 onwards
    for first in range(0, size, _PANEL):
        stop, scales = min(first + _PANEL, size), []
        panel = _weighted(weights, terms, slice(first, stop), slice(first, None))
        if columns:
            tails = (column[first - k - 1 :] for k, column in enumerate(columns))
            panel = _barrier(panel - sum(tail[: stop - first, None] * tail for tail in tails))
        for j in range(first, stop):
            row = panel[j - first, j - first :]
            pairs = [(columns[k][j - k - 1], columns[k][j - k :]) for k in range(first, j)]
            scales.append(_barrier(jax.lax.rsqrt(1 + row[0] - sum(a * a for a, _ in pairs))))
            columns.append(_barrier((row[1:] - sum(a * b for a, b in pairs)) * scales[-1]))
        total -= 2 * jnp.log(math.prod(scales))
    return total


def _by_lapack(weights: Sequence[Array], terms: Array) -> Array:
    def logdet(one: Array) -> Array:
        root = jax.lax.linalg.cholesky(one, symmetrize_input=False)
        return 2 * jnp.log(jnp.diagonal(root)).sum()

    identity = lanes.identity(terms.shape[1], terms.dtype)
    return lanes.each_matrix(logdet, identity + _weighted(weights, terms))
