"""What rocopt asks of XLA's compiler. The names here are XLA's own, and may change with it."""

import re
from typing import Any

import jax

#: Before JAX 0.11, XLA's CPU code needs more help: see also `old_xla`.
OLD_XLA = jax.__version_info__ < (0, 11)
_BATCHED_LAPACK = re.compile(r'@lapack_(?!.*num_batch_dims = "0")')
_SCATTER_INDICES = re.compile(r"stablehlo\.scatter.*?}\) : \(tensor<\S+>, tensor<(\w+)>", re.S)


def calls_batched_lapack(program: str) -> bool:
    """Whether a program, given as StableHLO text, hands LAPACK several matrices in one call."""
    return _BATCHED_LAPACK.search(program) is not None


def is_whole_program(program: str, inputs: int) -> bool:
    """Whether StableHLO text says all that a function of so many `inputs` computes.

    It leaves out which Python function a callback calls. From JAX 0.12 it also leaves out the
    values of large constants, which become further arguments.
    """
    signature = program.partition("@main(")[2].partition("\n")[0]
    calls_back = "python_cpu_callback" in program or "python_gpu_callback" in program
    return not calls_back and f"%arg{inputs}:" not in signature


def compiler_options(platform: str, program: str) -> dict[str, Any]:
    """XLA's settings for a kernel, given as StableHLO text."""
    if platform == "gpu":
        # Without the first, a resumed study or a replay could differ in its last bits. It turns off
        # the tuning on which Triton's float64 matrix products depend, so those are left to cuBLAS.
        return {"xla_gpu_deterministic_ops": True, "xla_gpu_enable_triton_gemm": False}
    if platform != "cpu":
        return {}
    skipped_passes = ["cpu-parallel-task-assigner"]  # each core has a batch of its own
    options: dict[str, Any] = {
        "xla_cpu_prefer_vector_width": 512,
        # These two take a third off the time to compile, and cost nothing at run time.
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_parallel_codegen_split_count": 4,
    }
    if OLD_XLA:
        # The newer emitters leave many broadcasts scalar, but only they have a fast scatter.
        indices = _SCATTER_INDICES.findall(program)
        options["xla_cpu_use_fusion_emitters"] = any(shape.count("x") > 1 for shape in indices)
    if OLD_XLA and "optimization_barrier" in program:
        # The first pass drops barriers before they can stop a fusion. Once it is skipped, the
        # second aborts the process on a small loop that holds a barrier.
        skipped_passes += ["cse_barrier_expander", "small-while-loop-hoisting"]
    return options | {"xla_disable_hlo_passes": ",".join(skipped_passes)}
