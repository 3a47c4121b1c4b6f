"""Long studies: surviving kills, and the gain from a second worker. It needs two cores."""

import os
import signal
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import rocopt
from benchmarks.sizes import sized
from benchmarks.timing import seconds
from rocopt.runs.cluster import connect
from tests.studies.long_runs import SMALL, assert_same, loopback_cluster, output_of, python

KILLS, KILLED_DATASETS = sized(8, 1), sized(60_000, 15_000)
CHILD = """
import sys
from benchmarks.long_runs import small_study
small_study(out=sys.argv[1], progress=lambda done, total: print(done, flush=True))
"""


def small_study(**options):
    model = rocopt.models.GaussianMean(4)
    return rocopt.run_study(model, 0.5, KILLED_DATASETS, batch_size=64, **SMALL, **options)


def kill_once(out, rng, environment):
    """Most kills land while chunks are being saved, and the rest while the run starts up."""
    child = python(CHILD, out, **environment)
    lines = rng.choice([0, 1, 2], p=[0.1, 0.1, 0.8])  # the first is printed before any chunk
    for _ in range(lines):
        child.stdout.readline()
    time.sleep(rng.uniform(0, 0.2 if lines else 3.0))
    child.kill()
    errors = child.communicate()[1]
    assert child.returncode == -signal.SIGKILL, f"The run ended before its kill. {errors}"


def kills(folder):
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(folder / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    rng, out = np.random.default_rng(0), folder / "study"
    for _ in range(KILLS):
        kill_once(out, rng, cache)
    counts = output_of(python(CHILD, out, **cache)).split()
    assert_same(rocopt.load(out), small_study())
    row = {"Kills": KILLS, "Datasets saved by the last kill": int(counts[0])}
    return row | {"Datasets in all": int(counts[-1]), "Equal to an unbroken study": "yes"}


def workers(folder):
    datasets, rates = sized(12_000, 500), {}
    with loopback_cluster(folder) as cluster, connect(cluster.address) as client:
        processes = [cluster.add_worker(core) for core in sorted(os.sched_getaffinity(0))[:2]]
        client.wait_for_workers(2)
        rocopt.default_study(min(datasets, 4000), executor=client, out=folder / "warm-up")
        for count in 2, 1:
            job = partial(rocopt.default_study, datasets, executor=client, out=folder / str(count))
            rates[count] = 2 * datasets / seconds(job)
            processes.pop().kill()
            while len(client.nthreads()) == count:
                time.sleep(0.1)
    assert_same(rocopt.load(folder / "1"), rocopt.load(folder / "2"))
    row = {"Datasets per second: one worker": rates[1], "Two workers": rates[2]}
    return row | {"Two workers' speed ÷ one's": rates[2] / rates[1]}


def measure():
    for part in kills, workers:
        with tempfile.TemporaryDirectory() as scratch:
            yield part.__name__, part(Path(scratch))
