"""Telling a maximum that does not exist from one that is far away."""

import warnings
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np

from rocopt.compute.axes import Mask, PerRow
from rocopt.models.space import Space

HostVectors = Annotated[np.ndarray, "size lanes"]

# How far a climb must move in u to be suspect. On a logarithmic axis, 25 takes a parameter 1e11
# times nearer to its bound, or further from it. Other axes are measured in the prior's sd.
_FAR_IN_LOGS, _FAR_IN_SDS = 25.0, 1e9


class UnboundedMaximum(UserWarning):
    """A likelihood, or a ratio of two, has no maximum. The GLRT's score is then infinite."""


def unbounded(
    spaces: Sequence[Space],
    start: HostVectors,
    end: HostVectors,
    value: PerRow,
    function: Callable[[HostVectors], PerRow],
) -> Mask:
    """The lanes in which `function` seems to rise without limit.

    A climb went from `start` to `end`, where it reached `value`. Each point is the u of each of
    `spaces` in turn. The function is taken to be unbounded if the climb moved an extreme distance,
    and if `value` is more than 1 above the function at half of that extreme distance.
    """
    limits = []
    for space in spaces:
        in_logs = space.mask("bounded") | np.isin(np.arange(space.size), space.squeezed)
        prior_sd = np.diag(space.covariance) ** 0.5
        limits.append(np.where(in_logs, _FAR_IN_LOGS, _FAR_IN_SDS * prior_sd))
    distance = (np.abs(end - start) / np.concatenate(limits)[:, None]).max(0)
    if not (far := distance > 1).any():
        return far
    halfway_out = start + (end - start) / (2 * np.maximum(distance, 1))
    return far & (value > function(halfway_out) + 1)


def warn_unbounded(lanes: Mask, what: str) -> None:
    """Say that `what` has no maximum, if that is so in any of the `lanes`."""
    if lanes.any():
        warnings.warn(
            f"{what} is unbounded for some datasets, so their GLRT is infinite. Bound the "
            "parameters, with priors such as Uniform(low, high).",
            UnboundedMaximum,
            stacklevel=2,
        )
