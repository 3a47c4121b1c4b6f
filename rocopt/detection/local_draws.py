"""Draws of the parameters that a model integrates out, given draws of the others."""

import math
from collections.abc import Mapping
from typing import Annotated

import jax
import numpy as np

from rocopt.compute import streams
from rocopt.compute.axes import Indices, Keys
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import lanes_first, lanes_last
from rocopt.compute.streams import Origin, Use, branch, dataset_streams
from rocopt.detection.replicates import ReplicatedDatasets
from rocopt.inference.options import MAX_KEPT_BYTES
from rocopt.models import BaseModel
from rocopt.models.axes import LaneParams, RowParams, Summaries
from rocopt.models.datasets import take
from rocopt.models.likelihoods import summarise
from rocopt.models.pinning import require_unchanged
from rocopt.runs.trees import collect_tree

Draws = Annotated[Mapping[str, np.ndarray], "each as (datasets, draws, ...)"]
#: The draws that one lane makes in one call.
_RUN = 64


def with_locals(lanes: ReplicatedDatasets, params: RowParams) -> RowParams:
    """Draws of H1's parameters, with those of any that its likelihood has integrated out."""
    if params is None or not lanes.model.integrated:
        return params
    return {**params, **local_draws(lanes, params)}


def local_draws(lanes: ReplicatedDatasets, params: Draws) -> Draws:
    """One draw of the locals for each draw in `params`, from their conditional posterior."""
    model = lanes.model
    require_unchanged(model, take(lanes.xs, 0), "its chains ran", "run them again")
    draws = next(iter(params.values())).shape[1]
    runs = math.ceil(draws / _RUN)

    def work(indices: Indices) -> RowParams:
        datasets, run = np.divmod(indices, runs)
        places = np.minimum(run[:, None] * _RUN + np.arange(_RUN), draws - 1)
        given = {name: x[datasets[:, None], places].astype(float) for name, x in params.items()}
        # A user's datasets have no true parameters, so that branch of their streams is free.
        keys = branch(dataset_streams(lanes.seed, Origin.GIVEN, datasets), Use.TRUTH, run)
        summaries = summarise(model, take(lanes.xs, datasets))
        drawn = lanes_first(to_host(_draw(model, summaries, lanes_last(given), keys)))
        _check_size(sum(x[0].nbytes for x in drawn.values()) * runs * lanes.count)
        return drawn

    drawn = collect_tree(work, lanes.count * runs, lanes.width)
    return {k: x.reshape(lanes.count, -1, *x.shape[2:])[:, :draws] for k, x in drawn.items()}


def _check_size(needed: int) -> None:
    if needed > MAX_KEPT_BYTES:
        raise ValueError(
            f"The draws of the local parameters would take {needed / 2**30:,.0f} GiB; the limit is "
            f"{MAX_KEPT_BYTES >> 30} GiB. Pass fewer datasets at a time, or ask for fewer draws."
        )


@kernel
def _draw(model: BaseModel, summaries: Summaries, params: LaneParams, keys: Keys) -> LaneParams:
    """The parameters and the results have the draws of a run on a first axis."""

    def one(job: tuple[jax.Array, LaneParams]) -> LaneParams:
        own_keys = jax.numpy.stack(streams.threefry(keys, job[0], job[0]))
        return model.draw_locals(summaries, job[1], own_keys)

    return jax.lax.map(one, (np.arange(_RUN, dtype=np.uint32), params))
