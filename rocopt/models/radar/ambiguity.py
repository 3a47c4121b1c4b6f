"""The matched filter's output at any delay and frequency: the cross-ambiguity function.

That output is a trigonometric polynomial in both. It is tabulated once per dataset, and then
interpolated anywhere by a non-uniform FFT: see `nufft`. Here s is the waveform at unit energy after
its delay and Doppler shift, R is the noise's covariance, and sᴴR⁻¹s is the filter's *gain*.
"""

import math
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.axes import Scalar
from rocopt.compute.lanes import materialised
from rocopt.compute.nodes import Node
from rocopt.models.radar.nufft import Axis, Positions, interpolate

#: One dataset's table. The second axis holds the real part and then the imaginary part.
FilterTable = Annotated[Array, "pulses 2 delay_rows frequency_rows"]

MAX_CELLS = 2**24


class FilterBank(Node):
    """Matched filters over a box of delays and frequencies. Pairs of axes have delay first.

    Args:
        spectrum: The waveform's DFT over the whole window.
        precision: The inverse of the noise's covariance, or None for white noise.
        delay: The lowest and the highest delay, in samples.
        frequency: The lowest and the highest frequency, in cycles per sample.
        pulses: The number of pulses in a dataset.
        coherent: Whether the phase is known. The carrier then needs a finer grid.

    Attributes:
        by_delay: Whether a table takes one FFT over frequency for each delay, or else the reverse.
        replica: The matched filter's frequency response, with zero frequency in the middle.
        rows: The (rows, samples) sequences that multiply the data before those FFTs.
        gain_table: The table from which the gain is interpolated, on `gain_axes`.
        gains: The gain at each node. In white noise it is 1, and these three are None.
    """

    static = ("by_delay",)

    def __init__(
        self,
        spectrum: np.ndarray,
        precision: np.ndarray | None,
        delay: tuple[float, float],
        frequency: tuple[float, float],
        pulses: int,
        coherent: bool,
    ) -> None:
        n = len(spectrum)
        oversampling = (4, 6) if coherent else (2, 2)
        self.axes = (
            Axis(delay, period=n, sign=1, modes=n, size=oversampling[0] * n),
            Axis(frequency, period=1, sign=-1, modes=n, size=oversampling[1] * n),
        )
        # The values that one pulse's FFTs produce, with one FFT per delay or one per frequency.
        work = [a.rows * (b.size if b.searched else n) for a, b in (self.axes, self.axes[::-1])]
        self.by_delay = work[0] <= work[1] * 1.5
        if (cells := pulses * work[not self.by_delay]) > MAX_CELLS:
            raise ValueError(
                f"Searching these frequencies and delays takes {cells:,} values per dataset; the "
                f"limit is {MAX_CELLS:,}. Narrow one of the ranges, or use fewer samples or pulses."
            )
        self.replica = np.fft.fftshift(spectrum).conj() / n
        if self.by_delay:
            self.rows = np.fft.fft(np.fft.ifftshift(self.axes[0].basis() * self.replica, 1))
        else:
            self.rows = self.axes[1].basis()
        self.gain_axes: tuple[Axis, Axis] | None = None
        self.gain_table: Any = None
        self.gains: Any = None
        if precision is not None:
            self._tabulate_gain(spectrum, precision, delay, frequency)

    def _tabulate_gain(
        self,
        spectrum: np.ndarray,
        precision: np.ndarray,
        delay: tuple[float, float],
        frequency: tuple[float, float],
    ) -> None:
        """Tabulate the gain sᴴR⁻¹s, which is a trigonometric polynomial of twice the degree."""
        n, searched = len(spectrum), self.axes[0].searched
        delays = np.arange(2 * n) / 2 if searched else np.array(delay[:1])
        echoes = np.fft.ifft(spectrum * np.exp(-2j * np.pi * np.outer(delays, np.fft.fftfreq(n))))
        # At each delay, the gain's Fourier coefficients in frequency are sums along R⁻¹'s
        # diagonals.
        lags = np.zeros((len(delays), 2 * n), complex)
        for lag in range(n):
            lag_products = echoes[:, lag:].conj() * echoes[:, : n - lag]
            lags[:, n + lag] = lag_products @ np.diag(precision, -lag)
        lags[:, 1:n] = lags[:, :n:-1].conj()
        coefficients = np.fft.fftshift(np.fft.fft(lags, axis=0, norm="forward"), 0)
        axes = (
            Axis(delay, period=n, sign=1, modes=len(coefficients), size=4 * n),
            Axis(frequency, period=1, sign=-1, modes=2 * n, size=4 * n),
        )
        self.gain_axes = axes
        factors = [axes[0].basis(), coefficients, axes[1].basis().T]
        self.gain_table = np.linalg.multi_dot(factors).real
        # At the bank's own nodes the series is summed directly, without interpolation.
        fourier = []
        for own, axis in zip(self.axes, axes, strict=True):
            modes = np.arange(len(axis.ramp)) - len(axis.ramp) // 2
            fourier.append(np.exp(own.sign * 2j * np.pi * np.outer(own.nodes, modes) / own.size))
        self.gains = np.linalg.multi_dot([fourier[0], coefficients, fourier[1].T]).real

    @property
    def searched(self) -> np.ndarray:
        """Whether the delay is unknown, and whether the frequency is."""
        return np.array([axis.searched for axis in self.axes])

    @property
    def ends(self) -> Annotated[Array, "2 2 1"]:
        """The lowest and then the highest corner of the box, each as `Positions` of one point."""
        return jnp.stack([axis.ends for axis in self.axes], 1)[..., None]

    def place(self, positions: Array) -> dict[str, Array]:
        """The delay in samples and the frequency in cycles per sample, at (2, ...) positions."""
        delay, frequency = (x * axis.step for x, axis in zip(positions, self.axes, strict=True))
        return {"delay": delay, "frequency": frequency}

    def table(self, filtered: Annotated[Array, "pulses samples"]) -> FilterTable:
        """One dataset's table, from its `filtered` samples R⁻¹x."""
        rows, replica = (x.astype(filtered.dtype) for x in (self.rows, self.replica))
        mixed = filtered[:, None] * rows
        if self.by_delay:
            table = self.axes[1].tabulate(mixed)
        else:
            table = self.axes[0].tabulate(jnp.fft.fftshift(jnp.fft.fft(mixed), -1) * replica).mT
        # The parts are stored first, so that the work on them is not fused into the stacking.
        return jnp.stack(materialised([table.real, table.imag]), 1)

    def at_nodes(self, table: FilterTable) -> tuple[Array, Scalar]:
        """Like `at`, for every node: (pulses, 2, delays, frequencies) outputs, and the gains."""
        # The second pass reads each result of the first once per tap, and the search reads the
        # outputs several times, so both are stored.
        first_pass = materialised(self.axes[1].at_nodes(table, -1))
        outputs = materialised(self.axes[0].at_nodes(first_pass, -2))
        if self.gains is None:
            return outputs, 1.0
        gains = self.gains.astype(table.dtype)
        return outputs * jax.lax.rsqrt(gains), gains

    def at(
        self, table: FilterTable, positions: Positions, shift: Array | None = None
    ) -> tuple[Array, Scalar]:
        """The filter's (pulses, real and imaginary, points) outputs at `positions`, and its gains.

        The outputs have unit power when the noise has. Their phase is that at the middle of the
        window: see `carrier`. For `shift`, see `interpolate`.
        """
        outputs = interpolate(table, self.axes, positions, shift)
        if self.gain_axes is None:
            return outputs, 1.0
        # The gain's table has a grid of its own, with other steps.
        scale = [own.step / axis.step for own, axis in zip(self.axes, self.gain_axes, strict=True)]
        scaled = (None if x is None else x * jnp.stack(scale)[:, None] for x in (positions, shift))
        gain = interpolate(self.gain_table, self.gain_axes, *scaled)  # type: ignore[arg-type]
        return outputs * jax.lax.rsqrt(gain), gain

    def carrier(self, frequency_position: Array | np.ndarray) -> Array:
        """The phase in radians that the Doppler shift adds from the first sample to the middle."""
        return 2 * math.pi * (len(self.replica) // 2) * self.axes[1].step * frequency_position
