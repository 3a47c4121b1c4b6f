"""The tables and figures that the commands make, by the names of their files.

To add one, give `Analysis` its keys, and register a function of the result and the analysis here.
It returns None where it does not apply.
"""

from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.figure import Figure

from rocopt import plot, report
from rocopt.cli.building import naming, stored_detector
from rocopt.cli.study_file import Analysis
from rocopt.detectors import Detector
from rocopt.report import Table
from rocopt.roc import TooFewDatasets
from rocopt.studies.study import Study
from rocopt.studies.sweep_result import Sweep

Result = Study | Sweep
PANEL = 5.6, 4.2  # inches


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


def panels(count: int) -> tuple[Figure, Sequence[Any]]:
    """A figure that needs no display, and its axes: three at most to a row."""
    columns, rows = min(count, 3), (count + 2) // 3
    figure = Figure((PANEL[0] * columns, PANEL[1] * rows), dpi=150, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def _pairs(asked: Analysis, detectors: Sequence[Detector]) -> list[tuple[Detector, Detector]]:
    return [
        (stored_detector(a, detectors), stored_detector(b, detectors)) for a, b in asked.compare
    ]


def _operating_points(result: Result, asked: Analysis) -> Table:
    return report.table(result, asked.pfas, confidence=asked.confidence, level=asked.level)


def _comparisons(study: Any, asked: Analysis) -> Table | None:
    pairs = _pairs(asked, study.detectors)
    return report.comparisons(study, pairs, asked.pfas, level=asked.level) if pairs else None


def _fixed_rates(study: Any, asked: Analysis) -> Table | None:
    detectors = [stored_detector(text, study.detectors) for text in asked.rates]
    return report.fixed_rates(study, detectors, level=asked.level) if detectors else None


def _evidence_rates(study: Any, asked: Analysis) -> Table | None:
    if not asked.evidence:
        return None
    return report.evidence_rates(study, *asked.evidence, level=asked.level)


def _required(sweep: Any, asked: Analysis) -> Table | None:
    if not asked.required_pd:
        return None
    return report.required_signal(sweep, asked.required_pd, asked.pfas, level=asked.level)


def _curves(result: Result, asked: Analysis) -> list[dict[str, Any]] | None:
    return report.curves(result, level=asked.level) if isinstance(result, Study) else None


def _roc_figure(result: Result, asked: Analysis) -> Figure | None:
    if not isinstance(result, Study):
        return None
    figure, (linear, log) = panels(2)
    plot.roc(result, log=False, level=asked.level, ax=linear)
    if legend := plot.roc(result, log=True, level=asked.level, ax=log).get_legend():
        legend.remove()
    return figure


def _surfaces_figure(result: Result, asked: Analysis) -> Figure | None:
    families = [detector for detector in result.detectors if len(detector.members()) > 1]
    if not isinstance(result, Study) or not families:
        return None
    figure, axes = panels(len(families))
    for detector, ax in zip(families, axes, strict=True):
        try:
            plot.surface(result, detector, ax=ax)
        except TooFewDatasets:
            ax.text(0.5, 0.5, f"Too few datasets for {detector.name}", ha="center")
            ax.set_axis_off()
    return figure


def _comparisons_figure(study: Any, asked: Analysis) -> Figure | None:
    if not (pairs := _pairs(asked, study.detectors)):
        return None
    baselines = list(dict.fromkeys(b for _, b in pairs))
    figure, axes = panels(len(baselines))
    for baseline, ax in zip(baselines, axes, strict=True):
        rivals = [a for a, b in pairs if b == baseline]
        plot.comparison(study, rivals, baseline, level=asked.level, ax=ax)
    return figure


def _evidence_figure(study: Any, asked: Analysis) -> Figure | None:
    if not asked.evidence:
        return None
    figure, (ax,) = panels(1)
    plot.evidence_rates(study, *asked.evidence, level=asked.level, ax=ax)
    return figure


def _sweep_figure(result: Result, asked: Analysis) -> Figure | None:
    if not isinstance(result, Sweep):
        return None
    pfas = asked.pfas or [result.pfa]
    figure, axes = panels(len(pfas))
    for pfa, ax in zip(pfas, axes, strict=True):
        plot.sweep(result, pfa=pfa, pd=asked.required_pd, level=asked.level, ax=ax)
    return figure


#: A `Table` is printed too. Plain records go only into the files.
TABLES: dict[str, Callable[[Any, Analysis], Table | list[dict[str, Any]] | None]] = {
    "operating_points": _operating_points,
    "comparisons": _comparisons,
    "rates": _fixed_rates,
    "evidence_rates": _evidence_rates,
    "required_signal": _required,
    "roc": _curves,
}
FIGURES: dict[str, Callable[[Any, Analysis], Figure | None]] = {
    "roc": _roc_figure,
    "surfaces": _surfaces_figure,
    "comparisons": _comparisons_figure,
    "evidence_rates": _evidence_figure,
    "sweep": _sweep_figure,
}
