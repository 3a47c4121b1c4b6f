"""One dataset's search for the peaks of its posterior.

Climbs from points of the prior come first. They fit whatever is smooth, however vague its prior.
A line through the best peak then shows which axes are *rough*, with many maxima, as a frequency
has. Those are scanned as finely as their peaks are narrow, with the smooth axes near their fits.
The search goes on while much of the mass lies in peaks that only one climb has reached, which is
the estimate of Good (1953) for the mass in peaks that none has.

The search is a generator. It yields the starts of its climbs and is sent their ends, so that the
climbs of a whole batch can run together. It uses no random numbers.
"""

import itertools
import math
from collections.abc import Generator, Iterator
from typing import Annotated

import numpy as np
from scipy.special import expit

from rocopt.compute.axes import PerRow
from rocopt.inference.search.background import Background
from rocopt.inference.search.bank import PIECE, Bank
from rocopt.inference.search.landscape import AxisMask, HostPoints, Values
from rocopt.inference.search.peaks import Peaks, Starts, joined, offsets

Climbing = Generator[Starts, Peaks, None]

#: The climbs of the first look at the prior, of each kind in a later one, and after a short scan.
_FIRST_CLIMBS, _LATER_CLIMBS, _SCAN_CLIMBS = 16, 16, 22
#: The points of a scan for each cell that can hold a peak, and its most pieces, at a breadth of 1.
_POINTS_PER_CELL, _MOST_PIECES = 4, 128
#: The points on a line, the peaks that are asked to explain a point, and the rounds of exploring.
_LINE_POINTS, _EXPLAINING, _MOST_ROUNDS = 64, 12, 12
#: The share of the mass under which a peak is of no account.
NEGLIGIBLE = 1e-3


