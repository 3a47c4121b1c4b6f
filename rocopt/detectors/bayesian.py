"""The detectors that come from the posterior: the PLR, the FBF and the Bayes factor."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp

from rocopt.base.arguments import one_of, probability, real_number
from rocopt.detectors.base import Analysed, Detector, log_of
from rocopt.detectors.ratios import RatioTest, exp, shown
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

    With p0 given, the score is −log of the p0-quantile of LR. With only ζ0 given, it is
    −log(1 − PLR(ζ0)). `estimator="chain"` uses the sorted chain alone, as the paper does; the
    default sharpens its upper tail with the importance samples.
    """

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
        vars(self).update(
            log_zeta0=log_of("zeta0", zeta0, log_zeta0),
            p0=None if p0 is None else probability("p0", p0),
            estimator=one_of("estimator", estimator, ESTIMATORS),
        )

    @property
    def zeta0(self) -> float | None:
        return exp(self.log_zeta0)

    @property
    def _sweeps_p0(self) -> bool:
        return self.p0 is None and self.log_zeta0 is not None

    def requires(self, model: BaseModel) -> dict[str, Any]:
        return {"chain" if self.estimator == "chain" else "weighted": True}

    def members(self) -> tuple[Detector, ...]:
        if self.p0 is None and self.log_zeta0 is None:
            return tuple(self._with(p0=level) for level in LEVELS)
        return (self.scorer,)

    def scores(self, seen: Analysed) -> np.ndarray:
        lr = seen.chain if self.estimator == "chain" else seen.lr
        if self._sweeps_p0:
            assert self.log_zeta0 is not None
            return -np.log(lr.above(self.log_zeta0))[:, None]
        return -lr.quantiles(np.array(LEVELS if self.p0 is None else [self.p0]))

    def at(self, threshold: float) -> Self:
        if self._sweeps_p0:
            return self._with(p0=max(-math.expm1(-max(threshold, 0)), 0.0))
        return self._with(log_zeta0=-math.nextafter(threshold, math.inf))

    def _rule(self) -> tuple[Detector, float | None]:
        if self.p0 is None or self.log_zeta0 is None:
            return self, None
        return self._with(log_zeta0=None), math.nextafter(-self.log_zeta0, -math.inf)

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
    `estimator="chain"` averages LR^(1−b) along the chain, as the paper does. That is a harmonic
    mean, with infinite variance for b < ½.
    """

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
        vars(self).update(
            b=None if b is None else real_number("b", b, 0.0, MAX_POWER),
            estimator=one_of("estimator", estimator, ESTIMATORS),
        )

    @property
    def _powers(self) -> tuple[float, ...]:
        return POWERS if self.b is None else (self.b,)

    @property
    def _scale(self) -> float:
        return 1.0 if self.b is None or self.b == 1 else 1 - self.b

    def requires(self, model: BaseModel) -> dict[str, Any]:
        if self.b == 0:
            require_proper(model)
        if self.estimator == "importance":
            return {"powers": self._powers}
        if model.spaces[0].size:
            raise ValueError(
                "estimator='chain' needs a point null: with parameters under H0, the average of "
                "LR is not the Bayes factor."
            )
        return {"chain": True}

    def members(self) -> tuple[Detector, ...]:
        return tuple(FBF(b, estimator=self.estimator) for b in self._powers)

    def scores(self, seen: Analysed) -> np.ndarray:
        if self.estimator == "chain":
            scores = -np.stack([chain_average(seen.chain.sorted, b) for b in self._powers], 1)
        else:
            scores = -seen.scaled_log_fbf01[0][:, [seen.plan.powers.index(b) for b in self._powers]]
        if self.b is None and seen.model.improper:
            scores[:, 0] = -np.inf  # there is no b = 0, so that column never detects
        return scores

    @property
    def name(self) -> str:
        b = [] if self.b is None else [f"b={self.b:g}"]
        return _label("FBF", b + shown("ζ", self.log_zeta, "log "), self.estimator, "best ")

    def __repr__(self) -> str:
        b = [] if self.b is None else [f"b={self.b:g}"]
        return _call("FBF", b + shown("zeta", self.log_zeta), self.estimator)


@dataclass(frozen=True, init=False, repr=False)
class BayesFactor(FBF):
    """Decides for H1 when the Bayes factor, which is FBF(0), is below ζ. The score is −log BF."""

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


def require_proper(model: BaseModel) -> None:
    """Refuse a Bayes factor that would depend on an arbitrary constant."""
    if model.improper:
        raise ValueError(
            f"There is no Bayes factor, because the prior of {', '.join(model.improper)} is "
            "improper (or cannot be sampled). Give it a proper prior, or use the PLR or an FBF "
            "with b > 0."
        )


def chain_average(log_lr: np.ndarray, b: float) -> np.ndarray:
    """log FBF(b) / (1 − b), from the average of LR^(1−b) along each chain."""
    if b == 1:
        return log_lr.mean(1, dtype=float)
    return (logsumexp((1 - b) * log_lr, 1) - math.log(log_lr.shape[1])) / (1 - b)


def _level(p0: float) -> str:
    return f"{p0:.4g}" if p0 <= 0.999 else f"1-{1 - p0:.3g}"


def _label(kind: str, parts: list[str], estimator: str, tuned: str = "") -> str:
    label = f"{kind}({', '.join(parts)})" if parts else tuned + kind
    return f"{label}, chain only" if estimator == "chain" else label


def _call(kind: str, parts: list[str], estimator: str) -> str:
    return f"{kind}({', '.join(parts + ['estimator=' + repr(estimator)] * (estimator == 'chain'))})"
