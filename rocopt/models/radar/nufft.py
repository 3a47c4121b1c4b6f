"""A two-dimensional non-uniform FFT, which evaluates a trigonometric polynomial at any points.

FFTs tabulate the polynomial on an oversampled grid, with each coefficient divided by the Fourier
transform of a Kaiser–Bessel kernel. Interpolating the table with that kernel then gives the
polynomial anywhere, to about 1e-7 of its peak (Jackson et al., 1991; Fessler and Sutton, 2003).
"""

import math
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.lanes import materialised
from rocopt.compute.nodes import Node

#: Delays and then frequencies, each in grid steps of its `Axis`.
Positions = Annotated[Array, "2 points"]

#: The width of the kernel in grid steps, and its shape parameter.
_TAPS, _BETA = 8, 18.64


def _kaiser_bessel(offset: np.ndarray | float) -> np.ndarray:
    """The interpolation kernel, at an offset from its centre in grid steps."""
    return np.i0(_BETA * np.sqrt(1 - (2 * offset / _TAPS) ** 2)) / np.i0(_BETA)


def _tap_polynomials(degree: int = 9) -> Annotated[np.ndarray, "degree+1 orders taps 1"]:
    """Polynomial fits to each tap's weight, which are cheaper to evaluate than the kernel.

    Their variable is a point's offset from the middle of its grid interval, from −½ to ½, and the
    highest power comes first. The three orders are the Taylor coefficients in that offset: the
    weight, its derivative, and half its second derivative.
    """
    fraction = np.polynomial.chebyshev.chebpts1(degree + 1) / 2
    offsets = np.arange(_TAPS) - (_TAPS - 1) / 2 - fraction[:, None]
    orders = [np.polyfit(fraction, _kaiser_bessel(offsets), degree)]
    for order in (1, 2):
        derivative = orders[-1] * np.arange(degree, -1, -1)[:, None] / order
        orders.append(np.roll(derivative, 1, 0))
    return np.stack(orders, 1)[..., None]


_POLYNOMIALS = _tap_polynomials()


