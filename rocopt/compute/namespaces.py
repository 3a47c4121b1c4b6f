"""Code that is written once, for an array namespace `xp` that is `numpy` or `jax.numpy`."""

from collections.abc import Callable
from types import ModuleType
from typing import Annotated, Any

import jax
import numpy as np

Namespace = ModuleType
#: An array of whichever namespace is in use.
AnyArray = Annotated[Any, "a NumPy or JAX array"]


def by_row(function: Callable[..., AnyArray], *arrays: AnyArray, xp: Namespace) -> AnyArray:
    """`function` on each row of the `arrays`, stacked. NumPy loops, so that rows stay in cache."""
    if xp is np:
        return np.stack(list(map(function, *arrays)))
    return jax.vmap(function)(*arrays)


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
