"""A joint density's terms at a few fixed points, from which its structure is read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to

from rocopt.compute.kernels import kernel, to_host, tracing
from rocopt.compute.namespaces import AnyArray
from rocopt.compute.nodes import Node, Revision
from rocopt.models.axes import Dataset, DatasetShapes
from rocopt.models.latent.coordinates import coordinate_shape, placeholder, standardised, unit_shape
from rocopt.models.latent.joint import Joint
from rocopt.models.priors import Visit, base_support, is_circular, is_proper, unwrapped
from rocopt.models.sites import bijection

#: Every latent site's value by name, with any points on a first axis.
Values = Mapping[str, AnyArray]
#: How many points there are. Every third is spread like the prior, and the others lie near the
#: middle of each support, where a vague prior cannot make the terms overflow or saturate.
POINTS = 16
_CHUNK = 32
_HEAVY_TAILED = dist.StudentT, dist.Cauchy


@dataclass(frozen=True)
class LatentSite:
    """What the shapes and types of a latent site show.

    Attributes:
        units: The shape of the array of its units.
        coordinates: That of its coordinates. A discrete site's are its values.
    """

    shape: tuple[int, ...]
    units: tuple[int, ...]
    coordinates: tuple[int, ...]
    discrete: bool
    proper: bool
    circular: bool
    real: bool
    heavy_tailed: bool

    @property
    def count(self) -> int:
        """The number of units."""
        return math.prod(self.units)

    @property
    def dtype(self) -> type:
        """That of its coordinates."""
        return int if self.discrete else float

    @property
    def dimension(self) -> int:
        """The continuous coordinates of one unit."""
        return 0 if self.discrete else math.prod(self.coordinates) // self.count


def latent_sites(joint: Joint) -> dict[str, LatentSite]:
    """Every latent site of the joint, in the order of its walk."""
    traits: dict[str, tuple[bool, ...]] = {}

    def visit(at: Visit) -> tuple[Array, tuple[Array, Array]]:
        site, support = at.distribution, base_support(at.distribution)
        discrete, real = support.is_discrete, support is constraints.real
        proper, heavy = is_proper(unwrapped(site)), isinstance(unwrapped(site), _HEAVY_TAILED)
        traits[at.name] = discrete, proper, is_circular(site), real, heavy
        coordinates = site.shape() if discrete else bijection(at).inverse_shape(site.shape())
        return placeholder(site), (jnp.zeros(unit_shape(site)), jnp.zeros(coordinates))

    with tracing():
        values, notes, _ = jax.eval_shape(lambda: joint.walk(visit))
    return {
        name: LatentSite(values[name].shape, *(x.shape for x in notes[name]), *traits[name])
        for name in traits
    }


def _bounds(at: Visit) -> tuple[Array, Array] | None:
    """The least and the greatest value of each unit of a discrete site, if it has both."""
    support, shape = unwrapped(at.distribution).support, at.distribution.shape()
    if isinstance(support, type(constraints.boolean)):
        return jnp.zeros(shape, int), jnp.ones(shape, int)
    if not isinstance(support, constraints.integer_interval):
        return None
    low, high = (jnp.asarray(x).astype(int) for x in (support.lower_bound, support.upper_bound))
    return jnp.broadcast_to(low, shape), jnp.broadcast_to(high, shape)


class _Held(Node):
    """A joint, as an argument that tells a kernel that it runs a user's code."""

    static = ("joint", "scored")
    runs_user_code = True

    def __init__(self, joint: Joint, scored: tuple[str, ...]) -> None:
        self.joint, self.scored = joint, scored


