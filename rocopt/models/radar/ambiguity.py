"""The matched filter's output at any frequency and delay.

That output is a trigonometric polynomial in both. FFTs tabulate it on an oversampled grid, with
each coefficient divided by the transform of a Kaiser–Bessel kernel. Interpolating the table with
that kernel then gives it anywhere, to about 1e-7 of its peak: a non-uniform FFT.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.nodes import Node

MAX_CELLS = 2**24
_TAPS, _BETA = 8, 18.64


def _kernel(offset: Any) -> Any:
    return np.i0(_BETA * np.sqrt(1 - (2 * offset / _TAPS) ** 2)) / np.i0(_BETA)


def _tap_polynomials(degree: int = 9) -> np.ndarray:
    """Each tap's weight, its slope and half its curvature, as polynomials on −½ to ½."""
    between = np.polynomial.chebyshev.chebpts1(degree + 1) / 2
    offsets = np.arange(_TAPS) - (_TAPS - 1) / 2 - between[:, None]
    orders = [np.polyfit(between, _kernel(offsets), degree)]
    for order in (1, 2):
        slopes = orders[-1] * np.arange(degree, -1, -1)[:, None] / order
        orders.append(np.roll(slopes, 1, 0))
    return np.stack(orders, 1)[..., None]


_POLYNOMIALS = _tap_polynomials()


