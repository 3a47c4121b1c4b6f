"""How far a study's scores can be trusted, summed up over its datasets."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rocopt.detectors import Detector
from rocopt.inference.status import FailedDatasets, Status, explain
from rocopt.runs.store import Arrays
from rocopt.studies.results import Rate


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics:
    """Counts under (H0, H1), and extremes over the datasets that did not fail.

    A figure is None if the study had no need of the chains or the evidence behind it.

    Attributes:
        datasets: How many there are.
        failed: Datasets that failed for any detector.
        failed_by_detector: The same for each detector that has any, by its name.
        rerun: Datasets that needed more than one attempt.
        saturated: Datasets whose PLR at a fixed ζ0 came out as exactly 1. They tie.
        divergences: Divergent NUTS transitions, in all.
        median_ess: The median effective sample size of the chains of log LR.
        min_ess: The least.
        max_rhat: The largest split R-hat.
        rms_evidence_error: The root mean square of the standard errors of log BF.
        max_evidence_error: The largest of them.
        missed_mass: The mean share of the evidence that the engine misses, with its interval,
            as a pilot measured it. It is None for a model that comes with rocopt, with an improper
            prior or `truth=`, and for SMC.
        explanation: Which datasets failed, and why.
    """

    datasets: tuple[int, int]
    failed: tuple[int, int]
    failed_by_detector: dict[str, tuple[int, int]]
    rerun: tuple[int, int]
    saturated: tuple[int, int]
    divergences: int | None
    median_ess: float | None
    min_ess: float | None
    max_rhat: float | None
    rms_evidence_error: float | None
    max_evidence_error: float | None
    missed_mass: Rate | None
    explanation: str

    @staticmethod
    def of(
        h0: Arrays, h1: Arrays, scorers: Sequence[Detector], settings: Mapping[str, Any]
    ) -> "Diagnostics":
        saturating = [f"scores_{i}" for i, scorer in enumerate(scorers) if scorer.saturates]
        failures = np.stack([(side["statuses"] != Status.OK).sum(0) for side in (h0, h1)], 1)

        def count(test: Callable[[Arrays], Any]) -> tuple[int, int]:
            return int(np.sum(test(h0))), int(np.sum(test(h1)))

        def over(key: str, statistic: Callable[[np.ndarray], Any]) -> float | None:
            if key not in h0:
                return None
            values = np.concatenate([side[key][side["status"] == Status.OK] for side in (h0, h1)])
            return float(statistic(values)) if len(values) else None

        reasons = [(h, explain(side["status"])) for h, side in enumerate((h0, h1))]
        divergences = over("divergences", np.sum)
        missed = settings.get("missed_mass")
        return Diagnostics(
            datasets=(len(h0["status"]), len(h1["status"])),
            failed=count(lambda side: side["status"] != Status.OK),
            failed_by_detector={
                scorer.name: (under0, under1)
                for scorer, (under0, under1) in zip(scorers, failures.tolist(), strict=True)
                if under0 or under1
            },
            rerun=count(lambda side: side["attempts"] > 1),
            saturated=count(lambda side: np.any([side[key] == np.inf for key in saturating], 0)),
            divergences=None if divergences is None else int(divergences),
            median_ess=over("ess", np.median),
            min_ess=over("ess", np.min),
            max_rhat=over("rhat", np.max),
            rms_evidence_error=over("evidence_error", lambda x: np.sqrt(np.mean(x**2))),
            max_evidence_error=over("evidence_error", np.max),
            missed_mass=None if missed is None else Rate(missed[0], (missed[1], missed[2])),
            explanation=" ".join(f"Under H{h}: {text}" for h, text in reasons if text),
        )

    def warn(self) -> None:
        """Tell the caller of a public function if any dataset failed."""
        if any(self.failed):
            warnings.warn(f"{self._failures} {self.explanation}", FailedDatasets, stacklevel=3)

    @property
    def _failures(self) -> str:
        counts = [f"{sum(pair):,} for {name}" for name, pair in self.failed_by_detector.items()]
        detail = f" ({', '.join(counts)})" if counts else ""
        return (
            f"{sum(self.failed):,} of {sum(self.datasets):,} datasets failed{detail}; "
            f"{sum(self.rerun):,} needed a rerun."
        )

    def __repr__(self) -> str:
        lines = [f"{self._failures} {self.explanation}".strip()]
        if self.median_ess is not None:
            lines.append(
                f"Chains: effective size {self.median_ess:,.0f} (median) and {self.min_ess:,.0f} "
                f"(least); largest split R-hat {self.max_rhat:.3f}; "
                f"{self.divergences:,} divergences."
            )
        if self.rms_evidence_error is not None:
            lines.append(
                f"Standard error of log BF: {self.rms_evidence_error:.2g} (rms) and "
                f"{self.max_evidence_error:.2g} (largest)."
            )
        if self.missed_mass is not None:
            value, (low, high) = self.missed_mass.value, self.missed_mass.interval
            lines.append(f"Missed mass, by the audit: {value:.1%} ({low:.1%} to {high:.1%}).")
        if any(self.saturated):
            lines.append(
                f"The PLR saturates at 1 in {self.saturated[0]:,} H0 and {self.saturated[1]:,} H1 "
                "datasets. Those under H0 set the lowest PFA that it can reach."
            )
        return "\n".join(lines)
