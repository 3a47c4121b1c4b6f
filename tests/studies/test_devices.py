"""Several devices, and the sizes and precision that a GPU would get."""

import json
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import rocopt
from benchmarks.workloads import model_of
from rocopt.compute.kernels import kernel, to_host
from rocopt.inference import Options, widths
from rocopt.inference.engines import guided
from rocopt.models.simulation import dataset_shapes
from rocopt.runs.collect import Task, collect
from rocopt.studies.setup import Sizing
from tests.studies.long_runs import SMALL, assert_same, output_of, python

MODEL = rocopt.models.GaussianMean(4)


def run(datasets, **options):
    return rocopt.run_study(MODEL, 0.5, datasets, batch_size=64, **SMALL, **options)


def test_four_devices_take_whole_chunks_and_give_the_study_of_one(tmp_path):
    child = python(
        """
import json, sys, threading
from rocopt.studies.design import Design
from tests.studies.test_devices import run
together, used, draw = threading.Barrier(4), [], Design.draw
def watched(design, h, streams):
    drawn = draw(design, h, streams)
    used.append([[device.id for device in drawn[0].devices()], len(drawn[0])])
    if len(used) <= 4:
        together.wait(120)
    return drawn
Design.draw = watched
for datasets in 300, 1, 7:
    run(datasets, out=f"{sys.argv[1]}/{datasets}")
print(json.dumps(used))
""",
        tmp_path,
        JAX_PLATFORMS="cpu",
        JAX_NUM_CPU_DEVICES="4",
    )
    used = json.loads(output_of(child))
    assert {(*ids, rows) for ids, rows in used} == {(device, 64) for device in range(4)}
    with jax.default_device(jax.devices("cpu")[0]):
        for datasets in 300, 1, 7:
            study = rocopt.load(tmp_path / str(datasets))
            assert study.datasets == (datasets, datasets)
            assert_same(study, run(datasets))


def test_matrix_products_keep_full_precision_in_worker_threads():
    programs = []

    @kernel
    def product(a, b):
        programs.append(str(jax.make_jaxpr(lambda a, b: a @ b)(a, b)))
        return a @ b

    def work(indices):
        matrix = np.full((256, 256), 1 + 2**-12, np.float32)
        return {"product": to_host(product(matrix, np.ones_like(matrix)))}

    with jax.default_matmul_precision("bfloat16"):
        rows = collect({"a": Task(work, 512, 256)})["a"]
    assert (rows["product"] == 256.0625).all()
    # A CPU is exact whatever it is asked, so check what a GPU would be asked.
    assert all("Precision.HIGHEST" in program for program in programs)


@pytest.fixture
def on_gpu(monkeypatch):
    """`on_gpu(gigabytes)` has widths chosen as if for such a GPU."""

    def pretend(gigabytes):
        gpu = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": gigabytes << 30})
        monkeypatch.setattr(widths, "on_cpu", lambda: False)
        monkeypatch.setattr(widths, "current_device", lambda: gpu)
        monkeypatch.setattr(widths, "workers", lambda: [gpu, gpu])

    return pretend


def with_a_large_table():
    rows, columns = np.linspace(-1, 1, 50)[:, None], np.linspace(0, 1, 400)

    def data(eta):
        return dist.Normal(jax.nn.logsumexp(jnp.sin(eta[0] * rows + eta[1] * columns), 1), 1.0)

    return model_of(data, dist.Normal(np.zeros(2), 1.0), 0.0)


def with_a_search():
    return rocopt.models.Radar(np.ones(16), 10.0, swerling=1, frequency=(-0.3, 0.3), delay=(0, 8))


@pytest.mark.parametrize(("make", "points"), [(with_a_large_table, 512), (with_a_search, 4096)])
def test_a_gpus_batches_leave_room_for_the_models_temporaries(make, points, on_gpu, monkeypatch):
    model, lanes, needed, build = make(), 24, [], kernel._build

    def measured(*arguments):
        built = build(*arguments)
        sizes = built.call.memory_analysis()
        needed.append(sizes.temp_size_in_bytes + sizes.output_size_in_bytes)
        return built

    monkeypatch.setattr(kernel, "_build", measured)
    monkeypatch.setattr(guided, "on_cpu", lambda: False)
    detectors = [rocopt.BayesFactor(), rocopt.GLRT()]
    rocopt.run_study(model, None, 1, 0, detectors=detectors, evaluations=points, batch_size=lanes)
    on_gpu(16)
    width = widths.batch_width(model, dataset_shapes(model), Options(0, "auto", points))
    assert 1 / 64 < width * max(needed) / lanes / 2**34 < 1 / 4


def test_the_width_follows_a_gpus_memory_and_the_models_size(on_gpu):
    def width(samples):
        model, x = rocopt.models.GaussianMean(samples), jax.ShapeDtypeStruct((samples,), "float64")
        chosen = widths.batch_width(model, x, options)
        with pytest.raises(ValueError, match="this GPU has"):
            widths.batch_width(model, x, options, requested=8 * chosen)
        return chosen

    options = Options(draws=1000, sampler="auto", evaluations=2048)
    on_gpu(4)
    small = width(4)
    assert width(10**6) < small / 32
    on_gpu(16)
    assert width(4) == 4 * small

    x = jax.ShapeDtypeStruct((4,), "float64")
    chosen = [Sizing(datasets=n).width(MODEL, x, options) for n in (10, 4000, 10**6)]
    assert chosen == [4096, 4096, 4 * small]


def test_only_a_tiny_study_that_cannot_be_extended_runs_narrow(tmp_path):
    def width(datasets, **options):
        study = rocopt.run_study(MODEL, 0.5, datasets, detectors=rocopt.Clairvoyant(), **options)
        return study.settings["batch_size"]

    with jax.default_device("cpu"):  # a GPU's widths are in the test above
        assert width(10) == 16
        assert width(10, out=tmp_path) == width((10, 100)) == width(1000) == 240
