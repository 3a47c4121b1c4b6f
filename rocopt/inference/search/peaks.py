"""Climbing from many starts, and keeping the distinct peaks with their Laplace approximations."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from rocopt.compute import newton
from rocopt.compute.axes import Indices, Mask, PerRow
from rocopt.inference.search.landscape import AxisMask, HostPoints, Landscape

Roots = Annotated[np.ndarray, "peaks size size"]

MOST_PEAKS = 192
#: A climb ends after this many iterations, or this many in a row that gain next to nothing.
_ITERATIONS, _IDLE_ITERATIONS = 100, 8
#: The numbers that the stencils of climbs that run together may hold.
_MOST_VALUES = 2**19
#: The sd at which an angle counts as free.
_WIDEST_ANGLE = 2.0
#: The distances at which a stalled climb looks for the sides of its peak, in the prior's sds.
_REACHES = 2.0 ** np.arange(-22, 1)


class Starts(NamedTuple):
    """Where one dataset wants climbs to start, and a root of the covariance to assume there."""

    y: HostPoints
    root: Annotated[np.ndarray, "size size"]


class Peaks(NamedTuple):
    """Local maxima of one dataset's posterior.

    Attributes:
        root: A root of each one's covariance.
        height: The log posterior there, without its constant.
        log_mass: Its integral, by Laplace's approximation.
        smooth: Whether the climb converged. If not, it stalled at a step or a kink.
        hits: How many climbs ended there.
    """

    loc: Annotated[np.ndarray, "peaks size"]
    root: Roots
    height: PerRow
    log_likelihood: PerRow
    log_mass: PerRow
    smooth: Mask
    hits: PerRow

    def take(self, chosen: np.ndarray | slice) -> "Peaks":
        return Peaks(*(part[chosen] for part in self))

    @property
    def shares(self) -> PerRow:
        """Each one's share of their whole mass."""
        masses = np.exp(self.log_mass - self.log_mass.max(initial=-np.inf))
        return masses / masses.sum()

    def distances(self, circular: AxisMask) -> Annotated[np.ndarray, "peaks peaks"]:
        """The squared distance from each peak to each, in the first one's sds."""
        gaps, inverse = offsets(self.loc[..., None], self.loc.T, circular), np.linalg.inv(self.root)
        free = circular & (np.square(inverse).sum(1) < 1)  # any two values of such an angle are one
        return np.square((inverse * ~free[:, None]) @ gaps).sum(1)

    def distinct(self, circular: AxisMask) -> "Peaks":
        """Heaviest first, with each that lies within one sd of a higher one counted as that."""
        peaks = self.take(np.argsort(-self.height, kind="stable"))
        if not len(peaks.hits):
            return peaks
        near = peaks.distances(circular) < 1
        owners = near.argmax(0)  # the highest peak that each is near, which may be itself
        peaks = peaks._replace(hits=np.bincount(owners, peaks.hits, len(owners)))
        peaks = peaks.take(owners == np.arange(len(owners)))
        return peaks.take(np.argsort(-peaks.log_mass, kind="stable")[:MOST_PEAKS])


def joined(parts: Sequence[Peaks]) -> Peaks:
    """Several sets as one."""
    return Peaks(*map(np.concatenate, zip(*parts, strict=True)))


def offsets(loc: np.ndarray, y: HostPoints, circular: AxisMask) -> np.ndarray:
    """y − loc, with the size on the last axis but one. Angles take the short way round."""
    gaps = y - loc
    for axis in np.flatnonzero(circular):
        gaps[..., axis, :] -= 2 * math.pi * np.rint(gaps[..., axis, :] / (2 * math.pi))
    return gaps


