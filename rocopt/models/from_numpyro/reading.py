"""A NumPyro function as a prior and a likelihood."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.axes import PyTree
from rocopt.compute.kernels import tracing
from rocopt.compute.programs import Digest
from rocopt.compute.purity import pure_program
from rocopt.models.axes import Dataset, Params, ParamsLike
from rocopt.models.datasets import as_arrays, take
from rocopt.models.from_numpyro.function import Data, Function, Run, at_values
from rocopt.models.from_numpyro.latents import Parameters, choose_parameters, require_same_prior
from rocopt.models.from_numpyro.outline import DataShapes, Outline, stand_in, trace_outline
from rocopt.models.from_numpyro.shapes import Traced, trace_function
from rocopt.models.latent.coordinates import placeholder
from rocopt.models.priors import Prior, Visit, Visited, Visitor, sum_all


@dataclass(frozen=True, eq=False)
class Source:
    """The arguments of `Model.from_numpyro`, apart from the null.

    Attributes:
        by_name: Whether a dataset is a dict by the names in `observed`, or the one array.
        example: The shapes of the example dataset, if there is one.
    """

    function: Function
    by_name: bool
    fixed: tuple[str, ...]
    example: DataShapes | None

    def unpack(self, x: Dataset, argument: str = "The data") -> Data:
        """A dataset by the names in `observed`."""
        names = self.function.observed
        if not self.by_name:
            return {names[0]: x}
        if not isinstance(x, Mapping) or set(x) != set(names):
            found = f"the keys {list(x)}" if isinstance(x, Mapping) else "no keys"
            raise ValueError(f"{argument} must be a dict with the keys {list(names)}; got {found}.")
        return dict(x)

    def pack(self, data: Data) -> Dataset:
        """The inverse of `unpack`."""
        return dict(data) if self.by_name else data[self.function.observed[0]]


def source_of(
    fn: object,
    observed: str | Sequence[str],
    kwargs: Mapping[str, object] | None,
    fixed: str | Sequence[str],
    data: Dataset | None,
) -> Source:
    """Check the user's arguments."""
    if not callable(fn):
        raise TypeError(f"fn must be a function with NumPyro sample sites, got {fn!r}.")
    if not isinstance(kwargs, Mapping | None):
        raise TypeError(f"kwargs must be a dict of fn's arguments, got {type(kwargs).__name__}.")
    function = Function(fn, dict(kwargs or {}), site_names(observed, "observed"))
    if not function.observed:
        raise ValueError("observed must name at least one site.")
    for name in function.observed:
        if name in function.kwargs:
            raise ValueError(f"kwargs must not hold the data, {name!r}: pass them to detect.")
    source = Source(function, not isinstance(observed, str), site_names(fixed, "fixed"), None)
    if data is None:
        return source
    example = take(jax.tree.map(lambda x: x[None], as_arrays(data, "data")), 0)
    shapes = _shapes(source.unpack(example, "data"))
    return Source(function, source.by_name, source.fixed, shapes)


@dataclass(frozen=True, eq=False)
class Reading:
    """What tracing has shown of a function. It is hashed by identity, to select compiled code."""

    source: Source
    traced: Traced
    parameters: Parameters
    _other_outlines: dict[str, Outline] = field(default_factory=dict)

    @property
    def outline(self) -> Outline:
        return self.traced.outline

    def log_likelihood(self, x: Dataset, eta: Params) -> Array:
        """The sum over every site that is not latent, factors included."""
        terms = [jnp.sum(terms) for terms in self.scored(x, at_values(eta)).log_probs.values()]
        return sum(terms[1:], terms[0])

    def scored(self, x: Dataset, visit: Visitor) -> Run:
        """A run on a dataset, with the log densities of those sites."""
        data = jax.tree.map(jnp.asarray, self.source.unpack(x), is_leaf=_is_list)
        latents, scored = self.parameters.latents, self._outline_for(_shapes(data)).likelihood_sites
        return self.traced.function.run(data, jax.random.key(0), visit, latents, scored)

    def digest(self) -> Digest:
        """What the function computes now, which a variable that it reads may have changed."""
        latents = self.parameters.latents
        scored = [*latents, *self.outline.likelihood_sites]

        def densities(values: Mapping[str, Array], data: Data) -> PyTree:
            run = self.traced.function.run(
                data, jax.random.key(0), at_values(values), latents, scored
            )
            return run.log_probs, dict.fromkeys(run.sites)

        values = {name: self.outline.sites[name].value for name in latents}
        return pure_program("fn", densities, values, dict(self.outline.shapes)).digest

    def check_null(self, null: ParamsLike) -> None:
        """Refuse a null on a site that is computed from others."""
        for name in self.outline.deterministic:
            if isinstance(null, Mapping) and name in null:
                raise ValueError(
                    f"null names {name!r}, which is computed from other sites. If handlers.reparam "
                    "made it so, leave it out of that handler's config. The sites that can be "
                    f"tested are {list(self.parameters.latents)}."
                )

    def hyperparameters_among(
        self, tested: Collection[str], integrated: Collection[str] = ()
    ) -> tuple[str, ...]:
        """The tested sites on which the prior of an untested, influential parameter depends."""
        untested = self.parameters.influential.difference(tested, integrated)
        parents = {p for name in untested for p in self.outline.density_inputs[name].latents}
        return tuple(name for name in self.parameters.latents if name in tested and name in parents)

    def improper_through(self, tested: Collection[str]) -> list[str]:
        """The improper sites whose integrals a tested site can change."""
        return [name for name, inputs in self.parameters.improper.items() if inputs & set(tested)]

    def depends_on(self, name: str, tested: Collection[str]) -> bool:
        """Whether a site's density depends on a tested site, however indirectly."""
        return not self.outline.ancestors([name]).isdisjoint(tested)

    def _outline_for(self, shapes: DataShapes) -> Outline:
        """The outline for data of these shapes.

        If the model knows its data's shapes, any others are refused. If not, each new set of
        shapes is traced, checked and cached.
        """
        if self.traced.shapes_known:
            found, wanted = (self._shown(tree) for tree in (shapes, self.outline.shapes))
            if found != wanted:
                origin = "data= has" if self.source.example else "the model's datasets have"
                raise ValueError(
                    f"The data have shape {found}, but {origin} shape {wanted}. Put the observed "
                    "site in a numpyro.plate of the data's size, or build the model with these "
                    "data as data=, or reshape them."
                )
            return self.outline
        if repr(shapes) not in self._other_outlines:
            outline = trace_outline(self.traced.function, shapes)
            _refuse_repeated_data(outline)
            _refuse_random_density(outline)
            require_same_prior(self.traced.function, self.outline.shapes, shapes)
            self._other_outlines[repr(shapes)] = outline
        return self._other_outlines[repr(shapes)]

    def _shown(self, shapes: DataShapes) -> Dataset:
        return jax.tree.map(lambda x: x.shape, self.source.pack(shapes))


