"""Detectors that compare a likelihood ratio with ζ: the GLRTs and the clairvoyant bound."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from rocopt.base.arguments import log_of
from rocopt.compute.namespaces import Namespace
from rocopt.detectors.analysed import Analysed
from rocopt.detectors.base import Detector, Rule, Scores
from rocopt.detectors.needs import Needs, require_likelihood_ratio
from rocopt.detectors.statistic import model_scores, require_statistic
from rocopt.models import BaseModel


def from_log(log_value: float | None) -> float | None:
    """A threshold on the plain scale, where it may be 0 or infinite."""
    with np.errstate(over="ignore"):
        return None if log_value is None else float(np.exp(log_value))


def shown(name: str, log_value: float | None, prefix: str = "log_") -> list[str]:
    """A given threshold as [`name=value`], or by its log where the value would be unreadable."""
    if log_value is None:
        return []
    if abs(log_value) > 30:
        return [f"{prefix}{name}={log_value:.6g}"]
    return [f"{name}={math.exp(log_value):.4g}"]


@dataclass(frozen=True, init=False, repr=False)
class RatioTest(Detector, abstract=True):
    """Decides for H1 when a ratio of H0 to H1 is below ζ. The score is minus its log.

    Args:
        zeta: The threshold ζ. A study can choose it.
        log_zeta: Its log, in place of a ζ that is too small for a float.
    """

    from_likelihood_alone = True
    symbol: ClassVar[str]

    log_zeta: float | None

    def __init__(self, zeta: float | None = None, *, log_zeta: float | None = None) -> None:
        self._set(log_zeta=log_of("zeta", zeta, log_zeta))

    @property
    def zeta(self) -> float | None:
        """The threshold ζ on the ratio of H0 to H1, or None if it is left open."""
        return from_log(self.log_zeta)

    def at(self, threshold: float) -> Self:
        return self._with(log_zeta=threshold * self.log_zeta_per_score)

    def _rule(self) -> Rule:
        threshold = None if self.log_zeta is None else self.log_zeta / self.log_zeta_per_score
        return Rule(self._with(log_zeta=None), threshold)

    @property
    def name(self) -> str:
        return self._label + "".join(f"({part})" for part in shown("ζ", self.log_zeta, "log "))

    @property
    def _label(self) -> str:
        return self.symbol

    def __repr__(self) -> str:
        return f"{type(self).__name__}({''.join(shown('zeta', self.log_zeta))})"


class GLRT(RatioTest):
    """The ratio of the likelihoods' maxima, each over its prior's support."""

    symbol = "GLRT"

    def needs(self, model: BaseModel) -> Needs:
        require_likelihood_ratio(model, "The GLRT")
        return Needs(maximum=True)

    def score(self, analysed: Analysed, xp: Namespace) -> Scores:
        return -analysed.log_glrt01


class MaxRatio(RatioTest):
    """The maximum of the likelihoods' ratio, where `GLRT` is the ratio of their maxima.

    A shared parameter takes one value, and all others vary separately. With a point null the two
    are the same.
    """

    symbol = "maximum of the ratio"

    def needs(self, model: BaseModel) -> Needs:
        require_likelihood_ratio(model, "The GLRT")
        if not model.spaces[0].size:
            return Needs(maximum=True)
        if model.guided:
            raise ValueError(
                f"MaxRatio() is not available for {type(model).__name__} with an unknown noise "
                "power. Use GLRT(), or fix noise_power at the low end of its range."
            )
        return Needs(ratio_maximum=True)

    def score(self, analysed: Analysed, xp: Namespace) -> Scores:
        point_null = not analysed.model.spaces[0].size
        return -(analysed.log_glrt01 if point_null else analysed.log_max_ratio01)


class GLRT2(RatioTest):
    """The imaging model's classical GLRT, which takes the noise to be white."""

    symbol = "GLRT₂"
    from_data_alone, from_likelihood_alone = True, False

    def needs(self, model: BaseModel) -> Needs:
        require_statistic(model, "GLRT2")
        return Needs()

    def score(self, analysed: Analysed, xp: Namespace) -> Scores:
        return xp.asarray(model_scores(analysed.model, analysed.data, name="GLRT2"))


class Clairvoyant(RatioTest):
    """LR at each dataset's true parameters: a bound on every detector, and only for studies."""

    symbol = "clairvoyant"
    is_bound, from_data_alone, from_likelihood_alone = True, True, False

    def needs(self, model: BaseModel) -> Needs:
        require_likelihood_ratio(model, "The clairvoyant bound")
        return Needs()

    def score(self, analysed: Analysed, xp: Namespace) -> Scores:
        assert analysed.true_log_lr01 is not None
        return -analysed.true_log_lr01()
