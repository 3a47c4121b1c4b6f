"""Studies on a real Dask scheduler with two worker processes, which lack the model's file."""

import os
import socket
import sys
import threading
from collections import Counter
from importlib import import_module

import numpy as np
import pytest

import rocopt
from rocopt.runs import cluster as clusters
from rocopt.runs.cluster import connect
from rocopt.runs.collect import Task, collect
from tests.studies.long_runs import SMALL, assert_same, loopback_cluster

pytest.importorskip("distributed")

CONSTANTS = """
import jax, jax.numpy as jnp
with jax.enable_x64(True):
    OFFSETS = 1e4 + jnp.arange(1, 5) / 7e4  # float32 would make them all 1e4
def centred(x):
    return x - OFFSETS
"""
MODEL = """
import os
import jax, jax.numpy as jnp, numpyro.distributions as dist, rocopt
import private_constants

TRACES = __file__ + ".traces"

def log_likelihood(x, eta):
    with open(TRACES, "a") as file:
        print(os.getpid(), file=file)
    return -jnp.sum((private_constants.centred(x) - eta) ** 2) / 2

def simulate(key, eta):
    return private_constants.OFFSETS + eta + jax.random.normal(key, (4,))

def first(x):
    return x[0]

model = rocopt.Model(log_likelihood, dist.Normal(0.25, 2.0), 0.0, simulate)
signal = dist.Uniform(0.5, 1.5)
"""


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    (folder / "private_constants.py").write_text(CONSTANTS)
    (folder / "private_model.py").write_text(MODEL)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield import_module("private_model")
    del sys.modules["private_model"], sys.modules["private_constants"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with loopback_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.workers = [cluster.add_worker(), cluster.add_worker()]
        with connect(cluster.address) as cluster.client:
            cluster.client.wait_for_workers(2, timeout=120)
            yield cluster


def test_failures_on_either_side_are_explained(cluster, monkeypatch):
    def run(work):
        return collect({"a": Task(work, 4, 2)}, executor=cluster.client)

    with pytest.raises(ZeroDivisionError):
        run(lambda indices: 1 / 0)
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be sent to the workers"):
        run(lambda indices: lock)
    monkeypatch.setattr(clusters, "version", lambda package: "0.0")
    with pytest.raises(ValueError, match="Install the same versions"):
        run(lambda indices: {"index": indices})


def test_a_users_datasets_give_the_same_posteriors_on_the_workers(cluster):
    model, xs = rocopt.models.GaussianMean(4), np.random.default_rng(0).normal(size=(40, 4))

    def run(**running):
        found = rocopt.detect_many(model, xs, draws=64, batch_size=16, **running)
        return found.log_bf01, *rocopt.sample(model, xs, 64, batch_size=16, **running).params.T

    np.testing.assert_array_equal(run(executor=cluster.client), run())


def test_two_workers_give_the_local_study_even_if_one_is_killed(cluster, private, tmp_path):
    detectors = [*SMALL["detectors"], rocopt.Statistic(private.first)]

    def run(**options):
        options = SMALL | {"detectors": detectors, "batch_size": 240} | options
        return rocopt.run_study(private.model, private.signal, 240 * 24 + 9, **options)

    def traces():
        with open(private.TRACES) as file:
            return Counter(map(int, file))

    with pytest.raises(ModuleNotFoundError):
        cluster.client.submit(import_module, "private_model").result()
    local, victim, counts = run(), cluster.workers[0], []
    in_one_process = traces()[os.getpid()]
    assert_same(run(executor=cluster.client), local)
    for worker in cluster.workers:  # each ran chunks, and traced no more than one process needs
        assert 0 < traces()[worker.pid] <= in_one_process

    def kill_halfway(done, total):
        counts.append(done)
        if done >= total / 2:
            victim.kill()

    assert_same(run(executor=cluster.client, out=tmp_path, progress=kill_halfway), local)
    assert victim.wait(10) < 0
    assert sorted(np.diff(counts)) == [9] * 2 + [240] * 48
    assert_same(rocopt.load(tmp_path), local)
    left = cluster.client.run(lambda dask_worker: list(dask_worker.plugins))
    assert not any(name.startswith("rocopt") for names in left.values() for name in names)


def test_a_lost_scheduler_is_an_error_after_which_the_run_resumes(cluster, tmp_path):
    def kill(done, total):
        if done:
            cluster.scheduler.kill()

    tasks = {"a": Task(lambda indices: {"index": indices}, 500, 1)}
    options = {"out": tmp_path, "manifest": {"kind": "table"}}
    with pytest.raises(ConnectionError, match="running again resumes"):
        collect(tasks, executor=cluster.client, progress=kill, **options)
    assert collect(tasks, **options)["a"]["index"].tolist() == list(range(500))


def test_bad_executors_and_addresses_are_named(monkeypatch):
    with pytest.raises(TypeError, match="executor must be a Dask client"):
        rocopt.run_study(rocopt.models.GaussianMean(4), executor="a name")
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(ValueError, match="No Dask scheduler answered"):
            connect(f"tcp://127.0.0.1:{silent.getsockname()[1]}")
    with pytest.raises(ValueError, match="address is like"):
        connect(" ")
