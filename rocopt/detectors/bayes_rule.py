"""Costs, and the rule that minimises their expectation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from rocopt.base.arguments import label_text, probability, real_number
from rocopt.compute.kernels import Node, kernel, once, to_host
from rocopt.compute.lanes import lanes_first
from rocopt.detectors.base import Analysed, Detector
from rocopt.detectors.bayesian import BayesFactor, require_proper
from rocopt.models import BaseModel
from rocopt.models.base import own, scalar
from rocopt.models.space import SURVEY_DRAWS, prior_draws

Cost = float | Callable[[Any], Any]
# Under each hypothesis, the names of the right decision's cost and of the error's.
_NAMES = ("c00", "c10"), ("c11", "c01")


class _Pair(Node):
    static = ("costs",)
    runs_user_code = True

    def __init__(self, costs: tuple[Cost, ...]) -> None:
        self.costs = tuple(own(c, "A cost", "(theta)") if callable(c) else c for c in costs)


@kernel
def _evaluate(pair: _Pair, params: Any, rows: Array) -> tuple[Array, ...]:
    def one(theta: Any, _: Array) -> tuple[Array, ...]:
        return tuple(scalar(c(theta) if callable(c) else c, "A cost") for c in pair.costs)

    return jax.vmap(one)(params, rows)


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
        vars(self)["pi0"] = probability("pi0", self.pi0)
        for h, names in enumerate(_NAMES):
            for name in names:
                if not callable(cost := getattr(self, name)):
                    vars(self)[name] = real_number(name, cost)
            if not self.varies(h) and self._stake(h) <= 0:
                raise ValueError(_rewarded(h))

    def varies(self, h: int) -> bool:
        """Whether a cost under hypothesis `h` is a function."""
        return any(callable(getattr(self, name)) for name in _NAMES[h])

    def _stake(self, h: int) -> float:
        right, wrong = (getattr(self, name) for name in _NAMES[h])
        return 1.0 if self.varies(h) else wrong - right

    @property
    def threshold(self) -> float:
        """π0 (C10 − C00) / (π1 (C01 − C11)), above which p(x|H1) / p(x|H0) decides for H1.

        A difference that depends on the parameters weights its hypothesis's integral instead.
        """
        return self.pi0 * self._stake(0) / ((1 - self.pi0) * self._stake(1))

    @once
    def _pairs(self) -> list[_Pair]:
        return [_Pair(tuple(getattr(self, name) for name in names)) for names in _NAMES]

    def at(
        self, h: int, params: Any, count: int, used: Any = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """The right decision's cost, and what an error adds to it, at `count` rows of `params`."""
        if not self.varies(h):
            return np.full(count, getattr(self, _NAMES[h][0])), np.full(count, self._stake(h))
        right, wrong = to_host(_evaluate(self._pairs[h], params, np.zeros(count)))
        with np.errstate(invalid="ignore"):
            stake = np.where(used, wrong - right, 0)
        if not np.isfinite(stake).all():
            raise ValueError(f"{' and '.join(_NAMES[h])} must be finite wherever the prior is.")
        if (stake < 0).any():
            raise ValueError(_rewarded(h))
        return right, stake

    def __repr__(self) -> str:
        values = {name: getattr(self, name) for name in ("pi0", "c10", "c01", "c00", "c11")}
        shown = (f"{k}=f(θ)" if callable(v) else f"{k}={v:g}" for k, v in values.items() if v)
        return f"Costs({', '.join(shown)})"


def _rewarded(h: int) -> str:
    right, wrong = _NAMES[h]
    return (
        f"{wrong} must exceed {right}: these costs do not penalise a {('false alarm', 'miss')[h]}. "
        "cij is the cost of deciding for Hi when Hj is true."
    )


def check_costs(costs: Any) -> Costs:
    """`costs`, if that is what they are."""
    if not isinstance(costs, Costs):
        raise TypeError(f"costs must be a rocopt.Costs, such as Costs(c01=10); got {costs!r}.")
    return costs


@dataclass(frozen=True, init=False, repr=False)
class BayesRule(Detector):
    """The detector of least risk, when the data follow the model's priors.

    The score is −log BF, plus the log of H1's posterior mean of C01 − C11 if that is a function,
    minus that of H0's C10 − C00. Its threshold is the log of `costs.threshold`.

    Args:
        costs: By default those of the least probability of error.
        name: The label in tables and plots.
    """

    label: str
    weighs_h0: bool
    weighs_h1: bool
    above: float | None
    fn: Costs | None = field(compare=False)

    def __init__(self, costs: Costs | None = None, name: str = "Bayes rule") -> None:
        costs = Costs() if costs is None else check_costs(costs)
        vars(self).update(label=label_text(name), above=math.log(costs.threshold), fn=costs)
        vars(self).update(weighs_h0=costs.varies(0), weighs_h1=costs.varies(1))

    @property
    def costs(self) -> Costs:
        if self.fn is None:
            raise ValueError(
                f"A file does not hold the costs of {self!r}. Give them again, as "
                "rocopt.load_detector(path, costs)."
            )
        return check_costs(self.fn)

    @property
    def _weighed(self) -> list[int]:
        return [h for h, weighs in enumerate((self.weighs_h0, self.weighs_h1)) if weighs]

    def requires(self, model: BaseModel) -> dict[str, Any]:
        require_proper(model)
        for h in self._weighed:
            if not self.costs.at(h, prior_draws(model.spaces[h])[0], SURVEY_DRAWS)[1].any():
                raise ValueError(_rewarded(h))
        return {"powers": (0.0,), "samples": True}

    def scores(self, seen: Analysed) -> np.ndarray:
        scores = BayesFactor().scores(seen)
        for h in self._weighed:
            scores = scores + (2 * h - 1) * np.log(self._mean_stake(seen, h))[:, None]
        return scores

    def _mean_stake(self, seen: Analysed, h: int) -> np.ndarray:
        assert seen.posterior.samples is not None
        if (samples := seen.posterior.samples[h]) is None:
            return self.costs.at(h, lanes_first(seen.model.spaces[h].point(1)), 1)[1]
        params, weights = samples
        flat = jax.tree.map(lambda x: x.reshape(weights.size, *x.shape[2:]), params)
        stakes = self.costs.at(h, flat, weights.size, weights.ravel() > 0)[1]
        return (stakes.reshape(weights.shape) * weights).sum(1) / weights.sum(1, dtype=float)

    def same_function(self, other: "BayesRule") -> bool:
        """False only if both still have their costs, and those weight the integrals differently."""
        names = [name for h in self._weighed for name in _NAMES[h]]
        return None in (self.fn, other.fn) or all(
            getattr(self.fn, name) == getattr(other.fn, name) for name in names
        )

    def at(self, threshold: float) -> Self:
        return self._with(above=threshold)

    def _rule(self) -> tuple[Detector, float | None]:
        return self._with(above=None) if self._weighed else BayesFactor(), self.above

    @property
    def name(self) -> str:
        return self.label

    def __repr__(self) -> str:
        threshold = "" if self.above is None else f", threshold={self.above:.6g}"
        return f"BayesRule({self.label!r}{threshold})"
