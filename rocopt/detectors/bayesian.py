"""The detectors that come from the posterior: the PLR, the FBF and the Bayes factor."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from rocopt.base.arguments import log_of, one_of, probability, real_number
from rocopt.compute.namespaces import AnyArray, Namespace, log_mixture
from rocopt.detectors.analysed import Analysed, PerDataset
from rocopt.detectors.base import Detector, Rule, Scores
from rocopt.detectors.needs import Needs, require_likelihood_ratio, require_proper
from rocopt.detectors.ratios import RatioTest, from_log, shown
from rocopt.models import BaseModel

ESTIMATORS = ("importance", "chain")
MAX_POWER = 100.0

_TAILS = [m * 10.0**-e for e in (3, 4) for m in (8, 6, 5, 4, 3, 2, 1.5, 1)]
_TAILS += [m * 10.0**-e for e in range(5, 13) for m in (5, 2, 1)]
_BODY = [1, 2, 5, 10, 50, 250, 750, *range(20, 900, 20), *range(900, 995, 5)]
#: The values of p0 among which a study chooses. They crowd towards 1, where a low PFA needs them.
LEVELS = tuple(sorted([*(p / 1000 for p in _BODY), *(round(1 - t, 14) for t in _TAILS)]))
#: The values of b among which a study chooses.
POWERS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.75, 0.9, 1.0, 1.25, 1.5, 2.0, 3.0)


@dataclass(frozen=True, init=False, repr=False)
class PLR(Detector):
    """Decides for H1 when the posterior probability that LR ≤ ζ0 exceeds p0.

    This is the test of Smith and Ferrari (arXiv:1001.4970). With p0 given, the score is −log of the
    p0-quantile of LR. With only ζ0 given, it is −log(1 − PLR(ζ0)).

    Args:
        zeta0: The bound ζ0 on LR. A study can choose it, or p0, or both.
        p0: The probability to exceed.
        log_zeta0: The log of ζ0, in place of a ζ0 that is too small for a float.
        estimator: "chain" uses the sorted chain alone, as the paper does. The default sharpens its
            upper tail with the importance samples.
    """

    from_likelihood_alone = True
    axis = "p0"

    log_zeta0: float | None
    p0: float | None
    estimator: str

    def __init__(
        self,
        zeta0: float | None = None,
        p0: float | None = None,
        *,
        log_zeta0: float | None = None,
        estimator: str = "importance",
    ) -> None:
        self._set(
            log_zeta0=log_of("zeta0", zeta0, log_zeta0),
            p0=None if p0 is None else probability("p0", p0),
            estimator=one_of("estimator", estimator, ESTIMATORS),
        )

    @property
    def zeta0(self) -> float | None:
        """The bound ζ0 on LR, or None if it is left open."""
        return from_log(self.log_zeta0)

    @property
    def _only_p0_open(self) -> bool:
        return self.p0 is None and self.log_zeta0 is not None

    @property
    def saturates(self) -> bool:
        return self._only_p0_open

    @property
    def score_dtype(self) -> type[np.floating]:
        """With a column for every p0, float32. Monte Carlo noise is far above its rounding."""
        return np.float32 if self.p0 is None and self.log_zeta0 is None else np.float64

    def needs(self, model: BaseModel) -> Needs:
        require_likelihood_ratio(model, "The PLR")
        return Needs(chain=True) if self.estimator == "chain" else Needs(lr_distribution=True)

    def members(self) -> tuple[Detector, ...]:
        if self.p0 is None and self.log_zeta0 is None:
            return tuple(self._with(p0=level) for level in LEVELS)
        return (self.scorer,)

    def score(self, analysed: Analysed, xp: Namespace) -> Scores:
        lr = analysed.chain_lr if self.estimator == "chain" else analysed.lr
        if self._only_p0_open:
            assert self.log_zeta0 is not None
            return -xp.log(lr.above(self.log_zeta0))
        return -lr.quantiles(np.array(LEVELS if self.p0 is None else [self.p0]))

    def at(self, threshold: float) -> Self:
        if self._only_p0_open:
            return self._with(p0=max(-math.expm1(-max(threshold, 0)), 0.0))
        # The test includes LR = ζ0, and a detection lies strictly above its threshold.
        return self._with(log_zeta0=-math.nextafter(threshold, math.inf))

    def _rule(self) -> Rule:
        if self.p0 is None or self.log_zeta0 is None:
            return Rule(self, None)
        return Rule(self._with(log_zeta0=None), math.nextafter(-self.log_zeta0, -math.inf))

    @property
    def name(self) -> str:
        zeta0 = shown("ζ0", self.log_zeta0, "log ")
        p0 = [] if self.p0 is None else [f"p0={_level(self.p0)}"]
        return _label("PLR", zeta0 + p0, self.estimator, "best ")

    def __repr__(self) -> str:
        p0 = [] if self.p0 is None else [f"p0={_level(self.p0)}"]
        return _call("PLR", shown("zeta0", self.log_zeta0) + p0, self.estimator)


@dataclass(frozen=True, init=False, repr=False)
class FBF(RatioTest):
    """Decides for H1 when the fractional Bayes factor FBF(b) is below ζ.

    The score is −log FBF(b) / (1 − b). Past b = 1 the FBF grows with the evidence for H1, so the
    test there is FBF(b) > ζ. At b = 1, where the FBF is always 1, it is exp E[log LR] < ζ.

    Args:
        b: The fraction of O'Hagan (1995), from 0 to 100. A study can choose it, with ζ.
        zeta: The threshold ζ.
        log_zeta: Its log, in place of a ζ that is too small for a float.
        estimator: "chain" averages LR^(1−b) along the chain, as Smith and Ferrari do. That is a
            harmonic mean, with infinite variance for b < ½. The default uses importance samples.
    """

    axis = "b"

    b: float | None
    estimator: str

    def __init__(
        self,
        b: float | None = None,
        zeta: float | None = None,
        *,
        log_zeta: float | None = None,
        estimator: str = "importance",
    ) -> None:
        super().__init__(zeta, log_zeta=log_zeta)
        if b is None and self.log_zeta is not None:
            raise ValueError("zeta has a different meaning at each b, so give b with it.")
        self._set(
            b=None if b is None else real_number("b", b, 0.0, MAX_POWER),
            estimator=one_of("estimator", estimator, ESTIMATORS),
        )

    @property
    def _powers(self) -> tuple[float, ...]:
        return POWERS if self.b is None else (self.b,)

    @property
    def log_zeta_per_score(self) -> float:
        return -1.0 if self.b is None or self.b == 1 else self.b - 1

    def needs(self, model: BaseModel) -> Needs:
        if self.b == 0:
            require_proper(model)
        else:
            require_likelihood_ratio(model, "The FBF")
        if self.estimator == "importance":
            return Needs(powers=self._powers)
        if model.spaces[0].size:
            raise ValueError(
                "estimator='chain' needs a point null: with parameters under H0, the average of "
                "LR is not the Bayes factor."
            )
        return Needs(chain=True)

    def members(self) -> tuple[Detector, ...]:
        return tuple(FBF(b, estimator=self.estimator) for b in self._powers)

    def score(self, analysed: Analysed, xp: Namespace) -> Scores:
        if self.estimator == "chain":
            scaled = xp.stack([chain_average(analysed.log_lr01, b, xp) for b in self._powers], 1)
        else:
            scaled = analysed.scaled_log_fbf01(self._powers)
        # An improper prior has no FBF at b = 0, so that column never detects.
        undefined = (np.array(self._powers) == 0) & bool(analysed.model.improper)
        return xp.where(undefined, -np.inf, -scaled)

    @property
    def name(self) -> str:
        b = [] if self.b is None else [f"b={self.b:g}"]
        return _label("FBF", b + shown("ζ", self.log_zeta, "log "), self.estimator, "best ")

    def __repr__(self) -> str:
        b = [] if self.b is None else [f"b={self.b:g}"]
        return _call("FBF", b + shown("zeta", self.log_zeta), self.estimator)


@dataclass(frozen=True, init=False, repr=False)
class BayesFactor(FBF):
    """Decides for H1 when the Bayes factor, which is FBF(0), is below ζ. The score is −log BF.

    Args:
        zeta: The threshold ζ. A study can choose it.
        log_zeta: Its log, in place of a ζ that is too small for a float.
        estimator: As for `FBF`.
    """

    def __init__(
        self,
        zeta: float | None = None,
        *,
        log_zeta: float | None = None,
        estimator: str = "importance",
    ) -> None:
        super().__init__(0.0, zeta, log_zeta=log_zeta, estimator=estimator)

    @property
    def name(self) -> str:
        return _label("BF", shown("ζ", self.log_zeta, "log "), self.estimator)

    def __repr__(self) -> str:
        return _call("BayesFactor", shown("zeta", self.log_zeta), self.estimator)


def chain_average(
    log_lr: Annotated[AnyArray, "datasets draws"], b: float, xp: Namespace
) -> PerDataset:
    """log FBF(b) / (1 − b), from the average of LR^(1−b) along each chain."""
    if b == 1:
        return log_lr.mean(1, dtype=float)
    draws = log_lr.shape[1]
    return log_mixture((1 - b) * log_lr.T, np.full(draws, 1 / draws), xp) / (1 - b)


def _level(p0: float) -> str:
    return f"{p0:.4g}" if p0 <= 0.999 else f"1-{1 - p0:.3g}"


def _label(kind: str, parts: list[str], estimator: str, tuned: str = "") -> str:
    label = f"{kind}({', '.join(parts)})" if parts else tuned + kind
    return f"{label}, chain only" if estimator == "chain" else label


def _call(kind: str, parts: list[str], estimator: str) -> str:
    if estimator == "chain":
        parts = [*parts, f"estimator={estimator!r}"]
    return f"{kind}({', '.join(parts)})"
