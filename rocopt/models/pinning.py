"""A model as its code stands now: traced, checked, and pinned to the kernels compiled from it.

A user's functions may read variables that change between one call of rocopt and the next. So every
public function starts by pinning its model. Whatever computes again later, as a study does for a
new detector, first makes sure that the model is still the one that was pinned.
"""

import copy

import jax
import jax.numpy as jnp
from jax import Array

from rocopt.compute.axes import PerRow, PyTree, RowsFirst
from rocopt.compute.kernels import kernel
from rocopt.compute.lanes import lanes_last, repeated
from rocopt.compute.programs import Program, finite
from rocopt.compute.user_code import UnsuitableCode
from rocopt.models.axes import Dataset, Datasets, DatasetShapes, Params, RowParams
from rocopt.models.base import BaseModel
from rocopt.models.identity import Part
from rocopt.models.likelihoods import log_likelihoods, summarise
from rocopt.models.simulation import draw_dataset, parameter_shapes
from rocopt.models.space import Space

PRIOR, NULL, LIKELIHOOD, SIMULATOR = "the prior", "the null", "the likelihood", "the simulator"


def model_parts(model: BaseModel) -> dict[str, Part]:
    """The functions that make up the test, without its simulator."""

    def density(h: int) -> Part:
        space = model.spaces[h]
        return Part(
            lambda x, params0, params1, key: _prior_terms(space, (params0, params1)[h]),
            lambda xs, params0, params1: _prior_values(space, (params0, params1)[h]),
            model.runs_user_code,
        )

    def likelihood(x: Dataset, params0: Params, params1: Params, key: Array) -> PyTree:
        model.check_data(x)
        params = params0, params1
        values = [model.likelihood_code(h, x, params[h]) for h in _hypotheses(model)]
        return values, dict.fromkeys(model.shared), _overrides(model, x, params)

    def log_ratio(xs: Datasets, params0: RowParams, params1: RowParams) -> PerRow:
        values = log_likelihoods(model, summarise(model, xs), lanes_last((params0, params1)))
        return finite(values[0]) - finite(values[1])

    return {
        PRIOR: density(1),
        NULL: density(0),
        LIKELIHOOD: Part(likelihood, log_ratio, model.runs_user_code),
    }


def simulator_part(model: BaseModel, only: int | None = None) -> Part:
    """Its result is a dataset from each hypothesis with a simulator of its own, or `only` one."""
    hypotheses = _hypotheses(model) if only is None else (only,)

    def simulate(x: Dataset, params0: Params, params1: Params, key: Array) -> list[Dataset]:
        return [draw_dataset(model, h, key, (params0, params1)[h]) for h in hypotheses]

    return Part(simulate, None, model.runs_user_code, reads_data=False)


def pinned(model: BaseModel, x: DatasetShapes = None) -> BaseModel:
    """A copy of the model that keeps to its code as it is now, for datasets like `x`.

    Without `x` the model must simulate, and its simulator is checked too.
    """
    if not model.runs_user_code:
        return copy.copy(model)
    model = model.refreshed()
    params = [parameter_shapes(space) for space in model.spaces]
    programs = {}
    if x is None:
        programs[SIMULATOR] = _checked_simulator(model, params)
        x = programs[SIMULATOR].output[0]
    shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), x), *params
    programs |= {name: part.program(name, shapes) for name, part in model_parts(model).items()}
    if SIMULATOR in programs and not programs[LIKELIHOOD].unkeyed_draw():
        _refuse_unkeyed_draws(programs[SIMULATOR])
    revision = tuple((name, found.digest) for name, found in programs.items())
    return model.at_revision(revision).for_data(shapes[0])


def require_unchanged(model: BaseModel, x: DatasetShapes, since: str, remedy: str) -> None:
    """Refuse to go on with a `pinned` model whose code no longer computes what it did."""
    before = dict(model.revision)
    now = dict(pinned(model, None if SIMULATOR in before else x).revision)
    if changed := [name for name in before if before[name] != now[name]]:
        raise ValueError(
            f"The model has changed since {since}: a variable that {changed[0]} reads has another "
            f"value now. Give it its old value, or {remedy}."
        )


def _hypotheses(model: BaseModel) -> tuple[int, ...]:
    return (1,) if model.one_family else (0, 1)


def _prior_terms(space: Space, params: Params) -> PyTree:
    return space.log_prior(params), {name: jnp.asarray(x) for name, x in space.fixed.items()}


@kernel
def _prior_values(space: Space, params: RowParams) -> RowsFirst:
    if not jax.tree.leaves(params):
        return ()
    return jax.vmap(lambda one: _prior_terms(space, one))(params)


def _overrides(model: BaseModel, x: Dataset, params: tuple[Params, Params]) -> list[Array]:
    """The results of the further methods that a user's subclass of a model may define."""
    if type(model).__module__.startswith("rocopt."):
        return []
    summaries = model.summarise(jax.tree.map(lambda a: a[None], x))
    values = [model.log_densities(h, summaries, repeated(params[h], 1)) for h in (0, 1)]
    return values + [getattr(model, method)(x) for method in model.statistics.values()]


def _checked_simulator(model: BaseModel, params: list[Params]) -> Program:
    """The simulator's program, if under each hypothesis it draws from its key."""
    shapes = None, params[0], params[1]
    program = simulator_part(model).program(SIMULATOR, shapes)
    for h, uses_key in zip(_hypotheses(model), program.uses_key, strict=True):
        if not uses_key:
            whose = "The simulator" if model.one_family else f"h{h}'s simulator"
            alone = simulator_part(model, h).program(SIMULATOR, shapes)
            place = alone.unkeyed_draw() or alone.last_line
            raise UnsuitableCode(
                f"{whose} ignores its key{f', at {place}' if place else ''}, so every dataset "
                "would get the same noise. Draw with that key, as in jax.random.normal(key, "
                "shape), and not with NumPy or a key of your own."
            )
    return program


def _refuse_unkeyed_draws(simulator: Program) -> None:
    """Such draws are allowed only beside a likelihood that has some too, as for a fixed design."""
    if place := simulator.unkeyed_draw():
        raise UnsuitableCode(
            f"The simulator draws random numbers without its key, at {place}, so every dataset "
            "would get the same ones. Split the key that it is given, with jax.random.split. If "
            "they are meant to be fixed, make them outside the function."
        )
