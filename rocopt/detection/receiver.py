"""Both forms of the GLRT as receivers, with the estimates that they find."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from rocopt.base.arguments import seed_number
from rocopt.compute.lanes import where_lanes
from rocopt.compute.streams import GIVEN_DATA, dataset_streams
from rocopt.detectors.base import plan_for
from rocopt.detectors.ratios import GLRT, MaxRatio
from rocopt.inference.analysis import analyse
from rocopt.inference.maxima.ratio import maximum_ratio
from rocopt.inference.options import offered_plan
from rocopt.inference.results import Maxima
from rocopt.inference.status import Status, flag, warn_of_failures
from rocopt.inference.target import summarise
from rocopt.inference.widths import batch_width
from rocopt.models import BaseModel
from rocopt.models.base import check_model
from rocopt.models.datasets import as_datasets, take
from rocopt.runs.collect import over_batches


@dataclass(frozen=True, eq=False, repr=False)
class Fits:
    """A GLRT and its estimates, with the datasets on a first axis. A failed dataset's are NaN.

    Attributes:
        log_glrt01: The log of the test's ratio, H0 over H1.
        mle: H1's parameters at the maximum.
        null_mle: H0's.
        status: 0, or the `rocopt.Status` that says why the dataset failed.
    """

    log_glrt01: np.ndarray
    mle: Any
    null_mle: Any
    status: np.ndarray

    @property
    def unbounded(self) -> np.ndarray:
        """Which datasets have no maximum."""
        return np.isinf(self.log_glrt01)

    def __repr__(self) -> str:
        failed, endless = np.count_nonzero(self.status), self.unbounded.sum()
        return f"Fits({len(self.status):,} datasets, {endless:,} unbounded, {failed:,} failed)"


def glrt(model: BaseModel, xs: Any, form: Any = None, seed: int = 0) -> Fits:
    """The GLRT receiver alone, on datasets stacked on a first axis.

    `form` is `GLRT()`, the default, or `MaxRatio()`. Both search the priors' supports.
    """
    model, seed, form = check_model(model), seed_number(seed), GLRT() if form is None else form
    if not isinstance(form, GLRT | MaxRatio):
        raise TypeError(f"form must be rocopt.GLRT() or rocopt.MaxRatio(), got {form!r}.")
    xs, count = as_datasets(xs)
    plan = plan_for(model, [form], offered_plan(model, 0, "auto", None))

    def work(indices: np.ndarray) -> tuple[Maxima | None, np.ndarray]:
        summaries = summarise(model, take(xs, indices))
        if not plan.maximum:
            return maximum_ratio(model, summaries, len(indices)), np.zeros(len(indices), np.int8)
        found = analyse(model, summaries, dataset_streams(seed, GIVEN_DATA, indices), plan)
        return found.maxima, found.status

    maxima, status = over_batches(work, count, batch_width(model, take(xs, 0), plan, None, count))
    with np.errstate(invalid="ignore"):
        results = maxima.log_glrt01, *maxima.params[::-1]
    status = flag(status, np.isnan(results[0]), Status.NO_MAXIMUM)
    warn_of_failures(status)
    nothing = jax.tree.map(lambda x: np.full_like(x, np.nan), results)
    log_glrt01, mle, null_mle = where_lanes(status == Status.OK, results, nothing)
    return Fits(log_glrt01, mle, null_mle, status)
