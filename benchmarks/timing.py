"""Timing a job, and printing it beside its peer."""

import time

from rocopt.compute.devices import workers

CORES = len(workers())


def seconds(job, repeats=1):
    """The best of several runs, on the clock."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return min(times)


def row(label, job, peer=None, theirs=None):
    """Print a job's first and later times, and return the latter. `theirs` is the peer's time."""
    cold = seconds(job)
    warm = seconds(job, 3 if cold < 8 else 1)
    versus = "" if peer is None else f"  {theirs / warm:5.3g} × {peer}"
    print(f"{label:52} cold {cold:6.2f} s, warm {warm:7.3f} s{versus}", flush=True)
    return warm
