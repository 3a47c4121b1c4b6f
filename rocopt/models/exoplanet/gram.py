"""A likelihood that is a power of the determinant of a small Gram matrix."""

from itertools import combinations_with_replacement
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from rocopt.compute import lanes
from rocopt.compute.axes import PerLane
from rocopt.compute.platform import on_cpu
from rocopt.models.axes import Dataset, Datasets
from rocopt.models.exoplanet.determinant import Terms, logdet_of_sum
from rocopt.models.model import Model

Blocks = Annotated[Array, "1+channels 1+channels n n lanes"]
Intensities = Annotated[Array, "channels lanes"]

#: The steps of reweighted least squares that choose the centre of an `Expansion`.
_CENTRING_STEPS = 3
#: About how many values of data to process at a time on a CPU.
_CACHED_VALUES = 2**15


class Gram(NamedTuple):
    """One dataset, reduced to the inner products of its whitened data and profiles.

    log p(x|η) = −power · log det(Σ w_i w_j blocks[i, j]), where w = (1, −η_1, …, −η_L). Index 0
    stands for the data, and index l for the source's profile in channel l.
    """

    blocks: Annotated[Any, "1+channels 1+channels n n"]
    power: Annotated[Any, "a number"]


class Expansion(NamedTuple):
    """A batch's Gram matrices as exact quadratics in δ = η − centre, whitened to I at δ = 0.

    The matrix is I + Σ δ_l T_l + Σ δ_l δ_m T_lm. `terms` holds every T_l, and then every T_lm with
    l ≤ m.
    """

    centre: Intensities
    terms: Terms
    power: PerLane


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
                "Give a scalar prior, or one entry per channel."
            )
        lowest = getattr(prior.support, "base_constraint", prior.support)
        if np.any(np.asarray(getattr(lowest, "lower_bound", -1.0)) < 0):
            raise ValueError(
                f"prior must be on positive intensities, such as LogNormal or HalfNormal; "
                f"{type(prior).__name__} allows negative ones."
            )
        self._simulator = None
        self._set_parameters(prior if prior.event_shape else prior.expand((channels,)), 0.0)

    def gram(self, x: Dataset) -> Gram:
        """One dataset's Gram blocks."""
        return x

    def log_likelihood(self, x: Dataset, eta: ArrayLike) -> Array:
        blocks, power = self.gram(x)
        weights = jnp.append(1.0, -jnp.broadcast_to(jnp.asarray(eta), len(blocks) - 1))
        return -power * jnp.linalg.slogdet(jnp.einsum("i,j,ijab->ab", weights, weights, blocks))[1]

    def summarise(self, xs: Datasets) -> Expansion:
        # On a CPU, a few large datasets at a time stay in cache.
        values_per_dataset = sum(leaf[0].size for leaf in jax.tree.leaves(xs))
        group = 2 ** (_CACHED_VALUES // values_per_dataset).bit_length() if on_cpu() else 0
        blocks, power = lanes.lanes_last(jax.lax.map(self.gram, xs, batch_size=group))
        channels = range(len(blocks) - 1)
        start = jnp.zeros((len(channels), len(power)))
        centre = jax.lax.fori_loop(
            0, _CENTRING_STEPS, lambda _, c: _reweighted_least_squares(blocks, c), start
        )
        rows, whitener = _whitened_at(blocks, centre)
        # Each term of the expansion is one of these plus its transpose.
        halves = [-rows[1 + i] for i in channels] + [
            blocks[1 + i, 1 + j] / (1 + (i == j))
            for i, j in combinations_with_replacement(channels, 2)
        ]

        def whiten(half: Array) -> Array:
            term = half + lanes.transposed(half)
            return lanes.matvec(whitener, lanes.transposed(lanes.matvec(whitener, term)))

        return Expansion(centre, jax.lax.map(whiten, jnp.stack(halves)), power)

    def log_densities(self, h: int, summaries: Expansion, params: Intensities) -> PerLane:
        # Every weight and every entry of the determinant reads the differences, so they are stored.
        deltas = list(lanes.materialised(params - summaries.centre))
        weights = deltas + [a * b for a, b in combinations_with_replacement(deltas, 2)]
        return -summaries.power * logdet_of_sum(weights, summaries.terms)


def _whitened_at(blocks: Blocks, eta: Intensities) -> tuple[Array, Array]:
    """The residual's products at η, and the inverse Cholesky factor of the Gram matrix there.

    The products are Σ_j w_j blocks[i, j] for each i: those with the data, and with each profile.
    """
    rows = blocks[:, 0] - sum(e * blocks[:, 1 + i] for i, e in enumerate(eta))
    matrix = rows[0] - sum(e * rows[1 + i] for i, e in enumerate(eta))
    return rows, lanes.cholesky(matrix)[1]


def _reweighted_least_squares(blocks: Blocks, eta: Intensities) -> Intensities:
    """One step of iteratively reweighted least squares towards the best η, clipped to η ≥ 0."""
    whitener = _whitened_at(blocks, eta)[1]
    inverse = lanes.matvec(lanes.transposed(whitener), whitener)
    # Fused into the sum, the product would be computed without vector instructions.
    traces = lanes.materialised(blocks[1:] * inverse).sum((2, 3))
    inverse_root = lanes.cholesky(traces[:, 1:])[1]
    fit = lanes.matvec(lanes.transposed(inverse_root), lanes.matvec(inverse_root, traces[:, 0]))
    return jnp.where(jnp.isfinite(fit) & (fit > 0), fit, 0.0)
