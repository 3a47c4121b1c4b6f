"""The main table: every detector's operating point at every PFA, and how they rank."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rocopt.base.arguments import probability
from rocopt.base.display import Record, Table
from rocopt.detectors import Detector
from rocopt.detectors.base import check_detector
from rocopt.report.cells import share, span, with_interval
from rocopt.roc import OperatingPoint, TooFewDatasets
from rocopt.studies.study import Study

#: A row's record, and its cells after the target PFA and the detector's name.
Row = tuple[Record, list[str]]


def default_pfas(study: Study) -> list[float]:
    """0.1 and 0.01, and with `min_pfa` every third decade down to it."""
    lowest = study.settings.get("min_pfa") or 0.1
    decades = [pfa for pfa in (float(f"1e-{e}") for e in range(3, 31, 3)) if pfa > lowest]
    return sorted({0.1, 0.01, *decades, lowest}, reverse=True)


def operating_points(
    study: Study,
    pfas: ArrayLike | None = None,
    *,
    detectors: Sequence[Detector] | None = None,
    confidence: float | None = None,
    level: float = 0.95,
) -> Table:
    """Each detector's held-out PD at each PFA, its tuned parameters, and whether it ties the best.

    A detector with a threshold is measured at that, once. A PFA that a detector cannot resolve is
    marked as such, with the reason in the notes.
    """
    targets = default_pfas(study) if pfas is None else np.ravel(pfas).tolist()
    listed = study.detectors if detectors is None else list(map(check_detector, detectors))
    tunable = [detector for detector in listed if detector.threshold is None]
    groups = [
        (f"{pfa:g}", _at_pfa(study, tunable, pfa, confidence, level))
        for pfa in (probability("pfas", pfa) for pfa in targets)
    ]
    groups.append(
        ("given", [_as_given(study, d, level) for d in listed if d.threshold is not None])
    )
    rows: list[list[str]] = []
    records: list[Record] = []
    for label, group in groups:
        if rows and group:
            rows.append([])
        for i, (record, cells) in enumerate(group):
            rows.append([label if i == 0 else "", record["detector"], *cells])
            records.append(record)
    interval = f"{100 * level:g}% interval"
    header = "PFA", "Detector", "PD", interval, "PFA seen", "Rank", "Tuned to", "Also as good"
    title = "PD on datasets that did not tune the detector"
    if confidence is not None:
        title += f", with the PFA guaranteed at {100 * confidence:g}% confidence"
    return Table(title, header, rows, records, _notes(records, level))


def _at_pfa(
    study: Study, detectors: Sequence[Detector], pfa: float, confidence: float | None, level: float
) -> list[Row]:
    points: list[OperatingPoint | TooFewDatasets] = []
    for detector in detectors:
        try:
            points.append(study.operating_point(detector, pfa, confidence=confidence, level=level))
        except TooFewDatasets as error:
            points.append(error)
    pairs = list(zip(detectors, points, strict=True))
    rivals = [d for d, point in pairs if isinstance(point, OperatingPoint) and not d.is_bound]
    # The rank is at equal PFA: that of the plain thresholds, with ties split at random.
    best = max(
        rivals, key=lambda d: study.family(d).operating_point(pfa).randomised_pd, default=None
    )
    rows = []
    for detector, point in pairs:
        record: Record = {"detector": detector.name, "target_pfa": pfa}
        if isinstance(point, TooFewDatasets):
            rows.append(_unresolved(record, point))
            continue
        as_good, as_good_text = _as_good(study.members(detector), point)
        record |= _measured(point) | _rank(study, detector, best, pfa, level) | as_good
        rows.append(
            (record, [*_cells(point), record["rank"], point.detector.tuned_to, as_good_text])
        )
    return rows


def _as_given(study: Study, detector: Detector, level: float) -> Row:
    record: Record = {"detector": detector.name, "target_pfa": math.nan}
    try:
        point = study.point_of(detector, math.nan, level=level)
    except TooFewDatasets as error:
        return _unresolved(record, error)
    pfa = study.rates(detector, level=level).pfa
    record |= _measured(point) | with_interval("pfa", pfa.value, pfa.interval) | {"rank": "given"}
    return record, [*_cells(point), f"PFA {span(pfa.interval)}"]


def _unresolved(record: Record, error: TooFewDatasets) -> Row:
    return record | {"pd": None, "unresolved": str(error)}, ["not resolved"]


def _cells(point: OperatingPoint) -> list[str]:
    pd = share(point.pd) + ("*" if point.held_back_by_ties else "")
    return [pd, span(point.pd_interval), share(point.pfa)]


def _measured(point: OperatingPoint) -> Record:
    parameters = point.detector.settings()
    record = {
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
    return record | {"randomised_pd": point.randomised_pd} if point.held_back_by_ties else record


def _rank(
    study: Study, detector: Detector, best: Detector | None, pfa: float, level: float
) -> Record:
    if best is None or detector.is_bound:
        return {"rank": "bound"}
    if detector is best:
        return {"rank": "best"}
    gap = study.family(detector).compare_pd(study.family(best), pfa, level=level)
    return {
        "rank": "lower" if gap.interval[1] < 0 else "ties",
        **with_interval("gap", gap.difference, gap.interval),
        "gap_p_value": gap.p_value,
    }


def _as_good(members: Sequence[Detector], point: OperatingPoint) -> tuple[Record, str]:
    """The range of the family's parameter that a paired test cannot tell from the best."""
    if len(members) == 1 or (name := members[0].axis) is None:
        return {}, ""
    columns = point.tied_columns
    ends = [getattr(members[column], name) for column in (columns[0], columns[-1])]
    words = [f"1-{1 - end:.2g}" if 0.999 < end < 1 else f"{end:g}" for end in ends]
    text = f"{name} {' to '.join(dict.fromkeys(words))}"
    gaps = columns[-1] - columns[0] + 1 - len(columns)
    record = {"tied_parameter": name, "tied_low": ends[0], "tied_high": ends[1], "tied_gaps": gaps}
    return record, f"{text}, with gaps" if gaps else text


def _notes(records: list[Record], level: float) -> list[str]:
    notes = []
    if any("gap" in record for record in records):
        notes.append(
            f"Rank: a paired test at {100 * (1 - level):.4g}% against the highest PD at equal PFA, "
            "not adjusted for the number of detectors."
        )
    if any("chain only" in record["detector"] for record in records):
        notes.append(
            "Chain only: the paper's estimator, from the chain without importance samples."
        )
    held_back: dict[str, list[str]] = {}
    unresolved: dict[str, list[str]] = {}
    for record in records:
        if "randomised_pd" in record:
            outcome = f"{share(record['randomised_pd'])} at PFA {record['target_pfa']:g}"
            held_back.setdefault(outcome, []).append(record["detector"])
        if "unresolved" in record:
            unresolved.setdefault(record["unresolved"], []).append(record["detector"])
    if held_back:
        outcomes = "; ".join(f"{pd} for {', '.join(names)}" for pd, names in held_back.items())
        notes.append(
            "* Tied scores keep this detector under its PFA. It is ranked by the PD that it would "
            f"have with the ties split at random: {outcomes}."
        )
    return notes + [
        f"Not resolved for {'; '.join(names)}: {why}" for why, names in unresolved.items()
    ]
