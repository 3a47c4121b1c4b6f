"""Running tasks chunk by chunk, here or on a cluster, and saving and resuming them."""

import platform
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil

from rocopt.compute.axes import Indices
from rocopt.compute.devices import in_parallel, padded
from rocopt.compute.platform import current_device
from rocopt.runs import cluster, store
from rocopt.runs.cluster import Client
from rocopt.runs.matching import fingerprint_differences, setting_differences
from rocopt.runs.store import Arrays, Folder, IncompleteRun, Rows, Store, row_count, sliced

#: Called with the number of rows finished so far, and their total.
Progress = Callable[[int, int], None]
#: A task's name, and the first row of one of its chunks.
Job = tuple[str, int]


class OtherRun(ValueError):
    """A folder holds a run with other settings."""


@dataclass(frozen=True)
class Task:
    """`count` rows, computed `width` at a time by `work(indices)`, which returns named arrays.

    `work` always gets `width` indices, with the last repeated to fill a short chunk. A row must
    depend on its index alone. With `row_bytes`, results that cannot fit are refused at the start.
    """

    work: Callable[[Indices], Arrays]
    count: int
    width: int
    row_bytes: int = 0
    #: "F" suits matrices that are read a column at a time, and "C" those read a row at a time.
    order: Literal["C", "F"] = "F"


def collect(
    tasks: Mapping[str, Task],
    *,
    out: Folder | None = None,
    manifest: Mapping[str, Any] | None = None,
    executor: Client | None = None,
    progress: Progress | None = None,
) -> dict[str, Arrays]:
    """Every task's rows, as whole arrays. The tasks advance together.

    Args:
        tasks: By name: lower-case letters, digits, "_" and "-". A later run on the same folder may
            add tasks or change counts, but must keep the widths, which `saved_width` gives.
        out: A folder to save each chunk in as it finishes. Chunks found there are not run again.
        manifest: Needed with `out`: plain JSON values that fix the rows, so no counts. A folder
            saved with others is refused. "kind" tells `rocopt.load` how to open it.
            "fingerprint", if present, is from `models.identity`, and may differ by rounding.
            "about", if present, is saved anew by each run and is not compared. For input data,
            use `matching.digest`.
        executor: A Dask client. The tasks are sent to each worker once, by value.
        progress: Called in this thread, at the start and after each chunk is saved.
    """
    _check_arguments(tasks, executor, progress)
    rows = {name: Rows(task.count, task.order) for name, task in tasks.items()}
    with resumable(out), ExitStack() as stack:
        saved, kept = None, dict[Job, int]()
        if out is not None:
            saved = stack.enter_context(_opened(store.folder_path(out), manifest or {}, tasks))
            kept = _restore(saved, tasks, rows)
        jobs = _missing(tasks, kept)
        done, total = sum(kept.values()), sum(task.count for task in tasks.values())
        if saved is not None:
            _check_disk(saved.folder, tasks, jobs)
            _record_run(saved, tasks, executor, (manifest or {}).get("about"), bool(jobs))
        report = progress or (lambda done, total: None)
        report(done, total)
        if executor is None:
            chunks = in_parallel(partial(_chunk, tasks), jobs, ordered=False)
        else:
            chunks = cluster.on_workers(executor, partial(_chunk, tasks), jobs)
        for (name, first), part in stack.enter_context(closing(chunks)):
            old, stop = kept.get((name, first), 0), first + row_count(part)
            rows[name].put(first + old, sliced(part, old, stop))
            if saved is not None:
                saved.write(name, first, sliced(rows[name].arrays, first, stop))
            done += stop - first - old
            report(done, total)
    return {name: whole.arrays for name, whole in rows.items()}


def saved_width(out: Folder | None) -> int | None:
    """The width of the first task saved in `out`, or None if there is none yet."""
    manifest = None if out is None else store.read_manifest(store.folder_path(out))
    return next((task["width"] for task in manifest["tasks"].values()), None) if manifest else None


@contextmanager
def resumable(out: Folder | None) -> Iterator[None]:
    """Make Ctrl-C say how to resume."""
    try:
        yield
    except KeyboardInterrupt:
        raise KeyboardInterrupt(
            "Stopped. Nothing was saved: give an output folder to be able to resume."
            if out is None
            else f"Stopped. Finished chunks are saved in {out}. To resume, run the same again."
        ) from None


def _chunk(tasks: Mapping[str, Task], job: Job) -> tuple[Job, Arrays]:
    task, first = tasks[job[0]], job[1]
    indices = np.arange(first, min(first + task.width, task.count))
    arrays = task.work(padded(indices, task.width))
    return job, {name: np.asarray(array)[: len(indices)] for name, array in arrays.items()}


def _missing(tasks: Mapping[str, Task], kept: Mapping[Job, int]) -> list[Job]:
    jobs = [
        (name, first)
        for name, task in tasks.items()
        for first in range(0, task.count, task.width)
        if kept.get((name, first), 0) < min(task.width, task.count - first)
    ]
    return sorted(jobs, key=lambda job: job[1] / tasks[job[0]].count)


