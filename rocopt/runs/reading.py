"""Reading a saved run, finished or not."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rocopt.runs.matching import Fingerprint
from rocopt.runs.store import (
    MANIFEST,
    Arrays,
    Folder,
    Rows,
    Store,
    folder_path,
    read_manifest,
    row_count,
    sliced,
)


@dataclass(frozen=True, eq=False)
class Saved:
    """What a folder holds. The last three attributes have an entry for each task.

    Attributes:
        settings: The `manifest` given to `collect`, without "kind", "fingerprint" and "about".
        rows: The rows of the intact chunks, in order. A task without any has no arrays.
        indices: The index of each of those rows.
        planned: The number of rows when the run is finished.
    """

    folder: Path
    kind: str
    settings: dict[str, Any]
    fingerprint: Fingerprint | None
    about: Any
    rows: dict[str, Arrays]
    indices: dict[str, np.ndarray]
    planned: dict[str, int]


def read(folder: Folder) -> Saved:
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
    return Saved(path, *described, manifest.get("about"), rows, indices, planned)


def _intact(store: Store, task: str, width: int) -> tuple[Arrays, np.ndarray]:
    starts = store.starts(task)
    rows, indices, filled = Rows(len(starts) * width), [np.zeros(0, int)], 0
    for first in starts:
        if (part := store.read(task, first)) is not None:
            rows.put(filled, part)
            indices.append(first + np.arange(row_count(part)))
            filled += row_count(part)
    return sliced(rows.arrays, 0, filled), np.concatenate(indices)
