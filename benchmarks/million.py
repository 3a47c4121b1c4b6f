"""The time, memory and disk of a saved study with a million datasets per hypothesis, on Linux."""

import resource
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import rocopt
from benchmarks.sizes import sized
from benchmarks.timing import timed
from rocopt.runs.store import Store

SMALL, LARGE = sized((100_000, 1_000_000), (1000, 2000))


def light_study(datasets, **options):
    """Every default detector, on datasets so quick that saving weighs more."""
    model = rocopt.models.GaussianMean(4)
    return rocopt.run_study(model, 0.5, datasets, draws=100, evaluations=512, **options)


def analyse(study):
    for detector in study.detectors:
        study.roc(detector)
        for pfa in 0.1, 0.01, 0.001:
            study.operating_point(detector, pfa)
    study.surface(rocopt.PLR())
    study.compare(rocopt.PLR(), rocopt.BayesFactor())


def saved_run(name, study_of, datasets, out):
    write, writing = Store.write, []

    def timed_write(*arguments):
        start = time.thread_time()
        write(*arguments)
        writing.append(time.thread_time() - start)

    study_of(min(datasets, 4000))  # compiles
    with mock.patch.object(Store, "write", timed_write):
        study, wall, cpu = timed(partial(study_of, datasets, out=out))
    row = {"Study": name, "Datasets": datasets, "Seconds": wall}
    row["CPU ms per dataset"] = 1e3 * cpu / (2 * datasets)
    row["Share in writing"] = f"{sum(writing) / cpu:.1%}"
    row["Failed"] = sum(study.diagnostics.failed)
    row["On disk, GB"] = sum(path.stat().st_size for path in out.rglob("*.npz")) / 1e9
    return "runs", row


def measure():
    with tempfile.TemporaryDirectory() as scratch:
        light, small, large = (Path(scratch, name) for name in ("light", "small", "large"))
        yield saved_run("`GaussianMean`, 100 draws", light_study, SMALL, light)
        yield saved_run("Default", rocopt.default_study, SMALL, small)
        yield saved_run("Default", rocopt.default_study, LARGE, large)
        study, loading, _ = timed(partial(rocopt.load, large))
        row = {"Loading, s": loading, "Analysis, s": timed(partial(analyse, study)).wall}
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        yield "reading", row | {"Peak memory, GB": peak / 1e9}
