"""Several lanes for one dataset: independent warm-ups, chains and importance samples, pooled."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import jax
import numpy as np

from rocopt.compute.axes import Indices, PyTree, RowsFirst, Streams
from rocopt.compute.streams import Origin, Use, branch, dataset_streams
from rocopt.inference import Options, Posterior, Stages, Status, analyse
from rocopt.inference.chains.diagnostics import largest_rhat
from rocopt.inference.chains.lr_chain import LrChain
from rocopt.inference.results import CHAIN, Maxima
from rocopt.inference.status import failing, first_failure
from rocopt.models import BaseModel
from rocopt.models.axes import Datasets, Summaries
from rocopt.models.datasets import take
from rocopt.models.likelihoods import summarise
from rocopt.runs.trees import collect_tree

_WORST_RHAT = 1.05


@dataclass(frozen=True, eq=False)
class ReplicatedDatasets:
    """The `count` datasets `xs`, each in `copies` neighbouring lanes, `width` lanes at a time."""

    model: BaseModel
    xs: Datasets
    count: int
    copies: int
    width: int
    seed: int
    #: With the engines that were chosen for them.
    options: Options

    def each(
        self, work: Callable[[Summaries, Streams], RowsFirst], first_copy: int = 0, **running: Any
    ) -> RowsFirst:
        """`work` on every batch, with a row for each lane. `running` goes to `collect_tree`."""

        def batch(lanes: Indices) -> RowsFirst:
            datasets, copies = np.divmod(lanes, self.copies)
            streams = dataset_streams(self.seed, Origin.GIVEN, datasets)
            summaries = summarise(self.model, take(self.xs, datasets))
            return work(summaries, branch(streams, Use.COPY, first_copy + copies))

        return collect_tree(batch, self.count * self.copies, self.width, **running)

    def analyse(self, stages: Stages, first_copy: int = 0, **running: Any) -> Posterior:
        """A posterior for every lane."""
        return self.each(partial(analyse, self.model, stages=stages), first_copy, **running)

    def joined(self, tree: RowsFirst) -> RowsFirst:
        """Arrays of shape (lanes, n, ...) as (datasets, copies · n, ...)."""
        return jax.tree.map(lambda x: x.reshape(self.count, -1, *x.shape[2:]), tree)

    def pool(self, lanes: Posterior) -> Posterior:
        """A posterior for every dataset. A stage fails if it did so in any of its lanes."""
        grouped = _grouped(lanes, self.count)
        pooled = Posterior(
            statuses={stage: status.max(1) for stage, status in grouped.statuses.items()},
            attempts=grouped.attempts.max(1),
            point_null=grouped.point_null[:, 0],
            evidence=self.joined(lanes.evidence),
            weighted=self.joined(lanes.weighted),
            samples=self.joined(lanes.samples),
            maxima=_highest(grouped.maxima),
            ratio=_highest(grouped.ratio),
        )
        if lanes.chain is None:
            return pooled
        pooled = pooled._replace(divergences=grouped.divergences.sum(1))
        return with_chains(self.model, pooled, lanes.chain)


def with_chains(model: BaseModel, posterior: Posterior, chains: LrChain) -> Posterior:
    """The posterior with each dataset's `chains` end to end, failed if they disagree."""
    count = len(posterior.attempts)
    grouped = _grouped(chains, count)
    per_dataset = grouped.ess.shape[1]
    rhat = grouped.rhat[:, 0] if per_dataset == 1 else _rhat_between(model, grouped)
    draws = grouped.log_lr01, grouped.params
    log_lr01, params = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[3:]), draws)
    chain = LrChain(log_lr01, params, grouped.ess.sum(1), rhat)
    noise = 5 * per_dataset / np.maximum(chain.ess, 1)
    disagree = failing((per_dataset > 1) & (rhat > _WORST_RHAT + noise), Status.POOR_MIXING)
    status = first_failure(posterior.status([CHAIN]), disagree)
    return posterior._replace(chain=chain, statuses=posterior.statuses | {CHAIN: status})


def _grouped(tree: RowsFirst, count: int) -> PyTree:
    """Arrays of shape (lanes, ...) as (datasets, copies, ...)."""
    return jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), tree)


def _highest(grouped: Maxima | None) -> Maxima | None:
    """Under each hypothesis, the highest of the maxima that a dataset's lanes found."""
    if grouped is None:
        return None
    rows = np.arange(len(grouped.values))
    best = np.nan_to_num(grouped.values, nan=-np.inf).argmax(1).T
    values = np.stack([grouped.values[rows, best[h], h] for h in (0, 1)], 1)
    params0, params1 = (
        jax.tree.map(lambda x, h=h: x[rows, best[h]], grouped.params[h]) for h in (0, 1)
    )
    return Maxima(values, (params0, params1))


def _rhat_between(model: BaseModel, grouped: LrChain) -> Annotated[np.ndarray, "datasets"]:
    """The largest R-hat over log LR and the parameters, from (datasets, chains, draws, ...)."""
    space = model.spaces[1]
    params = space.prior.unpack(grouped.params)
    series = [(grouped.log_lr01, False)] + [(params[s.name], s.circular) for s in space.sites]
    rhats = []
    for draws, circular in series:
        entries = np.moveaxis(draws.reshape(*draws.shape[:3], -1), 0, -1)
        with np.errstate(all="ignore"):  # a constant has no R-hat
            rhats.append(largest_rhat(entries, np.full(entries.shape[2], circular), np))
    return np.max(rhats, 0)
