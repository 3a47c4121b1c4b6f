"""Each block's mode, and the curvature there."""

from functools import partial
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute import lanes, newton
from rocopt.models.latent.blocks import PerBlock
from rocopt.models.latent.integrand import BlockVectors, Integrand, Point

#: A climb ends when its next step promises a smaller rise in log density, or after so many steps.
_TOLERANCE, _MOST_STEPS = 0.05, 60
#: A step may go this far, and as far again as the climb already is from the prior's centre.
_REACH = 4.0
#: A point of a stencil that drops by more than this counts as a wall, and not as curvature.
_WALL = 100.0
#: A stencil is widened by this times the root of the log density, to stay above its rounding.
_ABOVE_ROUNDING = 1e-5


class Peaks(NamedTuple):
    """The modes, roots of the covariances there, their log determinants, and the log densities."""

    centre: BlockVectors
    root: Annotated[Array, "dimension dimension blocks lanes"]
    log_volume: PerBlock
    value: PerBlock


def find_peaks(integrand: Integrand, level: int) -> Peaks:
    """The peaks at each combination of discrete values, on a first axis."""
    count = int(integrand.blocks.combinations.max())
    if count == 1:
        return jax.tree.map(lambda x: x[None], _peaks(integrand, level, jnp.zeros((), int)))
    return jax.lax.map(partial(_peaks, integrand, level), jnp.arange(count))


def highest(integrand: Integrand, peaks: Peaks) -> Point:
    """The point at each block's highest peak."""
    first = integrand.point(peaks.centre[0], jnp.zeros((), int))[0]
    if len(peaks.value) == 1:
        return first
    best = peaks.value.argmax(0)

    def keep(combination: Array, chosen: Point) -> Point:
        point = integrand.point(peaks.centre[combination], combination)[0]
        return integrand.blocks.choose(best == combination, point, chosen)

    return jax.lax.fori_loop(np.int64(1), len(peaks.value), keep, first)


def _peaks(integrand: Integrand, level: int, combination: Array) -> Peaks:
    """A climb from the prior's centre. Finer levels first look around, for a higher mode."""
    dimension = integrand.blocks.dimension
    start = jnp.zeros((dimension, integrand.blocks.count, integrand.width))
    root = jnp.broadcast_to(jnp.eye(dimension)[..., None, None], (dimension, *start.shape))
    if not dimension:
        return Peaks(start, root, start.sum(0), integrand.at(start, combination))

    def higher(best: tuple[BlockVectors, PerBlock], node: Array) -> tuple[tuple, None]:
        z = jnp.broadcast_to(node[:, None, None], start.shape)
        value = integrand.at(z, combination)
        return lanes.where(value > best[1], (z, value), best), None

    if level:
        nowhere = start, jnp.full_like(start[0], -jnp.inf)
        nodes = jnp.asarray(integrand.blocks.rule(level - 1).nodes()[0])
        start = jax.lax.scan(higher, nowhere, nodes)[0][0]

    def climbing(carry: tuple[Array, newton.Ascent]) -> Array:
        return (carry[0] < _MOST_STEPS) & ~carry[1].done(_TOLERANCE).all()

    def climb(carry: tuple[Array, newton.Ascent]) -> tuple[Array, newton.Ascent]:
        steps, state = carry
        return steps + 1, _step(integrand, combination, state)

    state = jax.lax.while_loop(climbing, climb, (jnp.array(0), newton.begin(start, root, jnp)))[1]
    centre = state.centre + jnp.where(state.gain < _TOLERANCE, state.step, 0)
    # Each step multiplies the root by a triangular matrix of one kind, so it stays triangular.
    log_volume = sum(jnp.log(jnp.abs(state.root[k, k])) for k in range(dimension))
    return Peaks(centre, state.root, jnp.asarray(log_volume), state.value)


def _step(integrand: Integrand, combination: Array, state: newton.Ascent) -> newton.Ascent:
    """One iteration, with guards for the exponential wall of a log link far from its mode."""
    longest = (_REACH + jnp.abs(state.centre).max(0)) / (jnp.abs(state.step).max(0) + 1e-300)
    size = jnp.where(state.value > -jnp.inf, jnp.abs(state.value), 0)
    trial = state._replace(
        stride=jnp.minimum(state.stride, longest),
        root=state.root * jnp.maximum(_ABOVE_ROUNDING * jnp.sqrt(size), 1),
    )
    stencil = jnp.swapaxes(newton.stencil(trial, jnp), 0, 1)
    values = jax.lax.map(lambda z: integrand.at(z, combination), stencil)
    lowest = values[0] - _WALL - 4 * (values.max(0) - values[0])
    moved = newton.advance(trial, jnp.where(values < lowest, lowest, values), jnp)
    stayed = (moved.root == trial.root).all((0, 1))
    moved = moved._replace(root=jnp.where(stayed, state.root, moved.root))
    return lanes.where(state.done(_TOLERANCE), state, moved)