def climb_all(
    landscape: Landscape, wanted: dict[int, Starts], likelihood_only: bool = False
) -> dict[int, Peaks]:
    """For each lane, where its climbs end. Those that found no density are left out."""
    if not wanted:
        return {}
    size, order = landscape.space.size, sorted(wanted)
    counts = [wanted[lane].y.shape[1] for lane in order]
    lanes, y = np.repeat(order, counts), np.hstack([wanted[lane].y for lane in order])
    roots = np.repeat(np.stack([wanted[lane].root for lane in order], -1), counts, -1)
    together = max(_MOST_VALUES // (size * newton.stencil_size(size)), 1)
    groups = [slice(first, first + together) for first in range(0, max(len(lanes), 1), together)]
    ends = [_climb(landscape, lanes[g], y[:, g], roots[..., g], likelihood_only) for g in groups]
    peaks = joined(ends)
    sound = np.isfinite(peaks.log_mass)
    bounds = lanes[sound].searchsorted([*order, order[-1] + 1])
    peaks = peaks.take(sound)
    return {lane: peaks.take(slice(*bounds[i : i + 2])) for i, lane in enumerate(order)}


def _climb(
    landscape: Landscape, lanes: Indices, y: HostPoints, roots: np.ndarray, likelihood_only: bool
) -> Peaks:
    size, tolerance = len(y), 1e-4 if likelihood_only else 0.02
    angles = (landscape.space.mask("circular")[:, None] | landscape.turned)[:, lanes]
    widest = np.where(angles, _WIDEST_ANGLE, np.inf)
    if likelihood_only:  # no prior holds an axis that the likelihood ignores
        widest = np.minimum(widest, 100 * landscape.prior_sd[:, None])
    ends, log_likelihood = newton.begin(y.copy(), roots.copy()), np.full(len(lanes), -np.inf)
    ends = newton.Ascent(*map(np.array, ends))
    state, going, idle = ends, np.arange(len(lanes)), np.zeros(len(lanes), int)
    for iteration in range(_ITERATIONS if len(lanes) else 0):
        points = newton.stencil(state).swapaxes(1, 2)
        found = landscape.at_each(
            np.repeat(lanes[going], points.shape[2]), points.reshape(size, -1)
        )
        values = found.log_likelihood if likelihood_only else found.log_posterior(landscape.power)
        before = state.value
        state = newton.advance(state, values.reshape(len(going), -1).T, widest=widest[:, going])
        rose = state.value > before
        log_likelihood[going[rose]] = found.log_likelihood[:: points.shape[2]][rose]
        idle = np.where(state.value > before + tolerance, 0, idle + 1)
        done = state.done(tolerance) | (idle >= _IDLE_ITERATIONS) | ~(state.value > -np.inf)
        done |= iteration == _ITERATIONS - 1
        finished, rest = np.flatnonzero(done), np.flatnonzero(~done)
        for whole, part in zip(ends, state, strict=True):
            whole[..., going[finished]] = part[..., finished]
        if not len(rest):
            break
        state = newton.Ascent(*(part.take(rest, -1) for part in state))
        going, idle = going[rest], idle[rest]
    root, smooth = np.moveaxis(ends.root, -1, 0), (ends.gain < tolerance) & (ends.change < 2)
    if (stalled := ~smooth & (ends.value > -np.inf)).any() and not likelihood_only:
        where = lanes[stalled], ends.centre[:, stalled], ends.value[stalled]
        root[stalled] = _widths(landscape, *where).T[..., None] * np.eye(size)
    log_mass = ends.value + np.linalg.slogdet(root)[1] + size * math.log(2 * math.pi) / 2
    hits = np.ones(len(lanes))
    return Peaks(ends.centre.T, root, ends.value, log_likelihood, log_mass, smooth, hits)


def _widths(landscape: Landscape, lanes: Indices, y: HostPoints, heights: PerRow) -> HostPoints:
    """Along each axis, about how far from y the log posterior stays within 1 of its height there.

    On a staircase, differences shrink to one step, and say nothing of the peak that it is part of.
    """
    size = len(y)
    steps = np.diag(landscape.prior_sd)[..., None, None] * np.outer([1, -1], _REACHES)
    points = y[:, :, None, None, None] + steps[:, None]
    found = landscape.at_each(np.repeat(lanes, steps[0].size), points.reshape(size, -1))
    drops = heights[:, None, None, None] - found.log_posterior(landscape.power).reshape(
        points.shape[1:]
    )
    # One step down need not be the side, if the next points are high again.
    within = np.logical_and.accumulate(np.minimum(drops[..., :-1], drops[..., 1:]) < 1, -1).sum(-1)
    return _REACHES[within].mean(-1).T * landscape.prior_sd[:, None] / 2
