"""A NumPyro function's sites, and what each depends on, found by tracing it without computing."""

import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from rocopt.compute.axes import PyTree
from rocopt.models.axes import DatasetShapes
from rocopt.models.from_numpyro.function import (
    Data,
    Function,
    Latents,
    Message,
    Unreadable,
)
from rocopt.models.from_numpyro.weights import is_scaled, masked_out, masks_of
from rocopt.models.priors import Visit, is_proper, unwrapped

#: The shapes and types of a dataset, by the names in `observed`.
DataShapes = Mapping[str, DatasetShapes]
_CENSORED = (
    dist.LeftCensoredDistribution,
    dist.RightCensoredDistribution,
    dist.IntervalCensoredDistribution,
)


@dataclass(frozen=True)
class SampleSite:
    """What can be said of a sample site without computing anything.

    Attributes:
        role: A factor counts as observed. A substituted site was given its value by a handler.
        value: The shape and type of its value, over all the steps of a scan.
        shape: That of its distribution, which an observed value may only broadcast to.
        steps: For a latent site in a scan, the scan's length.
        masked_whole: Whether its mask is a plain False, as for an improper prior.
        can_be_drawn: For a latent site, whether its distribution is proper under any mask.
    """

    role: Literal["latent", "observed", "substituted"]
    value: jax.ShapeDtypeStruct
    shape: tuple[int, ...]
    steps: int | None
    masked: bool
    masked_whole: bool
    scaled: bool
    discrete: bool
    can_be_drawn: bool
    censored: bool

    @property
    def repeats(self) -> bool:
        """Whether broadcasting makes its density count some of its values more than once."""
        return self.value.size < math.prod(self.shape)


class Inputs(NamedTuple):
    """What an array is computed from."""

    latents: frozenset[str]
    data: frozenset[str]
    random: bool


@dataclass(frozen=True, eq=False)
class Outline:
    """The function's structure, for data of one shape.

    Attributes:
        sites: The sample sites, in the order in which they run.
        deterministic: The names of the deterministic sites.
        density_inputs: What each site's density, and a latent site's support, are computed from.
        value_inputs: What each observed site's value is computed from.
        mask_inputs: What the mask of each masked latent site is computed from.
        support_inputs: What the support of each masked latent site is computed from.
    """

    shapes: DataShapes
    sites: Mapping[str, SampleSite]
    deterministic: frozenset[str]
    density_inputs: Mapping[str, Inputs]
    value_inputs: Mapping[str, Inputs]
    mask_inputs: Mapping[str, Inputs]
    support_inputs: Mapping[str, Inputs]

    @property
    def latents(self) -> Latents:
        return _latents(self.sites)

    @property
    def likelihood_sites(self) -> list[str]:
        """Every sample site that is not latent."""
        return [name for name, site in self.sites.items() if site.role != "latent"]

    def ancestors(self, names: Collection[str]) -> set[str]:
        """The latent sites that the densities of these depend on, directly or through others."""
        found: set[str] = set()
        waiting = list(names)
        while waiting:
            name = waiting.pop()
            parents = self.density_inputs[name].latents - found - {name}
            found |= parents
            waiting += parents
        return found

    def site_observing(self, argument: str) -> str | None:
        """The site of that name, or else the only one whose value comes from this argument."""
        if argument in self.value_inputs:
            return argument
        sites = [name for name, inputs in self.value_inputs.items() if argument in inputs.data]
        return sites[0] if len(sites) == 1 else None

    def whole_sites(self) -> dict[str, str]:
        """For each part of the data that has one, the site that observes all of it and no more."""
        found: dict[str, str] = {}
        for argument, shape in self.shapes.items():
            name = self.site_observing(argument)
            if name is None or not isinstance(shape, jax.ShapeDtypeStruct):
                continue
            if self.sites[name].value.size == shape.size and name not in found.values():
                found[argument] = name
        return found


def trace_outline(function: Function, shapes: DataShapes) -> Outline:
    """Trace the function with data of these shapes."""
    sites, deterministic = _list_sites(function, shapes)
    latents = _latents(sites)
    observed = [name for name, site in sites.items() if site.role == "observed"]
    masked = [name for name in latents if sites[name].masked]

    def arrays(values: Mapping[str, Array], data: Data, key: Array) -> list[dict[str, PyTree]]:
        def visit(at: Visit) -> tuple[Array, Array]:
            value = at.part(values[at.name])
            return value, at.distribution.support(value)

        run = function.run(data, key, visit, latents, scored=sites)
        supports = {name: run.visited(name)[1] for name in latents}
        return [
            {name: (run.log_probs[name], supports.get(name)) for name in sites},
            {name: run.sites[name]["value"] for name in observed},
            {name: masked_out(run, name) for name in masked},
            {name: supports[name] for name in masked},
        ]

    values = {name: sites[name].value for name in latents}
    return Outline(shapes, sites, deterministic, *trace_inputs(arrays, values, shapes))


