"""One random stream a dataset, fixed by the seed, the hypothesis and the dataset's index.

A stream is a Threefry key, and a batch of them has shape (2, lanes). The cipher is written out
here because JAX's own runs as a loop on CPUs, where it would cost more than a small likelihood.
"""

from enum import IntEnum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

GIVEN_DATA = 2  # stands for the hypothesis of a dataset that no study simulated
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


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


def threefry(key: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), on NumPy or JAX uint32 arrays."""
    words = key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA)
    x, y = x + words[0], y + words[1]
    for step in range(1, 6):
        for bits in _ROTATIONS[(step - 1) % 2]:
            x = x + y
            y = ((y << bits) | (y >> (32 - bits))) ^ x
        x, y = x + words[step % 3], y + words[(step + 1) % 3] + np.uint32(step)
    return x, y


def dataset_streams(seed: int, hypothesis: int, indices: np.ndarray) -> np.ndarray:
    """The streams of the datasets with these indices."""
    root = np.array(divmod(seed, 2**32), np.uint32)[:, None]
    return branch(root, hypothesis, indices)


def branch(streams: np.ndarray, use: int, number: Any = 0) -> np.ndarray:
    """Independent streams for one use. Runs on the host."""
    return np.stack(threefry(streams, np.uint32(use), np.asarray(number, np.uint32)))


def jax_keys(streams: Array) -> Array:
    """The streams as `jax.random` keys, one a lane."""
    return jax.random.wrap_key_data(streams.T, impl="threefry2x32")


def bits(streams: Array, block: Any, shape: tuple[int, ...]) -> Array:
    """Block number `block` of each stream, as uint32 of shape (*shape, lanes)."""
    counters = jnp.arange(np.prod(shape), dtype=jnp.uint32).reshape(*shape, 1)
    return threefry(streams, jnp.asarray(block, jnp.uint32), counters)[0]


def unit(words: Array) -> Array:
    """uint32 values as float32 strictly between 0 and 1."""
    return ((words >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23
