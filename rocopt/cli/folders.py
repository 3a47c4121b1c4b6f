"""Which folder a command may write in. Results of anything else are never replaced."""

import itertools
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rocopt.base.files import as_json, write_atomically
from rocopt.cli.analyses import ANALYSES, Result
from rocopt.cli.findings import FINDINGS
from rocopt.cli.study_file import Analysis, checked
from rocopt.runs.store import MANIFEST
from rocopt.studies.study import Study

#: What the command asked of a folder's study. It also marks the other outputs there as ours.
REQUEST = "analysis.json"
RESULTS, NETCDF, DETECTORS = "results.json", "results.nc", "detectors"
OUTPUTS = (
    *(RESULTS, NETCDF, DETECTORS, REQUEST, FINDINGS),
    *(f"{name}.csv" for name, entry in ANALYSES.items() if entry.table),
    *(f"{name}.json" for name, entry in ANALYSES.items() if entry.json),
    *(f"{name}.png" for name, entry in ANALYSES.items() if entry.figure),
)


def defaults(digest: str) -> list[Path]:
    """Among results, results-2, …: those that seem to hold this study, then the first free one."""
    ours = []
    for folder in sorted(Path().glob("results*")):
        with suppress(ValueError, OSError):
            saved = re.fullmatch(r"results(-\d+)?", folder.name) and (folder / MANIFEST).exists()
            if saved and read_request(folder)[0] == digest:
                ours.append(folder)
    names = (Path("results" if n == 1 else f"results-{n}") for n in itertools.count(1))
    return [*ours, next(filter(_is_free, names))]


def _is_free(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def refuse_foreign(folder: Path) -> None:
    """Raise if writing a study's outputs in `folder` could replace files made by anything else."""
    if not ((folder / MANIFEST).exists() and (folder / REQUEST).exists()):
        refuse_taken(folder, OUTPUTS)


def refuse_taken(folder: Path, names: Iterable[str]) -> None:
    """Raise if `folder` has any of `names`."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Give a folder with --out.")
    if taken := [name for name in names if (folder / name).exists()]:
        raise ValueError(
            f"{folder} already holds {', '.join(taken)}, which this would replace. Nothing was "
            "changed. Give another folder with --out."
        )


def holds_more(folder: Path, result: Result) -> bool:
    """Whether the folder's results have more datasets, under either hypothesis at any point."""
    studies = [result] if isinstance(result, Study) else result.studies
    now = [count for study in studies for count in study.datasets]
    try:
        content = json.loads((folder / RESULTS).read_bytes())
        before = [
            count for point in content.get("points", [content]) for count in point["datasets"]
        ]
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return False  # there are no results, or only the wreck of some
    return any(new < old for new, old in itertools.zip_longest(now, before, fillvalue=0))


def read_request(folder: Path) -> tuple[str | None, Analysis]:
    """The digest of the study file that ran in `folder`, and its analysis."""
    path = folder / REQUEST
    if not path.exists():
        return None, Analysis()
    try:
        content = json.loads(path.read_bytes())
        return content["study_file"], checked(Analysis, content["analysis"], "")
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error}). Run its study again.") from None


def write_request(folder: Path, digest: str | None, analysis: Analysis) -> None:
    """Save the study file's digest and analysis, so that `rocopt report` gives the same tables."""
    content = {"study_file": digest, "analysis": analysis.model_dump(exclude_defaults=True)}
    text, path = f"{as_json(content)}\n".encode(), folder / REQUEST
    if not path.exists() or path.read_bytes() != text:
        write_atomically(path, text)
