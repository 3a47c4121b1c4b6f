"""One random stream per dataset, fixed by the seed, the dataset's origin and its index.

A stream is a Threefry key, and a batch of them has shape (2, lanes). The cipher is written out
here because JAX's own runs as a loop on CPUs, where it would cost more than a small likelihood.
Saved studies are replayed from their seeds, so the numbers below must never change.
"""

from enum import IntEnum

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rocopt.compute.axes import Indices, Keys, Scalar, Streams
from rocopt.compute.namespaces import AnyArray

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


class Origin(IntEnum):
    """Where a dataset comes from. Datasets of different origins have independent streams."""

    H0 = 0
    H1 = 1
    #: The user's own data.
    GIVEN = 2
    #: The pilot that chooses the mixture for rare false alarms.
    TAIL_PILOT = 3
    #: The pools of a parameter grid take this and the next few numbers, two per pool.
    GRIDS = 10
    #: The fixed inputs at which a model's values are recorded.
    PROBES = 100
    #: The pilot that chooses the engine takes this and the next number, for H0 and H1.
    AUDIT = 200


class Use(IntEnum):
    """What a branch of a dataset's stream is for."""

    TRUTH = 0
    DATA = 1
    ATTEMPT = 2
    HYPOTHESIS = 3
    WARM_UP = 4
    CHAIN = 5
    EVIDENCE = 6
    COPY = 7
    MIXTURE = 8
    REFIT = 9


def threefry(key: AnyArray, x: AnyArray, y: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), on NumPy or JAX uint32 arrays."""
    words = key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA)
    x, y = x + words[0], y + words[1]
    for step in range(1, 6):
        for bits in _ROTATIONS[(step - 1) % 2]:
            x = x + y
            y = ((y << bits) | (y >> (32 - bits))) ^ x
        x, y = x + words[step % 3], y + words[(step + 1) % 3] + np.uint32(step)
    return x, y


def dataset_streams(seed: int, origin: int, indices: Indices) -> Streams:
    """The streams of the datasets with these indices."""
    root = np.array(divmod(seed, 2**32), np.uint32)[:, None]
    return branch(root, origin, indices)


def branch(streams: Streams, use: int, number: ArrayLike = 0) -> Streams:
    """Independent streams for one use, and within it one `number`. Runs on the host."""
    return np.stack(threefry(streams, np.uint32(use), np.asarray(number, np.uint32)))


def generator(stream: np.ndarray) -> np.random.Generator:
    """One lane's stream as a source of random numbers on the host."""
    return np.random.Generator(np.random.Philox(key=int(stream[0]) << 32 | int(stream[1])))


def jax_keys(streams: Keys) -> Array:
    """The streams as `jax.random` keys, one per lane."""
    return jax.random.wrap_key_data(streams.T, impl="threefry2x32")


def bits(streams: Keys, block: Scalar, shape: tuple[int, ...]) -> Array:
    """Block number `block` of each stream, as uint32 of shape (*shape, lanes)."""
    counters = jnp.arange(np.prod(shape), dtype=jnp.uint32).reshape(*shape, 1)
    return threefry(streams, jnp.asarray(block, jnp.uint32), counters)[0]


def uniform(words: Array) -> Array:
    """uint32 values as float32 strictly between 0 and 1."""
    return ((words >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23
