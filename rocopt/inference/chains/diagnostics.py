"""How far a chain can be trusted: its effective size, and split R-hat."""

import jax
import jax.numpy as jnp
from jax import Array

_MAX_LAG = 256


def effective_size(series: Array) -> Array:
    """Geyer's initial positive sequence estimate for (draws, lanes). A constant chain gets 0."""
    draws = len(series)
    centred = series - series[0]
    centred = (centred - centred.mean(0)).astype(jnp.float32)
    longest = min(draws - 1, _MAX_LAG)
    padded = jnp.pad(centred, ((0, longest + 1), (0, 0)))

    def add_pair(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        lag, area, positive = carry
        even, odd = (jax.lax.dynamic_slice_in_dim(padded, lag + k, draws) for k in (0, 1))
        pair = (centred * (even + odd)).sum(0)
        positive &= pair > 0
        return lag + 2, area + jnp.where(positive, pair, 0), positive

    variance = (centred * centred).sum(0)
    _, area, unresolved = jax.lax.while_loop(
        lambda carry: (carry[0] < longest) & carry[2].any(),
        add_pair,
        (jnp.array(0), jnp.zeros_like(variance), variance > 0),
    )
    time = jnp.maximum(2 * area / variance - 1, 1 / 3)
    # A correlation that outlasts the longest lag leaves the size unknown, so claim little.
    time = jnp.where(unresolved, jnp.maximum(time, longest), time)
    return jnp.where(variance > 0, draws / time, 0)


def split_rhat(series: Array) -> Array:
    """R-hat between the two halves of (draws, ..., lanes). NaN for a constant chain."""
    half = len(series) // 2
    halves = (series[: 2 * half].reshape(2, half, *series.shape[1:]) - series[0]).astype("float32")
    means = halves.mean(1)
    between = (means[0] - means[1]) ** 2 / 2
    within = ((halves * halves).mean(1) - means**2).mean(0) * half / (half - 1)
    return jnp.sqrt((half - 1) / half + between / within)