def _check_arguments(tasks: Mapping[str, Task], executor: object, progress: object) -> None:
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function (done, total), got {progress!r}.")
    if executor is not None:
        cluster.check_client(executor)
    needed = sum(task.count * task.row_bytes for task in tasks.values())
    if needed > (limit := psutil.virtual_memory().total):
        raise ValueError(
            f"The results would take {needed / 1e9:,.1f} GB, and this machine has "
            f"{limit / 1e9:,.1f} GB of memory. Ask for fewer datasets, or fewer detectors."
        )


def _check_disk(folder: Path, tasks: Mapping[str, Task], jobs: list[Job]) -> None:
    needed = sum(tasks[name].width * tasks[name].row_bytes for name, _ in jobs)
    if needed > (free := shutil.disk_usage(folder).free):
        raise ValueError(
            f"The rest of this run needs {needed / 1e6:,.1f} MB, and the disk of {folder} has "
            f"{free / 1e6:,.1f} MB free. Make room, or move the folder."
        )


@contextmanager
def _opened(
    folder: Path, manifest: Mapping[str, Any], tasks: Mapping[str, Task]
) -> Iterator[Store]:
    if not all(map(store.TASK_NAME.fullmatch, tasks)):
        raise ValueError(f"The names of tasks must match {store.TASK_NAME.pattern}: {list(tasks)}.")
    settings = {**manifest, "rocopt_version": version("rocopt")}
    kind, fingerprint = settings.pop("kind"), settings.pop("fingerprint", None)
    settings.pop("about", None)
    wanted = store.new_manifest(kind, settings, fingerprint)
    _matching(folder, wanted, tasks)  # a refused run leaves even the lock file alone
    with store.locked(folder):
        saved = Store(folder, _matching(folder, wanted, tasks))
        saved.clear_drafts()
        yield saved


def _matching(folder: Path, wanted: dict[str, Any], tasks: Mapping[str, Task]) -> dict[str, Any]:
    """The folder's manifest, or `wanted` if it has none. Refuses to blend different runs."""
    found = store.read_manifest(folder)
    if found is None:
        return wanted
    if found["kind"] != wanted["kind"]:
        raise ValueError(
            f"{folder} holds a run of kind {found['kind']!r}, not {wanted['kind']!r}. "
            "Use another folder."
        )
    versions = [manifest["settings"]["rocopt_version"] for manifest in (found, wanted)]
    if versions[0] != versions[1]:
        raise OtherRun(
            f"{folder} was saved by rocopt {versions[0]}, and this is {versions[1]}, whose "
            "arithmetic may differ. It still opens with rocopt.load or `rocopt report`, but it "
            f"does not resume. Nothing was changed. Finish it with rocopt {versions[0]}, or use "
            "another folder: a study run there with another seed can be merged with this one."
        )
    differences = setting_differences(found["settings"], wanted["settings"])
    differences += fingerprint_differences(found.get("fingerprint"), wanted["fingerprint"])
    widths = [{n: found["tasks"][n]["width"] for n in tasks if n in found["tasks"]}]
    widths.append({name: tasks[name].width for name in widths[0]})
    if differences := differences or [f"the width of {d}" for d in setting_differences(*widths)]:
        raise OtherRun(
            f"{folder} holds a {found['kind']} that differs from this one in: "
            f"{'; '.join(differences)}. Nothing was changed. Use another folder, or the same "
            "settings to resume."
        )
    return found


def _restore(saved: Store, tasks: Mapping[str, Task], rows: Mapping[str, Rows]) -> dict[Job, int]:
    """Fill `rows` from the intact chunks, and say how many rows each of them gave."""
    kept, damaged = {}, 0
    for name, task in tasks.items():
        for first in saved.starts(name):
            if first >= task.count:
                break
            if (part := saved.read(name, first)) is None:
                damaged += 1
                continue
            part = sliced(part, 0, task.count - first)
            rows[name].put(first, part)
            kept[name, first] = row_count(part)
    if damaged:
        message = f"Damaged chunks in {saved.folder}: {damaged}. They are being computed again."
        warnings.warn(message, IncompleteRun, stacklevel=4)
    return kept


def _record_run(
    saved: Store, tasks: Mapping[str, Task], executor: Client | None, about: object, has_work: bool
) -> None:
    """Note the sizes asked for and the software used. Rows already saved stay part of the run."""
    manifest, sizes = saved.manifest, {}
    for name, task in tasks.items():
        ends = (
            first + row_count(saved.read(name, first) or {}) for first in saved.starts(name)[-1:]
        )
        sizes[name] = {"count": max([task.count, *ends]), "width": task.width}
    if has_work:
        packages = "rocopt", "jax", "jaxlib", "numpy", "numpyro", "scipy"
        run = {
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "device": "Dask" if executor is not None else current_device().device_kind,
            "versions": {"python": platform.python_version(), **{p: version(p) for p in packages}},
        }
        manifest["runs"].append(run)
    changes = {"tasks": manifest["tasks"] | sizes} | ({} if about is None else {"about": about})
    if has_work or any(manifest.get(key) != value for key, value in changes.items()):
        manifest |= changes
        saved.write_manifest()
