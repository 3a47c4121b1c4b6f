"""`simulate`: datasets drawn from a model, exactly as a study draws them."""

from typing import Any

import numpy as np

from rocopt.base.arguments import seed_number, whole_number
from rocopt.compute.devices import size_in_bytes
from rocopt.compute.kernels import to_host
from rocopt.compute.streams import dataset_streams
from rocopt.inference.options import MAX_KEPT_BYTES, Plan
from rocopt.inference.widths import batch_width
from rocopt.models import BaseModel
from rocopt.models import simulation as truth
from rocopt.models.base import check_model
from rocopt.runs.collect import over_batches
from rocopt.studies.setup import MAX_DATASETS


def simulate(
    model: BaseModel,
    signal: Any = None,
    datasets: int = 1,
    seed: int = 0,
    *,
    hypothesis: int = 1,
    null_signal: Any = None,
) -> Any:
    """Datasets in float64, stacked on a first axis: those of `run_study` with the same arguments.

    `hypothesis` is 1 to draw them at `signal`, or 0 to draw them at `null_signal`.
    """
    model, seed = check_model(model), seed_number(seed)
    count = whole_number("datasets", datasets, 1, MAX_DATASETS)
    h = whole_number("hypothesis", hypothesis, 0, 1)
    truths = truth.truths_of(model, null_signal, signal)
    shapes = truth.dataset_shapes(model, truths)
    if count * size_in_bytes(shapes) > MAX_KEPT_BYTES:
        raise ValueError(f"{count:,} datasets would pass the limit of {MAX_KEPT_BYTES >> 30} GiB.")

    def work(indices: np.ndarray) -> Any:
        return to_host(truth.draw(model, truths, dataset_streams(seed, h, indices), h)[0])

    return over_batches(work, count, batch_width(model, shapes, Plan(), datasets=count))
