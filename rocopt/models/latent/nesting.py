"""The marginal likelihood, and draws of the locals, for blocks that may hold further blocks."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from rocopt.compute.axes import Keys, PerLane
from rocopt.compute.streams import threefry
from rocopt.models.latent.blocks import Blocks, PerBlock, block_sums
from rocopt.models.latent.integrand import Integrand, Point
from rocopt.models.latent.quadrature import draw_point, log_integrals


def log_marginal(blocks: Blocks, innermost: Integrand, level: int) -> PerLane:
    """The log of the integral over all locals."""
    return log_integrals(_outermost(blocks, innermost, level), level).sum(0)


def draw_locals(blocks: Blocks, innermost: Integrand, level: int, keys: Keys) -> Point:
    """A draw of all locals: the outer ones first, and then the inner ones given those."""
    point = draw_point(_outermost(blocks, innermost, level), level, keys)
    if blocks.inner is None:
        return point
    inner_keys = jnp.stack(threefry(keys, ~jnp.uint32(0), jnp.uint32(0)))
    return {**point, **draw_point(_given(innermost, innermost.known, point), level, inner_keys)}


def _outermost(blocks: Blocks, innermost: Integrand, level: int) -> Integrand:
    """The blocks' own integrand, which is the integral over any blocks inside them."""
    if (parents := blocks.parents) is None:
        return innermost

    def rest(known: Sequence[Array], point: Point) -> PerBlock:
        inner = log_integrals(_given(innermost, known, point), level)
        return block_sums(inner, parents, blocks.count)

    return Integrand(blocks, innermost.width, innermost.known, rest)


def _given(innermost: Integrand, known: Sequence[Array], outer: Point) -> Integrand:
    """The inner blocks' integrand, to which the outer sites' point is known."""
    count, names, whole = len(known), list(outer), innermost.rest

    def rest(known: Sequence[Array], point: Point) -> PerBlock:
        return whole(known[:count], {**point, **dict(zip(names, known[count:], strict=True))})

    return Integrand(innermost.blocks, innermost.width, [*known, *outer.values()], rest)
