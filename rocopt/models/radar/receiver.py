"""The likelihood as a function of the matched filter's outputs, with its maxima and integrals."""

import copy
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.nodes import Node
from rocopt.models.radar.fluctuation import Amplitude, log_i0, root


class Outputs(NamedTuple):
    """What the likelihood needs of one dataset, at some delays and frequencies.

    Attributes:
        real: The (pulses, ...) filter outputs, of unit power when the noise has. If the phase is
            known, it is turned to zero.
        imaginary: Their other part.
        snr: The mean SNR of a pulse at the filter's output.
        energy: xᴴR⁻¹x, summed over the pulses.
    """

    real: Array
    imaginary: Array
    snr: Any
    energy: Array

    @property
    def square(self) -> Array:
        return self.real**2 + self.imaginary**2

    @property
    def envelope(self) -> Array:
        return root(self.square)


class Receiver(Node):
    """The part of the model that remains once delay and frequency are given.

    Noise enters as `scale`, which is 1/√power, and the echo as α, its amplitude in units of the
    noise's. What changes from pulse to pulse is integrated out of the likelihood.
    """

    static = ("pulses", "values", "coherent", "each_pulse", "noise_known")

    def __init__(
        self,
        amplitude: Amplitude,
        noise_power: tuple[float, float],
        shape: tuple[int, int],
        coherent: bool,
        each_pulse: bool,
    ) -> None:
        self.amplitude, self.scales = amplitude, np.array(noise_power[::-1]) ** -0.5
        self.pulses, self.values = shape[0], shape[0] * shape[1]
        self.coherent, self.each_pulse = coherent, each_pulse and shape[0] > 1
        self.noise_known = noise_power[0] == noise_power[1]

    @property
    def fluctuates(self) -> bool:
        return self.amplitude.law != "fixed"

    @property
    def has_amplitude(self) -> bool:
        """Whether one unknown amplitude holds for all the pulses."""
        return self.fluctuates and not self.each_pulse

    @property
    def has_phase(self) -> bool:
        """Whether there is just one unknown phase."""
        return not self.coherent and self.pulses == 1

    def in_units_of(self, unit: Array) -> "Receiver":
        """The receiver for data divided by `unit`."""
        twin = copy.copy(self)
        twin.scales = self.scales * unit
        return twin

    def log_noise(self, energy: Array, scale: Array) -> Array:
        """The log likelihood without an echo."""
        return 2 * self.values * jnp.log(scale) - energy * scale**2

    def log_ratio(self, seen: Outputs, scale: Any, alpha: Any, phase: Any = None) -> Array:
        """The log likelihood ratio for an echo. A `phase` of None is known, or integrated out."""
        if self.each_pulse and self.coherent:
            return self.amplitude.log_coherent_ratio(alpha**2, seen.real * scale).sum(0)
        if self.each_pulse:
            return self.amplitude.log_envelope_ratio(alpha**2, seen.square * scale**2).sum(0)
        if phase is not None:
            fit = 2 * alpha * scale * (seen.real * jnp.cos(phase) + seen.imaginary * jnp.sin(phase))
        elif self.coherent:
            fit = 2 * alpha * scale * seen.real
        else:
            fit = log_i0(2 * alpha * scale * seen.envelope)
        return fit.sum(0) - self.pulses * alpha**2

    def log_mean_ratio(self, seen: Outputs, scale: Any, power: Any) -> Array:
        """log E[ratio^power] over amplitude and phase, if `has_phase`."""
        square = seen.square[0] * (scale**2 * power)
        return self.amplitude.log_envelope_ratio(power * seen.snr, square)

    def strength(self, seen: Outputs) -> Array:
        """The one number through which the data enter the maximum over amplitudes and phases."""
        each = seen.real if self.coherent else seen.envelope
        if self.each_pulse:
            return root((jnp.maximum(each, 0) ** 2).mean(0))
        return each.mean(0)

    def maximum(self, seen: Outputs) -> tuple[Array, Array, Array]:
        """The largest log likelihood over amplitudes, phases and noise power; its α; its scale."""
        strength = self.strength(seen)
        if self.fluctuates:
            strength = jnp.maximum(strength, 0)
            rest = jnp.maximum(seen.energy - self.pulses * strength**2, 0)
            scale = self.best_scale(rest, 0.0)
            return self.log_noise(rest, scale), strength * scale, scale
        alpha = jnp.sqrt(seen.snr)
        scale = self.best_scale(seen.energy, self.pulses * alpha * strength)
        fit = self.pulses * alpha * (2 * strength * scale - alpha)
        return self.log_noise(seen.energy, scale) + fit, alpha, scale

    def best_scale(self, energy: Array, pull: Any) -> Array:
        """The scale in its range that maximises `log_noise` + 2 · pull · scale."""
        if self.noise_known:
            return self.scales[0]
        return jnp.clip(self.free_scale(energy, pull), *self.scales)

    def free_scale(self, energy: Array, pull: Any) -> Array:
        """The same without the range."""
        energy = jnp.maximum(energy, 1e-20 / self.scales[1] ** 2)
        return (pull + jnp.sqrt(pull**2 + 4 * energy * self.values)) / (2 * energy)

    def observation(self, seen: Outputs, scale: Any) -> tuple[Array, Any]:
        """The data as about one normal observation of α: its value and its precision."""
        if self.coherent or self.pulses == 1:
            return self.strength(seen) * scale, 2.0 * self.pulses
        excess = jnp.maximum(seen.square.mean(0) * scale**2 - 1 + 1 / self.pulses, 1e-20)
        return jnp.sqrt(excess), 2 * self.pulses * (2 * excess + self.pulses**-0.5) / (
            2 * excess + 1
        )

    def log_surface(self, seen: Outputs, scale: Array, power: Array) -> Array:
        """About log E[ratio^power] over amplitude and phase, for a proposal to follow."""
        if self.has_phase:
            return self.log_mean_ratio(seen, scale, power)
        rms = jnp.sqrt(seen.snr)
        if not self.has_amplitude:
            return power * self.log_ratio(seen, scale, rms)
        value, precision = self.observation(seen, scale)
        alpha, sd = self.amplitude.posterior(seen.snr, value, power * precision)
        log_prior = self.amplitude.log_prob(alpha / rms) + jnp.log(sd / rms)
        return power * self.log_ratio(seen, scale, alpha) + log_prior
