"""Importance samples of noise power, amplitude and phase, at given delays and frequencies.

Given those two, the posterior has one mode, whose place and width are known in closed form or
nearly so. Each parameter in turn is drawn from a truncated logistic distribution there.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from rocopt.models.priors import wrapped
from rocopt.models.radar.receiver import Outputs, Receiver

# A logistic distribution of this scale is the nearest to a unit normal.
_SCALE = 0.6


class Inner(NamedTuple):
    """The draws, and the log of prior over proposal: for the scale alone, and for all three."""

    scale: Any
    alpha: Any
    phase: Any
    log_scale_ratio: Any
    log_ratio: Any


class _Ladder:
    """A mixture with a part for each distinct power. A uniform number picks each point's part."""

    def __init__(self, ladder: tuple[float, ...], uniform: Array) -> None:
        steps, counts = (x[:, None] for x in np.unique(ladder, return_counts=True))
        rung = (uniform * len(ladder)).astype(jnp.int32)
        self.mine = (rung >= counts.cumsum(0) - counts) & (rung < counts.cumsum(0))
        self.steps = steps
        self.log_parts: Any = np.log(counts / len(ladder))

    def draw(self, uniform: Array, mode: Any, sd: Any, low: Any, high: Any) -> Array:
        """One more coordinate, given each part's (parts, points) `mode` and `sd`."""
        width = _SCALE * sd
        below, above = (jax.nn.sigmoid((end - mode) / width) for end in (low, high))
        centre, spread, start, end = ((x * self.mine).sum(0) for x in (mode, width, below, above))
        level = start + uniform * (end - start)
        value = jax.lax.optimization_barrier(centre + spread * jnp.log(level / (1 - level)))
        distance = jnp.abs(value - mode) / width
        self.log_parts -= distance + jnp.log(
            (1 + jnp.exp(-distance)) ** 2 * width * (above - below)
        )
        return value

    @property
    def log_density(self) -> Array:
        return logsumexp(self.log_parts, 0)


def draw_inner(
    receiver: Receiver,
    seen: Outputs | None,
    energy: Array,
    uniforms: Array,
    power: Array,
    ladder: tuple[float, ...],
) -> Inner:
    """A draw for each column of the (4, points) `uniforms`. Under H0, `seen` is None."""
    mixture = _Ladder(ladder, uniforms[0])
    powers = power * mixture.steps
    scale, phase = receiver.scales[0], None
    log_prior = log_scale_ratio = jnp.zeros(())
    if not receiver.noise_known:
        ends = jnp.log(receiver.scales)
        mode, sd = _log_scale_fit(receiver, seen, energy, powers)
        scale = jnp.exp(mixture.draw(uniforms[1], mode, sd, *ends))
        log_prior = -jnp.log(ends[1] - ends[0])
        log_scale_ratio = log_prior - mixture.log_density
    if seen is None:
        return Inner(scale, None, None, log_scale_ratio, log_scale_ratio)

    alpha = root = jnp.sqrt(seen.snr)
    if receiver.has_amplitude:
        value, precision = receiver.observation(seen, scale)
        mode, sd = receiver.amplitude.posterior(seen.snr, value, powers * precision)
        alpha = jnp.maximum(mixture.draw(uniforms[2], mode, 1.15 * sd, 0.0, 1e100), 1e-100)
        log_prior += receiver.amplitude.log_prob(alpha / root) - jnp.log(root)
    if receiver.has_phase:
        concentration = 2 * powers * alpha * scale * seen.envelope[0]
        sd = jax.lax.rsqrt(concentration**2 / (concentration + 1) + 1e-3)
        turn = mixture.draw(uniforms[3], 0.0, sd, -math.pi, math.pi)
        phase = wrapped(turn + jnp.arctan2(seen.imaginary[0], seen.real[0]))
        log_prior -= math.log(2 * math.pi)
    return Inner(scale, alpha, phase, log_scale_ratio, log_prior - mixture.log_density)


def _log_scale_fit(
    receiver: Receiver, seen: Outputs | None, energy: Array, powers: Array
) -> tuple[Array, Array]:
    """The mode and the sd of log(scale), with α integrated out as if it were normal."""
    pull: Any = 0.0
    informative = 1.0
    if seen is not None:
        strength, pulses = receiver.strength(seen), receiver.pulses
        mean, variance = receiver.amplitude.normal_part(seen.snr)
        ratio = 2 * powers * variance * (1 if receiver.each_pulse else pulses)
        if pulses > 1 and not (receiver.coherent or receiver.each_pulse):
            # Weak pulses of unknown phase look like noise, so what the filter leaves says more.
            spare = 1 - pulses / receiver.values
            rest = (energy - seen.square.sum(0)) / spare if spare else energy / 2
            rough = receiver.best_scale(rest, 0.0)
            informative = max(spare, 0.1) if receiver.fluctuates else 1.0
            strength = jnp.minimum(strength, receiver.observation(seen, rough)[0] / rough)
        energy -= pulses * jnp.maximum(strength, 0) ** 2 * ratio / (1 + ratio)
        pull = pulses * strength * mean / (1 + ratio)
    free = receiver.free_scale(energy, pull)
    mode = jnp.clip(free, *receiver.scales)
    spent = jnp.maximum(energy, 0) * mode**2
    slope = 2 * powers * (receiver.values - spent + pull * mode)
    bend = 2 * powers * (jnp.minimum(spent, 4 * receiver.values) + receiver.values)
    floor = jnp.log(receiver.scales[1] / receiver.scales[0]) ** -2
    return jnp.log(mode), 1.15 * jax.lax.rsqrt(informative * bend + (slope / 2) ** 2 + floor)
