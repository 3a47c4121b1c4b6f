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

#: A finite stand-in for the log of 0, and how far below the integral a node has no weight.
_NOTHING, _NEGLIGIBLE = -1e300, 200.0


def log_integrals(integrand: Integrand, level: int) -> PerBlock:
    """The log of each block's integral, by the rule of that `level`.

    Its derivative is the posterior mean of the log integrand's, by the same nodes. So the search
    for the peaks is never differentiated.
    """

    @jax.custom_jvp
    def integral(peaks: Peaks, known: Sequence[Array]) -> PerBlock:
        return _integrate(replace(integrand, known=known), level, peaks)

    @partial(integral.defjvp, symbolic_zeros=True)
    def jvp_rule(primals: tuple[Peaks, Sequence[Array]], tangents: tuple) -> tuple[Array, Array]:
        (peaks, known), value = primals, integral(*primals)
        moved = {i: t for i, t in enumerate(tangents[1]) if not isinstance(t, SymbolicZero)}

        def ratio(given: dict[int, Array]) -> PerBlock:
            arrays = [given.get(i, array) for i, array in enumerate(known)]
            return _ratio(replace(integrand, known=arrays), level, peaks, value)

        return value, jax.jvp(ratio, ({i: known[i] for i in moved},), (moved,))[1]

    return integral(find_peaks(integrand.frozen(), level), list(integrand.known))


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


def _integrate(integrand: Integrand, level: int, peaks: Peaks) -> PerBlock:
    if not integrand.blocks.dimension:
        return jax.nn.logsumexp(peaks.value, 0)

    def add(carry: tuple[PerBlock, PerBlock], point: Point, log_weight: PerBlock) -> tuple:
        """A running sum, in units of its largest term so far."""
        (top, total), value = carry, integrand(point) + log_weight
        ratio = jnp.exp(-jnp.abs(value - top))
        return jnp.maximum(value, top), jnp.where(value > top, total * ratio + 1, total + ratio)

    start = jnp.full_like(peaks.value[0], _NOTHING), jnp.zeros_like(peaks.value[0])
    top, total = _over_nodes(integrand, level, peaks, add, start)
    return top + jnp.log(total)


def _ratio(integrand: Integrand, level: int, peaks: Peaks, log_integral: PerBlock) -> PerBlock:
    """The integral over a given value of it, in a form that reverse mode can differentiate.

    A node of no weight, at which something overflows or is impossible, would make the derivatives
    NaN. The highest peak is evaluated in its place.
    """
    frozen, anchor = integrand.frozen(), highest(integrand, peaks)

    @partial(jax.checkpoint, prevent_cse=False)  # or every term would be kept, at every node
    def add(total: PerBlock, point: Point, log_weight: PerBlock) -> PerBlock:
        counts = frozen(point) + log_weight > log_integral - _NEGLIGIBLE
        value = integrand(integrand.blocks.choose(counts, point, anchor))
        return total + jnp.exp(jnp.where(counts, value + log_weight - log_integral, -jnp.inf))

    return _over_nodes(integrand, level, peaks, add, jnp.zeros_like(log_integral))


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
