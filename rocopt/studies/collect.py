"""Running tasks chunk by chunk, and gathering their records."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rocopt.inference.batches import in_parallel, padded

#: Called with the number of rows finished so far, and their total.
Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Task:
    """`count` rows, computed `width` at a time by `work(indices)`, which returns named arrays."""

    work: Callable[[np.ndarray], dict[str, np.ndarray]]
    count: int
    width: int


def collect(
    tasks: Mapping[str, Task],
    *,
    out: Any = None,
    executor: Any = None,
    progress: Progress | None = None,
) -> dict[str, dict[str, np.ndarray]]:
    """Every task's rows. Matrices are in Fortran order, since they are read by columns."""
    jobs = [
        (name, range(first, min(first + task.width, task.count)))
        for name, task in tasks.items()
        for first in range(0, task.count, task.width)
    ]

    def work(job: tuple[str, range]) -> dict[str, np.ndarray]:
        task = tasks[job[0]]
        return task.work(padded(np.array(job[1]), task.width))

    gathered: dict[str, dict[str, np.ndarray]] = {name: {} for name in tasks}
    done, total = 0, sum(task.count for task in tasks.values())
    for (name, rows), records in zip(jobs, in_parallel(work, jobs), strict=True):
        for key, part in records.items():
            if key not in gathered[name]:
                shape = (tasks[name].count, *part.shape[1:])
                gathered[name][key] = np.empty(shape, part.dtype, order="F")
            gathered[name][key][rows.start : rows.stop] = part[: len(rows)]
        done += len(rows)
        if progress is not None:
            progress(done, total)
    return gathered
