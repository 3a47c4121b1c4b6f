"""The pilot that a job gets: an audit where the truth can be known, and otherwise a comparison."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from rocopt.compute.caches import BoundedCache
from rocopt.compute.cost import operations
from rocopt.compute.kernels import tracing
from rocopt.compute.platform import current_device
from rocopt.inference.analysis import BASIC_POWERS
from rocopt.inference.engines.choice import SCAN, Choice
from rocopt.inference.engines.interface import Quadrature
from rocopt.inference.engines.scanning import model_key
from rocopt.inference.options import Stages
from rocopt.inference.pilots.by_comparison import compared_choice
from rocopt.inference.pilots.by_simulation import (
    audited_choice,
    maximum_engines,
    warn_of_missed_mass,
)
from rocopt.inference.pilots.trials import Batch, Pilot
from rocopt.inference.results import RATIO
from rocopt.models import BaseModel
from rocopt.models.axes import Datasets, DatasetShapes
from rocopt.models.datasets import take
from rocopt.models.pinning import pinned
from rocopt.models.simulation import Truths, dataset_shapes, parameter_shapes, truths_of

#: The most datasets of a comparison, and those of the check of the maxima under each hypothesis.
_COMPARED, _CLIMBED = 32, 120
#: Those of a comparison, times the operations in the likelihood.
_COMPARISON_BUDGET = 1e5
_WIDEST = 256

# A pilot of simulated data gives the same answer each time, so it runs once in a process.
_known = BoundedCache(256)


def for_study(
    model: BaseModel,
    simulator: BaseModel,
    truths: Sequence[Truths],
    stages: Stages,
    width: int,
) -> Stages:
    """The `stages` with their engines chosen, for datasets that are drawn at each of `truths`.

    A choice that they already hold is kept.
    """
    options = stages.options
    if not _needs_pilot(model, stages):
        return stages
    x = dataset_shapes(simulator)
    inputs = model_key((model, simulator, truths)), options.evaluations, current_device()
    pilot = partial(_pilot, model, x, stages, width)

    def batches(count: int) -> list[Batch]:
        trial = pilot()
        return [b for h in (0, 1) for b in trial.simulated(simulator, truths[-1], h, count)]

    def compared() -> Choice:
        count = _compared(pilot())
        return compared_choice(pilot(), batches(count // 2), count, whole=False)

    def choose() -> Choice:
        if simulator is not model or any(space.improper for space in model.spaces):
            return compared() if options.engine in (None, SCAN) else Choice()
        audited = audited_choice(pilot(), [truths_of(model, None, None), *truths], options.engine)
        # One fit may span modes between which NUTS would not cross, and the audit would pass it.
        by_nuts = options.sampler == "nuts" and options.engine is None
        return audited.at_least(compared()) if by_nuts else audited

    choice = options.choice or _known.get((*inputs, options.engine, options.sampler), choose)
    if options.choice is None:
        warn_of_missed_mass(choice)
    if stages.maximum and choice.maximum is None and options.engine is None:
        climbed = partial(_known.get, (*inputs, choice))
        choice = replace(
            choice, maximum=climbed(lambda: maximum_engines(pilot(), batches(_CLIMBED), choice))
        )
    return replace(stages, options=replace(options, choice=choice))


def for_data(model: BaseModel, xs: Datasets, count: int, stages: Stages, width: int) -> Stages:
    """The `stages` with their engines chosen, for the user's `count` datasets."""
    options, x = stages.options, take(xs, 0)
    x = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), x)
    if not _needs_pilot(model, stages) or options.engine not in (None, SCAN):
        return stages
    pilot = _pilot(model, x, stages, width)
    most = _compared(pilot)
    if count > most and _known.get((model_key(model), repr(x)), partial(_simulates, model, x)):
        fresh = replace(stages, options=replace(options, choice=None))
        truths = [truths_of(model, None, None)]
        choice = for_study(model, model, truths, fresh, width).options.choice
    else:
        rows = np.linspace(0, count - 1, min(count, most)).round().astype(int)
        copies = min(options.pooled, pilot.width, most) if count == 1 else 1
        batches = list(pilot.given(xs, rows.repeat(copies)))
        choice = compared_choice(pilot, batches, len(rows), whole=count <= most)
    assert choice is not None
    return replace(
        stages, options=replace(options, choice=choice.at_least(options.choice or choice))
    )


def _needs_pilot(model: BaseModel, stages: Stages) -> bool:
    """The models that come with rocopt are known to suit their engines."""
    return model.runs_user_code and not model.guided and bool(set(stages.names) - {RATIO})


def _compared(pilot: Pilot) -> int:
    """How many datasets a comparison can afford."""
    return int(np.clip(_COMPARISON_BUDGET / pilot.cost, 2, _COMPARED))


def _simulates(model: BaseModel, x: DatasetShapes) -> bool:
    """Whether the model can draw datasets like `x` from its priors."""
    if model.can_simulate and not any(space.improper for space in model.spaces):
        with suppress(ValueError, TypeError):  # these data do not need its simulator to be sound
            drawn = dataset_shapes(pinned(model))
            return jax.tree.map(np.shape, drawn) == jax.tree.map(np.shape, x)
    return False


def _pilot(model: BaseModel, x: DatasetShapes, stages: Stages, width: int) -> Pilot:
    def cost() -> float:
        with tracing():
            program = jax.make_jaxpr(partial(model.log_density, 1))(
                x, parameter_shapes(model.spaces[1])
            )
        return max(operations(program), 100.0)

    options = stages.options
    asked = Quadrature(options.evaluations, stages.powers or BASIC_POWERS)
    return Pilot(
        model, min(width, _WIDEST), asked, _known.get(("cost", model_key(model), repr(x)), cost)
    )
