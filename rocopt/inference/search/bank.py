"""The points at which a search looks for starts: over the prior, or over its rough axes alone."""

import functools
import math

import numpy as np
from scipy.special import expit

from rocopt.inference.fit.sobol import sobol_sets
from rocopt.inference.search.background import LOGISTIC_SD, Background
from rocopt.inference.search.landscape import HostPoints, Landscape

#: The points in one piece of the bank, and the pieces that make up one Sobol set.
PIECE, _PIECES = 4096, 32
#: The logits of the probabilities at which each axis's prior quantiles are tabulated.
_KNOTS = np.r_[-24, -4:5, 24]


class Bank:
    """An endless Sobol sequence over the prior's marginals. It is the same for every dataset."""

    def __init__(self, landscape: Landscape) -> None:
        self.landscape = landscape
        proper = landscape.space.mask("proper")
        inner = np.quantile(landscape.prior_draws, expit(_KNOTS[1:-1]), 1).T
        # The draws are too few for the far tails, which go on at the slope of the near ones.
        slopes = (inner[:, [0, -1]] - inner[:, [2, -3]]) / 2
        ends = inner[:, [0, -1]] + slopes * (_KNOTS[-1] - _KNOTS[-2])
        self._quantiles = np.c_[ends[:, 0], inner, ends[:, 1]]
        self._quantiles[~proper] = np.sinh(
            3 * np.clip(_KNOTS, -6, 6)
        )  # every scale, where the prior has none
        self._pieces = functools.lru_cache(_PIECES)(self._piece)

    def _piece(self, number: int) -> tuple[HostPoints, HostPoints, HostPoints]:
        """The points as standard logistic variables, as angles, and as u."""
        size = self.landscape.space.size
        copy, part = divmod(number, _PIECES)
        words = sobol_sets(size, 1, PIECE * _PIECES)[0, :, part * PIECE :][:, :PIECE]
        mask = np.random.default_rng(copy).integers(2**32, size=(size, 1), dtype=np.uint32)
        v = (np.asarray(words ^ mask) + 0.5) * 2.0**-32
        logits = np.log(v / (1 - v))
        u = [np.interp(row, _KNOTS, q) for row, q in zip(logits, self._quantiles, strict=True)]
        return logits / LOGISTIC_SD, math.pi * (2 * v - 1), np.stack(u)

    def of_prior(self, lane: int, number: int) -> HostPoints:
        """One piece, on every axis."""
        _, angles, u = self._pieces(number)
        return np.where(self.landscape.turned[:, lane, None], angles, u)

    def near_centre(self, y: HostPoints) -> HostPoints:
        """The points, drawn in by up to 1e8 times. A vague prior often has the truth there."""
        space = self.landscape.space
        # The mean of a prior's draws misses a round centre by a few hundredths of its width.
        centre = np.where(np.abs(space.mean) < self.landscape.prior_sd / 10, 0, space.mean)[:, None]
        drawn_in = centre + (y - centre) * np.geomspace(1, 1e-8, y.shape[1])
        return np.where(space.mask("bounded")[:, None], y, drawn_in)

    def of_background(self, lane: int, number: int, background: Background) -> HostPoints:
        """One piece over the free axes, with the others spread as the peaks are."""
        spread = background.loc[:, None] + background.between @ self._pieces(number)[0]
        return np.where(background.free[:, None], self.of_prior(lane, number), spread)
