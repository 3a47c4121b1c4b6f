"""Long studies: surviving kills, a million datasets a side, and the gain from a second worker.

python -m benchmarks.long_runs kills|million|million_light|workers

Run it from the repository's root, on Linux with two cores or more.
"""

import argparse
import os
import resource
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import numpyro.distributions as dist
import psutil

import rocopt
from rocopt.models.exoplanet.model import Exoplanet, spot_profiles
from rocopt.runs.cluster import connect
from rocopt.runs.store import Store
from tests.studies.long_runs import SMALL, assert_same, loopback_cluster, output_of, python

KILLS = 50
CHILD = """
import sys
from benchmarks.long_runs import small_study
small_study(out=sys.argv[1], progress=lambda done, total: print(done, flush=True))
"""


def small_study(**options: Any) -> rocopt.Study:
    model = rocopt.models.GaussianMean(4)
    return rocopt.run_study(model, 0.5, 150_000, batch_size=64, **SMALL, **options)


def default_study(datasets: int, **options: Any) -> rocopt.Study:
    model = Exoplanet(spot_profiles(), dist.LogNormal(np.log(300), 3.5))
    return rocopt.run_study(model, [0.3, 0.3], datasets, **options)


def light_study(datasets: int, **options: Any) -> rocopt.Study:
    """Every default detector, on datasets so quick that saving weighs more."""
    model = rocopt.models.GaussianMean(4)
    return rocopt.run_study(model, 0.5, datasets, draws=100, evaluations=512, **options)


def kill_once(out: Path, rng: np.random.Generator, environment: dict[str, str]) -> None:
    """Most kills land while chunks are being saved, and the rest while the run starts up."""
    child = python(CHILD, out, **environment)
    lines = rng.choice([0, 1, 2], p=[0.1, 0.1, 0.8])  # the first is printed before any chunk
    for _ in range(lines):
        child.stdout.readline()
    time.sleep(rng.uniform(0, 0.2 if lines else 3.0))
    child.kill()
    errors = child.communicate()[1]
    assert child.returncode == -signal.SIGKILL, f"The run ended before its kill. {errors}"


def kills(folder: Path) -> None:
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(folder / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    rng, out, torn = np.random.default_rng(0), folder / "study", set()
    for _ in range(KILLS):
        kill_once(out, rng, cache)
        torn.update(out.glob("*.draft"))
    counts = output_of(python(CHILD, out, **cache)).split()
    assert_same(rocopt.load(out), small_study())
    print(
        f"{KILLS} kills, {len(torn)} of them inside a write, left {int(counts[0]):,} of "
        f"{int(counts[-1]):,} datasets. The finished study is identical to an unbroken one."
    )


def timed(job: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, and its seconds on the clock and on the CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = job()
    return result, time.perf_counter() - wall, time.process_time() - cpu


def analyse(study: rocopt.Study) -> None:
    for detector in study.detectors:
        study.roc(detector)
        for pfa in 0.1, 0.01, 0.001:
            study.operating_point(detector, pfa)
    study.surface(rocopt.PLR())
    study.compare(rocopt.PLR(), rocopt.BayesFactor())


def million(folder: Path, study_of: Callable[..., rocopt.Study] = default_study) -> None:
    write, saving = Store.write, []

    def timed_write(*arguments: Any) -> None:
        start = time.thread_time()
        write(*arguments)
        saving.append(time.thread_time() - start)

    def run(datasets: int, out: Path | None) -> rocopt.Study:
        saving.clear()
        with mock.patch.object(Store, "write", timed_write):
            study, wall, cpu = timed(lambda: study_of(datasets, out=out))
        print(
            f"{datasets:>9,} a side, {'saved' if out else 'in memory'}: {wall:.0f} s, "
            f"{cpu / datasets * 500:.4f} ms of CPU a dataset, {sum(saving) / cpu:.2%} in writing",
            flush=True,
        )
        return study

    study_of(4000, out=folder / "warm-up")
    study = run(1_000_000, folder / "large")
    print(f"{study}\nAnalysis: {timed(lambda: analyse(study))[2]:.0f} s of CPU")
    study = None
    print(f"Loading: {timed(lambda: rocopt.load(folder / 'large'))[2]:.1f} s of CPU")
    size = sum(path.stat().st_size for path in (folder / "large").rglob("*.npz"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"Peak memory: {peak / 1e9:.2f} GB. On disk: {size / 1e9:.2f} GB.")
    run(100_000, folder / "small")
    run(100_000, None)


def million_light(folder: Path) -> None:
    million(folder, light_study)


def workers(folder: Path, datasets: int = 15_000) -> None:
    with loopback_cluster(folder) as cluster, connect(cluster.address) as client:
        processes = [cluster.add_worker(core) for core in sorted(os.sched_getaffinity(0))[:2]]
        client.wait_for_workers(2)
        default_study(4000, executor=client, out=folder / "warm-up")
        rates = {}
        for count in 2, 1:
            out = folder / str(count)
            watched = [psutil.Process(process.pid) for process in processes]
            for process in watched:
                process.cpu_percent()
            wall = timed(lambda out=out: default_study(datasets, executor=client, out=out))[1]
            rates[count] = 2 * datasets / wall
            shares = " and ".join(f"{process.cpu_percent():.0f}%" for process in watched)
            print(f"{rates[count]:,.0f} datasets a second, from workers with {shares} of a core")
            processes.pop().kill()
            while len(client.nthreads()) == count:
                time.sleep(0.1)
    assert_same(rocopt.load(folder / "1"), rocopt.load(folder / "2"))
    print(f"Two workers give {rates[2] / rates[1]:.2f} times the throughput of one.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["kills", "million", "million_light", "workers"])
    with tempfile.TemporaryDirectory() as scratch:
        globals()[parser.parse_args().part](Path(scratch))
