"""The main table: every detector's operating point at every PFA, and how they rank."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rocopt.base.arguments import probability
from rocopt.base.display import Record, Table
from rocopt.detectors import Clairvoyant, Detector, Statistic
from rocopt.report.cells import share, span, with_interval
from rocopt.roc import OperatingPoint, TooFewDatasets
from rocopt.studies.study import Study


def default_pfas(study: Study) -> list[float]:
    """0.1 and 0.01, and with `min_pfa` every third decade down to it."""
    lowest = study.settings.get("min_pfa") or 0.1
    decades = [pfa for pfa in (float(f"1e-{e}") for e in range(3, 31, 3)) if pfa > lowest]
    return sorted({0.1, 0.01, *decades, lowest}, reverse=True)


def operating_points(
    study: Study,
    pfas: Any = None,
    *,
    detectors: Sequence[Detector] | None = None,
    confidence: float | None = None,
    level: float = 0.95,
) -> Table:
    """Each detector's held-out PD at each PFA, its tuned parameters, and whether it ties the best.

    A PFA that a detector cannot resolve is marked as such, with the reason in the notes.
    """
    targets = default_pfas(study) if pfas is None else np.ravel(pfas).tolist()
    detectors = study.detectors if detectors is None else detectors
    rows: list[list[str]] = []
    records: list[Record] = []
    for pfa in (probability("pfas", pfa) for pfa in targets):
        group = _at_pfa(study, detectors, pfa, confidence, level)
        rows += [[]] * bool(rows)
        for i, (record, cells) in enumerate(group):
            rows.append(["" if i else f"{pfa:g}", record["detector"], *cells])
            records.append(record)
    interval = f"{100 * level:g}% interval"
    header = "PFA", "Detector", "PD", interval, "Rank", "Tuned to", "Also as good"
    title = "PD on datasets that did not tune the detector"
    if confidence is not None:
        title += f", with the PFA guaranteed at {100 * confidence:g}% confidence"
    return Table(title, header, rows, records, _notes(records, level) + _short(study, records))


def _at_pfa(
    study: Study, detectors: Sequence[Detector], pfa: float, confidence: float | None, level: float
) -> list[tuple[Record, list[str]]]:
    points: list[OperatingPoint | TooFewDatasets] = []
    for detector in detectors:
        try:
            points.append(study.operating_point(detector, pfa, confidence=confidence, level=level))
        except TooFewDatasets as error:
            points.append(error)
    rivals = [
        detector
        for detector, point in zip(detectors, points, strict=True)
        if isinstance(point, OperatingPoint) and not isinstance(detector, Clairvoyant)
    ]
    # Guaranteed thresholds use unequal shares of the datasets, so the plain ones decide the rank.
    best = max(rivals, key=lambda d: study.family(d).operating_point(pfa).pd, default=None)
    group = []
    for detector, point in zip(detectors, points, strict=True):
        record: Record = {"detector": detector.scorer.name, "target_pfa": pfa}
        if isinstance(point, TooFewDatasets):
            group.append((record | {"pd": None, "unresolved": str(point)}, ["not resolved"]))
            continue
        tied, tied_text = _tied(study.members(detector), point)
        record |= _point(point) | _rank(study, detector, best, pfa, level) | tied
        cells = [share(point.pd), span(point.pd_interval), record["rank"], _tuned(point), tied_text]
        group.append((record, cells))
    return group


def _point(point: OperatingPoint) -> Record:
    parameters = point.detector.settings()
    return {
        **with_interval("pd", point.pd, point.pd_interval),
        "pfa": point.pfa,
        "pd_if_failures_detect": point.pd_bounds[1],
        "pfa_if_failures_detect": point.pfa_bounds[1],
        "level": point.level,
        "confidence": point.confidence,
        "threshold": point.threshold,
        "tuned": repr(point.detector),
        **{k: parameters[k] for k in ("log_zeta0", "p0", "b", "log_zeta") if k in parameters},
    }


def _rank(
    study: Study, detector: Detector, best: Detector | None, pfa: float, level: float
) -> Record:
    if best is None or isinstance(detector, Clairvoyant):
        return {"rank": "bound"}
    if detector is best:
        return {"rank": "best"}
    gap = study.family(detector).compare_pd(study.family(best), pfa, level=level)
    return {
        "rank": "lower" if gap.interval[1] < 0 else "ties",
        **with_interval("gap", gap.difference, gap.interval),
        "gap_p_value": gap.p_value,
    }


def _tuned(point: OperatingPoint) -> str:
    if isinstance(point.detector, Statistic):
        return f"score > {point.threshold:.4g}"
    return point.detector.name.partition("(")[2].rpartition(")")[0]


def _tied(members: Sequence[Detector], point: OperatingPoint) -> tuple[Record, str]:
    """The range of p0 or b that a paired test cannot tell from the best."""
    if len(members) == 1:
        return {}, ""
    name, columns = "p0" if hasattr(members[0], "p0") else "b", point.tied_columns
    ends = [getattr(members[column], name) for column in (columns[0], columns[-1])]
    words = [f"1-{1 - end:.2g}" if 0.999 < end < 1 else f"{end:g}" for end in ends]
    text = f"{name} {' to '.join(dict.fromkeys(words))}"
    gaps = columns[-1] - columns[0] + 1 - len(columns)
    record = {"tied_parameter": name, "tied_low": ends[0], "tied_high": ends[1], "tied_gaps": gaps}
    return record, text + ", with gaps" * bool(gaps)


def _short(study: Study, records: list[Record]) -> list[str]:
    """A note on thresholds that tied scores keep well under the target PFA."""
    short = [
        f"{r['detector']} {r['pfa']:.2g} of {r['target_pfa']:g}"
        for r in records
        if r["pd"] is not None and r["confidence"] is None and "weight" not in study.h0
        if r["pfa"] < 0.9 * r["target_pfa"] - 3 / study.datasets[0]
    ]
    note = f"Tied scores leave these with less PFA than the target: {'; '.join(short)}."
    return [note] if short else []


def _notes(records: list[Record], level: float) -> list[str]:
    notes = []
    if any("gap" in record for record in records):
        notes.append(
            f"Rank: a paired test at {100 * (1 - level):.4g}% against the highest PD, "
            "not adjusted for the number of detectors."
        )
    if any("chain only" in record["detector"] for record in records):
        notes.append(
            "Chain only: the paper's estimator, from the chain without importance samples."
        )
    reasons: dict[str, list[str]] = {}
    for record in records:
        if "unresolved" in record:
            reasons.setdefault(record["unresolved"], []).append(record["detector"])
    return notes + [f"Not resolved for {'; '.join(names)}: {why}" for why, names in reasons.items()]
