"""The power envelope, and whether one test attains it."""

from dataclasses import dataclass

import numpy as np

from rocopt.base.arguments import probability
from rocopt.detectors import ConditionalLR
from rocopt.detectors.conditional import worded
from rocopt.models import BaseModel
from rocopt.models.axes import ParamsLike
from rocopt.optimal.grids import Grids
from rocopt.optimal.least_favourable import Grid
from rocopt.optimal.pool import Pool
from rocopt.runs.collect import Progress

#: Standard errors come from the scatter among this many disjoint parts of the pool.
_PIECES = 8
#: The number of H1's points for which H0's least favourable weights are found together.
_AT_ONCE = 32


@dataclass(frozen=True, eq=False, repr=False)
class PowerEnvelope:
    """The most powerful test at each of H1's points, and its PD at all of them.

    Attributes:
        signals: H1's points.
        pfa: The limit on every test's PFA.
        tests: The Neyman–Pearson test for each point, with its threshold.
        power: The PD of test i at point j, as (tests, points).
        error: The standard error of `envelope` at each point.
        tolerance: The shortfall in PD that still counts as attaining the envelope.
    """

    signals: list[ParamsLike]
    pfa: float
    tests: tuple[ConditionalLR, ...]
    power: np.ndarray
    error: np.ndarray
    tolerance: float

    @property
    def envelope(self) -> np.ndarray:
        """The highest PD that any test has at each point."""
        return self.power.max(0)

    @property
    def best(self) -> int:
        """The index of the test whose largest shortfall from the envelope is least."""
        return int((self.envelope - self.power).max(1).argmin())

    @property
    def ump(self) -> bool:
        """Whether one test attains the envelope, and so is uniformly most powerful on the grid."""
        return bool((self.envelope - self.power[self.best]).max() <= self.tolerance)

    @property
    def _best_test_and_worst_point(self) -> tuple[int, int]:
        """The indices of the `best` test, and of the point where it falls furthest short."""
        return self.best, int((self.envelope - self.power[self.best]).argmax())

    @property
    def conflict(self) -> tuple[ParamsLike, ParamsLike] | None:
        """Two parameter values whose best tests differ, or None if one test is best for all."""
        if self.ump:
            return None
        best, worst = self._best_test_and_worst_point
        return self.signals[best], self.signals[worst]

    def __repr__(self) -> str:
        i, j = self._best_test_and_worst_point
        first, second = worded(self.signals[i]), worded(self.signals[j])
        if self.ump:
            return (
                f"UMP at PFA {self.pfa:g}: one test attains the envelope on this grid, to within "
                f"{self.tolerance:g}. It is the best test for {first}."
            )
        return (
            f"No UMP test at PFA {self.pfa:g}: the best tests for {first} and for {second} differ. "
            f"At {second} their PDs are {self.power[i, j]:.4g} and {self.envelope[j]:.4g}."
        )


def power_envelope(
    model: BaseModel,
    signals: Grid,
    pfa: float = 0.1,
    *,
    null_signals: Grid | None = None,
    tolerance: float = 0.002,
    datasets: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> PowerEnvelope:
    """The best PD at each of `signals`, and whether one test is uniformly most powerful.

    With discrete data, the powers are those of tests that randomise at the threshold.

    Args:
        model: The test. Without `null_signals`, H0 keeps its prior.
        signals: H1's grid: a list of parameter values, or a dict of lists for all combinations.
        pfa: The limit on the probability of a false alarm.
        null_signals: H0's grid. Each test keeps to `pfa` at all of its points.
        tolerance: The shortfall in PD that still counts as attaining the envelope.
        datasets: How many to simulate under each hypothesis. By default 200,000, or 20,000 if a
            prior must be integrated for each.
        seed: It fixes everything random.
        progress: A function to call with the number of datasets finished, and their total.
    """
    pfa, tolerance = probability("pfa", pfa), probability("tolerance", tolerance)
    if signals is None:
        raise ValueError("signals must be a list of H1's parameter values.")
    grids = Grids.of(model, signals, null_signals, datasets, seed)
    (pool,), (size0, size1) = grids.pools(1, progress), grids.sizes
    point_masses, null_weights = np.eye(size1), np.full((size1, size0), 1 / size0)
    if size0 > 1:
        for first in range(0, size1, _AT_ONCE):
            rows = slice(first, first + _AT_ONCE)
            starts = null_weights[rows], point_masses[rows]
            null_weights[rows], _ = pool.least_favourable_weights(pfa, *starts)

    def best_tests(pool: Pool) -> tuple[np.ndarray, list[float]]:
        """The PD of each point's Neyman–Pearson test at every point, and the tests' thresholds."""
        pairs = zip(null_weights, point_masses, strict=True)
        regions = (pool.region(pool.scores(*pair), pfa) for pair in pairs)
        critical_regions, thresholds = zip(*regions, strict=True)
        return pool.pd(np.array(critical_regions)), list(thresholds)

    power, thresholds = best_tests(pool)
    points = grids.points[1]
    assert points is not None
    pieces = [np.diag(best_tests(pool.part(i, _PIECES))[0]) for i in range(_PIECES)]
    tests = tuple(
        ConditionalLR.between(
            (grids.points[0], [point]), (null, np.ones(1)), f"LR at {worded(point)}"
        ).at(threshold)
        for point, null, threshold in zip(points, null_weights, thresholds, strict=True)
    )
    error = np.std(pieces, 0, ddof=1) / np.sqrt(_PIECES)
    return PowerEnvelope(points, pfa, tests, power, error, tolerance)
