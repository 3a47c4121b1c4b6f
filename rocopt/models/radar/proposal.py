"""Importance samples of noise power, amplitude and phase, at given delays and frequencies.

Given those two, the posterior has one mode, whose location and width are known in closed form or
nearly so. Each parameter in turn is drawn from a truncated logistic distribution at that mode.
"""

import math
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from rocopt.compute.axes import Scalar
from rocopt.compute.lanes import materialised
from rocopt.models.guided import PerProposal
from rocopt.models.priors import wrapped
from rocopt.models.radar.receiver import Outputs, Receiver

# A logistic distribution of this scale is the nearest to a unit normal.
_LOGISTIC_SCALE = 0.6


class ConditionalDraws(NamedTuple):
    """Draws of the parameters other than delay and frequency, with their importance weights.

    Attributes:
        scale: 1/√(noise power). It is one number if the noise power is known.
        alpha: The echo's amplitude in units of the noise's sd, or None under H0.
        phase: The echo's phase, or None if it is not a parameter.
        log_scale_ratio: The log of the prior's density over the proposal's, for the scale alone.
        log_ratio: The same for all three together.
    """

    scale: PerProposal
    alpha: Annotated[Any, "points, or None"]
    phase: Annotated[Any, "points, or None"]
    log_scale_ratio: PerProposal
    log_ratio: PerProposal


class _TemperedMixture:
    """A mixture proposal, with a component for each distinct power of the likelihood in `ladder`.

    A uniform number picks each point's component. `draw` then adds one coordinate at a time, and
    multiplies its density into that of every component.

    Attributes:
        multiples: The distinct entries of `ladder`, as (components, 1).
        is_chosen: Whether each point is drawn from each component, as (components, points).
        log_components: The log of each component's share times its density, for the draws so far.
    """

    def __init__(self, ladder: tuple[float, ...], uniform: Array) -> None:
        multiples, counts = (x[:, None] for x in np.unique(ladder, return_counts=True))
        rung = (uniform * len(ladder)).astype(jnp.int32)
        self.is_chosen = (rung >= counts.cumsum(0) - counts) & (rung < counts.cumsum(0))
        self.multiples = multiples
        self.log_components: Any = np.log(counts / len(ladder))

    def draw(
        self, uniform: PerProposal, mode: Scalar, sd: Array, low: Scalar, high: Scalar
    ) -> PerProposal:
        """Draw one more coordinate, by inverting the CDF of a logistic truncated to (low, high).

        `mode` and `sd` broadcast to (components, points).
        """
        width = _LOGISTIC_SCALE * sd
        cdf_low, cdf_high = (jax.nn.sigmoid((end - mode) / width) for end in (low, high))
        centre, spread, start, end = (
            (x * self.is_chosen).sum(0) for x in (mode, width, cdf_low, cdf_high)
        )
        quantile = start + uniform * (end - start)
        # Every component's density reads the draw, so it is stored instead of being redone.
        value = materialised(centre + spread * jnp.log(quantile / (1 - quantile)))
        distance = jnp.abs(value - mode) / width
        divisor = (1 + jnp.exp(-distance)) ** 2 * width * (cdf_high - cdf_low)
        self.log_components -= distance + jnp.log(divisor)
        return value

    @property
    def log_density(self) -> Array:
        """The mixture's log density at the coordinates drawn so far."""
        return logsumexp(self.log_components, 0)