class Search:
    """What has been found so far. `breadth` is a factor on all the work.

    Attributes:
        rough: The axes with many maxima.
        crowded: Whether nearly every climb from the prior ends on a peak of its own.
        runners_up: The last scan's best points after those that climbs started from.
        backgrounds: One for each set of axes that was scanned.
    """

    peaks: Peaks

    def __init__(self, bank: Bank, lane: int, breadth: int) -> None:
        self.bank, self.lane, self.breadth = bank, lane, breadth
        self.landscape, self.size = bank.landscape, bank.landscape.space.size
        self.circular = self.landscape.circular(lane)
        self.rough = np.zeros(self.size, bool)
        self.crowded, self.runners_up = False, np.zeros((self.size, 0))
        self.backgrounds: list[Background] = []
        self._pieces, self._most_pieces = itertools.count(), _MOST_PIECES * breadth
        self._narrow = np.diag(np.minimum(self.landscape.prior_sd, 1) / 100)

    def run(self) -> Climbing:
        draws = self.landscape.from_u(self.lane, self.landscape.prior_draws[:, :512])[0]
        starts = self._graded(draws, self.landscape.at(self.lane, draws), _FIRST_CLIMBS)
        first = yield Starts(starts, self._narrow)
        self.peaks = first.distinct(self.circular)
        if len(self.peaks.hits):
            self.rough = self._rough_axes()
        self.crowded = bool(self.rough.any()) and len(self.peaks.hits) > 0.6 * _FIRST_CLIMBS
        if self.rough.any():
            yield from self._scan_rough_axes()
        if not (self.crowded and self.backgrounds):
            yield from self._explore()

    def climb(self, y: HostPoints, root: np.ndarray) -> Generator[Starts, Peaks, Peaks]:
        """Climb from the points y, and add the ends to the peaks."""
        ends = yield Starts(y, root)
        self.peaks = joined([self.peaks, ends]).distinct(self.circular)
        return ends

    @property
    def unsure(self) -> float:
        """The share of the mass in peaks that were reached once, and that no background covers."""
        peaks, covered = self.peaks, np.zeros(len(self.peaks.hits), bool)
        if not len(covered):
            return 1.0
        # Under this, one of 4,000 samples from a background has less than half of the weight.
        limit = peaks.log_mass[0] - np.log(peaks.shares[0]) + math.log(2000)
        for background in self.backgrounds:
            covered |= peaks.height - background.log_density(peaks.loc.T) < limit
        # Climbs that end along one ridge bear each other out.
        near = peaks.distances(self.circular) < 4 * self.size
        alone = (peaks.hits < 2) & ((near | near.T).sum(0) < 2)
        return float(peaks.shares[alone & peaks.smooth & ~covered].sum())

    @property
    def endless(self) -> bool:
        """Whether an improper prior leaves as much mass far from the best peak as near it."""
        improper, best = ~self.landscape.space.mask("proper"), self.peaks.take(slice(1))
        if not improper.any():
            return False
        axes = np.diag(np.linalg.norm(best.root[0], axis=1))
        rays = np.hstack([axes, best.root[0]]) * improper[:, None]
        rays, reaches = np.hstack([rays, -rays]), 30 * 4.0 ** np.arange(12)
        rays = rays[:, rays.any(0)]
        y = (best.loc.T[..., None] + rays[..., None] * reaches).reshape(self.size, -1)
        values = self.landscape.at(self.lane, y).log_posterior(self.landscape.power)
        masses = values.reshape(-1, len(reaches)) + np.log(reaches) - best.height
        return any((ray[np.isfinite(ray)][-1:] > 0).any() for ray in masses)

    def _graded(self, y: HostPoints, found: Values, count: int) -> HostPoints:
        """Some of the points, from the best to the worst, with most of them near the best."""
        values = found.log_posterior(self.landscape.power)
        order = np.argsort(-values, kind="stable")[: np.isfinite(values).sum()]
        if len(order) <= count:
            return y[:, order]
        ranks = np.arange(count) + np.geomspace(1, len(order) - count + 1, count).astype(int) - 1
        return y[:, order[ranks]]

    def _unexplained(self, y: HostPoints, found: Values, count: int) -> HostPoints:
        """The points that lie furthest above the normal fits to the known peaks.

        A narrow peak beside a wide one holds none of the best points, but it shows in this way.
        """
        peaks, expected = self.peaks.take(slice(_EXPLAINING)), np.full(y.shape[1], -np.inf)
        # A likelihood is nearer to normal in a parameter than in its logit.
        logits = self.landscape.space.mask("enclosed") & ~self.circular
        places = np.where(logits[:, None], expit(y), y)
        for loc, root, top in zip(peaks.loc, peaks.root, peaks.log_likelihood, strict=True):
            centre, slope = np.where(
                logits, [expit(loc), expit(loc) * expit(-loc)], [loc, 0 * loc + 1]
            )
            z = (np.linalg.inv(root) / slope) @ offsets(centre[:, None], places, self.circular)
            expected = np.fmax(expected, top - np.square(z).sum(0) / (2 * self.landscape.power))
        scale = peaks.log_likelihood.max(initial=-np.inf) - expected + self.size
        excess = np.nan_to_num((found.log_likelihood - expected) / scale, nan=-np.inf)
        return y[:, np.argpartition(-excess, count)[:count]]

    def _rough_axes(self) -> AxisMask:
        """The axes along which the likelihood has several maxima, through the best peak."""
        across = np.sort(self.bank.of_prior(self.lane, 0)[:, :_LINE_POINTS])
        on_line = np.eye(self.size, dtype=bool)[..., None]
        y = np.where(on_line, across[:, None], self.peaks.loc[0, :, None, None])
        values = self.landscape.at(self.lane, y.reshape(self.size, -1)).log_likelihood
        maxima = []
        for line, circular in zip(values.reshape(self.size, -1), self.circular, strict=True):
            line = np.append(line, line[0]) if circular else np.r_[-np.inf, line, -np.inf]
            rises = np.diff(np.nan_to_num(line, neginf=-1e300))
            signs = np.sign(rises[np.abs(rises) > 1e-6 + 1e-12 * np.abs(line[1:])])
            maxima.append(np.sum(signs > np.roll(signs, -1)))
        return (np.array(maxima) > 1) & self.landscape.space.mask("proper")

    def _explore(self) -> Climbing:
        """Climb from more points of the prior, until some rounds in a row have found nothing."""
        quiet, climbs = 0, round(_LATER_CLIMBS * math.sqrt(self.breadth))
        for _ in range(_MOST_ROUNDS):
            known, numbers = self._count_of_note(), itertools.islice(self._pieces, 2 * self.breadth)
            y = np.hstack([self.bank.of_prior(self.lane, number) for number in numbers])
            y = np.hstack([y, self.bank.near_centre(y[:, : y.shape[1] // 8])])
            found = self.landscape.at(self.lane, y)
            starts = [pick(y, found, climbs) for pick in (self._graded, self._unexplained)]
            yield from self.climb(np.hstack(starts), self._narrow)
            nothing_new = known and self._count_of_note() <= known and self.unsure < 0.01
            quiet = quiet + 1 if nothing_new else 0
            if quiet >= (2 if known == 1 else 3):
                return

    def _count_of_note(self) -> int:
        return int(np.sum(self.peaks.shares > NEGLIGIBLE))

    def _scan_rough_axes(self) -> Climbing:
        """All of them together; and of several, each with the others held at the best peak."""
        yield from self._scan(self.rough)
        if self.rough.sum() == 1:
            return
        resolved = self.backgrounds and self._pieces_for(self.backgrounds[0]) < self._most_pieces
        alone = np.eye(self.size, dtype=bool)[self.rough]
        for _ in () if resolved else alone:
            best, self.backgrounds = self.peaks.log_mass[0], self.backgrounds[:1]
            for axes in alone:
                yield from self._scan(axes)
            if self.peaks.log_mass[0] < best + 3:
                break
        yield from self._swap_labels()

    def _scan(self, axes: AxisMask) -> Climbing:
        best, count = self.peaks.take(slice(1)), 6 + 2 * self.size
        anywhere = self.bank.of_prior(self.lane, 0)[:, :count]
        probes = yield from self.climb(
            np.where(axes[:, None], anywhere, best.loc.T), best.root[0] / 2
        )
        if len(probes.distinct(self.circular).hits) <= count / 2:
            return  # the peaks are few and draw climbs from afar, so exploring will find them
        background = Background.of(probes, axes, self.landscape, self.lane)
        total = self._pieces_for(background)
        scanned, others = [], self.backgrounds
        for first, last in (0, total), (total, 2 * total):
            pieces = (self.bank.of_background(self.lane, n, background) for n in range(first, last))
            climbs = round(_SCAN_CLIMBS * (total * self.breadth) ** 0.25)
            y, tops, along = self._best(pieces, 3 * climbs, background.axis)
            y, self.runners_up, ceiling = y[:, :climbs], y[:, climbs:], tops[climbs - 1]
            scanned.append(along)
            places, values = np.hstack(scanned)
            self.backgrounds = [*others, background.with_histogram(places, values, ceiling)]
            yield from self.climb(y, background.peak_root)
            if self.unsure < 0.03:
                return

    def _pieces_for(self, background: Background) -> int:
        wanted = self.breadth * _POINTS_PER_CELL * background.cells / PIECE
        return math.ceil(np.clip(np.nan_to_num(wanted), 1, self._most_pieces))

    def _best(
        self, pieces: Iterator[HostPoints], count: int, axis: int
    ) -> tuple[HostPoints, PerRow, Annotated[np.ndarray, "2 points"]]:
        """The `count` likeliest points and their values; and every place on `axis` and value."""
        kept, values, along = [], [], []
        while group := list(itertools.islice(pieces, 2)):
            y = np.hstack(group)
            fresh = self.landscape.power * self.landscape.at(self.lane, y).log_likelihood
            top = np.argpartition(-fresh, count)[:count]
            kept.append(y[:, top])
            values.append(fresh[top])
            along.append([y[axis], fresh])
        best = np.argsort(-np.hstack(values), kind="stable")[:count]
        return np.hstack(kept)[:, best], np.hstack(values)[best], np.hstack(along)

    def _swap_labels(self) -> Climbing:
        """Look for the best peak again with two rough axes exchanged, as two periods can be."""
        if not self.backgrounds:
            return
        best, joint = self.peaks.take(slice(1)), self.backgrounds[0]
        for pair in map(list, itertools.combinations(np.flatnonzero(self.rough), 2)):
            y = self.bank.of_background(self.lane, 0, joint)
            y[self.rough] = best.loc.T[self.rough]
            y[pair] = y[pair[::-1]]
            yield from self.climb(self._best(iter([y]), 4, 0)[0], joint.peak_root / 2)
