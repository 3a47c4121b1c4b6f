"""Many climbs at once, by Newton's method on finite differences. It runs in NumPy or in JAX.

The differences are taken along the columns of a root of the covariance that the last step found, so
they shrink or grow to a fixed share of the peak's own width, as in implicit filtering (Kelley,
2011). The method thus needs no gradient, has no units, and copes with kinks and small steps.

The caller drives it: `begin`, and then `advance` with the function's values at `stencil`.
"""

from typing import Annotated, NamedTuple

import numpy as np

from rocopt.compute.namespaces import AnyArray, Namespace

Vectors = Annotated[AnyArray, "size *climbs"]
Matrices = Annotated[AnyArray, "size size *climbs"]
PerClimb = Annotated[AnyArray, "*climbs"]

#: The differences' step, in standard deviations.
_STEP = 0.25
#: The most that a width grows in one iteration, and the least pivot of a correlation matrix.
_GROWTH, _LEAST_PIVOT = 4.0, 1e-3
#: A point without density counts as this far below the centre, which shrinks the stencil.
_WALL = 4.0


class Ascent(NamedTuple):
    """The state of each climb.

    Attributes:
        centre: The best point so far, where the function is `value`.
        root: A root of the covariance there: the inverse of minus the Hessian, made positive.
        step: Newton's step from there, which promises the `gain`.
        stride: The multiple of that step to try next. With 0, the centre is measured again.
        change: The most that a width shrank in the last iteration. Past 2, the differences were
            too wide to be trusted.
        stalls: How often the centre has been measured again since the last real gain.
    """

    centre: Vectors
    value: PerClimb
    root: Matrices
    step: Vectors
    gain: PerClimb
    stride: PerClimb
    change: PerClimb
    stalls: PerClimb

    def done(self, tolerance: float) -> PerClimb:
        """Whether the next step promises less than `tolerance`, or none can be found."""
        return ((self.gain < tolerance) & (self.change < 2)) | (self.stalls > 2)


def begin(start: Vectors, root: Matrices, xp: Namespace = np) -> Ascent:
    """Climbs from `start`. `root` is a guess, which is better too narrow than too wide."""
    zero = xp.zeros_like(start[0])
    return Ascent(start, zero - np.inf, root, xp.zeros_like(start), zero, zero, zero + np.inf, zero)


def stencil_size(size: int) -> int:
    """The evaluations in one iteration of one climb."""
    return (size + 1) * (size + 2) // 2


def stencil(state: Ascent, xp: Namespace = np) -> Annotated[AnyArray, "size points *climbs"]:
    """The next trial; a step up each axis from it, and down; and a step up each pair of axes."""
    root, (first, second) = _STEP * state.root, np.triu_indices(len(state.centre), 1)
    offsets = [xp.zeros_like(root[:, :1]), root, -root, root[:, first] + root[:, second]]
    return (state.centre + state.stride * state.step)[:, None] + xp.concatenate(offsets, 1)


def advance(
    state: Ascent,
    values: Annotated[AnyArray, "points *climbs"],
    xp: Namespace = np,
    widest: Vectors | None = None,
) -> Ascent:
    """One iteration. `widest` bounds the standard deviation on each axis, where it is finite."""
    gradient, curvature = _differences(values, len(state.centre), xp)
    if widest is not None:
        for row in (state.root / widest[:, None])[np.isfinite(widest).any(1)]:
            curvature = curvature + row[:, None] * row
    root, slope, shrinkings = _whitened(curvature, state.root, gradient, xp)
    step = sum(root[:, k] * slope[k] for k in range(len(slope)))

    again = state.stride == 0
    taken = (values[0] > state.value) | (again & (values[0] > -np.inf))
    # Down the side of an exponential, Newton's steps are all short, and gain more than promised.
    hurry = (state.stride >= 1) & (values[0] - state.value > 1.2 * state.gain) & (state.gain > 2)
    longer = xp.where(hurry, 2 * state.stride, xp.where(again, 1, xp.minimum(3 * state.stride, 1)))
    shorter = state.stride / 4
    # Backtracking ends at a tenth of a standard deviation, or sooner if the step is in doubt.
    in_doubt = (state.change > 2) & (shorter < 0.1)
    shorter = xp.where(in_doubt | (2 * state.gain * shorter**2 < 0.01), 0, shorter)
    stalls = xp.where(values[0] > state.value + 0.1, 0, state.stalls + (~taken & (shorter == 0)))
    trial, gain = state.centre + state.stride * state.step, sum(slope * slope) / 2
    gain = xp.where(
        shrinkings.min(0) < 0.4, xp.maximum(gain, 1), gain
    )  # its width is still unknown
    moved = Ascent(trial, values[0], root, step, gain, longer, shrinkings.max(0), stalls)
    stayed = state._replace(stride=shorter, stalls=stalls)
    return Ascent(*(xp.where(taken, *pair) for pair in zip(moved, stayed, strict=True)))


def _differences(values: AnyArray, size: int, xp: Namespace) -> tuple[Vectors, Matrices]:
    """The gradient and minus the Hessian, along the columns of the root."""
    rises = values[1:] - values[0]
    axial = xp.where(xp.isfinite(rises[: 2 * size]), rises[: 2 * size], -_WALL)
    up, down = axial[:size], axial[size:]
    first, second = np.triu_indices(size, 1)
    cross = rises[2 * size :] - rises[first] - rises[second]
    entries = xp.concatenate([up + down, xp.where(xp.isfinite(cross), cross, 0)])
    place = np.diag(np.arange(size))
    place[first, second] = place[second, first] = size + np.arange(len(first))
    return (up - down) / (2 * _STEP), entries[place] * (-1 / _STEP**2)


def _whitened(
    curvature: Matrices, root: Matrices, gradient: Vectors, xp: Namespace
) -> tuple[Matrices, Vectors, Vectors]:
    """The root that whitens the curvature, the gradient along it, and how each width shrinks.

    It is Gaussian elimination on the table [curvature | rootᵀ | gradient]. A pivot that is negative
    or small is replaced as in the modified Cholesky factorisation of Gill and Murray (1974).
    """
    size = len(root)
    scale = xp.stack([xp.maximum(xp.abs(curvature[k, k]), _GROWTH**-2) for k in range(size)]) ** 0.5
    correlation = xp.clip(curvature / (scale[:, None] * scale), -1, 1)
    unit = np.eye(size, dtype=bool).reshape(size, size, *[1] * (root.ndim - 2))
    right = xp.concatenate([xp.swapaxes(root, 0, 1), gradient[:, None]], 1) / scale[:, None]
    table = xp.concatenate([xp.where(unit, 1, correlation), right], 1)
    rows, shrinkings = [], []
    for k in range(size):
        others = size - k - 1
        least = xp.maximum(_LEAST_PIVOT, (_GROWTH * scale[k]) ** -2)
        if others:
            least = xp.maximum(least, (table[0, 1 : others + 1] ** 2).max(0))
        pivot_root = xp.sqrt(xp.maximum(xp.abs(table[0, 0]), least))
        row = table[0, 1:] / pivot_root
        table = table[1:, 1:] - row[:others, None] * row
        rows.append(row[others:])
        shrinkings.append(pivot_root * scale[k])
    solved = xp.stack(rows, 1)
    return solved[:size], solved[size], xp.stack(shrinkings)
