"""Maximisation in every lane at once, by Optax's L-BFGS with one evaluation a tick."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rocopt.compute import lanes
from rocopt.compute.kernels import kernel
from rocopt.inference.fit.pseudo_target import Fit
from rocopt.inference.target import Target, value_and_gradient
from rocopt.models import BaseModel

_TOLERANCE = 1e-5
_QUIET_TICKS = 3


class Peak(NamedTuple):
    """The best point seen in each lane, its value, and whether the search ended by itself."""

    u: Array
    value: Array
    converged: Array


class _Search(NamedTuple):
    x: Array
    value: Array
    slope: Array
    step: Array
    radius: Array
    quiet: Array


def climb(function: Callable[[Array], Array], start: Array, root: Array, ticks: Any) -> Peak:
    """Maximise `function` of (size, lanes) points, in the coordinates u = start + root · x.

    There is no line search to wait for. A trial that fails shrinks the lane's trust radius, and
    every trial, failed or not, teaches L-BFGS some curvature.
    """
    lbfgs = optax.scale_by_lbfgs(memory_size=min(2 + len(start), 12))
    shared_count = optax.ScaleByLBFGSState(None, -1, -1, -1, -1, -1)  # type: ignore[arg-type]
    precondition = jax.vmap(lbfgs.update, (-1, shared_count, -1), (-1, shared_count))

    def dot(a: Array, b: Array) -> Array:
        return lanes.total(a * b)

    def tick(carry: tuple[Array, _Search, Any]) -> tuple[Array, _Search, Any]:
        count, old, memory = carry
        trial = old.x + old.step
        value, slope = value_and_gradient(function, start + lanes.matvec(root, trial))
        slope = lanes.matvec(lanes.transposed(root), jnp.where(jnp.isfinite(slope), slope, 0))
        better = (value > old.value) & (old.quiet < _QUIET_TICKS)
        x, value, kept_slope = (
            jnp.where(better, *pair)
            for pair in ((trial, old.x), (value, old.value), (slope, old.slope))
        )

        # Keep the curvature along the step positive, and moderate after an overshoot.
        change, length = old.slope - slope, jnp.sqrt(dot(old.step, old.step))
        bend, promised = dot(change, old.step), dot(old.slope, old.step)
        usable = (bend > 0) & (better | (bend < 10 * promised))
        assumed = old.step * promised * jnp.where(better, 0.25, 4) / (length**2 + 1e-30)
        change = jnp.where(usable, change, assumed)
        memory = memory._replace(params=-old.step, updates=-kept_slope - change)
        descent, memory = precondition(-kept_slope, memory, jnp.zeros_like(x))

        radius = jnp.where(better, jnp.maximum(old.radius, 3 * length), length / 3)
        step = -jnp.where(dot(descent, kept_slope) < 0, descent, -kept_slope)
        step = jnp.nan_to_num(step * jnp.minimum(1, radius / jnp.sqrt(dot(step, step))))
        still = (dot(step, kept_slope) < _TOLERANCE) | (old.quiet >= _QUIET_TICKS)
        quiet = jnp.where(still, old.quiet + 1, 0)
        return count + 1, _Search(x, value, kept_slope, step, radius, quiet), memory

    def searching(carry: tuple[Array, _Search, Any]) -> Array:
        return (carry[0] < ticks) & (carry[1].quiet < _QUIET_TICKS).any()

    zero, one = jnp.zeros_like(start), jnp.ones_like(start[0])
    first = _Search(zero, -jnp.inf * one, zero, zero, one, jnp.zeros(one.shape, int))
    memory = jax.vmap(lbfgs.init, -1, shared_count)(zero)
    memory = memory._replace(weights_memory=memory.weights_memory.astype(start.dtype))
    _, last, _ = jax.lax.while_loop(searching, tick, (jnp.array(0), first, memory))
    return Peak(start + lanes.matvec(root, last.x), last.value, last.quiet >= _QUIET_TICKS)


def best_point(u: Array, values: Array) -> Array:
    """The point with the largest value in each lane, of (size, points, lanes)."""
    places = jnp.arange(len(values), dtype=jnp.int32)[:, None]
    best = jnp.where(values == values.max(0), places, 0).max(0)
    return jnp.take_along_axis(u, best[None, None], 1)[:, 0]


@kernel
def maximise(
    model: BaseModel, summaries: Any, fit: Fit, start: Array, ticks: Array, *, h: int
) -> Peak:
    """The likelihood's maximum over the prior's support, from `start`."""
    target = Target(model, summaries, h, fit.loc.dtype)
    return climb(target.height, start, fit.root, ticks)
