"""Costs, and the rule that minimises their expectation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rocopt.base.arguments import label_text, probability, real_number
from rocopt.base.spelling import for_stdout
from rocopt.compute.axes import PerRow
from rocopt.compute.caches import cached
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.namespaces import Namespace
from rocopt.compute.purity import pure_program
from rocopt.detectors.analysed import Analysed, PerDataset
from rocopt.detectors.base import Rule, Scores
from rocopt.detectors.bayesian import BayesFactor
from rocopt.detectors.needs import Needs, require_proper
from rocopt.detectors.score_detector import ScoreDetector
from rocopt.detectors.statistic import UserFunction
from rocopt.models import BaseModel
from rocopt.models.axes import Dataset, Datasets, Params, RowParams
from rocopt.models.base import scalar
from rocopt.models.identity import Part
from rocopt.models.space import SURVEY_DRAWS, prior_draws

Cost = float | Callable[[Params], ArrayLike]
# Under each hypothesis, the names of the right decision's cost and of the error's.
_NAMES = ("c00", "c10"), ("c11", "c01")


@kernel
def _costs_at(function: UserFunction, params: RowParams, *, count: int) -> tuple[Array, Array]:
    return jax.vmap(function.call, axis_size=count)(params)


@dataclass(frozen=True, kw_only=True, repr=False)
class Costs:
    """The prior probability of H0, and the cost `cij` of deciding for Hi when Hj is true.

    A cost is a number, or a function in JAX of the true hypothesis's parameters. With the defaults
    the risk is the probability of error.

    Attributes:
        pi0: The prior probability of H0.
        c10: A false alarm.
        c01: A miss.
        c00: Deciding rightly for H0.
        c11: A detection.
    """

    pi0: float = 0.5
    c10: Cost = 1.0
    c01: Cost = 1.0
    c00: Cost = 0.0
    c11: Cost = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "pi0", probability("pi0", self.pi0))
        for h, names in enumerate(_NAMES):
            for name in names:
                if not callable(cost := getattr(self, name)):
                    object.__setattr__(self, name, real_number(name, cost))
            if not self.varies(h) and self._stake(h) <= 0:
                raise ValueError(_rewarded(h))

    def varies(self, h: int) -> bool:
        """Whether a cost under hypothesis `h` is a function."""
        return any(callable(getattr(self, name)) for name in _NAMES[h])

    def _stake(self, h: int) -> float:
        """What an error adds to the cost under hypothesis `h`, or 1 if that is a function."""
        right, wrong = (getattr(self, name) for name in _NAMES[h])
        return 1.0 if self.varies(h) else wrong - right

    @property
    def threshold(self) -> float:
        """π0 (C10 − C00) / (π1 (C01 − C11)), above which p(x|H1) / p(x|H0) decides for H1.

        A difference that depends on the parameters weights its hypothesis's integral instead.
        """
        return self.pi0 * self._stake(0) / ((1 - self.pi0) * self._stake(1))

    @cached
    def functions(self) -> list[Callable[[Params], tuple[Array, Array]]]:
        """For each hypothesis: from its parameters to the right decision's cost, and the stake.

        The *stake* is what an error adds to that cost.
        """

        def under(h: int) -> Callable[[Params], tuple[Array, Array]]:
            def right_and_stake(theta: Params) -> tuple[Array, Array]:
                given = (getattr(self, name) for name in _NAMES[h])
                right, wrong = (scalar(c(theta) if callable(c) else c, "A cost") for c in given)
                return right, wrong - right

            return right_and_stake

        return [under(0), under(1)]

    def at(self, h: int, params: RowParams, count: int) -> tuple[PerRow, PerRow]:
        """The right decision's cost, and what an error adds to it, at `count` rows of `params`."""
        if not self.varies(h):
            return np.full(count, getattr(self, _NAMES[h][0])), np.full(count, self._stake(h))
        function = self.functions[h]
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), params)
        revision = (("costs", pure_program("A cost", function, one).digest),)
        pinned = UserFunction(function, None).at_revision(revision)
        right, stake = to_host(_costs_at(pinned, params, count=count))
        if not np.isfinite(stake).all():
            raise ValueError(f"{' and '.join(_NAMES[h])} must be finite wherever the prior is.")
        if (stake < 0).any():
            raise ValueError(_rewarded(h))
        return right, stake

    def __repr__(self) -> str:
        values = {name: getattr(self, name) for name in ("pi0", "c10", "c01", "c00", "c11")}
        shown = (f"{k}=f(θ)" if callable(v) else f"{k}={v:g}" for k, v in values.items() if v)
        return for_stdout(f"Costs({', '.join(shown)})")


