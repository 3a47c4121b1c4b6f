"""Multinomial NUTS (Hoffman and Gelman, 2014; Betancourt, 2017), with one gradient per tick.

It moves in the fit's whitened coordinates x, where u = loc + root · x, so the fit is its dense mass
matrix.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc_util import dual_averaging

from rocopt.compute import lanes
from rocopt.compute.axes import Keys, PerLane, Records, Scalar, Vectors
from rocopt.compute.kernels import cast, kernel
from rocopt.inference.chains import nuts_tree
from rocopt.inference.chains.driver import Record, Schedule, Uniforms, drive
from rocopt.inference.chains.nuts_tree import MAX_DEPTH, Checkpoints, End, Point, Tree
from rocopt.inference.fit.pseudo_target import Fit, normal_quantile
from rocopt.inference.target import Target, value_and_gradient
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries

#: The gain in energy at which a trajectory has diverged.
_DIVERGENCE = 1000.0
# Far out, overflow spoils gradients harmlessly. A NaN matters only within this energy of the chain.
_WITHIN_REACH = 20.0
_, _update_dual_average = dual_averaging(gamma=0.1)


class Tuning(NamedTuple):
    """Adapt each lane's `log_step` for the first `transitions`, towards a mean `acceptance`."""

    log_step: PerLane | np.ndarray
    transitions: Scalar
    acceptance: Scalar


class Run(NamedTuple):
    """A chain's records; and each lane's adapted step, its cost in gradients, and its faults."""

    records: Records
    log_step: PerLane
    gradients: PerLane
    divergences: PerLane
    nan_gradient: PerLane


class _DualAverage(NamedTuple):
    """The state of NumPyro's dual averaging (Nesterov, 2009), in the order that it keeps."""

    log_step: PerLane
    averaged_log_step: PerLane
    mean_shortfall: PerLane
    updates: PerLane
    first_log_step: PerLane


class _State(NamedTuple):
    tree: Tree
    checkpoints: Checkpoints
    average: _DualAverage
    step: PerLane
    #: The number of the transition in progress. It is −1 until the start has been evaluated.
    transition: PerLane
    gradients: PerLane
    divergences: PerLane
    nan_gradient: PerLane


@kernel
def nuts_run(
    model: BaseModel,
    summaries: Summaries,
    fit: Fit,
    start: Vectors,
    keys: Keys,
    active: PerLane,
    schedule: Schedule,
    tuning: Tuning,
    *,
    h: int,
    draws: int,
) -> Run:
    """One chain in each active lane, from the point `start`."""
    dtype = fit.loc.dtype
    target, tuning = Target(model, summaries, h, dtype), cast(tuning, dtype)
    transitions = schedule.burn + (draws << jnp.asarray(schedule.log2_thinning))

    # Each barrier here has a value that many fields of the state depend on computed only once.
    def tick(state: _State, uniforms: Uniforms) -> tuple[_State, PerLane, Record]:
        # Before transition 0, a step of length 0 evaluates the start.
        starting, tree, uniforms = state.transition < 0, state.tree, uniforms.astype(dtype)
        end = jax.lax.optimization_barrier(_leapfrog(target, fit, state.step, tree.front))
        log_weight = jnp.where(starting, 0, tree.energy - nuts_tree.energy(end.point, end.momentum))
        log_weight = jnp.where(log_weight > -_DIVERGENCE, log_weight, -jnp.inf)

        u_turn = partial(nuts_tree.is_u_turn, fit.root[target.circular] * state.step)
        leaf = tree.steps + 1 - tree.doubling_length
        checkpoints, subtree_turned = nuts_tree.subtree_u_turns(
            u_turn, state.checkpoints, end, leaf
        )
        end_to_end = end.momentum_sum - tree.back.momentum_sum
        tree_turned = u_turn(-tree.back.momentum, end.momentum, end_to_end)
        tree, done = nuts_tree.add_leaf(
            tree, end, log_weight, subtree_turned, tree_turned, uniforms[:3]
        )
        done = jax.lax.optimization_barrier(done | starting)

        # A lane ticks on until its neighbours finish, but nothing after its last draw counts.
        wanted = state.transition < transitions
        counted = wanted & (state.transition >= schedule.burn)
        log_posterior = lanes.unrolled_sum(end.point.log_densities)
        in_reach = starting | (state.tree.energy + log_posterior > -_WITHIN_REACH)
        broken = wanted & in_reach & jnp.isnan(lanes.unrolled_sum(end.point.gradient))
        acceptance = tree.acceptance_sum / tree.steps.astype(dtype)
        average, step = _adapt(state, tuning, done, acceptance)

        point = jax.lax.optimization_barrier(tree.completed.point)
        momentum = normal_quantile(2 * uniforms[3:].astype(jnp.float32) - 1)
        next_tree = nuts_tree.new_tree(point, jax.lax.optimization_barrier(momentum).astype(dtype))
        state = _State(
            lanes.where(done, next_tree, tree),
            checkpoints,
            average,
            step,
            state.transition + done,
            state.gradients + counted,
            state.divergences + (counted & (log_weight == -jnp.inf)),
            state.nan_gradient | broken,
        )
        # A lane whose gradient is broken records at every tick, so that it holds back no other.
        records = (done & ~starting) | state.nan_gradient
        return state, records, jnp.concatenate([fit.place(point.x), point.log_densities[1:]])

    first = _first_state(lanes.matvec(fit.inverse, start - fit.loc), jnp.asarray(tuning.log_step))
    last, records = drive(tick, first, keys, active, schedule, len(start) + 3, draws)
    log_step = last.average.averaged_log_step
    return Run(records, log_step, last.gradients, last.divergences, last.nan_gradient)


