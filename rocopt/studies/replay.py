"""Making a study's datasets again from their seeds, to look at one or to score them all anew."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np

from rocopt.base.arguments import whole_number
from rocopt.compute.kernels import to_host
from rocopt.compute.streams import dataset_streams
from rocopt.inference import Stages, analyse
from rocopt.inference.status import Status
from rocopt.models.axes import Dataset, Params
from rocopt.models.likelihoods import summarise
from rocopt.runs.collect import Task, collect
from rocopt.runs.store import Arrays
from rocopt.studies.design import Design

_DRAWS = 1000


@dataclass(frozen=True, eq=False)
class Part:
    """The rows of a study that came from one seed: their datasets' indices under H0 and H1."""

    seed: int
    width: int
    indices: tuple[np.ndarray, np.ndarray]

    def records(self, design: Design) -> list[Arrays]:
        """What `design` makes of these datasets, under H0 and H1."""
        design = replace(design, seed=self.seed, width=self.width)

        def task(h: int) -> Task:
            indices = self.indices[h]
            return Task(lambda rows: design.records(h, indices[rows]), len(indices), self.width)

        return list(collect({"h0": task(0), "h1": task(1)}).values())


def end_to_end(records: Sequence[Arrays]) -> Arrays:
    """Several parts' rows, end to end, in the arrays that all of them have."""
    if len(records) == 1:
        return records[0]
    common = [key for key in records[0] if all(key in part for part in records)]
    return {key: np.asfortranarray(np.concatenate([r[key] for r in records])) for key in common}


@dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """One dataset of a study, with the whole chain that the study reduced to scores.

    Attributes:
        data: The dataset, as `rocopt.detect` takes it.
        true_params: The parameters that it was simulated at. Under H0 with `min_pfa` it may have
            come from the mixture instead, and this is None.
        log_lr01: log LR along the chain. A failed dataset keeps its draws, for inspection.
        params: H1's parameters along the chain, as (draws, ...).
        status: Whether the chain failed, and why.
    """

    data: Dataset
    true_params: Params | None
    log_lr01: np.ndarray
    params: Params
    ess: float
    rhat: float
    status: Status

    def __repr__(self) -> str:
        return (
            f"Replay({len(self.log_lr01):,} draws, effective size {self.ess:,.0f}, "
            f"R-hat {self.rhat:.3f}; {self.status.reason})"
        )


def replay(design: Design, parts: Sequence[Part], h: int, row: int) -> Replay:
    """The dataset in one row of hypothesis `h`'s arrays."""
    h = whole_number("hypothesis", h, 0, 1)
    row = whole_number("index", row, 0, sum(len(part.indices[h]) for part in parts) - 1)
    for part in parts:
        if row < len(part.indices[h]):
            break
        row -= len(part.indices[h])
    # Bits depend on the batch's width, so the dataset fills a whole one.
    streams = dataset_streams(part.seed, h, np.full(part.width, part.indices[h][row]))
    xs, params, weights = design.draw(h, streams)
    options = design.stages.options
    stages = Stages(replace(options, draws=options.draws or _DRAWS), chain=True, keep_params=True)
    found = analyse(design.model, summarise(design.model, xs), streams, design.piloted(stages))
    data, chain = jax.tree.map(lambda x: x[0].copy(), to_host((xs, found.chain)))
    true = jax.tree.map(lambda x: x[..., 0].copy(), to_host(params[h])) if weights is None else None
    quality = float(chain.ess), float(chain.rhat), Status(found.status()[0])
    return Replay(data, true, chain.log_lr01, chain.params, *quality)
