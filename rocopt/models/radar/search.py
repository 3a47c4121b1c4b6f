"""The peaks of a function of delay and frequency, and a density that follows all of them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.models.radar.ambiguity import FilterBank

_CANDIDATES = 16
_MOST_STEPS = 40
_HOPE = 8  # a peak may still gain this many times what its next step promises
_SETTLED = 1e-2
_LEVELS = 2**30
_barrier = jax.lax.optimization_barrier


class Peaks(NamedTuple):
    """Local maxima: (2, peaks) positions, their heights and slopes, and (2, 2, peaks) Hessians."""

    position: Array
    height: Array
    slope: Array
    hessian: Array


def find_peaks(bank: FilterBank, heights: Array, function: Callable[..., Array]) -> Peaks:
    """Refine the best local maxima among `heights`, which rank the nodes as `function` does.

    `function(positions, shift)` needs to be right to second order in the shift.
    """
    heights = _barrier(heights.astype(jnp.float32))
    frame = jnp.full([size + 2 for size in heights.shape], -jnp.inf, heights.dtype)
    padded = _barrier(jax.lax.dynamic_update_slice(frame, heights, (1, 1)))
    local = (heights >= padded[:-2, 1:-1]) & (heights >= padded[2:, 1:-1])
    local &= (heights >= padded[1:-1, :-2]) & (heights >= padded[1:-1, 2:])
    index = _largest(_barrier(jnp.where(local, heights, -jnp.inf)))
    start = [jnp.asarray(axis.nodes, float)[i] for axis, i in zip(bank.axes, index, strict=True)]
    return _climb(function, jnp.clip(jnp.stack(start), *bank.ends), *bank.ends)


def _largest(table: Array) -> tuple[Array, Array]:
    """Where the largest values are. They can only be in the columns with the largest maxima."""
    columns = jax.lax.top_k(table.max(0), min(_CANDIDATES, table.shape[1]))[1]
    best = jax.lax.top_k(table[:, columns].ravel(), min(_CANDIDATES, table.size))[1]
    return best // len(columns), columns[best % len(columns)]


def _climb(function: Callable[..., Array], start: Array, low: Array, high: Array) -> Peaks:
    """Newton's method within a trust radius and the box, from every start at once."""

    def expand(position: Array) -> Peaks:
        def shifted(shift: Array) -> tuple[Array, Array]:
            return (function(position, shift[:, None]),) * 2

        def slope(shift: Array) -> tuple[Array, tuple[Array, Array]]:
            first, value = jax.jacfwd(shifted, has_aux=True)(shift)
            return first, (value, first)

        second, (value, first) = jax.jacfwd(slope, has_aux=True)(jnp.zeros(2))
        return Peaks(position, value, first.T, jnp.moveaxis(second, 0, -1))

    def one_step(carry: tuple[Array, Peaks, Array, Array]) -> tuple[Array, Peaks, Array, Array]:
        count, old, step, radius = carry
        trial = expand(jnp.clip(old.position + step, low, high))
        better, length = trial.height >= old.height, jnp.hypot(*step)
        best = jax.tree.map(lambda new, kept: jnp.where(better, new, kept), trial, old)
        radius = jnp.where(better, jnp.maximum(radius, 2 * length), length / 4)
        free = jnp.where(best.slope > 0, best.position < high, best.position > low)
        bend = _magnitude(best.hessian * free * free[:, None]) + 1e-9 * np.eye(2)[..., None]
        step = (_inverse(bend) * (best.slope * free)).sum(1)
        return count + 1, best, step * jnp.minimum(1, radius / (jnp.hypot(*step) + 1e-300)), radius

    def moving(carry: tuple[Array, Peaks, Array, Array]) -> Array:
        count, best, step, _ = carry
        # A peak that trails by far more than its next step can gain need not be polished.
        contends = best.height + _HOPE * (step * best.slope).sum(0) >= best.height.max()
        unsettled = contends & (jnp.hypot(*step) > _SETTLED)
        return (count < 2) | ((count < _MOST_STEPS) & unsettled.any())

    zero = jnp.zeros_like(start)
    first = Peaks(start, zero[0] - jnp.inf, zero, jnp.stack([zero, zero]))
    carry = jnp.array(0), first, zero, zero[0] + 1
    _, best, step, _ = jax.lax.while_loop(moving, one_step, carry)
    last = jnp.clip(best.position + step * (jnp.hypot(*step) <= _SETTLED), low, high)
    return best._replace(position=last)


def _determinant(matrix: Array) -> Array:
    return matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]


def _inverse(matrix: Array) -> Array:
    (a, b), (c, d) = matrix
    return jnp.stack([jnp.stack([d, -b]), jnp.stack([-c, a])]) / _determinant(matrix)


def _magnitude(matrix: Array) -> Array:
    """Symmetric (2, 2, ...) matrices, with their eigenvalues made positive."""
    square, size = (matrix[:, None] * matrix).sum(2), jnp.abs(_determinant(matrix))
    scale = jax.lax.rsqrt(square[0, 0] + square[1, 1] + 2 * size + 1e-300)
    return (square + size * np.eye(2)[..., None]) * scale


