"""How many datasets a study runs at once."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from rocopt.compute.kernels import current_device
from rocopt.inference.options import Plan
from rocopt.inference.widths import CPU_LANES, batch_width, check_fit
from rocopt.models import BaseModel
from rocopt.runs.cluster import on_workers
from rocopt.runs.collect import saved_width

_FEW_DATASETS = 32
_FEWEST_GPU_LANES = 4096


@dataclass(frozen=True)
class Sizing:
    """The arguments of `run_study` that bear on it. `datasets` is the larger side's count."""

    batch_size: int | None = None
    datasets: int | None = None
    out: Any = None
    executor: Any = None

    def width(self, model: BaseModel, x: Any, plan: Plan) -> int:
        """The width asked for, or saved in `out`, or else one that suits datasets like `x`."""
        given = saved_width(self.out) if self.batch_size is None else self.batch_size
        choose = partial(_width, model, x, plan, given, self.datasets)
        # The devices of a cluster's workers may be nothing like this machine's.
        run = map if self.executor is None else partial(on_workers, self.executor)
        (width,) = run(choose, [self.out is not None])
        return width


def _width(
    model: BaseModel, x: Any, plan: Plan, given: int | None, datasets: int | None, saved: bool
) -> int:
    """Each width compiles anew and changes the last bits, so few depend on the study's size."""
    width = batch_width(model, x, plan, given)
    if given is None and datasets is not None:
        if current_device().platform != "cpu":
            width = min(width, max(2 ** math.ceil(math.log2(datasets)), _FEWEST_GPU_LANES))
        elif datasets <= _FEW_DATASETS and not saved:  # a saved study may yet be extended
            width = min(width, CPU_LANES[0])
    check_fit(model, x, plan, width)
    return width
