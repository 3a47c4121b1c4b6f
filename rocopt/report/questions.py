"""Tables for a study's other questions: comparisons, fixed thresholds and evidence rates."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rocopt.base.display import Record, Table
from rocopt.detectors import Detector
from rocopt.report.cells import share, span, with_interval
from rocopt.report.points import default_pfas
from rocopt.roc import TooFewDatasets
from rocopt.studies.results import Rate
from rocopt.studies.study import Study

_QUANTITIES = {"pd": "PD", "auc": "AUC", "partial_auc": "partial AUC"}
_TIES = (
    "Both scores are tuned for the PFA, in place of any given threshold. Scores that tie at a "
    "threshold are split, so that both spend the same PFA."
)


def comparisons(
    study: Study,
    pairs: Sequence[tuple[Detector, Detector]],
    pfas: ArrayLike | None = None,
    *,
    level: float = 0.95,
) -> Table:
    """For each of the `pairs` (a, b) of detectors and each PFA, a minus b in PD and the AUCs."""
    rows: list[list[str]] = []
    records: list[Record] = []
    for a, b in pairs:
        for pfa in default_pfas(study) if pfas is None else np.ravel(pfas).tolist():
            names = {"a": a.scorer.name, "b": b.scorer.name, "target_pfa": pfa}
            lead = [f"{names['a']} minus {names['b']}", f"{pfa:g}"]
            try:
                found = study.compare(a, b, pfa, level=level)
            except TooFewDatasets as error:
                records.append(names | {"unresolved": str(error)})
                rows.append([*lead, "not resolved"])
                continue
            for key, label in _QUANTITIES.items():
                gap = getattr(found, key)
                estimate = with_interval("difference", gap.difference, gap.interval)
                records.append(names | {"quantity": key} | estimate | {"p_value": gap.p_value})
                cells = [share(gap.difference), span(gap.interval), _p_value(gap.p_value)]
                rows.append([*lead, label, *(["unknown"] if np.isnan(gap.difference) else cells)])
                lead = ["", ""]
    header = "Detectors", "PFA", "In", "Difference", f"{100 * level:g}% interval", "p-value"
    return Table("Paired differences on the same datasets", header, rows, records, [_TIES])


def fixed_rates(study: Study, detectors: Sequence[Detector], *, level: float = 0.95) -> Table:
    """The PFA and PD of detectors whose thresholds are given."""
    rows: list[list[str]] = []
    records: list[Record] = []
    notes = []
    for detector in detectors:
        try:
            rates = study.rates(detector, level=level)
        except TooFewDatasets as error:
            rows.append([detector.name, "not resolved"])
            records.append({"detector": detector.name, "unresolved": str(error)})
            notes.append(f"Not resolved for {detector.name}: {error}")
            continue
        rows.append([detector.name, _shown(rates.pfa), _shown(rates.pd)])
        records.append({"detector": detector.name} | _fields(vars(rates)))
    title = f"Detectors at their given thresholds, with {100 * level:g}% intervals"
    return Table(title, ("Detector", "PFA", "PD"), rows, records, notes)


def evidence_rates(
    study: Study, low: float = 0.1, high: float | None = None, *, level: float = 0.95
) -> Table:
    """How often the Bayes factor is strong, inconclusive or misleading under each hypothesis."""
    found = study.evidence_rates(low, high, level=level)
    rows, records = [], []
    for truth, shares in ("H0", vars(found.h0)), ("H1", vars(found.h1)):
        rows.append([truth, *map(_shown, shares.values())])
        records.append({"truth": truth, "low": found.low, "high": found.high} | _fields(shares))
    title = (
        f"Evidence rates, with {100 * level:g}% intervals: BF01 < {found.low:g} is strong for H1, "
        f"and BF01 > {found.high:g} for H0"
    )
    return Table(title, ("Truth", "Strong", "Inconclusive", "Misleading"), rows, records)


def _p_value(value: float) -> str:
    return "< 0.0001" if value < 1e-4 else f"{value:.2g}"


def _shown(rate: Rate) -> str:
    return f"{share(rate.value)} ({span(rate.interval)})"


def _fields(rates: dict[str, Rate]) -> Record:
    parts = (with_interval(name, rate.value, rate.interval) for name, rate in rates.items())
    return {key: value for part in parts for key, value in part.items()}
