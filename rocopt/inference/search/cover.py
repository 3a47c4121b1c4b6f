"""From a search's peaks to a mixture that fits the whole posterior.

The first mixture has a component on each peak, wider copies of the heaviest, the backgrounds, and
the prior as its defensive part. If its importance weights are uneven, it is refitted to them by
population Monte Carlo (Cappé et al., arXiv:0710.4242), with new components and new climbs at the
heaviest points (Raftery and Bao, 2010).
"""

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from rocopt.compute.axes import PerRow
from rocopt.compute.blas import one_blas_thread
from rocopt.inference.search.bank import Bank
from rocopt.inference.search.finder import NEGLIGIBLE, Search
from rocopt.inference.search.landscape import AxisMask, HostPoints, Landscape
from rocopt.inference.search.mixture import BLOCK, MOST_COMPONENTS, Mixture, degrees_of_freedom
from rocopt.inference.search.peaks import Peaks, Starts, climb_all
from rocopt.inference.status import Status

#: A t density fits a normal one best at about this share of its width.
_T_SCALE = 0.9
#: The shares that are kept for the prior, for the backgrounds, and for the wider copies.
_PRIOR_SHARE, _BACKGROUND_SHARE, _WIDE_SHARE = 0.05, 0.05, 0.06
#: The share of the mass in peaks that were reached only once, past which a search has not settled.
_MOST_UNSURE = 0.1
_ROUNDS, _PATIENCE, _NEW_COMPONENTS = 30, 3, 6


class Cover(NamedTuple):
    """All that is known of one dataset's posterior before any of its own random numbers are used.

    Attributes:
        mixture: None if there is no posterior to cover.
        efficiency: The effective share of the mixture's importance weights.
        status: Why the search failed, if it did.
    """

    peaks: Peaks
    rough: AxisMask
    runners_up: HostPoints
    mixture: Mixture | None
    efficiency: float
    status: Status


@one_blas_thread()
def covers(landscape: Landscape, lanes: list[int], breadth: int) -> dict[int, Cover]:
    """The cover of each of these lanes."""
    bank, found = Bank(landscape), {}
    jobs = {lane: _cover(Search(bank, lane, breadth)) for lane in lanes}
    wanted = {lane: next(job) for lane, job in jobs.items()}
    while wanted:
        ends, wanted = climb_all(landscape, wanted), {}
        for lane, peaks in ends.items():
            try:
                wanted[lane] = jobs[lane].send(peaks)
            except StopIteration as stop:
                found[lane] = stop.value
    return found


def _cover(search: Search) -> Generator[Starts, Peaks, Cover]:
    yield from search.run()
    if not len(search.peaks.hits) or search.endless:
        status = Status.IMPROPER if len(search.peaks.hits) else Status.NO_DENSITY
        return Cover(search.peaks, search.rough, search.runners_up, None, 0.0, status)
    landscape, size, rng = search.landscape, search.size, np.random.default_rng(0)
    # A broad search is made for a long chain, which repays a better fit.
    good, points = (0.1 if search.breadth == 1 else 0.3), BLOCK * math.ceil(size**2 / 32)
    mixture, floors = _first_mixture(search)
    efficiency, best, waited, most_points = 0.0, 0.0, 0, points * min(search.breadth**2, 4)
    if search.crowded and search.peaks.shares[0] < 0.9:  # there are too many peaks to fit them all
        good /= 3
    for _ in range(_ROUNDS):
        drawn = mixture.draw(rng.integers(2**32, size=(size + 4, points), dtype=np.uint32))
        found = landscape.at(search.lane, drawn.y)
        weights, halved = (
            np.nan_to_num(softmax(found.log_posterior(b * landscape.power) - drawn.log_density))
            for b in (1, 0.5)
        )
        if not weights.any():
            break
        efficiency = 1 / (weights @ weights) / points
        best, waited = max(best, efficiency), 0 if efficiency > 1.15 * best else waited + 1
        # A background takes over what the prior's component has to carry.
        mixture.backgrounds = [
            part.refitted(
                drawn.y, (weights + halved) * np.isin(drawn.owner, [k, len(mixture.backgrounds)])
            )
            for k, part in enumerate(mixture.backgrounds)
        ]
        if efficiency > good and points < most_points:
            points, best, waited = most_points, 0.0, 0  # rare heavy weights would hold a chain up
        elif efficiency > good or (waited >= _PATIENCE and efficiency > good / 5):
            masses = np.bincount(
                drawn.owner, 0.8 * weights + 0.2 * halved, len(floors)
            )  # for FBF(½)
            shares = np.maximum(0.8 * masses + 0.2 * mixture.shares, floors)
            mixture = mixture.changed(mixture.loc, mixture.root, shares)
            break

        heaviest = drawn.y[:, np.argsort(-weights)[:_NEW_COMPONENTS]]
        ends = yield from search.climb(heaviest, search.peaks.root[0] / 2)
        mixture = _grown(mixture, heaviest, ends, search.peaks)
        floors = np.append(floors, np.zeros(len(mixture.shares) - len(floors)))
        mixture, floors = _refitted(mixture, floors, drawn.y, weights)
    status = Status.MISSED_MASS if search.unsure > _MOST_UNSURE else Status.OK
    return Cover(search.peaks, search.rough, search.runners_up, mixture, efficiency, status)


