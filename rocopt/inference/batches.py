"""Cutting datasets into batches of one width, and keeping every core or device busy with them."""

import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from rocopt.arguments import whole_number
from rocopt.inference.posterior import Plan
from rocopt.kernels import current_device, kernel
from rocopt.models import BaseModel

Job, Result = TypeVar("Job"), TypeVar("Result")

MAX_BATCH = 2**20
_CPU_LANES = (16, 256)
_CPU_CACHE = 2**20
_CPU_MEMORY = 2**28
_GPU_LANES = 2**17


def workers() -> list[Any]:
    """A device for each worker thread: one thread a CPU core, or two a GPU."""
    device = current_device()
    chosen = jax.config.jax_default_device is not None  # type: ignore[attr-defined]
    devices = [device] if chosen else jax.local_devices()
    if device.platform != "cpu":
        return devices * 2  # one thread sorts on the host while the other has the device
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return list(itertools.islice(itertools.cycle(devices), max(cores or 1, len(devices))))


def in_parallel(work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """`map(work, jobs)` on every worker, in order, holding only a few results at a time."""
    devices = workers()
    free, mine = deque(devices), threading.local()

    def on_device(job: Job) -> Result:
        if not hasattr(mine, "device"):
            mine.device = free.popleft()
        with jax.default_device(mine.device):
            return work(job)

    pool = ThreadPoolExecutor(len(devices), "rocopt")
    running: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            running.append(pool.submit(on_device, job))
            if len(running) > 2 * len(devices):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def over_batches(work: Callable[[np.ndarray], Any], count: int, width: int) -> Any:
    """`work(indices)` on every padded batch of `count` rows, gathered into one host pytree."""
    out = None

    def store(whole: np.ndarray, part: np.ndarray, rows: slice) -> np.ndarray:
        if not np.can_cast(part.dtype, whole.dtype):  # a rerun in float64
            whole = whole.astype(part.dtype)
        whole[rows] = part[: rows.stop - rows.start]
        return whole

    spans = [slice(first, min(first + width, count)) for first in range(0, count, width)]
    jobs = (padded(np.arange(span.start, span.stop), width) for span in spans)
    for span, result in zip(spans, in_parallel(work, jobs), strict=True):
        if out is None:
            out = jax.tree.map(lambda x: np.empty((count, *x.shape[1:]), x.dtype), result)
        out = jax.tree.map(lambda whole, part, rows=span: store(whole, part, rows), out, result)
    return out


def size_in_bytes(tree: Any) -> int:
    """The memory that a pytree of arrays, or of their shapes, takes."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def batch_width(
    model: BaseModel, x: Any, plan: Plan, requested: int | None = None, datasets: int | None = None
) -> int:
    """Lanes a batch, for datasets like `x`: what fits a CPU's cache, or a share of a GPU's memory.

    Given the number of `datasets`, a batch is no wider than it takes to share them out.
    """
    if requested is not None:
        return whole_number("batch_size", requested, 1, MAX_BATCH)
    one = jax.tree.map(lambda a: jax.ShapeDtypeStruct((1, *a.shape), a.dtype), x)
    summary = size_in_bytes(_summaries.shapes(model, one))
    size = max(space.size for space in model.spaces)
    memory = 3 * size_in_bytes(x) + 4 * summary + 24 * (size + 2) * (plan.draws + plan.evaluations)
    device = current_device()
    if device.platform == "cpu":
        hot = (summary + 8 * size**2) * np.dtype(model.precision).itemsize / 8
        most = min(np.clip(_CPU_CACHE / hot, *_CPU_LANES), _CPU_MEMORY / memory)
    else:
        limit = (device.memory_stats() or {}).get("bytes_limit", 2**33)
        most = min(_GPU_LANES, limit / 4 / memory)
    width = 2 ** int(math.log2(max(most, 1)))
    if datasets is None:
        return width
    share = max(datasets / len(workers()), min(datasets, _CPU_LANES[0]))
    return min(width, 2 ** math.ceil(math.log2(share)))


@kernel
def _summaries(model: BaseModel, xs: Any) -> Any:
    """Check that the likelihood can take these datasets, and summarise them."""
    x = jax.tree.map(lambda a: a[0], xs)
    model.check_data(x)
    for h, space in enumerate(model.spaces):
        model.log_density(h, x, space.constrain(jax.numpy.zeros(space.size))[0])
    return model.summarise(xs)


def padded(indices: np.ndarray, width: int) -> np.ndarray:
    """`indices`, with the last repeated up to the batch's width."""
    return np.pad(indices, (0, width - len(indices)), "edge")
