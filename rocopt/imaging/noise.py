"""The shape of Ψ, the scale matrix of the noise prior, at every separation from the star.

It is fixed, or else fitted on rings by maximising the evidence of H0 (empirical Bayes).
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from rocopt.imaging.patches import Cells, Patch
from rocopt.imaging.pixels import smooth
from rocopt.imaging.scale_matrix import ScaleMatrix, Shape, Whitener

#: The ratio of the radii of successive rings.
RING_RATIO = 1.2
PATCHES_PER_RING = 4
# Changes in each field of `Shape` that move the evidence about equally.
_STEPS = np.array([0.15, 1.0, 3.0, 0.7, 1.0])


@dataclass(frozen=True)
class StationaryNoise:
    """A fixed noise prior, whose correlation between pixels depends only on their distance r.

    Its scale matrix is Ψ ∝ (1 - weight) I + weight · exp(-r² / 2 length²). It applies to unbinned
    pixels within one FWHM of the track.

    Args:
        length: The correlation length, in pixels.
        weight: The share of the variance that is correlated, from 0 to below 1. The default of 0 is
            the white prior of Smith and Ferrari, which is overconfident on speckles.
    """

    length: float = 1.0
    weight: float = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.length < np.inf and 0 <= self.weight < 1):
            raise ValueError(f"length must be positive and weight in [0, 1), got {self}.")


class NoisePrior:
    """Ψ at every position: `fixed`, or fitted on rings about the star and interpolated."""

    def __init__(self, cells: Cells, fixed: StationaryNoise | None = None) -> None:
        self._cells, self.fixed = cells, fixed
        self._fwhm = cells.observation.fwhm
        self._rings: dict[int, np.ndarray] = {}
        self._log_amplitude = np.zeros_like(cells.data[:, 0]) if fixed else _log_amplitude(cells)

    def shape(self, separation: float) -> Shape:
        """Ψ's parameters at a separation, whichever other separations were asked for before."""
        if self.fixed:
            odds = self.fixed.weight / (1 - self.fixed.weight)
            return Shape(np.log(self.fixed.length), np.log(odds) if odds else -np.inf)
        ring, share = ring_place(separation, self._fwhm)
        inner, outer = self._ring(ring), self._ring(ring + 1)
        return Shape(*(inner + share * (outer - inner)))

    def whitener(self, patch: Patch, shape: Shape) -> Whitener:
        """The factors of Ψ on a patch."""
        return self._matrix(patch).whitener(shape)

    def _matrix(self, patch: Patch) -> ScaleMatrix:
        return ScaleMatrix(self._cells, patch, self._log_amplitude[:, patch.rows, patch.columns])

    def _ring(self, ring: int) -> np.ndarray:
        """The fitted parameters of one ring, as an array of the fields of `Shape`.

        The fit starts from that of the next ring inwards. A ring with no patch keeps those values.
        """
        if ring not in self._rings:
            guess = np.array([np.log(self._fwhm) - 0.7, 2.0, 2.0, 0.5, -0.2])
            # One channel has no correlation between channels to fit.
            guess = guess if len(self._cells.data) > 1 else guess[:-1]
            start = self._ring(ring - 1) if ring else guess
            patches = self._patches(ring_radius(ring, self._fwhm))
            self._rings[ring] = self._fit(patches, start) if patches else start
        return self._rings[ring]

    def _patches(self, separation: float) -> list[Patch]:
        """A few patches, spread round the ring at this separation."""
        x, y = self._cells.observation.position(separation, np.arange(0, 360, 15))
        covered = [patch for patch in map(self._cells.patch, x, y) if patch]
        return covered[:: max(1, len(covered) // PATCHES_PER_RING)][:PATCHES_PER_RING]

    def _fit(self, patches: list[Patch], start: np.ndarray) -> np.ndarray:
        """Maximise the patches' summed log evidence under H0 by L-BFGS-B, from `start`."""
        log_fwhm, steps = np.log(self._fwhm), _STEPS[: len(start)]
        bounds = np.array([(log_fwhm - 2, log_fwhm + 0.5), (-6, 12), (-6, 12), (0, 1), (-4, 0)])
        start = np.array(start)
        start[1:3] = start[1:3].clip(-2)  # a weight near zero would have no gradient to grow by
        pairs = [(self._matrix(patch), patch.data) for patch in patches]
        unit, losses = sum(patch.data.size for patch in patches) / 100, []

        def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            found = [matrix.log_evidence(data, scaled * steps) for matrix, data in pairs]
            value, gradient = (-sum(parts) / unit for parts in zip(*found, strict=True))
            losses.append(value)
            # Subtracting the first value keeps the relative stopping rule free of the cube's units.
            return value - losses[0], gradient * steps

        limits, options = bounds[: len(start)] / steps[:, None], {"ftol": 3e-5, "maxiter": 40}
        best = optimize.minimize(
            loss, start / steps, method="L-BFGS-B", jac=True, bounds=limits, options=options
        )
        return best.x * steps


def ring_radius(ring: int, fwhm: float) -> float:
    """The separation of a ring on which the prior is fitted."""
    return fwhm * RING_RATIO**ring


def ring_place(separation: float, fwhm: float) -> tuple[int, float]:
    """The index of the ring just inside a separation, and the fraction of the way to the next."""
    place = np.log(max(separation / fwhm, 1.0)) / np.log(RING_RATIO) + 1e-12
    return int(place), place % 1


def _log_amplitude(cells: Cells) -> np.ndarray:
    """The log amplitude of the small-scale changes between frames, as (channels, rows, columns).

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
