"""The radar model as the engine sees it: simulation, likelihood, search and proposals."""

import math
from functools import partial
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.axes import PerLane, Scalar
from rocopt.compute.kernels import cast
from rocopt.compute.lanes import lanes_last, materialised
from rocopt.models.axes import Dataset, Datasets, DatasetShapes, LaneParams, Params
from rocopt.models.guided import GuidedModel, Proposal
from rocopt.models.priors import wrapped
from rocopt.models.radar.ambiguity import FilterBank, FilterTable
from rocopt.models.radar.fluctuation import complex_normal
from rocopt.models.radar.nufft import Positions
from rocopt.models.radar.positions import PositionProposal
from rocopt.models.radar.proposal import draw_conditional
from rocopt.models.radar.receiver import Outputs, Receiver
from rocopt.models.radar.search import Peaks, find_peaks


class Whitened(NamedTuple):
    """A dataset x as R⁻¹x and xᴴR⁻¹x, where R is the noise's covariance. A batch has lanes last."""

    filtered: Annotated[Array, "pulses samples"]
    energy: Array


class Survey(NamedTuple):
    """What the search of one dataset found. Fields that are not needed are None.

    Attributes:
        power: The power of the likelihood that the proposals aim at.
        unit: The number that the data were divided by before they were tabulated.
        table: The filter bank's table.
        best: The position at which the likelihood is largest.
        proposal: The density to draw delays and frequencies from.
    """

    power: Any
    unit: Any = None
    table: Any = None
    best: Any = None
    proposal: PositionProposal | None = None


