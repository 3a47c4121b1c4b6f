"""Which folder a command may write in. Results of anything else are never replaced."""

import itertools
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rocopt.base.files import as_json
from rocopt.cli.analyses import FIGURES, TABLES
from rocopt.cli.study_file import Analysis, checked
from rocopt.report.exports import counts
from rocopt.runs.store import MANIFEST

#: What the command asked of a folder's study. It also marks the other outputs there as ours.
REQUEST = "analysis.json"
OUTPUTS = (
    *("results.json", "results.nc", "detectors", REQUEST),
    *(f"{name}.csv" for name in TABLES),
    *(f"{name}.png" for name in FIGURES),
    *("theory.png", "risks.csv"),
    *(
        f"{name}.{kind}"
        for name in ("risks", "least_favourable", "power_envelope")
        for kind in ("json", "png")
    ),
)


def defaults(digest: str) -> list[Path]:
    """Among results, results-2, …: those that seem to hold this study, and the first free one."""
    ours = []
    for folder in sorted(Path().glob("results*")):
        with suppress(ValueError, OSError):
            saved = re.fullmatch(r"results(-\d+)?", folder.name) and (folder / MANIFEST).exists()
            if saved and read_request(folder)[0] == digest:
                ours.append(folder)
    names = (Path("results" if n == 1 else f"results-{n}") for n in itertools.count(1))
    free = next(f for f in names if not f.exists() or (f.is_dir() and not any(f.iterdir())))
    return [*ours, free]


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


def holds_more(folder: Path, result: Any) -> bool:
    """Whether the results written in `folder` rest on datasets that `result` lacks."""
    try:
        before = json.loads((folder / "results.json").read_bytes())["datasets"]
    except (OSError, ValueError, KeyError):
        return False
    now = counts(result)
    return list(now) != before and all(new <= old for new, old in zip(now, before, strict=True))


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
    """Leave what `rocopt report` needs to give the same tables."""
    content = {"study_file": digest, "analysis": analysis.model_dump(exclude_defaults=True)}
    text, path = f"{as_json(content)}\n".encode(), folder / REQUEST
    if not path.exists() or path.read_bytes() != text:
        path.write_bytes(text)
