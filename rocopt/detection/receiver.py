"""`glrt`: either form of the GLRT on its own, with the estimates that it finds."""

from dataclasses import dataclass

import jax
import numpy as np

from rocopt.compute.axes import Mask, PerRow
from rocopt.compute.lanes import where_rows
from rocopt.detection.batches import Running, pinned_for
from rocopt.detectors import GLRT, Detector, MaxRatio, Needs
from rocopt.detectors.needs import stages_for
from rocopt.inference import Engine, Options, Status
from rocopt.inference.status import Statuses, failing, first_failure, warn_of_failures
from rocopt.models import BaseModel
from rocopt.models.axes import Datasets, RowParams
from rocopt.models.datasets import as_datasets
from rocopt.runs.collect import Progress


@dataclass(frozen=True, eq=False, repr=False)
class Fits:
    """A GLRT and its estimates, with the datasets on a first axis. A failed dataset's are NaN.

    Attributes:
        log_glrt01: The log of the test's ratio, H0 over H1.
        mle: H1's parameters at the maximum.
        null_mle: H0's.
        status: 0, or the `rocopt.Status` that says why the dataset failed.
    """

    log_glrt01: PerRow
    mle: RowParams
    null_mle: RowParams
    status: Statuses

    @property
    def unbounded(self) -> Mask:
        """Which datasets have no maximum."""
        return np.isinf(self.log_glrt01)

    def __repr__(self) -> str:
        failed, endless = np.count_nonzero(self.status), self.unbounded.sum()
        return f"Fits({len(self.status):,} datasets, {endless:,} unbounded, {failed:,} failed)"


def glrt(
    model: BaseModel,
    xs: Datasets,
    form: GLRT | MaxRatio | None = None,
    seed: int = 0,
    *,
    engine: Engine | str | None = None,
    progress: Progress | None = None,
) -> Fits:
    """The GLRT receiver alone. It searches the priors' supports.

    Args:
        model: The test.
        xs: The datasets, stacked on a first axis.
        form: `GLRT()`, the default, or `MaxRatio()`.
        seed: It fixes everything random.
        engine: "adaptive", "scan" or "smc", to use that alone; or one of your own, to try first.
        progress: A function to call with the number of datasets finished, and their total.
    """
    form = GLRT() if form is None else form
    xs, count = as_datasets(xs)
    model = pinned_for(model, xs)
    needs = form.needs(model) if isinstance(form, Detector) else None
    if needs not in (Needs(maximum=True), Needs(ratio_maximum=True)):
        raise TypeError(f"form must be rocopt.GLRT() or rocopt.MaxRatio(), got {form!r}.")
    stages = stages_for(model, [needs], Options.of(model, engine=engine))
    _, found = Running(progress=progress).analyse(model, xs, count, stages, seed)
    maxima = found.maxima or found.ratio
    assert maxima is not None
    with np.errstate(invalid="ignore"):
        results = maxima.log_glrt01, maxima.params[1], maxima.params[0]
    status = first_failure(found.status(), failing(np.isnan(results[0]), Status.NO_MAXIMUM))
    warn_of_failures(status)
    nothing = jax.tree.map(lambda x: np.full_like(x, np.nan), results)
    log_glrt01, mle, null_mle = where_rows(status == Status.OK, results, nothing)
    return Fits(log_glrt01, mle, null_mle, status)
