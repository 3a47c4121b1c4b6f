"""`load`: opening a saved run, finished or not."""

import os
import pkgutil
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rocopt.runs.store import (
    MANIFEST,
    Arrays,
    IncompleteRun,
    Rows,
    Store,
    folder_path,
    read_manifest,
    row_count,
    sliced,
)

#: The function that opens each kind of run. It takes a `Saved`, and the keywords given to `load`.
KINDS = {"study": "rocopt.studies.saved:open_study", "sweep": "rocopt.studies.sweep:open_sweep"}


@dataclass(frozen=True, eq=False)
class Saved:
    """What a folder holds. The last three attributes have an entry for each task.

    Attributes:
        settings: The `manifest` given to `collect`, without its kind and fingerprint.
        rows: The rows of the intact chunks, in order. A task without any has no arrays.
        indices: The index of each of those rows.
        planned: The number of rows when the run is finished.
    """

    folder: Path
    kind: str
    settings: dict[str, Any]
    fingerprint: Any
    rows: dict[str, Arrays]
    indices: dict[str, np.ndarray]
    planned: dict[str, int]


def load(folder: str | os.PathLike[str], **arguments: Any) -> Any:
    """What a run with `out=folder` has saved so far. It needs neither the model nor a GPU.

    Args:
        folder: The run's folder.
        **arguments: For a study, `model=` lets it replay datasets and score other detectors. Add
            the run's `truth=` and `family=`, and any `signal=` or `null_signal=` that held a
            distribution. All are checked against the saved fingerprint.
    """
    saved = read(folder)
    if saved.kind not in KINDS:
        raise ValueError(
            f"{saved.folder} holds a run of kind {saved.kind!r}, which load cannot open. "
            "Run what made it again, with the same folder: saved chunks are not computed twice."
        )
    result = pkgutil.resolve_name(KINDS[saved.kind])(saved, **arguments)
    found, planned = sum(map(len, saved.indices.values())), sum(saved.planned.values())
    if found < planned:
        warnings.warn(
            f"{saved.folder} holds {found:,} of {planned:,} results: the run is unfinished, or "
            "chunks are damaged. Running it again computes the rest.",
            IncompleteRun,
            stacklevel=2,
        )
    return result


def read(folder: str | os.PathLike[str]) -> Saved:
    """The contents of a folder that `collect` wrote, or is writing."""
    path = folder_path(folder, "folder")
    if (manifest := read_manifest(path)) is None:
        raise ValueError(f"Nothing is saved in {path}: it has no {MANIFEST}.")
    store, rows, indices = Store(path, manifest), {}, {}
    for name, task in manifest["tasks"].items():
        rows[name], indices[name] = _intact(store, name, task["width"])
    planned = {
        name: max(task["count"], len(indices[name])) for name, task in manifest["tasks"].items()
    }
    described = manifest["kind"], manifest["settings"], manifest.get("fingerprint")
    return Saved(path, *described, rows, indices, planned)


def _intact(store: Store, task: str, width: int) -> tuple[Arrays, np.ndarray]:
    starts = store.starts(task)
    rows, indices, filled = Rows(len(starts) * width), [np.zeros(0, int)], 0
    for first in starts:
        if (part := store.read(task, first)) is not None:
            rows.put(filled, part)
            indices.append(first + np.arange(row_count(part)))
            filled += row_count(part)
    return sliced(rows.arrays, 0, filled), np.concatenate(indices)
