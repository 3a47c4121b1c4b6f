import jax
import numpy as np

from rocopt.compute.compiler import compiler_options
from rocopt.compute.kernels import kernel, to_host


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
