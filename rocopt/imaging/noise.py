"""The scale matrix Ψ of the prior on the noise covariance, and its fit by the H0 evidence.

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
from scipy.linalg import blas

from rocopt.imaging.patches import Cells, Patch
from rocopt.imaging.pixels import smooth

LARGEST_BLOCK = 512  # longer patches are cut into uncorrelated blocks, so that cost stays linear
HALO_FWHMS = 3.0
RING_RATIO = 1.2
PATCHES_PER_RING = 4
# Changes in each field of `Shape` that move the evidence about equally. They halve the search.
_STEPS = np.array([0.15, 1.0, 3.0, 0.7, 1.0])


@dataclass(frozen=True)
class StationaryNoise:
    """A fixed Ψ ∝ (1 - weight) I + weight · exp(-r² / 2 length²), with r and length in pixels.

    It applies to unbinned pixels within one FWHM of the track. The default weight of 0 is the
    white prior of Smith and Ferrari, which is overconfident on speckles.
    """

    length: float = 1.0
    weight: float = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.length < np.inf and 0 <= self.weight < 1):
            raise ValueError(f"length must be positive and weight in [0, 1), got {self}.")


class Shape(NamedTuple):
    """The parameters of Ψ, on the scales on which they are fitted and interpolated."""

    log_length: float
    log_speckle: float
    log_halo: float = -np.inf
    gamma: float = 0.0
    log_independent: float = 0.0  # log(1 - correlation between channels)


@dataclass(frozen=True, eq=False)
class Whitener:
    """Cholesky factors of Ψ = channels ⊗ blockdiag(cells), up to its overall scale."""

    channels: np.ndarray
    cells: list[np.ndarray]

    def across_cells(self, values: np.ndarray) -> np.ndarray:
        """Whiten the last axis."""
        flat = values.reshape(-1, values.shape[-1]).T
        blocks = zip(self.cells, _blocks(len(flat)), strict=True)
        solved = [blas.dtrsm(1.0, factor, flat[rows], lower=True) for factor, rows in blocks]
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


class NoisePrior:
    """Ψ at every position: `fixed`, or fitted on rings about the star and interpolated."""

    def __init__(self, cells: Cells, fixed: StationaryNoise | None = None) -> None:
        self._cells, self.fixed = cells, fixed
        self._fwhm = cells.observation.fwhm
        self._rings: dict[int, np.ndarray] = {}
        self._log_amplitude = np.zeros_like(cells.data[:, 0]) if fixed else _log_amplitude(cells)

    def shape(self, separation: float) -> Shape:
        """The parameters at a separation. They do not depend on which others were asked for."""
        if self.fixed:
            odds = self.fixed.weight / (1 - self.fixed.weight)
            return Shape(np.log(self.fixed.length), np.log(odds) if odds else -np.inf)
        ring, share = ring_place(separation, self._fwhm)
        inner, outer = self._ring(ring), self._ring(ring + 1)
        return Shape(*(inner + share * (outer - inner)))

    def whitener(self, patch: Patch, shape: Shape) -> Whitener:
        """The factors of Ψ on a patch."""
        log_amplitude = self._log_amplitude[:, patch.rows, patch.columns]
        levels = np.exp(log_amplitude.mean(axis=1))
        independent = np.exp(shape.log_independent)
        channels = (1 - independent + independent * np.eye(levels.size)) * np.outer(levels, levels)
        amplitude = np.exp(log_amplitude.mean(axis=0) - log_amplitude.mean())
        factors = [
            self._factor(patch.rows[b], patch.columns[b], amplitude[b], shape)
            for b in _blocks(amplitude.size)
        ]
        return Whitener(np.linalg.cholesky(channels), factors)

    def log_evidence(self, patch: Patch, shape: Shape) -> float:
        """log p(patch | H0) at the best overall scale, up to a constant."""
        whitener = self.whitener(patch, shape)
        data = whitener.across_cells(contrasts(patch.data.shape[1]) @ patch.data)
        data = np.concatenate(np.tensordot(np.linalg.inv(whitener.channels), data, 1), axis=1)
        n, d = data.shape
        eigenvalues = np.linalg.eigvalsh(data @ data.T).clip(0)
        scale = best_scale(eigenvalues, d)
        misfit = (d + n) * np.log1p(eigenvalues / scale).sum()
        return -(misfit + n * (whitener.log_det() + d * np.log(scale))) / 2

    def _factor(
        self, rows: np.ndarray, columns: np.ndarray, amplitude: np.ndarray, shape: Shape
    ) -> np.ndarray:
        # Cells lie on a lattice, so the kernel is tabulated once for every offset.
        height, width = np.ptp(rows), np.ptp(columns)
        dy, dx = np.arange(-height, height + 1)[:, None], np.arange(-width, width + 1)
        half_squared = (dx**2 + dy**2) * self._cells.size**2 / 2
        speckle = shape.log_speckle - half_squared * np.exp(-2 * shape.log_length)
        halo = shape.log_halo - half_squared / (HALO_FWHMS * self._fwhm) ** 2
        # The floor keeps denormal numbers, which are very slow, out of the factorisation.
        kernel = np.exp(speckle.clip(-50)) + np.exp(halo.clip(-50))
        index = rows * kernel.shape[1] + columns
        matrix = kernel.take(np.subtract.outer(index + kernel.size // 2, index))
        matrix *= amplitude
        matrix *= amplitude[:, None]
        matrix.flat[:: amplitude.size + 1] += amplitude ** (2 * shape.gamma)
        return linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)

    def _ring(self, ring: int) -> np.ndarray:
        """A ring with no usable patch takes the parameters of the next one inwards."""
        if ring not in self._rings:
            patches = self._patches(ring_radius(ring, self._fwhm))
            self._rings[ring] = self._fit(patches) if patches or not ring else self._ring(ring - 1)
        return self._rings[ring]

    def _patches(self, separation: float) -> list[Patch]:
        x, y = self._cells.observation.position(separation, np.arange(0, 360, 15))
        covered = [patch for patch in map(self._cells.patch, x, y) if patch]
        return covered[:: max(1, len(covered) // PATCHES_PER_RING)][:PATCHES_PER_RING]

    def _fit(self, patches: list[Patch]) -> np.ndarray:
        log_fwhm = np.log(self._fwhm)
        start = np.array([log_fwhm - 0.7, 2.0, 2.0, 0.5, -0.2])
        bounds = [(log_fwhm - 2, log_fwhm + 0.5), (-6, 12), (-6, 12), (0, 1), (-4, 0)]
        steps = _STEPS
        if len(self._cells.data) == 1:
            start, bounds, steps = start[:-1], bounds[:-1], steps[:-1]
        if not patches:
            return start
        count = sum(patch.data.size for patch in patches)

        def loss(values: np.ndarray) -> float:
            return -sum(self.log_evidence(patch, Shape(*values)) for patch in patches) / count

        # Measured from its start, the loss stops the search alike in any units of the cube.
        origin = loss(start)
        best = optimize.minimize(
            lambda scaled: 100 * (loss(scaled * steps) - origin),
            start / steps,
            method="L-BFGS-B",
            bounds=np.array(bounds) / steps[:, None],
            options={"eps": 1e-4, "ftol": 1e-4, "maxiter": 40},
        )
        return best.x * steps


def _blocks(cells: int) -> list[slice]:
    """Even parts of at most `LARGEST_BLOCK` cells."""
    count = -(-cells // LARGEST_BLOCK)
    return [slice(cells * k // count, cells * (k + 1) // count) for k in range(count)]


@cache
def contrasts(frames: int) -> np.ndarray:
    """Orthonormal rows that are blind to the mean frame."""
    return linalg.helmert(frames)


def ring_radius(ring: int, fwhm: float) -> float:
    """The separation of a ring on which the prior is fitted."""
    return fwhm * RING_RATIO**ring


def ring_place(separation: float, fwhm: float) -> tuple[int, float]:
    """The ring just inside a separation, and how far it lies towards the next."""
    place = np.log(max(separation / fwhm, 1.0)) / np.log(RING_RATIO) + 1e-12
    return int(place), place % 1


def best_scale(eigenvalues: np.ndarray, d: int) -> float:
    """The s that maximises the H0 evidence of Ψ = sI with ν = d, from the frames' Gram matrix."""
    n, mean = eigenvalues.size, eigenvalues.mean()
    relative = eigenvalues.clip(1e-14 * mean) / mean

    def slope(log_scale: float) -> float:
        return relative @ (1 / (relative + math.exp(log_scale))) - n * d / (n + d)

    # At these ends, every term is above or below its share d / (n + d).
    low, high = (math.log(end * n / d) for end in (relative.min() / 2, relative.max() * 2))
    return mean * math.exp(optimize.brentq(slope, low, high, xtol=1e-10))


def _log_amplitude(cells: Cells) -> np.ndarray:
    """The log size of the small-scale changes between frames, per channel.

    A source moves slowly and lights a cell for part of the time, so it barely enters a median of
    differences.
    """
    fwhm = cells.observation.fwhm / cells.size
    maps = []
    for frames in cells.data:
        change = np.diff(frames, axis=0)
        change -= smooth(change, cells.usable, 0.8 * fwhm)
        power = smooth(np.median(change**2, axis=0), cells.usable, 0.6 * fwhm)
        floor = 1e-9 * np.mean(change[:, cells.usable] ** 2)
        maps.append(np.log(np.maximum(power, floor)) / 2)
    return np.array(maps)
