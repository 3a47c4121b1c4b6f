"""A family of candidate detectors: its optimum, ROC, surface and comparisons."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from rocopt.base.arguments import probability, whole_number
from rocopt.roc import checks, rates
from rocopt.roc.checks import TooFewDatasets
from rocopt.roc.estimates import Estimate, area_estimate, pd_estimate, pd_interval
from rocopt.roc.folds import Folds
from rocopt.roc.ranked import Ranked
from rocopt.roc.results import Comparison, Difference, OperatingPoint, Roc, Surface, read_only
from rocopt.roc.tuning import Tuning

POINTS_PER_DECADE = 10
SURFACE_THRESHOLDS = 200


class Family:
    """Scores of shape (datasets, columns) under H0 and H1, a column per candidate detector.

    With several columns, each half of the datasets chooses one for the other half to score, and
    the column and threshold returned are those scored on `calibration_rows`. The matrices are
    read in place: do not change them afterwards.

    `h0_weights` are importance weights p0/q. The masks mark datasets whose scores mean nothing:
    they count as no detection, and bounds and intervals allow for the opposite.
    """

    def __init__(
        self,
        h0: ArrayLike,
        h1: ArrayLike,
        *,
        h0_weights: ArrayLike | None = None,
        h0_failed: ArrayLike | None = None,
        h1_failed: ArrayLike | None = None,
    ) -> None:
        self.folds = Folds(h0, h1, h0_weights, h0_failed, h1_failed)
        self._rocs: dict[float, Roc] = {}

    def __repr__(self) -> str:
        folds = self.folds
        return f"Family({folds.columns} columns, {folds.n0} H0 and {folds.n1} H1 datasets)"

    @property
    def calibration_rows(self) -> np.ndarray:
        """The H0 rows that set thresholds and p-values, none of which chose the column."""
        return np.arange(self.folds.n0)[self.folds.rows[0][0]]

    def operating_point(
        self, pfa: float, *, confidence: float | None = None, level: float = 0.95
    ) -> OperatingPoint:
        """The best column at `pfa`, its threshold, and its held-out PD with an interval.

        The threshold's true PFA is at most `pfa` on average, or with probability `confidence`.
        """
        pfa, level = probability("pfa", pfa), probability("level", level)
        if confidence is None:
            point = self._point(pfa, level)
        else:
            point = self._guaranteed_point(pfa, probability("confidence", confidence), level)
        if self.folds.columns == 1:
            return point
        tied = self._tuning.tied(pfa, level) | {point.column}
        return replace(point, tied_columns=tuple(sorted(tied)))

    def roc(self, pfas: ArrayLike | None = None, *, level: float = 0.95) -> Roc:
        """The operating point at each PFA: by default, from the least that the sample resolves."""
        level = probability("level", level)
        if pfas is not None:
            if not np.size(pfas):
                raise ValueError(
                    "pfas is empty. Give at least one PFA, or None for the default grid."
                )
            return _as_roc([self._point(probability("pfas", pfa), level) for pfa in np.ravel(pfas)])
        if level not in self._rocs:
            points = []
            for pfa in self._default_pfas():
                with suppress(TooFewDatasets):
                    points.append(self._point(pfa, level))
            self._rocs[level] = _as_roc(points or [self._point(0.5, level)])
        return self._rocs[level]

    def surface(self, thresholds: ArrayLike | None = None) -> Surface:
        """PFA and PD of every column at every threshold. Its maxima are not held out.

        A PFA that the importance weights cannot support is NaN.
        """
        folds = self.folds
        if thresholds is None:
            thresholds = self._default_thresholds()
        grid = checks.real_array(thresholds, "thresholds").astype(np.float64).ravel()
        if np.isnan(grid).any():
            raise ValueError("thresholds must not hold NaN.")
        pfa, pd = np.empty((2, folds.columns, grid.size))
        for column in range(folds.columns):
            sample = Ranked(*folds.column(column), folds.weights)
            pfa[column] = np.where(sample.supports_threshold(grid), sample.pfa(grid), np.nan)
            pd[column] = sample.pd(grid)
        return Surface(read_only(grid), read_only(pfa), read_only(pd))

    def thresholds_at(self, pfas: ArrayLike) -> np.ndarray:
        """Each column's threshold on all the H0 datasets, or NaN, as (PFAs, columns)."""
        pfas, columns = np.ravel(pfas), []
        for column in range(self.folds.columns):
            sample = Ranked(*self.folds.column(column), self.folds.weights)
            threshold = sample.threshold(sample.rank(pfas))
            columns.append(
                np.where(sample.supports(pfas) & np.isfinite(threshold), threshold, np.nan)
            )
        return np.stack(columns, 1)

    def compare(self, other: "Family", pfa: float, *, level: float = 0.95) -> Comparison:
        """This family minus another on the same datasets, each tuned for `pfa`."""
        pfa, level = probability("pfa", pfa), probability("level", level)
        pd = self.compare_pd(other, pfa, level=level)
        auc, partial_auc = (
            self._paired(other, pfa, partial(area_estimate, max_pfa=limit)) for limit in (1.0, pfa)
        )
        delong = auc.against_zero(level, student=False)
        if not all(s.spans_the_bulk() for f in (self, other) for s in f._held_out(pfa)[1]):
            delong = Difference(math.nan, math.nan, (-1.0, 1.0), math.nan)
        return Comparison(pfa, pd, delong, partial_auc.against_zero(level), level)

    def compare_pd(self, other: "Family", pfa: float, *, level: float = 0.95) -> Difference:
        """The paired difference in PD alone, which is much quicker than the areas."""
        pfa, level = probability("pfa", pfa), probability("level", level)
        gap = self._paired(other, pfa, partial(pd_estimate, pfa=pfa))
        # One more disagreement than was seen, so that seeing none does not give a zero width.
        return replace(gap, extra=gap.extra + self.folds.n1**-2).against_zero(level)

    def p_value(self, score: ArrayLike, column: int = 0) -> float | np.ndarray:
        """The H0 tail probability of new scores, from `calibration_rows`.

        It is (1 + count) / (n + 1) without weights, where failed datasets count as larger.
        """
        scores = checks.real_array(score, "score")
        if np.isnan(scores).any():
            raise ValueError("score is NaN, so it has no p-value.")
        column = whole_number("column", column, 0, self.folds.columns - 1)
        values = self.folds.ranked(column, 0).p_value(scores)
        return values if scores.ndim else float(values)

    def require(self, pfa: float) -> None:
        """Raise `TooFewDatasets` unless the H0 sample resolves `pfa`."""
        self._held_out(probability("pfa", pfa))

    @cached_property
    def _tuning(self) -> Tuning:
        return Tuning(self.folds)

    def _choose(self, pfa: float) -> list[int]:
        return [0] if self.folds.columns == 1 else self._tuning.choose(pfa)

    def _held_out(self, pfa: float) -> tuple[list[int], list[Ranked]]:
        """Each fold's column and its scores, if they can all set a threshold for `pfa`."""
        columns = self._choose(pfa)
        samples = [self.folds.ranked(column, fold) for fold, column in enumerate(columns)]
        for sample in samples:
            if sample.supports(pfa):
                continue
            if sample.weights is None:
                raise self._too_few(f"pfa={pfa:g}", math.ceil((1 - 1e-13) / pfa) - 1)
            found, needed = sample.support(pfa)
            raise TooFewDatasets(
                f"The weighted H0 sample cannot support pfa={pfa:g}: it has {found:.1f} effective "
                f"datasets near that threshold, and needs {needed:.1f}. "
                "Simulate more, aim the mixture at this detector's tail, or raise pfa."
            )
        return columns, samples

    def _too_few(self, request: str, per_fold: int) -> TooFewDatasets:
        reason = ", since half of them choose the parameters" if self.folds.count > 1 else ""
        return TooFewDatasets(
            f"{request} needs at least {per_fold * self.folds.count:,} H0 datasets{reason}; "
            f"got {self.folds.n0:,}. Simulate more, or raise pfa."
        )

    def _point(self, pfa: float, level: float) -> OperatingPoint:
        columns, samples = self._held_out(pfa)
        point = _count(samples, [sample.rank(pfa) for sample in samples], pfa, columns[0], level)
        extra = self.folds.tuning_variance(columns, partial(pd_estimate, pfa=pfa))
        low, high = pd_interval(samples, pfa, level, extra)
        return replace(point, pd_interval=(min(low, point.pd), max(high, point.pd_bounds[1])))

    def _guaranteed_point(self, pfa: float, confidence: float, level: float) -> OperatingPoint:
        """The umbrella rule on the calibration fold, with failed H0 datasets as false alarms."""
        request = f"pfa={pfa:g} with confidence={confidence:g}"
        if self.folds.weights is not None:
            self.require(pfa)
        column = self._choose(pfa)[0]
        sample = self.folds.ranked(column, 0)
        size = sample.effective_size(pfa)
        safe_pfa = rates.guaranteed_rank(size, pfa, confidence) / (size + 1)
        rank = sample.rank(max(safe_pfa - sample.failed_mass / (sample.n0 + 1), 0.0))
        if sample.failed_mass > 0 and safe_pfa > 0 and sample.mass[rank] == 0:
            raise TooFewDatasets(
                f"{request} cannot be guaranteed: failed H0 datasets could alone give a PFA of "
                f"{sample.failed_mass / sample.n0:.3g}. Mend the failures, or raise pfa."
            )
        if sample.mass[rank] == 0:
            needed = rates.datasets_for_guarantee(pfa, confidence)
            raise self._too_few(request, math.ceil(needed * (sample.n0 / size)))
        return replace(_count([sample], [rank], pfa, column, level), confidence=confidence)

    def _paired(
        self, other: "Family", pfa: float, statistic: Callable[[Ranked], Estimate]
    ) -> Estimate:
        if not isinstance(other, Family):
            raise TypeError(f"other must be a Family, got {type(other).__name__}.")
        ours, theirs = self.folds, other.folds
        if (ours.n0, ours.n1) != (theirs.n0, theirs.n1):
            raise ValueError(
                "A paired comparison needs scores of the same datasets in the same order, "
                f"got {ours.n0} and {ours.n1} against {theirs.n0} and {theirs.n1}."
            )
        if not np.array_equal(ours.weights, theirs.weights):  # type: ignore[arg-type]
            raise ValueError("A paired comparison needs the same h0_weights for both detectors.")
        first = ours.cross_fit(self._held_out(pfa)[0], statistic)
        return first - theirs.cross_fit(other._held_out(pfa)[0], statistic)

    def _default_pfas(self) -> list[float]:
        """Even in log PFA up to 0.1, and even in PFA from there on."""
        lowest = 1 / (self.folds.n0 // self.folds.count + 1)
        if self.folds.weights is not None:
            usable = self._tuning.supported.all(axis=0).any(axis=0)
            lowest = self._tuning.pfas[usable.argmax()] if usable.any() else 0.5
        steps = np.arange(math.floor(POINTS_PER_DECADE * math.log10(lowest)), -POINTS_PER_DECADE)
        grid = [*10 ** (steps / POINTS_PER_DECADE), *np.arange(10, 100, 2) / 100, 0.999]
        return [float(lowest), *(float(pfa) for pfa in grid if pfa > lowest * (1 + 1e-9))]

    def _default_thresholds(self) -> np.ndarray:
        """Quantiles of the finite scores of all columns, from a few thousand rows of H0 and H1."""
        folds, parts = self.folds, []
        for scores, failed in ((folds.h0, folds.h0_failed), (folds.h1, folds.h1_failed)):
            rows = np.flatnonzero(~failed)
            parts.append(scores[rows[:: rows.size // 2048 | 1]].ravel())
        pooled = np.concatenate(parts)
        pooled = np.sort(pooled[np.isfinite(pooled)])
        if pooled.size == 0:
            return np.zeros(1)
        return np.unique(pooled[np.linspace(0, pooled.size - 1, SURFACE_THRESHOLDS).astype(int)])


def _as_roc(points: list[OperatingPoint]) -> Roc:
    rows = [(p.target_pfa, p.pd, *p.pd_interval, p.column, p.threshold) for p in points]
    return Roc(*(read_only(np.array(field)) for field in zip(*rows, strict=True)))


def _count(
    samples: list[Ranked], ranks: list[np.ndarray], target: float, column: int, level: float
) -> OperatingPoint:
    """The rates at each fold's threshold, with the interval that a fixed threshold would have."""
    thresholds = [sample.threshold(rank) for sample, rank in zip(samples, ranks, strict=True)]
    pairs = list(zip(samples, thresholds, strict=True))
    n0, n1 = sum(sample.n0 for sample in samples), sum(sample.n1 for sample in samples)
    pfa = sum(float(sample.pfa(threshold)) * (sample.n0 / n0) for sample, threshold in pairs)
    hits = sum(round(float(sample.pd(threshold)) * sample.n1) for sample, threshold in pairs)
    split = (
        s.pd_at_rank(rank, split_ties=True) * s.n1 for s, rank in zip(samples, ranks, strict=True)
    )
    most = hits + sum(sample.failed_h1 for sample in samples)
    return OperatingPoint(
        pd=hits / n1,
        pd_interval=(
            rates.rate_interval(hits, n1, level)[0],
            rates.rate_interval(most, n1, level)[1],
        ),
        target_pfa=target,
        pfa=pfa,
        threshold=float(thresholds[0]),
        column=column,
        tied_columns=(column,),
        pd_bounds=(hits / n1, most / n1),
        pfa_bounds=(pfa, min(pfa + sum(sample.failed_mass for sample in samples) / n0, 1.0)),
        level=level,
        randomised_pd=float(sum(split)) / n1,
    )
