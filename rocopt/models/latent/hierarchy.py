"""A model's local sites, and its likelihood with them integrated out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array

from rocopt.compute.axes import Keys, PerLane, PyTree
from rocopt.compute.caches import BoundedCache
from rocopt.compute.kernels import tracing
from rocopt.compute.lanes import lanes_last
from rocopt.compute.nodes import Revision
from rocopt.compute.streams import jax_keys
from rocopt.models.axes import Dataset, Datasets, DatasetShapes, LaneParams, Params
from rocopt.models.broadcasts import refuse_crossed_data
from rocopt.models.latent.blocks import Blocks
from rocopt.models.latent.dependence import Dependence, find_dependence
from rocopt.models.latent.integrand import Integrand, Point, at_point
from rocopt.models.latent.joint import Joint
from rocopt.models.latent.nesting import draw_locals, log_marginal
from rocopt.models.latent.owners import Grouped, grouped
from rocopt.models.latent.partition import TooLarge, find_blocks
from rocopt.models.latent.probes import LatentSite, Probes
from rocopt.models.latent.rules import RULES
from rocopt.models.priors import Visit

_found = BoundedCache(256)


@dataclass(frozen=True, eq=False)
class Locals:
    """Which of a joint's `sites` are not parameters. It is hashed by identity.

    Attributes:
        names: The sites that are integrated out.
        idle: Sites that depend on those or on a tested site, and that do not affect the data.
        remedy: What a user can do if they cannot be integrated.
    """

    joint: Joint
    sites: Mapping[str, LatentSite]
    names: tuple[str, ...]
    idle: tuple[str, ...]
    remedy: str

    def blocks(self, x: DatasetShapes, revision: Revision, known: Blocks | None = None) -> Blocks:
        """Their blocks for datasets like `x`. They are found once, unless they are `known`."""
        shapes, structure = jax.tree.flatten(x)
        key = self, structure, tuple(leaf.shape for leaf in shapes), revision
        return _found.get(key, lambda: known or self._find_blocks(x, revision))

    def _find_blocks(self, x: DatasetShapes, revision: Revision) -> Blocks:
        x = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), x)
        with jax.core.eval_context():  # a caller may be tracing
            probes = Probes(self.joint, self.sites, self.names, x, revision)
            with tracing():
                jax.eval_shape(self._refuse_crossed_data, x, probes.point(0))
            return required_blocks(find_dependence(probes), self.names, self.remedy)

    def _refuse_crossed_data(self, x: Dataset, values: Params) -> None:
        refuse_crossed_data(lambda x: self.joint.walk(at_point(values, {}), x).terms, x)

    def terms(self, x: Dataset, params: Params) -> PyTree:
        """The joint's terms, at a point that a trace cannot tell from any other."""
        sites = {name: self.sites[name] for name in self.names}
        point = {name: jnp.zeros(site.coordinates, site.dtype) for name, site in sites.items()}
        return self.joint.walk(at_point(params, point), x)[1:]

    def completed(self, key: Array, params: Params, point: Point | None = None) -> Params:
        """`params` with every site. Those that it lacks are at the `point`, or drawn afresh."""
        given, order = at_point(params, point or {}), list(self.sites)

        def visit(at: Visit) -> tuple[Array, None]:
            if at.name in params or at.name in (point or {}):
                return given(at)[0], None
            if at.name not in (*self.names, *self.idle):
                raise ValueError(f"The parameters lack {at.name!r}.")
            own = at.key(jax.random.fold_in(key, order.index(at.name)))
            return at.distribution.sample(own), None

        return self.joint.walk(visit).values


def required_blocks(dependence: Dependence, names: Sequence[str], remedy: str) -> Blocks:
    """The blocks of sites that have to be integrated out, or else an error with the `remedy`."""
    for name in names:
        site = dependence.probes.sites[name]
        if site.discrete and name not in dependence.probes.supports:
            raise ValueError(
                f"{name!r} is discrete, and cannot be summed out unless each of its entries lies "
                "between two fixed bounds. Cut its distribution off, as a Categorical, or sum over "
                "its values inside the likelihood."
            )
    try:
        return find_blocks(dependence, names)
    except TooLarge as error:
        raise ValueError(f"{', '.join(names)} cannot be integrated out. {error} {remedy}") from None


@dataclass(frozen=True)
class Hierarchy:
    """A model's locals, the `level` of its rule, and once it is pinned, its blocks."""

    locals: Locals
    level: int = 0
    pinned: Blocks | None = None

    def for_data(self, x: DatasetShapes, revision: Revision) -> "Hierarchy":
        """The same, with the blocks of datasets like `x`."""
        return replace(self, pinned=self.locals.blocks(x, revision))

    def finer(self) -> "Hierarchy | None":
        """The same with the next rule, if there is one. A sum is exact, and has none."""
        dimension = max(self.locals.sites[name].dimension for name in self.locals.names)
        levels = self.pinned.levels if self.pinned else len(RULES.get(dimension, ()))
        return replace(self, level=self.level + 1) if self.level + 1 < levels else None

    @property
    def workspace(self) -> int:
        """The bytes that one lane takes, mostly for a derivative by reverse mode."""
        if self.pinned is None:
            return 0
        layers = filter(None, (self.pinned, self.pinned.inner))
        kept = sum(x.nodes(self.level) * x.count * (x.dimension + 2) for x in layers)
        return 8 * (32 * self.pinned.term_count + kept)

    def summarise(self, xs: Datasets) -> Grouped:
        """A batch of datasets, each tested for the blocks of its terms."""
        xs = lanes_last(xs)
        return grouped(self.locals.joint, self._blocks(xs), xs)

    def log_densities(self, data: Grouped, params: LaneParams) -> PerLane:
        """The marginal log likelihood. It is NaN for data that tie the blocks together."""
        value = log_marginal(*self._integrand(data, params), self.level)
        return jnp.where(data.separable, value, jnp.nan)

    def draw(self, data: Grouped, params: LaneParams, keys: Keys) -> LaneParams:
        """The locals, from their posterior given each lane's dataset and global parameters."""
        point = draw_locals(*self._integrand(data, params), self.level, keys)
        values = jax.vmap(self.locals.completed, (0, -1, -1), -1)(jax_keys(keys), params, point)
        return {name: value for name, value in values.items() if name not in params}

    def _integrand(self, data: Grouped, params: LaneParams) -> tuple[Blocks, Integrand]:
        own = {name: value for name, value in params.items() if name not in self.locals.names}
        blocks = self._blocks(data.xs)
        return blocks, Integrand.innermost(self.locals.joint, blocks, data, own)

    def _blocks(self, xs: Annotated[Dataset, "with the lanes last"]) -> Blocks:
        x = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[:-1], a.dtype), xs)
        return self.pinned or self.locals.blocks(x, ())
