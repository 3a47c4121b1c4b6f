"""The folder of a saved run: a JSON manifest, and one file of plain arrays per chunk."""

import io
import json
import os
import re
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import filelock
import numpy as np

from rocopt.base.files import write_atomically

FORMAT = 1
MANIFEST = "manifest.json"
TASK_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,99}")
_FIELDS = {"id": str, "kind": str, "settings": dict, "tasks": dict, "runs": list}

#: One array per quantity, with the rows on the first axis.
Arrays = dict[str, np.ndarray]
Folder = str | os.PathLike[str]


class IncompleteRun(UserWarning):
    """A saved run lacks some rows: it is running, it was stopped, or a chunk is damaged."""


def folder_path(folder: object, argument: str = "out") -> Path:
    """`folder` as a path that is, or can become, a folder."""
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise TypeError(f"{argument} must be the path of a folder, got {folder!r}.")
    path = Path(folder).expanduser()
    if path.exists() and not path.is_dir():
        raise ValueError(f"{path} is a file, but {argument} must be a folder.")
    return path


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The folder's manifest, or None if nothing has been saved there."""
    path = folder / MANIFEST
    has_chunks = any(folder.glob("chunks/*/*.npz"))  # first, since a run may be starting
    if not path.exists():
        if has_chunks:
            raise ValueError(f"{folder} has chunks but no {MANIFEST}. Put that file back.")
        return None
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] <= FORMAT:
            _check(manifest)
            return manifest
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise damaged_manifest(folder, error) from None
    raise ValueError(
        f"{folder} is in format {manifest['format']}, and this rocopt reads up to format {FORMAT}. "
        "Upgrade rocopt."
    )


def damaged_manifest(folder: Path, error: Exception) -> ValueError:
    """The error for a manifest that could not be read, or that lacks what it should hold."""
    cause = f"it lacks the key {error}" if isinstance(error, KeyError) else repr(error)
    return ValueError(
        f"{folder / MANIFEST} is damaged, or is not rocopt's: {cause}. Restore it from a copy, or "
        "run again in another folder."
    )


def _check(manifest: dict[str, Any]) -> None:
    for name, kind in _FIELDS.items():
        if not isinstance(manifest[name], kind):
            raise TypeError(name)
    if not isinstance(manifest["settings"]["rocopt_version"], str):
        raise TypeError("rocopt_version")
    if (fingerprint := manifest.get("fingerprint")) is not None:
        for name in "environment", "probes", "programs":
            if not isinstance(fingerprint[name], dict):
                raise TypeError(name)
    for name, task in manifest["tasks"].items():
        sizes = task["width"] - 1, task["count"]
        if not TASK_NAME.fullmatch(name) or not all(type(n) is int and n >= 0 for n in sizes):
            raise ValueError(name)


def new_manifest(kind: str, settings: Mapping[str, Any], fingerprint: object) -> dict[str, Any]:
    """The manifest of a folder that no run has used yet, as it will read back from JSON."""
    manifest = {"format": FORMAT, "id": uuid.uuid4().hex, "kind": kind, "tasks": {}, "runs": []}
    manifest |= {"settings": settings, "fingerprint": fingerprint}
    return json.loads(json.dumps(manifest, allow_nan=False))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. The system drops the lock if the process is killed."""
    with _saving(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock", blocking=False)
        with _refusing_second_run(folder):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _refusing_second_run(folder: Path) -> Iterator[None]:
    try:
        yield
    except filelock.Timeout:
        raise ValueError(
            f"Another run is writing to {folder}. Wait for it, stop it, or use another folder."
        ) from None


@contextmanager
def _saving(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot save in {folder}: {error.strerror}. What was saved before is intact. Make "
            "room or move the folder, and run again to resume.",
        ) from None


class Store:
    """Reads a folder's chunks at any time, and writes them while it is `locked`."""

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.folder, self.manifest = folder, manifest

    def starts(self, task: str) -> list[int]:
        """The first row of each chunk that has a file, in order."""
        names = (path.stem for path in self._path(task, 0).parent.glob("[0-9]" * 10 + ".npz"))
        return sorted(map(int, names))

    def read(self, task: str, first: int) -> Arrays | None:
        """A chunk's arrays, or None if its file is damaged or belongs somewhere else."""
        content = io.BytesIO(self._path(task, first).read_bytes())
        try:
            with zipfile.ZipFile(content) as archive:
                # `np.load` would skip the checksum if a damaged header announced fewer rows.
                label, rows = archive.comment, io.BytesIO(archive.read("rows.npy"))
            table = np.lib.format.read_array(rows, allow_pickle=False, max_header_size=2**24)
            arrays = {name: table[name] for name in table.dtype.names or ()}
        except Exception:  # damage can surface as almost any error in `zipfile`
            return None
        return arrays if arrays and label == self._label(task, first) else None

    def write(self, task: str, first: int, arrays: Arrays) -> None:
        """Save a chunk. It is not flushed: one that a power cut tears fails its checksum."""
        columns = [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()]
        table = np.empty(row_count(arrays), columns)
        for name, array in arrays.items():
            table[name] = array
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            archive.comment = self._label(task, first)
            with archive.open("rows.npy", "w", force_zip64=table.nbytes > 2**30) as member:
                np.lib.format.write_array(member, table, allow_pickle=False)
        self._replace(self._path(task, first), content.getvalue(), flush=False)

    def write_manifest(self) -> None:
        text = json.dumps(self.manifest, indent=1, allow_nan=False) + "\n"
        self._replace(self.folder / MANIFEST, text.encode(), flush=True)

    def clear_drafts(self) -> None:
        """Remove what a killed run was in the middle of writing."""
        for draft in self.folder.glob(".rocopt-*.draft"):
            draft.unlink(missing_ok=True)

    def _path(self, task: str, first: int) -> Path:
        return self.folder / "chunks" / task / f"{first:010d}.npz"

    def _label(self, task: str, first: int) -> bytes:
        return f"{self.manifest['id']} {task} {first}".encode()

    def _replace(self, path: Path, content: bytes, flush: bool) -> None:
        with _saving(self.folder):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content, draft_folder=self.folder, flush=flush)


def row_count(arrays: Arrays) -> int:
    """The length of the first axis that the arrays share."""
    return len(next(iter(arrays.values()), ()))


class Rows:
    """Whole arrays of `count` rows, filled a chunk at a time."""

    def __init__(self, count: int, order: Literal["C", "F"] = "F") -> None:
        self.count, self.order = count, order
        self.arrays: Arrays = {}

    def put(self, first: int, part: Arrays) -> None:
        if not self.arrays:
            for name, array in part.items():
                self.arrays[name] = np.empty(
                    (self.count, *array.shape[1:]), array.dtype, self.order
                )
        layouts = [{k: v.shape[1:] for k, v in arrays.items()} for arrays in (self.arrays, part)]
        if layouts[0] != layouts[1]:
            raise ValueError(f"One chunk holds the arrays {layouts[0]}, and another {layouts[1]}.")
        for name, array in part.items():
            if not np.can_cast(array.dtype, self.arrays[name].dtype):  # a rerun in float64
                wider = np.result_type(array, self.arrays[name])
                with np.errstate(invalid="ignore"):  # unfilled rows hold any bits
                    self.arrays[name] = self.arrays[name].astype(wider)
            self.arrays[name][first : first + len(array)] = array


def sliced(arrays: Arrays, start: int, stop: int) -> Arrays:
    """Some rows of every array."""
    return {name: array[start:stop] for name, array in arrays.items()}
