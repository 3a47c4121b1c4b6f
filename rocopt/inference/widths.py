"""How many lanes a batch has. The last bits of every result depend on it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, cast

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from rocopt.base.arguments import whole_number
from rocopt.compute.axes import PyTree
from rocopt.compute.devices import size_in_bytes, workers
from rocopt.compute.gathering import VECTOR_LANES
from rocopt.compute.kernels import kernel
from rocopt.compute.platform import current_device, on_cpu
from rocopt.compute.programs import equations
from rocopt.inference.options import Options
from rocopt.inference.target import Target
from rocopt.models import BaseModel
from rocopt.models.axes import Datasets, DatasetShapes, Summaries
from rocopt.models.broadcasts import refuse_crossed_data
from rocopt.models.guided import GuidedModel

MAX_BATCH = 2**20
#: On a CPU: the most lanes; the bytes that stay in one core's cache; the largest array that is not
#: fetched afresh from the system, a page fault at a time; and the bytes that a batch may take.
_CPU_LANES, _CPU_CACHE, _CPU_ARRAY, _CPU_MEMORY = 256, 2**20, 2**24, 2**28
#: The most lanes, and bytes of data, in a CPU's batch when it only evaluates likelihoods.
_CPU_PLAIN_LANES, _CPU_PLAIN_BYTES = 8192, 2**21
_GPU_LANES = 2**17
#: The fewest lanes of a study's batch on a GPU, and the most datasets of a narrow one on a CPU.
_FEWEST_GPU_LANES, TINY_STUDY = 4096, 32
#: A kernel holds at most about this many arrays the size of the largest in a likelihood, whose
#: derivatives it takes, and of the largest in a guided model's proposal.
_LIKELIHOOD_ARRAYS, _PROPOSAL_ARRAYS = 8, 3
#: A prime number of lanes, by which the arrays that grow with the batch are told from the others.
_MARKED_LANES = 1009


@dataclass(frozen=True)
class _Footprint:
    """The larger hypothesis's size, the bytes of a lane's summary, and the lane's total bytes."""

    size: int
    summary_bytes: int
    total_bytes: int


