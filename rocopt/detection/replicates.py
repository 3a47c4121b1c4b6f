"""Several lanes for one dataset: independent warm-ups, chains and importance samples, pooled."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from rocopt.compute.streams import GIVEN_DATA, Use, branch, dataset_streams
from rocopt.inference.analysis import analyse
from rocopt.inference.chains.lr_chain import LrChain
from rocopt.inference.options import Plan
from rocopt.inference.results import Posterior
from rocopt.inference.status import Status, flag
from rocopt.inference.target import summarise
from rocopt.models import BaseModel
from rocopt.models.datasets import take
from rocopt.runs.collect import over_batches

_WORST_RHAT = 1.05


@dataclass(frozen=True, eq=False)
class Copies:
    """`count` datasets `xs`, each in `copies` neighbouring lanes, `width` lanes at a time."""

    model: BaseModel
    xs: Any
    count: int
    copies: int
    width: int
    seed: int

    def each(self, work: Any, first: int = 0) -> Any:
        """`work(summaries, streams)` on every batch, with the copies numbered from `first`."""

        def batch(lanes: np.ndarray) -> Any:
            datasets, copies = np.divmod(lanes, self.copies)
            streams = dataset_streams(self.seed, GIVEN_DATA, datasets)
            summaries = summarise(self.model, take(self.xs, datasets))
            return work(summaries, branch(streams, Use.COPY, first + copies))

        return over_batches(batch, self.count * self.copies, self.width)

    def analyse(self, plan: Plan, first: int = 0) -> Posterior:
        """A posterior for every lane."""
        return self.each(partial(analyse, self.model, plan=plan), first)

    def joined(self, tree: Any) -> Any:
        """Arrays of shape (lanes, n, ...) as (datasets, copies · n, ...)."""
        return jax.tree.map(lambda x: x.reshape(self.count, -1, *x.shape[2:]), tree)

    def pool(self, lanes: Posterior) -> Posterior:
        """A posterior for every dataset. It fails if any of its lanes did."""
        grouped = jax.tree.map(lambda x: x.reshape(self.count, -1, *x.shape[1:]), lanes)
        status, maxima = grouped.status.max(1), grouped.maxima
        chain = None if lanes.chain is None else pool_chains(self.model, lanes.chain, self.count)
        if maxima is not None:
            best = np.arange(self.count), np.argmax(np.nan_to_num(maxima.values, nan=-np.inf), 1).T
            values = np.stack([maxima.values[best[0], best[1][h], h] for h in (0, 1)], 1)
            params = [
                jax.tree.map(lambda x, h=h: x[best[0], best[1][h]], maxima.params[h])
                for h in (0, 1)
            ]
            maxima = maxima._replace(values=values, params=tuple(params))
        return lanes._replace(
            status=status if chain is None else flag_disagreement(status, chain, self.copies),
            attempts=grouped.attempts.max(1),
            divergences=grouped.divergences.sum(1),
            null=grouped.null[:, 0],
            chain=chain,
            weighted=self.joined(lanes.weighted),
            evidence=self.joined(lanes.evidence),
            samples=self.joined(lanes.samples),
            maxima=maxima,
        )


def flag_disagreement(status: np.ndarray, chain: LrChain, chains: int) -> np.ndarray:
    """Fail the datasets whose chains disagree by more than their noise."""
    limit = _WORST_RHAT + 5 * chains / np.maximum(chain.ess, 1)
    return flag(status, (chains > 1) & (chain.rhat > limit), Status.POOR_MIXING)


def pool_chains(model: BaseModel, lanes: LrChain, count: int) -> LrChain:
    """Each dataset's chains end to end, with R-hat now between them."""
    grouped = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), lanes)
    rhat = grouped.rhat[:, 0]
    if grouped.rhat.shape[1] > 1:
        series, space = [grouped.log_lr01], model.spaces[1]
        for site in space.sites:
            draws = space.prior.unpack(grouped.params)[site.name]
            series += [np.sin(draws), np.cos(draws)] if site.circular else [draws]
        rhat = np.fmax.reduce([_split_rhat(draws) for draws in series])
    joined = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[3:]), grouped[:2])
    return LrChain(joined[0], joined[1], grouped.ess.sum(1), rhat)


def _split_rhat(draws: np.ndarray) -> np.ndarray:
    """The largest R-hat over the axes of (datasets, chains, draws, ...)."""
    count, chains, length = draws.shape[:3]
    halves = draws[:, :, : length // 2 * 2].reshape(count, 2 * chains, length // 2, -1)
    with np.errstate(all="ignore"):
        # An entry that never varies must give exactly 0 / 0, and not a ratio of rounding errors.
        halves = halves - halves[:, :1, :1]
        between = halves.mean(2, dtype=float).var(1, ddof=1)
        ratio = between / halves.var(2, ddof=1, dtype=float).mean(1)
    return np.sqrt(1 - 1 / (length // 2) + np.fmax.reduce(ratio, 1))
