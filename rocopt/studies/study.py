"""A finished study, and the questions that it answers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rocopt.base.arguments import evidence_bounds, positive, probability
from rocopt.base.display import estimate, html_table
from rocopt.compute.axes import Mask, PerRow
from rocopt.detectors import BayesFactor, Detector
from rocopt.detectors.base import check_detector
from rocopt.models.identity import Identity
from rocopt.roc import Comparison, Family, OperatingPoint, Roc, TooFewDatasets
from rocopt.roc.weights import require_support, weighted_rate
from rocopt.runs.matching import Fingerprint
from rocopt.runs.store import Arrays
from rocopt.studies.design import Design
from rocopt.studies.diagnostics import Diagnostics
from rocopt.studies.replay import Part, Replay, replay
from rocopt.studies.results import DetectorSurface, EvidenceRates, EvidenceShares, Rate, Rates
from rocopt.studies.scorebook import Scorebook
from rocopt.studies.stored import Stored
from rocopt.studies.tuning import with_tuned_detector


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The scores of simulated datasets under H0 and H1.

    A method's `detector` may leave parameters open, and they are then optimised. If its scores
    were not stored they are computed again from the seeds, which needs the model.

    Attributes:
        settings: How the study was run, as plain values.
        detectors: Those that it was run with, each with any threshold that was given.
        h0: One array per quantity, with a row per dataset: see the saved format in the manual.
        h1: The same under H1.
        planned: The datasets that a saved study will have when it is finished.
    """

    settings: Mapping[str, Any]
    detectors: tuple[Detector, ...]
    h0: Arrays
    h1: Arrays
    design: Design | None = None
    planned: tuple[int, int] | None = None
    # A study that was loaded or merged also has: the members behind the columns of its scores, the
    # seeds and indices of its rows, and the identities of the whole and of its model.
    grids: Mapping[Detector, tuple[Detector, ...]] = field(default_factory=dict)
    parts: tuple[Part, ...] = ()
    fingerprint: Fingerprint | None = None
    identity: Identity | None = None

    def __post_init__(self) -> None:
        for array in (*self.h0.values(), *self.h1.values()):
            array.flags.writeable = False

    @property
    def datasets(self) -> tuple[int, int]:
        """The number of datasets under H0 and under H1."""
        return len(self.h0["status"]), len(self.h1["status"])

    @cached_property
    def scorers(self) -> tuple[Detector, ...]:
        """The distinct scores of `detectors`, without thresholds, in the order they are stored."""
        return tuple(dict.fromkeys(detector.scorer for detector in self.detectors))

    @property
    def origins(self) -> tuple[Part, ...]:
        if self.parts or self.design is None:
            return self.parts
        h0, h1 = map(np.arange, self.datasets)
        return (Part(self.design.seed, self.design.width, (h0, h1)),)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Failures, effective sizes, R-hat, the evidence's error and the missed mass."""
        return Diagnostics.of(self.h0, self.h1, self.scorers, self.settings)

    @cached_property
    def _book(self) -> Scorebook:
        stored = Stored(self.scorers, (self.h0, self.h1), self.settings["draws"], self.grids)
        examples = None if self.identity is None else self.identity.examples
        return Scorebook(stored, self.design, self.origins, examples)

    @property
    def model_identity(self) -> Identity | None:
        """What its model computes. A folder from release 0.2.0 has none until it is given one."""
        if self.identity is None and self.design is not None:
            return self.design.probes.identity
        return self.identity

    def members(self, detector: Detector) -> tuple[Detector, ...]:
        """The detector behind each column of `scores(detector)`."""
        return self._book.members(detector)

    def family(self, detector: Detector) -> Family:
        """The detector's score matrices, for the statistics of `rocopt.roc`."""
        return self._book.scores(detector).family

    def replay(self, hypothesis: int, index: int) -> Replay:
        """Dataset `index` under H0 or H1, simulated again, with its whole chain."""
        if self.design is None:
            raise ValueError("A replay needs the model: use rocopt.load(folder, model=model).")
        self.design.require_unchanged()
        return replay(self.design, self.origins, hypothesis, index)

    def scores(self, detector: Detector) -> tuple[np.ndarray, np.ndarray]:
        """The scores under H0 and H1: vectors, or for `PLR()` and `FBF()` a column per member.

        The score is NaN where the dataset failed for this detector.
        """
        found = self._book.scores(detector)
        h0, h1 = (
            np.where(failed[:, None], np.nan, matrix) if failed.any() else matrix
            for matrix, failed in zip(found.matrices, found.failed, strict=True)
        )
        return (h0[:, 0], h1[:, 0]) if h0.shape[1] == 1 else (h0, h1)

    def operating_point(
        self,
        detector: Detector,
        pfa: float,
        *,
        confidence: float | None = None,
        level: float = 0.95,
    ) -> OperatingPoint:
        """The detector tuned for `pfa`, and its PD on datasets that did not tune it.

        A threshold that `detector` already has is replaced: `rates` measures one as it stands.

        Args:
            detector: Its open parameters are chosen, and so is its threshold.
            pfa: The most that its true PFA may be, on average over studies.
            confidence: The probability with which it must be at most that, in place of on average.
            level: Of the interval for PD.
        """
        found = self._book.scores(detector)
        point = found.family.operating_point(pfa, confidence=confidence, level=level)
        members = self.members(detector)
        member = members[point.column] if len(members) > 1 else found.scorer
        return with_tuned_detector(point, member, found, self.settings, self.model_identity)

    def point_of(self, detector: Detector, pfa: float, *, level: float = 0.95) -> OperatingPoint:
        """A detector at its own threshold if it has one, and otherwise tuned for `pfa`."""
        if (threshold := check_detector(detector).threshold) is None:
            return self.operating_point(detector, pfa, level=level)
        rates = self.rates(detector, level=level)
        lost = [float(np.isnan(scores).mean()) for scores in self.scores(detector)]
        pfa, pd = rates.pfa.value, rates.pd.value
        bounds = (pd, pd + lost[1]), (pfa, pfa + lost[0])
        return OperatingPoint(
            pd, rates.pd.interval, math.nan, pfa, threshold, 0, (0,), *bounds, level, None, detector
        )

    def roc(self, detector: Detector, pfas: ArrayLike | None = None, *, level: float = 0.95) -> Roc:
        """Held-out PD against PFA, with a pointwise band, by default at every PFA it resolves."""
        return self.family(detector).roc(pfas, level=level)

    def surface(self, detector: Detector, thresholds: ArrayLike | None = None) -> DetectorSurface:
        """PFA and PD over (ζ0, p0) for `PLR()`, or (b, ζ) for `FBF()`, at some `thresholds`."""
        rates, members = self.family(detector).surface(thresholds), self.members(detector)
        parameter = [member.axis and getattr(member, member.axis) for member in members]
        log_zeta = np.outer([member.log_zeta_per_score for member in members], rates.thresholds)
        return DetectorSurface(
            members, np.array(parameter, float), rates.thresholds, log_zeta, rates.pfa, rates.pd
        )

    def compare(
        self, a: Detector, b: Detector, pfa: float = 0.1, *, level: float = 0.95
    ) -> Comparison:
        """`a` minus `b` on the same datasets, in PD, AUC and partial AUC, each tuned for `pfa`."""
        return self.family(a).compare(self.family(b), pfa, level=level)

    def rates(self, detector: Detector, *, level: float = 0.95) -> Rates:
        """The PFA and PD of a detector with every parameter given."""
        threshold = check_detector(detector).threshold
        if threshold is None:
            raise ValueError(f"{detector!r} has no threshold. Give one, or use operating_point.")
        scores = self.scores(detector)
        require_support(scores[0], self.h0.get("weight"), threshold)
        return Rates(*self._shares(scores, lambda score: score > threshold, level))

    def evidence_rates(
        self, low: float = 0.1, high: float | None = None, *, level: float = 0.95
    ) -> EvidenceRates:
        """How often BF01 falls below `low`, above `high` (by default 1/`low`), or between."""
        low, high = evidence_bounds(low, 1 / positive("low", low) if high is None else high)
        upper, lower, scores = -math.log(low), -math.log(high), self.scores(BayesFactor())
        for threshold in upper, lower:
            require_support(scores[0], self.h0.get("weight"), threshold)
        for_h0 = self._shares(scores, lambda score: score < lower, level)
        between = self._shares(scores, lambda score: (score >= lower) & (score <= upper), level)
        for_h1 = self._shares(scores, lambda score: score > upper, level)
        under0 = EvidenceShares(for_h0[0], between[0], for_h1[0])
        return EvidenceRates(low, high, under0, EvidenceShares(for_h1[1], between[1], for_h0[1]))

    def _shares(
        self, scores: tuple[PerRow, PerRow], test: Callable[[PerRow], Mask], level: float
    ) -> list[Rate]:
        """The share of scores that pass `test` under H0 and H1. A failed one may or may not."""
        level, shares = probability("level", level), []
        for side, values in zip((self.h0, self.h1), scores, strict=True):
            passed, weights = test(values.astype(float)), side.get("weight")
            value, (low, _) = weighted_rate(passed, weights, level)
            _, (_, high) = weighted_rate(passed | np.isnan(values), weights, level)
            shares.append(Rate(value, (low, high)))
        return shares

    def __repr__(self) -> str:
        names = ", ".join(detector.name for detector in self.detectors)
        rest = sum(self.planned or self.datasets) - sum(self.datasets)
        unfinished = f"; {rest:,} more are still to run" if rest else ""
        return (
            f"Study of {self.settings['model']}, with {self.datasets[0]:,} H0 and "
            f"{self.datasets[1]:,} H1 datasets{unfinished}\nDetectors: {names}\n{self.diagnostics}"
        )

    def _repr_html_(self) -> str:
        title = repr(self).partition("\nDetectors: ")[0]
        pfas = sorted({0.1, 0.01, self.settings.get("min_pfa") or 0.1}, reverse=True)
        header = "Detector", *(f"PD at PFA {pfa:g} (95% interval)" for pfa in pfas)
        rows = [
            (
                d.name,
                *(pd_text(self, d, pfa) for pfa in (pfas if d.threshold is None else pfas[:1])),
            )
            for d in self.detectors
        ]
        return html_table(title, header, rows, str(self.diagnostics).splitlines())


def pd_text(study: Study, detector: Detector, pfa: float) -> str:
    """The PD and its interval for a cell of a table, with the PFA if that is not the target."""
    try:
        point = study.point_of(detector, pfa)
    except TooFewDatasets:
        return "not resolved"
    text = estimate(point.pd, point.pd_interval, ".3f")
    if detector.threshold is not None:
        return f"{text} at its own threshold, with PFA {point.pfa:.2g}"
    return f"{text}, kept by ties to PFA {point.pfa:.2g}" if point.held_back_by_ties else text
