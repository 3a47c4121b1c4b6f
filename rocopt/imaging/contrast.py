"""Contrast curves: the S/N threshold at each separation, and the flux that reaches it."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats

from rocopt.base.arguments import one_of, positive, probability
from rocopt.base.display import Table, Tabular
from rocopt.compute.blas import one_blas_thread
from rocopt.imaging.injection import trial_rings
from rocopt.imaging.maps import Search
from rocopt.imaging.reduction import Products
from rocopt.imaging.writing import refuse_to_replace, write_table

FIVE_SIGMA = 2.87e-7
FEWEST_POSITIONS = 3


@dataclass(frozen=True, eq=False, repr=False)
class ContrastCurve(Tabular):
    """The faintest flux that a search detects, at each separation from the star.

    Attributes:
        separation: The radius of each ring, in pixels.
        flux: The flux at which a share `completeness` of sources pass the threshold, in multiples
            of the PSF. It is NaN where there are too few positions.
        threshold: The S/N that an empty position passes with the stated PFA, or NaN likewise.
        positions: The number of independent positions on each ring, on which those two rest.
        pfa: The probability of a false alarm.
        per: Whether `pfa` is per "position", or for the whole "field".
        completeness: The share of sources that must be detected.
        star_flux: The star's flux in multiples of the PSF, or None if it was not given.
        subtracted: The number of strong candidates that were taken as real sources, and so not as
            false alarms.
    """

    separation: np.ndarray
    flux: np.ndarray
    threshold: np.ndarray
    positions: np.ndarray
    pfa: float
    per: str
    completeness: float
    star_flux: float | None
    subtracted: int

    @property
    def contrast(self) -> np.ndarray:
        """`flux` over `star_flux`; without one, the PSF as given is taken to be the star."""
        return self.flux / (self.star_flux or 1.0)

    @property
    def label(self) -> str:
        """The curve's completeness and PFA, in words."""
        return f"{100 * self.completeness:g}% completeness at PFA {self.pfa:.3g} per {self.per}"

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the curve to `path` as CSV. An existing file is refused, unless `overwrite`."""
        if not overwrite:
            refuse_to_replace([Path(path)])
        columns = ["separation", "positions", "threshold", "flux", "contrast"]
        settings = {"pfa": self.pfa, "per": self.per, "completeness": self.completeness}
        rows = zip(*(getattr(self, name) for name in columns), strict=True)
        write_table(Path(path), [*columns, *settings], ([*row, *settings.values()] for row in rows))

    def _table(self) -> Table:
        rings = zip(self.separation, self.positions, self.threshold, self.flux, strict=True)
        rows = [list(map(format, ring, (".1f", "d", ".2f", ".4g"))) for ring in rings]
        notes = ["Thresholds extrapolate from these positions, taking their S/N as Gaussian."]
        if self.subtracted:
            notes.append(f"Strong candidates taken as real, and subtracted: {self.subtracted}.")
        if np.isnan(self.flux).any():
            notes.append("nan: too few positions for this completeness.")
        header = "separation", "independent positions", "S/N threshold", "flux"
        return Table(self.label, header, rows, notes=notes)


@one_blas_thread()
def contrast_curve(
    found: Search,
    pfa: float = FIVE_SIGMA,
    completeness: float = 0.5,
    *,
    per: str = "position",
    separations: ArrayLike | None = None,
    star_flux: float | None = None,
) -> ContrastCurve:
    """The faintest flux that is detected, by injection at positions one FWHM apart on rings.

    Args:
        found: From `search`. Its strong sources are subtracted, and their surroundings skipped.
        pfa: The probability of a false alarm; by default that of a Gaussian 5σ.
        completeness: The share of injected sources that must pass the threshold.
        per: "position", or "field" for any false alarm in the whole search. The latter divides
            `pfa` among the searched pixels, which errs on the safe side.
        separations: The rings' radii in pixels; by default one FWHM apart across those searched.
        star_flux: The star's flux, as a multiple of the PSF as given.
    """
    pfa, completeness, per, star_flux = checked_settings(pfa, completeness, per, star_flux)
    rings = trial_rings(found, separations)
    local_pfa = pfa / found.covered.sum() if per == "field" else pfa
    limits = [_threshold_and_flux(found, x, y, local_pfa, completeness) for _, x, y in rings]
    threshold, flux = np.array(limits).T
    separation = np.array([radius for radius, _, _ in rings])
    positions = np.array([x.size for _, x, _ in rings])
    settings = pfa, per, completeness, star_flux
    return ContrastCurve(separation, flux, threshold, positions, *settings, len(found.subtracted))


def checked_settings(
    pfa: float, completeness: float, per: str, star_flux: float | None
) -> tuple[float, float, str, float | None]:
    """Check the settings of `contrast_curve`, which a caller can do before a long search."""
    return (
        probability("pfa", pfa),
        probability("completeness", completeness),
        one_of("per", per, ("position", "field")),
        None if star_flux is None else positive("star_flux", star_flux),
    )


def student_threshold(empty: np.ndarray, pfa: float) -> float:
    """The value that a new Gaussian sample exceeds with probability `pfa`, given a few others.

    This is the Student t prediction limit, the small-sample correction of Mawet et al. (2014).
    """
    count = empty.size
    spread = empty.std(ddof=1) * np.sqrt(1 + 1 / count)
    return float(empty.mean() + stats.t.isf(pfa, count - 1) * spread)


def _threshold_and_flux(
    found: Search, x: np.ndarray, y: np.ndarray, pfa: float, completeness: float
) -> tuple[float, float]:
    """The S/N threshold on one ring of positions, and the flux that reaches `completeness`."""
    if x.size < FEWEST_POSITIONS:
        return np.nan, np.nan
    field = found.residual

    def products(x: float, y: float) -> Products:
        patch = field.cells.patch(x, y)
        assert patch is not None
        return field.products(patch, x, y)

    threshold = student_threshold(np.array([p.reduce().snr for p in map(products, x, y)]), pfa)
    # Of n sorted fluxes, the k-th detects a share k / (n + 1) of new sources on average.
    rank = completeness * (x.size + 1)
    if not 1 <= rank <= x.size:
        return threshold, np.nan
    needed = np.sort([_flux_to_reach(each, threshold) for each in map(products, x, y)])
    return threshold, float(np.interp(rank, np.arange(1, x.size + 1), needed))


def _flux_to_reach(products: Products, threshold: float) -> float:
    """The flux of the injected source that raises one position's S/N to `threshold`."""
    empty = products.reduce()
    if empty.snr >= threshold:
        return 0.0

    def shortfall(flux: float) -> float:
        return threshold - products.with_source(flux).reduce().snr

    # S/N is nearly linear in flux, so the first bracket almost always holds.
    guess = (threshold - empty.snr) / np.sqrt(empty.information.sum())
    for high in guess * np.array([1.5, 10.0, 1000.0]):
        if shortfall(high) < 0:
            return optimize.brentq(shortfall, 0.0, high, xtol=1e-3 * guess)
    return np.inf
