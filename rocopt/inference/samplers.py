"""Choosing a sampler for each dataset, and running it."""

from typing import Any

import numpy as np

from rocopt.inference.side import Side
from rocopt.inference.slice import BURN_IN, slice_chain
from rocopt.inference.status import earliest
from rocopt.inference.streams import Use, branch
from rocopt.inference.ticking import Chain, Schedule

SAMPLERS = ("auto", "slice", "nuts")


def run_chain(side: Side, draws: int, sampler: str) -> Any:
    """The (draws, size + 1, lanes) records of one chain a lane. Failures go to `side.status`."""
    chain = _slice(side, draws)
    side.status = earliest(side.status, np.asarray(chain.status))
    side.divergences = np.asarray(chain.divergences)
    return chain.records


def _slice(side: Side, draws: int) -> Chain:
    warm, thinning = side.warm, side.effort.thinning
    ticks = ((BURN_IN + draws + 100) << thinning) * side.effort.ticks_per_draw
    schedule = Schedule(BURN_IN << thinning, thinning, ticks)
    common = side.model, side.summaries, warm.fit, warm.start, branch(side.keys, Use.CHAIN)
    return slice_chain(*common, side.alive, schedule, h=side.h, draws=draws)