class Probes:
    """The points, and the terms there for datasets like `x`.

    The terms are one for each unit of the `scored` sites, in order, and then the likelihood's.
    """

    def __init__(
        self,
        joint: Joint,
        sites: Mapping[str, LatentSite],
        scored: tuple[str, ...],
        x: DatasetShapes,
        revision: Revision = (),
    ) -> None:
        self.sites, self.scored, self.x = sites, scored, x
        ends = np.cumsum([0] + [sites[name].count for name in scored])
        #: The place of each scored site's units, among the units and among the terms.
        self.spans = {name: slice(*ends[i : i + 2]) for i, name in enumerate(scored)}
        self._held = _Held(joint, scored).at_revision(revision)
        random = np.random.default_rng(0)
        uniforms = {name: random.random((POINTS, *x.coordinates)) for name, x in sites.items()}
        self.points, bounds = to_host(_points(self._held, uniforms))
        #: Each discrete unit's least value and its number of values, where those never change.
        self.supports = {
            name: (low[0].ravel(), (high - low + 1)[0].ravel())
            for name, (low, high) in bounds.items()
            if (low == low[0]).all() and (high == high[0]).all()
        }
        self.points = {**self.points, **self._in_step()}

    def _in_step(self) -> Values:
        """Discrete sites at points that run through their combinations, with all units alike.

        A switch that is off hides what it switches, and chance alone might leave it always off.
        """
        stride, points, alike = 1, {}, np.arange(POINTS - 4)
        for name, (low, counts) in self.supports.items():
            levels = int(min(counts.max(), len(alike) if len(self.supports) == 1 else 3))
            share = (alike // stride % levels) / max(levels - 1, 1)
            points[name] = self.points[name].copy()
            values = low + np.rint(share[:, None] * (counts - 1))
            points[name][alike] = values.reshape(-1, *self.sites[name].shape)
            stride = stride * levels if stride * levels < len(alike) else 1
        return points

    def point(self, number: int) -> Values:
        """One of the points."""
        return {name: values[number % POINTS] for name, values in self.points.items()}

    def terms(self, x: Dataset, points: Values) -> Annotated[np.ndarray, "points terms"]:
        """The terms at any number of points."""
        count, found = len(next(iter(points.values()))), []
        for first in range(0, count, _CHUNK):
            rows = np.minimum(np.arange(first, first + _CHUNK), count - 1)
            chunk = {name: values[rows] for name, values in points.items()}
            priors, likelihood = to_host(_terms(self._held, x, chunk))
            found.append(np.concatenate([*priors, *likelihood], 1))
        self.term_sizes = [terms.shape[1] for terms in likelihood]
        return np.concatenate(found)[:count]

    @cached_property
    def datasets(self) -> list[Dataset]:
        """Synthetic data. The first has the most finite terms.

        The last few each hold a spread of whole numbers in one array, in case that is an index.
        """
        shapes, structure = jax.tree.flatten(self.x)
        random = np.random.default_rng(0)
        fractions = [random.uniform(0.2, 0.8, x.shape) for x in shapes]
        choices = [fractions, *([np.full(x.shape, value) for x in shapes] for value in (1, 0))]

        def dataset(arrays: list[np.ndarray]) -> Dataset:
            pairs = zip(arrays, shapes, strict=True)
            return jax.tree.unflatten(structure, [np.asarray(a).astype(x.dtype) for a, x in pairs])

        def impossible(arrays: list[np.ndarray]) -> int:
            return int((~np.isfinite(self.terms(dataset(arrays), self.points)).any(0)).sum())

        if min(map(impossible, choices)):  # only now, since a sampler is slow to compile
            simulated = jax.tree.leaves(to_host(_simulated(self._held, self.point(0))))
            if [x.shape for x in simulated] == [x.shape for x in shapes]:
                choices.append(list(map(np.nan_to_num, simulated)))
        choices.sort(key=impossible)
        longest = max(max(self.sites[name].units, default=1) for name in self.scored)
        for i, x in enumerate(shapes):
            spread = (np.indices(x.shape).sum(0) % longest).reshape(x.shape)
            choices.append([*choices[0][:i], spread, *choices[0][i + 1 :]])
        datasets = list(map(dataset, choices))
        distinct = {b"".join(a.tobytes() for a in jax.tree.leaves(x)): x for x in datasets}
        return list(distinct.values())


@kernel
def _points(held: _Held, uniforms: Values) -> tuple[Values, dict[str, tuple[Array, Array]]]:
    """The points, and the bounds of the finite sites there."""

    def point(job: tuple[Array, Values]) -> tuple[Values, dict[str, tuple[Array, Array]]]:
        number, uniforms = job

        def visit(at: Visit) -> tuple[Array, tuple[Array, Array] | None]:
            site, shares = at.distribution, at.part(uniforms[at.name])
            if site.support.is_discrete:
                if (bounds := _bounds(at)) is None:
                    return placeholder(site), None
                return bounds[0] + (shares * (bounds[1] - bounds[0] + 1)).astype(int), bounds
            eps = 2 * shares - 1
            central = biject_to(unwrapped(site).support)(eps)
            if not is_proper(unwrapped(site)):
                return central, None
            return jnp.where(number % 3 == 2, standardised(site, eps)[0], central), None

        values, notes, _ = held.joint.walk(visit)
        return values, {name: note for name, note in notes.items() if note is not None}

    return jax.lax.map(point, (jnp.arange(POINTS), uniforms))


@kernel
def _simulated(held: _Held, values: Values) -> Dataset:
    data = held.joint.simulate(jax.random.key(0), values)
    return jax.tree.map(jnp.asarray, data, is_leaf=lambda part: isinstance(part, list))


@kernel
def _terms(held: _Held, x: Dataset, points: Values) -> tuple[list[Array], list[Array]]:
    def at_point(values: Values) -> tuple[list[Array], list[Array]]:
        def visit(at: Visit) -> tuple[Array, Array | None]:
            value, site = at.part(values[at.name]), at.distribution
            if at.name not in held.scored:
                return value, None
            term = jnp.broadcast_to(unwrapped(site).log_prob(value), unit_shape(site))
            if not site.support.is_discrete:  # a parent may move its support, and not its density
                middle = standardised(site, jnp.zeros(coordinate_shape(site)))[0]
                term += middle.reshape(*term.shape, -1).sum(-1)
            return value, term

        _, notes, terms = held.joint.walk(visit, x)
        return [notes[name].ravel() for name in held.scored], [term.ravel() for term in terms]

    return jax.lax.map(at_point, points)
