"""From a user's arguments to a checked `Design`, before any work is done."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rocopt.base.arguments import real_number, seed_number, whole_number
from rocopt.detectors.base import plan_for
from rocopt.inference.options import offered_plan
from rocopt.models import BaseModel
from rocopt.models.base import check_model, label_of
from rocopt.models.simulation import dataset_shapes, truths_of
from rocopt.studies.design import Design, checked_detectors
from rocopt.studies.rare_events import SMALLEST_PFA, choose_mixture
from rocopt.studies.sizing import Sizing

MAX_DATASETS = 100_000_000


def dataset_counts(datasets: Any) -> tuple[int, int]:
    """The number of datasets under H0 and under H1."""
    pair = tuple(datasets) if isinstance(datasets, Sequence | np.ndarray) else (datasets, datasets)
    if len(pair) != 2:
        raise ValueError(f"datasets must be one count, or the pair (h0, h1); got {datasets!r}.")
    first, second = (whole_number("datasets", count, 1, MAX_DATASETS) for count in pair)
    return first, second


def make_design(
    model: BaseModel,
    signal: Any,
    sizing: Sizing,
    *,
    null_signal: Any = None,
    truth: BaseModel | None = None,
    detectors: Any = None,
    draws: int = 1000,
    sampler: str = "auto",
    evaluations: int | None = None,
    seed: int = 0,
    min_pfa: float | None = None,
    family: BaseModel | None = None,
) -> Design:
    """The other arguments are those of `run_study`."""
    model, seed = check_model(model), seed_number(seed)
    source = model if truth is None else check_model(truth, "truth")
    detectors = checked_detectors(model, detectors)
    plan = plan_for(model, detectors, offered_plan(model, draws, sampler, evaluations))
    if min_pfa is not None:
        min_pfa = real_number("min_pfa", min_pfa, SMALLEST_PFA, 0.1)
    elif family is not None:
        raise ValueError("family= is only used to reach a low PFA, so give min_pfa= with it.")
    truths = truths_of(source, null_signal, signal)
    width = sizing.width(model, dataset_shapes(source, truths), plan)
    design = Design(model, source, truths, detectors, plan, seed, width)
    if min_pfa is None:
        return design
    families = source.sampling_families() if family is None else [check_model(family, "family")]
    return replace(design, mixture=choose_mixture(source, truths, families, min_pfa, width))


def describe(design: Design) -> dict[str, Any]:
    """A study's settings as plain values, for reports."""
    truths = [t.describe(s) for t, s in zip(design.truths, design.source.spaces, strict=True)]
    return {
        "model": label_of(design.model),
        "truth": None if design.source is design.model else label_of(design.source),
        "null_signal": truths[0],
        "signal": truths[1],
        "draws": design.plan.draws,
        "sampler": design.plan.sampler,
        "evaluations": design.plan.evaluations,
        "seed": design.seed,
        "min_pfa": None if design.mixture is None else design.mixture.min_pfa,
        "batch_size": design.width,
    }
