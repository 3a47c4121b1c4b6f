"""Some datasets and their posteriors: all that a detector may look at."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike

from rocopt.compute.caches import cached
from rocopt.compute.namespaces import AnyArray, Namespace
from rocopt.detectors.lr_distribution import LrDistribution, PerLevel
from rocopt.detectors.needs import chain_adds_to_samples
from rocopt.inference import REPLICATES, Evidence, Posterior, Stages
from rocopt.inference.chains.lr_chain import LrChain, WeightedLr, WeightedParams
from rocopt.inference.evidence import PerPower
from rocopt.inference.results import Maxima
from rocopt.models import BaseModel
from rocopt.models.axes import Datasets, RowParams

Value = TypeVar("Value")
PerDataset = Annotated[AnyArray, "datasets"]
_EXAMPLE_DRAWS = 16


@dataclass(frozen=True, eq=False)
class Analysed:
    """A batch of datasets, with what the detectors said that they `Needs`.

    Every array has the datasets on its first axis. Parameters have the structure of the prior.

    Attributes:
        data: The datasets.
        xp: The module that the arrays belong to: `numpy` or `jax.numpy`.
    """

    model: BaseModel
    data: Datasets
    stages: Stages
    posterior: Posterior
    #: Gives log LR at the true parameters, which only a study knows.
    true_log_lr01: Callable[[], PerDataset] | None = None
    xp: Namespace = np

    @property
    def log_lr01(self) -> Annotated[AnyArray, "datasets draws"]:
        """log LR along each dataset's chain."""
        return _needed(self.posterior.chain, "chain=True").log_lr01

    @property
    def params(self) -> RowParams:
        """H1's parameters along each dataset's chain, each as (datasets, draws, ...)."""
        return _needed(_needed(self.posterior.chain, "params=True").params, "params=True")

    def samples(self, hypothesis: int = 1) -> WeightedParams:
        """The pair (parameters, weights), as (datasets, samples, ...) and (datasets, samples).

        Each dataset's weights sum to 1. A sample of weight 0 may hold any value, even NaN.
        """
        found = _needed(self.posterior.samples, "samples=True")[hypothesis]
        if found is None:  # a point null is its own single sample
            space, count = self.model.spaces[0], len(self.posterior.attempts)
            fixed = space.prior.pack(space.fixed)
            params = jax.tree.map(lambda x: self.xp.broadcast_to(x, (count, 1, *x.shape)), fixed)
            return WeightedParams(params, self.xp.ones((count, 1)))
        total = found.weights.sum(1, keepdims=True, dtype=float)  # over any pooled lanes
        return found._replace(weights=found.weights / total)

    @property
    def log_bf01(self) -> PerDataset:
        """log BF."""
        return self.log_fbf01(0.0)

    def log_fbf01(self, b: float) -> PerDataset:
        """log FBF(b)."""
        return self.scaled_log_fbf01([b])[:, 0] * (1 - b)

    def scaled_log_fbf01(self, powers: ArrayLike) -> PerPower:
        """log FBF(b) / (1 − b) at each of `powers`. At b = 1 it is the posterior mean of log LR."""
        wanted = np.ravel(powers).tolist()
        _needed(set(wanted) <= set(self.stages.powers) or None, f"powers={tuple(wanted)}")
        return self.scaled_evidence[0][:, [self.stages.powers.index(b) for b in wanted]]

    def lr_above(self, log_zeta: float = 0.0) -> PerDataset:
        """The posterior probability that log LR exceeds `log_zeta`, which is 1 − PLR(ζ)."""
        return self.lr.above(log_zeta)

    def log_lr01_quantiles(self, levels: ArrayLike) -> PerLevel:
        """Posterior quantiles of log LR, as (datasets, levels). The `levels` must rise."""
        return self.lr.quantiles(np.ravel(levels))

    @property
    def log_glrt01(self) -> PerDataset:
        """log GLRT: the ratio of the likelihoods' maxima."""
        return _needed(self.posterior.maxima, "maximum=True").log_glrt01

    @property
    def mle(self) -> RowParams:
        """The parameters that maximise H1's likelihood."""
        return _needed(self.posterior.maxima, "maximum=True").params[1]

    @property
    def log_max_ratio01(self) -> PerDataset:
        """Minus the log of the maximum of H1's likelihood over H0's."""
        return _needed(self.posterior.ratio, "ratio_maximum=True").log_glrt01

    @cached
    def chain_lr(self) -> LrDistribution:
        return LrDistribution(self.log_lr01, None, self.xp)

    @cached
    def lr(self) -> LrDistribution:
        chain, weighted = self.posterior.chain, self.posterior.weighted
        if weighted is None:
            _needed(chain, "lr_distribution=True")
            return self.chain_lr
        both = chain is not None and chain_adds_to_samples(self.model)
        return LrDistribution(self.log_lr01 if both else None, weighted, self.xp)

    @cached
    def scaled_evidence(self) -> tuple[PerPower, PerPower]:
        return self.posterior.scaled_log_fbf01(self.stages.powers, self.xp)


def _needed(value: Value | None, field: str) -> Value:
    if value is None:
        raise ValueError(f"A detector reads what it did not ask for. Add {field} to its Needs.")
    return value


def made_up_posterior(
    stages: Stages, params: tuple[RowParams, RowParams], count: int, point_null: bool, xp: Namespace
) -> Posterior:
    """A posterior of the structure that `stages` give, with arbitrary values.

    They differ among the `count` rows, and are spread about each row's `params` under (H0, H1). It
    serves to trace a user's score, and to give saved arrays their structure again.
    """
    grid = np.cos(np.arange(count * _EXAMPLE_DRAWS).reshape(count, -1) ** 2.0)
    values, weights, first = xp.asarray(3 * grid), xp.asarray(grid**2), xp.asarray(grid[:, 0])

    def draws_of(h: int) -> RowParams:
        def spread(x: AnyArray) -> AnyArray:
            return x[:, None] * (1 + grid.reshape(*grid.shape, *[1] * (x.ndim - 1)) / 4)

        return jax.tree.map(spread, params[h])

    def under_both(result: Callable[[int], Value]) -> tuple[Value | None, Value]:
        return None if point_null else result(0), result(1)

    def evidence(h: int) -> Evidence:
        replicates = values[:, h : h + REPLICATES]
        return Evidence(replicates[..., None] * np.append(stages.powers, 1), replicates)

    kept = draws_of(1) if stages.keep_params else None
    maxima = Maxima(values[:, :2], params)
    return Posterior(
        statuses=dict.fromkeys(stages.names, np.zeros(count, np.int8)),
        attempts=np.ones(count, np.int8),
        point_null=first,
        chain=LrChain(values, kept, first, first) if stages.chain else None,
        divergences=np.zeros(count, np.int32) if stages.chain else None,
        evidence=under_both(evidence) if stages.powers else None,
        weighted=WeightedLr(values, weights, None if stages.chain else kept)
        if stages.weighted
        else None,
        samples=under_both(lambda h: WeightedParams(draws_of(h), weights))
        if stages.samples
        else None,
        maxima=maxima if stages.maximum else None,
        ratio=maxima if stages.ratio else None,
    )
