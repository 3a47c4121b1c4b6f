"""Every table and figure that the commands publish, by the name of its files.

To add one, give `study_file.Analysis` its keys, and add an entry to `ANALYSES`. Each of an entry's
functions takes a `Subject`, and returns None where it does not apply.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from matplotlib.figure import Figure

from rocopt import plot, report
from rocopt.base.display import Record, Table, stacked
from rocopt.cli.building import naming, stored_detector
from rocopt.cli.figures import along_sweep, panels
from rocopt.cli.findings import Findings
from rocopt.cli.study_file import Analysis
from rocopt.detectors import Detector
from rocopt.plot.composite import mark_theory
from rocopt.report.exports import counts
from rocopt.report.points import default_pfas
from rocopt.roc import TooFewDatasets
from rocopt.studies.study import Study
from rocopt.studies.sweep_result import Sweep

Result = Study | Sweep


@dataclass(frozen=True)
class Subject:
    """What is published: the scores, what was `asked` of them, and what needed the model."""

    result: Result
    asked: Analysis
    findings: Findings

    @property
    def pfas(self) -> list[float]:
        """The PFAs that were asked for, or else the result's own."""
        if self.asked.pfas:
            return self.asked.pfas
        return [self.result.pfa] if isinstance(self.result, Sweep) else default_pfas(self.result)

    @cached_property
    def tables(self) -> dict[str, Table | list[Record]]:
        """The table of each analysis that has one here."""
        made = {name: entry.table(self) for name, entry in ANALYSES.items() if entry.table}
        return {name: table for name, table in made.items() if table is not None}

    def at_each_point(self, table_of: Callable[[Study], Table]) -> Table:
        """A study's table, or for a sweep, those of all its points as one."""
        if isinstance(self.result, Study):
            return table_of(self.result)
        points = zip(self.result.values.tolist(), self.result.studies, strict=True)
        return stacked(self.result.name, [(value, table_of(study)) for value, study in points])

    def records(self, name: str, **matching: object) -> list[Record]:
        """The records of one of the `tables` that have these values."""
        table = self.tables[name]
        records = table.records if isinstance(table, Table) else table
        return [record for record in records if matching.items() <= record.items()]


@dataclass(frozen=True)
class Entry:
    """What one analysis gives.

    Attributes:
        table: For results.json and NAME.csv. A `Table` is printed too, and plain records are not.
        summary: An object whose `repr` is printed.
        json: The content of NAME.json.
        figure: NAME.png.
    """

    table: Callable[[Subject], Table | list[Record] | None] | None = None
    summary: Callable[[Subject], object | None] | None = None
    json: Callable[[Subject], object | None] | None = None
    figure: Callable[[Subject], Figure | None] | None = None


def check_analysis(asked: Analysis, detectors: Sequence[Detector]) -> None:
    """Refuse, before any work, an analysis that the scores of `detectors` cannot answer."""
    with naming("analysis.compare"):
        _pairs(asked, detectors)
    with naming("analysis.rates"):
        for text in asked.rates:
            if stored_detector(text, detectors).threshold is None:
                raise ValueError(f"{text} needs a threshold, as in BayesFactor(zeta=0.1).")
    if asked.evidence:
        with naming("analysis.evidence"):
            stored_detector("BayesFactor", detectors)


def _pairs(asked: Analysis, detectors: Sequence[Detector]) -> list[tuple[Detector, Detector]]:
    return [
        (stored_detector(a, detectors), stored_detector(b, detectors)) for a, b in asked.compare
    ]


def _operating_points(subject: Subject) -> Table:
    asked = subject.asked
    return report.table(subject.result, asked.pfas, confidence=asked.confidence, level=asked.level)


def _comparisons(subject: Subject) -> Table | None:
    def table_of(study: Study) -> Table:
        pairs = _pairs(subject.asked, study.detectors)
        return report.comparisons(study, pairs, subject.pfas, level=subject.asked.level)

    return subject.at_each_point(table_of) if subject.asked.compare else None


def _comparisons_figure(subject: Subject) -> Figure | None:
    """One panel per baseline, against the PFA. For a sweep, one per PFA, against its values."""
    result = subject.result
    if not (pairs := _pairs(subject.asked, result.detectors)):
        return None
    if isinstance(result, Study):
        baselines = list(dict.fromkeys(b for _, b in pairs))
        figure, axes = panels(len(baselines))
        for baseline, ax in zip(baselines, axes, strict=True):
            rivals = [a for a, b in pairs if b == baseline]
            plot.comparison(result, rivals, baseline, level=subject.asked.level, ax=ax)
        return figure
    figure, axes = panels(len(subject.pfas))
    for pfa, ax in zip(subject.pfas, axes, strict=True):
        lines = {}
        for a, b in ((a.scorer.name, b.scorer.name) for a, b in pairs):
            records = subject.records("comparisons", a=a, b=b, target_pfa=pfa, quantity="pd")
            lines[f"{a} minus {b}"] = records, "difference"
        along_sweep(ax, result, lines, f"Difference in PD at PFA {pfa:g}")
    return figure


def _fixed_rates(subject: Subject) -> Table | None:
    def table_of(study: Study) -> Table:
        detectors = [stored_detector(text, study.detectors) for text in subject.asked.rates]
        return report.fixed_rates(study, detectors, level=subject.asked.level)

    return subject.at_each_point(table_of) if subject.asked.rates else None


def _evidence_rates(subject: Subject) -> Table | None:
    if (bounds := subject.asked.evidence_bounds) is None:
        return None
    level = subject.asked.level
    return subject.at_each_point(lambda study: report.evidence_rates(study, *bounds, level=level))