def _point_at(target: Target, fit: Fit, x: Vectors) -> Point:
    u = fit.place(x)
    log_densities, gradients = value_and_gradient(lambda u: jnp.stack(target(u)), u)
    # Forward mode gives the prior's gradient and the likelihood's apart; reverse mode, their sum.
    gradient = lanes.unrolled_sum(jnp.swapaxes(gradients.reshape(len(u), -1, u.shape[1]), 0, 1))
    return Point(x, -lanes.matvec(lanes.transposed(fit.root), gradient), log_densities)


def _leapfrog(target: Target, fit: Fit, step: PerLane, end: End) -> End:
    halfway_momentum = end.momentum - step / 2 * end.point.gradient
    point = _point_at(target, fit, end.point.x + step * halfway_momentum)
    momentum = halfway_momentum - step / 2 * point.gradient
    return End(point, momentum, end.momentum_sum + (end.momentum + momentum) / 2)


def _adapt(
    state: _State, tuning: Tuning, done: PerLane, acceptance: PerLane
) -> tuple[_DualAverage, PerLane]:
    """The state of dual averaging, and the next step. After tuning, that is the averaged one."""
    learning = done & (state.transition >= 0) & (state.transition < tuning.transitions)
    updated = _DualAverage(*_update_dual_average(tuning.acceptance - acceptance, state.average))
    average = lanes.where(learning, updated, state.average)
    still_tuning = state.transition + 1 < tuning.transitions
    log_step = jnp.where(still_tuning, average.log_step, average.averaged_log_step)
    return average, jnp.where(done, jnp.exp(log_step), state.step)


def _first_state(x: Vectors, log_step: PerLane) -> _State:
    (size, width), zeros = x.shape, jnp.zeros_like(x)
    unevaluated = Point(x, zeros, jnp.zeros((2, width), x.dtype))
    empty: Array = jnp.zeros((size, MAX_DEPTH - 1, width), x.dtype)
    count = jnp.zeros(width, jnp.int32)
    return _State(
        tree=nuts_tree.new_tree(unevaluated, zeros),
        checkpoints=Checkpoints(empty, empty),
        average=_DualAverage(log_step, log_step, zeros[0], zeros[0], log_step),
        step=zeros[0],
        transition=count - 1,
        gradients=count,
        divergences=count,
        nan_gradient=count > 0,
    )
