"""From a map of the Bayes factor to one entry per source."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, optimize

from rocopt.imaging.field import Field
from rocopt.imaging.reduction import Products
from rocopt.imaging.scores import Scorer

STRONG_LOG_BF01 = -15.0  # an S/N near 6
MAX_STRONG = 12
PSF_ERROR = 0.05  # within 2 FWHM of a source, peaks under this share of its flux are its own


@dataclass(frozen=True)
class Candidate:
    """A detected source, fitted with the other strong sources subtracted.

    Attributes:
        x: Its column at rotation angle 0, in 0-based pixels.
        y: Its row.
        separation: Its distance from the star, in pixels.
        theta: Its angle about the star, in degrees from +x towards +y.
        log_bf01: The log Bayes factor of no source to a source. It is negative for a detection.
        plr: The posterior probability that the likelihood ratio is at most the search's `zeta`.
        flux: The posterior mean flux, averaged over channels, in multiples of the PSF.
        flux_sd: Its posterior standard deviation.
        snr: The signed S/N, for a source with the same flux in every channel.
        channel_flux: The posterior mean flux in each channel, or one flux if the channels are tied.
        channel_flux_sd: Their posterior standard deviations.
    """

    x: float
    y: float
    separation: float
    theta: float
    log_bf01: float
    plr: float
    flux: float
    flux_sd: float
    snr: float
    channel_flux: tuple[float, ...]
    channel_flux_sd: tuple[float, ...]

    @property
    def position_angle(self) -> float:
        """Degrees east of north, if north is +y and east is -x at rotation angle 0."""
        return (self.theta - 90) % 360


class Source(NamedTuple):
    """The maximum-likelihood position of a source, and its flux in each channel."""

    x: float
    y: float
    flux: np.ndarray


def find_candidates(
    field: Field, log_bf01: np.ndarray, snr: np.ndarray, score: Scorer
) -> tuple[tuple[Candidate, ...], list[Source]]:
    """The sources with BF < zeta, strongest first, and the strong ones that were subtracted.

    The rings and wings of a strong source make peaks of their own, and its dark lobes hide faint
    neighbours. So, as in CLEAN (Högbom, 1974), each is subtracted in turn, and the map around it is
    made again. `log_bf01` and `snr` are the maps, indexed [y, x].
    """
    searched = np.isfinite(log_bf01)
    log_bf01, snr = np.nan_to_num(log_bf01, nan=np.inf), snr.copy()
    rows, columns = np.indices(log_bf01.shape)
    fwhm = field.observation.fwhm
    strong: list[Source] = []
    residual = field
    while log_bf01.min() < STRONG_LOG_BF01 and len(strong) < MAX_STRONG:
        peak = log_bf01.argmin()
        source = _refine(residual, columns.flat[peak], rows.flat[peak])
        strong.append(source)
        residual = residual.without([source])
        distance = np.hypot(columns - source.x, rows - source.y)
        searched &= distance > max(fwhm, 1.5)
        rescored = searched & _disturbed(field, source, snr.flat[peak], columns, rows)
        scores = replace(score, promising_only=True)(residual, columns[rescored], rows[rescored])
        log_bf01[rescored] = np.nan_to_num(scores["log_bf01"], nan=np.inf)
        snr[rescored] = scores["snr"]
        faint = scores["flux"] < PSF_ERROR * source.flux.mean()
        searched[rescored] = ~(faint & (distance[rescored] < 2 * fwhm))
        log_bf01[~searched] = np.inf

    # Each strong source is fitted again with all the others subtracted.
    found = []
    for index, (x, y, _) in enumerate(strong):
        alone = field.without(strong[:index] + strong[index + 1 :])
        strong[index] = _refine(alone, x, y)
        found += _describe(alone, strong[index : index + 1], score)
    residual = field.without(strong)
    weak = [_refine(residual, x, y) for x, y in _peaks(log_bf01, np.log(score.zeta), fwhm)]
    # A failed fit has a BF of NaN, and is kept.
    found += [c for c in _describe(residual, weak, score) if not c.log_bf01 >= np.log(score.zeta)]
    return tuple(sorted(found, key=lambda candidate: candidate.log_bf01)), strong


def _disturbed(
    field: Field, source: Source, snr: float, x: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """A mask of the positions whose tracks cross a source's light where it is above the noise."""
    observation = field.observation
    reach = observation.psf.reach(1 / max(snr, 1.0)) + observation.fwhm
    separation, theta = observation.polar(x, y)
    own_separation, own_theta = observation.polar(source.x, source.y)
    angular_gap = np.abs((theta - own_theta + 180) % 360 - 180) - np.ptp(observation.angles)
    return (
        np.hypot(separation - own_separation, separation * np.radians(angular_gap.clip(0))) < reach
    )


def _peaks(log_bf01: np.ndarray, limit: float, fwhm: float) -> list[tuple[float, float]]:
    """Local minima under the limit, each at least one FWHM from any lower one."""
    rows, columns = np.nonzero(
        (log_bf01 < limit) & (log_bf01 == ndimage.minimum_filter(log_bf01, 3))
    )
    peaks: list[tuple[float, float]] = []
    for index in np.argsort(log_bf01[rows, columns]):
        x, y = float(columns[index]), float(rows[index])
        if all(np.hypot(x - other_x, y - other_y) >= fwhm for other_x, other_y in peaks):
            peaks.append((x, y))
    return peaks


def _refine(field: Field, x: float, y: float) -> Source:
    """The maximum-likelihood source within a pixel of (x, y), by the Nelder–Mead method.

    Every trial position uses the same patch, so that their likelihoods can be compared.
    """
    patch = field.cells.patch(x, y)
    assert patch is not None
    whitener, widening = field.whitener(patch, x, y), field.products(patch, x, y).widening

    def fit(position: np.ndarray) -> tuple[float, np.ndarray]:
        profiles = field.cells.profiles(position[0], position[1], patch.rows, patch.columns)
        products = Products.of(replace(patch, profiles=profiles), whitener, field.spectra)
        moved = products.widened(widening).reduce()
        return moved.least_log_lr01, moved.flux

    start = np.array([x, y], float)
    best = optimize.minimize(
        lambda position: fit(position)[0],
        start,
        method="Nelder-Mead",
        bounds=[(x - 1, x + 1), (y - 1, y + 1)],
        options={"initial_simplex": start + 0.4 * np.eye(3, 2), "xatol": 0.05, "fatol": 0.01},
    ).x
    best = best if field.cells.patch(*best) else start
    return Source(float(best[0]), float(best[1]), fit(best)[1])


def _describe(field: Field, sources: list[Source], score: Scorer) -> list[Candidate]:
    """Score each source's position, and return the results as candidates."""
    x, y = np.array([source[:2] for source in sources]).reshape(-1, 2).T
    separation, theta = field.observation.polar(x, y)
    columns = score(field, x, y) | {"x": x, "y": y, "separation": separation, "theta": theta}
    return [
        Candidate(**{item.name: _plain(columns[item.name][index]) for item in fields(Candidate)})
        for index in range(len(sources))
    ]


def _plain(value: np.ndarray) -> Any:
    """A NumPy value as a Python float, or as a tuple of them."""
    return tuple(value.tolist()) if value.ndim else float(value)
