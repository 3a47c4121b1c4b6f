"""A finished study, and the questions that it answers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from rocopt.base.arguments import evidence_bounds, positive, probability
from rocopt.base.display import estimate, html_table
from rocopt.detectors import PLR, BayesFactor, Detector
from rocopt.detectors.base import Calibration, check_detector, plan_for
from rocopt.inference.options import offered_plan
from rocopt.inference.status import Status
from rocopt.roc import Comparison, Family, OperatingPoint, Roc, TooFewDatasets, rate_interval
from rocopt.runs.collect import Task
from rocopt.studies.design import Design, Records, same_score
from rocopt.studies.diagnostics import Diagnostics
from rocopt.studies.replay import Part, Replay, end_to_end, replay
from rocopt.studies.results import DetectorSurface, EvidenceRates, EvidenceShares, Rate, Rates

_CALIBRATION_POINTS = 2000


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The scores of simulated datasets under H0 and H1.

    A method's `detector` may leave parameters open, and they are then optimised. If its scores
    were not stored they are computed again from the seeds, which needs the model.

    Attributes:
        settings: How the study was run, as plain values.
        detectors: The detectors whose scores are stored.
        h0: One array a quantity, with a row a dataset: "status", "attempts", "ess", "rhat",
            "divergences", "evidence_error", and "weight" in a study with `min_pfa`.
        h1: The same under H1.
        grids: The members behind the columns of saved scores, as their release chose them.
        parts: The seeds and indices of the rows, in a study that was loaded or merged.
        planned: The datasets that a saved study will have when it is finished.
    """

    settings: Mapping[str, Any]
    detectors: tuple[Detector, ...]
    h0: Records
    h1: Records
    design: Design | None = None
    grids: Mapping[Detector, tuple[Detector, ...]] = field(default_factory=dict)
    parts: tuple[Part, ...] = ()
    fingerprint: Any = None
    planned: tuple[int, int] | None = None
    _families: list[tuple[Detector, Family]] = field(default_factory=list, init=False)
    _extras: list["Study"] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        for array in (*self.h0.values(), *self.h1.values()):
            array.flags.writeable = False

    @property
    def datasets(self) -> tuple[int, int]:
        """The number of datasets under H0 and under H1."""
        return len(self.h0["status"]), len(self.h1["status"])

    @property
    def origins(self) -> tuple[Part, ...]:
        """The seeds and indices of the rows."""
        if self.parts or self.design is None:
            return self.parts
        h0, h1 = map(np.arange, self.datasets)
        return (Part(self.design.seed, self.design.width, (h0, h1)),)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Failures, effective sizes, R-hat and the evidence's error, over all datasets."""
        fixed = [isinstance(d, PLR) and d.log_zeta0 is not None for d in self.detectors]
        return Diagnostics.of(self.h0, self.h1, [f"scores_{i}" for i in np.flatnonzero(fixed)])

    def members(self, detector: Detector) -> tuple[Detector, ...]:
        """The detector behind each column of `scores(detector)`."""
        scorer = check_detector(detector).scorer
        members = scorer.members()
        return self.grids.get(scorer, members) if len(members) > 1 else members

    def replay(self, hypothesis: int, index: int) -> Replay:
        """Dataset `index` under H0 or H1, simulated again, with its whole chain."""
        if self.design is None:
            raise ValueError("A replay needs the model: use rocopt.load(folder, model=model).")
        return replay(self.design, self.origins, hypothesis, index)

    def scores(self, detector: Detector) -> tuple[np.ndarray, np.ndarray]:
        """The scores under H0 and H1: vectors, or for `PLR()` and `FBF()` a column a member.

        A failed dataset's score is NaN.
        """
        *matrices, failed = self._columns(detector)
        h0, h1 = (
            np.where(bad[:, None], np.nan, scores) if bad.any() else scores
            for scores, bad in zip(matrices, failed, strict=True)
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

        Its true PFA is at most `pfa` on average, or with probability `confidence`. A threshold
        that `detector` already has is replaced: `rates` measures a detector as it stands.
        """
        family = self.family(detector)
        point = family.operating_point(pfa, confidence=confidence, level=level)
        members = self.members(detector)
        scorer = members[point.column] if len(members) > 1 else detector.scorer
        null = self._columns(detector)[0][family.calibration_rows, point.column].astype(float)
        null = np.unique(null[~np.isnan(null)])[::-1]
        # Every one of the largest scores is kept, since they decide the small p-values.
        ranks = np.geomspace(1, max(len(null), 1), _CALIBRATION_POINTS).round().astype(int) - 1
        grid = np.unique(np.append(null[ranks[ranks < len(null)]], point.threshold))
        tails = family.p_value(np.nextafter(np.append(-np.inf, grid), np.inf), point.column)
        calibration = Calibration(
            scorer,
            point.threshold,
            point.target_pfa,
            grid,
            np.asarray(tails),
            self.settings["draws"],
            self.settings["model"],
        )
        return replace(point, detector=scorer.calibrated(calibration))

    def roc(self, detector: Detector, pfas: Any = None, *, level: float = 0.95) -> Roc:
        """Held-out PD against PFA, with a pointwise band."""
        return self.family(detector).roc(pfas, level=level)

    def surface(self, detector: Detector, thresholds: Any = None) -> DetectorSurface:
        """PFA and PD over (ζ0, p0) for `PLR()`, or over (b, ζ) for `FBF()`."""
        rates, members = self.family(detector).surface(thresholds), self.members(detector)
        parameter = [getattr(m, "p0", getattr(m, "b", None)) for m in members]
        unit = [getattr(m.at(1.0), "log_zeta", -1.0) for m in members]
        log_zeta = np.outer(unit, rates.thresholds)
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
        return Rates(*self._shares(detector, lambda score: score > threshold, level))

    def evidence_rates(
        self, low: float = 0.1, high: float | None = None, *, level: float = 0.95
    ) -> EvidenceRates:
        """How often BF01 falls below `low`, above `high` (by default 1/`low`), or between."""
        low, high = evidence_bounds(low, 1 / positive("low", low) if high is None else high)
        upper, lower = -math.log(low), -math.log(high)
        tests = lambda s: s < lower, lambda s: (s >= lower) & (s <= upper), lambda s: s > upper
        h0, h1 = zip(*(self._shares(BayesFactor(), test, level) for test in tests), strict=True)
        return EvidenceRates(low, high, EvidenceShares(*h0), EvidenceShares(*h1[::-1]))

    def family(self, detector: Detector) -> Family:
        """The detector's score matrices, for the statistics of `rocopt.roc`."""
        scorer = check_detector(detector).scorer
        for known, family in self._families:
            if same_score(known, scorer):
                return family
        h0, h1, failed = self._columns(scorer)
        family = Family(
            h0, h1, h0_weights=self.h0.get("weight"), h0_failed=failed[0], h1_failed=failed[1]
        )
        self._families.append((scorer, family))
        return family

    def _shares(
        self, detector: Detector, test: Callable[[np.ndarray], np.ndarray], level: float
    ) -> list[Rate]:
        """The share of datasets whose score passes `test`, under H0 and under H1."""
        level, shares = probability("level", level), []
        for side, scores in zip((self.h0, self.h1), self.scores(detector), strict=True):
            passed = test(scores.astype(float))
            (value, low, _), (_, _, high) = (
                _share(mask, side.get("weight"), level)
                for mask in (passed, passed | np.isnan(scores))
            )
            shares.append(Rate(value, (low, high)))
        return shares

    def _columns(self, detector: Detector) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """The two score matrices, and the masks of failed datasets."""
        scorer = check_detector(detector).scorer
        wanted = self.members(scorer)
        for study in self, *self._extras:
            for i, stored in enumerate(study.detectors):
                members = study.members(stored)
                for first in range(len(members) - len(wanted) + 1):
                    if all(map(same_score, members[first:], wanted)):
                        span, sides = slice(first, first + len(wanted)), (study.h0, study.h1)
                        h0, h1 = (side[f"scores_{i}"][:, span] for side in sides)
                        return h0, h1, [side["status"] != Status.OK for side in sides]
        self._extras.append(self._recompute(scorer))
        return self._columns(scorer)

    def _recompute(self, scorer: Detector) -> "Study":
        if self.design is None:
            raise ValueError(
                f"The scores of {scorer!r} were not stored, and this study has no model to compute "
                f"them with. It has {', '.join(map(repr, self.detectors))}. For others, use "
                "rocopt.load(folder, model=model)."
            )
        model, plan = self.design.model, self.design.plan
        offer = offered_plan(model, plan.draws or 1000, plan.sampler, plan.evaluations or None)
        design = replace(self.design, detectors=(scorer,), plan=plan_for(model, [scorer], offer))
        h0, h1 = zip(*(part.records(design) for part in self.origins), strict=True)
        return Study(self.settings, design.detectors, end_to_end(h0), end_to_end(h1))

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
        rows = [(d.scorer.name, *(pd_text(self, d, pfa) for pfa in pfas)) for d in self.detectors]
        return html_table(title, header, rows, str(self.diagnostics).splitlines())


def pd_text(study: Study, detector: Detector, pfa: float) -> str:
    """The held-out PD and its interval, for a cell of a table."""
    try:
        point = study.family(detector).operating_point(pfa)
    except TooFewDatasets:
        return "not resolved"
    return estimate(point.pd, point.pd_interval, ".3f")


def tasks_of(design: Design, counts: tuple[int, int]) -> dict[str, Task]:
    """The work of a study, under "h0" and "h1"."""
    columns = [(d, len(d.members())) for d in design.detectors]
    size = 20 + sum(n * (4 if isinstance(d, PLR) and n > 1 else 8) for d, n in columns)
    return {
        f"h{h}": Task(partial(design.records, h), counts[h], design.width, size) for h in (0, 1)
    }


def _share(
    mask: np.ndarray, weights: np.ndarray | None, level: float
) -> tuple[float, float, float]:
    """A probability and its interval. Weighted events count as their effective number."""
    count, total = int(mask.sum()), len(mask)
    if weights is None or not count:
        scale = 1.0 if weights is None else float(weights.max())
        low, high = rate_interval(count, total, level)
        return count / total, low, min(high * scale, 1.0)
    value = float(weights[mask].sum()) / total
    events = max(round(weights[mask].sum() ** 2 / (weights[mask] ** 2).sum()), 1)
    low, high = np.array(rate_interval(events, total, level)) * value * total / events
    return min(value, 1.0), min(float(low), 1.0), min(float(high), 1.0)
