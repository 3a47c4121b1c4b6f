"""Binomial rates: intervals, guaranteed ranks and sample sizes."""

import math
from bisect import bisect_left

from scipy import special

from rocopt.base.arguments import probability, whole_number
from rocopt.roc.results import Interval, OperatingPoint


def two_sided_z(level: float) -> float:
    """Standard errors on each side of a two-sided interval."""
    return float(-special.ndtri((1 - level) / 2))


def rate_interval(k: int, n: int, level: float = 0.95) -> Interval:
    """The exact (Clopper-Pearson) two-sided interval for a rate, from k events in n trials."""
    k, n = whole_number("k", k, 0), whole_number("n", n, 1)
    if k > n:
        raise ValueError(f"k counts events in n trials, so it cannot exceed n: got {k} of {n}.")
    tail = (1 - probability("level", level)) / 2
    low = special.betaincinv(k, n - k + 1, tail) if k > 0 else 0.0
    high = special.betainccinv(k + 1, n - k, tail) if k < n else 1.0
    return float(low), float(high)


def wilson_interval(rate: float, n: float, z: float) -> Interval:
    """Wilson's score interval, whose coverage is near its level on average and not above it."""
    centre = rate * n + z * z / 2
    reach = z * math.sqrt(max(n * rate * (1 - rate), 0) + z * z / 4)
    return (centre - reach) / (n + z * z), (centre + reach) / (n + z * z)


def quantile_window(pfa: float, n: float, z: float) -> Interval:
    """The ranks, over n + 1, of two H0 scores that enclose the true threshold for `pfa`.

    The number of scores above that threshold is binomial. These are its quantiles, by the
    Cornish-Fisher expansion, so they hold for fractional ranks and effective sample sizes.
    """
    centre = n * pfa + 0.5 + (z * z - 1) * (1 - 2 * pfa) / 6
    reach = z * math.sqrt(n * pfa * (1 - pfa))
    low, high = (centre - reach) / (n + 1), (centre + reach) / (n + 1)
    return min(max(low, 0.0), pfa), max(min(high, 1.0), pfa)


def violation_probability(rank: int, n: float, pfa: float) -> float:
    """The chance that the rank-th largest of n H0 scores has a true PFA above `pfa`."""
    return float(special.betaincc(rank, n - rank + 1, pfa))


def guaranteed_rank(n: float, pfa: float, confidence: float) -> int:
    """The umbrella rule: the deepest rank from the top that keeps the guarantee, or 0."""
    ranks = range(1, int(min(n, 2 * n * pfa + 100)) + 1)
    return bisect_left(ranks, True, key=lambda k: violation_probability(k, n, pfa) > 1 - confidence)


def datasets_for_guarantee(pfa: float, confidence: float = 0.95, *, false_alarms: int = 0) -> int:
    """The fewest plain H0 datasets that keep the true PFA under `pfa` with this probability.

    `false_alarms` of them lie above the threshold. Allowing more takes more datasets, and gives
    a threshold that is less cautious.
    """
    pfa, confidence = probability("pfa", pfa), probability("confidence", confidence)
    rank = whole_number("false_alarms", false_alarms, 0) + 1
    sizes = range(rank, 2**62)
    index = bisect_left(
        sizes, True, key=lambda n: violation_probability(rank, n, pfa) <= 1 - confidence
    )
    if index == len(sizes):
        raise ValueError(f"No plain sample can guarantee pfa={pfa:g}. Use importance weights.")
    return sizes[index]


def datasets_for_precision(pilot: OperatingPoint, datasets: int, half_width: float) -> int:
    """The datasets that narrow `pd_interval` to ± `half_width`, given a pilot with `datasets`.

    The width falls as the square root of the size, when H0 and H1 grow by the same factor.
    """
    datasets = whole_number("datasets", datasets, 1)
    low, high = pilot.pd_interval
    factor = (high - low) / (2 * probability("half_width", half_width))
    return math.ceil(datasets * factor**2)
