"""Quantile slice sampling (Heiner et al., arXiv:2407.12608).

The chain moves on the cube of the pseudo-target's quantiles, where its density is the posterior's
over the pseudo-target's. The box starts as the whole cube, so there is no stepping out, and it
shrinks towards the current point as in Neal (2003), section 5.1. With a good fit the first proposal
is nearly always taken.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from rocopt.compute import lanes
from rocopt.compute.axes import Keys, PerLane, Scalar, Vectors
from rocopt.compute.kernels import kernel
from rocopt.inference.chains.driver import Chain, Record, Schedule, Uniforms, drive
from rocopt.inference.fit.pseudo_target import Fit, JohnsonSU
from rocopt.inference.status import Status
from rocopt.inference.target import Target
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries

BURN_IN = 12
#: The mean edge under which a box counts as a point.
_COLLAPSED = 1e-6


class _State(NamedTuple):
    """The current point on the cube, the log density of its slice, and the box's corners."""

    point: Vectors
    level: PerLane
    low: Vectors
    high: Vectors


@kernel
def slice_chain(
    model: BaseModel,
    summaries: Summaries,
    fit: Fit,
    start: Vectors,
    keys: Keys,
    active: PerLane,
    schedule: Schedule,
    power: Scalar,
    *,
    h: int,
    draws: int,
) -> Chain:
    """One chain on prior · likelihood^power in each active lane, from the point `start`."""
    target, pseudo_target = Target(model, summaries, h, fit.loc.dtype), JohnsonSU(fit.skew)
    power = jnp.asarray(power, target.dtype)

    def tick(state: _State, uniforms: Uniforms) -> tuple[_State, PerLane, Record]:
        # Rounding can leave a slice empty. The transition then ends where it began.
        edges = state.high - state.low
        collapsed = lanes.unrolled_sum(edges) < _COLLAPSED * len(edges)
        trial = jnp.where(collapsed, state.point, state.low + edges * uniforms[1:])
        z, log_pseudo_target = pseudo_target.quantile(trial)
        u = fit.place(z)
        log_prior, log_likelihood = target(u, fit.loc)
        log_density = log_prior + power * log_likelihood - log_pseudo_target
        # Without the barrier, XLA would compute the density again for each field of the state.
        done = jax.lax.optimization_barrier((log_density > state.level) | collapsed)
        below = trial < state.point
        moved = _State(
            jnp.where(done, trial, state.point),
            jnp.where(done, log_density + jnp.log(uniforms[0]), state.level),
            jnp.where(done, -1, jnp.where(below, trial, state.low)),
            jnp.where(done, 1, jnp.where(below, state.high, trial)),
        )
        return moved, done, jnp.concatenate([u, log_likelihood[None]])

    # A collapsed box makes the first tick evaluate the start.
    point = pseudo_target.cube(fit.standardise(start))
    first = _State(point, jnp.zeros_like(start[0]), point, point)
    _, records = drive(tick, first, keys, active, schedule, len(start) + 1, draws)
    status = jnp.where(jnp.isfinite(records[-1, -1]), Status.OK, Status.UNFINISHED)
    return Chain(records, jnp.zeros(len(active), jnp.int32), status)
