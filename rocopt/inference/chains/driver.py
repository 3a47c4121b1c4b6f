"""The loop that drives every sampler: one likelihood evaluation a tick, in all lanes at once.

A sampler is a state machine, so a lane that ends a transition starts its next one while its
neighbours are still busy. Only completed transitions are recorded.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rocopt.compute import streams

_BLOCK = 32

# From a state and (rows, lanes) uniforms to the next state, the lanes that completed a
# transition, and their (size + 1, lanes) records: u, then the log likelihood.
Tick = Callable[[Any, Array], tuple[Any, Array, Array]]


class Schedule(NamedTuple):
    """Drop `burn` transitions, then keep one in 2**`thinning`, within `ticks` ticks."""

    burn: Any
    thinning: Any
    ticks: Any


class Chain(NamedTuple):
    """`records` is (draws, size + 1, lanes), and NaN where a chain did not get that far."""

    records: Array
    divergences: Array
    status: Any


def drive(
    tick: Tick, state: Any, keys: Array, active: Array, schedule: Schedule, rows: int, draws: int
) -> tuple[Any, Array]:
    """Tick until every active lane has `draws` records. Returns the last state and the records."""
    width = len(active)
    burn, thinning = (jnp.asarray(x, jnp.int32) for x in schedule[:2])
    end = draws << thinning
    record = jax.eval_shape(tick, state, jnp.zeros((rows, width), jnp.float32))[2]

    def counted(carry: Any, uniforms: Array) -> tuple[Any, Any]:
        state, count = carry
        state, done, record = tick(state, uniforms)
        last = (count + 1) & ((1 << thinning) - 1) == 0
        slot = jnp.where(done & last & (count >= 0), count >> thinning, draws)
        return (state, count + done), (slot, record)

    def block(carry: tuple[Array, Any, Array, Array]) -> tuple[Array, Any, Array, Array]:
        index, state, count, out = carry
        uniforms = streams.unit(streams.bits(keys, index, (_BLOCK, rows)))
        (state, count), (slots, records) = jax.lax.scan(counted, (state, count), uniforms)
        lane = jnp.arange(width, dtype=jnp.int32)
        out = out.at[slots, :, lane].set(records.mT, mode="drop")
        return index + 1, state, count, out

    def unfinished(carry: tuple[Array, Any, Array, Array]) -> Array:
        return (carry[2] < end).any() & (carry[0] * _BLOCK < schedule.ticks)

    out = jnp.full((draws, *record.shape), jnp.nan, record.dtype)
    count = jnp.where(active, -burn, end)
    _, state, _, out = jax.lax.while_loop(unfinished, block, (jnp.array(0), state, count, out))
    return state, out
