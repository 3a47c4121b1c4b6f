"""A likelihood that is a power of the determinant of a small Gram matrix."""

from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from rocopt.compute import lanes
from rocopt.compute.platform import on_cpu
from rocopt.models.exoplanet.determinant import logdet_of_sum
from rocopt.models.model import Model

_CENTRING_STEPS = 3
_CACHED_VALUES = 2**15


class Gram(NamedTuple):
    """log p(x|η) = −power · log det(Σ w_i w_j blocks[i, j]), where w = (1, −η_1, …, −η_L)."""

    blocks: Any
    power: Any


class Expansion(NamedTuple):
    """The Gram matrix about `centre`, whitened there: I + Σ δ_l T_l + Σ δ_l δ_m T_lm."""

    centre: Array
    terms: Array
    power: Array


class GramModel(Model):
    """Positive intensities in `channels` channels against none, for datasets that are `Gram`s.

    Chains run in float32. That is safe because the matrix is expanded, in float64, about a point
    near the best fit, where nothing cancels. The engine checks each dataset against float64.
    """

    precision = "float32"

    def __init__(self, prior: dist.Distribution, channels: int) -> None:
        if not isinstance(prior, dist.Distribution):
            raise TypeError(f"prior must be a NumPyro distribution, got {prior!r}.")
        if prior.shape() not in ((), (1,), (channels,)):
            raise ValueError(
                f"prior has shape {prior.shape()}, but there are {channels} channels. "
                "Give a scalar prior, or one entry a channel."
            )
        lowest = getattr(prior.support, "base_constraint", prior.support)
        if np.any(np.asarray(getattr(lowest, "lower_bound", -1.0)) < 0):
            raise ValueError(
                f"prior must be on positive intensities, such as LogNormal or HalfNormal; "
                f"{type(prior).__name__} allows negative ones."
            )
        self._simulator = None
        self._set_parameters(prior if prior.event_shape else prior.expand((channels,)), 0.0)

    def gram(self, x: Any) -> Gram:
        """One dataset's Gram blocks."""
        return x

    def log_likelihood(self, x: Any, eta: Any) -> Array:
        blocks, power = self.gram(x)
        weights = jnp.append(1.0, -jnp.broadcast_to(jnp.asarray(eta), len(blocks) - 1))
        return -power * jnp.linalg.slogdet(jnp.einsum("i,j,ijab->ab", weights, weights, blocks))[1]

    def summarise(self, xs: Any) -> Expansion:
        # On a CPU, a few large datasets at a time stay in cache.
        each = sum(leaf[0].size for leaf in jax.tree.leaves(xs))
        group = 2 ** (_CACHED_VALUES // each).bit_length() if on_cpu() else 0
        blocks, power = lanes.lanes_last(jax.lax.map(self.gram, xs, batch_size=group))
        channels = range(len(blocks) - 1)
        start = jnp.zeros((len(channels), len(power)))
        centre = jax.lax.fori_loop(0, _CENTRING_STEPS, lambda _, c: _refit(blocks, c), start)
        rows, white = _whitened_at(blocks, centre)
        halves = [-rows[1 + i] for i in channels] + [
            blocks[1 + i, 1 + j] / (1 + (i == j))
            for i, j in combinations_with_replacement(channels, 2)
        ]

        def whiten(half: Array) -> Array:
            term = half + lanes.transposed(half)
            return lanes.matvec(white, lanes.transposed(lanes.matvec(white, term)))

        return Expansion(centre, jax.lax.map(whiten, jnp.stack(halves)), power)

    def log_densities(self, h: int, summaries: Expansion, params: Array) -> Array:
        steps = list(jax.lax.optimization_barrier(params - summaries.centre))
        weights = steps + [a * b for a, b in combinations_with_replacement(steps, 2)]
        return -summaries.power * logdet_of_sum(weights, summaries.terms)


def _whitened_at(blocks: Array, eta: Array) -> tuple[Array, Array]:
    """Each block row times the residual at η, and the inverse root of the Gram matrix there."""
    rows = blocks[:, 0] - sum(e * blocks[:, 1 + i] for i, e in enumerate(eta))
    matrix = rows[0] - sum(e * rows[1 + i] for i, e in enumerate(eta))
    return rows, lanes.cholesky(matrix)[1]


def _refit(blocks: Array, eta: Array) -> Array:
    """A step of reweighted least squares, which lowers the determinant, kept at η ≥ 0."""
    white = _whitened_at(blocks, eta)[1]
    inverse = lanes.matvec(lanes.transposed(white), white)
    traces = jax.lax.optimization_barrier(blocks[1:] * inverse).sum((2, 3))
    root = lanes.cholesky(traces[:, 1:])[1]
    fit = lanes.matvec(lanes.transposed(root), lanes.matvec(root, traces[:, 0]))
    return jnp.where(jnp.isfinite(fit) & (fit > 0), fit, 0.0)
