"""Score matrices, split into folds and sorted a column at a time."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from rocopt.roc import checks
from rocopt.roc.estimates import Estimate
from rocopt.roc.ranked import Ranked

# Neighbouring PFAs mostly choose the same columns, so a few sorted ones are worth keeping.
KEPT_SORTS = 8

Rows = np.ndarray | slice


def in_first_fold(datasets: int) -> np.ndarray:
    """One row of each consecutive pair, picked by the golden-ratio sequence.

    Plain alternation would put a whole component of an interleaved mixture in one fold.
    """
    rows = np.arange(datasets)
    return (rows % 2 == 0) == ((rows // 2 * 0.6180339887498949) % 1 < 0.5)


def fold_rows(datasets: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each of two folds, for cross-fitting: one tunes what the other scores."""
    first = in_first_fold(datasets)
    return np.flatnonzero(first), np.flatnonzero(~first)


class Folds:
    """Checked scores, in two folds if there is a column to choose and otherwise in one."""

    def __init__(
        self,
        h0: ArrayLike,
        h1: ArrayLike,
        weights: ArrayLike | None,
        h0_failed: ArrayLike | None,
        h1_failed: ArrayLike | None,
    ) -> None:
        checks.require_distinct(h0, h1)
        self.h0, self.h0_failed = checks.score_matrix(h0, h0_failed, "h0")
        self.h1, self.h1_failed = checks.score_matrix(h1, h1_failed, "h1")
        self.n0, self.n1, self.columns = len(self.h0), len(self.h1), self.h0.shape[1]
        self.weights = checks.importance_weights(weights, self.n0)
        if self.h1.shape[1] != self.columns:
            raise ValueError(
                "The H0 and H1 scores must have the same columns, one per detector: "
                f"got shapes {self.h0.shape} and {self.h1.shape}."
            )
        self.count = 1 if self.columns == 1 else 2
        if min(self.n0, self.n1) < self.count**2:
            raise checks.TooFewDatasets(
                "Choosing a column needs at least 4 datasets per hypothesis, got "
                f"{self.n0} and {self.n1}."
            )
        self._kept: dict[tuple[int, int], Ranked] = {}

    @cached_property
    def rows(self) -> Sequence[tuple[Rows, Rows]]:
        """Each fold's H0 and H1 rows."""
        if self.count == 1:
            return [(slice(None), slice(None))]
        return list(zip(fold_rows(self.n0), fold_rows(self.n1), strict=True))

    @cached_property
    def _failed_rows(self) -> tuple[np.ndarray, np.ndarray]:
        return np.flatnonzero(self.h0_failed), np.flatnonzero(self.h1_failed)

    @cached_property
    def _shared(self) -> list[tuple[np.ndarray | None, float, int]]:
        """Each fold's weights, failed H0 weight and failed H1 count."""
        failed = self.h0_failed if self.weights is None else self.h0_failed * self.weights
        return [
            (
                None if self.weights is None else self.weights[rows0],
                float(failed[rows0].sum()),
                int(self.h1_failed[rows1].sum()),
            )
            for rows0, rows1 in self.rows
        ]

    def column(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """One column's H0 and H1 scores, with -inf for failed datasets."""
        sides = [self.h0[:, column], self.h1[:, column]]
        for index, failed in enumerate(self._failed_rows):
            if failed.size:
                sides[index] = sides[index].copy()
                sides[index][failed] = -np.inf
        return np.ascontiguousarray(sides[0]), np.ascontiguousarray(sides[1])

    def sort(self, column: int) -> list[Ranked]:
        """One column in every fold."""
        h0, h1 = self.column(column)
        return [
            Ranked(h0[rows0], h1[rows1], *shared)
            for (rows0, rows1), shared in zip(self.rows, self._shared, strict=True)
        ]

    def ranked(self, column: int, fold: int) -> Ranked:
        """One column in one fold, sorted again only if it has not been used lately."""
        kept = dict(self._kept)
        if (column, fold) not in kept:
            kept.update({(column, index): part for index, part in enumerate(self.sort(column))})
        kept[column, fold] = sample = kept.pop((column, fold))
        self._kept = dict(list(kept.items())[-KEPT_SORTS:])
        return sample

    def tuning_variance(
        self, columns: Sequence[int], statistic: Callable[[Ranked], Estimate]
    ) -> float:
        """The variance that choosing columns adds to a cross-fitted statistic.

        Each fold scores the other's choice, so their errors are not independent, and only one of
        the two choices is handed out. Both effects come from the noise that the plausible columns
        do not share, which half the paired variance between the two choices estimates.
        """
        if len(set(columns)) == 1:
            return 0.0
        gaps = [
            statistic(self.ranked(columns[0], fold)) - statistic(self.ranked(columns[1], fold))
            for fold in range(self.count)
        ]
        return sum(gap.variance for gap in gaps) / self.count**2 / 2

    def cross_fit(
        self, columns: Sequence[int], statistic: Callable[[Ranked], Estimate]
    ) -> Estimate:
        """A statistic averaged over the folds, each with its own column."""
        h0, h1, totals = np.empty(self.n0), np.empty(self.n1), np.zeros(3)
        for fold, (rows0, rows1) in enumerate(self.rows):
            part = statistic(self.ranked(columns[fold], fold))
            h0[rows0], h1[rows1] = part.h0 - part.h0.mean(), part.h1 - part.h1.mean()
            totals += part.h1.size / self.n1 * np.array([part.value, part.down, part.up])
        value, down, up = totals.tolist()
        return Estimate(value, h0, h1, down, up, self.tuning_variance(columns, statistic))
