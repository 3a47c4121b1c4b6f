"""The log-determinant of a weighted sum of small matrices in each lane: the imaging likelihood."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array

from rocopt.compute import lanes
from rocopt.compute.axes import PerLane
from rocopt.compute.lanes import materialised

Terms = Annotated[Array, "terms n n lanes"]

#: Up to this many distinct entries in all the terms, the elimination is written out entry by entry.
_SCALAR_ENTRIES = 200
#: The number of columns in one panel of the blocked Cholesky factorisation.
_PANEL = 10
#: Past this size, the columns would take longer to compile than LAPACK takes to run.
_LARGEST_BY_COLUMNS = 100


def logdet_of_sum(weights: Sequence[PerLane], terms: Terms) -> PerLane:
    """log det(I + Σ weights[k] · terms[k]) in each lane, for symmetric terms.

    The result is not finite where rounding leaves a pivot that is not positive, or on overflow.
    """
    size = terms.shape[1]
    if len(terms) * size * (size + 1) / 2 <= _SCALAR_ENTRIES:
        return _by_entries(weights, terms)
    method = _by_columns if size <= _LARGEST_BY_COLUMNS else _by_lapack
    # Every entry of the sum reads the weights, so they are computed once and stored.
    return method(list(materialised(jnp.stack(weights))), terms)


def _weighted_sum(weights: Sequence[PerLane], terms: Terms, *index: int | slice) -> Any:
    """The part at `index` of Σ weights[k] · terms[k]."""
    return sum(weight * terms[k, *index] for k, weight in enumerate(weights))


def _by_entries(weights: Sequence[PerLane], terms: Terms) -> PerLane:
    """The log-determinant as the log of the product of the pivots of Gaussian elimination."""
    size = terms.shape[1]
    a: dict[tuple[int, int], Any] = {
        (i, j): _weighted_sum(weights, terms, i, j) + (i == j)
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
    # The barrier keeps the elimination one loop with few inputs, which XLA vectorises.
    return jnp.log(materialised(math.prod(pivots)))


def _by_columns(weights: Sequence[PerLane], terms: Terms) -> PerLane:
    """The log-determinant by blocked, left-looking Cholesky factorisation.

    Each column is written once, and working in panels of columns keeps the program short. The
    barriers stop XLA from recomputing earlier columns inside later ones.
    """
    size, log_det = terms.shape[1], jnp.zeros((), terms.dtype)
    columns: list[Array] = []  # column k holds rows k + 1 onwards
    for first in range(0, size, _PANEL):
        stop, inverse_diagonal = min(first + _PANEL, size), []
        panel = _weighted_sum(weights, terms, slice(first, stop), slice(first, None))
        if columns:
            # Subtract the outer products of the earlier panels' columns.
            tails = (column[first - k - 1 :] for k, column in enumerate(columns))
            panel = materialised(panel - sum(tail[: stop - first, None] * tail for tail in tails))
        for j in range(first, stop):
            row = panel[j - first, j - first :]
            # For this panel's earlier columns: the entry in row j, and the entries below it.
            pairs = [(columns[k][j - k - 1], columns[k][j - k :]) for k in range(first, j)]
            pivot = 1 + row[0] - sum(a * a for a, _ in pairs)
            inverse_diagonal.append(materialised(jax.lax.rsqrt(pivot)))
            below_pivot = row[1:] - sum(a * b for a, b in pairs)
            columns.append(materialised(below_pivot * inverse_diagonal[-1]))
        log_det -= 2 * jnp.log(math.prod(inverse_diagonal))
    return log_det


def _by_lapack(weights: Sequence[PerLane], terms: Terms) -> PerLane:
    """The log-determinant from LAPACK's Cholesky factor of each lane's matrix."""

    def logdet(one: Array) -> Array:
        root = jax.lax.linalg.cholesky(one, symmetrize_input=False)
        return 2 * jnp.log(jnp.diagonal(root)).sum()

    identity = lanes.identity(terms.shape[1], terms.dtype)
    return lanes.each_matrix(logdet, identity + _weighted_sum(weights, terms))
