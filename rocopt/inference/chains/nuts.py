"""Multinomial NUTS (Hoffman and Gelman, 2014; Betancourt, 2017) with one gradient a tick.

It moves in the fit's whitened coordinates x, where u = loc + root · x, so the fit is its dense mass
matrix. Both ends of a trajectory keep their momenta pointing outwards. The integrator then only
ever steps forwards from the front end, and doubling backwards is a swap of the two ends.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc_util import dual_averaging, velocity_verlet

from rocopt.compute import lanes
from rocopt.compute.kernels import cast, kernel
from rocopt.inference.chains.driver import Schedule, drive
from rocopt.inference.fit.pseudo_target import Fit, normal_quantile
from rocopt.inference.target import Target, value_and_gradient
from rocopt.models import BaseModel

MAX_DEPTH = 8
_DIVERGENCE = 1000.0
# Far out, overflow spoils gradients harmlessly. A NaN matters only within this energy of the chain.
_WITHIN_REACH = 20.0
_start_averaging, _average = dual_averaging(gamma=0.1)


class Tuning(NamedTuple):
    """Adapt each lane's `log_step` for the first `transitions`, towards a mean `acceptance`."""

    log_step: Any
    transitions: Any
    acceptance: Any


class Run(NamedTuple):
    """A chain's records, as in `Chain`, and each lane's adapted step, cost and faults."""

    records: Any
    log_step: Any
    gradients: Any
    divergences: Any
    nan_gradient: Any


class _Point(NamedTuple):
    x: Array
    #: The gradient of the potential, which is minus the log posterior.
    slope: Array
    #: The log prior and the log likelihood.
    parts: Array


class _End(NamedTuple):
    point: _Point
    momentum: Array
    #: The sum of the momenta on the way here, by the trapezium rule.
    travel: Array


class _Sample(NamedTuple):
    """One of some points, drawn by weight, and their total weight."""

    point: _Point
    log_weight: Array


class _Tree(NamedTuple):
    front: _End
    back: _End
    #: Of the completed doublings, and of the one in progress.
    old: _Sample
    new: _Sample
    energy: Array
    steps: Array
    #: The steps that the doubling in progress takes in all.
    length: Array
    accepted: Array


class _Lane(NamedTuple):
    tree: _Tree
    #: The momentum and travel at the first leaf of the open subtree of 2, 4, 8... leaves.
    marks: tuple[Array, Array]
    averages: tuple[Array, ...]
    step: Array
    transition: Array
    gradients: Array
    divergences: Array
    nan_gradient: Array


@kernel
def nuts_run(
    model: BaseModel,
    summaries: Any,
    fit: Fit,
    start: Array,
    keys: Array,
    active: Array,
    schedule: Schedule,
    tuning: Tuning,
    *,
    h: int,
    draws: int,
) -> Run:
    """One chain in each active lane, from the point `start`."""
    dtype = fit.loc.dtype
    target = Target(model, summaries, h, dtype)
    leapfrog, angles = _integrator(target, fit), fit.root[target.circular]
    tuning = cast(tuning, dtype)
    last = schedule.burn + (draws << schedule.thinning)

    def tick(lane: _Lane, uniforms: Array) -> tuple[_Lane, Array, Array]:
        # Before transition 0, a step of length 0 evaluates the start.
        starting, tree, uniforms = lane.transition < 0, lane.tree, uniforms.astype(dtype)
        end = jax.lax.optimization_barrier(leapfrog(lane.step, tree.front))
        gain = jnp.where(starting, 0, tree.energy - _energy(end.point, end.momentum))
        gain = jnp.where(gain > -_DIVERGENCE, gain, -jnp.inf)
        turned = partial(_turned, angles * lane.step)
        marks, curled = _subtree_turns(turned, lane.marks, end, tree.steps + 1 - tree.length)
        closed = turned(-tree.back.momentum, end.momentum, end.travel - tree.back.travel)
        tree, done = _grow(tree, end, gain, curled, closed, uniforms[:3])
        done = jax.lax.optimization_barrier(done | starting)

        # A lane ticks on until its neighbours finish, but nothing after its last draw counts.
        wanted = lane.transition < last
        reached = starting | (lane.tree.energy + lanes.total(end.point.parts) > -_WITHIN_REACH)
        broken = wanted & reached & jnp.isnan(lanes.total(end.point.slope))
        counted = wanted & (lane.transition >= schedule.burn)
        averages, step = _adapt(lane, tuning, done, tree.accepted / tree.steps.astype(dtype))

        point = jax.lax.optimization_barrier(tree.old.point)
        momentum = normal_quantile(2 * uniforms[3:].astype(jnp.float32) - 1)
        fresh = _seedling(point, jax.lax.optimization_barrier(momentum).astype(dtype))
        lane = _Lane(
            lanes.where(done, fresh, tree),
            marks,
            averages,
            step,
            lane.transition + done,
            lane.gradients + counted,
            lane.divergences + (counted & (gain == -jnp.inf)),
            lane.nan_gradient | broken,
        )
        # A lane whose gradient is broken is given up, so that it holds back no other.
        kept = (done & ~starting) | lane.nan_gradient
        return lane, kept, jnp.concatenate([fit.place(point.x), point.parts[1:]])

    first = _first_lane(lanes.matvec(fit.inverse, start - fit.loc), tuning.log_step)
    lane, records = drive(tick, first, keys, active, schedule, len(start) + 3, draws)
    return Run(records, lane.averages[1], lane.gradients, lane.divergences, lane.nan_gradient)


