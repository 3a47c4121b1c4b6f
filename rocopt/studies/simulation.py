"""`simulate`: datasets drawn from a model, exactly as a study draws them."""

from rocopt.base.arguments import seed_number, whole_number
from rocopt.compute.axes import Indices
from rocopt.compute.devices import size_in_bytes
from rocopt.compute.kernels import to_host
from rocopt.compute.streams import dataset_streams
from rocopt.inference.options import MAX_KEPT_BYTES
from rocopt.inference.widths import batch_width
from rocopt.models import BaseModel
from rocopt.models.axes import Datasets, SignalLike
from rocopt.models.base import check_model
from rocopt.models.pinning import pinned
from rocopt.models.simulation import dataset_shapes, draw_batch, truths_of
from rocopt.runs.trees import collect_tree
from rocopt.studies.setup import MAX_DATASETS


def simulate(
    model: BaseModel,
    signal: SignalLike = None,
    datasets: int = 1,
    seed: int = 0,
    *,
    hypothesis: int = 1,
    null_signal: SignalLike = None,
) -> Datasets:
    """Datasets in float64, stacked on a first axis: those of `run_study` with the same arguments.

    Args:
        model: The test.
        signal: The true parameters under H1, as for `run_study`.
        datasets: How many to draw.
        seed: With a dataset's hypothesis and index, it fixes that dataset.
        hypothesis: 1 to draw them at `signal`, or 0 to draw them at `null_signal`.
        null_signal: The true parameters under H0.
    """
    model, seed = pinned(check_model(model)), seed_number(seed)
    count = whole_number("datasets", datasets, 1, MAX_DATASETS)
    h = whole_number("hypothesis", hypothesis, 0, 1)
    truths, shapes = truths_of(model, null_signal, signal), dataset_shapes(model)
    if count * size_in_bytes(shapes) > MAX_KEPT_BYTES:
        raise ValueError(f"{count:,} datasets would pass the limit of {MAX_KEPT_BYTES >> 30} GiB.")

    def work(indices: Indices) -> Datasets:
        return to_host(draw_batch(model, truths, dataset_streams(seed, h, indices), h)[0])

    return collect_tree(work, count, batch_width(model, shapes, None, datasets=count))
