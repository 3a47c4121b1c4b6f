"""Keeping every CPU core or GPU busy."""

import itertools
import math
import os
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from typing import TypeVar

import jax
import numpy as np

from rocopt.compute.axes import Indices, PyTree
from rocopt.compute.platform import current_device

Job = TypeVar("Job")
Result = TypeVar("Result")

#: While one of these threads has the GPU, the others score their batches on the host.
_THREADS_PER_GPU = 2


def workers() -> list[jax.Device]:
    """A device for each worker thread: there is one thread per CPU core, or a few per GPU."""
    device = current_device()
    chosen = jax.config.jax_default_device is not None  # type: ignore[attr-defined]
    devices = [device] if chosen else jax.local_devices()
    if device.platform != "cpu":
        return devices * _THREADS_PER_GPU
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return list(itertools.islice(itertools.cycle(devices), max(cores or 1, len(devices))))


def on_devices(work: Callable[[Job], Result]) -> Callable[[Job], Result]:
    """`work`, with each thread that calls it keeping to the next of the `workers`."""
    devices, mine = itertools.cycle(workers()), threading.local()

    def on_device(job: Job) -> Result:
        if not hasattr(mine, "device"):
            mine.device = next(devices)
        with jax.default_device(mine.device):
            return work(job)

    return on_device


def in_parallel(
    work: Callable[[Job], Result], jobs: Iterable[Job], ordered: bool = True
) -> Generator[Result, None, None]:
    """`map(work, jobs)` on every worker, in order or as they finish, a few results at a time."""
    work, threads = on_devices(work), len(workers())
    pool = ThreadPoolExecutor(threads, "rocopt")
    running: list[Future[Result]] = []

    def take() -> Result:
        future = running[0] if ordered else next(as_completed(running))
        running.remove(future)
        return future.result()

    try:
        for job in jobs:
            running.append(pool.submit(work, job))
            if len(running) > 2 * threads:
                yield take()
        while running:
            yield take()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def size_in_bytes(tree: PyTree) -> int:
    """The memory that a pytree of arrays, or of their shapes, takes."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def padded(indices: Indices, width: int) -> Indices:
    """`indices`, with the last repeated up to the batch's width."""
    return np.pad(indices, (0, width - len(indices)), "edge")
