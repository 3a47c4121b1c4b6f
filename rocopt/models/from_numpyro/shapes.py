"""Finding a shape of data with which a NumPyro function runs.

The prior is needed before any data are, and a function may not run without them. Their shape comes
from the user's example, or else from what the function simulates when it is given None. Failing
those, any shape that runs will do, as long as the prior does not change with it.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import jax
import numpy as np
from jax import Array

from rocopt.models.from_numpyro.function import Data, Function, Unreadable, at_values
from rocopt.models.from_numpyro.outline import (
    DataShapes,
    Outline,
    drawn_without_data,
    trace_outline,
)
from rocopt.models.from_numpyro.tables import argument_forms

#: The sites that the function draws when it is given None, with their shapes and types.
Drawn = Mapping[str, jax.ShapeDtypeStruct]

GIVE_DATA = "Give from_numpyro one example dataset as data=, of which only the shape is used."
# A length of 1 broadcasts against any other, and 2 leaves one value after a lag.
_TRIAL_SHAPES = (8,), (1,), (2,), (), (8, 8), (1, 1)


@dataclass(frozen=True)
class Traced:
    """A function in a form that runs, and its outline.

    Attributes:
        shapes_known: Whether `outline.shapes` are those of the datasets, and not just a trial.
        draws_from_none: Whether the function draws data of those shapes when it is given None.
    """

    function: Function
    outline: Outline
    shapes_known: bool
    draws_from_none: bool


def trace_function(function: Function, example: DataShapes | None) -> Traced:
    """Trace the function with the first form of its arguments that works."""
    errors = []
    for kwargs in argument_forms(function.kwargs):
        try:
            return _trace_form(replace(function, kwargs=kwargs), example)
        except Unreadable:
            raise
        except Exception as error:
            errors.append(error)
    if missing := function.missing_arguments():
        raise ValueError(
            f"fn needs a value for {', '.join(missing)}. Put constants in kwargs, and name the "
            f"arguments that take the data in observed, which is now {list(function.observed)}."
        ) from errors[0]
    raise errors[0]


def require_same_prior(function: Function, first: Outline, second: Outline) -> None:
    """Refuse a function whose prior changes between two shapes of the data."""
    if _prior_structure(first) != _prior_structure(second) or (
        _prior_program(function, first) != _prior_program(function, second)
    ):
        raise ValueError(
            f"The latent sites of fn, or their priors, depend on the shape of the data. {GIVE_DATA}"
        )


def refuse_prior_sized_by_data(traced: Traced) -> None:
    """Try data one longer on every axis, so that the refusal need not wait for a dataset."""
    longer = jax.tree.map(
        lambda x: x.update(shape=tuple(n + 1 for n in x.shape)), dict(traced.outline.shapes)
    )
    try:
        other = trace_outline(traced.function, longer)
    except Exception:  # its other arguments fix the length
        return
    require_same_prior(traced.function, traced.outline, other)


def _trace_form(function: Function, example: DataShapes | None) -> Traced:
    drawn: Drawn = {}
    error_with_none = None
    try:
        drawn = drawn_without_data(function)
    except Exception as error:  # any fault but its need of data shows again below
        error_with_none = error

    if example is not None:
        outline = trace_outline(function, example)
        return Traced(function, outline, True, _draws_its_data(outline, drawn))

    outline = _first_that_runs(function, drawn, error_with_none)
    simulated = _simulated_shapes(outline, drawn)
    if simulated is not None and simulated != outline.shapes:
        with suppress(Exception):  # it observes something else than what it draws
            outline = trace_outline(function, simulated)
    draws = _draws_its_data(outline, drawn)
    return Traced(function, outline, draws, draws)


def _first_that_runs(
    function: Function, drawn: Drawn, error_with_none: Exception | None
) -> Outline:
    errors: list[Exception] = []
    for shapes in _trials(function, drawn):
        try:
            return trace_outline(function, shapes)
        except (Unreadable, jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            raise  # JAX cannot trace this code, whatever the shape
        except Exception as error:
            errors.append(error)
    if all(repr(error) == repr(error_with_none) for error in errors):
        raise errors[0]  # the data play no part in it
    raise ValueError(
        f"fn could not be run with data of any shape that was tried. {GIVE_DATA} The first "
        f"attempt raised {errors[0]!r}"
    ) from errors[0]


def _trials(function: Function, drawn: Drawn) -> Iterator[DataShapes]:
    """Shapes to try, the likeliest first."""
    if all(name in drawn for name in function.observed):
        yield {name: drawn[name] for name in function.observed}
    values = list(drawn.values())[::-1]
    arrays = [item for item in function.kwargs.values() if isinstance(item, np.ndarray | Array)]
    shapes = [*(array.shape[:1] for array in arrays if array.ndim), *_TRIAL_SHAPES]
    values += [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]
    for value in dict.fromkeys(values):
        yield dict.fromkeys(function.observed, value)


def _simulated_shapes(outline: Outline, drawn: Drawn) -> DataShapes | None:
    """What the observing sites draw when the function is given None, if they all do."""
    shapes = {}
    for argument in outline.shapes:
        site = outline.site_observing(argument)
        if site is None or site not in drawn:
            return None
        shapes[argument] = drawn[site]
    return shapes


def _draws_its_data(outline: Outline, drawn: Drawn) -> bool:
    simulated = _simulated_shapes(outline, drawn)
    return simulated is not None and all(
        getattr(outline.shapes[name], "shape", None) == value.shape
        for name, value in simulated.items()
    )


def _prior_structure(outline: Outline) -> tuple[object, ...]:
    latents = [
        (name, outline.sites[name], outline.density_inputs[name]) for name in outline.latents
    ]
    return latents, outline.ancestors(outline.likelihood_sites)


def _prior_program(function: Function, outline: Outline) -> str:
    """The compiler's input for the latent sites' densities, with all their constants."""

    def log_probs(values: Mapping[str, Array], data: Data) -> Mapping[str, Array]:
        latents = outline.latents
        return function.run(data, jax.random.key(0), at_values(values), latents, latents).log_probs

    values = {name: outline.sites[name].value for name in outline.latents}
    return jax.jit(log_probs).lower(values, dict(outline.shapes)).as_text()
