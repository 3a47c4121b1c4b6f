"""Keeping ties that Monte Carlo noise would split.

With discrete data, many datasets have one likelihood function, and so exactly one BF, PLR and GLRT.
Their estimates differ by noise. A threshold could then fall among them and seem to gain PD, which
it would not have on real data, where the noise is another. So such datasets share one score.
"""

from collections.abc import Sequence
from typing import Annotated

import jax
import numpy as np

from rocopt.compute.axes import Indices, Mask, PerRow
from rocopt.compute.kernels import to_host
from rocopt.compute.lanes import repeated
from rocopt.compute.programs import finite
from rocopt.compute.streams import Origin, dataset_streams
from rocopt.inference import Problem
from rocopt.inference.engines.adaptive import AdaptiveEngine
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries
from rocopt.models.datasets import take
from rocopt.models.examples import in_batches, spread_params
from rocopt.models.likelihoods import log_likelihoods, summarise
from rocopt.studies.probes import Probes

Matrix = Annotated[np.ndarray, "datasets members"]

#: A pilot of this many datasets has some that tie, unless every tie has a probability near 1e-4.
_PILOT = 256
#: Log ratios are compared to 8 decimals, and fits to a thousandth of their own width.
_RATIO_STEP, _FIT_STEP = 1e-8, 1e-3
_MOST_IN_A_MEDIAN = 255
_LARGE_ODD_NUMBER = np.uint64(0x9E3779B97F4A7C15)


def may_tie(probes: Probes) -> bool:
    """Whether a pilot under H0 has datasets with the same likelihood ratio at a fixed point."""
    if not probes.simulator.runs_user_code:  # the models that come with rocopt are continuous
        return False
    model, xs, width = probes.model, probes.draw(0, _PILOT).xs, probes.width

    def ratios(indices: Indices) -> PerRow:
        return _rounded_log_ratio(model, summarise(model, take(xs, indices % _PILOT)), width, 0)

    return len(np.unique(in_batches(ratios, _PILOT, width))) < _PILOT


def likelihood_keys(model: BaseModel, summaries: Summaries, width: int) -> PerRow:
    """A whole number for each dataset, which is the same if their likelihood functions are.

    Ratios at fixed points could all miss a narrow peak. So the key also holds each posterior's fit,
    from a warm-up that has the same random numbers in every lane.
    """
    parts = [_rounded_log_ratio(model, summaries, width, point) for point in (0, 1)]
    keys = dataset_streams(0, Origin.PROBES, np.zeros(width, int))
    for h in (0, 1) if model.has_own_null_parameters else (1,):
        if model.spaces[h].size:
            problem = Problem(model, summaries, h, keys, np.ones(width, bool))
            fit = to_host(AdaptiveEngine().prepare(problem)[0].fit)
            widths = np.diagonal(fit.root).T
            with np.errstate(all="ignore"):
                parts += list(np.round(finite([*fit.loc / widths, *np.log(widths)]) / _FIT_STEP))
    key = np.zeros(width, np.uint64)
    for part in parts:
        key = (key ^ (part + 0.0).view(np.uint64)) * _LARGE_ODD_NUMBER  # adding 0 makes −0 into 0
        key ^= key >> np.uint64(32)
    return key


def _rounded_log_ratio(model: BaseModel, summaries: Summaries, width: int, point: int) -> PerRow:
    params = [jax.tree.map(lambda x: x[point, ...], spread_params(space)) for space in model.spaces]
    under0, under1 = log_likelihoods(model, summaries, repeated(params, width))
    with np.errstate(invalid="ignore"):
        return np.round(np.arcsinh(finite(under0 - under1)) / _RATIO_STEP)


def with_shared_scores(
    keys: Sequence[PerRow], scores: Sequence[Matrix], failed: Sequence[Mask]
) -> list[Matrix]:
    """The scores under H0 and H1, with each replaced by the median of those that share its key."""
    whole, sound = np.concatenate(scores), np.flatnonzero(~np.concatenate(failed))
    _, group, sizes = np.unique(
        np.concatenate(keys)[sound], return_inverse=True, return_counts=True
    )
    # Each group's first members, group after group.
    order = np.argsort(group, kind="stable")
    place_in_group = np.arange(len(order)) - np.repeat(sizes.cumsum() - sizes, sizes)
    voters, sizes = order[place_in_group < _MOST_IN_A_MEDIAN], np.minimum(sizes, _MOST_IN_A_MEDIAN)
    middles = sizes.cumsum() - sizes + (sizes - 1) // 2
    for column in whole.T:
        values = column[sound[voters]]
        column[sound] = values[np.lexsort((values, group[voters]))][middles][group]
    return np.split(np.asfortranarray(whole), [len(scores[0])])


def clear_of_ties(thresholds: np.ndarray, scores: PerRow) -> np.ndarray:
    """Each threshold moved halfway to the next of the `scores` above it.

    That changes no decision in the study. But a tied score that is computed afresh, with other
    noise, then still falls on the same side.
    """
    distinct = np.unique(scores[np.isfinite(scores)])
    following = np.append(distinct, np.inf)[distinct.searchsorted(thresholds, "right")]
    # Past the last score, the gap is taken to be as wide as the one before.
    last_gap = distinct[-1] - distinct[-2] if len(distinct) > 1 else 0.0
    with np.errstate(invalid="ignore"):
        gaps = np.where(np.isfinite(following), following - thresholds, last_gap)
    return thresholds + np.where(np.isfinite(gaps), gaps / 2, 0)