def _first_mixture(search: Search) -> tuple[Mixture, PerRow]:
    """The mixture, and the least share of each component. One that has any is never refitted."""
    space, backgrounds, peaks = search.landscape.space, search.backgrounds, search.peaks
    peaks = peaks.take(peaks.shares > NEGLIGIBLE / 10)
    wide = peaks.take(slice(4)).take(peaks.shares[:4] > 0.05 * peaks.shares[0])
    proper = space.mask("proper")
    spread = np.where(proper, 1, 20 * np.sqrt(np.square(peaks.root[0]).sum(1)))
    prior = (
        np.where(proper, space.mean, peaks.loc[0]),
        np.linalg.cholesky(space.covariance) * spread,
    )

    each = [_BACKGROUND_SHARE / len(backgrounds) for _ in backgrounds]
    floors = np.concatenate([each, [_PRIOR_SHARE], _WIDE_SHARE * wide.shares, 0 * peaks.shares])
    shares = np.append(floors[: -len(peaks.hits)], peaks.shares**0.8 / np.sum(peaks.shares**0.8))
    shares[: len(backgrounds)] *= 1 if peaks.shares[0] > 0.9 else 20
    loc = np.vstack([*(b.loc for b in backgrounds), prior[0], wide.loc, peaks.loc])
    root = np.concatenate(
        [[*(b.peak_root for b in backgrounds), prior[1]], 3 * wide.root, peaks.root]
    )
    return Mixture(loc, _T_SCALE * root, shares, search.circular, backgrounds), floors


def _grown(mixture: Mixture, heaviest: HostPoints, ends: Peaks, peaks: Peaks) -> Mixture:
    """With a component at each heavy point, and at each new peak of note that those led to."""
    room = MOST_COMPONENTS - len(mixture.shares)
    nearest = mixture.densities(heaviest).argmax(0)
    new = peaks.take(np.isin(peaks.height, ends.height) & (peaks.shares > NEGLIGIBLE))
    loc = np.vstack([new.loc, heaviest.T])[:room]
    root = np.concatenate([_T_SCALE * new.root, 0.7 * mixture.root[nearest]])[:room]
    shares = np.append(mixture.shares, np.full(len(loc), 0.02))
    loc, root = np.vstack([mixture.loc, loc]), np.concatenate([mixture.root, root])
    return mixture.changed(loc, root, shares)


def _refitted(
    mixture: Mixture, floors: PerRow, y: HostPoints, weights: PerRow
) -> tuple[Mixture, PerRow]:
    """One step of the EM algorithm on weighted points. Components without mass are dropped."""
    size, dof = len(y), degrees_of_freedom(len(y))
    # The largest weights are cut to a common value (Ionides, 2008), and the least are left out.
    kept = weights > 0.01 * weights.mean()
    rank = min(math.isqrt(len(weights)) // 4, kept.sum() // 2)
    y, weights = y[:, kept], np.minimum(weights[kept], np.sort(weights)[-1 - rank])
    parts = mixture.densities(y)
    parts = np.nan_to_num(parts * (weights / weights.sum() / parts.sum(0)))
    masses, loc, root = parts.sum(1), mixture.loc.copy(), mixture.root.copy()
    for k in np.flatnonzero((floors == 0) & (masses > 1e-6)).tolist():
        own, z = parts[k] / masses[k], mixture.whitened(k, y)
        trust = 1 / (1 + (size + 2) * (own @ own))  # the old fit counts as size + 2 points
        own = own * (dof + size) / (dof + np.square(z).sum(0))
        shift = trust * (z @ own) / own.sum()
        z -= shift[:, None]
        scatter = trust * (z * own) @ z.T + (1 - trust) * np.eye(size)
        loc[k] += root[k] @ shift
        root[k] = root[k] @ np.linalg.cholesky(scatter)
    shares = np.maximum(0.7 * masses + 0.3 * mixture.shares, floors)
    alive = shares > NEGLIGIBLE / 5
    return mixture.changed(loc[alive], root[alive], shares[alive]), floors[alive]
