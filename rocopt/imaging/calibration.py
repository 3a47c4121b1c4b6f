"""The factor on Ψ, the noise prior's scale matrix, that makes error bars match empty positions.

Real speckles are not quite separable in space and time, so at the scale that the evidence prefers
the posterior is some 20% too narrow. A larger Ψ widens it at almost no cost in sensitivity.
"""

import numpy as np

from rocopt.imaging.noise import NoisePrior, ring_place, ring_radius
from rocopt.imaging.patches import Cells
from rocopt.imaging.reduction import Products

#: The factors that are tried. The result is interpolated between them.
FACTORS = 3.0 ** np.arange(6)
POSITIONS_PER_RING = 32
NEIGHBOURS = 2  # rings pooled on each side
#: A position above this S/N holds a source, and others within this many FWHM are not empty.
SOURCE_SNR, SOURCE_FWHMS = 6.0, 2.5


class Widening:
    """The factor on Ψ at which the S/N of empty positions has an rms of 1, by separation.

    It is measured on fixed rings and interpolated, so its value at one separation does not depend
    on which others were asked for.
    """

    def __init__(self, cells: Cells, noise: NoisePrior, spectra: np.ndarray) -> None:
        self._cells, self._noise, self._spectra = cells, noise, spectra
        self._fwhm = cells.observation.fwhm
        self._samples: dict[int, np.ndarray] = {}
        self._log_factors: dict[int, float] = {}

    def __call__(self, separation: float) -> float:
        ring, share = ring_place(separation, self._fwhm)
        return np.exp((1 - share) * self._log_factor(ring) + share * self._log_factor(ring + 1))

    def _log_factor(self, ring: int) -> float:
        """The log of the factor on one ring, from the empty positions on it and its neighbours."""
        if ring not in self._log_factors:
            near = range(max(ring - NEIGHBOURS, 0), ring + NEIGHBOURS + 1)
            samples = np.concatenate([self._sample(each) for each in near])
            positions, snr = samples[:, 0] + 1j * samples[:, 1], samples[:, 2:]
            distances = np.abs(positions[:, None] - positions[np.abs(snr[:, 0]) > SOURCE_SNR])
            empty = snr[(distances > SOURCE_FWHMS * self._fwhm).all(axis=1)]
            rms = np.sqrt((empty**2).mean(axis=0)) if len(empty) else 0 * FACTORS
            # Interpolation needs a monotonic curve, which it then solves for an rms of 1.
            falling = np.minimum.accumulate(rms)
            self._log_factors[ring] = float(np.interp(-1.0, -falling, np.log(FACTORS)))
        return self._log_factors[ring]

    def _sample(self, ring: int) -> np.ndarray:
        """For positions round one ring, rows of x, y, and the S/N at each of `FACTORS`."""
        if ring not in self._samples:
            radius = ring_radius(ring, self._fwhm)
            count = min(POSITIONS_PER_RING, int(2 * np.pi * radius / self._fwhm))
            theta = 360 * (np.arange(count) + ring / 2) / count
            rows = []
            for x, y in zip(*self._cells.observation.position(radius, theta), strict=True):
                if patch := self._cells.patch(x, y):
                    whitener = self._noise.whitener(patch, self._noise.shape(radius))
                    products = Products.of(patch, whitener, self._spectra)
                    rows.append([x, y, *(products.widened(f).reduce().snr for f in FACTORS)])
            self._samples[ring] = np.reshape(rows, (-1, 2 + FACTORS.size))
        return self._samples[ring]
