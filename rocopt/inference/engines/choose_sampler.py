"""Choosing between the slice sampler and NUTS for each dataset, and running the choice."""

from dataclasses import replace

import numpy as np

from rocopt.compute.axes import Mask
from rocopt.compute.kernels import to_host
from rocopt.compute.streams import Use, branch
from rocopt.inference.chains.driver import Chain, Schedule
from rocopt.inference.chains.slice import BURN_IN, slice_chain
from rocopt.inference.engines.interface import Problem
from rocopt.inference.engines.nuts_adaptation import either_fit, nuts_chain
from rocopt.inference.fit.pseudo_target import FEW_PARAMETERS, Fit
from rocopt.inference.fit.warmup import WarmupResult
from rocopt.inference.status import Status

SAMPLERS = ("auto", "slice", "nuts")
#: Under this quality of the fit, the slice sampler's draws are worth little. See docs/samplers.md.
_POOR_QUALITY = 0.05
#: The draws that repair a poor fit. A study's chains are as long by default, and share the kernel.
_REPAIR_DRAWS = 1000


def run_chain(problem: Problem, warm: WarmupResult, draws: int) -> Chain:
    """One chain per active lane. Under "auto", the slice sampler takes over where NUTS fails."""
    by_nuts = _for_nuts(problem, warm)
    if problem.sampler != "nuts" and not by_nuts.any():
        return _slice(problem, warm, draws)
    chain = nuts_chain(problem.among(by_nuts), warm, draws)[0]
    if problem.sampler == "auto":
        by_nuts = by_nuts & (chain.status == Status.OK)
    if not (rest := problem.among(~by_nuts)).active.any():
        return chain
    pairs = zip(to_host(chain), to_host(_slice(rest, warm, draws)), strict=True)
    return Chain(*(np.where(by_nuts, *pair) for pair in pairs))


def repaired_fit(problem: Problem, warm: WarmupResult) -> Fit:
    """The warm-up's fit, or where that is poor and NUTS can do better, a fit to NUTS's draws.

    These are not the draws of `run_chain`, so the result is the same whether or not that is run.
    """
    poor = _for_nuts(problem, warm) & (np.asarray(warm.quality) < _POOR_QUALITY)
    if problem.power != 1 or not poor.any():
        return warm.fit
    repair = replace(problem, keys=branch(problem.keys, Use.REFIT), active=poor)
    chain, fit = nuts_chain(repair, warm, _REPAIR_DRAWS)
    return either_fit(poor & (chain.status == Status.OK), fit, warm.fit)


def _for_nuts(problem: Problem, warm: WarmupResult) -> Mask:
    """The lanes that NUTS takes. Under "auto", those with many parameters and a poor fit."""
    if problem.sampler == "auto" and problem.space.size > FEW_PARAMETERS:
        return problem.active & (np.asarray(warm.quality) < _POOR_QUALITY)
    return problem.active & (problem.sampler == "nuts")


def _slice(problem: Problem, warm: WarmupResult, draws: int) -> Chain:
    effort, keys = problem.effort, branch(problem.keys, Use.CHAIN)
    thinning = 2**effort.log2_thinning
    ticks = (BURN_IN + draws + 100) * thinning * effort.ticks_per_draw
    schedule = Schedule(BURN_IN * thinning, effort.log2_thinning, ticks)
    arguments = problem.model, problem.summaries, warm.fit, warm.start, keys, problem.active
    return slice_chain(*arguments, schedule, 1.0, h=problem.h, draws=draws)
