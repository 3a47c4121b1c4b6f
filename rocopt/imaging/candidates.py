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
    """A source, at its position for rotation angle 0, fitted with other strong ones subtracted."""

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
    """The position and fluxes that fit a peak best."""

    x: float
    y: float
    flux: np.ndarray


def find_candidates(
    field: Field, log_bf01: np.ndarray, snr: np.ndarray, score: Scorer
) -> tuple[tuple[Candidate, ...], list[Source]]:
    """The sources with BF < zeta, strongest first, and the strong ones among them.

    The rings and wings of a strong source make peaks of their own, and its dark lobes hide faint
    neighbours. So each is subtracted in turn, and the map around it is made again.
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
        again = searched & _disturbed(field, source, snr.flat[peak], columns, rows)
        scores = replace(score, promising_only=True)(residual, columns[again], rows[again])
        log_bf01[again], snr[again] = np.nan_to_num(scores["log_bf01"], nan=np.inf), scores["snr"]
        faint = scores["flux"] < PSF_ERROR * source.flux.mean()
        searched[again] = ~(faint & (distance[again] < 2 * fwhm))
        log_bf01[~searched] = np.inf

    found = []
    for index, (x, y, _) in enumerate(strong):
        alone = field.without(strong[:index] + strong[index + 1 :])
        strong[index] = _refine(alone, x, y)
        found += _describe(alone, strong[index : index + 1], score)
    residual = field.without(strong)
    weak = [_refine(residual, x, y) for x, y in _peaks(log_bf01, np.log(score.zeta), fwhm)]
    found += [c for c in _describe(residual, weak, score) if not c.log_bf01 >= np.log(score.zeta)]
    return tuple(sorted(found, key=lambda candidate: candidate.log_bf01)), strong


def _disturbed(
    field: Field, source: Source, snr: float, x: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """The positions whose tracks cross the part of a source's light that is above the noise."""
    observation = field.observation
    reach = observation.psf.reach(1 / max(snr, 1.0)) + observation.fwhm
    separation, theta = observation.polar(x, y)
    own_separation, own_theta = observation.polar(source.x, source.y)
    apart = np.abs((theta - own_theta + 180) % 360 - 180) - np.ptp(observation.angles)
    return np.hypot(separation - own_separation, separation * np.radians(apart.clip(0))) < reach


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
    """Maximise the likelihood within a pixel, on one patch so that values can be compared."""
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
    x, y = np.array([source[:2] for source in sources]).reshape(-1, 2).T
    separation, theta = field.observation.polar(x, y)
    columns = score(field, x, y) | {"x": x, "y": y, "separation": separation, "theta": theta}
    return [
        Candidate(**{item.name: _plain(columns[item.name][index]) for item in fields(Candidate)})
        for index in range(len(sources))
    ]


def _plain(value: np.ndarray) -> Any:
    return tuple(value.tolist()) if value.ndim else float(value)
