"""`sample`: one Markov chain for each of many datasets."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from rocopt.base.arguments import one_of, seed_number, whole_number
from rocopt.compute.streams import GIVEN_DATA, dataset_streams
from rocopt.inference.analysis import analyse
from rocopt.inference.engines.choose_sampler import SAMPLERS
from rocopt.inference.options import MAX_DRAWS, MIN_DRAWS, Plan, check_memory
from rocopt.inference.status import Status, warn_of_failures
from rocopt.inference.target import summarise
from rocopt.inference.widths import batch_width
from rocopt.models import BaseModel
from rocopt.models.base import check_model
from rocopt.models.datasets import as_datasets, take
from rocopt.runs.collect import over_batches


@dataclass(frozen=True, eq=False)
class Chains:
    """One chain a dataset, in chain order. A failed dataset's draws are NaN.

    Attributes:
        log_lr01: log LR, as (datasets, draws).
        params: H1's parameters, as (datasets, draws, ...), with the structure of the prior.
        ess: The effective size of each chain of log LR.
        rhat: Split R-hat: the largest over log LR and the parameters.
        divergences: The number of divergent NUTS transitions.
        attempts: How hard each dataset was tried, from 1 to 4.
        status: 0, or the `rocopt.Status` that says why the dataset failed.
    """

    log_lr01: np.ndarray
    params: Any
    ess: np.ndarray
    rhat: np.ndarray
    divergences: np.ndarray
    attempts: np.ndarray
    status: np.ndarray

    @property
    def failed(self) -> np.ndarray:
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
    xs: Any,
    draws: int = 1000,
    sampler: str = "auto",
    seed: int = 0,
    *,
    keep_params: bool = True,
    batch_size: int | None = None,
) -> Chains:
    """Draw from the posterior under H1 of every dataset in `xs`.

    Args:
        model: The test.
        xs: The datasets, stacked on a first axis.
        draws: The length of each chain, after warm-up.
        sampler: "slice", "nuts", or "auto" to choose for each dataset.
        seed: With a dataset's index, it fixes that dataset's random stream.
        keep_params: False keeps only log LR.
        batch_size: Datasets to run at once. By default it is sized for the device.
    """
    model, seed = check_model(model), seed_number(seed)
    xs, count = as_datasets(xs)
    draws = whole_number("draws", draws, MIN_DRAWS, MAX_DRAWS)
    plan = Plan(draws, one_of("sampler", sampler, SAMPLERS), keep_params=bool(keep_params))
    check_memory(model, count, draws, plan.keep_params)

    def work(indices: np.ndarray) -> Any:
        streams = dataset_streams(seed, GIVEN_DATA, indices)
        return analyse(model, summarise(model, take(xs, indices)), streams, plan)

    found = over_batches(work, count, batch_width(model, take(xs, 0), plan, batch_size, count))
    for draws_of in jax.tree.leaves(found.chain[:2]):
        draws_of[found.status != Status.OK] = np.nan
    warn_of_failures(found.status)
    log_lr01, params, ess, rhat = found.chain
    return Chains(log_lr01, params, ess, rhat, found.divergences, found.attempts, found.status)
