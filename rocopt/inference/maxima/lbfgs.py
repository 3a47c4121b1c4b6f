"""Maximisation in every lane at once, by Optax's L-BFGS (Liu and Nocedal, 1989).

A trust radius replaces the line search, so that every tick is one evaluation and no lane waits.
"""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rocopt.compute import lanes
from rocopt.compute.axes import Matrices, PerLane, PerPoint, Scalar, Vectors
from rocopt.compute.kernels import kernel
from rocopt.inference.target import Target, value_and_gradient
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries

#: A lane stops after this many steps in a row that each promise less than the tolerance.
_SMALL_STEPS, _TOLERANCE = 3, 1e-5
#: The axis of the lanes in Optax's state. They all share one count of the steps.
_MEMORY_AXES = optax.ScaleByLBFGSState(
    count=None,  # type: ignore[arg-type]
    params=-1,
    updates=-1,
    diff_params_memory=-1,
    diff_updates_memory=-1,
    weights_memory=-1,  # type: ignore[arg-type]
)


class Peak(NamedTuple):
    """The best point seen in each lane, its value, and whether the search ended by itself."""

    u: Vectors
    value: PerLane
    converged: PerLane


class _Search(NamedTuple):
    """The best point so far, its value and gradient, and the step to try next."""

    x: Vectors
    value: PerLane
    gradient: Vectors
    step: Vectors
    radius: PerLane
    small_steps: PerLane


_Carry = tuple[Array, _Search, optax.ScaleByLBFGSState]


def climb(
    function: Callable[[Vectors], PerLane], start: Vectors, root: Matrices, ticks: Scalar
) -> Peak:
    """Maximise `function` within `ticks` evaluations, in the coordinates u = start + root · x.

    A trial that fails shrinks the lane's trust radius. Every trial, failed or not, gives L-BFGS a
    curvature pair.
    """
    lbfgs = optax.scale_by_lbfgs(memory_size=min(2 + len(start), 12))
    precondition = jax.vmap(lbfgs.update, (-1, _MEMORY_AXES, -1), (-1, _MEMORY_AXES))

    def tick(carry: _Carry) -> _Carry:
        count, old, memory = carry
        trial = old.x + old.step
        value, in_u = value_and_gradient(function, start + lanes.matvec(root, trial))
        at_trial = lanes.matvec(lanes.transposed(root), jnp.where(jnp.isfinite(in_u), in_u, 0))
        stopped = old.small_steps >= _SMALL_STEPS
        better = (value > old.value) & ~stopped
        x, value, gradient = lanes.where(
            better, (trial, value, at_trial), (old.x, old.value, old.gradient)
        )

        # Optax minimises, and forms its pair from the last point and gradient that it remembers.
        # Those are set so that the pair is this trial's, whether or not the trial was accepted.
        length = jnp.sqrt(_dot(old.step, old.step))
        change = _gradient_change(old, at_trial, length, better)
        memory = memory._replace(params=-old.step, updates=-gradient - change)
        descent, memory = precondition(-gradient, memory, jnp.zeros_like(x))

        radius = jnp.where(better, jnp.maximum(old.radius, 3 * length), length / 3)
        step = -jnp.where(_dot(descent, gradient) < 0, descent, -gradient)
        step = jnp.nan_to_num(step * jnp.minimum(1, radius / jnp.sqrt(_dot(step, step))))
        small = (_dot(step, gradient) < _TOLERANCE) | stopped
        small_steps = jnp.where(small, old.small_steps + 1, 0)
        return count + 1, _Search(x, value, gradient, step, radius, small_steps), memory

    def searching(carry: _Carry) -> Array:
        count, search, _ = carry
        return (count < ticks) & (search.small_steps < _SMALL_STEPS).any()

    zero, one = jnp.zeros_like(start), jnp.ones_like(start[0])
    first = _Search(zero, -jnp.inf * one, zero, zero, one, jnp.zeros(one.shape, int))
    memory = jax.vmap(lbfgs.init, -1, _MEMORY_AXES)(zero)
    memory = memory._replace(weights_memory=memory.weights_memory.astype(start.dtype))
    _, last, _ = jax.lax.while_loop(searching, tick, (jnp.array(0), first, memory))
    return Peak(start + lanes.matvec(root, last.x), last.value, last.small_steps >= _SMALL_STEPS)


def _gradient_change(old: _Search, at_trial: Vectors, length: PerLane, better: PerLane) -> Vectors:
    """The fall in the gradient over the last step, for L-BFGS to learn the curvature from.

    L-BFGS needs that curvature positive, and one measured far past the peak would mislead it. In
    either case it is given a curvature that makes the next step 4 times longer, or shorter.
    """
    change = old.gradient - at_trial
    curvature, promised_gain = _dot(change, old.step), _dot(old.gradient, old.step)
    usable = (curvature > 0) & (better | (curvature < 10 * promised_gain))
    assumed = old.step * promised_gain * jnp.where(better, 0.25, 4) / (length**2 + 1e-30)
    return jnp.where(usable, change, assumed)


def _dot(a: Vectors, b: Vectors) -> PerLane:
    return lanes.unrolled_sum(a * b)


def best_point(
    points: Annotated[Array, "rows points lanes"], values: PerPoint
) -> Annotated[Array, "rows lanes"]:
    """The point with the largest value in each lane. XLA's `argmax` would be much slower."""
    numbers = jnp.arange(len(values), dtype=jnp.int32)[:, None]
    best = jnp.where(values == values.max(0), numbers, 0).max(0)
    return jnp.take_along_axis(points, best[None, None], 1)[:, 0]


@kernel
def maximise(
    model: BaseModel, summaries: Summaries, root: Matrices, start: Vectors, ticks: Scalar, *, h: int
) -> Peak:
    """The likelihood's maximum over the prior's support, from `start`."""
    target = Target(model, summaries, h, start.dtype)
    return climb(target.log_likelihood_at, start, root, ticks)