class Axis(Node):
    """Frequency or delay, for sums of `modes` terms exp(sign · 2πj · m · value / period).

    The terms are centred on m = 0. Positions are in units of `step`, so nodes are whole numbers,
    and a known value is an axis with one node.
    """

    static = ("first", "count", "size", "sign", "searched")

    def __init__(
        self, ends: tuple[float, float], period: float, sign: int, modes: int, size: int
    ) -> None:
        self.searched, self.size, self.sign = ends[0] < ends[1], size, sign
        self.step = np.float64(period / size)
        self.ends = np.array(ends) / self.step
        self.first = math.floor(self.ends[0] + 0.5) if self.searched else 0
        self.count = max(math.ceil(self.ends[1] - 0.5) - self.first + 1, 1) if self.searched else 1
        turns = (np.arange(modes) - modes // 2) / size
        start = self.first - _TAPS // 2 if self.searched else self.ends[0]
        self.ramp = np.exp(sign * 2j * np.pi * turns * start)
        if self.searched:
            root = np.sqrt(_BETA**2 - (np.pi * _TAPS * turns) ** 2)
            self.ramp *= np.i0(_BETA) * root / (_TAPS * np.sinh(root))

    @property
    def rows(self) -> int:
        """The length of a table along this axis: the nodes, and the kernel's reach past them."""
        return self.count + _TAPS * self.searched

    @property
    def nodes(self) -> Any:
        return self.first + np.arange(self.count) if self.searched else self.ends[:1]

    def basis(self) -> np.ndarray:
        """The (rows, modes) matrix that turns coefficients into a table."""
        modes = np.arange(len(self.ramp)) - len(self.ramp) // 2
        turns = np.outer(np.arange(self.rows), modes) / self.size
        return self.ramp * np.exp(self.sign * 2j * np.pi * turns)

    def tabulate(self, coefficients: Array) -> Array:
        """The same as `basis` along the last axis, by one FFT."""
        if not self.searched:
            return (coefficients * self.ramp).sum(-1, keepdims=True)
        ramp = self.ramp * (self.size if self.sign > 0 else 1)
        terms = coefficients * ramp.astype(coefficients.dtype)
        half, padding = len(self.ramp) // 2, self.size - len(self.ramp)
        zeros = jnp.zeros((*terms.shape[:-1], padding), terms.dtype)
        terms = jnp.concatenate([terms[..., half:], zeros, terms[..., :half]], -1)
        turn = (jnp.fft.ifft if self.sign > 0 else jnp.fft.fft)(terms)
        parts = [turn[..., : self.rows - done] for done in range(0, self.rows, self.size)]
        return jnp.concatenate(parts, -1)

    def at_nodes(self, table: Any, axis: int) -> Any:
        """A table's sum at the nodes."""
        if not self.searched:
            return table
        window = (slice(None),) * (axis % table.ndim)
        return sum(
            float(_kernel(k - _TAPS // 2)) * table[(*window, slice(k, k + self.count))]
            for k in range(1, _TAPS)
        )

    def taps(self, position: Array, orders: int) -> tuple[Array, Array]:
        """The first row that each position draws on, and the (orders, taps, points) weights.

        Order k gives the k-th term of the Taylor series.
        """
        if not self.searched:
            weights = jnp.zeros((orders, 1, *position.shape)).at[0].set(1)
            return jnp.zeros(position.shape, jnp.int32), weights
        floor = jnp.floor(position)
        between, weights = position - floor - 0.5, jnp.asarray(_POLYNOMIALS[0, :orders])
        for coefficients in _POLYNOMIALS[1:, :orders]:
            weights = weights * between + coefficients
        return floor.astype(jnp.int32) - self.first + 1, weights


def interpolate(
    table: Array, axes: tuple[Axis, Axis], positions: Array, shift: Array | None = None
) -> Array:
    """A (..., rows, rows) table's sum at (2, points) positions, as (..., points).

    A `shift` moves them to second order, which is far cheaper to differentiate than the kernel.
    """
    orders, lead = 1 if shift is None else 3, table.shape[:-2]
    taps = (axis.taps(x, orders) for axis, x in zip(axes, positions, strict=True))
    (rows, down), (columns, across) = jax.lax.optimization_barrier(list(taps))

    def patch(row: Array, column: Array) -> Array:
        corner = (*[jnp.int32(0)] * len(lead), row, column)
        return jax.lax.dynamic_slice(table, corner, (*lead, down.shape[1], across.shape[1]))

    patches = jax.vmap(patch, out_axes=-1)(rows, columns)
    if shift is not None:
        patches = jax.lax.optimization_barrier(patches.astype(float))
    lines = sum(patches[..., None, i, :, :] * down[:, i, None] for i in range(down.shape[1]))
    lines = jax.lax.optimization_barrier(lines)
    terms = sum(lines[..., None, i, :] * across[:, i] for i in range(across.shape[1]))
    terms = jax.lax.optimization_barrier(terms)
    if shift is None:
        return terms[..., 0, 0, :]  # type: ignore[index]
    pairs = [(i, j) for i in range(3) for j in range(3 - i)]
    return sum(terms[..., i, j, :] * (shift[0] ** i * shift[1] ** j) for i, j in pairs)  # type: ignore[index, return-value]


class FilterBank(Node):
    """Matched filters over a box of frequencies and delays. Pairs of axes have delay first.

    Args:
        spectrum: The waveform's DFT over the whole window.
        precision: The inverse of the noise's covariance, or None for white noise.
        coherent: Whether the phase is known. The carrier then needs a finer grid.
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
        fine = (4, 6) if coherent else (2, 2)
        self.axes = Axis(delay, n, 1, n, fine[0] * n), Axis(frequency, 1, -1, n, fine[1] * n)
        work = [a.rows * (b.size if b.searched else n) for a, b in (self.axes, self.axes[::-1])]
        self.by_delay = work[0] <= work[1] * 1.5
        if (cells := pulses * work[not self.by_delay]) > MAX_CELLS:
            raise ValueError(
                f"Searching these frequencies and delays takes {cells:,} values a dataset; the "
                f"limit is {MAX_CELLS:,}. Narrow one of the ranges, or use fewer samples or pulses."
            )
        self.replica = np.fft.fftshift(spectrum).conj() / n
        if self.by_delay:
            self.rows = np.fft.fft(np.fft.ifftshift(self.axes[0].basis() * self.replica, 1))
        else:
            self.rows = self.axes[1].basis()
        self.gain_axes: Any = None
        self.gain_table: Any = None
        self.gains: Any = None
        if precision is not None:
            self._tabulate_gain(spectrum, precision, delay, frequency)

    def _tabulate_gain(
        self, spectrum: np.ndarray, precision: np.ndarray, delay: Any, frequency: Any
    ) -> None:
        """sᴴR⁻¹s is a trigonometric polynomial too, of twice the degree."""
        n, searched = len(spectrum), self.axes[0].searched
        delays = np.arange(2 * n) / 2 if searched else np.array(delay[:1])
        echoes = np.fft.ifft(spectrum * np.exp(-2j * np.pi * np.outer(delays, np.fft.fftfreq(n))))
        lags = np.zeros((len(delays), 2 * n), complex)
        for lag in range(n):
            lags[:, n + lag] = (echoes[:, lag:].conj() * echoes[:, : n - lag]) @ np.diag(
                precision, -lag
            )
        lags[:, 1:n] = lags[:, :n:-1].conj()
        terms = np.fft.fftshift(np.fft.fft(lags, axis=0, norm="forward"), 0)
        axes = Axis(delay, n, 1, len(terms), 4 * n), Axis(frequency, 1, -1, 2 * n, 4 * n)
        self.gain_axes = axes
        self.gain_table = np.linalg.multi_dot([axes[0].basis(), terms, axes[1].basis().T]).real
        plain = []
        for own, axis in zip(self.axes, axes, strict=True):
            modes = np.arange(len(axis.ramp)) - len(axis.ramp) // 2
            plain.append(np.exp(own.sign * 2j * np.pi * np.outer(own.nodes, modes) / own.size))
        self.gains = np.linalg.multi_dot([plain[0], terms, plain[1].T]).real

    @property
    def searched(self) -> np.ndarray:
        return np.array([axis.searched for axis in self.axes])

    @property
    def ends(self) -> Array:
        """The box, as (2 ends, 2 axes, 1)."""
        return jnp.stack([axis.ends for axis in self.axes], 1)[..., None]

    def place(self, positions: Array) -> dict[str, Array]:
        """The delay and the frequency at (2, ...) positions."""
        delay, frequency = (x * axis.step for x, axis in zip(positions, self.axes, strict=True))
        return {"delay": delay, "frequency": frequency}

    def table(self, filtered: Array) -> Array:
        """The (pulses, real and imaginary, rows, rows) table for (pulses, samples) of R⁻¹x."""
        rows, replica = (x.astype(filtered.dtype) for x in (self.rows, self.replica))
        mixed = filtered[:, None] * rows
        if self.by_delay:
            table = self.axes[1].tabulate(mixed)
        else:
            table = self.axes[0].tabulate(jnp.fft.fftshift(jnp.fft.fft(mixed), -1) * replica).mT
        return jnp.stack(jax.lax.optimization_barrier([table.real, table.imag]), 1)

    def at_nodes(self, table: Array) -> tuple[Array, Any]:
        """The outputs at every node, as `at` gives them."""
        across = jax.lax.optimization_barrier(self.axes[1].at_nodes(table, -1))
        outputs = jax.lax.optimization_barrier(self.axes[0].at_nodes(across, -2))
        if self.gains is None:
            return outputs, 1.0
        gains = self.gains.astype(table.dtype)
        return outputs * jax.lax.rsqrt(gains), gains

    def at(self, table: Array, positions: Array, shift: Array | None = None) -> tuple[Array, Any]:
        """The (pulses, real and imaginary, points) outputs for unit noise power, and sᴴR⁻¹s.

        Their phase is that at the middle of the window: see `carrier`.
        """
        outputs = interpolate(table, self.axes, positions, shift)
        if self.gain_axes is None:
            return outputs, 1.0
        scale = [own.step / axis.step for own, axis in zip(self.axes, self.gain_axes, strict=True)]
        scaled = (None if x is None else x * jnp.stack(scale)[:, None] for x in (positions, shift))
        gain = interpolate(self.gain_table, self.gain_axes, *scaled)  # type: ignore[arg-type]
        return outputs * jax.lax.rsqrt(gain), gain

    def carrier(self, frequency_position: Array) -> Array:
        """How far the phase advances from the first sample to the middle one."""
        return 2 * math.pi * (len(self.replica) // 2) * self.axes[1].step * frequency_position
