"""The ROC of one detector, from anyone's scores."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from rocopt.base.arguments import probability
from rocopt.roc import checks
from rocopt.roc.estimates import sorted_area
from rocopt.roc.family import Family
from rocopt.roc.ranked import Ranked
from rocopt.roc.rates import rate_interval, two_sided_z
from rocopt.roc.results import Comparison, Interval, OperatingPoint, Roc, read_only


@dataclass(frozen=True, eq=False)
class Curve:
    """An empirical ROC. Make one with `roc_curve`; each part is computed when first used."""

    _family: Family = field(repr=False)
    level: float = 0.95

    def __repr__(self) -> str:
        text = f"{self._sample.n0} H0 and {self._sample.n1} H1 scores"
        if self._sample.spans_the_bulk():
            low, high = self.auc_interval
            text += f", AUC {self.auc:.4f}, {100 * self.level:g}% interval {low:.4f} to {high:.4f}"
        return f"Curve({text})"

    @property
    def _sample(self) -> Ranked:
        return self._family.folds.ranked(0, 0)

    @cached_property
    def thresholds(self) -> np.ndarray:
        """Every distinct score, falling, and then -inf for the vertex (1, 1)."""
        sample = self._sample
        scores = np.unique(np.concatenate([sample.sorted0, sample.sorted1]))
        return read_only(np.append(scores[::-1], scores.dtype.type(-np.inf)))

    @cached_property
    def pfa(self) -> np.ndarray:
        """The share of H0 strictly above each threshold, ending at 1."""
        return read_only(np.append(self._sample.pfa(self.thresholds[:-1]), 1.0))

    @cached_property
    def pd(self) -> np.ndarray:
        """The share of H1 strictly above each threshold, ending at 1."""
        return read_only(np.append(self._sample.pd(self.thresholds[:-1]), 1.0))

    @cached_property
    def _area(self) -> tuple[float, float, float, float]:
        if not self._sample.spans_the_bulk():
            raise checks.TooFewDatasets(
                "The weighted H0 sample has too few ordinary datasets for an AUC. "
                "Draw a share of it from H0 itself, or use partial_auc."
            )
        area = sorted_area(self._sample)
        return area.value, math.sqrt(area.variance), area.down, area.up

    @property
    def auc(self) -> float:
        """The chance that an H1 score beats an H0 score, ties counting one half."""
        return self._area[0]

    @property
    def auc_error(self) -> float:
        """DeLong's standard error; NaN if a hypothesis has a single score."""
        return self._area[1]

    @property
    def auc_interval(self) -> Interval:
        """An interval on the logit scale, or an exact one if the scores show no variance."""
        auc, error, down, up = self._area
        if math.isnan(error):
            return 0.0, 1.0
        if error > 1e-15 and 0 < auc < 1:
            reach = two_sided_z(self.level) * error / (auc * (1 - auc))
            low, high = special.expit(special.logit(auc) + np.array([-reach, reach])).tolist()
        else:
            # Disjoint pairs are independent, and all of them came out alike.
            pairs = min(self._sample.n0, self._sample.n1)
            alike = rate_interval(pairs, pairs, self.level)[0]
            low, high = auc * alike, 1 - (1 - auc) * alike
        return max(low - down, 0.0), min(high + up, 1.0)

    def partial_auc(self, max_pfa: float) -> float:
        """The area from PFA 0 to `max_pfa`, not rescaled: at most `max_pfa`."""
        if np.ndim(max_pfa) == 0 and max_pfa == 1:
            return self.auc
        max_pfa = probability("max_pfa", max_pfa)
        self._family.require(max_pfa)
        return sorted_area(self._sample, max_pfa).value

    def operating_point(
        self, pfa: float, *, confidence: float | None = None, level: float | None = None
    ) -> OperatingPoint:
        """The threshold for `pfa`, and PD with an interval that includes the threshold's noise.

        The threshold's true PFA is at most `pfa` on average, or with probability `confidence`.
        """
        return self._family.operating_point(pfa, confidence=confidence, level=self._level(level))

    def roc(self, pfas: ArrayLike | None = None, *, level: float | None = None) -> Roc:
        """PD with a pointwise band, by default on a grid that suits linear and log axes."""
        return self._family.roc(pfas, level=self._level(level))

    def compare(self, other: "Curve", pfa: float, *, level: float | None = None) -> Comparison:
        """This detector minus another that scored the same datasets in the same order."""
        if not isinstance(other, Curve):
            raise TypeError(f"other must come from roc_curve, got {type(other).__name__}.")
        return self._family.compare(other._family, pfa, level=self._level(level))

    def p_value(self, score: ArrayLike) -> float | np.ndarray:
        """The H0 tail probability of new scores: (1 + count) / (n + 1) without weights."""
        return self._family.p_value(score)

    def _level(self, level: float | None) -> float:
        return self.level if level is None else level


def roc_curve(
    h0_scores: ArrayLike,
    h1_scores: ArrayLike,
    *,
    h0_weights: ArrayLike | None = None,
    h0_failed: ArrayLike | None = None,
    h1_failed: ArrayLike | None = None,
    level: float = 0.95,
) -> Curve:
    """The ROC of scores that are larger under H1, with intervals at `level`.

    `h0_scores` and `h1_scores` have one number per dataset. Only their order counts: infinities
    are allowed, and only equal scores tie. `h0_weights` are importance weights p0/q for H0
    datasets drawn from q. The masks mark datasets without a score, which count as no detection
    while the intervals allow for the opposite.
    """
    checks.require_distinct(h0_scores, h1_scores)
    family = Family(
        checks.score_vector(h0_scores, "h0_scores").copy(),
        checks.score_vector(h1_scores, "h1_scores").copy(),
        h0_weights=h0_weights,
        h0_failed=h0_failed,
        h1_failed=h1_failed,
    )
    return Curve(family, probability("level", level))


def p_value(
    score: ArrayLike,
    h0_scores: ArrayLike,
    *,
    h0_weights: ArrayLike | None = None,
    h0_failed: ArrayLike | None = None,
) -> float | np.ndarray:
    """The tail probability of `score` among `h0_scores`, for when there are no H1 scores."""
    checks.require_distinct(h0_scores, score)
    return roc_curve(h0_scores, [0.0], h0_weights=h0_weights, h0_failed=h0_failed).p_value(score)
