"""From a user's arguments to a checked `Design`, before any work is done."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rocopt.base.arguments import real_number, seed_number, whole_number
from rocopt.detectors import FBF, GLRT, GLRT2, PLR, BayesFactor, Clairvoyant, Detector, Statistic
from rocopt.detectors.base import check_detector
from rocopt.detectors.identities import identified
from rocopt.detectors.needs import stages_for
from rocopt.inference import Engine, Options, Stages
from rocopt.inference.engines.choice import Choice
from rocopt.inference.widths import TINY_STUDY, batch_width
from rocopt.models import BaseModel
from rocopt.models.axes import DatasetShapes, SignalLike
from rocopt.models.base import check_model, label_of
from rocopt.models.pinning import pinned
from rocopt.models.simulation import TrueParameters, dataset_shapes, truths_of
from rocopt.runs.cluster import Client, on_workers
from rocopt.runs.collect import saved_width
from rocopt.runs.store import Folder, folder_path, read_manifest
from rocopt.studies.design import Design
from rocopt.studies.probes import Probes
from rocopt.studies.rare_events import SMALLEST_PFA, choose_mixture
from rocopt.studies.ties import may_tie

MAX_DATASETS = 100_000_000
#: Each of a user's functions is compiled on its own, and must stay in the cache of kernels.
MAX_DETECTORS = 256

#: One count for both hypotheses, or the pair (H0, H1).
Counts = int | tuple[int, int]


@dataclass(frozen=True)
class Sizing:
    """The arguments of `run_study` that say how it runs. `datasets` is the larger count."""

    batch_size: int | None = None
    datasets: int | None = None
    out: Folder | None = None
    executor: Client | None = None
    #: Which of a sweep's points this is.
    point: int | None = None

    def saved_choice(self) -> Choice | None:
        """The engines that the run in `out` began with."""
        manifest = None if self.out is None else read_manifest(folder_path(self.out))
        settings = {} if manifest is None else manifest["settings"]
        point = settings if self.point is None else settings.get(f"point {self.point}", {})
        return Choice.from_settings(point)

    def width(self, model: BaseModel, x: DatasetShapes, options: Options | None) -> int:
        """The width asked for, or saved in `out`, or else one that suits datasets like `x`."""
        given = saved_width(self.out) if self.batch_size is None else self.batch_size
        datasets = self.datasets
        if self.out is not None and datasets is not None:  # a saved study may yet be extended
            datasets = max(datasets, TINY_STUDY + 1)
        choose = partial(batch_width, model, x, options, given, sharing="stable")
        if self.executor is None:
            return choose(datasets)
        # The devices of a cluster's workers may be nothing like this machine's.
        (width,) = on_workers(self.executor, choose, [datasets])
        return width


def dataset_counts(datasets: object) -> tuple[int, int]:
    """The number of datasets under H0 and under H1."""
    pair = tuple(datasets) if isinstance(datasets, Sequence | np.ndarray) else (datasets, datasets)
    if len(pair) != 2:
        raise ValueError(f"datasets must be one count, or the pair (h0, h1); got {datasets!r}.")
    first, second = (whole_number("datasets", count, 1, MAX_DATASETS) for count in pair)
    return first, second


def default_detectors(model: BaseModel) -> tuple[Detector, ...]:
    """Every built-in detector that the model supports."""
    own = [GLRT2() if name == "GLRT2" else Statistic(name) for name in model.statistics]
    if model.tested_hyperparameters:
        return BayesFactor(), *own
    bayes = [] if model.improper else [BayesFactor()]
    return Clairvoyant(), *bayes, PLR(zeta0=1.0), PLR(), FBF(b=0.5), FBF(), GLRT(), *own


def make_design(
    model: BaseModel,
    signal: SignalLike,
    sizing: Sizing,
    rivals: Sequence[SignalLike] = (),
    /,
    *,
    null_signal: SignalLike = None,
    truth: BaseModel | None = None,
    detectors: Detector | Sequence[Detector] | None = None,
    draws: int = 1000,
    sampler: str = "auto",
    evaluations: int | None = None,
    engine: Engine | str | None = None,
    seed: int = 0,
    min_pfa: float | None = None,
    family: BaseModel | None = None,
    **unknown: object,
) -> Design:
    """`rivals` are a sweep's signals, and the keywords are a user's, as for `run_study`."""
    if unknown:
        raise TypeError(f"{', '.join(unknown)} is not a setting that this function takes.")
    given = check_model(model) if truth is None else check_model(truth, "truth")
    seed, listed = seed_number(seed), None if detectors is None else _checked_list(detectors)
    if min_pfa is not None:
        min_pfa = real_number("min_pfa", min_pfa, SMALLEST_PFA, 0.1)
    elif family is not None:
        raise ValueError("family= is only used to reach a low PFA, so give min_pfa= with it.")

    simulator = pinned(given)
    x = dataset_shapes(simulator)
    model = simulator if given is model else pinned(check_model(model), x)
    truths = truths_of(simulator, null_signal, signal)
    options = Options.of(model, draws, sampler, evaluations, engine)
    options = replace(options, choice=sizing.saved_choice())
    listed = listed or default_detectors(model)
    infers = stages_for(model, [d.scorer.needs(model) for d in listed], options).names
    width = sizing.width(model, x, options if infers else None)

    probes = Probes(model, simulator, truths, width)
    if model.runs_user_code or simulator.runs_user_code:
        probes.identity  # noqa: B018  # it is taken now, before the user's variables can change
    design = Design(model, simulator, truths, Stages(options), seed, width, probes)
    signals = tuple(TrueParameters(simulator.spaces[1], rival, "signals") for rival in rivals)
    design = replace(design, may_tie=may_tie(probes), rivals=signals).scoring(
        [_identified(d, probes) for d in listed]
    )
    if min_pfa is None:
        return design
    families = simulator.tail_proposals()
    if family is not None:
        families = (simulator if family is given else pinned(check_model(family, "family")),)
    return replace(design, mixture=choose_mixture(simulator, truths, families, min_pfa, width))


def _checked_list(detectors: object) -> Sequence[Detector]:
    listed = [detectors] if isinstance(detectors, Detector) else detectors
    if not isinstance(listed, Sequence) or not listed:
        raise TypeError(f"detectors must be a list such as [rocopt.PLR()], got {detectors!r}.")
    if len(listed) > MAX_DETECTORS:
        raise ValueError(
            f"There are {len(listed):,} detectors; the limit is {MAX_DETECTORS}. Leave a "
            "threshold, p0 or b open for the study to tune, or run several studies with one seed."
        )
    return list(map(check_detector, listed))


def _identified(detector: Detector, probes: Probes) -> Detector:
    if detector.scorer.user_code(probes.model) is None:
        return detector
    return identified(detector, probes.model, probes.examples, probes.width)


def describe(design: Design) -> dict[str, Any]:
    """A study's settings as plain values, for reports."""
    model, simulator, stages = design.model, design.simulator, design.stages
    truths = [t.describe(s) for t, s in zip(design.truths, simulator.spaces, strict=True)]
    options, samples = stages.options, stages.powers or (stages.maximum and not model.guided)
    return {
        "model": label_of(model),
        "truth": None if simulator is model else label_of(simulator),
        "null_signal": truths[0],
        "signal": truths[1],
        "draws": stages.draws,
        "sampler": options.sampler,
        "evaluations": options.evaluations if samples else 0,
        "seed": design.seed,
        "min_pfa": None if design.mixture is None else design.mixture.min_pfa,
        "batch_size": design.width,
        **options.engine_settings(),
    }
