"""The loop that drives every sampler, one *tick* at a time: one likelihood evaluation in each lane.

A sampler is a state machine, so a lane that ends a transition starts its next one while its
neighbours are still busy. Only completed transitions are recorded.
"""

from collections.abc import Callable
from typing import Annotated, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute import streams
from rocopt.compute.axes import Keys, PerLane, PyTree, Records, Scalar

State = TypeVar("State")
Record = Annotated[Array, "size+1 lanes"]
Uniforms = Annotated[Array, "uniforms lanes"]
#: To the next state, the lanes that completed a transition, and what those would record.
Tick = Callable[[State, Uniforms], tuple[State, PerLane, Record]]

#: Random numbers are made, and records are written, this many ticks at a time.
_BLOCK = 32


class Schedule(NamedTuple):
    """Drop `burn` transitions, then keep one in 2**`log2_thinning`, within `ticks` ticks."""

    burn: Scalar
    log2_thinning: Scalar
    ticks: Scalar


class Chain(NamedTuple):
    """A chain in each lane. Its records are NaN where it did not get that far.

    Attributes:
        records: Of shape (draws, size + 1, lanes): u at each draw, and then its log likelihood.
        divergences: The number of divergent transitions in each lane.
        status: 0, or the reason why the lane failed.
    """

    records: Records | np.ndarray
    divergences: PerLane | np.ndarray
    status: PerLane | np.ndarray


def drive(
    tick: Tick[State],
    state: State,
    keys: Keys,
    active: PerLane,
    schedule: Schedule,
    uniforms_per_tick: int,
    draws: int,
) -> tuple[State, Records]:
    """Tick until every active lane has `draws` records. Returns the last state and the records."""
    width = len(active)
    burn = jnp.asarray(schedule.burn, jnp.int32)
    log2_thinning = jnp.asarray(schedule.log2_thinning, jnp.int32)
    transitions = draws << log2_thinning
    record = jax.eval_shape(tick, state, jnp.zeros((uniforms_per_tick, width), jnp.float32))[2]

    def counted_tick(
        carry: tuple[State, PerLane], uniforms: Uniforms
    ) -> tuple[tuple[State, PerLane], PyTree]:
        """A tick, with each lane's record and the row it goes to. Row `draws` drops it."""
        state, count = carry
        state, done, record = tick(state, uniforms)
        ends_a_thinning = (count + 1) & ((1 << log2_thinning) - 1) == 0
        row = jnp.where(done & ends_a_thinning & (count >= 0), count >> log2_thinning, draws)
        return (state, count + done), (row, record)

    def block(
        carry: tuple[Array, State, PerLane, Records],
    ) -> tuple[Array, State, PerLane, Records]:
        number, state, count, records = carry
        uniforms = streams.uniform(streams.bits(keys, number, (_BLOCK, uniforms_per_tick)))
        (state, count), (rows, fresh) = jax.lax.scan(counted_tick, (state, count), uniforms)
        lane = jnp.arange(width, dtype=jnp.int32)
        return number + 1, state, count, records.at[rows, :, lane].set(fresh.mT, mode="drop")

    def unfinished(carry: tuple[Array, State, PerLane, Records]) -> Array:
        number, _, count, _ = carry
        return (count < transitions).any() & (number * _BLOCK < schedule.ticks)

    empty = jnp.full((draws, *record.shape), jnp.nan, record.dtype)
    count = jnp.where(active, -burn, transitions)
    _, state, _, records = jax.lax.while_loop(
        unfinished, block, (jnp.array(0), state, count, empty)
    )
    return state, records
