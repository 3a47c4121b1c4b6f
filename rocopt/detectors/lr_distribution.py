"""The posterior distribution of log LR: the sorted chain, with a sharper upper tail."""

from functools import partial
from typing import Annotated

import numpy as np

from rocopt.compute.caches import cached
from rocopt.compute.namespaces import AnyArray, Namespace, by_row
from rocopt.inference.chains.lr_chain import WeightedLr

_TAIL_SHARE, _TAIL_DRAWS = 0.1, 100

PerLevel = Annotated[AnyArray, "datasets levels"]


class LrDistribution:
    """Each dataset's distribution, from a chain, from importance samples, or from both.

    A chain has few draws in its upper tail, which is what decides a PLR test at a low PFA. With
    both, the importance samples replace its top tenth, or its top 100 draws if those are fewer.
    """

    def __init__(
        self,
        chain: Annotated[AnyArray, "datasets draws"] | None,
        weighted: WeightedLr | None,
        xp: Namespace = np,
    ) -> None:
        self.chain, self.weighted, self.xp = chain, weighted, xp
        self.draws = 0 if chain is None else chain.shape[1]
        self.tail = 0 if weighted is None else min(int(self.draws * _TAIL_SHARE), _TAIL_DRAWS)

    @cached
    def sorted(self) -> Annotated[AnyArray, "datasets draws"]:
        return self.xp.sort(self.chain, 1)

    def above(self, log_zeta: float) -> Annotated[AnyArray, "datasets"]:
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
        in_tail = self.xp.minimum(mass, self.tail / self.draws)
        return self.xp.where(count > self.tail, count / self.draws, in_tail)

    def quantiles(self, levels: np.ndarray) -> PerLevel:
        """For each p0 of the rising `levels`, the least log ζ with PLR(ζ) > p0."""
        if self.chain is None:
            return self._weighted_quantiles(levels)
        ranks = np.minimum(np.floor(levels * self.draws + 1e-9).astype(int), self.draws - 1)
        first_of_tail = self.draws - self.tail
        in_tail = ranks >= first_of_tail
        body = self.sorted[:, ranks[~in_tail]]
        if not in_tail.any():
            return body
        # The tail must not fall below the last draw that is kept.
        floor = self.sorted[:, first_of_tail - 1, None]
        tail = self.xp.maximum(floor, self._weighted_quantiles(levels[in_tail]))
        return self.xp.concatenate([body, tail], 1)

    def _weighted_quantiles(self, levels: np.ndarray) -> PerLevel:
        assert self.weighted is not None
        of_one = partial(weighted_quantiles, levels=levels)
        return by_row(of_one, self.weighted.log_lr01, self.weighted.weights, xp=self.xp)


def weighted_quantiles(values: AnyArray, weights: AnyArray, levels: np.ndarray) -> AnyArray:
    """Quantiles of weighted values. Mass is summed from the top, which keeps that tail exact."""
    order = values.argsort()[::-1]
    mass = weights[order].cumsum(dtype=float)
    return values[order[mass[:-1].searchsorted((1 - levels) * mass[-1])]]
