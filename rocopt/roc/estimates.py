"""PD and areas with each dataset's influence on them, from which every paired error follows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from rocopt.roc.ranked import Ranked, count_above
from rocopt.roc.rates import quantile_window, two_sided_z, wilson_interval
from rocopt.roc.results import Difference, Interval

# The slope of the ROC is read across this many standard errors of the PFA on either side.
SLOPE_REACH = 2.0


@dataclass(frozen=True)
class Estimate:
    """A statistic whose error is, to first order, that of mean(h0) + mean(h1).

    Failed datasets could lower it by `down` or raise it by `up`. `extra` is variance that the
    influences do not show.
    """

    value: float
    h0: np.ndarray
    h1: np.ndarray
    down: float = 0.0
    up: float = 0.0
    extra: float = 0.0

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(
            self.value - other.value,
            self.h0 - other.h0,
            self.h1 - other.h1,
            self.down + other.up,
            self.up + other.down,
            self.extra + other.extra,
        )

    @property
    def variance(self) -> float:
        """DeLong's form; NaN where a hypothesis has a single dataset."""
        if min(self.h0.size, self.h1.size) < 2:
            return math.nan
        return sum(float(side.var(ddof=1)) / side.size for side in (self.h0, self.h1)) + self.extra

    @property
    def degrees_of_freedom(self) -> float:
        """Satterthwaite's, from the influences' kurtosis: few, if few datasets set the variance."""
        variance, noise = max(self.variance, 1e-300), 0.0
        for side in (self.h0, self.h1):
            noise += float(np.var((side - side.mean()) ** 2 / variance)) / side.size**3
        return 2 / max(noise, 1e-12)

    def against_zero(self, level: float, *, student: bool = True) -> Difference:
        """The interval and test for an estimate that is a difference: Student's, or else Wald's."""
        error = math.sqrt(self.variance)
        if math.isnan(error):
            return Difference(self.value, error, (-1.0, 1.0), math.nan)
        freedom = self.degrees_of_freedom if student else math.inf
        low, high = self.value - self.down, self.value + self.up
        distance = max(low, -high, 0.0)
        p_value = 2 * float(special.stdtr(freedom, -distance / max(error, 1e-100)))
        reach = error * float(special.stdtrit(freedom, (1 + level) / 2))
        interval = max(low - reach, -1.0), min(high + reach, 1.0)
        return Difference(self.value, error, interval, p_value)


def roc_slope(sample: Ranked, pfa: float) -> float:
    """dPD/dPFA, which turns the threshold's noise into noise in PD."""
    left, right = quantile_window(pfa, sample.effective_size(pfa), SLOPE_REACH)
    low, high = sample.pd_between_ranks(np.array([left, right]), split_ties=True)
    # A long run of ties is a straight stretch, whose slope a window across its end understates.
    threshold = sample.threshold(sample.rank(pfa))
    run = max(float(sample.pfa_tied(threshold)), (right - left) / 2)
    return max(float(high - low) / (right - left), float(sample.pd_tied(threshold)) / run)


def pd_estimate(sample: Ranked, pfa: float) -> Estimate:
    """PD at `pfa`, with ties split so that two detectors are compared at the same PFA."""
    rank = sample.rank(pfa)
    threshold, share = sample.threshold(rank), sample.tie_share(rank)
    h0, h1 = ((side > threshold) + share * (side == threshold) for side in (sample.h0, sample.h1))
    h0 *= -roc_slope(sample, pfa) * (1.0 if sample.weights is None else sample.weights)
    pd = float(sample.pd_at_rank(rank, split_ties=True))
    worst_rank = sample.rank(max(pfa - sample.failed_mass / (sample.n0 + 1), 0.0))
    down = pd - float(sample.pd_at_rank(worst_rank, split_ties=True))
    return Estimate(pd, h0, h1, down, sample.failed_h1 / sample.n1)


