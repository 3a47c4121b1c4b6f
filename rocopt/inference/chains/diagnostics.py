"""How far chains can be trusted: their effective size, and split R-hat.

Both are the classic forms of Gelman et al. (2013), chapter 11, and are not rank-normalised.
"""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.axes import PerLane
from rocopt.compute.namespaces import AnyArray, Namespace

_MAX_LAG = 256


def effective_size(series: Annotated[Array, "draws lanes"]) -> PerLane:
    """By the initial positive sequence of Geyer (1992). A constant chain gets 0."""
    draws = len(series)
    centred = series - series[0]
    centred = (centred - centred.mean(0)).astype(jnp.float32)
    longest = min(draws - 1, _MAX_LAG)
    padded = jnp.pad(centred, ((0, longest + 1), (0, 0)))

    def add_pair(carry: tuple[Array, PerLane, PerLane]) -> tuple[Array, PerLane, PerLane]:
        """Add the autocovariances at two more lags, in lanes where every pair has been positive."""
        lag, total, positive = carry
        even, odd = (jax.lax.dynamic_slice_in_dim(padded, lag + k, draws) for k in (0, 1))
        pair = (centred * (even + odd)).sum(0)
        positive &= pair > 0
        return lag + 2, total + jnp.where(positive, pair, 0), positive

    variance = (centred * centred).sum(0)
    _, total, unresolved = jax.lax.while_loop(
        lambda carry: (carry[0] < longest) & carry[2].any(),
        add_pair,
        (jnp.array(0), jnp.zeros_like(variance), variance > 0),
    )
    correlation_time = jnp.maximum(2 * total / variance - 1, 1 / 3)
    # A correlation that outlasts the longest lag leaves the size unknown, so claim little.
    correlation_time = jnp.where(
        unresolved, jnp.maximum(correlation_time, longest), correlation_time
    )
    return jnp.where(variance > 0, draws / correlation_time, 0)


def split_rhat(
    chains: Annotated[AnyArray, "chains draws ..."], xp: Namespace = jnp
) -> Annotated[AnyArray, "..."]:
    """R-hat among the halves of one chain or several. It is NaN if they are constant."""
    length = chains.shape[1] // 2
    halves = chains[:, : 2 * length].reshape(2 * len(chains), length, *chains.shape[2:])
    # Float32 is enough for the offsets from each half's first draw.
    firsts = halves[:, 0]
    offsets = (halves - firsts[:, None]).astype("float32")
    means = offsets.mean(1)
    within = ((offsets * offsets).mean(1) - means**2).mean(0) * length / (length - 1)
    between = ((firsts - firsts[0]).astype("float32") + means).var(0, ddof=1)
    return xp.sqrt((length - 1) / length + between / within)


def largest_rhat(
    chains: Annotated[AnyArray, "chains draws size lanes"],
    circular: Annotated[np.ndarray, "size"],
    xp: Namespace = jnp,
) -> Annotated[AnyArray, "lanes"]:
    """The largest split R-hat over the parameters. An angle counts as its sine and its cosine.

    An entry that never varies, such as the corner of a correlation factor, counts as mixed.
    """
    if circular.any():
        angles = chains[:, :, circular]
        chains = xp.concatenate([chains[:, :, ~circular], xp.sin(angles), xp.cos(angles)], 2)
    rhat = split_rhat(chains, xp)
    return xp.where(xp.isnan(rhat), 1, rhat).max(0)
