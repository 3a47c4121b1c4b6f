"""Results as JSON, CSV and xarray."""

import csv
import io
from collections.abc import Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from rocopt.base.display import Record, Table
from rocopt.base.files import FilePath, as_json, plain, write_file, write_json
from rocopt.report.points import operating_points
from rocopt.report.sweeps import sweep_points
from rocopt.roc import TooFewDatasets
from rocopt.studies.study import Study
from rocopt.studies.sweep_result import Sweep

if TYPE_CHECKING:
    import xarray


def table(result: Study | Sweep, pfas: ArrayLike | None = None, **options: Any) -> Table:
    """Each detector's PD at each PFA, its tuned parameters, and whether it ties with the best.

    The `options` are `detectors`, `confidence` and `level`.
    """
    if isinstance(result, Sweep):
        return sweep_points(result, pfas, **options)
    if not isinstance(result, Study):
        raise TypeError(f"result must be a study or a sweep, got {type(result).__name__}.")
    return operating_points(result, pfas, **options)


def counts(result: Study | Sweep) -> tuple[int, int]:
    """The datasets under H0 and H1. For a sweep, those of the point that has fewest."""
    return result.datasets if isinstance(result, Study) else min(map(counts, result.studies))


def curves(study: Study, *, level: float = 0.95) -> list[Record]:
    """Every detector's ROC and band: a record per point, or one that says why it has none."""
    records: list[Record] = []
    for scorer in study.scorers:
        try:
            roc = study.roc(scorer, level=level)
        except TooFewDatasets as error:
            records.append(
                {"detector": scorer.name, "pfa": None, "pd": None, "unresolved": str(error)}
            )
            continue
        for pfa, pd, low, high in zip(roc.pfa, roc.pd, roc.low, roc.high, strict=True):
            point = {"pfa": pfa, "pd": pd, "pd_low": low, "pd_high": high}
            records.append({"detector": scorer.name} | point)
    return records


def to_json(
    result: Study | Sweep,
    path: FilePath,
    tables: Mapping[str, Table | list[Record]] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write settings, diagnostics and `tables` by name: by default, the main table and the ROC.

    The file is strict JSON. NaN is null, and infinities are the strings "inf" and "-inf".
    """
    if tables is None:
        tables = {"operating_points": table(result)}
        if isinstance(result, Study):
            tables = {**tables, "roc": curves(result)}
    records = {name: getattr(part, "records", part) for name, part in tables.items()}
    content = {"rocopt": version("rocopt"), **_description(result), **records}
    write_json(path, content, overwrite)


def to_csv(
    result: Table | list[Record] | Study | Sweep, path: FilePath, *, overwrite: bool = False
) -> None:
    """Write a `Table`, a list of records, or the main table of a study or a sweep."""
    if not isinstance(result, Table | list):
        result = table(result)
    records = result.records if isinstance(result, Table) else result
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in records for key in row)))
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in records)
    # Without the byte-order mark, spreadsheets misread the Greek in the detectors' names.
    write_file(path, text.getvalue().encode("utf-8-sig"), overwrite)


def to_xarray(
    result: Study | Sweep, pfas: ArrayLike | None = None, **options: Any
) -> "xarray.Dataset":
    """The numbers of `table` as an `xarray.Dataset`, over detector, target_pfa and a sweep's value.

    For a study it also has every dataset's status and weight, and its scores by the detectors
    that have a single one. Settings and diagnostics are JSON, in the attribute "description".
    The `options` are those of `table`.
    """
    import xarray

    records = table(result, pfas, **options).records
    dims = ["detector", "target_pfa"]
    if isinstance(result, Sweep):
        dims.append("value")
    coords = {dim: list(dict.fromkeys(record[dim] for record in records)) for dim in dims}
    shape = [len(labels) for labels in coords.values()]
    arrays = {"pd": np.full(shape, np.nan)}
    for record in records:
        index = tuple(coords[dim].index(record[dim]) for dim in dims)
        for key, value in record.items():
            if isinstance(value, float) and key not in dims:
                arrays.setdefault(key, np.full(shape, np.nan))[index] = value
    data = xarray.Dataset({key: (dims, array) for key, array in arrays.items()}, coords)
    if isinstance(result, Study):
        single = [detector for detector in result.scorers if len(detector.members()) == 1]
        data.coords["score"] = [detector.name for detector in single]
        for h, side in enumerate((result.h0, result.h1)):
            scores = [result.scores(detector)[h] for detector in single]
            if scores:
                data[f"h{h}_scores"] = ("score", f"h{h}_dataset"), np.array(scores)
            for key in {"status", "weight"} & set(side):
                data[f"h{h}_{key}"] = f"h{h}_dataset", side[key]
    description = as_json(_description(result), indent=None)
    return data.assign_attrs(rocopt=version("rocopt"), description=description)


def _description(result: Study | Sweep) -> dict[str, Any]:
    if isinstance(result, Study):
        own = {"settings": result.settings, "diagnostics": result.diagnostics}
        return {"datasets": counts(result), **own}
    pairs = zip(result.values, result.studies, strict=True)
    points = [{"value": value} | _description(study) for value, study in pairs]
    return {"datasets": counts(result), "sweep": result.name, "points": points}


def _cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@"):
        return f"'{value}"
    return plain(value)