class RadarLikelihood(GuidedModel):
    """The computations behind `Radar`, which checks the user's arguments and sets the attributes.

    Attributes:
        spectrum: The DFT of the waveform at unit energy, over the whole window.
        root: The Cholesky factor of R, or None for white noise.
        inverse: R⁻¹, or None for white noise.
    """

    spectrum: np.ndarray
    root: np.ndarray | None
    inverse: np.ndarray | None
    bank: FilterBank
    receiver: Receiver

    @property
    def pulses(self) -> int:
        return self.receiver.pulses

    @property
    def samples(self) -> int:
        return len(self.spectrum)

    uniforms = 7  # 3 for the delay and the frequency, and 4 for `draw_inner`

    @property
    def multimodal(self) -> bool:
        return bool(self.bank.searched.any())

    @property
    def workspace(self) -> int:
        # Overstated to keep batches small, so that the allocator reuses their tables' memory.
        return 128 * self.pulses * math.prod(axis.rows for axis in self.bank.axes)

    def check_data(self, x: DatasetShapes) -> None:
        shapes: list[tuple[int, ...]] = [(self.pulses, self.samples)]
        if 1 in shapes[0]:  # an axis of length 1 may be left out
            shapes.append((self.pulses * self.samples,))
        if shapes[0] == (1, 1):
            shapes.append(())
        if getattr(x, "shape", None) not in shapes or x.dtype.kind != "c":
            wanted = shapes[0][self.pulses == 1 :]
            raise ValueError(
                f"A dataset must be a complex array, I + jQ, of shape {wanted}; got "
                f"{jax.tree.map(lambda a: f'{a.dtype}{list(a.shape)}', x)}."
            )

    def echo(self, delay: Array, frequency: Array) -> tuple[Array, Scalar]:
        """The unit-energy waveform s after this delay and Doppler shift, and its gain sᴴR⁻¹s."""
        lag = jnp.exp(-2j * math.pi * delay * jnp.fft.fftfreq(self.samples))
        carrier = jnp.exp(2j * math.pi * frequency * jnp.arange(self.samples))
        wave = jnp.fft.ifft(self.spectrum * lag) * carrier
        return wave, 1.0 if self.inverse is None else jnp.vdot(wave, self.inverse @ wave).real

    def noise(self, key: Array) -> Array:
        """(pulses, samples) of noise at unit power."""
        white = complex_normal(key, (self.pulses, self.samples))
        return white if self.root is None else white @ self.root.T

    def draw_data(self, h: int, key: Array, params: Params) -> Array:
        keys, receiver = jax.random.split(key, 3), self.receiver
        x = self.noise(keys[0])
        if h == 1:
            amplitude = params.get("amplitude", 1.0) * 10 ** (params["snr_db"] / 20)
            if receiver.each_pulse:
                amplitude *= receiver.amplitude.sample(keys[1], (self.pulses, 1))
            turns = jax.random.uniform(keys[2], (self.pulses, 1))
            phase = params.get("phase", 2 * math.pi * turns)
            complex_amplitude = amplitude * jnp.exp(1j * phase)
            x += complex_amplitude * self.echo(params["delay"], params["frequency"])[0]
        return self.shaped(x * jnp.sqrt(params["noise_power"]))

    def shaped(self, x: Array) -> Array:
        """(pulses, samples) as a dataset, which has no axis for a single pulse."""
        return x[0] if self.pulses == 1 else x

    def whiten(self, x: Dataset) -> Whitened:
        x = jnp.reshape(x, (self.pulses, self.samples))
        filtered = x if self.inverse is None else x @ self.inverse.T
        return Whitened(filtered, (x.real * filtered.real + x.imag * filtered.imag).sum())

    def summarise(self, xs: Datasets) -> Whitened:
        return lanes_last(jax.vmap(self.whiten)(xs))

    def log_density(self, h: int, x: Dataset, params: Params) -> Array:
        log_det = 0.0 if self.root is None else 2 * jnp.log(jnp.diag(self.root).real).sum()
        constant = self.pulses * (self.samples * math.log(math.pi) + log_det)
        return self._log_density(h, self.whiten(x), params) - constant

    def log_densities(self, h: int, summaries: Whitened, params: LaneParams) -> PerLane:
        return jax.vmap(lambda *one: self._log_density(h, *one), -1)(summaries, params)

    def _log_density(self, h: int, data: Whitened, params: Params) -> Array:
        receiver, scale = self.receiver, params["noise_power"] ** -0.5
        if h == 0:
            return receiver.log_noise(data.energy, scale)
        outputs = self.exact_outputs(data, params)
        alpha = params.get("amplitude", 1.0) * jnp.sqrt(outputs.snr)
        phase = params["phase"] if receiver.has_phase else None
        log_noise = receiver.log_noise(data.energy, scale)
        return log_noise + receiver.log_ratio(outputs, scale, alpha, phase)

    def exact_outputs(self, data: Whitened, params: Params) -> Outputs:
        """The outputs of the filter matched to the delay and the frequency in `params`."""
        wave, gain = self.echo(params["delay"], params["frequency"])
        if self.receiver.coherent:
            wave *= jnp.exp(1j * params["phase"])
        matched = (data.filtered * wave.conj()).sum(1) / jnp.sqrt(gain)
        real, imaginary = matched.real, matched.imag
        return Outputs(real, imaginary, gain * 10 ** (params["snr_db"] / 10), data.energy)

    def _outputs(
        self, energy: Array, parts: Array, gain: Scalar, frequency: Array | np.ndarray
    ) -> Outputs:
        """The bank's real and imaginary `parts` as `Outputs`, with any known phase removed."""
        known, dtype = self.spaces[1].fixed, parts.dtype
        real, imaginary = parts[:, 0], parts[:, 1]
        if self.receiver.coherent:
            angle = known["phase"] + self.bank.carrier(frequency)
            cos, sin = jnp.cos(angle).astype(dtype), jnp.sin(angle).astype(dtype)
            real, imaginary = real * cos + imaginary * sin, imaginary * cos - real * sin
        snr = gain * (10 ** (known["snr_db"] / 10)).astype(dtype)
        return Outputs(real, imaginary, snr, energy)

    def middle_outputs(self, data: Whitened) -> Outputs:
        """The outputs of the filter at the middle of the ranges of delay and frequency."""
        place = self.bank.place(self.bank.ends.mean(0)[:, 0])
        return self.exact_outputs(data, place | self.spaces[1].fixed)

    def node_outputs(self, energy: Array, table: FilterTable) -> Outputs:
        """The outputs at every node of the bank's grid."""
        return self._outputs(energy, *self.bank.at_nodes(table), self.bank.axes[1].nodes)

    def _outputs_at(
        self,
        energy: Array,
        table: FilterTable,
        positions: Positions,
        shift: Array | None = None,
        unit: Scalar = 1,
    ) -> Outputs:
        """The outputs at `positions`, interpolated from a table of the data divided by `unit`."""
        parts, gain = self.bank.at(table, positions, shift)
        frequency = positions[1] if shift is None else positions[1] + shift[1]
        return self._outputs(energy, parts * unit, gain, frequency)

    def survey(self, h: int, summary: Whitened, power: Array | None) -> Survey:
        if h == 0:
            return Survey(power)
        bank = self.bank
        if not self.multimodal:
            return Survey(power, 1.0, bank.table(summary.filtered), bank.ends[0, :, 0])
        # At unit mean power, float32 has the range for data in any units.
        unit = jnp.sqrt(jnp.where(summary.energy > 0, summary.energy / self.receiver.values, 1.0))
        receiver, energy = self.receiver.in_units_of(unit), summary.energy / unit**2
        table = bank.table((summary.filtered / unit).astype(jnp.complex64))
        on_grid = self.node_outputs(energy, table)
        by_strength = self.inverse is None or receiver.fluctuates

        def height(outputs: Outputs) -> Array:
            """A quantity that rises with the likelihood's maximum over the other parameters."""
            return receiver.strength(outputs) if by_strength else receiver.maximum(outputs)[0]

        at = partial(self._outputs_at, energy, table)
        ranks = on_grid.square[0] if by_strength and receiver.has_phase else height(on_grid)
        peaks = find_peaks(bank, ranks, lambda *place: height(at(*place)))
        top = peaks.height.argmax()
        if power is None:
            return Survey(None, best=peaks.position[:, top])

        # The marginal posterior peaks near the same positions. As a function of `height` it has a
        # derivative, `rate`, which converts the peaks' gradients and Hessians by the chain rule.
        outputs = at(peaks.position)
        scale = jnp.broadcast_to(receiver.maximum(outputs)[2], peaks.height.shape)[top]

        def at_amplification(factor: Array) -> tuple[Array, Array]:
            real, imaginary = outputs.real * factor, outputs.imaginary * factor
            scaled = outputs._replace(real=real, imaginary=imaginary)
            return receiver.log_marginal_ratio(scaled, scale, power), height(scaled)

        (log_marginal, _), derivatives = jax.jvp(at_amplification, (1.0,), (1.0,))
        marginal_derivative, height_derivative = derivatives
        rate = jnp.nan_to_num(marginal_derivative / height_derivative, posinf=0, neginf=0)
        peaks = Peaks(peaks.position, log_marginal, rate * peaks.gradient, rate * peaks.hessian)
        receiver32, scale32, power32 = cast((receiver, scale, power), jnp.float32)
        at_nodes = receiver32.log_marginal_ratio(on_grid, scale32, power32)
        proposal = PositionProposal.of(bank, at_nodes, peaks)
        return Survey(power, unit, table, peaks.position[:, top], proposal)

    def propose(
        self, h: int, summary: Whitened, survey: Survey, uniforms: Array, ladder: tuple[float, ...]
    ) -> Proposal:
        receiver, outputs, log_position_ratio = self.receiver, None, jnp.zeros(())
        positions = self.bank.ends[0]
        if h == 1:
            if survey.proposal is not None:
                positions, log_position_ratio = survey.proposal.draw(self.bank, uniforms[:3])
            outputs = self._outputs_at(summary.energy, survey.table, positions, unit=survey.unit)
            outputs = materialised(outputs)  # every draw and density below reads them
        drawn = draw_conditional(
            receiver, outputs, summary.energy, uniforms[3:], survey.power, ladder
        )
        log_likelihood = log_noise = receiver.log_noise(summary.energy, drawn.scale)
        params = {"noise_power": drawn.scale**-2}
        if outputs is not None:
            log_likelihood += receiver.log_ratio(outputs, drawn.scale, drawn.alpha, drawn.phase)
            params |= self.bank.place(positions)
            params["amplitude"] = drawn.alpha / jnp.sqrt(outputs.snr)
            if receiver.has_phase:
                params["phase"] = wrapped(drawn.phase - self.bank.carrier(positions[1]))
        log_ratio = log_position_ratio + drawn.log_ratio

        def log_terms(power: Array) -> Array:
            if outputs is None or not receiver.has_phase:
                return log_ratio + power * log_likelihood
            # Rao–Blackwellisation: amplitude and phase are integrated out in closed form.
            mean = receiver.log_mean_ratio(outputs, drawn.scale, power)
            return log_position_ratio + drawn.log_scale_ratio + power * log_noise + mean

        return Proposal(params, log_likelihood, log_ratio, log_terms)

    def peak(self, h: int, summary: Whitened, survey: Survey) -> tuple[Array, Params]:
        receiver, space = self.receiver, self.spaces[h]
        if h == 0:
            scale = receiver.best_scale(summary.energy, 0.0)
            return receiver.log_noise(summary.energy, scale), {"noise_power": scale**-2}
        place = self.bank.place(survey.best)
        outputs = self.exact_outputs(summary, place | space.fixed)
        value, alpha, scale = receiver.maximum(outputs)
        found = place | {"noise_power": scale**-2, "amplitude": alpha / jnp.sqrt(outputs.snr)}
        found["phase"] = jnp.arctan2(outputs.imaginary[0], outputs.real[0])
        return value, {name: found[name] for name in space.names} | space.fixed
