"""The likelihood as a function of the matched filter's outputs, with its maxima and integrals."""

import copy
from typing import Annotated, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.axes import Scalar
from rocopt.compute.nodes import Node
from rocopt.models.radar.fluctuation import Amplitude, log_i0, smooth_sqrt


class Outputs(NamedTuple):
    """The matched filter's outputs for one dataset, at some delays and frequencies.

    Attributes:
        real: The in-phase outputs. The complex output has unit power when the noise has. If the
            echo's phase is known, the output is rotated to make that phase zero.
        imaginary: The quadrature outputs.
        snr: The mean SNR of one pulse at the filter's output.
        energy: The dataset's whitened energy xᴴR⁻¹x, summed over the pulses.
    """

    real: Annotated[Array, "pulses ..."]
    imaginary: Annotated[Array, "pulses ..."]
    snr: Array
    energy: Array

    @property
    def square(self) -> Array:
        """The squared magnitude of each output."""
        return self.real**2 + self.imaginary**2

    @property
    def envelope(self) -> Array:
        """The magnitude of each output."""
        return smooth_sqrt(self.square)


class Receiver(Node):
    """The part of the model that remains once delay and frequency are given.

    The noise enters as `scale`, which is 1/√power. The echo enters as α, its amplitude in units of
    the noise's sd. Amplitudes and phases that change from pulse to pulse are integrated out of the
    likelihood.

    Attributes:
        scales: The lowest and the highest `scale`.
        values: The number of complex samples in a dataset, over all its pulses.
        coherent: Whether the echo's phase is known.
        each_pulse: Whether there are several pulses, each with an amplitude of its own.
        noise_known: Whether the noise power is known.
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
        """The log likelihood without an echo, up to a constant."""
        return 2 * self.values * jnp.log(scale) - energy * scale**2

    def log_ratio(
        self, outputs: Outputs, scale: Array, alpha: Array, phase: Array | None = None
    ) -> Array:
        """The log likelihood ratio of an echo of amplitude `alpha` to the noise alone.

        Without a `phase`, the phase is the known one, or else it is integrated out in each pulse.
        If each pulse has its own amplitude, those are integrated out, and `alpha` is their rms.
        """
        if self.each_pulse and self.coherent:
            return self.amplitude.log_coherent_ratio(alpha**2, outputs.real * scale).sum(0)
        if self.each_pulse:
            return self.amplitude.log_envelope_ratio(alpha**2, outputs.square * scale**2).sum(0)
        if phase is not None:
            factor = 2 * alpha * scale
            in_phase = outputs.real * jnp.cos(phase) + outputs.imaginary * jnp.sin(phase)
            correlation = factor * in_phase
        elif self.coherent:
            correlation = 2 * alpha * scale * outputs.real
        else:
            correlation = log_i0(2 * alpha * scale * outputs.envelope)
        return correlation.sum(0) - self.pulses * alpha**2

    def log_mean_ratio(self, outputs: Outputs, scale: Array, power: Scalar) -> Array:
        """log E[LR^power] over the prior of amplitude and phase: exact, but only if `has_phase`."""
        square = outputs.square[0] * (scale**2 * power)
        return self.amplitude.log_envelope_ratio(power * outputs.snr, square)

    def strength(self, outputs: Outputs) -> Array:
        """The statistic through which the outputs enter the maximum over amplitudes and phases.

        It is the mean over pulses of the envelope, or of the in-phase output if the phase is known.
        If each pulse has its own amplitude, it is the rms of their positive parts.
        """
        per_pulse = outputs.real if self.coherent else outputs.envelope
        if self.each_pulse:
            return smooth_sqrt((jnp.maximum(per_pulse, 0) ** 2).mean(0))
        return per_pulse.mean(0)

    def maximum(self, outputs: Outputs) -> tuple[Array, Array, Array]:
        """Maximise the log likelihood over amplitudes, phases and noise power.

        Returns:
            The maximum, and the α and the scale at which it is reached.
        """
        strength = self.strength(outputs)
        if self.fluctuates:
            strength = jnp.maximum(strength, 0)
            residual_energy = jnp.maximum(outputs.energy - self.pulses * strength**2, 0)
            scale = self.best_scale(residual_energy, 0.0)
            return self.log_noise(residual_energy, scale), strength * scale, scale
        alpha = jnp.sqrt(outputs.snr)
        scale = self.best_scale(outputs.energy, self.pulses * alpha * strength)
        log_ratio = self.pulses * alpha * (2 * strength * scale - alpha)
        return self.log_noise(outputs.energy, scale) + log_ratio, alpha, scale

    def best_scale(self, energy: Array, linear_term: Scalar) -> Array:
        """The scale in its range that maximises `log_noise` + 2 · linear_term · scale."""
        if self.noise_known:
            return self.scales[0]
        return jnp.clip(self.unbounded_best_scale(energy, linear_term), *self.scales)

    def unbounded_best_scale(self, energy: Array, linear_term: Scalar) -> Array:
        """`best_scale` without the limits of its range: the positive root of a quadratic."""
        energy = jnp.maximum(energy, 1e-20 / self.scales[1] ** 2)
        return (linear_term + jnp.sqrt(linear_term**2 + 4 * energy * self.values)) / (2 * energy)

    def normal_approximation(self, outputs: Outputs, scale: Array) -> tuple[Array, Scalar]:
        """Approximate the outputs by one normal observation of α: its value and its precision.

        For several pulses of unknown phase, the value comes from their power above the noise's.
        """
        if self.coherent or self.pulses == 1:
            return self.strength(outputs) * scale, 2.0 * self.pulses
        excess = jnp.maximum(outputs.square.mean(0) * scale**2 - 1 + 1 / self.pulses, 1e-20)
        value = jnp.sqrt(excess)
        return value, 2 * self.pulses * (2 * excess + self.pulses**-0.5) / (2 * excess + 1)

    def log_marginal_ratio(self, outputs: Outputs, scale: Array, power: Array) -> Array:
        """log E[LR^power] over amplitude and phase, near enough to build a proposal from.

        Where it has no closed form, the amplitude is integrated out by Laplace's approximation.
        """
        if self.has_phase:
            return self.log_mean_ratio(outputs, scale, power)
        rms = jnp.sqrt(outputs.snr)
        if not self.has_amplitude:
            return power * self.log_ratio(outputs, scale, rms)
        value, precision = self.normal_approximation(outputs, scale)
        alpha, sd = self.amplitude.posterior(outputs.snr, value, power * precision)
        log_prior = self.amplitude.log_prob(alpha / rms) + jnp.log(sd / rms)
        return power * self.log_ratio(outputs, scale, alpha) + log_prior
