"""Cutting datasets into batches of one width, and keeping every core or device busy with them."""

import math
from typing import Any

import jax
import numpy as np
import psutil

from rocopt.base.arguments import whole_number
from rocopt.compute.devices import size_in_bytes, workers
from rocopt.compute.kernels import current_device, kernel
from rocopt.inference.options import Plan
from rocopt.models import BaseModel
from rocopt.models.broadcasts import refuse_crossed_data

MAX_BATCH = 2**20
CPU_LANES = (16, 256)
_CPU_CACHE = 2**20
_CPU_MEMORY = 2**28
_CPU_ARRAY = 2**24  # larger arrays come fresh from the system, a page fault at a time
_GPU_LANES = 2**17


def batch_width(
    model: BaseModel, x: Any, plan: Plan, requested: int | None = None, datasets: int | None = None
) -> int:
    """Lanes a batch, for datasets like `x`: what fits a CPU's cache, or a share of a GPU's memory.

    Given the number of `datasets`, a batch is no wider than it takes to share them out.
    """
    if requested is not None:
        return whole_number("batch_size", requested, 1, MAX_BATCH)
    summary, size, memory = _footprint(model, x, plan)
    device = current_device()
    if device.platform == "cpu":
        hot = (summary + 8 * size**2) * np.dtype(model.precision).itemsize / 8
        fitting = min(_CPU_CACHE / hot, _CPU_ARRAY / (8 * (size + 1) * (plan.draws + 1)))
        most = min(np.clip(fitting, *CPU_LANES), _CPU_MEMORY / memory)
    else:
        most = min(_GPU_LANES, _device_memory(device) / 4 / memory)
    width = 2 ** int(math.log2(max(most, 1)))
    if device.platform == "cpu" and width >= 4 * CPU_LANES[0]:
        width -= CPU_LANES[0]  # rows a power of 2 apart would evict each other from the cache
    if datasets is None:
        return width
    share = max(datasets / len(workers()), min(datasets, CPU_LANES[0]))
    return min(width, 2 ** math.ceil(math.log2(share)))


def check_fit(model: BaseModel, x: Any, plan: Plan, width: int) -> None:
    """Refuse batches that cannot fit in the device's memory, with every worker holding one."""
    device, devices = current_device(), workers()
    sharing = len(devices) if device.platform == "cpu" else devices.count(device)
    needed, limit = sharing * width * _footprint(model, x, plan)[2], _device_memory(device)
    if needed > limit:
        raise ValueError(
            f"Batches of {width:,} datasets need about {needed / 1e9:,.1f} GB, and this "
            f"{device.platform.upper()} has {limit / 1e9:,.1f} GB. Lower batch_size or draws."
        )


def _footprint(model: BaseModel, x: Any, plan: Plan) -> tuple[int, int, int]:
    """The bytes of a dataset's summary, the number of parameters, and all the bytes of a lane."""
    one = jax.tree.map(lambda a: jax.ShapeDtypeStruct((1, *a.shape), a.dtype), x)
    summary = size_in_bytes(_summaries.shapes(model, one))
    size = max(space.size for space in model.spaces)
    memory = 3 * size_in_bytes(x) + 4 * summary + 24 * (size + 2) * (plan.draws + plan.evaluations)
    if plan.draws or plan.evaluations or plan.maximum:
        memory += model.workspace
    return summary, size, memory


def _device_memory(device: Any) -> int:
    if device.platform == "cpu":
        return psutil.virtual_memory().total
    return (device.memory_stats() or {}).get("bytes_limit", 2**33)


@kernel
def _summaries(model: BaseModel, xs: Any) -> Any:
    """Check that the likelihood can take these datasets, and summarise them."""
    x = jax.tree.map(lambda a: a[0], xs)
    model.check_data(x)
    for h, space in enumerate(model.spaces):
        params = space.constrain(jax.numpy.zeros(space.size))[0]
        model.log_density(h, x, params)
        if model.runs_user_code:
            refuse_crossed_data(lambda x, h=h, at=params: model.log_density(h, x, at), x)  # type: ignore[misc]
    return model.summarise(xs)