def batch_width(
    model: BaseModel,
    x: DatasetShapes,
    options: Options | None,
    requested: int | None = None,
    datasets: int | None = None,
    sharing: Literal["even", "stable", "wide"] = "even",
) -> int:
    """The lanes of a batch of datasets like `x`: what fits a CPU's cache or a share of a GPU.

    The width depends on the user's `options` and not on the stages that run, so that a result is
    the same whatever is computed beside it.

    Args:
        options: None if no posterior is computed.
        requested: The user's `batch_size`, which is taken as it is if memory allows.
        datasets: How many there are, if that is final.
        sharing: With "even", a batch is no wider than it takes to give every worker one. Each width
            is compiled anew, so with "stable" it shrinks only where nearly all of it would be
            padding. "wide" is "even" for work so light that a CPU needs wider batches.
    """
    footprint = _footprint(model, x, options)
    if requested is not None:
        width = whole_number("batch_size", requested, 1, MAX_BATCH)
    else:
        width = _widest(model, footprint, options)
        if sharing == "wide" and on_cpu():
            width = max(width, min(_CPU_PLAIN_BYTES // size_in_bytes(x), _CPU_PLAIN_LANES))
        if datasets is not None:
            width = min(width, _enough_for(datasets, stable=sharing == "stable") or width)
    _check_batch_memory(width, footprint)
    return width


def _widest(model: BaseModel, footprint: _Footprint, options: Options | None) -> int:
    if not on_cpu():
        share = _device_memory() / 2 / workers().count(current_device())
        return _power_of_2_below(min(_GPU_LANES, share / footprint.total_bytes))
    draws, size = 0 if options is None else options.draws, footprint.size
    hot_bytes = (footprint.summary_bytes + 8 * size**2) * np.dtype(model.precision).itemsize / 8
    chain_bytes = 8 * (size + 1) * (draws + 1)
    in_cache = min(_CPU_CACHE / hot_bytes, _CPU_ARRAY / chain_bytes)
    most = min(np.clip(in_cache, VECTOR_LANES, _CPU_LANES), _CPU_MEMORY / footprint.total_bytes)
    width = _power_of_2_below(most)
    # Rows that lie a large power of 2 apart would evict each other from the cache.
    return width - VECTOR_LANES if width >= 4 * VECTOR_LANES else width


def _enough_for(datasets: int, stable: bool) -> int | None:
    """The width past which a batch would be mostly padding, or None to leave it at its widest."""
    if not stable:
        return _power_of_2_above(max(datasets / len(workers()), min(datasets, VECTOR_LANES)))
    if not on_cpu():
        return max(_power_of_2_above(datasets), _FEWEST_GPU_LANES)
    return VECTOR_LANES if datasets <= TINY_STUDY else None


def _power_of_2_below(number: float) -> int:
    return 2 ** int(math.log2(max(number, 1)))


def _power_of_2_above(number: float) -> int:
    return 2 ** math.ceil(math.log2(number))


def _check_batch_memory(width: int, footprint: _Footprint) -> None:
    """Refuse batches that cannot fit in the device's memory, with every worker holding one."""
    device, devices = current_device(), workers()
    batches = len(devices) if on_cpu() else devices.count(device)
    needed, limit = batches * width * footprint.total_bytes, _device_memory()
    if needed > limit:
        raise ValueError(
            f"Batches of {width:,} datasets need about {needed / 1e9:,.1f} GB, and this "
            f"{device.platform.upper()} has {limit / 1e9:,.1f} GB. Lower batch_size or draws."
        )


def _footprint(model: BaseModel, x: DatasetShapes, options: Options | None) -> _Footprint:
    def batch(lanes: int) -> DatasetShapes:
        return jax.tree.map(lambda a: jax.ShapeDtypeStruct((lanes, *a.shape), a.dtype), x)

    summary = size_in_bytes(_checked_summaries.shapes(model, batch(1)))
    size = max(space.size for space in model.spaces)
    total = 3 * size_in_bytes(x) + 4 * summary
    if options is not None:
        total += 24 * (size + 2) * (options.draws + options.evaluations) + model.workspace
    if not on_cpu():  # a CPU's batches are too narrow for these to matter
        points = 0 if options is None else options.evaluations
        total += _temporaries.shapes(model, batch(_MARKED_LANES), points=points).size
    return _Footprint(size, summary, total)


def _device_memory() -> int:
    if on_cpu():
        return psutil.virtual_memory().total
    return (current_device().memory_stats() or {}).get("bytes_limit", 2**33)


@kernel
def _checked_summaries(model: BaseModel, xs: Datasets) -> Summaries:
    """The model's summaries, once it is shown that its likelihood can take these datasets."""
    x = jax.tree.map(lambda a: a[0], xs)
    model.check_data(x)
    for h, space in enumerate(model.spaces):
        params = space.constrain(jnp.zeros(space.size))[0]
        model.log_density(h, x, params)
        if model.runs_user_code:
            refuse_crossed_data(lambda x, h=h, at=params: model.log_density(h, x, at), x)  # type: ignore[misc]
    return model.summarise(xs)


@kernel
def _temporaries(model: BaseModel, xs: Datasets, *, points: int) -> jax.Array:
    """About as many bytes as one lane needs for the arrays that the model's own code makes.

    That is its likelihood and, if it is guided, its search and that many `points` of its proposal.
    """

    def likelihoods(xs: Datasets) -> None:
        summaries = model.summarise(xs)
        for h, space in enumerate(model.spaces):
            u = jnp.zeros((space.size, _MARKED_LANES))
            Target(model, summaries, h, jnp.float64).log_likelihood_at(u)

    def proposal(summary: PyTree, uniforms: jax.Array) -> None:
        guide = cast(GuidedModel, model)
        guide.propose(1, summary, guide.survey(1, summary, jnp.ones(())), uniforms, (1.0,))

    size = _LIKELIHOOD_ARRAYS * _largest_per_lane(likelihoods, xs)
    if model.guided and points and model.spaces[1].size:
        shape = cast(GuidedModel, model).uniforms, points, _MARKED_LANES
        inputs = model.summarise(xs), jnp.zeros(shape)
        size += _PROPOSAL_ARRAYS * _largest_per_lane(jax.vmap(proposal, -1), *inputs)
    return jnp.empty(size, jnp.uint8)


def _largest_per_lane(function: Callable[..., None], *inputs: PyTree) -> int:
    """One lane's bytes of the largest array that `function` makes from `_MARKED_LANES` lanes."""
    steps = equations(jax.make_jaxpr(function)(*inputs))
    arrays = (result.aval for step in steps for result in step.outvars)
    sizes = (size_in_bytes(a) for a in arrays if isinstance(a, jax.core.ShapedArray))
    return max((size for size in sizes if size % _MARKED_LANES == 0), default=0) // _MARKED_LANES