def draw_conditional(
    receiver: Receiver,
    outputs: Outputs | None,
    energy: Array,
    uniforms: Annotated[Array, "4 points"],
    power: Array,
    ladder: tuple[float, ...],
) -> ConditionalDraws:
    """Draw the noise's scale, then the amplitude given that, then the phase given both.

    Args:
        receiver: It says which of the three are unknown.
        outputs: The matched filter's outputs at each point's delay and frequency. None under H0.
        energy: The dataset's whitened energy.
        uniforms: For each point, one number to pick its component and one for each parameter.
        power: The power of the likelihood that `ladder` is relative to.
        ladder: Each point aims at one of these multiples of `power`, picked at random.
    """
    mixture = _TemperedMixture(ladder, uniforms[0])
    powers = power * mixture.multiples
    scale, phase = receiver.scales[0], None
    log_prior = log_scale_ratio = jnp.zeros(())
    if not receiver.noise_known:
        ends = jnp.log(receiver.scales)
        mode, sd = _log_scale_fit(receiver, outputs, energy, powers)
        scale = jnp.exp(mixture.draw(uniforms[1], mode, sd, *ends))
        log_prior = -jnp.log(ends[1] - ends[0])
        log_scale_ratio = log_prior - mixture.log_density
    if outputs is None:
        return ConditionalDraws(scale, None, None, log_scale_ratio, log_scale_ratio)

    alpha = rms = jnp.sqrt(outputs.snr)
    if receiver.has_amplitude:
        value, precision = receiver.normal_approximation(outputs, scale)
        mode, sd = receiver.amplitude.posterior(outputs.snr, value, powers * precision)
        alpha = jnp.maximum(mixture.draw(uniforms[2], mode, 1.15 * sd, 0.0, 1e100), 1e-100)
        log_prior += receiver.amplitude.log_prob(alpha / rms) - jnp.log(rms)
    if receiver.has_phase:
        # Given the rest, the phase has a von Mises posterior about the output's own phase.
        concentration = 2 * powers * alpha * scale * outputs.envelope[0]
        sd = jax.lax.rsqrt(concentration**2 / (concentration + 1) + 1e-3)
        offset = mixture.draw(uniforms[3], 0.0, sd, -math.pi, math.pi)
        phase = wrapped(offset + jnp.arctan2(outputs.imaginary[0], outputs.real[0]))
        log_prior -= math.log(2 * math.pi)
    return ConditionalDraws(scale, alpha, phase, log_scale_ratio, log_prior - mixture.log_density)


def _log_scale_fit(
    receiver: Receiver, outputs: Outputs | None, energy: Array, powers: Array
) -> tuple[Array, Array]:
    """The approximate posterior mode and sd of log(scale), at each of the likelihood's `powers`.

    α is integrated out as if its prior were normal.
    """
    linear_term: Scalar = 0.0
    information_share = 1.0
    if outputs is not None:
        strength, pulses = receiver.strength(outputs), receiver.pulses
        mean, variance = receiver.amplitude.normal_part(outputs.snr)
        variance_ratio = 2 * powers * variance * (1 if receiver.each_pulse else pulses)
        if pulses > 1 and not (receiver.coherent or receiver.each_pulse):
            # Weak pulses of unknown phase look like noise, so the scale is better judged from the
            # energy that lies outside the matched filter.
            noise_share = 1 - pulses / receiver.values
            noise_energy = (
                (energy - outputs.square.sum(0)) / noise_share if noise_share else energy / 2
            )
            rough_scale = receiver.best_scale(noise_energy, 0.0)
            information_share = max(noise_share, 0.1) if receiver.fluctuates else 1.0
            rough_alpha, _ = receiver.normal_approximation(outputs, rough_scale)
            strength = jnp.minimum(strength, rough_alpha / rough_scale)
        energy -= pulses * jnp.maximum(strength, 0) ** 2 * variance_ratio / (1 + variance_ratio)
        linear_term = pulses * strength * mean / (1 + variance_ratio)
    unbounded = receiver.unbounded_best_scale(energy, linear_term)
    mode = jnp.clip(unbounded, *receiver.scales)
    scaled_energy = jnp.maximum(energy, 0) * mode**2
    # The gradient is nonzero where the mode is clipped to its range, and then narrows the fit.
    gradient = 2 * powers * (receiver.values - scaled_energy + linear_term * mode)
    curvature = 2 * powers * (jnp.minimum(scaled_energy, 4 * receiver.values) + receiver.values)
    prior_precision = jnp.log(receiver.scales[1] / receiver.scales[0]) ** -2
    log_mode = jnp.log(mode)
    precision = information_share * curvature + (gradient / 2) ** 2 + prior_precision
    return log_mode, 1.15 * jax.lax.rsqrt(precision)
