"""Printing a result's tables, and writing its files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rocopt import report
from rocopt.base.display import printable
from rocopt.cli.analyses import FIGURES, TABLES, Result
from rocopt.cli.study_file import Analysis
from rocopt.report.exports import counts
from rocopt.report.points import default_pfas
from rocopt.roc import TooFewDatasets
from rocopt.studies.study import Study


def publish(result: Result, asked: Analysis, folder: Path | None) -> None:
    """Print the tables and the diagnostics, and write the files if there is a `folder`."""
    print(printable(_heading(result)))
    tables = {name: make(result, asked) for name, make in TABLES.items()}
    tables = {name: table for name, table in tables.items() if table is not None}
    for table in tables.values():
        if isinstance(table, report.Table):
            print(f"\n{table}")
    print(f"\n{_diagnostics(result)}", flush=True)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        verb = "Updated" if (folder / "results.json").exists() else "Wrote"
        print(f"\n{verb} in {folder}: {', '.join(_write(result, asked, tables, folder))}")


def _heading(result: Result) -> str:
    settings = (result if isinstance(result, Study) else result.studies[0]).settings
    sizes = "{:,} H0 and {:,} H1 datasets".format(*counts(result))
    if isinstance(result, Study):
        model = f"{settings['model']}, signal {settings['signal']}"
    else:
        model, sizes = f"Sweep over {result.name}, from {settings['model']}", f"{sizes} a point"
    truth = f", data from {settings['truth']}" if settings.get("truth") else ""
    return f"{model}{truth}; {sizes}; seed {settings['seed']}"


def _diagnostics(result: Result) -> str:
    if isinstance(result, Study):
        return str(result.diagnostics)
    points = zip(result.values, result.studies, strict=True)
    failures = [
        f"At {value:g}: {s.diagnostics}" for value, s in points if any(s.diagnostics.failed)
    ]
    return "\n".join(failures) or "No dataset failed at any point."


def _write(result: Result, asked: Analysis, tables: dict[str, Any], folder: Path) -> Iterator[str]:
    """Write each file, and give its name."""
    report.to_json(result, folder / "results.json", tables, overwrite=True)
    yield "results.json"
    for name, draw in FIGURES.items():
        if (figure := draw(result, asked)) is not None:
            figure.savefig(folder / f"{name}.png")
            yield f"{name}.png"
    if "csv" in asked.export:
        for name, table in tables.items():
            report.to_csv(table, folder / f"{name}.csv", overwrite=True)
            yield f"{name}.csv"
    if "netcdf" in asked.export:
        data = report.to_xarray(result, asked.pfas, confidence=asked.confidence, level=asked.level)
        data.to_netcdf(folder / "results.nc", engine="scipy")
        yield "results.nc"
    if "detectors" in asked.export and isinstance(result, Study):
        _save_detectors(result, asked, folder / "detectors")
        yield "detectors/"


def _save_detectors(study: Study, asked: Analysis, folder: Path) -> None:
    """A file for each detector and PFA, with a name like best-plr_pfa-0.1.json."""
    folder.mkdir(exist_ok=True)
    stems: list[str] = []
    for detector in study.detectors:
        name = detector.name.replace("ζ", "zeta").replace("₂", "2").lower()
        stem = re.sub(r"[^a-z0-9.]+", "-", name).strip("-.")[:80] or "statistic"
        stems.append(f"{stem}_{len(stems) + 1}" if stem in stems else stem)
        for pfa in [] if name == "clairvoyant" else asked.pfas or default_pfas(study):
            with suppress(TooFewDatasets):
                point = study.operating_point(detector, pfa, confidence=asked.confidence)
                point.detector.save(folder / f"{stems[-1]}_pfa-{pfa:g}.json", overwrite=True)
