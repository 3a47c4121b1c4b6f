"""Slice sampling on the cube of the pseudo-target's quantiles.

The box starts as the whole cube, so there is no stepping out, and it shrinks towards the current
point as in Neal (2003), section 5.1. With a good fit the first proposal is nearly always taken.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rocopt.compute import lanes
from rocopt.compute.kernels import kernel
from rocopt.inference.chains.driver import Chain, Schedule, drive
from rocopt.inference.fit.pseudo_target import Fit, Shape
from rocopt.inference.status import Status
from rocopt.inference.target import Target
from rocopt.models import BaseModel

BURN_IN = 12
_COLLAPSED = 1e-6


class _Lane(NamedTuple):
    point: Array
    level: Array
    low: Array
    high: Array


@kernel
def slice_chain(
    model: BaseModel,
    summaries: Any,
    fit: Fit,
    start: Array,
    keys: Array,
    active: Array,
    schedule: Schedule,
    *,
    h: int,
    draws: int,
) -> Chain:
    """One chain in each active lane, from the point `start`."""
    target, shape = Target(model, summaries, h, fit.loc.dtype), Shape(fit.skew)

    def tick(lane: _Lane, uniforms: Array) -> tuple[_Lane, Array, Array]:
        # Rounding can leave a slice empty. The transition then ends where it began.
        sides = lane.high - lane.low
        collapsed = lanes.total(sides) < _COLLAPSED * len(sides)
        trial = jnp.where(collapsed, lane.point, lane.low + sides * uniforms[1:])
        z, log_density = shape.quantile(trial)
        u = fit.place(z)
        log_prior, log_likelihood = target(u, fit.loc)
        height = log_prior + log_likelihood - log_density
        done = jax.lax.optimization_barrier((height > lane.level) | collapsed)
        below = trial < lane.point
        moved = _Lane(
            jnp.where(done, trial, lane.point),
            jnp.where(done, height + jnp.log(uniforms[0]), lane.level),
            jnp.where(done, -1, jnp.where(below, trial, lane.low)),
            jnp.where(done, 1, jnp.where(below, lane.high, trial)),
        )
        return moved, done, jnp.concatenate([u, log_likelihood[None]])

    # A collapsed box makes the first tick evaluate the start.
    point = shape.cube(fit.standardise(start))
    first = _Lane(point, jnp.zeros_like(start[0]), point, point)
    _, records = drive(tick, first, keys, active, schedule, len(start) + 1, draws)
    status = jnp.where(jnp.isfinite(records[-1, -1]), Status.OK, Status.UNFINISHED)
    return Chain(records, jnp.zeros(len(active), jnp.int32), status)
