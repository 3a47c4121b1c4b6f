"""Which column is best at a PFA, and which tie with it."""

import numpy as np
from scipy import special

from rocopt.roc.estimates import roc_slope
from rocopt.roc.folds import Folds, in_first_fold
from rocopt.roc.rates import two_sided_z

GRID_STEP = 0.05  # in logit PFA
LOWEST_PFA = 1e-30
# In logit PFA at one exceedance. It shrinks as their fifth root, as a kernel's width should.
BANDWIDTH = 1.2


class Tuning:
    """Every column's ROC in each fold, on one fine grid: a single pass serves all PFAs.

    The tables have shape (folds, columns, grid).
    """

    def __init__(self, folds: Folds) -> None:
        self.folds = folds
        lightest = 1.0 if folds.weights is None else min(folds.weights.min(), 1.0)
        lowest = max(lightest / (folds.n0 + 1), LOWEST_PFA)
        self.logits = np.arange(special.logit(lowest), np.log(folds.n0) + GRID_STEP, GRID_STEP)
        self.pfas = special.expit(self.logits)
        shape = (folds.count, folds.columns, self.pfas.size)
        self.pd, self.thresholds, self.exceedances = np.empty((3, *shape))
        self.supported = np.empty(shape, bool)
        for column in range(folds.columns):
            for fold, sample in enumerate(folds.sort(column)):
                self.pd[fold, column] = sample.pd_between_ranks(self.pfas, split_ties=False)
                self.thresholds[fold, column] = sample.threshold(sample.rank(self.pfas))
                self.exceedances[fold, column] = sample.exceedances(self.pfas)
                self.supported[fold, column] = sample.supports(self.pfas)

    def _index(self, pfa: float) -> int:
        return min(int(np.searchsorted(self.pfas, pfa)), self.pfas.size - 1)

    def merit(self, fold: int, pfa: float) -> np.ndarray:
        """Each column's PD in one fold, averaged over nearby PFAs to quieten it."""
        index = self._index(pfa)
        exceedances = max(float(np.median(self.exceedances[fold, :, index])), 1.0)
        width = max(BANDWIDTH * (exceedances * (1 - pfa)) ** -0.2, GRID_STEP)
        centre = np.clip(special.logit(pfa), self.logits[0], self.logits[-1])
        kernel = special.softmax(-0.5 * ((self.logits - centre) / width) ** 2)
        merit = (self.pd[fold] * kernel).sum(axis=1)
        # Weights that miss a column's tail flatter it, so such a column is not in the running.
        supported = self.supported[fold, :, index]
        return np.where(supported, merit, -1.0) if supported.any() else merit

    def choose(self, pfa: float) -> list[int]:
        """The column to score in each fold, which is the best in the other."""
        return [int(self.merit(1 - fold, pfa).argmax()) for fold in range(2)]

    def tied(self, pfa: float, level: float) -> set[int]:
        """The columns that a paired test on all the data cannot tell from the best."""
        folds, index = self.folds, self._index(pfa)
        merit = (self.merit(0, pfa) + self.merit(1, pfa)) / 2
        best = int(merit.argmax())
        slope = np.mean([roc_slope(folds.ranked(best, fold), pfa) for fold in range(2)])
        firsts = in_first_fold(folds.n0), in_first_fold(folds.n1)

        def decisions(column: int) -> list[np.ndarray]:
            one, two = self.thresholds[:, column, index].tolist()
            sides = zip(folds.column(column), firsts, strict=True)
            return [(side > one) & first | (side > two) & ~first for side, first in sides]

        best0, best1 = decisions(best)
        variance = np.empty(folds.columns)
        for column in range(folds.columns):
            h0, h1 = decisions(column)
            differ = np.flatnonzero(h0 != best0)
            squares = differ.size if folds.weights is None else np.sum(folds.weights[differ] ** 2)
            variance[column] = (
                squares * (slope / folds.n0) ** 2 + np.count_nonzero(h1 != best1) / folds.n1**2
            )
        reach = two_sided_z(level) * np.sqrt(variance) + 1 / folds.n1
        return set(np.flatnonzero(merit[best] - merit <= reach).tolist())
