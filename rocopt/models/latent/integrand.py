"""Each block's log density, prior and likelihood together, as a function of its coordinates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.lanewise import lanewise
from rocopt.models.axes import Dataset, LaneParams, Params
from rocopt.models.latent.blocks import Blocks, PerBlock, block_sums, rows
from rocopt.models.latent.coordinates import log_normal, placeholder, standardised, unit_shape
from rocopt.models.latent.hoisting import hoisted
from rocopt.models.latent.joint import Joint
from rocopt.models.latent.owners import Grouped
from rocopt.models.priors import Visit, Visitor, unwrapped

BlockVectors = Annotated[Array, "dimension blocks lanes"]
#: Each continuous local site's coordinates and each discrete one's values, with the lanes last.
Point = Mapping[str, Array]


def at_point(params: Params, point: Point) -> Visitor:
    """The visitor for one lane. A local site's note is the log density of each of its units."""

    def visit(at: Visit) -> tuple[Array, Array | None]:
        site = at.distribution
        if at.name in params:
            return at.part(params[at.name]), None
        if at.name not in point:
            return placeholder(site), None
        own = at.part(point[at.name])
        if site.support.is_discrete:
            return own, jnp.broadcast_to(unwrapped(site).log_prob(own), unit_shape(site))
        value, log_density = standardised(site, own)
        return value, jnp.broadcast_to(log_density, unit_shape(site))

    return visit


@dataclass(frozen=True)
class Integrand:
    """The blocks' log densities in a batch of lanes, each with its data and global parameters.

    Attributes:
        known: All that is the same at every point. Derivatives flow through these arrays alone.
        rest: The log densities, from those arrays and a point.
    """

    blocks: Blocks
    width: int
    known: Sequence[Array]
    rest: Callable[[Sequence[Array], Point], PerBlock]

    @staticmethod
    def innermost(joint: Joint, outer: Blocks, data: Grouped, params: LaneParams) -> "Integrand":
        """That of the blocks, or of those inside them. Its points must have the sites of both."""
        blocks, width = outer.inner or outer, len(data.separable)
        sites = {**outer.locals, **blocks.locals}
        holders = {name: local.block for name, local in sites.items()}
        if outer.parents is not None:
            first = np.unique(outer.parents, return_index=True)[1]
            holders |= {name: first[local.block] for name, local in outer.locals.items()}

        def terms(x: Dataset, params: Params, point: Point) -> list[Array]:
            _, notes, likelihood = joint.walk(at_point(params, point), x)
            priors = [notes[name] for name in sites]
            return [term.ravel() for term in (*priors, *likelihood)]

        def sums(fixed: tuple[Grouped, LaneParams], point: Point) -> PerBlock:
            data, params = fixed
            arrays = lanewise(terms, data.xs, params, point)
            owners, decided = [*holders.values(), *blocks.owners], [None] * len(sites) + data.owners
            total = jnp.zeros((blocks.count, width))
            for array, static, own in zip(arrays, owners, decided, strict=True):
                if static is None:
                    total = total.at[own, np.arange(width)].add(array, mode="promise_in_bounds")
                elif len(array) != len(static):
                    raise ValueError("The data have another shape than the model was pinned for.")
                elif len(array):
                    total += block_sums(array, static, blocks.count)
            return total

        like = {
            name: jax.ShapeDtypeStruct((*local.site.coordinates, width), local.site.dtype)
            for name, local in sites.items()
        }
        return Integrand(blocks, width, *hoisted(sums, (data, params), like))

    def __call__(self, point: Point) -> PerBlock:
        """The log densities, without the padding's. NaN and +inf become −inf."""
        value = self.rest(self.known, point)
        return jnp.where(value < jnp.inf, value, -jnp.inf)

    def frozen(self) -> "Integrand":
        """The same, without derivatives."""
        return replace(self, known=jax.lax.stop_gradient(self.known))

    def point(self, z: BlockVectors, combination: Array) -> tuple[Point, PerBlock]:
        """The point at coordinates `z` and at one numbered combination of discrete values.

        The second result is the log density of the padding. An axis that a block lacks is standard
        normal, and a combination that it lacks is impossible.
        """
        blocks, point = self.blocks, {}
        for name, local in blocks.locals.items():
            shape = *local.site.coordinates, self.width
            if local.low is not None and local.counts is not None:
                values = local.low + combination // local.offset % local.counts
                point[name] = jnp.broadcast_to(values.reshape(*shape[:-1], 1), shape)
            else:
                axes = local.offset[:, None] + np.arange(local.site.dimension)
                places = (axes * blocks.count + local.block[:, None]).ravel()
                point[name] = rows(z.reshape(-1, self.width), places).reshape(shape)
        padding = jnp.zeros((blocks.count, 1))
        if np.ptp(blocks.combinations):
            padding = jnp.where(combination < blocks.combinations, 0, -jnp.inf)[:, None]
        for axis in range(blocks.dimensions.min(), blocks.dimension):
            padding += jnp.where(blocks.dimensions[:, None] <= axis, log_normal(z[axis]), 0)
        return point, padding

    def at(self, z: BlockVectors, combination: Array) -> PerBlock:
        """The log densities at `point(z, combination)`, with the padding's."""
        point, padding = self.point(z, combination)
        return self(point) + padding
