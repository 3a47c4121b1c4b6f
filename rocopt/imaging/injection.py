"""Injection and recovery: fake sources, added to the data one at a time, test the detectors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rocopt.base.arguments import one_of
from rocopt.compute.blas import one_blas_thread
from rocopt.imaging.maps import Search
from rocopt.imaging.scores import Scores
from rocopt.imaging.units import without_unit
from rocopt.roc import Curve, roc_curve

#: The sign that makes each statistic larger where there is a source.
_SIGNS = {"log_bf01": -1, "plr": 1, "log_glrt2": -1, "snr": 1}


class NoPositions(ValueError):
    """There is nowhere to put a source."""


@dataclass(frozen=True, eq=False, repr=False)
class Injections:
    """The scores of the same positions without and with an injected source.

    Attributes:
        x: The column of each position at rotation angle 0, in 0-based pixels.
        y: Its row.
        separation: Its distance from the star, in pixels.
        flux: The flux that was injected there, in multiples of the PSF.
        empty: The scores without the source.
        injected: The scores with it.
    """

    x: np.ndarray
    y: np.ndarray
    separation: np.ndarray
    flux: np.ndarray
    empty: Scores
    injected: Scores

    def roc(self, statistic: str = "log_bf01", separation: float | None = None) -> Curve:
        """The empirical ROC curve, with the PFA per position.

        Args:
            statistic: "plr" or "snr", or "log_bf01" or "log_glrt2", whose negatives are the scores.
            separation: Use only the ring nearest to this, in pixels. By default all are pooled.
        """
        sign = _SIGNS[one_of("statistic", statistic, _SIGNS)]
        gap = np.abs(self.separation - separation) if separation is not None else 0 * self.x
        ring = gap == gap.min()
        h0, h1 = (sign * getattr(scores, statistic)[ring] for scores in (self.empty, self.injected))
        return roc_curve(h0, h1, h0_failed=np.isnan(h0), h1_failed=np.isnan(h1))

    def coverage(self, sds: float = 2.0) -> float:
        """The share of sources whose true flux is within `sds` posterior sd of the estimate."""
        return float(np.mean(abs(self.injected.flux - self.flux) <= sds * self.injected.flux_sd))

    def __repr__(self) -> str:
        failed = self.empty.failed.sum() + self.injected.failed.sum()
        empty, injected = (np.mean(s.log_bf01 < np.log(0.1)) for s in (self.empty, self.injected))
        return (
            f"{self.x.size} positions: BF < 0.1 at "
            f"{empty:.1%} when empty and {injected:.1%} with a source; {self.coverage():.1%} of "
            "fluxes within 2 sd." + (f" {failed} fits failed." if failed else "")
        )


@one_blas_thread()
def inject(found: Search, flux: ArrayLike, separations: ArrayLike | None = None) -> Injections:
    """Score positions one FWHM apart on rings, without and with a source.

    Args:
        found: From `search`. Its strong sources are subtracted, and their surroundings skipped.
        flux: One flux, or one per separation. It is the same in every channel.
        separations: The rings' radii in pixels; by default one FWHM apart across those searched.
    """
    rings = trial_rings(found, separations)
    fluxes = _positive_numbers("flux", flux)
    if fluxes.size not in (1, len(rings)):
        raise ValueError(f"flux must be one number, or one for each of {len(rings)} separations.")
    counts = [x.size for _, x, _ in rings]
    separation = np.repeat([separation for separation, _, _ in rings], counts)
    fluxes = np.repeat(np.broadcast_to(fluxes, len(rings)), counts)
    x, y = np.concatenate([ring[1:] for ring in rings], axis=1)
    empty, injected = (Scores(**found.scorer(found.residual, x, y, added)) for added in (0, fluxes))
    return Injections(x, y, separation, fluxes, empty, injected)


def trial_rings(
    found: Search, separations: ArrayLike | None
) -> list[tuple[float, np.ndarray, np.ndarray]]:
    """Each separation with its (x, y) positions: one FWHM apart, covered, and clear of sources."""
    if not isinstance(found, Search):
        raise TypeError(f"found must come from search, got {type(found).__name__}.")
    observation, fwhm = found.field.observation, found.field.observation.fwhm
    if separations is None:
        inner, outer = max(found.radii[0], min(fwhm, found.radii[1])), found.radii[1]
        separations = np.linspace(inner, outer, int((outer - inner) / fwhm) + 1)
    rings = []
    for separation in _positive_numbers("separations", separations):
        if separation > np.hypot(*observation.usable.shape):
            raise ValueError(f"separations are in pixels, and {separation:g} is outside the frame.")
        count = int(2 * np.pi * separation / fwhm)
        x, y = observation.position(separation, np.linspace(0, 360, count, endpoint=False))
        keep = np.array([patch is not None for patch in map(found.field.cells.patch, x, y)], bool)
        for source in found.subtracted:
            keep &= np.hypot(x - source.x, y - source.y) > 1.5 * fwhm
        rings.append((float(separation), x[keep], y[keep]))
    if not any(x.size for _, x, _ in rings):
        raise NoPositions("No position at these separations is covered and free of sources.")
    return rings


def _positive_numbers(name: str, values: ArrayLike) -> np.ndarray:
    array = np.atleast_1d(without_unit(name, values, "in pixels or in multiples of the PSF"))
    if array.dtype.kind not in "fiu" or array.ndim > 1 or not array.size:
        raise TypeError(f"{name} must be a number or a list of numbers, got {values!r}.")
    if not np.all(np.isfinite(array) & (array > 0)):
        raise ValueError(f"{name} must be finite and above 0, got {values!r}.")
    return array.astype(float)
