"""Tables of risks."""

from collections.abc import Sequence

from rocopt.base.display import Record, Table
from rocopt.detectors import BayesRule, Costs, Detector
from rocopt.optimal.risks import Risk, compare_risks, minimax, risk
from rocopt.report.cells import share, span, with_interval
from rocopt.studies.study import Study

_NOTE = (
    "A detector without a threshold of its own is tuned for the least risk, on datasets "
    "other than those that score them. Excess is the paired difference from the Bayes rule. The "
    "minimax row is at its least favourable π0."
)


def risks(
    study: Study, costs: Costs, detectors: Sequence[Detector] | None = None, *, level: float = 0.95
) -> Table:
    """The risk of the Bayes rule, of each other detector, and at the minimax point."""
    rule = BayesRule(costs)
    if detectors is None:
        detectors = [d for d in study.detectors if d not in (rule, rule.scorer) and not d.is_bound]
    rows: list[list[str]] = []
    records: list[Record] = []

    def add(name: str, found: Risk, rival: Detector | None = None) -> None:
        record = {"detector": name} | with_interval("risk", found.value, found.interval)
        record |= {"pi0": found.pi0, "pfa": found.pfa, "pd": found.pd}
        record["threshold"] = found.detector.threshold
        excess = ""
        if rival is not None:
            gap = compare_risks(study, rival, rule, costs, level=level)
            record |= with_interval("excess", gap.difference, gap.interval)
            excess = f"{gap.difference:+.2g} ({span(gap.interval, '{:+.2g}'.format)})"
        records.append(record)
        cells = [f"{found.value:.4g}", span(found.interval, "{:.4g}".format)]
        rows.append([name, *cells, *map(share, (found.pi0, found.pfa, found.pd)), excess])

    add(rule.name, risk(study, rule, level=level))
    for detector in detectors:
        add(detector.name, risk(study, detector, costs, level=level), detector)
    add("minimax", minimax(study, rule, level=level))
    header = "Detector", "Risk", f"{100 * level:g}% interval", "π0", "PFA", "PD", "Excess"
    return Table(f"Risk under {costs!r}", header, rows, records, [_NOTE])