class Map(NamedTuple):
    """A density on the box: constant in each node's cell, plus a Student t at each peak.

    The cells follow the broad shape, and the peaks follow modes that are narrower than a cell.
    `cumulative` is in whole numbers, so that cells are drawn exactly as often as it says.
    """

    cumulative: Array
    centres: Array
    precisions: Array
    shares: Array

    @staticmethod
    def of(bank: FilterBank, log_density: Array, peaks: Peaks) -> "Map":
        """The map of a log density, given at the nodes and at its `peaks`."""
        low, high = (jnp.stack(_cells(bank, axis)) for axis in (0, 1))
        area = ((low[1] - low[0])[:, None] * (high[1] - high[0])).astype(jnp.float32)
        log_density = _barrier(log_density)
        top = log_density.max()
        # Flatter copies serve the lower powers, and cells whose best point is far from the node.
        fourth_root = _barrier(jnp.exp((log_density - top) / 4))
        layers = [area * fourth_root**power for power in (4, 2, 1, 0)]
        masses = [layer.sum() for layer in layers]
        weights: Any = sum(
            layer * (share * _LEVELS / mass)
            for layer, mass, share in zip(layers, masses, (0.45, 0.3, 0.1, 0.15), strict=True)
        )
        counts = _barrier(weights.astype(jnp.int32) + 1)
        cumulative = jnp.cumsum(counts.ravel(), dtype=jnp.int32)

        searched = bank.searched[:, None]
        widths = jnp.where(searched, bank.ends[1] - bank.ends[0], math.sqrt(12))
        slope = peaks.slope * searched
        precisions = _magnitude(peaks.hessian * searched * searched[:, None])
        precisions = 1.2 * (precisions + slope * slope[:, None]) + np.eye(2)[..., None] * (
            12 / widths**2
        )
        gaps = peaks.position[:, None] - peaks.position[..., None]
        twins = (_distance(precisions[..., None], gaps) < 1).sum(1)
        log_mass = peaks.height - jnp.log(_determinant(precisions) * twins**2) / 2
        log_mass += searched.sum() * math.log(2 * math.pi) / 2
        dominance = jnp.exp(jax.nn.logsumexp(log_mass) - top - jnp.log(masses[0]))
        shares = (2 * jax.nn.softmax(log_mass) + jax.nn.softmax(log_mass / 2)) / 3
        return Map(
            cumulative, peaks.position, precisions, shares * (0.1 + 0.6 * jnp.minimum(dominance, 1))
        )

    def draw(self, bank: FilterBank, uniforms: Array) -> tuple[Array, Array]:
        """(2, points) positions in the box, and the log of the uniform density over theirs."""
        pick, spread = uniforms[0], uniforms[1:3]
        bounds = jnp.cumsum(self.shares)
        in_cells = 1 - bounds[-1]
        level = ((pick - bounds[-1]) / in_cells * self.cumulative[-1]).astype(jnp.int32)
        cell = jnp.searchsorted(self.cumulative, level, "right", method="scan_unrolled")
        index = jnp.unravel_index(_barrier(cell), [axis.count for axis in bank.axes])
        low, high = jnp.stack([jnp.stack(_cells(bank, a))[:, i] for a, i in enumerate(index)], 1)

        peak = jnp.minimum((pick >= bounds[:, None]).sum(0), len(bounds) - 1)
        (a, b), (_, d) = _inverse(self.precisions)
        radius, angle = jnp.sqrt(2 / (1 - spread[0]) - 2), 2 * math.pi * spread[1]
        u, v = radius * jnp.cos(angle), radius * jnp.sin(angle)
        root = jnp.stack([jnp.sqrt(a), b / jnp.sqrt(a), jnp.sqrt(d - b * b / a)])[:, peak]
        near = self.centres[:, peak] + jnp.stack([root[0] * u, root[1] * u + root[2] * v])

        drawn = jnp.where(pick < bounds[-1], near, low + spread * (high - low))
        drawn = jnp.where(bank.searched[:, None], drawn, bank.ends[0])
        positions = _barrier(jnp.clip(drawn, *bank.ends))
        volume = jnp.prod(jnp.where(bank.searched[:, None], bank.ends[1] - bank.ends[0], 1))
        density = in_cells * self._in_cells(bank, positions) + self._at_peaks(bank, positions)
        return positions, jnp.where(
            (drawn == positions).all(0), -jnp.log(volume * density), -jnp.inf
        )

    def _in_cells(self, bank: FilterBank, positions: Array) -> Array:
        cell, area = jnp.int32(0), jnp.ones(())
        for number, axis in enumerate(bank.axes):
            index = jnp.floor(positions[number] + 0.5).astype(jnp.int32) - axis.first
            index = jnp.clip(index, 0, axis.count - 1)
            low, high = _cells(bank, number)
            cell, area = cell * axis.count + index, area * (high - low)[index]
        before = jnp.where(cell > 0, self.cumulative[cell - 1], 0)
        return (self.cumulative[cell] - before) / (area * self.cumulative[-1])

    def _at_peaks(self, bank: FilterBank, positions: Array) -> Array:
        """Two degrees of freedom, in one dimension or two."""
        gaps = positions[:, None] - self.centres[..., None]
        distance = _barrier(_distance(self.precisions[..., None], gaps).astype(jnp.float32))
        tail = 1 / (1 + distance / 2)
        shape = tail**2 / (2 * math.pi) if bank.searched.all() else tail * jnp.sqrt(tail / 8)
        heights = self.shares * jnp.sqrt(_determinant(self.precisions))
        return heights.astype(jnp.float32) @ shape


def _distance(precision: Array, gap: Array) -> Array:
    """The squared length of (2, ...) gaps."""
    (a, b), (_, d) = precision
    return a * gap[0] ** 2 + 2 * b * gap[0] * gap[1] + d * gap[1] ** 2


def _cells(bank: FilterBank, number: int) -> tuple[Array, Array]:
    """Both ends of each cell along one axis. A known value has one cell of width 1."""
    axis = bank.axes[number]
    if not axis.searched:
        return jnp.zeros(1), jnp.ones(1)
    return jnp.maximum(axis.nodes - 0.5, axis.ends[0]), jnp.minimum(axis.nodes + 0.5, axis.ends[1])
