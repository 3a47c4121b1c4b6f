"""Telling a maximum that does not exist from one that is far away."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from rocopt.models.space import Space

# In u, 25 takes a bounded parameter 1e11 times nearer to its bound, or further from it.
_FAR_IN_LOGS, _FAR_IN_SDS = 25.0, 1e9


class UnboundedMaximum(UserWarning):
    """A likelihood, or a ratio of two, has no maximum. The GLRT's score is then infinite."""


def unbounded(
    spaces: Sequence[Space],
    start: np.ndarray,
    end: np.ndarray,
    value: np.ndarray,
    evaluate: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Which lanes' climbs went out of all proportion, and were still gaining out there.

    `start` and `end` hold the u of each of `spaces` in turn, and `value` is the height at `end`.
    """
    limits = []
    for space in spaces:
        in_logs = space.mask("bounded") | np.isin(np.arange(space.size), space.squeezed)
        limits.append(
            np.where(in_logs, _FAR_IN_LOGS, _FAR_IN_SDS * np.diag(space.covariance) ** 0.5)
        )
    reach = (np.abs(end - start) / np.concatenate(limits)[:, None]).max(0)
    if not (far := reach > 1).any():
        return far
    return far & (value > evaluate(start + (end - start) / (2 * np.maximum(reach, 1))) + 1)


def warn_unbounded(lanes: np.ndarray, what: str) -> None:
    """Say that `what` has no maximum, if that is so in any of the `lanes`."""
    if lanes.any():
        warnings.warn(
            f"{what} is unbounded for some datasets, so their GLRT is infinite. Bound the "
            "parameters, with priors such as Uniform(low, high).",
            UnboundedMaximum,
            stacklevel=2,
        )