class Axis(Node):
    """The grid along delay or frequency, for a sum of terms exp(sign · 2πj · m · value / period).

    Positions are in units of `step`, so the grid's nodes are whole numbers. A known value is an
    axis with one node, and needs no interpolation.

    Args:
        ends: The lowest and the highest value, which are equal if the value is known.
        period: The period of the sum, in the units of `ends`.
        sign: The sign of the exponent, 1 or −1.
        modes: The number of terms. They are centred on m = 0.
        size: The number of grid steps per period, which is the length of the FFT.

    Attributes:
        searched: Whether the value is unknown.
        ends: The lowest and the highest position.
        first: The position of the first node, if `searched`.
        count: The number of nodes.
        ramp: The factor on each coefficient. It is a phase ramp that moves the table's origin to
            its first row, divided if `searched` by the kernel's Fourier transform.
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
        cycles = (np.arange(modes) - modes // 2) / size
        start = self.first - _TAPS // 2 if self.searched else self.ends[0]
        self.ramp = np.exp(sign * 2j * np.pi * cycles * start)
        if self.searched:
            root = np.sqrt(_BETA**2 - (np.pi * _TAPS * cycles) ** 2)
            self.ramp *= np.i0(_BETA) * root / (_TAPS * np.sinh(root))

    @property
    def rows(self) -> int:
        """A table's length along this axis: the nodes, plus margins for the kernel's width."""
        return self.count + _TAPS * self.searched

    @property
    def nodes(self) -> np.ndarray:
        """The position of each node."""
        return self.first + np.arange(self.count) if self.searched else self.ends[:1]

    def basis(self) -> np.ndarray:
        """The (rows, modes) matrix that turns coefficients into a table."""
        modes = np.arange(len(self.ramp)) - len(self.ramp) // 2
        cycles = np.outer(np.arange(self.rows), modes) / self.size
        return self.ramp * np.exp(self.sign * 2j * np.pi * cycles)

    def tabulate(self, coefficients: Array) -> Array:
        """Turn (..., modes) coefficients into a (..., rows) table as `basis` does, by one FFT."""
        if not self.searched:
            return (coefficients * self.ramp).sum(-1, keepdims=True)
        ramp = self.ramp * (self.size if self.sign > 0 else 1)
        terms = coefficients * ramp.astype(coefficients.dtype)
        half, padding = len(self.ramp) // 2, self.size - len(self.ramp)
        zeros = jnp.zeros((*terms.shape[:-1], padding), terms.dtype)
        terms = jnp.concatenate([terms[..., half:], zeros, terms[..., :half]], -1)
        one_period = (jnp.fft.ifft if self.sign > 0 else jnp.fft.fft)(terms)
        # With its margins a table may be longer than one period, and then it wraps round.
        parts = [one_period[..., : self.rows - start] for start in range(0, self.rows, self.size)]
        return jnp.concatenate(parts, -1)

    def at_nodes(self, table: Array, axis: int) -> Array:
        """Interpolate a table at every node along its `axis`, which shrinks to `count` values."""
        if not self.searched:
            return table
        window = (slice(None),) * (axis % table.ndim)
        return sum(  # type: ignore[return-value]
            float(_kaiser_bessel(k - _TAPS // 2)) * table[(*window, slice(k, k + self.count))]
            for k in range(1, _TAPS)
        )

    def taps(self, position: Array, orders: int) -> tuple[Array, Array]:
        """The first table row that each position reads, and its (orders, taps, points) weights.

        The weights of order k give the k-th Taylor coefficient of the polynomial about the
        position.
        """
        if not self.searched:
            weights = jnp.zeros((orders, 1, *position.shape)).at[0].set(1)
            return jnp.zeros(position.shape, jnp.int32), weights
        floor = jnp.floor(position)
        fraction, weights = position - floor - 0.5, jnp.asarray(_POLYNOMIALS[0, :orders])
        for coefficients in _POLYNOMIALS[1:, :orders]:
            weights = weights * fraction + coefficients
        return floor.astype(jnp.int32) - self.first + 1, weights


def interpolate(
    table: Annotated[Array, "... rows columns"],
    axes: tuple[Axis, Axis],
    positions: Positions,
    shift: Annotated[Array, "2 1"] | None = None,
) -> Annotated[Array, "... points"]:
    """The tabulated polynomial at `positions`.

    With a `shift`, it is the second-order Taylor expansion about the positions, evaluated at that
    shift. That is far cheaper to differentiate than the interpolation itself.
    """
    orders, leading = 1 if shift is None else 3, table.shape[:-2]
    taps = [axis.taps(x, orders) for axis, x in zip(axes, positions, strict=True)]
    # The weights, the patches and the result of each pass are all read many times by the next
    # stage, so each is stored instead of being fused into it.
    (rows, row_weights), (columns, column_weights) = materialised(taps)
    height, width = row_weights.shape[1], column_weights.shape[1]

    def patch(row: Array, column: Array) -> Array:
        """The part of the table that lies under the kernel at one position."""
        corner = (*[jnp.int32(0)] * len(leading), row, column)
        return jax.lax.dynamic_slice(table, corner, (*leading, height, width))

    patches = jax.vmap(patch, out_axes=-1)(rows, columns)
    if shift is not None:
        patches = materialised(patches.astype(float))
    # The kernel is separable: one pass sums over the rows, and a second over the columns.
    lines: Any = sum(patches[..., None, i, :, :] * row_weights[:, i, None] for i in range(height))
    lines = materialised(lines)
    taylor: Any = sum(lines[..., None, i, :] * column_weights[:, i] for i in range(width))
    taylor = materialised(taylor)  # (..., orders, orders, points)
    if shift is None:
        return taylor[..., 0, 0, :]
    exponents = [(i, j) for i in range(3) for j in range(3 - i)]
    return sum(taylor[..., i, j, :] * (shift[0] ** i * shift[1] ** j) for i, j in exponents)  # type: ignore[return-value]
