"""Printing a result's tables, and writing its files."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rocopt import report
from rocopt.base.display import Table, printable
from rocopt.base.files import write_atomically, write_json
from rocopt.cli import folders
from rocopt.cli.analyses import ANALYSES, Result, Subject
from rocopt.cli.figures import save_png
from rocopt.cli.findings import Findings
from rocopt.cli.study_file import Analysis
from rocopt.report.exports import counts
from rocopt.roc import TooFewDatasets
from rocopt.studies.study import Study

_LONGEST_STEM = 80


def publish(
    result: Result, asked: Analysis, folder: Path | None, findings: Findings | None = None
) -> None:
    """Print the tables and the diagnostics, and write the files if there is a `folder`.

    Files that come from more datasets than `result` has are kept. The caller makes sure that the
    folder holds nothing of another origin, as `folders.refuse_taken` does.
    """
    subject = Subject(result, asked, findings or Findings())
    print("\n\n".join(_paragraphs(subject)), flush=True)
    if folder is None:
        return
    if folders.holds_more(folder, result):
        print(
            f"\nThe files in {folder} are from more datasets than this, so they were kept. To "
            "write these results too, give another folder with --out."
        )
        return
    folder.mkdir(parents=True, exist_ok=True)
    verb = "Updated" if (folder / folders.RESULTS).exists() else "Wrote"
    print(f"\n{verb} in {folder}: {', '.join(_write(subject, folder))}")


def _paragraphs(subject: Subject) -> Iterator[str]:
    yield printable(_heading(subject.result))
    for name, entry in ANALYSES.items():
        if isinstance(table := subject.tables.get(name), Table):
            yield repr(table)
        if entry.summary and (summary := entry.summary(subject)) is not None:
            yield "\n".join(map(printable, repr(summary).split("\n")))
    yield _diagnostics(subject.result)


def _heading(result: Result) -> str:
    settings = (result if isinstance(result, Study) else result.studies[0]).settings
    sizes = "{:,} H0 and {:,} H1 datasets".format(*counts(result))
    if isinstance(result, Study):
        model = f"{settings['model']}, signal {settings['signal']}"
    else:
        model, sizes = f"Sweep over {result.name}, from {settings['model']}", f"{sizes} per point"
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


def _write(subject: Subject, folder: Path) -> Iterator[str]:
    """Write each file, and yield its name."""
    result, asked = subject.result, subject.asked
    # This comes first, since its count of the datasets protects the other files.
    report.to_json(result, folder / folders.RESULTS, subject.tables, overwrite=True)
    yield folders.RESULTS
    subject.findings.save(folder)
    for name, entry in ANALYSES.items():
        if entry.json and (content := entry.json(subject)) is not None:
            write_json(folder / f"{name}.json", content, overwrite=True)
            yield f"{name}.json"
        if entry.figure and (figure := entry.figure(subject)) is not None:
            save_png(figure, folder / f"{name}.png")
            yield f"{name}.png"
    if "csv" in asked.export:
        for name, table in subject.tables.items():
            report.to_csv(table, folder / f"{name}.csv", overwrite=True)
            yield f"{name}.csv"
    if "netcdf" in asked.export:
        data = report.to_xarray(result, asked.pfas, confidence=asked.confidence, level=asked.level)
        write_atomically(folder / folders.NETCDF, bytes(data.to_netcdf(engine="scipy")))
        yield folders.NETCDF
    if "detectors" in asked.export:
        for study, place in _detector_folders(result, folder / folders.DETECTORS):
            _save_detectors(study, subject.pfas, asked.confidence, place)
        yield f"{folders.DETECTORS}/"


def _detector_folders(result: Result, folder: Path) -> Iterable[tuple[Study, Path]]:
    """Where each study's detectors go. A sweep's points get folders with names like signal_0.5."""
    if isinstance(result, Study):
        return [(result, folder)]
    names = _distinct(f"{_stem(result.name, 'point')}_{value:g}" for value in result.values)
    return zip(result.studies, (folder / name for name in names), strict=True)


def _save_detectors(
    study: Study, pfas: list[float], confidence: float | None, folder: Path
) -> None:
    """A file for each detector and PFA, with a name like best-plr_pfa-0.1.json.

    A detector with a given threshold has one file, without a PFA. A bound has none, since it needs
    the true parameters, which real data lack.
    """
    folder.mkdir(parents=True, exist_ok=True)
    usable = [detector for detector in study.detectors if not detector.is_bound]
    stems = _distinct(_stem(detector.name, "statistic") for detector in usable)
    for detector, stem in zip(usable, stems, strict=True):
        if detector.threshold is not None:
            detector.save(folder / f"{stem}.json", overwrite=True)
            continue
        for pfa in pfas:
            with suppress(TooFewDatasets):  # the table says so, and why
                point = study.operating_point(detector, pfa, confidence=confidence)
                point.detector.save(folder / f"{stem}_pfa-{pfa:g}.json", overwrite=True)


def _stem(name: str, default: str) -> str:
    """`name` in letters that every file system allows, or `default` if it has none of those."""
    name = name.replace("ζ", "zeta").replace("₂", "2").lower()
    return re.sub(r"[^a-z0-9.]+", "-", name).strip("-.")[:_LONGEST_STEM] or default


def _distinct(names: Iterable[str]) -> list[str]:
    """The names, with its position added to any that repeats an earlier one."""
    distinct: list[str] = []
    for position, name in enumerate(names, start=1):
        distinct.append(f"{name}_{position}" if name in distinct else name)
    return distinct
