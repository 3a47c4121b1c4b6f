"""The least favourable density on a grid of parameter values, and the maximin test it gives."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rocopt.base.arguments import probability
from rocopt.detectors import ConditionalLR
from rocopt.detectors.conditional import worded
from rocopt.models import BaseModel
from rocopt.models.axes import ParamsLike
from rocopt.optimal.grids import Grids
from rocopt.optimal.pool import Pool
from rocopt.runs.collect import Progress

#: A list of parameter values, or a dict of lists that stands for all their combinations.
Grid = Iterable[ParamsLike] | Mapping[str, ArrayLike]

#: Standard errors come from the scatter among this many disjoint parts of the pool.
_PIECES = 8
#: Densities further apart than this in total variation count as different solutions.
_DISTINCT = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class LeastFavourable:
    """The least favourable densities on H0's and H1's points, and their likelihood-ratio test.

    That test is the maximin test (Lehmann and Romano, 2005, chapter 8). Its rates are measured on
    datasets that the search did not use.

    Attributes:
        signals: H1's points, or None if it is simple or keeps its prior.
        weights: Their probabilities.
        null_signals: H0's points, or None.
        null_weights: Their probabilities.
        detector: The test, with the threshold at which no point of H0 exceeds `target_pfa`.
        target_pfa: The limit on the PFA that was asked for.
        pd: The detector's PD at each of H1's points.
        pfa: Its PFA at each of H0's.
        upper_bound: No test that keeps to `target_pfa` has a higher worst-case PD.
        error: The standard error of `worst_pd`.
        tie_distance: The total variation distance to another density that is just as unfavourable,
            or 0 if a search from another start found none.
    """

    signals: list[ParamsLike] | None
    weights: np.ndarray
    null_signals: list[ParamsLike] | None
    null_weights: np.ndarray
    detector: ConditionalLR
    target_pfa: float
    pd: np.ndarray
    pfa: np.ndarray
    upper_bound: float
    error: float
    tie_distance: float

    @property
    def worst_pd(self) -> float:
        """The detector's lowest PD over H1's points."""
        return float(self.pd.min())

    @property
    def gap(self) -> float:
        """A bound on how far `worst_pd` is from the best that any test has."""
        return max(self.upper_bound - self.worst_pd, 0.0)

    def __repr__(self) -> str:
        lines = [
            f"Least favourable density at PFA {self.target_pfa:g}: worst-case PD "
            f"{self.worst_pd:.4f} ± {self.error:.1g}. No test exceeds {self.upper_bound:.4f}, so "
            f"it is within {self.gap:.2g} of the optimum."
        ]
        sides = (self.null_signals, self.null_weights), (self.signals, self.weights)
        for h, (points, weights) in enumerate(sides):
            if points is not None and len(points) > 1:
                top = int(weights.argmax())
                lines.append(
                    f"Under H{h} it spreads over about {1 / (weights**2).sum():.3g} of "
                    f"{len(points)} points, with most ({weights[top]:.3g}) at "
                    f"{worded(points[top])}."
                )
        if self.tie_distance:
            lines.append(
                f"Many densities tie: one that moves {self.tie_distance:.0%} of the mass is just "
                "as unfavourable. This is the most even of them."
            )
        return "\n".join(lines)


def least_favourable(
    model: BaseModel,
    signals: Grid | None = None,
    pfa: float = 0.1,
    *,
    null_signals: Grid | None = None,
    start: ArrayLike | None = None,
    datasets: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> LeastFavourable:
    """Find the densities that make detection hardest, and the test with the best worst case.

    Args:
        model: The test. A hypothesis without a grid keeps its prior.
        signals: H1's grid: a list of parameter values, or a dict of lists for all combinations.
        pfa: The most that the PFA may be at any point of H0.
        null_signals: H0's grid.
        start: Positive weights on `signals` to start from. By default they are equal.
        datasets: How many to simulate under each hypothesis, for the search and again for the
            rates. By default 200,000, or 20,000 if a prior must be integrated for each.
        seed: It fixes everything random.
        progress: A function to call with the number of datasets finished, and their total.
    """
    pfa = probability("pfa", pfa)
    if signals is None and null_signals is None:
        raise ValueError("Give a grid of parameter values in signals=, null_signals= or both.")
    grids = Grids.of(model, signals, null_signals, datasets, seed)
    given = np.ones(grids.sizes[0]), _checked_start(start, grids.sizes[1])
    # A second search, from random weights, shows whether the solution is unique.
    rng = np.random.default_rng(grids.seed)
    starts = [np.stack([first, rng.lognormal(size=len(first))]) for first in given]
    start0, start1 = (rows / rows.sum(1, keepdims=True) for rows in starts)
    pools = grids.pools(2, progress)
    found = next(pools).least_favourable_weights(pfa, start0, start1, even=[True, False])
    (weights0, other0), (weights1, other1) = found

    fresh = next(pools)
    inside, threshold = _critical_region(fresh, pfa, weights0, weights1)
    pd = fresh.pd(inside)
    pieces = [fresh.part(i, _PIECES) for i in range(_PIECES)]
    spread = [
        piece.pd(_critical_region(piece, pfa, weights0, weights1)[0])[pd.argmin()]
        for piece in pieces
    ]
    error = float(np.std(spread, ddof=1) / np.sqrt(_PIECES))
    bounds = _pd_bound(fresh, pfa, weights0, weights1), _pd_bound(fresh, pfa, other0, other1)
    distance = max(np.abs(weights0 - other0).sum(), np.abs(weights1 - other1).sum()) / 2
    tied = distance > _DISTINCT and abs(bounds[0] - bounds[1]) < 2 * error
    detector = ConditionalLR.between(grids.points, (weights0, weights1), "least favourable")
    return LeastFavourable(
        signals=grids.points[1],
        weights=weights1,
        null_signals=grids.points[0],
        null_weights=weights0,
        detector=detector.at(threshold),
        target_pfa=pfa,
        pd=pd,
        pfa=fresh.h0.sum(1, float, where=inside),
        upper_bound=min(bounds),
        error=error,
        tie_distance=float(distance) if tied else 0.0,
    )


def _checked_start(start: ArrayLike | None, size: int) -> np.ndarray:
    weights = np.ones(size) if start is None else np.asarray(start)
    numeric = weights.shape == (size,) and weights.dtype.kind in "fiu"
    if not (numeric and np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError(f"start must be {size} weights of 0 or more, one for each of signals.")
    return np.maximum(weights / weights.max(), 1e-4)  # a weight of 0 could never grow


def _critical_region(
    pool: Pool, pfa: float, weights0: np.ndarray, weights1: np.ndarray
) -> tuple[np.ndarray, float]:
    """The datasets that the densities' likelihood-ratio test detects, and its threshold."""
    scores = pool.scores(weights0, weights1)
    threshold = pool.region(scores, pfa)[1]
    return scores > threshold, threshold


def _pd_bound(pool: Pool, pfa: float, weights0: np.ndarray, weights1: np.ndarray) -> float:
    """The PD of the Neyman–Pearson test between two mixtures, which bounds the maximin PD."""
    inside, _ = pool.region(pool.scores(weights0, weights1), pfa, weights0)
    return float(weights1 @ pool.pd(inside))
