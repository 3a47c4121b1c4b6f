"""Detectors that compare a likelihood ratio with ζ: the GLRTs and the clairvoyant bound."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from rocopt.detectors.base import Analysed, Detector, log_of
from rocopt.detectors.statistic import model_scores, require_statistic
from rocopt.inference.maxima.ratio import maximum_ratio
from rocopt.inference.target import summarise
from rocopt.models import BaseModel
from rocopt.models.guided import GuidedModel

ONLY_IN_STUDIES = "Clairvoyant() needs the true signal, which only a study knows."


def exp(log_value: float | None) -> float | None:
    """A threshold on the plain scale, where it may be 0 or infinite."""
    with np.errstate(over="ignore"):
        return None if log_value is None else float(np.exp(log_value))


def shown(name: str, log_value: float | None, prefix: str = "log_") -> list[str]:
    """A threshold as `name=value`, or by its log where the value would be unreadable."""
    if log_value is None:
        return []
    if abs(log_value) > 30:
        return [f"{prefix}{name}={log_value:.6g}"]
    return [f"{name}={math.exp(log_value):.4g}"]


@dataclass(frozen=True, init=False, repr=False)
class RatioTest(Detector):
    """Decides for H1 when a ratio of H0 to H1 is below ζ. The score is minus its log."""

    label: ClassVar[str]
    log_zeta: float | None

    def __init__(self, zeta: float | None = None, *, log_zeta: float | None = None) -> None:
        vars(self).update(log_zeta=log_of("zeta", zeta, log_zeta))

    @property
    def zeta(self) -> float | None:
        return exp(self.log_zeta)

    @property
    def _scale(self) -> float:
        """The ratio's log, for each unit of the score's negative."""
        return 1.0

    def at(self, threshold: float) -> Self:
        return self._with(log_zeta=-threshold * self._scale)

    def _rule(self) -> tuple[Detector, float | None]:
        threshold = None if self.log_zeta is None else -self.log_zeta / self._scale
        return self._with(log_zeta=None), threshold

    @property
    def name(self) -> str:
        return self.label + "".join(f"({part})" for part in shown("ζ", self.log_zeta, "log "))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({''.join(shown('zeta', self.log_zeta))})"


class GLRT(RatioTest):
    """The ratio of the likelihoods' maxima, each over its prior's support."""

    label = "GLRT"

    def requires(self, model: BaseModel) -> dict[str, Any]:
        return {"maximum": True}

    def scores(self, seen: Analysed) -> np.ndarray:
        assert seen.posterior.maxima is not None
        return -seen.posterior.maxima.log_glrt01[:, None]


class GLRT2(RatioTest):
    """The imaging model's classical GLRT, which takes the noise to be white."""

    label = "GLRT₂"

    def requires(self, model: BaseModel) -> dict[str, Any]:
        return require_statistic(model, "GLRT2")

    def scores(self, seen: Analysed) -> np.ndarray:
        return model_scores(seen, "GLRT2")


class Clairvoyant(RatioTest):
    """LR at each dataset's true parameters: a bound on every detector, and only for studies."""

    label = "clairvoyant"

    def scores(self, seen: Analysed) -> np.ndarray:
        if seen.clairvoyant is None:
            raise ValueError(ONLY_IN_STUDIES)
        return -seen.clairvoyant()[:, None]


class MaxRatio(RatioTest):
    """The maximum of the likelihoods' ratio, where `GLRT` is the ratio of their maxima.

    A shared parameter takes one value, and all others vary separately. With a point null the two
    are the same.
    """

    label = "maximum of the ratio"

    def requires(self, model: BaseModel) -> dict[str, Any]:
        if not model.spaces[0].size:
            return GLRT().requires(model)
        if isinstance(model, GuidedModel):
            raise ValueError(
                f"MaxRatio() is not available for {type(model).__name__} with an unknown noise "
                "power. Use GLRT(), or fix noise_power at the low end of its range."
            )
        return {}

    def scores(self, seen: Analysed) -> np.ndarray:
        if not seen.model.spaces[0].size:
            return GLRT().scores(seen)
        summaries, width = summarise(seen.model, seen.xs), len(seen.posterior.status)
        return -maximum_ratio(seen.model, summaries, width).log_glrt01[:, None]
