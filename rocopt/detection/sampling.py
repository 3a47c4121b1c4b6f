"""`sample`: one Markov chain for each of many datasets."""

from dataclasses import dataclass
from typing import Annotated

import jax
import numpy as np

from rocopt.base.arguments import whole_number
from rocopt.compute.axes import Mask, PerRow
from rocopt.detection.batches import Running, pinned_for
from rocopt.detection.local_draws import with_locals
from rocopt.inference import Engine, Options, Stages, Status
from rocopt.inference.options import MAX_DRAWS, MIN_DRAWS, check_kept_draws
from rocopt.inference.status import Statuses, warn_of_failures
from rocopt.models import BaseModel
from rocopt.models.axes import Datasets, RowParams
from rocopt.models.datasets import as_datasets
from rocopt.runs.cluster import Client
from rocopt.runs.collect import Progress
from rocopt.runs.store import Folder


@dataclass(frozen=True, eq=False)
class Chains:
    """One chain per dataset, in chain order. A failed dataset's draws are NaN.

    Attributes:
        log_lr01: log LR, as (datasets, draws). It is NaN if the null is on a hyperparameter of a
            site that is not integrated out.
        params: H1's parameters, as (datasets, draws, ...), with the structure of the prior, and
            with any local parameters.
        ess: The effective size of each chain of log LR.
        rhat: Split R-hat: the largest over log LR and the parameters.
        divergences: The number of divergent NUTS transitions.
        attempts: How hard each dataset was tried, from 1 to 4.
        status: 0, or the `rocopt.Status` that says why the dataset failed.
    """

    log_lr01: Annotated[np.ndarray, "datasets draws"]
    params: RowParams
    ess: PerRow
    rhat: PerRow
    divergences: PerRow
    attempts: PerRow
    status: Statuses

    @property
    def failed(self) -> Mask:
        """Which datasets failed."""
        return self.status != Status.OK

    def __repr__(self) -> str:
        datasets, draws = self.log_lr01.shape
        return (
            f"Chains({datasets:,} datasets × {draws:,} draws, median effective size "
            f"{np.median(self.ess):,.0f}, {self.failed.sum():,} failed)"
        )


def sample(
    model: BaseModel,
    xs: Datasets,
    draws: int = 1000,
    sampler: str = "auto",
    seed: int = 0,
    *,
    keep_params: bool = True,
    engine: Engine | str | None = None,
    batch_size: int | None = None,
    out: Folder | None = None,
    executor: Client | None = None,
    progress: Progress | None = None,
) -> Chains:
    """Draw from the posterior under H1 of every dataset in `xs`.

    Args:
        model: The test.
        xs: The datasets, stacked on a first axis.
        draws: The length of each chain, after warm-up.
        sampler: "slice", "nuts", or "auto" to choose for each dataset.
        seed: With a dataset's index, it fixes that dataset's random stream.
        keep_params: False keeps only log LR.
        engine: "adaptive", "scan" or "smc", to use that alone; or one of your own, to try first.
        batch_size: Datasets to run at once. By default it is sized for the device.
        out: A folder to save the chains in as they finish. The same call resumes it.
        executor: A Dask client to run on.
        progress: A function to call with the number of datasets finished, and their total.
    """
    xs, count = as_datasets(xs)
    model = pinned_for(model, xs)
    draws = whole_number("draws", draws, MIN_DRAWS, MAX_DRAWS)
    options = Options.of(model, draws, sampler, engine=engine)
    stages = Stages(options, chain=True, keep_params=bool(keep_params))
    check_kept_draws(model, count, draws, stages.keep_params)

    lanes, found = Running(batch_size, out, executor, progress).analyse(
        model, xs, count, stages, seed
    )
    chain, status = found.chain, found.status()
    assert chain is not None
    chain = chain._replace(params=with_locals(lanes, chain.params))
    for values in jax.tree.leaves((chain.log_lr01, chain.params)):
        if values.dtype.kind == "f":
            values[status != Status.OK] = np.nan
    if model.tested_hyperparameters:
        chain.log_lr01[:] = np.nan
    warn_of_failures(status)
    return Chains(*chain, found.divergences, found.attempts, status)  # type: ignore[arg-type]
