"""`detect` and `detect_many`: the whole procedure, on datasets that the user has."""

import math
from dataclasses import replace

import jax
import numpy as np

from rocopt.base.arguments import positive, whole_number
from rocopt.compute.axes import PyTree
from rocopt.detection.batches import Running, pinned_for
from rocopt.detection.given_draws import given_chains
from rocopt.detection.replicates import ReplicatedDatasets, with_chains
from rocopt.detection.result import Detection
from rocopt.detectors import Analysed, Detector, Needs
from rocopt.detectors.base import check_detector
from rocopt.detectors.bayesian import POWERS
from rocopt.detectors.identities import for_data
from rocopt.detectors.needs import stages_for
from rocopt.inference import Engine, Options, Posterior, Stages, Status
from rocopt.inference.engines.choice import Choice
from rocopt.inference.options import MAX_DRAWS, MIN_DRAWS, check_kept_draws
from rocopt.inference.results import CHAIN
from rocopt.inference.status import warn_of_failures
from rocopt.models import BaseModel
from rocopt.models.axes import Dataset, Datasets
from rocopt.models.datasets import as_arrays, as_datasets, take
from rocopt.runs.cluster import Client
from rocopt.runs.collect import Progress
from rocopt.runs.store import Folder

MAX_CHAINS = 4096
_CHAINS, _CHAIN_LENGTH = 32, 4096
#: The most numbers that added chains may hold.
_MOST_VALUES = 2**25
_NO_ANSWER = (Status.NO_DENSITY, Status.IMPROPER, Status.NULL_UNDEFINED)


def detect(
    model: BaseModel,
    x: Dataset,
    seed: int = 0,
    *,
    detector: Detector | None = None,
    draws: int | None = None,
    plr_error: float = 0.001,
    chains: int = _CHAINS,
    sampler: str = "auto",
    evaluations: int | None = None,
    posterior: PyTree = None,
    engine: Engine | str | None = None,
) -> Detection:
    """Weigh H1 against H0 on one dataset.

    Args:
        model: The test.
        x: The dataset.
        seed: It fixes everything random.
        detector: A detector with its threshold, such as a study's `point.detector`.
        draws: The draws of all chains together. By default, enough to reach `plr_error`.
        plr_error: The standard error wanted of the PLR, at the ζ where that error is largest.
        chains: How many to run, each from a warm-up of its own.
        sampler: "slice", "nuts", or "auto".
        evaluations: Importance samples in a round for each chain, a power of 2.
        posterior: Draws under H1 made elsewhere, to use in place of chains: ArviZ data, or arrays
            of shape (draws, ...) or (chains, draws, ...) with the structure of the prior.
        engine: "adaptive", "scan" or "smc", to use that alone; or one of your own, to try first.
    """
    xs = jax.tree.map(lambda a: a[None], as_arrays(x, "x"))
    model, chains = pinned_for(model, xs), whole_number("chains", chains, 1, MAX_CHAINS)
    length, wanted_ess = _CHAIN_LENGTH, 0.25 / positive("plr_error", plr_error) ** 2
    if draws is not None:
        length = math.ceil(whole_number("draws", draws, MIN_DRAWS, MAX_DRAWS) / chains)
        length = max(length, MIN_DRAWS)
    if draws is not None or model.tested_hyperparameters:
        wanted_ess = 0
    options = replace(Options.of(model, length, sampler, evaluations, engine), pooled=chains)
    detector = _usable(detector, model, xs)
    stages = _stages(model, detector, options, 1, glrt=True)
    given = None if posterior is None else given_chains(model, take(xs, np.arange(1)), posterior)
    if given is not None:
        stages = replace(stages, chain=False, keep_params=False)

    lanes, each = Running().analyse(model, xs, 1, stages, seed)
    found = lanes.pool(each)
    if (status := found.status()[0]) in _NO_ANSWER:
        raise ValueError(f"There is no answer for this dataset: {Status(status).reason}.")
    if given is not None:
        found = with_chains(model, found._replace(divergences=np.zeros(1, int)), given)
        chains = len(given.ess)
    elif found.chain is not None and not status and found.chain.ess[0] < wanted_ess:
        found, chains = _with_more_chains(lanes, stages, each, found, wanted_ess)
    analysed = Analysed(model, take(xs, np.arange(1)), stages, found)
    result = Detection(analysed, lanes, chains, detector, True)
    warn_of_failures(np.atleast_1d(result.status))
    return result


