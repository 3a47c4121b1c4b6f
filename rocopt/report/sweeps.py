"""Tables of a sweep."""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from rocopt.base.arguments import probability
from rocopt.base.display import Record, Table
from rocopt.report.cells import span, with_interval
from rocopt.report.points import operating_points
from rocopt.roc import TooFewDatasets
from rocopt.studies.sweep_result import Sweep


def sweep_points(sweep: Sweep, pfas: Any = None, **options: Any) -> Table:
    """The operating points at each of the sweep's values."""
    options["detectors"] = options.get("detectors") or sweep.detectors
    rows: list[list[str]] = []
    records: list[Record] = []
    notes: list[str] = []
    for value, study in zip(sweep.values.tolist(), sweep.studies, strict=True):
        table = operating_points(study, sweep.pfa if pfas is None else pfas, **options)
        rows += [[]] * bool(rows)
        rows += [
            ["" if i else f"{value:g}", *row] for i, row in enumerate(filter(None, table.rows))
        ]
        records += [{"value": value} | record for record in table.records]
        notes += [note for note in table.notes if note not in notes]
    header = sweep.name, *table.header
    return replace(table, header=header, rows=rows, records=records, notes=notes)


def required_signal(
    sweep: Sweep, pds: Any = 0.9, pfas: Any = None, *, level: float = 0.95
) -> Table:
    """The sweep's value at which each detector reaches each of `pds`."""
    pds = [probability("pds", pd) for pd in np.ravel(pds).tolist()]
    pfas = [probability("pfas", p) for p in np.ravel(sweep.pfa if pfas is None else pfas).tolist()]
    level = probability("level", level)
    rows, records = [], []
    for pfa, pd, detector in itertools.product(pfas, pds, sweep.detectors):
        record: Record = {"detector": detector.name, "target_pfa": pfa, "target_pd": pd}
        try:
            found = sweep.required_signal(detector, pd, pfa, level=level)
            record |= with_interval("required", found.value, found.interval)
            cells = [_number(found.value), span(found.interval, _number)]
        except ValueError as error:
            record |= {"required": None, "unresolved": str(error)}
            cells = ["not resolved" if isinstance(error, TooFewDatasets) else "outside the sweep"]
        rows.append([f"{pfa:g}", f"{pd:g}", detector.name, *cells])
        records.append(record)
    header = "PFA", "PD", "Detector", sweep.name, f"{100 * level:g}% interval"
    return Table(f"The {sweep.name} needed", header, rows, records)


def _number(value: float) -> str:
    return f"{value:.4g}" if math.isfinite(value) else "past the sweep"
