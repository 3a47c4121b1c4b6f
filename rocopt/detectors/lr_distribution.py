"""The posterior distribution of log LR: the sorted chain, with a sharper upper tail."""

import numpy as np

from rocopt.compute.kernels import once
from rocopt.inference.chains.lr_chain import WeightedLr

_TAIL_SHARE, _TAIL_DRAWS = 0.1, 100


class LrDistribution:
    """Each dataset's distribution, from (datasets, draws) chains, importance samples, or both.

    A chain has few draws in its upper tail, which is what decides a PLR test at a low PFA. With
    both, the importance samples replace its top tenth, or its top 100 draws if those are fewer.
    """

    def __init__(self, chain: np.ndarray | None, weighted: WeightedLr | None) -> None:
        self.chain, self.weighted = chain, weighted
        self.draws = 0 if chain is None else chain.shape[1]
        self.tail = 0 if weighted is None else min(int(self.draws * _TAIL_SHARE), _TAIL_DRAWS)

    @once
    def sorted(self) -> np.ndarray:
        assert self.chain is not None
        return np.sort(self.chain, 1)

    def above(self, log_zeta: float) -> np.ndarray:
        """P(LR > ζ | x), which is 1 − PLR(ζ) without its rounding."""
        limit = np.float64(log_zeta)
        count = None if self.chain is None else (self.chain > limit).sum(1)
        if self.weighted is None:
            assert count is not None
            return count / self.draws
        values, weights, _ = self.weighted
        mass = (weights * (values > limit)).sum(1, dtype=float) / weights.sum(1, dtype=float)
        if count is None:
            return mass
        return np.where(
            count > self.tail, count / self.draws, np.minimum(mass, self.tail / self.draws)
        )

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """For each p0, the least log ζ with PLR(ζ) > p0, as (datasets, levels)."""
        if self.chain is None:
            return self._weighted_quantiles(levels)
        ranks = np.minimum(np.floor(levels * self.draws + 1e-9).astype(int), self.draws - 1)
        seam = self.draws - self.tail
        columns, sharp = self.sorted[:, np.minimum(ranks, seam - 1)], ranks >= seam
        if sharp.any():
            columns[:, sharp] = np.maximum(
                columns[:, sharp], self._weighted_quantiles(levels[sharp])
            )
        return columns

    def _weighted_quantiles(self, levels: np.ndarray) -> np.ndarray:
        assert self.weighted is not None
        columns = np.empty((len(self.weighted.weights), len(levels)), self.weighted.log_lr01.dtype)
        for row, values, weights in zip(columns, *self.weighted[:2], strict=True):
            row[:] = weighted_quantiles(values, weights, levels)
        return columns


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Quantiles of weighted values. Mass is summed from the top, which keeps that tail exact."""
    order = values.argsort()[::-1]
    mass = weights[order].cumsum(dtype=float)
    return values[order[np.minimum(mass.searchsorted((1 - levels) * mass[-1]), len(mass) - 1)]]
