"""Shared by the tests of saving and distribution, and by their benchmark."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import rocopt

ROOT = Path(__file__).parents[2]
SMALL = {"detectors": [rocopt.PLR(), rocopt.BayesFactor()], "draws": 64, "evaluations": 512}


def assert_same(first, second):
    """Two studies, array for array and bit for bit."""
    for a, b in (first.h0, second.h0), (first.h1, second.h1):
        assert a.keys() == b.keys()
        for name in a:
            np.testing.assert_array_equal(a[name], b[name], name, strict=True)


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def python(code, *arguments, **environment):
    """A new interpreter that runs `code`, with its output piped."""
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | environment,
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process, timeout=300):
    try:
        out, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return out


class Cluster:
    """`dask scheduler` and `dask worker` processes on the loopback interface."""

    def __init__(self, folder):
        self.folder, self.processes = Path(folder), []

    def start_scheduler(self):
        file = self.folder / "scheduler.json"
        options = "--port", "0", "--scheduler-file", str(file), "--idle-timeout", "600s"
        self.scheduler = self._start("scheduler", *options)
        for _ in range(1200):
            if file.exists() and (text := file.read_text()).endswith("}"):
                self.address = json.loads(text)["address"]
                return
            time.sleep(0.05)
        raise TimeoutError("The scheduler did not start.")

    def add_worker(self, core=None):
        options = "--nthreads", "1", "--no-nanny", "--memory-limit", "0"
        return self._start("worker", self.address, *options, core=core)

    def _start(self, *arguments, core=None):
        pin = [] if core is None else ["taskset", "--cpu-list", str(core)]
        local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        # Each process orders its sets in a way of its own, as separate machines would.
        environment = os.environ | {"PYTHONHASHSEED": str(len(self.processes))}
        with open(self.folder / f"{len(self.processes)}.log", "w") as log:
            command = [*pin, sys.executable, "-m", "dask", *arguments, *local]
            process = subprocess.Popen(
                command, cwd=self.folder, env=environment, stdout=log, stderr=log
            )
        self.processes.append(process)
        return process


@contextmanager
def loopback_cluster(folder):
    cluster = Cluster(folder)
    try:
        cluster.start_scheduler()
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()