def detect_many(
    model: BaseModel,
    xs: Datasets,
    seed: int = 0,
    *,
    detector: Detector | None = None,
    draws: int = 4000,
    chains: int = 1,
    sampler: str = "auto",
    evaluations: int | None = None,
    glrt: bool = True,
    engine: Engine | str | None = None,
    batch_size: int | None = None,
    out: Folder | None = None,
    executor: Client | None = None,
    progress: Progress | None = None,
) -> Detection:
    """`detect` on many datasets. Every result gains a first axis, and is NaN where it failed.

    Args:
        model: The test.
        xs: The datasets, stacked on a first axis.
        seed: With a dataset's index, it fixes everything random about it.
        detector: A detector with its threshold, such as a study's `point.detector`.
        draws: For each dataset. With 0, the posterior comes from the importance samples alone.
        chains: How many share those draws.
        sampler: "slice", "nuts", or "auto" to choose for each dataset.
        evaluations: Importance samples in a round for each chain, a power of 2.
        glrt: False skips the maximisation.
        engine: "adaptive", "scan" or "smc", to use that alone; or one of your own, to try first.
        batch_size: Chains to run at once. By default it is sized for the device.
        out: A folder to save the posteriors in as they finish. The same call resumes it.
        executor: A Dask client to run on.
        progress: A function to call with the number of chains finished, and their total.
    """
    xs, count = as_datasets(xs)
    model, chains = pinned_for(model, xs), whole_number("chains", chains, 1, MAX_CHAINS)
    length = math.ceil(whole_number("draws", draws, 0, MAX_DRAWS) / chains)
    options = replace(Options.of(model, length, sampler, evaluations, engine), pooled=chains)
    detector = _usable(detector, model, xs)
    stages = _stages(model, detector, options, count, bool(glrt))
    lanes, each = Running(batch_size, out, executor, progress).analyse(
        model, xs, count, stages, seed
    )
    analysed = Analysed(model, take(xs, np.arange(count)), stages, lanes.pool(each))
    result = Detection(analysed, lanes, chains, detector, False)
    warn_of_failures(result.status)
    return result


def _usable(detector: Detector | None, model: BaseModel, xs: Datasets) -> Detector | None:
    """A user's detector, if it can decide on these data under this model."""
    if detector is None:
        return None
    if check_detector(detector).is_bound:
        raise ValueError(f"{detector.scorer!r} needs the true signal, which only a study knows.")
    if detector.threshold is None:
        raise ValueError(
            f"detector={detector!r} has parameters left open. Give them all, or tune it with "
            "study.operating_point(detector, pfa).detector."
        )
    return for_data(detector, model, take(xs, 0))


def _stages(
    model: BaseModel, detector: Detector | None, options: Options, count: int, glrt: bool
) -> Stages:
    """All that a `Detection` reports, and whatever else its detector needs."""
    has_ratio = not model.tested_hyperparameters
    reported = Needs(
        chain=options.draws > 0,
        lr_distribution=True,
        powers=POWERS if has_ratio else (0.0,),
        maximum=glrt and has_ratio,
    )
    needs = [reported] if detector is None else [reported, detector.scorer.needs(model)]
    if detector is not None and detector.calibration is not None and detector.calibration.engines:
        options = replace(options, choice=Choice.from_settings(vars(detector.calibration)))
    check_kept_draws(model, count * options.pooled, options.draws + options.evaluations, True)
    return replace(stages_for(model, needs, options), keep_params=True)


def _with_more_chains(
    lanes: ReplicatedDatasets, stages: Stages, each: Posterior, found: Posterior, wanted_ess: float
) -> tuple[Posterior, int]:
    """One dataset's posterior with chains added to reach an ESS, and the number of chains."""
    assert each.chain is not None
    values_per_draw = lanes.model.spaces[1].size + 1
    affordable = (lanes.options.choice or Choice()).affordable_draws
    most = int(min(_MOST_VALUES // values_per_draw, MAX_DRAWS, affordable) // stages.draws)
    if most <= lanes.copies:
        return found, lanes.copies
    needed = math.ceil(wanted_ess / each.chain.ess.mean() / lanes.width) * lanes.width
    further = replace(lanes, copies=max(min(needed, most) - lanes.copies, 1))
    more = further.analyse(Stages(lanes.options, chain=True, keep_params=True), lanes.copies)
    assert more.divergences is not None
    found = found._replace(
        statuses=found.statuses | {CHAIN: more.status().max(keepdims=True)},
        divergences=found.divergences + more.divergences.sum(),
    )
    chains = jax.tree.map(lambda *parts: np.concatenate(parts), each.chain, more.chain)
    return with_chains(lanes.model, found, chains), len(chains.ess)
