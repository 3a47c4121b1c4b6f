"""Running some of a batch's lanes in a narrower batch of their own."""

from collections.abc import Callable

import jax
import numpy as np

from rocopt.compute.axes import Indices, LanesLast, Mask, RowsFirst
from rocopt.compute.kernels import to_host

#: Widths are multiples of this, which fills a CPU's widest vector with float32.
VECTOR_LANES = 16


def on_gathered_lanes(
    work: Callable[..., RowsFirst], inputs: tuple[LanesLast, ...], wanted: Mask, narrowing: int
) -> RowsFirst:
    """`work(*inputs, mask)` for the `wanted` lanes, in batches about `narrowing` times narrower.

    `mask` marks the lanes of each batch that are not padding. The result has a row for every lane
    of the `inputs`, but only the wanted rows mean anything.
    """
    width = VECTOR_LANES * max(len(wanted) // (VECTOR_LANES * narrowing), 1)
    if narrowing == 1 or len(wanted) < 2 * width:
        return work(*inputs, wanted)
    chosen, inputs = np.flatnonzero(wanted), to_host(inputs)

    def run(group: Indices) -> RowsFirst:
        gathered = jax.tree.map(lambda x: x[..., np.resize(group, width)], inputs)
        return to_host(work(*gathered, np.arange(width) < len(group)))

    results = map(run, np.split(chosen, range(width, len(chosen), width)))
    position_among_chosen = np.maximum(wanted.cumsum() - 1, 0)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[position_among_chosen], *results)
