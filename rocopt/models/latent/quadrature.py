"""Each block's integral by adaptive quadrature, its derivatives, and draws from its integrand.

The rule is centred on the block's mode and scaled by its curvature there, afresh for each value of
the global parameters, as in Liu and Pierce (Biometrika 81, 1994). Discrete values are enumerated.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from rocopt.compute import lanes, streams
from rocopt.compute.axes import Keys
from rocopt.models.latent.blocks import PerBlock
from rocopt.models.latent.integrand import BlockVectors, Integrand, Point
from rocopt.models.latent.peaks import Peaks, find_peaks, highest

Carry = TypeVar("Carry")

#: A finite stand-in for the log of 0, and how far below its peak a node has no weight.
_NOTHING, _NEGLIGIBLE = -1e300, 200.0


def log_integrals(integrand: Integrand, level: int) -> PerBlock:
    """The log of each block's integral, by the rule of that `level`.

    Derivatives are the integrals of the integrand's, by the same nodes. They are taken with care,
    since a node of no weight, at which something overflows, would make them NaN.
    """

    @jax.custom_jvp
    def integral(*known: Array) -> PerBlock:
        return _integrate(replace(integrand, known=known), level, careful=False)

    @partial(integral.defjvp, symbolic_zeros=True)
    def jvp_rule(known: Sequence[Array], tangents: Sequence[Array]) -> tuple[PerBlock, PerBlock]:
        moved = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]

        def of_moved(*values: Array) -> PerBlock:
            given = dict(zip(moved, values, strict=True))
            arrays = [given.get(i, array) for i, array in enumerate(known)]
            return _integrate(replace(integrand, known=arrays), level, careful=True)

        return jax.jvp(of_moved, [known[i] for i in moved], [tangents[i] for i in moved])

    return integral(*integrand.known)


def draw_point(integrand: Integrand, level: int, keys: Keys) -> Point:
    """A draw from each block's integrand, in each lane.

    It is a node of the rule, chosen by its weight, after the lattice has been shifted at random.
    Over the shifts, the nodes cover all of space evenly, so the draws are continuous and as exact
    as the rule is (Ritter and Tanner, JASA 87, 1992, have the rule without the shift).
    """
    blocks = integrand.blocks
    shift = streams.uniform(streams.bits(keys, 1, (blocks.dimension, blocks.count))) - 0.5

    def keep(carry: tuple[Array, PerBlock, Point], point: Point, log_weight: PerBlock) -> tuple:
        number, best, chosen = carry
        uniform = streams.uniform(streams.bits(keys, number, (blocks.count,)))
        score = integrand(point) + log_weight - jnp.log(-jnp.log(uniform))  # the Gumbel-max trick
        return number + 1, jnp.maximum(score, best), blocks.choose(score > best, point, chosen)

    peaks = find_peaks(integrand, level)
    start = jnp.array(2), jnp.full_like(peaks.value[0], -jnp.inf), highest(integrand, peaks)
    return _over_nodes(integrand, level, peaks, keep, start, shift.astype(float))[2]


def _integrate(integrand: Integrand, level: int, careful: bool) -> PerBlock:
    frozen = integrand.frozen()
    peaks = find_peaks(frozen, level)
    if not integrand.blocks.dimension and not careful:
        return jax.nn.logsumexp(peaks.value, 0)
    if careful:
        floor, anchor = peaks.value.max(0) - _NEGLIGIBLE, highest(frozen, peaks)

    def add(carry: tuple[PerBlock, PerBlock], point: Point, log_weight: PerBlock) -> tuple:
        """A running sum, in units of its largest term so far."""
        if careful:
            counts = frozen(point) > floor
            value = integrand(integrand.blocks.choose(counts, point, anchor))
            value = jnp.where(counts, value, -jnp.inf)
        else:
            value = integrand(point)
        (top, total), value = carry, jnp.maximum(value + log_weight, 2 * _NOTHING)
        rises = value > top
        ratio = jnp.exp(jnp.where(rises, top - value, value - top))
        return jnp.where(rises, value, top), jnp.where(rises, total * ratio + 1, total + ratio)

    start = jnp.full_like(peaks.value[0], _NOTHING), jnp.ones_like(peaks.value[0])
    # Reverse mode would otherwise keep every term at every node.
    step = jax.checkpoint(add, prevent_cse=False) if careful else add
    top, total = _over_nodes(integrand, level, peaks, step, start)
    return jnp.where(top > _NOTHING, top + jnp.log(total), -jnp.inf)


def _over_nodes(
    integrand: Integrand,
    level: int,
    peaks: Peaks,
    update: Callable[[Carry, Point, PerBlock], Carry],
    start: Carry,
    shift: BlockVectors | None = None,
) -> Carry:
    """`update` at every node of every combination, with that node's log weight."""
    dimension = integrand.blocks.dimension
    rule = integrand.blocks.rule(level) if dimension else None

    def one_combination(carry: Carry, job: tuple[Array, Peaks]) -> tuple[Carry, None]:
        combination, peak = job
        if rule is None:
            return update(carry, *integrand.point(peak.centre, combination)), None

        def one_node(carry: Carry, job: tuple[Array, Array]) -> tuple[Carry, None]:
            node, log_weight = job
            if shift is not None:
                node, log_weight = rule.stretched(node[:, None, None] + rule.spacing * shift, jnp)
            z = peak.centre + sum(peak.root[:, k] * node[k] for k in range(dimension))
            point, padding = integrand.point(lanes.materialised(z), combination)
            return update(carry, point, padding + peak.log_volume + log_weight), None

        nodes, log_weights = rule.nodes()
        jobs = jnp.asarray(nodes if shift is None else rule.lattice), jnp.asarray(log_weights)
        return jax.lax.scan(one_node, carry, jobs)

    if len(peaks.value) == 1:
        return one_combination(start, (jnp.zeros((), int), jax.tree.map(lambda x: x[0], peaks)))[0]
    return jax.lax.scan(one_combination, start, (jnp.arange(len(peaks.value)), peaks))[0]
