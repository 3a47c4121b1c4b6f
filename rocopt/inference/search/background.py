"""Where a posterior's many small peaks lie in general, as a density that can be drawn from.

Climbs from random places on the rough axes show how the other axes follow. The scan then adds a
histogram of the likelihood along the roughest axis, as in VEGAS (Lepage, 1978): for a frequency,
that is a periodogram.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from scipy.special import expit

from rocopt.compute.axes import PerRow
from rocopt.inference.search.landscape import AxisMask, HostPoints, Landscape
from rocopt.inference.search.peaks import Peaks, offsets

Matrix = Annotated[np.ndarray, "size size"]

LOGISTIC_SD = math.pi / math.sqrt(3)
#: The scanned points in a bin of the histogram, and the share of its mass that follows the prior.
_POINTS_PER_BIN, _FLAT_SHARE = 8, 0.1
#: The power of the likelihood in the histogram. Under 1, it allows for the noise of so few points.
_SOFTENING = 0.8


@dataclass(frozen=True, eq=False)
class Background:
    """y is loc + root · z for independent logistic z, but a free angle is uniform.

    Attributes:
        free: The axes along which the peaks lie all over the prior.
        loc: Their mean, or on a free axis the prior's.
        between: A root of the covariance of their places on the other axes.
        root: A root of the covariance of all their mass.
        peak_root: That of one typical peak.
        cells: About how many peaks there is room for.
        axis: The roughest axis, on which equal bins of probability have these `masses` instead.
    """

    free: AxisMask
    circular: AxisMask
    loc: Annotated[np.ndarray, "size"]
    between: Matrix
    root: Matrix
    peak_root: Matrix
    cells: float
    axis: int
    masses: PerRow = field(default_factory=lambda: np.ones(1))

    @staticmethod
    def of(probes: Peaks, rough: AxisMask, landscape: Landscape, lane: int) -> "Background":
        """From the ends of climbs that started at random on the `rough` axes."""
        space, prior_sd, circular = landscape.space, landscape.prior_sd, landscape.circular(lane)
        gaps = offsets(probes.loc[:1].T, probes.loc.T, circular)
        centre = probes.loc[0] + gaps.mean(1)
        gaps -= gaps.mean(1, keepdims=True)
        within = (probes.root @ probes.root.mT).mean(0)
        spread = np.sqrt(gaps.var(1) + circular * np.diag(within))
        free = rough | (space.mask("enclosed") & (spread > 0.4 * prior_sd))
        held = ~free[:, None] & ~free
        between, of_prior = held * (gaps @ gaps.T) / gaps.shape[1], np.diag(free * prior_sd**2)

        whitened = np.linalg.inv(probes.root) @ _root(between + of_prior)
        cells = np.sqrt(np.linalg.det(whitened @ whitened.mT + np.eye(space.size)))
        typical = probes.root[np.argsort(cells)[len(cells) // 2]]
        axis = int(np.argmax(rough * prior_sd**2 / np.median(np.square(probes.root).sum(2), 0)))
        roots = _root(between), _root(between + held * within + of_prior) / LOGISTIC_SD, typical
        loc = np.where(free, space.mean, centre)
        # The narrower peaks set the scan's fineness. On a staircase they come to a sharp top.
        count = float(np.quantile(cells, 0.7)) * (1 if probes.smooth.mean() > 0.7 else 8)
        return Background(free, circular, loc, *roots, count, axis)

    def with_histogram(
        self, places: PerRow, log_likelihoods: PerRow, ceiling: float
    ) -> "Background":
        """From a scan's points on `axis`. Peaks above the `ceiling` get components of their own."""
        count = max(len(places) // _POINTS_PER_BIN, 1)
        bins = self._bins(places, count)
        heights = np.bincount(
            bins, np.exp(_SOFTENING * np.minimum(log_likelihoods - ceiling, 0)), count
        )
        heights = np.convolve(heights, [1, 4, 1], "same")
        masses = (1 - _FLAT_SHARE) * heights / heights.sum() + _FLAT_SHARE / count
        return replace(self, masses=masses) if np.isfinite(masses).all() else self

    def refitted(self, y: HostPoints, weights: PerRow) -> "Background":
        """With the moments of some weighted points, on the axes that are neither free nor angles.

        The mass between the peaks can lie elsewhere than they do, as at a lower amplitude. Both
        need cover, so the centre moves halfway.
        """
        held = ~self.free & ~self.circular
        if not (held.any() and weights.any()) or (self.circular & ~self.free).any():
            return self
        weights, block = weights / weights.sum(), np.ix_(held, held)
        trust = 1 / (1 + 2 * (held.sum() + 2) * (weights @ weights))
        loc, root = self.loc.copy(), self.root.copy()
        loc[held] += trust / 2 * (y[held] @ weights - loc[held])
        gaps = (y[held] - loc[held, None]) / LOGISTIC_SD
        old = root[block] @ root[block].T
        root[block] = _root(1.5 * trust * (gaps * weights) @ gaps.T + (1 - trust) * old)
        return replace(self, loc=loc, root=root)

    def draw(self, v: HostPoints) -> HostPoints:
        """The points at the probabilities v."""
        v, edges = v.copy(), np.append(0, self.masses.cumsum())
        v[self.axis] = np.interp(v[self.axis] * edges[-1], edges, np.linspace(0, 1, len(edges)))
        y = self.loc[:, None] + self.root @ np.log(v / (1 - v))
        return np.where(self._uniform[:, None], math.pi * (2 * v - 1), y)

    def log_density(self, y: HostPoints) -> PerRow:
        """On an angle that is not free, only the turn around `loc` counts."""
        others, count = ~self._uniform, len(self.masses)
        root = self.root[others][:, others]
        gaps = offsets(self.loc[others, None], y[others], self.circular[others])
        z = np.abs(np.linalg.inv(root) @ gaps)
        constant = np.linalg.slogdet(root)[1] + self._uniform.sum() * math.log(2 * math.pi)
        histogram = count * self.masses[self._bins(y[self.axis], count)]
        return np.log(histogram / np.square(1 + np.exp(-z)).prod(0)) - z.sum(0) - constant

    def outside(self, y: HostPoints) -> Annotated[np.ndarray, "points, bool"]:
        """Which of its own draws have left that turn."""
        return (np.abs(y - self.loc[:, None])[self.circular & ~self.free] > math.pi).any(0)

    @property
    def _uniform(self) -> AxisMask:
        return self.free & self.circular

    def _bins(self, places: PerRow, count: int) -> np.ndarray:
        if self.circular[self.axis]:
            shares = (places / (2 * math.pi) + 0.5) % 1
        else:
            shares = expit((places - self.loc[self.axis]) / self.root[self.axis, self.axis])
        return np.clip((shares * count).astype(int), 0, count - 1)


def _root(covariance: Matrix) -> Matrix:
    """The symmetric root of the correlations, rescaled. It exists even if they are singular."""
    sd = np.sqrt(np.diag(covariance))
    scale = np.where(sd > 0, sd, 1)
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    return sd[:, None] * (vectors * np.sqrt(np.maximum(values, 1e-14))) @ vectors.T
