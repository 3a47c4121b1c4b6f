"""Timing a job."""

import time
from typing import Any, NamedTuple

import jax

from benchmarks.sizes import QUICK
from rocopt.compute.devices import workers

with jax.default_device("cpu"):
    CORES = len(workers())


class Timed(NamedTuple):
    """A job's result, and its seconds on the clock and of this process's CPU time."""

    result: Any
    wall: float
    cpu: float


def timed(job):
    wall, cpu = time.perf_counter(), time.process_time()
    result = job()
    return Timed(result, time.perf_counter() - wall, time.process_time() - cpu)


def seconds(job, repeats=1):
    """The best of several runs, on the clock."""
    return min(timed(job).wall for _ in range(repeats))


def cold_and_warm(job):
    """The seconds of a first call, and of a later one: the best of three if they are short."""
    cold, warm = seconds(job), seconds(job)
    return cold, warm if warm > 2 or QUICK else min(warm, seconds(job, 2))
