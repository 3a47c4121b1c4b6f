"""Whether importance weights have too heavy a tail: the Pareto k of Vehtari et al. (2024).

Past k = 0.7 their mean converges too slowly for any standard error to hold (arXiv:1507.02646).
"""

import math
from typing import Annotated

import numpy as np

from rocopt.compute.axes import Mask, PerRow

Tails = Annotated[np.ndarray, "rows TAIL, rising"]

#: How many of the largest weights are fitted: about three times the root of a round's samples.
TAIL = 128
_WORST_SHAPE, _GRID = 0.7, 32


def largest(log_weights: Annotated[np.ndarray, "rows samples"]) -> Tails:
    """The tail of each row."""
    return np.sort(np.partition(log_weights, -TAIL, 1)[:, -TAIL:], 1)


def heavy_tailed(log_shares: Tails, limit: float) -> Mask:
    """The rows whose largest share of the total weight exceeds `limit`, and whose k is too high."""
    heavy = log_shares[:, -1] > math.log(limit)
    heavy[heavy] = ~(pareto_shape(np.exp(log_shares[heavy])) < _WORST_SHAPE)
    return heavy


def pareto_shape(weights: Tails) -> PerRow:
    """k of a generalised Pareto fit to their excesses (Zhang and Stephens, 2009)."""
    excess = weights[:, 1:] - weights[:, :1]
    count, quartile = excess.shape[1], excess[:, excess.shape[1] // 4, None]
    steps = 1 - np.sqrt(_GRID / (np.arange(_GRID) + 0.5))
    rates = 1 / excess[:, -1:] + steps / (3 * quartile)
    shapes = np.log1p(-rates[..., None] * excess[:, None]).mean(2)
    profile = count * (np.log(-rates / shapes) - shapes - 1)
    posterior = np.exp(profile - profile.max(1, keepdims=True))
    rate = (rates * posterior).sum(1) / posterior.sum(1)
    return np.log1p(-rate[:, None] * excess).mean(1)
