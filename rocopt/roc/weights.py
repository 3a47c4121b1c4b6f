"""Rates at a given threshold from an H0 sample that may have importance weights."""

import numpy as np

from rocopt.roc.checks import TooFewDatasets
from rocopt.roc.ranked import Ranked
from rocopt.roc.rates import rate_interval
from rocopt.roc.results import Interval


def weighted_rate(
    events: np.ndarray, weights: np.ndarray | None, level: float
) -> tuple[float, Interval]:
    """The probability of the masked `events`, and its interval.

    Weighted events count as their effective number (Kish, 1965).
    """
    count, total = int(events.sum()), len(events)
    if weights is None or not count:
        low, high = rate_interval(count, total, level)
        return count / total, (low, min(high * (1.0 if weights is None else weights.max()), 1.0))
    mass = float(weights[events].sum())
    effective = max(round(mass**2 / np.square(weights[events]).sum()), 1)
    low, high = np.minimum(np.array(rate_interval(effective, total, level)) * mass / effective, 1.0)
    return min(mass / total, 1.0), (float(low), float(high))


def supported_thresholds(
    h0_scores: np.ndarray, weights: np.ndarray | None, thresholds: np.ndarray
) -> np.ndarray:
    """Whether the weights can support the PFA at each threshold. A NaN score is no detection."""
    if weights is None:
        return np.ones(np.shape(thresholds), bool)
    scores = np.where(np.isnan(h0_scores), -np.inf, h0_scores).astype(float)
    return Ranked(scores, np.zeros(1), weights).supports_threshold(thresholds)


def require_support(h0_scores: np.ndarray, weights: np.ndarray | None, threshold: float) -> None:
    """Refuse a PFA from weights, by the test that a threshold chosen from them must pass too."""
    if not supported_thresholds(h0_scores, weights, np.array(threshold)):
        raise TooFewDatasets(
            f"The weighted H0 sample cannot support the PFA at a threshold of {threshold:.6g}: too "
            "few of its datasets lie near that, or a few of them carry most of the weight. "
            "Simulate more, or give family= a model that makes this detector's false alarms common."
        )
