"""Choosing a sampler for each dataset, and running it."""

from typing import Any

import numpy as np

from rocopt.compute.kernels import to_host
from rocopt.compute.streams import Use, branch
from rocopt.inference.chains.driver import Chain, Schedule
from rocopt.inference.chains.slice import BURN_IN, slice_chain
from rocopt.inference.engines.adaptive import FEW_PARAMETERS, Side
from rocopt.inference.engines.guided import GuidedSide
from rocopt.inference.engines.nuts_adaptation import either_fit, nuts_chain
from rocopt.inference.fit.lost_modes import stayed_in_one_mode
from rocopt.inference.status import Status, earliest, flag

SAMPLERS = ("auto", "slice", "nuts")
# Above this quality of the fit the slice sampler is the faster: see benchmarks/crossover.py.
_POOR_QUALITY = 0.05


def run_chain(side: Side, draws: int, sampler: str) -> Any:
    """The (draws, size + 1, lanes) records of one chain a lane. Failures go to `side.status`.

    Under "auto", NUTS takes the datasets with many parameters and a poor fit, and hands any that
    it fails on to the slice sampler. Where it succeeds, its draws replace the poor fit.
    """
    if not side.space.size:
        return np.tile(side.at_point, (draws, 1, 1))
    if isinstance(side, GuidedSide):
        return side.chain(draws, sampler)
    poor = np.asarray(side.warm.quality) < _POOR_QUALITY
    by_nuts = side.alive & (sampler == "nuts")
    if sampler == "auto" and side.space.size > FEW_PARAMETERS:
        by_nuts = side.alive & poor

    chain = None
    if by_nuts.any() or sampler == "nuts":
        chain, fit = nuts_chain(side, by_nuts, draws)
        sound = by_nuts & (np.asarray(chain.status) == Status.OK)
        side.warm = side.warm._replace(fit=either_fit(sound & poor, fit, side.fit))
        by_nuts = sound if sampler == "auto" else by_nuts
    by_slice = side.alive & ~by_nuts
    if chain is None:
        chain = _slice(side, by_slice, draws)
    elif by_slice.any():
        pairs = zip(to_host(chain), to_host(_slice(side, by_slice, draws)), strict=True)
        chain = Chain(*(np.where(by_nuts, *pair) for pair in pairs))
    side.divergences = np.where(side.alive, np.asarray(chain.divergences), 0)
    side.status = earliest(side.status, np.asarray(chain.status))
    return chain.records


def _slice(side: Side, active: np.ndarray, draws: int) -> Chain:
    warm, thinning = side.warm, side.effort.thinning
    ticks = ((BURN_IN + draws + 100) << thinning) * side.effort.ticks_per_draw
    schedule = Schedule(BURN_IN << thinning, thinning, ticks)
    common = side.model, side.summaries, warm.fit, warm.start, branch(side.keys, Use.CHAIN)
    chain = slice_chain(*common, active, schedule, h=side.h, draws=draws)
    stayed = active & stayed_in_one_mode(warm.fit, np.asarray(warm.lost), chain.records)
    return chain._replace(status=flag(np.asarray(chain.status), stayed, Status.MISSED_MASS))
