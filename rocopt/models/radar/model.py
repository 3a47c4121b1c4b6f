"""The radar model, as users build it."""

import math
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpy.typing import ArrayLike

from rocopt.base.arguments import real_number, whole_number
from rocopt.compute.kernels import tracing
from rocopt.models.axes import Dataset
from rocopt.models.base import BaseModel
from rocopt.models.priors import IndependentPrior, Phase
from rocopt.models.radar.ambiguity import FilterBank
from rocopt.models.radar.fluctuation import Amplitude
from rocopt.models.radar.likelihood import RadarLikelihood
from rocopt.models.radar.receiver import Outputs, Receiver
from rocopt.models.radar.settings import MAX_SAMPLES, noise_factors, span, unit_waveform
from rocopt.models.radar.tails import LoudNoise
from rocopt.models.space import Space

MAX_PULSES = 4096


class Radar(RadarLikelihood):
    """The echo of a known waveform in circular complex Gaussian noise, against the noise alone.

    A dataset is complex, of shape (samples,) or (pulses, samples). `frequency`, `delay` and
    `noise_power` are each one number if known, or else a range (low, high).

    Args:
        waveform: The pulse's samples, such as `chirp(64)`. Their scale does not matter.
        snr_db: The mean energy of one pulse's echo, over the noise power E|w|² of one sample.
        swerling: 0 for a fixed amplitude. It is Rayleigh for 1 and 2, and its square is gamma with
            shape 2 for 3 and 4. For 2 and 4 it is drawn anew at each pulse.
        rice_factor: With Swerling 1 or 2, the power of a steady part over that of the rest.
        phase: The phase at the first sample in radians, or None if it is uniform. An unknown phase
            is drawn anew at each pulse.
        frequency: The Doppler shift, in cycles per sample. It is uniform over a range.
        delay: The time of arrival, in samples. It is uniform over a range.
        samples: The length of the window. By default it just holds the latest echo; in a shorter
            one the echo wraps round.
        pulses: The number of pulses.
        noise_power: E|w|² for one sample. Its log is uniform over a range.
        covariance: For coloured noise, one pulse's covariance matrix, or its first column. It is
            scaled to a mean variance of `noise_power`.
    """

    static = ("shared", "swerling")
    statistics: ClassVar[Mapping[str, str]] = {
        "matched filter": "matched_filter",
        "envelope": "envelope",
        "energy": "energy",
    }

    def __init__(
        self,
        waveform: ArrayLike,
        snr_db: float,
        *,
        swerling: int = 0,
        rice_factor: float = 0.0,
        phase: float | None = None,
        frequency: float | tuple[float, float] = 0.0,
        delay: float | tuple[float, float] = 0.0,
        samples: int | None = None,
        pulses: int = 1,
        noise_power: float | tuple[float, float] = 1.0,
        covariance: ArrayLike | None = None,
    ) -> None:
        waveform = unit_waveform(waveform)
        ends = {
            "delay": span("delay", delay, 0.0, MAX_SAMPLES),
            "frequency": span("frequency", frequency, -1.0, 1.0),
            "noise_power": span("noise_power", noise_power, 1e-30, 1e30),
        }
        if samples is None:
            samples = len(waveform) + math.ceil(ends["delay"][1])
        samples = whole_number("samples", samples, len(waveform), MAX_SAMPLES)
        pulses = whole_number("pulses", pulses, 1, MAX_PULSES)
        if np.ptp(ends["frequency"]) > 1 or ends["delay"][1] > samples:
            raise ValueError(
                f"frequency may span 1 cycle per sample and delay may reach samples={samples}, "
                f"past which they alias; got frequency={frequency!r} and delay={delay!r}."
            )
        self.swerling = whole_number("swerling", swerling, 0, 4)
        amplitude = _amplitude(self.swerling, real_number("rice_factor", rice_factor, 0.0, 1e6))
        known = {"snr_db": real_number("snr_db", snr_db, -60.0, 80.0)}
        if phase is not None:
            known["phase"] = real_number("phase", phase)
        coherent, each_pulse = phase is not None, self.swerling in (2, 4)

        self.spectrum = np.fft.fft(waveform, samples)
        self.root = self.inverse = None
        if covariance is not None:
            self.root, self.inverse = noise_factors(covariance, samples)
        box = ends["delay"], ends["frequency"]
        self.bank = FilterBank(self.spectrum, self.inverse, *box, pulses, coherent)
        shape = pulses, samples
        self.receiver = Receiver(amplitude, ends["noise_power"], shape, coherent, each_pulse)
        self._set_parameters(known, ends)

    def _set_parameters(
        self, known: dict[str, float], ends: dict[str, tuple[float, float]]
    ) -> None:
        """Build both hypotheses' spaces from the `known` values and the others' ranges."""
        known |= {name: low for name, (low, high) in ends.items() if low == high}
        prior: dict[str, Any] = {name: dist.Normal() for name in known}  # never drawn from
        with tracing(user_code=False):
            for name in ends.keys() - known.keys():
                law = dist.LogUniform if name == "noise_power" else dist.Uniform
                prior[name] = law(*map(np.float64, ends[name]))
        if self.receiver.has_amplitude:
            prior["amplitude"] = self.receiver.amplitude
        if self.receiver.has_phase:
            prior["phase"] = Phase()

        def space(names: Collection[str]) -> Space:
            fixed = {name: np.array(known[name]) for name in names if name in known}
            return Space(IndependentPrior({name: prior[name] for name in names}), fixed)

        self.spaces = space(["noise_power"]), space(list(prior))
        self.shared = self.spaces[0].names

    @property
    def snr_db(self) -> float:
        """The SNR that the model was built with, in dB."""
        return float(self.spaces[1].fixed["snr_db"])

    def _nominal(self, x: Dataset) -> tuple[Outputs, Array]:
        """The outputs at the middle of the ranges, and the noise power or its estimate."""
        data = self.whiten(x)
        estimate = data.energy / self.receiver.values
        return self.middle_outputs(data), self.spaces[0].fixed.get("noise_power", estimate)

    def matched_filter(self, x: Dataset) -> Array:
        """The matched filter's in-phase output for one dataset `x`, summed over the pulses.

        The filter is the one at the middle of the ranges of delay and frequency. The score is N(0,
        1) in noise of known power. An unknown power is estimated from `x`.
        """
        outputs, power = self._nominal(x)
        return outputs.real.sum() * jnp.sqrt(2 / (self.pulses * power))

    def envelope(self, x: Dataset) -> Array:
        """The square-law detector: the filter's squared envelope for `x`, summed over the pulses.

        The filter and the noise power are those of `matched_filter`. The score is Gamma(pulses) in
        noise of known power.
        """
        outputs, power = self._nominal(x)
        return outputs.square.sum() / power

    def energy(self, x: Dataset) -> Array:
        """The energy detector: the energy of one dataset `x` after whitening.

        The score is Gamma(pulses · samples) in noise of known power.
        """
        return self.whiten(x).energy / self.spaces[0].fixed.get("noise_power", 1.0)

    def tail_proposals(self) -> tuple[BaseModel, ...]:
        return (LoudNoise(self),)

    def theory(self, pfa: ArrayLike, snr_db: ArrayLike | None = None) -> dict[str, np.ndarray]:
        """The exact PD of each of the model's own statistics that has a closed form.

        Args:
            pfa: The probability of a false alarm.
            snr_db: The SNR of the echo, which by default is the model's. It broadcasts against
                `pfa`.

        Returns:
            The PDs by name, for some or none of "matched filter", "envelope" and "energy".
        """
        from rocopt.models.radar.theory import exact_pd  # `scipy.stats` is slow to import

        return exact_pd(self, pfa, self.snr_db if snr_db is None else snr_db)

    def closed_forms(
        self, pfa: np.ndarray | float, signal: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        # The detectors that have closed forms under an unknown phase do not depend on it.
        may_be_fixed = {"snr_db", "phase"} if self.receiver.has_phase else {"snr_db"}
        return self.theory(pfa, signal.get("snr_db")) if set(signal) <= may_be_fixed else {}

    def __repr__(self) -> str:
        receiver, known = self.receiver, self.spaces[1].fixed
        parts = [f"samples={self.samples}", f"pulses={self.pulses}", f"snr_db={self.snr_db:g}"]
        parts.append(f"swerling={self.swerling}")
        if receiver.amplitude.law == "rician":
            parts.append(
                f"rice_factor={receiver.amplitude.steady / (1 - receiver.amplitude.steady):g}"
            )
        parts.append(f"phase={known['phase']:g}" if receiver.coherent else "phase=None")
        ranges = {
            "frequency": self.bank.axes[1].ends * self.bank.axes[1].step,
            "delay": self.bank.axes[0].ends * self.bank.axes[0].step,
            "noise_power": receiver.scales[::-1] ** -2,
        }
        for name, (low, high) in ranges.items():
            parts.append(f"{name}={low:g}" if name in known else f"{name}=({low:g}, {high:g})")
        return f"Radar({', '.join(parts + ['coloured'] * (self.root is not None))})"


def _amplitude(swerling: int, rice_factor: float) -> Amplitude:
    """The amplitude's distribution for a Swerling case and a Rice factor."""
    if rice_factor and swerling not in (1, 2):
        raise ValueError(f"rice_factor goes with swerling=1 or 2, not swerling={swerling}.")
    if swerling == 0:
        return Amplitude("fixed", 1.0)
    if swerling > 2:
        return Amplitude("dominant")
    return Amplitude("rician" if rice_factor else "rayleigh", rice_factor / (1 + rice_factor))
