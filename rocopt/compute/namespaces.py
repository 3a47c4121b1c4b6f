"""Code that is written once, for an array namespace `xp` that is `numpy` or `jax.numpy`."""

from collections.abc import Callable
from types import ModuleType
from typing import Annotated, Any

import jax
import numpy as np

from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.platform import on_cpu

Namespace = ModuleType
#: An array of whichever namespace is in use.
AnyArray = Annotated[Any, "a NumPy or JAX array"]
#: A GPU takes the host's rows this many at a time. Fewer would not repay the compiling.
_GPU_ROWS = 4096


def by_row(function: Callable[..., AnyArray], *arrays: AnyArray, xp: Namespace) -> AnyArray:
    """`function` on each row of the `arrays`, stacked. It must work on both kinds of array.

    NumPy loops, so that rows stay in cache. A GPU would wait for that loop, so it takes the work.
    """
    if xp is not np:
        return jax.vmap(function)(*arrays)
    count = len(arrays[0])
    if on_cpu() or count < _GPU_ROWS:
        return np.stack(list(map(function, *arrays)))

    @kernel
    def each_row(*block: AnyArray) -> AnyArray:
        return jax.vmap(function)(*block)

    def from_row(first: int) -> np.ndarray:
        start = min(first, count - _GPU_ROWS)  # the last block reaches back, to keep one shape
        block = (array[start : start + _GPU_ROWS] for array in arrays)
        return to_host(each_row(*block))[first - start :]

    return np.concatenate([from_row(first) for first in range(0, count, _GPU_ROWS)])


def log_mixture(
    logs: Annotated[AnyArray, "parts columns"], weights: np.ndarray, xp: Namespace = np
) -> Annotated[AnyArray, "columns"]:
    """log Σ weights[i] · exp(logs[i]), without the parts of weight 0. SciPy's is far slower."""
    if not weights.all():
        logs, weights = logs[weights > 0], weights[weights > 0]
    if len(logs) == 1:
        return logs[0] + np.log(weights[0])
    top = xp.nan_to_num(logs.max(0), posinf=0, neginf=0)
    with np.errstate(divide="ignore"):
        return top + xp.log(xp.einsum("i,ij", weights, xp.exp(logs - top)))