def _rewarded(h: int) -> str:
    right, wrong = _NAMES[h]
    return (
        f"{wrong} must exceed {right}: these costs do not penalise a {('false alarm', 'miss')[h]}. "
        "cij is the cost of deciding for Hi when Hj is true."
    )


def check_costs(costs: object) -> Costs:
    """`costs`, if that is what they are."""
    if not isinstance(costs, Costs):
        raise TypeError(f"costs must be a rocopt.Costs, such as Costs(c01=10); got {costs!r}.")
    return costs


@dataclass(frozen=True, init=False, repr=False)
class BayesRule(ScoreDetector):
    """The detector of least risk, when the data follow the model's priors.

    The score is −log BF, plus the log of H1's posterior mean of C01 − C11 if that is a function,
    minus that of H0's C10 − C00. Its threshold is the log of `costs.threshold`.

    Args:
        costs: By default those of the least probability of error.
        name: The label in tables and plots.
    """

    from_likelihood_alone = True

    label: str = "Bayes rule"
    weighs_h0: bool = False
    weighs_h1: bool = False
    given_costs: Costs | None = field(default=None, compare=False)

    def __init__(self, costs: Costs | None = None, name: str = "Bayes rule") -> None:
        costs = Costs() if costs is None else check_costs(costs)
        self._set(label=label_text(name), above=math.log(costs.threshold), given_costs=costs)
        self._set(weighs_h0=costs.varies(0), weighs_h1=costs.varies(1))

    @property
    def costs(self) -> Costs:
        """Those that it was built with."""
        if self.given_costs is None:
            raise ValueError(
                f"A file does not hold the costs of {self!r}. Give them again, as "
                "rocopt.load_detector(path, costs)."
            )
        return self.given_costs

    @property
    def own_costs(self) -> Costs:
        return self.costs

    @property
    def _weighed(self) -> list[int]:
        """The hypotheses whose stake is a function of the parameters."""
        return [h for h, weighs in enumerate((self.weighs_h0, self.weighs_h1)) if weighs]

    def needs(self, model: BaseModel) -> Needs:
        require_proper(model)
        for h in self._weighed:
            if not self.costs.at(h, prior_draws(model.spaces[h])[0], SURVEY_DRAWS)[1].any():
                raise ValueError(_rewarded(h))
        return Needs(powers=(0.0,), samples=True)

    def score(self, analysed: Analysed, xp: Namespace) -> Scores:
        scores = -analysed.log_bf01
        for h in self._weighed:
            log_stake = xp.log(self._mean_stake(analysed, h, xp))
            scores = scores + (log_stake if h else -log_stake)
        return scores

    def _mean_stake(self, analysed: Analysed, h: int, xp: Namespace) -> PerDataset:
        """Its posterior mean under hypothesis `h`; NaN if it is negative or infinite anywhere."""
        params, weights = analysed.samples(h)
        flat = jax.tree.map(lambda x: x.reshape(weights.size, *x.shape[2:]), params)
        stakes = xp.asarray(self._stakes(h, flat, weights.size)).reshape(weights.shape)
        stakes = xp.where((stakes >= 0) & (stakes < np.inf), stakes, np.nan)
        return xp.where(weights > 0, stakes * weights, 0).sum(1)

    def _stakes(self, h: int, params: RowParams, count: int) -> Array:
        return _costs_at(UserFunction(self.costs.functions[h], self.code), params, count=count)[1]

    def user_code(self, model: BaseModel | None) -> Part | None:
        if self.given_costs is None or not self._weighed:
            return None

        def stakes(x: Dataset, params0: Params, params1: Params, key: Array) -> list[Array]:
            return [self.costs.functions[h]((params0, params1)[h])[1] for h in self._weighed]

        def values(xs: Datasets, params0: RowParams, params1: RowParams) -> list[Array]:
            count = len(jax.tree.leaves(xs)[0])
            return [self._stakes(h, (params0, params1)[h], count) for h in self._weighed]

        return Part(stakes, values)

    @property
    def is_anonymous(self) -> bool:
        return self.label == BayesRule.label

    @property
    def probe_name(self) -> str:
        return f"the costs of {self!r}"

    def with_function(self, fn: object) -> Self:
        costs = check_costs(fn)
        return self.with_scorer(lambda detector: detector._with(given_costs=costs))

    def _rule(self) -> Rule:
        return Rule(self._with(above=None) if self._weighed else BayesFactor(), self.above)

    @property
    def name(self) -> str:
        return self.label

    def __repr__(self) -> str:
        threshold = "" if self.above is None else f", threshold={self.above:.6g}"
        return f"BayesRule({self.label!r}{threshold})"
