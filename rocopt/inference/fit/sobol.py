"""Randomised Sobol sets (Sobol', 1967), which cover a cube far more evenly than random points."""

import functools
from typing import Annotated

import jax
import numpy as np
import scipy  # its `stats`, which is slow to import, loads on first use
from jax import Array

from rocopt.compute import streams
from rocopt.compute.axes import Keys, Points, Scalar

#: Points of the unit cube, with each coordinate as a uint32.
SobolSet = Annotated[Array, "size points"]
SobolSets = Annotated[Array | np.ndarray, "sets size points"]


@functools.cache
def sobol_sets(size: int, sets: int, points: int) -> SobolSets:
    """Independently scrambled sets, from SciPy. They are the same in every run."""
    rng = np.random.default_rng(0)
    cubes = [scipy.stats.qmc.Sobol(size, bits=32, rng=rng).random(points).T for _ in range(sets)]
    return np.ldexp(cubes, 32).astype(np.uint32)


def digitally_shifted(sobol_set: SobolSet, keys: Keys, block: Scalar) -> Points:
    """The set on the cube (−1, 1)^size, with its bits flipped by a random mask in each lane.

    Every point is then uniform, so that averages are unbiased, and the set stays as even as it was.
    """
    # Without the barrier, XLA would run the cipher again for every point.
    masks = jax.lax.optimization_barrier(streams.bits(keys, block, (len(sobol_set), 1)))
    return 2 * streams.uniform(sobol_set[..., None] ^ masks) - 1