def sorted_area(sample: Ranked, max_pfa: float = 1.0) -> Estimate:
    """The area under the ROC from 0 to `max_pfa`, with influences in order of rising score.

    Each H1 score covers the PFAs past its own, and each H0 score takes away the part of the area
    that the H1 scores below it would have covered. At `max_pfa` = 1 these are DeLong's placements.
    """
    above, reached, repeats = _places(sample.sorted0, sample.sorted1)
    start, end = sample.mass[above] / sample.n0, sample.mass[reached] / sample.n0
    h1 = np.repeat(_mean_shortfall(start, end, max_pfa), repeats)
    limit = 1.0 if max_pfa == 1 else np.average(_share_below(start, end, max_pfa), weights=repeats)
    above, reached, repeats = _places(sample.sorted1, sample.sorted0)
    h0 = np.repeat(-_mean_shortfall(above / sample.n1, reached / sample.n1, limit), repeats)
    if sample.weights is not None:
        h0 *= sample.weights[sample.order0]
    down, up = sample.failed_mass / sample.n0, max_pfa * sample.failed_h1 / sample.n1
    return Estimate(float(h1.mean()), h0, h1, min(down * float(limit), max_pfa), up)


def area_estimate(sample: Ranked, max_pfa: float) -> Estimate:
    """The same area, with influences in the datasets' own order, ready for pairing."""
    area = sorted_area(sample, max_pfa)
    h0, h1 = np.empty(sample.n0), np.empty(sample.n1)
    h0[sample.order0], h1[sample.order1] = area.h0, area.h1
    return Estimate(area.value, h0, h1, area.down, area.up)


def _places(ascending: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each distinct sorted value: the scores above it, those at or above it, its repeats."""
    edges = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))
    distinct = values[edges[:-1]]
    above = count_above(ascending, distinct)
    reached = above.copy()
    tied = np.flatnonzero(ascending[ascending.size - 1 - above] == distinct)
    reached[tied] = count_above(ascending, distinct[tied], or_equal=True)
    return above, reached, np.diff(edges)


def _share_below(start: np.ndarray, end: np.ndarray, limit: float) -> np.ndarray:
    """P(U < limit) for U uniform from start to end, which may coincide."""
    share = (start < limit).astype(float)
    cut = np.flatnonzero((start < limit) & (limit < end))
    share[cut] = (limit - start[cut]) / (end[cut] - start[cut])
    return share


def _mean_shortfall(start: np.ndarray, end: np.ndarray, limit: float) -> np.ndarray:
    """E max(limit - U, 0) for the same U."""
    return _share_below(start, end, limit) * (limit - (start + np.minimum(end, limit)) / 2)


def pd_interval(folds: Sequence[Ranked], pfa: float, level: float, extra: float = 0.0) -> Interval:
    """An interval for the folds' mean PD at a true PFA of `pfa`.

    On each side, the reach of the threshold's noise, read off the ROC itself, is added in
    quadrature to that of the H1 count. The lower limit takes the worst of ties and failed
    datasets, and the upper limit the best.
    """
    z, n1 = two_sided_z(level), sum(fold.n1 for fold in folds)
    left, right = quantile_window(pfa, sum(fold.effective_size(pfa) for fold in folds), z)
    worst, best, step = np.zeros(2), np.zeros(2), 0.0
    for fold in folds:
        spent = fold.failed_mass / (fold.n0 + 1)
        worst += fold.n1 * fold.pd_between_ranks(np.array([pfa, left]) - spent, split_ties=False)
        best += fold.n1 * fold.pd_between_ranks(np.array([pfa, right]), split_ties=True)
        best += fold.failed_h1
        step += fold.n1 * float(fold.pd_tied(fold.threshold(fold.rank(left))))
    (low, lowest), (high, highest) = worst / n1, np.minimum(best / n1, 1.0)
    tuning = z * math.sqrt(extra)
    low -= math.hypot(low - lowest, low - wilson_interval(low, n1, z)[0], tuning)
    high += math.hypot(highest - high, wilson_interval(high, n1, z)[1] - high, tuning)
    # Where ties make PD jump, the foot of the jump is as likely as its top, with noise of its own.
    low = min(low, max(wilson_interval(lowest, n1, z)[0], lowest - step / n1))
    return max(float(low), 0.0), min(float(high), 1.0)
