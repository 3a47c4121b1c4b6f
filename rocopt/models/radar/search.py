"""The peaks of a function of delay and frequency: a grid search, refined by Newton's method."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.lanes import materialised
from rocopt.models.radar.ambiguity import FilterBank
from rocopt.models.radar.nufft import Positions

#: A symmetric matrix over delay and frequency, for each peak.
PeakMatrices = Annotated[Array, "2 2 peaks"]

#: The number of the grid's local maxima that are refined.
_CANDIDATES = 16
_MAX_STEPS = 40
#: A peak is assumed to gain at most this many times the first-order gain of its next step.
_GAIN_MARGIN = 8
#: A peak has converged when its next step is no longer than this, in grid steps.
_STEP_TOLERANCE = 1e-2


class Peaks(NamedTuple):
    """Local maxima of a function, with its value and its derivatives at each."""

    position: Annotated[Array, "2 peaks"]
    height: Annotated[Array, "peaks"]
    gradient: Annotated[Array, "2 peaks"]
    hessian: PeakMatrices


#: The steps taken, the best points so far, their next steps, and their trust radii.
_Carry = tuple[Array, Peaks, Positions, Array]


def find_peaks(
    bank: FilterBank,
    heights: Annotated[Array, "delays frequencies"],
    function: Callable[..., Array],
) -> Peaks:
    """Find the highest local maxima on the bank's grid, and refine them between its nodes.

    Args:
        bank: It gives the grid, and the box that the peaks must stay in.
        heights: A value at each node. They need only rank the nodes as `function` does.
        function: `function(positions, shift)` is the function to maximise. It needs to be right
            only to second order in the shift.
    """
    # The comparisons read every height five times, so the heights and their padded copy are stored.
    # The padding is written into a frame because XLA does not vectorise `jnp.pad`.
    heights = materialised(heights.astype(jnp.float32))
    frame = jnp.full([size + 2 for size in heights.shape], -jnp.inf, heights.dtype)
    padded = materialised(jax.lax.dynamic_update_slice(frame, heights, (1, 1)))
    is_peak = (heights >= padded[:-2, 1:-1]) & (heights >= padded[2:, 1:-1])
    is_peak &= (heights >= padded[1:-1, :-2]) & (heights >= padded[1:-1, 2:])
    # `_top_nodes` reads its table twice, so that is stored too.
    index = _top_nodes(materialised(jnp.where(is_peak, heights, -jnp.inf)))
    start = [jnp.asarray(axis.nodes, float)[i] for axis, i in zip(bank.axes, index, strict=True)]
    return _newton_ascent(function, jnp.clip(jnp.stack(start), *bank.ends), *bank.ends)


def _top_nodes(table: Array) -> tuple[Array, Array]:
    """The rows and the columns of a table's largest values.

    They can only be in the columns with the largest maxima, so only those columns are sorted.
    """
    columns = jax.lax.top_k(table.max(0), min(_CANDIDATES, table.shape[1]))[1]
    best = jax.lax.top_k(table[:, columns].ravel(), min(_CANDIDATES, table.size))[1]
    return best // len(columns), columns[best % len(columns)]


def _newton_ascent(
    function: Callable[..., Array], start: Positions, low: Array, high: Array
) -> Peaks:
    """Maximise from every start at once by Newton's method, within a trust region and the box."""

    def with_derivatives(position: Positions) -> Peaks:
        def value_at(shift: Array) -> tuple[Array, Array]:
            value = function(position, shift[:, None])
            return value, value

        def gradient_at(shift: Array) -> tuple[Array, tuple[Array, Array]]:
            gradient, value = jax.jacfwd(value_at, has_aux=True)(shift)
            return gradient, (value, gradient)

        hessian, (value, gradient) = jax.jacfwd(gradient_at, has_aux=True)(jnp.zeros(2))
        return Peaks(position, value, gradient.T, jnp.moveaxis(hessian, 0, -1))

    def one_step(carry: _Carry) -> _Carry:
        count, old, step, radius = carry
        trial = with_derivatives(jnp.clip(old.position + step, low, high))
        better, length = trial.height >= old.height, jnp.hypot(*step)
        best = jax.tree.map(lambda new, kept: jnp.where(better, new, kept), trial, old)
        radius = jnp.where(better, jnp.maximum(radius, 2 * length), length / 4)
        # A coordinate is held if it is on the box's edge and the gradient points outwards.
        free = jnp.where(best.gradient > 0, best.position < high, best.position > low)
        # With positive eigenvalues, the Newton step goes uphill even where there is a saddle.
        curvature = matrix_abs(best.hessian * free * free[:, None]) + 1e-9 * np.eye(2)[..., None]
        step = (inverse(curvature) * (best.gradient * free)).sum(1)
        return count + 1, best, step * jnp.minimum(1, radius / (jnp.hypot(*step) + 1e-300)), radius

    def unfinished(carry: _Carry) -> Array:
        count, best, step, _ = carry
        # A peak that trails the highest by far more than its next step can gain need not converge.
        attainable = best.height + _GAIN_MARGIN * (step * best.gradient).sum(0)
        unsettled = (attainable >= best.height.max()) & (jnp.hypot(*step) > _STEP_TOLERANCE)
        return (count < 2) | ((count < _MAX_STEPS) & unsettled.any())

    zero = jnp.zeros_like(start)
    first = Peaks(start, zero[0] - jnp.inf, zero, jnp.stack([zero, zero]))
    carry = jnp.array(0), first, zero, zero[0] + 1
    _, best, step, _ = jax.lax.while_loop(unfinished, one_step, carry)
    # The last step is taken without a check, where it is small enough to trust.
    last = jnp.clip(best.position + step * (jnp.hypot(*step) <= _STEP_TOLERANCE), low, high)
    return best._replace(position=last)


def determinant(matrix: PeakMatrices) -> Annotated[Array, "peaks"]:
    """The determinant of each 2 × 2 matrix."""
    return matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]


def inverse(matrix: PeakMatrices) -> PeakMatrices:
    """The inverse of each 2 × 2 matrix."""
    (a, b), (c, d) = matrix
    return jnp.stack([jnp.stack([d, -b]), jnp.stack([-c, a])]) / determinant(matrix)


def matrix_abs(matrix: PeakMatrices) -> PeakMatrices:
    """Each symmetric matrix M with its eigenvalues replaced by their absolute values.

    That is the square root of M², which for 2 × 2 is (M² + |det M| I) / √(tr M² + 2 |det M|).
    """
    square, abs_det = (matrix[:, None] * matrix).sum(2), jnp.abs(determinant(matrix))
    scale = jax.lax.rsqrt(square[0, 0] + square[1, 1] + 2 * abs_det + 1e-300)
    return (square + abs_det * np.eye(2)[..., None]) * scale