def drawn_without_data(function: Function) -> dict[str, jax.ShapeDtypeStruct]:
    """The shapes and types of the sites that the function draws when it is given None, in order."""

    def visit(at: Visit) -> tuple[Array, Array | None]:
        if not is_proper(unwrapped(at.distribution)):
            return _any_value(at), None
        value = jnp.asarray(at.distribution.sample(jax.random.key(0)))
        return value, value

    def draws() -> OrderedDict[str, Array | None]:
        run = function.run(dict.fromkeys(function.observed), jax.random.key(0), visit, latents=None)
        return OrderedDict(
            (name, run.visited(name)[1]) for name in run.sites if run.was_visited(name)
        )

    drawn = jax.eval_shape(draws).items()
    return {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in drawn if x is not None}


def trace_inputs(
    arrays: Callable[[Mapping[str, Array], Data, Array], list[dict[str, PyTree]]],
    values: Mapping[str, jax.ShapeDtypeStruct],
    shapes: DataShapes,
) -> list[dict[str, Inputs]]:
    """What each named result of `arrays(values, data, key)` is computed from.

    An input counts if JAX's dead-code elimination keeps it. Unlike `numpyro.ops.provenance`, that
    tells the separate results of one `scan` apart.
    """
    arguments = dict(values), dict(shapes), jax.eval_shape(jax.random.key, 0)
    program, results = jax.make_jaxpr(arrays, return_shape=True)(*arguments)
    input_paths = [path for path, _ in jax.tree.leaves_with_path(arguments)]
    result_names = [(path[0].idx, path[1].key) for path, _ in jax.tree.leaves_with_path(results)]

    def inputs_of(group: int, name: str) -> Inputs:
        _, needed = dce_jaxpr(program.jaxpr, [result == (group, name) for result in result_names])
        paths = [path for path, kept in zip(input_paths, needed, strict=True) if kept]
        return Inputs(
            latents=frozenset(path[1].key for path in paths if path[0].idx == 0),
            data=frozenset(path[1].key for path in paths if path[0].idx == 1),
            random=any(path[0].idx == 2 for path in paths),
        )

    return [{name: inputs_of(i, name) for name in group} for i, group in enumerate(results)]


def stand_in(shapes: DataShapes) -> Data:
    """Data for a run whose results do not depend on them."""
    return jax.tree.map(
        lambda x: jnp.ones(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)), dict(shapes)
    )


def _latents(sites: Mapping[str, SampleSite]) -> Latents:
    return {name: site.steps for name, site in sites.items() if site.role == "latent"}


def _list_sites(
    function: Function, shapes: DataShapes
) -> tuple[dict[str, SampleSite], frozenset[str]]:
    """The sample sites, and the names of the deterministic ones."""
    step_dims: dict[str, int] = {}
    improper, sites, deterministic = set(), {}, set()

    def visit(at: Visit) -> tuple[Array, None]:
        if isinstance(unwrapped(at.distribution), dist.Delta):
            raise Unreadable(f"The latent site {at.name!r} is a Delta. Use numpyro.deterministic.")
        if not is_proper(unwrapped(at.distribution)):
            improper.add(at.name)
        step_dims[at.name] = len(at.distribution.shape())
        return _any_value(at), None

    def describe(site: Message, latent: bool) -> SampleSite:
        name, distribution, value = site["name"], site["fn"], jnp.asarray(site["value"])
        masks = [mask for mask, _ in masks_of(distribution)]
        return SampleSite(
            role="latent" if latent else "observed" if site["is_observed"] else "substituted",
            value=jax.ShapeDtypeStruct(value.shape, value.dtype),
            shape=tuple(distribution.shape()),
            steps=_steps(name, value.shape, step_dims) if latent else None,
            masked=bool(masks),
            masked_whole=any(mask is False for mask in masks),
            scaled=is_scaled(site),
            discrete=latent and distribution.support.is_discrete,
            can_be_drawn=name not in improper,
            censored=isinstance(unwrapped(distribution), _CENSORED),
        )

    def record(data: Data) -> None:
        run = function.run(data, jax.random.key(0), visit, latents=None)
        for name, site in run.sites.items():
            if site["type"] == "deterministic":
                deterministic.add(name)
            elif site["type"] == "sample":
                sites[name] = describe(site, run.was_visited(name))

    jax.eval_shape(record, dict(shapes))
    return sites, frozenset(deterministic)


def _any_value(at: Visit) -> Array:
    return jnp.zeros(at.distribution.shape(), int if at.distribution.support.is_discrete else float)


def _steps(name: str, shape: tuple[int, ...], step_dims: Mapping[str, int]) -> int | None:
    """The length of the scan around a latent site of this shape, or None if there is none."""
    if name not in step_dims:
        raise Unreadable(
            f"NumPyro cannot give a value to {name!r}, because a handler renames it from outside "
            "its scan or cond. Move handlers.scope inside the function that scan or cond calls."
        )
    scans = len(shape) - step_dims[name]
    if scans > 1:
        raise Unreadable(
            f"NumPyro cannot give a value to {name!r}, because it is inside nested scans. Use one "
            "scan with a plate inside it, or draw the site before the scans and pass it in."
        )
    return shape[0] if scans else None
