"""The radar model as the engine sees it: simulation, likelihood, search and proposals."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rocopt.compute.kernels import cast
from rocopt.compute.lanes import lanes_last
from rocopt.models.guided import GuidedModel, Proposal
from rocopt.models.priors import wrapped
from rocopt.models.radar.ambiguity import FilterBank
from rocopt.models.radar.proposal import draw_inner
from rocopt.models.radar.receiver import Outputs, Receiver
from rocopt.models.radar.search import Map, Peaks, find_peaks


class Whitened(NamedTuple):
    """R⁻¹x as (pulses, samples), and xᴴR⁻¹x."""

    filtered: Array
    energy: Array


class Survey(NamedTuple):
    """The bank's table in `unit`s, where the likelihood peaks, and a map to draw places from."""

    power: Any
    unit: Any = None
    table: Any = None
    best: Any = None
    map: Map | None = None


class RadarLikelihood(GuidedModel):
    """See `Radar`, which sets these attributes. `root` and `inverse` are None for white noise."""

    spectrum: Any
    root: Any
    inverse: Any
    bank: FilterBank
    receiver: Receiver

    @property
    def pulses(self) -> int:
        return self.receiver.pulses

    @property
    def samples(self) -> int:
        return len(self.spectrum)

    uniforms = 7  # 3 for a place in delay and frequency, and 4 for `draw_inner`

    @property
    def multimodal(self) -> bool:
        return bool(self.bank.searched.any())

    @property
    def workspace(self) -> int:
        # More than it needs: small batches let the allocator reuse one batch's tables for the next.
        return 128 * self.pulses * math.prod(axis.rows for axis in self.bank.axes)

    def check_data(self, x: Any) -> None:
        shapes: list[tuple[int, ...]] = [(self.pulses, self.samples)]
        shapes += [(self.pulses * self.samples,)] * (1 in shapes[0]) + [()] * (shapes[0] == (1, 1))
        if getattr(x, "shape", None) not in shapes or x.dtype.kind != "c":
            wanted = shapes[0][self.pulses == 1 :]
            raise ValueError(
                f"A dataset must be a complex array, I + jQ, of shape {wanted}; got "
                f"{jax.tree.map(lambda a: f'{a.dtype}{list(a.shape)}', x)}."
            )

    def echo(self, delay: Any, frequency: Any) -> tuple[Array, Any]:
        """The waveform at unit energy, delayed and shifted; and its sᴴR⁻¹s."""
        lag = jnp.exp(-2j * math.pi * delay * jnp.fft.fftfreq(self.samples))
        carrier = jnp.exp(2j * math.pi * frequency * jnp.arange(self.samples))
        wave = jnp.fft.ifft(self.spectrum * lag) * carrier
        return wave, 1.0 if self.inverse is None else jnp.vdot(wave, self.inverse @ wave).real

    def noise(self, key: Array) -> Array:
        """(pulses, samples) of noise at unit power."""
        white = complex_normal(key, (self.pulses, self.samples))
        return white if self.root is None else white @ self.root.T

    def draw_data(self, h: int, key: Array, params: Any) -> Array:
        keys, receiver = jax.random.split(key, 3), self.receiver
        x = self.noise(keys[0])
        if h == 1:
            amplitude = params.get("amplitude", 1.0) * 10 ** (params["snr_db"] / 20)
            if receiver.each_pulse:
                amplitude *= receiver.amplitude.sample(keys[1], (self.pulses, 1))
            turns = jax.random.uniform(keys[2], (self.pulses, 1))
            phase = params.get("phase", 2 * math.pi * turns)
            x += (
                amplitude * jnp.exp(1j * phase) * self.echo(params["delay"], params["frequency"])[0]
            )
        return self.shaped(x * jnp.sqrt(params["noise_power"]))

    def shaped(self, x: Array) -> Array:
        """(pulses, samples) as a dataset, which has no axis for a single pulse."""
        return x[0] if self.pulses == 1 else x

    def whiten(self, x: Any) -> Whitened:
        x = jnp.reshape(x, (self.pulses, self.samples))
        filtered = x if self.inverse is None else x @ self.inverse.T
        return Whitened(filtered, (x.real * filtered.real + x.imag * filtered.imag).sum())

    def summarise(self, xs: Any) -> Whitened:
        return lanes_last(jax.vmap(self.whiten)(xs))

    def log_density(self, h: int, x: Any, params: Any) -> Array:
        log_volume = 0.0 if self.root is None else 2 * jnp.log(jnp.diag(self.root).real).sum()
        constant = self.pulses * (self.samples * math.log(math.pi) + log_volume)
        return self._log_density(h, self.whiten(x), params) - constant

    def log_densities(self, h: int, summaries: Whitened, params: Any) -> Array:
        return jax.vmap(lambda *one: self._log_density(h, *one), -1)(summaries, params)

    def _log_density(self, h: int, data: Whitened, params: Any) -> Array:
        receiver, scale = self.receiver, params["noise_power"] ** -0.5
        if h == 0:
            return receiver.log_noise(data.energy, scale)
        seen = self.exact_outputs(data, params)
        alpha = params.get("amplitude", 1.0) * jnp.sqrt(seen.snr)
        phase = params["phase"] if receiver.has_phase else None
        return receiver.log_noise(data.energy, scale) + receiver.log_ratio(
            seen, scale, alpha, phase
        )

    def exact_outputs(self, data: Whitened, params: Any) -> Outputs:
        """The outputs of the filter matched to the delay and the frequency in `params`."""
        wave, gain = self.echo(params["delay"], params["frequency"])
        if self.receiver.coherent:
            wave *= jnp.exp(1j * params["phase"])
        outputs = (data.filtered * wave.conj()).sum(1) / jnp.sqrt(gain)
        return Outputs(
            outputs.real, outputs.imag, gain * 10 ** (params["snr_db"] / 10), data.energy
        )

    def _outputs(self, energy: Array, parts: Array, gain: Any, frequency: Any) -> Outputs:
        """The bank's outputs, whose phase is that at the window's middle unless it is known."""
        known, dtype = self.spaces[1].fixed, parts.dtype
        real, imaginary = parts[:, 0], parts[:, 1]
        if self.receiver.coherent:
            turn = known["phase"] + self.bank.carrier(frequency)
            cos, sin = jnp.cos(turn).astype(dtype), jnp.sin(turn).astype(dtype)
            real, imaginary = real * cos + imaginary * sin, imaginary * cos - real * sin
        snr = gain * (10 ** (known["snr_db"] / 10)).astype(dtype)
        return Outputs(real, imaginary, snr, energy)

    def middle_outputs(self, data: Whitened) -> Outputs:
        """Those of the filter at the middle of the ranges."""
        place = self.bank.place(self.bank.ends.mean(0)[:, 0])
        return self.exact_outputs(data, place | self.spaces[1].fixed)

    def node_outputs(self, energy: Array, table: Array) -> Outputs:
        """Those at every node of the bank's table."""
        return self._outputs(energy, *self.bank.at_nodes(table), self.bank.axes[1].nodes)

    def _outputs_at(
        self, energy: Array, table: Array, positions: Array, shift: Any = None, unit: Any = 1
    ) -> Outputs:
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

        def height(seen: Outputs) -> Array:
            """A quantity that rises with the likelihood's maximum over the other parameters."""
            return receiver.strength(seen) if by_strength else receiver.maximum(seen)[0]

        at = partial(self._outputs_at, energy, table)
        ranks = on_grid.square[0] if by_strength and receiver.has_phase else height(on_grid)
        peaks = find_peaks(bank, ranks, lambda *place: height(at(*place)))
        top = peaks.height.argmax()
        if power is None:
            return Survey(None, best=peaks.position[:, top])

        # The posterior peaks about where the likelihood does, with curvatures in proportion.
        seen = at(peaks.position)
        scale = jnp.broadcast_to(receiver.maximum(seen)[2], peaks.height.shape)[top]

        def louder(factor: Array) -> tuple[Array, Array]:
            scaled = seen._replace(real=seen.real * factor, imaginary=seen.imaginary * factor)
            return receiver.log_surface(scaled, scale, power), height(scaled)

        (surface, _), (rise, own_rise) = jax.jvp(louder, (1.0,), (1.0,))
        rate = jnp.nan_to_num(rise / own_rise, posinf=0, neginf=0)
        peaks = Peaks(peaks.position, surface, rate * peaks.slope, rate * peaks.hessian)
        narrow = cast((receiver, scale, power), jnp.float32)
        found = Map.of(bank, narrow[0].log_surface(on_grid, *narrow[1:]), peaks)
        return Survey(power, unit, table, peaks.position[:, top], found)

    def propose(
        self, h: int, summary: Whitened, survey: Survey, uniforms: Array, ladder: tuple[float, ...]
    ) -> Proposal:
        receiver, seen, log_place_ratio = self.receiver, None, jnp.zeros(())
        positions = self.bank.ends[0]
        if h == 1:
            if survey.map is not None:
                positions, log_place_ratio = survey.map.draw(self.bank, uniforms[:3])
            seen = self._outputs_at(summary.energy, survey.table, positions, unit=survey.unit)
            seen = jax.lax.optimization_barrier(seen)
        inner = draw_inner(receiver, seen, summary.energy, uniforms[3:], survey.power, ladder)
        log_likelihood = log_noise = receiver.log_noise(summary.energy, inner.scale)
        params = {"noise_power": inner.scale**-2}
        if seen is not None:
            log_likelihood += receiver.log_ratio(seen, inner.scale, inner.alpha, inner.phase)
            params |= self.bank.place(positions) | {"amplitude": inner.alpha / jnp.sqrt(seen.snr)}
            if receiver.has_phase:
                params["phase"] = wrapped(inner.phase - self.bank.carrier(positions[1]))
        log_ratio = log_place_ratio + inner.log_ratio

        def log_terms(power: Array) -> Array:
            if seen is None or not receiver.has_phase:
                return log_ratio + power * log_likelihood
            mean = receiver.log_mean_ratio(seen, inner.scale, power)
            return log_place_ratio + inner.log_scale_ratio + power * log_noise + mean

        return Proposal(params, log_likelihood, log_ratio, log_terms)

    def peak(self, h: int, summary: Whitened, survey: Survey) -> tuple[Array, Any]:
        receiver, space = self.receiver, self.spaces[h]
        if h == 0:
            scale = receiver.best_scale(summary.energy, 0.0)
            return receiver.log_noise(summary.energy, scale), {"noise_power": scale**-2}
        place = self.bank.place(survey.best)
        seen = self.exact_outputs(summary, place | space.fixed)
        value, alpha, scale = receiver.maximum(seen)
        found = place | {"noise_power": scale**-2, "amplitude": alpha / jnp.sqrt(seen.snr)}
        found["phase"] = jnp.arctan2(seen.imaginary[0], seen.real[0])
        return value, {name: found[name] for name in space.names} | space.fixed


def complex_normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Circular Gaussian values with E|w|² = 1."""
    return jax.lax.complex(*jax.random.normal(key, (2, *shape)) * math.sqrt(0.5))
