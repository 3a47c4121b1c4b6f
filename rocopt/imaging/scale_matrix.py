"""The scale matrix Ψ of the prior on one patch's noise covariance, and the H0 evidence for it.

Within a channel, for cells i and j a distance r apart,

    Ψ_ij ∝ a_i a_j [speckle · exp(-r² / 2 length²) + halo · exp(-r² / 2 (3 FWHM)²)] + a_i^2γ δ_ij

where a is the local amplitude of the fluctuations, relative to the patch's mean. Channels have
their own levels and one common correlation. The overall scale is fitted at each position.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize
from scipy.linalg import blas, lapack

from rocopt.imaging.patches import Cells, Patch

LARGEST_BLOCK = 512  # longer patches are cut into uncorrelated blocks, so that cost stays linear
HALO_FWHMS = 3.0


class Shape(NamedTuple):
    """The parameters of Ψ, on the scales on which they are fitted and interpolated.

    Attributes:
        log_length: The log of the speckles' correlation length, in pixels.
        log_speckle: The log of their variance, relative to a cell's own noise.
        log_halo: The same for the broad halo.
        gamma: The power of the local amplitude that a cell's own noise follows.
        log_independent: log(1 - correlation between channels).
    """

    log_length: float
    log_speckle: float
    log_halo: float = -np.inf
    gamma: float = 0.0
    log_independent: float = 0.0


@dataclass(frozen=True, eq=False)
class Whitener:
    """Cholesky factors of Ψ = channels ⊗ blockdiag(cells), up to its overall scale."""

    channels: np.ndarray
    cells: list[np.ndarray]

    def across_cells(self, values: np.ndarray, transposed: bool = False) -> np.ndarray:
        """Whiten the last axis, by solving with the cells' Cholesky factors.

        A second call with `transposed` completes a product with the inverse of their matrix.
        """
        flat = values.reshape(-1, values.shape[-1]).T
        blocks = zip(self.cells, _blocks(len(flat)), strict=True)
        solved = [
            blas.dtrsm(1.0, factor, flat[rows], lower=True, trans_a=transposed)
            for factor, rows in blocks
        ]
        return np.concatenate(solved).T.reshape(values.shape)

    def log_det(self) -> float:
        """log det Ψ."""
        cells = np.concatenate([np.log(factor.diagonal()) for factor in self.cells])
        channels = np.log(self.channels.diagonal())
        return 2 * (cells.sum() * channels.size + channels.sum() * cells.size)

    def matrix(self) -> np.ndarray:
        """Ψ itself."""
        factor = np.kron(self.channels, linalg.block_diag(*self.cells))
        return factor @ factor.T


class ScaleMatrix:
    """Ψ on one patch, as a function of its `Shape`. `log_amplitude` is (channels, cells)."""

    def __init__(self, cells: Cells, patch: Patch, log_amplitude: np.ndarray) -> None:
        self._halo = HALO_FWHMS * cells.observation.fwhm
        self._levels = np.exp(log_amplitude.mean(axis=1))
        self._amplitude = np.exp(log_amplitude.mean(axis=0) - log_amplitude.mean())
        # Cells lie on a lattice, so the kernel is tabulated once for every offset.
        dy, dx = (np.arange(-np.ptp(v), np.ptp(v) + 1) for v in (patch.rows, patch.columns))
        self._half_squared = np.add.outer(dy**2, dx**2).ravel() * cells.size**2 / 2
        index, middle = patch.rows * dx.size + patch.columns, self._half_squared.size // 2
        # For each block: its cells, each pair's index in the table, and their a_i a_j.
        self._blocks = [
            (
                span,
                np.subtract.outer(index[span] + middle, index[span]),
                np.outer(*[self._amplitude[span]] * 2),
            )
            for span in _blocks(index.size)
        ]

    def _parts(self, shape: Shape) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The kernel at each offset, each cell's own variance, and the channels' covariance."""
        speckle = shape.log_speckle - self._half_squared * np.exp(-2 * shape.log_length)
        halo = shape.log_halo - self._half_squared / self._halo**2
        # The floor keeps denormal numbers, which are very slow, out of the factorisation.
        kernel = np.exp(np.maximum(speckle, -50)) + np.exp(np.maximum(halo, -50))
        independent, levels = np.exp(shape.log_independent), self._levels
        channels = (1 - independent + independent * np.eye(levels.size)) * np.outer(levels, levels)
        return kernel, self._amplitude ** (2 * shape.gamma), channels

    def whitener(self, shape: Shape) -> Whitener:
        """The factors of Ψ."""
        kernel, own, channels = self._parts(shape)
        factors = []
        for span, offsets, amplitudes in self._blocks:
            matrix = kernel.take(offsets)
            matrix *= amplitudes
            matrix.flat[:: len(matrix) + 1] += own[span]
            factors.append(linalg.cholesky(matrix.T, True, overwrite_a=True, check_finite=False))
        return Whitener(np.linalg.cholesky(channels), factors)

    def log_evidence(self, data: np.ndarray, values: np.ndarray) -> tuple[float, np.ndarray]:
        """log p(data | H0) at `Shape(*values)` and the best overall scale, and its gradient.

        `data` is (channels, frames, cells). The gradient with respect to the `_parts` is exact, and
        central differences of those cheap parts carry it to `values`.
        """
        whitener = self.whitener(Shape(*values))
        whiten_channels = np.linalg.inv(whitener.channels)
        centred = contrasts(data.shape[1]) @ data
        white = whiten_channels @ whitener.across_cells(centred).swapaxes(0, 1)
        n, channels, cells = white.shape
        d, flat = channels * cells, white.reshape(len(white), -1)
        eigenvalues, vectors = np.linalg.eigh(flat @ flat.T)
        scale = best_scale(eigenvalues, d)
        misfit = (d + n) * np.log1p(eigenvalues.clip(0) / scale).sum()
        value = -(misfit + n * (whitener.log_det() + d * np.log(scale))) / 2

        # Twice the gradient with respect to the whitened Ψ is weightedᵀ · weighted − n I.
        weighted = (vectors * np.sqrt((d + n) / (scale + eigenvalues.clip(0)))).T @ flat
        weighted = weighted.reshape(white.shape)
        whitened_gradient = (weighted @ weighted.mT).sum(0) - n * cells * np.eye(channels)
        channel_gradient = whiten_channels.T @ whitened_gradient @ whiten_channels
        cell_gradients = self._cell_gradients(whitener, weighted.reshape(n * channels, cells))

        def linearised(values: np.ndarray) -> float:
            """The log evidence to first order in the `_parts`, up to a constant."""
            gradients = *cell_gradients, channel_gradient
            pairs = zip(self._parts(Shape(*values)), gradients, strict=True)
            return sum(np.vdot(*pair) for pair in pairs) / 2

        steps = 1e-4 * np.eye(len(values))
        differences = [linearised(values + h) - linearised(values - h) for h in steps]
        return value, np.array(differences) / 2e-4

    def _cell_gradients(
        self, whitener: Whitener, weighted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Twice the gradient with respect to the kernel's table, and to each cell's own noise."""
        weighted = whitener.across_cells(weighted, transposed=True)
        kernel_gradient, own_gradient = np.zeros_like(self._half_squared), []
        for (span, offsets, amplitudes), factor in zip(self._blocks, whitener.cells, strict=True):
            # One triangle will do, since the kernel is even.
            inverse = lapack.dpotri(factor, lower=True)[0]
            half = blas.dsyrk(1.0, weighted[:, span].T, -len(weighted), inverse, lower=True).T
            own_gradient.append(half.diagonal())
            weights = (half * amplitudes).ravel()
            kernel_gradient += 2 * np.bincount(offsets.ravel(), weights, self._half_squared.size)
        kernel_gradient[kernel_gradient.size // 2] /= 2
        return kernel_gradient, np.concatenate(own_gradient)


def _blocks(cells: int) -> list[slice]:
    """Even parts of at most `LARGEST_BLOCK` cells."""
    count = -(-cells // LARGEST_BLOCK)
    return [slice(cells * k // count, cells * (k + 1) // count) for k in range(count)]


@cache
def contrasts(frames: int) -> np.ndarray:
    """The (frames - 1, frames) Helmert contrasts: orthonormal rows that remove the mean frame."""
    return linalg.helmert(frames)


def best_scale(eigenvalues: np.ndarray, d: int) -> float:
    """The s that maximises the H0 evidence of Ψ = sI, with ν = d degrees of freedom.

    `eigenvalues` are those of the frames' Gram matrix, and `d` is the number of values per frame.
    """
    n, mean = eigenvalues.size, eigenvalues.mean()
    relative = eigenvalues.clip(1e-14 * mean) / mean

    def derivative(log_scale: float) -> float:
        return relative @ (1 / (relative + math.exp(log_scale))) - n * d / (n + d)

    # These bracket the root: every term of the sum is above d / (n + d) at one, below at the other.
    low, high = (math.log(end * n / d) for end in (relative.min() / 2, relative.max() * 2))
    return mean * math.exp(optimize.brentq(derivative, low, high, xtol=1e-10))
