"""Running some of a batch's lanes in a narrower batch of their own."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rocopt.compute.kernels import to_host

_VECTOR = 16


def in_groups(work: Callable[..., Any], inputs: Any, lanes: np.ndarray, parts: int) -> Any:
    """`work(*inputs, lanes)`, on just those `lanes`, in batches about `parts` times narrower.

    The inputs have the lanes last. The result has them first, and its other rows mean nothing.
    """
    narrow = _VECTOR * max(len(lanes) // (_VECTOR * parts), 1)
    if len(lanes) < 2 * narrow:
        return work(*inputs, lanes)
    chosen, inputs = np.flatnonzero(lanes), to_host(inputs)

    def of(group: np.ndarray) -> Any:
        gathered = jax.tree.map(lambda x: x[..., np.resize(group, narrow)], inputs)
        return to_host(work(*gathered, np.arange(narrow) < len(group)))

    found = map(of, np.split(chosen, range(narrow, len(chosen), narrow)))
    rows = np.maximum(lanes.cumsum() - 1, 0)
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[rows], *found)
