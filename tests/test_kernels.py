import jax
import numpy as np
import pytest

from rocopt.compute import namespaces
from rocopt.compute.compiler import compiler_options
from rocopt.compute.kernels import kernel, to_host
from rocopt.detectors.lr_distribution import weighted_quantiles


def test_a_barrier_in_a_tiny_loop_compiles():
    @kernel
    def doubled(x):
        return jax.lax.fori_loop(0, 5, lambda _, y: jax.lax.optimization_barrier(y + y), x)

    assert to_host(doubled(np.ones(2))).tolist() == [32, 32]


def test_a_barrier_stops_a_fusion():
    def loops(barrier):
        lowered = jax.jit(lambda x, y: barrier(x * x + x) * y).lower(np.ones(64), np.ones((8, 64)))
        text = lowered.compile(compiler_options(jax.default_backend(), lowered.as_text())).as_text()
        return text.count(" fusion(")

    assert loops(jax.lax.optimization_barrier) == loops(lambda x: x) + 1


@pytest.mark.parametrize("count", [4096, 9000])
def test_a_gpu_takes_the_hosts_loop_over_rows_and_gives_its_results(count, monkeypatch):
    values, weights = np.random.default_rng(0).exponential(size=(2, count, 50)).astype("float32")
    values[::3, :5], weights[::3, :5] = np.inf, 0
    calls = []

    def quantiles(*row):
        calls.append(row)
        return weighted_quantiles(*row, levels=np.array([0.01, 0.5, 1 - 1e-12]))

    monkeypatch.setattr(namespaces, "on_cpu", lambda: False)
    found = namespaces.by_row(quantiles, values, weights, xp=np)
    assert len(calls) == 1
    np.testing.assert_array_equal(found, list(map(quantiles, values, weights)), strict=True)


@pytest.mark.parametrize("size", [3, 100_000])
def test_functions_that_differ_only_in_a_constant_do_not_share_a_program(size):
    def kernel_of(table):
        return kernel(lambda x: (x * table).sum())

    for table in np.random.default_rng(0).uniform(size=(2, size)):
        assert to_host(kernel_of(table)(1.0)) == pytest.approx(table.sum())
