"""`detect` and `detect_many`: the whole procedure, on datasets that the user has."""

import math
import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from rocopt.base.arguments import positive, seed_number, whole_number
from rocopt.detection.given_draws import given_chains
from rocopt.detection.replicates import Copies, flag_disagreement, pool_chains
from rocopt.detection.result import Detection
from rocopt.detectors.base import Analysed, Detector, check_detector, plan_for
from rocopt.detectors.bayesian import FBF, PLR
from rocopt.detectors.ratios import GLRT, ONLY_IN_STUDIES, Clairvoyant
from rocopt.inference.options import MAX_DRAWS, MIN_DRAWS, Plan, check_memory, offered_plan
from rocopt.inference.results import Posterior
from rocopt.inference.status import Status, warn_of_failures
from rocopt.inference.widths import batch_width
from rocopt.models import BaseModel
from rocopt.models.base import check_model, label_of
from rocopt.models.datasets import as_arrays, as_datasets, take

MAX_CHAINS = 4096
_CHAINS, _CHAIN_LENGTH = 32, 4096
_MOST_VALUES = 2**25
_NO_ANSWER = (Status.NO_DENSITY, Status.IMPROPER, Status.NULL_UNDEFINED)


def detect(
    model: BaseModel,
    x: Any,
    seed: int = 0,
    *,
    detector: Detector | None = None,
    draws: int | None = None,
    plr_error: float = 0.001,
    chains: int = _CHAINS,
    sampler: str = "auto",
    evaluations: int | None = None,
    posterior: Any = None,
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
    """
    xs = jax.tree.map(lambda a: a[None], as_arrays(x, "x"))
    chains = whole_number("chains", chains, 1, MAX_CHAINS)
    wanted_ess = 0.25 / positive("plr_error", plr_error) ** 2
    if draws is not None:
        length = math.ceil(whole_number("draws", draws, MIN_DRAWS, MAX_DRAWS) / chains)
        length, wanted_ess = max(length, MIN_DRAWS), 0
    else:
        length = _CHAIN_LENGTH
    offer = offered_plan(check_model(model), length, sampler, evaluations)
    plan = _plan(model, [PLR(), FBF(), GLRT(), *_scorer(detector, model)], offer, chains)
    copies = _copies(model, xs, 1, plan, seed, None)
    given = None if posterior is None else given_chains(model, take(xs, [0]), posterior)
    plan = plan if given is None else replace(plan, draws=0)

    found, chains = _until(copies, plan, wanted_ess)
    if found.status[0] in _NO_ANSWER:
        raise ValueError(f"There is no answer for this dataset: {Status(found.status[0]).reason}.")
    if given is not None:
        chain, chains = pool_chains(model, given, 1), len(given.ess)
        found = found._replace(chain=chain, status=flag_disagreement(found.status, chain, chains))
    warn_of_failures(found.status)
    return Detection(Analysed(model, take(xs, [0]), plan, found), copies, chains, detector, True)


def detect_many(
    model: BaseModel,
    xs: Any,
    seed: int = 0,
    *,
    detector: Detector | None = None,
    draws: int = 4000,
    chains: int = 1,
    sampler: str = "auto",
    evaluations: int | None = None,
    glrt: bool = True,
    batch_size: int | None = None,
) -> Detection:
    """`detect` on datasets stacked on a first axis. Every result gains that axis.

    `draws` is for each dataset, and with 0 the posterior comes from the importance samples alone.
    `glrt=False` skips the maximisation. A failed dataset's results are NaN.
    """
    xs, count = as_datasets(xs)
    chains = whole_number("chains", chains, 1, MAX_CHAINS)
    length = math.ceil(whole_number("draws", draws, 0, MAX_DRAWS) / chains)
    offer = offered_plan(check_model(model), length, sampler, evaluations)
    plan = _plan(
        model, [PLR(), FBF(), *[GLRT()] * bool(glrt), *_scorer(detector, model)], offer, chains
    )
    copies = _copies(model, xs, count, plan, seed, batch_size)
    found = copies.pool(copies.analyse(plan))
    warn_of_failures(found.status)
    seen = Analysed(model, take(xs, np.arange(count)), plan, found)
    return Detection(seen, copies, chains, detector, False)


def _scorer(detector: Detector | None, model: BaseModel) -> list[Detector]:
    """The score that a user's detector decides by, if there is one."""
    if detector is None:
        return []
    if isinstance(detector, Clairvoyant):
        raise ValueError(ONLY_IN_STUDIES)
    if check_detector(detector).threshold is None:
        raise ValueError(
            f"detector={detector!r} has parameters left open. Give them all, or tune it with "
            "study.operating_point(detector, pfa).detector."
        )
    if (tuned := getattr(detector.calibration, "model", None)) not in (None, label_of(model)):
        warnings.warn(
            f"The detector was tuned on {tuned}, so its PFA and p-values may not hold for "
            f"{label_of(model)}. Tune it in a study of this model.",
            stacklevel=3,
        )
    return [detector.scorer]


def _plan(model: BaseModel, detectors: list[Detector], offer: Plan, chains: int) -> Plan:
    return plan_for(model, detectors, replace(offer, keep_params=True, pooled=chains))


def _copies(
    model: BaseModel, xs: Any, count: int, plan: Plan, seed: int, batch_size: int | None
) -> Copies:
    seed, lanes = seed_number(seed), count * plan.pooled
    check_memory(model, lanes, plan.draws + plan.evaluations, True)
    width = batch_width(model, take(xs, 0), plan, batch_size, lanes)
    return Copies(model, xs, count, plan.pooled, width, seed)


def _until(copies: Copies, plan: Plan, wanted_ess: float) -> tuple[Posterior, int]:
    """One dataset's posterior, with chains added up to the effective size; and their count."""
    lanes = copies.analyse(plan)
    found = copies.pool(lanes)
    if lanes.chain is None or found.status.any() or lanes.chain.ess.sum() >= wanted_ess:
        return found, copies.copies
    most = min(_MOST_VALUES // (copies.model.spaces[1].size + 1), MAX_DRAWS) // plan.draws
    needed = math.ceil(wanted_ess / lanes.chain.ess.mean() / copies.width) * copies.width
    further = replace(copies, copies=max(min(needed, most) - copies.copies, 1))
    more = further.analyse(Plan(plan.draws, plan.sampler, keep_params=True), copies.copies)
    chains = jax.tree.map(lambda *parts: np.concatenate(parts), lanes.chain, more.chain)
    chain = pool_chains(copies.model, chains, 1)
    status = flag_disagreement(more.status.max(keepdims=True), chain, len(chains.ess))
    divergences = found.divergences + more.divergences.sum()
    return found._replace(chain=chain, status=status, divergences=divergences), len(chains.ess)
