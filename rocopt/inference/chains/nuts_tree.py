"""The trajectory of one NUTS transition, grown a leaf at a time in every lane.

Both ends of a trajectory keep their momenta pointing outwards. The integrator then only ever steps
forwards from the front end, and doubling backwards is a swap of the two ends.
"""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute import lanes
from rocopt.compute.axes import PerLane, Vectors

MAX_DEPTH = 8


class Point(NamedTuple):
    """A position, and there the potential's gradient and the (log prior, log likelihood)."""

    x: Vectors
    gradient: Vectors
    log_densities: Annotated[Array, "2 lanes"]


class End(NamedTuple):
    """An end of the trajectory. `momentum_sum` is taken from the start, by the trapezium rule."""

    point: Point
    momentum: Vectors
    momentum_sum: Vectors


class Candidate(NamedTuple):
    """One of some leaves, drawn by weight, and the log of their total weight."""

    point: Point
    log_weight: PerLane


class Tree(NamedTuple):
    """A trajectory.

    Attributes:
        completed: The candidate from the doublings that are complete.
        growing: The candidate from the doubling in progress.
        energy: At the transition's start.
        doubling_length: The steps that the doubling in progress takes in all.
        acceptance_sum: The sum over the leaves of their Metropolis probabilities.
    """

    front: End
    back: End
    completed: Candidate
    growing: Candidate
    energy: PerLane
    steps: PerLane
    doubling_length: PerLane
    acceptance_sum: PerLane


class Checkpoints(NamedTuple):
    """The first leaf of each open subtree of 2, 4, 8... leaves, for the U-turn tests."""

    momentum: Annotated[Array, "size depths lanes"]
    momentum_sum: Annotated[Array, "size depths lanes"]


def energy(point: Point, momentum: Vectors) -> PerLane:
    """The Hamiltonian."""
    return lanes.unrolled_sum(momentum * momentum) / 2 - lanes.unrolled_sum(point.log_densities)


def new_tree(point: Point, momentum: Vectors) -> Tree:
    """The tree of a single point, with which a transition starts."""
    zero, no_momentum = jnp.zeros_like(momentum[0]), jnp.zeros_like(momentum)
    ends = End(point, momentum, no_momentum), End(point, -momentum, no_momentum)
    candidates = Candidate(point, zero), Candidate(point, zero - jnp.inf)
    steps = jnp.zeros(zero.shape, jnp.int32)
    return Tree(*ends, *candidates, energy(point, momentum), steps, steps + 1, zero)


def is_u_turn(to_radians: Array, first: Array, last: Array, momentum_sum: Array) -> Array:
    """Whether the momentum at either end of a stretch points back along it (Betancourt, 2017).

    A stretch could circle an angle for ever, so one whole lap counts as a U-turn too. `to_radians`
    takes a sum of momenta to the change in each angle.
    """
    turned = (lanes.unrolled_sum(first * momentum_sum) <= 0) | (
        lanes.unrolled_sum(last * momentum_sum) <= 0
    )
    if not len(to_radians):
        return turned
    return turned | (jnp.abs(lanes.matvec(to_radians, momentum_sum)) > 2 * math.pi).any(0)


def subtree_u_turns(
    u_turn: Callable[[Array, Array, Array], Array],
    checkpoints: Checkpoints,
    end: End,
    leaf: PerLane,
) -> tuple[Checkpoints, PerLane]:
    """The checkpoints after `leaf` of a doubling, and whether a subtree that it closes has turned.

    A leaf opens a subtree of 2^k leaves if its last k bits are 0, and closes one if they are 1.
    This is the iterative tree of Phan et al. (arXiv:1912.11554).
    """
    last_bits = (2 ** np.arange(1, MAX_DEPTH, dtype=np.int32) - 1)[:, None]
    opens, closes = leaf & last_bits == 0, leaf & last_bits == last_bits
    here = Checkpoints(end.momentum[:, None], end.momentum_sum[:, None])
    turned = u_turn(
        checkpoints.momentum, here.momentum, here.momentum_sum - checkpoints.momentum_sum
    )
    return lanes.where(opens, here, checkpoints), (turned & closes).any(0)


def add_leaf(
    tree: Tree,
    end: End,
    log_weight: PerLane,
    subtree_turned: PerLane,
    tree_turned: PerLane,
    uniforms: Annotated[Array, "3 lanes"],
) -> tuple[Tree, PerLane]:
    """The tree with `end` as one more leaf, and whether its transition is over.

    A divergent leaf has a `log_weight` of −inf.
    """
    steps, rejected = tree.steps + 1, subtree_turned | (log_weight == -jnp.inf)
    growing_weight = jnp.logaddexp(tree.growing.log_weight, log_weight)
    takes_leaf = uniforms[0] < jnp.exp(log_weight - growing_weight)

    # A finished doubling is favoured over the rest of the tree: biased progressive sampling.
    doubled = (steps == 2 * tree.doubling_length - 1) & ~rejected
    old_weight = tree.completed.log_weight
    takes_doubling = doubled & (uniforms[1] < jnp.exp(growing_weight - old_weight))
    completed_weight = jnp.where(doubled, jnp.logaddexp(old_weight, growing_weight), old_weight)
    done = rejected | (doubled & (tree_turned | (steps == 2**MAX_DEPTH - 1)))
    # Each of these masks selects many arrays. The barrier has it computed only once.
    takes_leaf, takes_doubling, reverses = jax.lax.optimization_barrier(
        (takes_leaf, takes_doubling, doubled & (uniforms[2] < 0.5))
    )

    growing = Candidate(
        lanes.where(takes_leaf, end.point, tree.growing.point),
        jnp.where(doubled, -jnp.inf, growing_weight),
    )
    completed = Candidate(
        lanes.where(takes_doubling, growing.point, tree.completed.point), completed_weight
    )
    front, back = lanes.where(reverses, (tree.back, end), (end, tree.back))
    length = jnp.where(doubled, 2 * tree.doubling_length, tree.doubling_length)
    acceptance_sum = tree.acceptance_sum + jnp.exp(jnp.minimum(log_weight, 0))
    return Tree(front, back, completed, growing, tree.energy, steps, length, acceptance_sum), done
