"""Tables of a sweep."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rocopt.base.arguments import probability
from rocopt.base.display import Record, Table, stacked
from rocopt.detectors.base import check_detector
from rocopt.report.cells import span, with_interval
from rocopt.report.points import operating_points
from rocopt.roc import TooFewDatasets
from rocopt.studies.sweep_result import Sweep


def sweep_points(sweep: Sweep, pfas: ArrayLike | None = None, **options: Any) -> Table:
    """The operating points at each of the sweep's values."""
    listed, tables = options.pop("detectors", None) or sweep.detectors, []
    for value, study in zip(sweep.values.tolist(), sweep.studies, strict=True):
        options["detectors"] = [sweep.at_point(check_detector(d), study) for d in listed]
        tables.append(
            (value, operating_points(study, sweep.pfa if pfas is None else pfas, **options))
        )
    return stacked(sweep.name, tables)


def required_signal(
    sweep: Sweep, pds: ArrayLike = 0.9, pfas: ArrayLike | None = None, *, level: float = 0.95
) -> Table:
    """The sweep's value at which each detector reaches each of `pds`, at each of `pfas`.

    A detector that has a threshold keeps it, and so has one row for each PD.
    """
    powers = [probability("pds", pd) for pd in np.ravel(pds).tolist()]
    targets = [
        probability("pfas", p) for p in np.ravel(sweep.pfa if pfas is None else pfas).tolist()
    ]
    level = probability("level", level)
    rows, records = [], []
    for pfa, pd, detector in itertools.product([*targets, math.nan], powers, sweep.detectors):
        if math.isnan(pfa) != (detector.threshold is not None):
            continue
        record: Record = {"detector": detector.name, "target_pfa": pfa, "target_pd": pd}
        try:
            found = sweep.required_signal(detector, pd, pfa, level=level)
            record |= with_interval("required", found.value, found.interval)
            cells = [_number(found.value), span(found.interval, _number)]
        except ValueError as error:
            record |= {"required": None, "unresolved": str(error)}
            cells = ["not resolved" if isinstance(error, TooFewDatasets) else "outside the sweep"]
        rows.append(["given" if math.isnan(pfa) else f"{pfa:g}", f"{pd:g}", detector.name, *cells])
        records.append(record)
    header = "PFA", "PD", "Detector", sweep.name, f"{100 * level:g}% interval"
    return Table(f"The {sweep.name} needed", header, rows, records)


def _number(value: float) -> str:
    return f"{value:.4g}" if math.isfinite(value) else "past the sweep"