def _evidence_figure(subject: Subject) -> Figure | None:
    """Bars for a study. For a sweep, one panel per hypothesis, against its values."""
    if (bounds := subject.asked.evidence_bounds) is None:
        return None
    if isinstance(subject.result, Study):
        figure, (ax,) = panels(1)
        plot.evidence_rates(subject.result, *bounds, level=subject.asked.level, ax=ax)
        return figure
    figure, axes = panels(2)
    for truth, ax in zip(("H0", "H1"), axes, strict=True):
        records = subject.records("evidence_rates", truth=truth)
        lines = {kind: (records, kind) for kind in ("strong", "inconclusive", "misleading")}
        along_sweep(ax, subject.result, lines, f"Share of datasets under {truth}")
    return figure


def _required_signal(subject: Subject) -> Table | None:
    sweep, asked = subject.result, subject.asked
    if not isinstance(sweep, Sweep) or not asked.required_pd:
        return None
    return report.required_signal(sweep, asked.required_pd, asked.pfas, level=asked.level)


def _roc_records(subject: Subject) -> list[Record] | None:
    study = subject.result
    return report.curves(study, level=subject.asked.level) if isinstance(study, Study) else None


def _roc_figure(subject: Subject) -> Figure | None:
    study, level = subject.result, subject.asked.level
    if not isinstance(study, Study):
        return None
    figure, (linear, log) = panels(2)
    plot.roc(study, log=False, level=level, ax=linear)
    if legend := plot.roc(study, log=True, level=level, ax=log).get_legend():
        legend.remove()
    return figure


def _surfaces_figure(subject: Subject) -> Figure | None:
    study = subject.result
    families = [detector for detector in study.detectors if len(detector.members()) > 1]
    if not isinstance(study, Study) or not families:
        return None
    figure, axes = panels(len(families))
    for detector, ax in zip(families, axes, strict=True):
        try:
            plot.surface(study, detector, ax=ax)
        except TooFewDatasets:
            ax.text(0.5, 0.5, f"Too few datasets for {detector.name}", ha="center")
            ax.set_axis_off()
    return figure


def _sweep_figure(subject: Subject) -> Figure | None:
    sweep, asked = subject.result, subject.asked
    if not isinstance(sweep, Sweep):
        return None
    figure, axes = panels(len(subject.pfas))
    for pfa, ax in zip(subject.pfas, axes, strict=True):
        plot.sweep(sweep, pfa=pfa, pd=asked.required_pd, level=asked.level, ax=ax)
    return figure


def _theory_figure(subject: Subject) -> Figure | None:
    if (theory := subject.findings.theory) is None:
        return None
    figure, (ax,) = panels(1)
    if isinstance(subject.result, Sweep):
        plot.sweep(subject.result, pfa=theory.pfa, level=subject.asked.level, ax=ax)
    else:
        plot.roc(subject.result, log=True, level=subject.asked.level, ax=ax)
    mark_theory(theory.x, theory.pds, ax)
    return figure


def _risks(subject: Subject) -> Table | None:
    if (risks := subject.findings.risks) is None:
        return None
    if risks.datasets == counts(subject.result):
        return risks.table
    note = "These risks are from an earlier run, of {:,} H0 and {:,} H1 datasets."
    return replace(risks.table, notes=[*risks.table.notes, note.format(*risks.datasets)])


def _risks_json(subject: Subject) -> list[Record] | None:
    return None if subject.findings.risks is None else subject.records("risks")


def _risks_figure(subject: Subject) -> Figure | None:
    if (risks := subject.findings.risks) is None:
        return None
    figure, (ax,) = panels(1)
    risks.curves.draw(ax)
    return figure


def _least_favourable_json(subject: Subject) -> Record | None:
    if (found := subject.findings.least_favourable) is None:
        return None
    content = {name: value for name, value in vars(found).items() if name != "detector"}
    return content | {"worst_pd": found.worst_pd, "gap": found.gap}


def _least_favourable_figure(subject: Subject) -> Figure | None:
    if (found := subject.findings.least_favourable) is None:
        return None
    with_grids = [h for h, grid in enumerate((found.null_signals, found.signals)) if grid]
    figure, axes = panels(len(with_grids))
    for hypothesis, ax in zip(with_grids, axes, strict=True):
        plot.least_favourable(found, hypothesis, ax=ax)
    return figure


def _envelope_json(subject: Subject) -> Record | None:
    if (found := subject.findings.power_envelope) is None:
        return None
    content = {name: value for name, value in vars(found).items() if name != "tests"}
    return content | {"envelope": found.envelope, "ump": found.ump, "conflict": found.conflict}


def _envelope_figure(subject: Subject) -> Figure | None:
    if (found := subject.findings.power_envelope) is None:
        return None
    figure, (ax,) = panels(1)
    plot.power_envelope(found, ax=ax)
    return figure


ANALYSES = {
    "operating_points": Entry(table=_operating_points),
    "roc": Entry(table=_roc_records, figure=_roc_figure),
    "surfaces": Entry(figure=_surfaces_figure),
    "sweep": Entry(figure=_sweep_figure),
    "comparisons": Entry(table=_comparisons, figure=_comparisons_figure),
    "rates": Entry(table=_fixed_rates),
    "evidence_rates": Entry(table=_evidence_rates, figure=_evidence_figure),
    "required_signal": Entry(table=_required_signal),
    "theory": Entry(figure=_theory_figure),
    "risks": Entry(table=_risks, json=_risks_json, figure=_risks_figure),
    "least_favourable": Entry(
        summary=lambda subject: subject.findings.least_favourable,
        json=_least_favourable_json,
        figure=_least_favourable_figure,
    ),
    "power_envelope": Entry(
        summary=lambda subject: subject.findings.power_envelope,
        json=_envelope_json,
        figure=_envelope_figure,
    ),
}
