"""Types that state an array's axes.

A batch holds one dataset in each *lane*. Inside kernels the lanes are the last axis, which fills a
CPU's vector units. On the host they are the first, and are called rows or datasets. An array that
has no name here is annotated in place, as in `Annotated[Array, "size rounds lanes"]`.

`size` is the number of a hypothesis's free parameters.
"""

from typing import Annotated, Any

import numpy as np
from jax import Array

# Inside kernels.
PerLane = Annotated[Array, "lanes"]
Vectors = Annotated[Array, "size lanes"]
Matrices = Annotated[Array, "size size lanes"]
Points = Annotated[Array, "size points lanes"]
PerPoint = Annotated[Array, "points lanes"]
#: A chain: at each draw, the unconstrained parameters and then the log likelihood.
Records = Annotated[Array, "draws size+1 lanes"]
#: One Threefry key in each lane.
Keys = Annotated[Array, "2 lanes"]
#: A number that is traced, so that changing it compiles nothing.
Scalar = Array | float

# On the host.
PerRow = Annotated[np.ndarray, "rows"]
Mask = Annotated[np.ndarray, "rows, bool"]
Indices = Annotated[np.ndarray, "rows, int"]
#: `Keys` on the host, where they too keep the lanes last.
Streams = Annotated[np.ndarray, "2 lanes"]

# Pytrees: nested dicts and tuples of arrays, whose structure only their maker knows.
PyTree = Annotated[Any, "a pytree of arrays"]
LanesLast = Annotated[Any, "a pytree of (..., lanes) arrays"]
RowsFirst = Annotated[Any, "a pytree of (rows, ...) arrays"]
