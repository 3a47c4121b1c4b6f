"""Finding a shape of data with which a NumPyro function runs.

The prior is needed before any data are, and a function may not run without them. Their shape comes
from the user's example, or else from what the function draws when it is given None, or else from
the shapes of its observed sites' distributions. Failing those, any shape that runs will do for the
prior, as long as the prior does not change with it.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import jax
import numpy as np
from jax import Array

from rocopt.models.from_numpyro.function import Function, Unreadable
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
    if _draws_its_data(outline, drawn):
        return Traced(function, outline, True, True)
    with suppress(Exception):  # it cannot take data of length 1
        if (implied := _implied_shapes(function, outline)) is not None:
            return Traced(function, trace_outline(function, implied), True, False)
    return Traced(function, outline, False, False)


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
        f"fn failed with every shape of data that was tried, the first time with {errors[0]!r}. "
        f"If the shape is the cause: {GIVE_DATA}"
    ) from errors[0]


def _trials(function: Function, drawn: Drawn) -> Iterator[DataShapes]:
    """Shapes to try, the likeliest first."""
    if all(name in drawn for name in function.observed):
        yield {name: drawn[name] for name in function.observed}
    values = list(drawn.values())[::-1]
    arrays = [item for item in function.kwargs.values() if isinstance(item, np.ndarray | Array)]
    shapes = [*(array.shape[:1] for array in arrays if array.ndim), *_TRIAL_SHAPES]
    values += [jax.ShapeDtypeStruct(shape, dtype) for dtype in (float, int) for shape in shapes]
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


def _implied_shapes(function: Function, trial: Outline) -> DataShapes | None:
    """The shapes of the observing sites, if the function's other arguments fix every axis.

    A length that is taken from the data shows as 1 when the data have length 1.
    """
    single = {name: x.update(shape=(1,)) for name, x in trial.shapes.items()}
    outline = trace_outline(function, single)
    shapes = {name: outline.sites[site].shape for name, site in outline.whole_sites().items()}
    if len(shapes) < len(single) or any(not shape or 1 in shape for shape in shapes.values()):
        return None
    return {name: single[name].update(shape=shape) for name, shape in shapes.items()}


def _draws_its_data(outline: Outline, drawn: Drawn) -> bool:
    simulated = _simulated_shapes(outline, drawn)
    return simulated is not None and all(
        getattr(outline.shapes[name], "shape", None) == value.shape
        for name, value in simulated.items()
    )