class NumPyroPrior(Prior):
    """The joint prior of a NumPyro function's latent sites, without the `local` ones."""

    static = ("reading", "local")
    runs_user_code = True

    def __init__(self, reading: Reading, local: tuple[str, ...] = ()) -> None:
        self.reading, self.local = reading, local

    def walk(self, visit: Visitor, scored: Collection[str] = ()) -> dict[str, Visited]:
        function, latents = self.reading.traced.function, self.reading.parameters.latents
        data = stand_in(self.reading.outline.shapes)

        def visit_global(at: Visit) -> tuple[Array, PyTree]:
            if at.name in self.local:
                return placeholder(at.distribution), None
            value, note = visit(at)
            # NumPyro would refuse a constant 0 as a local site's scale, but not a traced one.
            return jnp.multiply(value, 1), note

        own = visit_global if self.local else visit
        run = function.run(data, jax.random.key(0), own, latents, scored)
        log_densities = {name: sum_all(run.log_probs[name]) for name in scored}
        names = (name for name in latents if name not in self.local)
        return {name: Visited(*run.visited(name), log_densities.get(name)) for name in names}

    def is_proper(self, at: Visit) -> bool:
        return at.name not in self.reading.parameters.improper

    def padding(self, name: str) -> np.ndarray | None:
        return self.reading.parameters.padding.get(name)


def read(source: Source) -> Reading:
    """Trace the function, and refuse it if it has no prior and likelihood that a test can use."""
    with tracing():
        traced = trace_function(source.function, source.example)
        _refuse_ignored_data(traced)
        _refuse_circular_reparam(traced.outline)
        if traced.shapes_known:
            _refuse_repeated_data(traced.outline)
        else:
            _refuse_prior_sized_by_data(traced)
    _refuse_random_density(traced.outline)
    return Reading(source, traced, choose_parameters(traced))


def _refuse_ignored_data(traced: Traced) -> None:
    outline = traced.outline
    used = {name for inputs in outline.density_inputs.values() for name in inputs.data}
    for name in traced.function.observed:
        if name in outline.latents or (name in outline.sites and name not in used):
            raise ValueError(f"The site {name!r} ignores the data. Give it obs={name}.")
        if name not in used:
            raise ValueError(
                f"observed={name!r} must name a sample site, or an argument of fn that a site "
                f"observes, but the sites are {list(outline.sites)}. Write "
                f"numpyro.sample({name!r}, ..., obs={name})."
            )


def _refuse_repeated_data(outline: Outline) -> None:
    for name, inputs in outline.value_inputs.items():
        if inputs.data and outline.sites[name].repeats:
            raise ValueError(
                f"The site {name!r} observes values of shape {outline.sites[name].value.shape}, "
                "which broadcast against its distribution, so that each counts more than once. "
                "Give the data the site's shape, or if that is meant, broadcast them in fn."
            )


def _refuse_prior_sized_by_data(traced: Traced) -> None:
    """Try data one longer on every axis, so that the refusal need not wait for a dataset."""
    shapes = traced.outline.shapes
    longer = {name: x.update(shape=tuple(n + 1 for n in x.shape)) for name, x in shapes.items()}
    try:
        trace_outline(traced.function, longer)
    except Exception:  # its other arguments fix the length
        return
    require_same_prior(traced.function, shapes, longer)


def _refuse_random_density(outline: Outline) -> None:
    for name, inputs in outline.density_inputs.items():
        if inputs.random:
            raise ValueError(
                f"The density of {name!r} depends on random numbers that are not a latent site. "
                "They come from a site hidden by handlers.block, a param with a random initial "
                "value, numpyro.prng_key, or a subsampled plate inside scan or cond. Make them a "
                "visible sample site, or a constant."
            )


def _refuse_circular_reparam(outline: Outline) -> None:
    for name in outline.deterministic:
        if f"{name}_unwrapped" in outline.latents and f"{name}_factor" in outline.sites:
            raise ValueError(
                f"CircularReparam repeats the prior of {name!r} along the whole line, where it has "
                "no finite integral. Leave it out: rocopt's chains wrap angles round themselves."
            )


def site_names(given: str | Sequence[str], argument: str) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    names = (given,) if isinstance(given, str) else given
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must be a site's name or a tuple of names, got {given!r}.")
    if len(set(names)) < len(names):
        raise ValueError(f"{argument} names a site twice: {given!r}.")
    return tuple(names)


def _shapes(data: Data) -> DataShapes:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), dict(data))


def _is_list(item: object) -> bool:
    return isinstance(item, list)
