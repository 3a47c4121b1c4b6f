"""One detector's scores in order: thresholds, rates and the ROC between them."""

from functools import cached_property

import numpy as np

# Fewer effective H0 datasets above a threshold leave the variance of a weighted PFA unknown.
MIN_EXCEEDANCES = 10
TINY = np.finfo(float).tiny

Values = float | np.ndarray


def count_above(ascending: np.ndarray, values: Values, *, or_equal: bool = False) -> np.ndarray:
    """How many of the sorted scores lie above each value."""
    return ascending.size - np.searchsorted(ascending, values, "left" if or_equal else "right")


class Ranked:
    """Scores under both hypotheses, sorted once. A failed dataset has the score -inf.

    Ranks count H0 scores from the top, from 1. `mass[k]` is the total weight of the k largest,
    which is k without weights, and rank k stands for the PFA `mass[k] / (n0 + 1)`.
    """

    def __init__(
        self,
        h0: np.ndarray,
        h1: np.ndarray,
        weights: np.ndarray | None = None,
        failed_mass: float = 0.0,
        failed_h1: int = 0,
    ) -> None:
        dtype = np.result_type(h0, h1)
        self.h0, self.h1 = h0.astype(dtype, copy=False), h1.astype(dtype, copy=False)
        self.n0, self.n1 = h0.size, h1.size
        self.weights, self.failed_mass, self.failed_h1 = weights, failed_mass, failed_h1
        self.sorted1 = np.sort(self.h1)
        if weights is None:
            self.sorted0 = np.sort(self.h0)
            self.mass = self._squares = np.arange(self.n0 + 2.0)
        else:
            self.sorted0 = self.h0[self.order0]
            # Summed from the top, where the weights are least, so that the tail keeps its digits.
            descending = np.concatenate([[0.0], weights[self.order0[::-1]], [1.0]])
            self.mass, self._squares = np.cumsum(descending), np.cumsum(descending**2)

    @cached_property
    def order0(self) -> np.ndarray:
        return np.argsort(self.h0)

    @cached_property
    def order1(self) -> np.ndarray:
        return np.argsort(self.h1)

    def rank(self, pfa: Values) -> np.ndarray:
        """The rank of the threshold for `pfa`: ⌊pfa (n0 + 1)⌋ without weights."""
        budget = pfa * (self.n0 + 1) * (1 + 1e-13)  # 0.29 * 100 falls just short of 29
        return np.minimum(np.searchsorted(self.mass, budget, "right") - 1, self.n0)

    def threshold(self, rank: np.ndarray) -> np.ndarray:
        """The H0 score of that rank; inf at rank 0."""
        score = self.sorted0[self.n0 - np.minimum(np.maximum(rank, 1), self.n0)]
        return np.where(rank > 0, score, np.inf)

    def pfa(self, threshold: Values) -> np.ndarray:
        return np.minimum(self.mass[count_above(self.sorted0, threshold)] / self.n0, 1.0)

    def pd(self, threshold: Values) -> np.ndarray:
        return count_above(self.sorted1, threshold) / self.n1

    def pfa_tied(self, threshold: Values) -> np.ndarray:
        """The share of H0 equal to the threshold."""
        reached = self.mass[count_above(self.sorted0, threshold, or_equal=True)]
        return (reached - self.mass[count_above(self.sorted0, threshold)]) / self.n0

    def pd_tied(self, threshold: Values) -> np.ndarray:
        """The share of H1 equal to the threshold."""
        return count_above(self.sorted1, threshold, or_equal=True) / self.n1 - self.pd(threshold)

    def tie_share(self, rank: np.ndarray) -> np.ndarray:
        """The share of scores equal to the threshold that would pass it, were ties shuffled."""
        threshold = self.threshold(rank)
        start = self.mass[count_above(self.sorted0, threshold)]
        own = self.mass[rank] - self.mass[np.maximum(rank - 1, 0)]
        run = self.pfa_tied(threshold) * self.n0 + own
        return (self.mass[rank] - start) / np.maximum(run, TINY)

    def pd_at_rank(self, rank: np.ndarray, *, split_ties: bool) -> np.ndarray:
        """PD at a rank from 0 to n0 + 1. Splitting ties spends the whole PFA of that rank."""
        threshold = self.threshold(rank)
        pd = self.pd(threshold)
        if split_ties:
            pd = pd + self.pd_tied(threshold) * self.tie_share(rank)
        return np.where(rank > self.n0, 1.0, pd)

    def pd_between_ranks(self, pfa: Values, *, split_ties: bool) -> np.ndarray:
        """PD at `pfa` exactly, interpolated between the ranks on either side."""
        pfa = np.maximum(pfa, 0.0)
        rank = self.rank(pfa)
        below, above = self.pd_at_rank(np.stack([rank, rank + 1]), split_ties=split_ties)
        share = (pfa * (self.n0 + 1) - self.mass[rank]) / (self.mass[rank + 1] - self.mass[rank])
        return below + (above - below) * np.minimum(np.maximum(share, 0.0), 1.0)

    def _tail(self, pfa: Values) -> tuple[np.ndarray, np.ndarray]:
        # One rank past the threshold, or a single huge weight just below it would go unseen.
        rank = np.minimum(self.rank(pfa) + 1, self.n0)
        return np.maximum(self.mass[rank], TINY), np.maximum(self._squares[rank], TINY)

    def exceedances(self, pfa: Values) -> np.ndarray:
        """The effective number of H0 datasets down to the threshold (Kish's formula)."""
        mass, squares = self._tail(pfa)
        return mass**2 / squares

    def support(self, pfa: Values) -> tuple[np.ndarray, np.ndarray]:
        """The effective exceedances that a weighted sample has near `pfa`, and those it needs.

        A mixture aimed beside a detector's tail misses rare heavy weights, and so understates both
        PFA and its error. Two signs remain: heavy weights a little below the threshold, and very
        uneven ones above it.
        """
        nearby = np.maximum(np.minimum(np.multiply.outer([1, 3, 10, 100], pfa), 0.1), pfa)
        exceedances = self.exceedances(nearby)
        unevenness = (self.rank(pfa) + 1) / np.maximum(exceedances[0], 1.0)
        return exceedances.min(axis=0), MIN_EXCEEDANCES * np.cbrt(unevenness)

    def supports(self, pfa: Values) -> np.ndarray:
        """Whether the H0 sample can set a threshold for `pfa`."""
        enough = self.weights is None or np.greater_equal(*self.support(pfa))
        return (self.rank(pfa) >= 1) & enough

    def supports_threshold(self, threshold: Values) -> np.ndarray:
        """Whether weights can support the PFA above a threshold. A plain count always can."""
        pfa = self.pfa(threshold)
        return np.ones(pfa.shape, bool) if self.weights is None else self.supports(pfa)

    def effective_size(self, pfa: float) -> float:
        """The size of a plain H0 sample that would estimate `pfa` as well: n0 without weights."""
        mass, squares = self._tail(pfa)
        return float(self.n0 * ((1 - pfa) / max(squares / mass - pfa, 1e-3 * pfa * (1 - pfa))))

    def p_value(self, score: Values) -> np.ndarray:
        """(1 + count) / (n0 + 1), where a new score takes the weight of the next one below it.

        A value that the weights cannot support is raised to the next that they can.
        """
        tail = self.mass[count_above(self.sorted0, score, or_equal=True) + 1] / (self.n0 + 1)
        if self.weights is not None:
            steps = self.mass[np.geomspace(1, self.n0, 200).astype(int)] / (self.n0 + 1)
            supported = self.supports(steps)
            cell = np.searchsorted(steps, tail)
            sound = np.append(False, supported) & np.append(supported, supported[-1])
            steps = np.append(steps[supported], np.inf)
            tail = np.where(sound[cell], tail, steps[np.searchsorted(steps, tail)])
        return np.minimum(tail + self.failed_mass / (self.n0 + 1), 1.0)

    def spans_the_bulk(self) -> bool:
        """Whether the sample says enough about ordinary H0 scores to give an AUC."""
        return self.weights is None or bool(self.supports(0.5))