def _integrator(target: Target, fit: Fit) -> Callable[[Array, _End], _End]:
    """One leapfrog step in every lane."""

    def potential(position: tuple[Array, Array]) -> Array:
        # NumPyro wants one number, and returns its gradient. This linear stand-in has the
        # potential's gradient for x, and each lane's log densities for the idle second argument.
        x, idle = position
        u = fit.place(jax.lax.stop_gradient(x))
        parts, slope = value_and_gradient(lambda u: jnp.stack(target(u)), u)
        slope = lanes.total(jnp.swapaxes(slope.reshape(len(u), -1, u.shape[1]), 0, 1))
        slope = lanes.matvec(lanes.transposed(fit.root), slope)
        return (parts * idle).sum() - (slope * x).sum()

    _, update = velocity_verlet(potential, lambda _, momenta: (momenta[0] ** 2).sum() / 2)

    def leapfrog(step: Array, end: _End) -> _End:
        idle = jnp.zeros_like(end.point.parts)
        state = (end.point.x, idle), (end.momentum, idle), None, (end.point.slope, idle)
        (x, _), (momentum, _), _, (slope, parts) = update(step, None, state)
        return _End(_Point(x, slope, parts), momentum, end.travel + (end.momentum + momentum) / 2)

    return leapfrog


def _energy(point: _Point, momentum: Array) -> Array:
    return lanes.total(momentum * momentum) / 2 - lanes.total(point.parts)


def _turned(angles: Array, first: Array, last: Array, travel: Array) -> Array:
    """Whether the momentum at either end of a stretch points back along it.

    A stretch can circle an angle for ever, so one whole lap counts as a turn. `angles` maps travel
    to radians.
    """
    lapped = (jnp.abs(lanes.matvec(angles, travel)) > 2 * math.pi).any(0) if len(angles) else False
    return lapped | (lanes.total(first * travel) <= 0) | (lanes.total(last * travel) <= 0)


def _subtree_turns(
    turned: Callable[..., Array], marks: tuple[Array, Array], end: _End, leaf: Array
) -> tuple[Any, Array]:
    """The marks after leaf number `leaf` of a doubling, and whether a subtree it closes turned."""
    below = (2 ** np.arange(1, MAX_DEPTH, dtype=np.int32) - 1)[:, None]
    here = end.momentum[:, None], end.travel[:, None]
    curled = turned(marks[0], here[0], here[1] - marks[1]) & (leaf & below == below)
    return lanes.where(leaf & below == 0, here, marks), curled.any(0)


def _grow(
    tree: _Tree, end: _End, gain: Array, curled: Array, closed: Array, luck: Array
) -> tuple[_Tree, Array]:
    """The tree with one more leaf, of log weight `gain`, and whether its transition is over.

    `curled` tells whether a subtree has turned at this leaf, and `closed` whether the whole has.
    """
    steps, spoilt = tree.steps + 1, curled | (gain == -jnp.inf)
    log_weight = jnp.logaddexp(tree.new.log_weight, gain)
    taken = luck[0] < jnp.exp(gain - log_weight)

    # A finished doubling is favoured over the rest of the tree, unless it turned or diverged.
    doubled = (steps == 2 * tree.length - 1) & ~spoilt
    moved = doubled & (luck[1] < jnp.exp(log_weight - tree.old.log_weight))
    merged = jnp.where(doubled, jnp.logaddexp(tree.old.log_weight, log_weight), tree.old.log_weight)
    done = spoilt | (doubled & (closed | (steps == 2**MAX_DEPTH - 1)))
    taken, moved, swap = jax.lax.optimization_barrier((taken, moved, doubled & (luck[2] < 0.5)))

    new = _Sample(
        lanes.where(taken, end.point, tree.new.point), jnp.where(doubled, -jnp.inf, log_weight)
    )
    old = _Sample(lanes.where(moved, new.point, tree.old.point), merged)
    front, back = lanes.where(swap, (tree.back, end), (end, tree.back))
    length = jnp.where(doubled, 2 * tree.length, tree.length)
    accepted = tree.accepted + jnp.exp(jnp.minimum(gain, 0))
    return _Tree(front, back, old, new, tree.energy, steps, length, accepted), done


def _adapt(lane: _Lane, tuning: Tuning, done: Array, acceptance: Array) -> tuple[Any, Array]:
    """The state of dual averaging, and the next step. After tuning, that is the averaged one."""
    learning = done & (lane.transition >= 0) & (lane.transition < tuning.transitions)
    learnt = _average(tuning.acceptance - acceptance, lane.averages)
    averages = lanes.where(learning, learnt, lane.averages)
    log_step = jnp.where(lane.transition + 1 < tuning.transitions, averages[0], averages[1])
    return averages, jnp.where(done, jnp.exp(log_step), lane.step)


def _seedling(point: _Point, momentum: Array) -> _Tree:
    """The tree of one point, from which a transition grows."""
    zero, nowhere = jnp.zeros_like(momentum[0]), jnp.zeros_like(momentum)
    ends = _End(point, momentum, nowhere), _End(point, -momentum, nowhere)
    samples = _Sample(point, zero), _Sample(point, zero - jnp.inf)
    steps = jnp.zeros(zero.shape, jnp.int32)
    return _Tree(*ends, *samples, _energy(point, momentum), steps, steps + 1, zero)


def _first_lane(x: Array, log_step: Array) -> _Lane:
    nowhere = jnp.zeros_like(x)
    tree = _seedling(_Point(x, nowhere, jnp.zeros((2, x.shape[1]), x.dtype)), nowhere)
    marks = jnp.zeros((len(x), MAX_DEPTH - 1, x.shape[1]), x.dtype)
    rest = (jnp.full_like(log_step, part) for part in _start_averaging()[2:4])
    averages = log_step, log_step, *rest, log_step
    none = tree.steps
    return _Lane(tree, (marks, marks), averages, nowhere[0], none - 1, none, none, none > 0)
