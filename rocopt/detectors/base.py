"""What every detector is: a score that is larger under H1, and a threshold on it."""

import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from rocopt.base.arguments import positive, real_number
from rocopt.base.files import plain, write_json
from rocopt.compute.kernels import once
from rocopt.detectors.lr_distribution import LrDistribution
from rocopt.inference.options import Plan
from rocopt.inference.results import Posterior
from rocopt.models import BaseModel
from rocopt.models.guided import GuidedModel

FILE_FORMAT = 1


@dataclass(frozen=True, eq=False)
class Analysed:
    """Some datasets and their posteriors: all that a detector may look at.

    `clairvoyant` gives log LR at the true parameters, which only a study knows.
    """

    model: BaseModel
    xs: Any
    plan: Plan
    posterior: Posterior
    clairvoyant: Callable[[], np.ndarray] | None = None

    @once
    def chain(self) -> LrDistribution:
        """The distribution of log LR from the chain alone."""
        assert self.posterior.chain is not None
        return LrDistribution(self.posterior.chain.log_lr01, None)

    @once
    def lr(self) -> LrDistribution:
        """The distribution of log LR from everything that was drawn."""
        chain = self.posterior.chain
        return LrDistribution(None if chain is None else chain.log_lr01, self.posterior.weighted)

    @once
    def scaled_log_fbf01(self) -> tuple[np.ndarray, np.ndarray]:
        return self.posterior.scaled_log_fbf01(self.plan.powers)


@dataclass(frozen=True, eq=False)
class Calibration:
    """What a study learnt of a tuned detector: its threshold, and its score's H0 distribution.

    `p_values[i]` is the H0 probability of a score at least `scores[i]`, and the last of them is
    that of a score above them all. `draws` is the length of the study's chains, and `model` is the
    `label_of` its model.
    """

    scorer: "Detector"
    threshold: float
    pfa: float
    scores: np.ndarray
    p_values: np.ndarray
    draws: int
    model: str | None

    def p_value(self, score: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(score), np.nan, self.p_values[self.scores.searchsorted(score)])


@dataclass(frozen=True, repr=False)
class Detector:
    """The base of all detectors. Parameters left open are the ones that a study optimises."""

    kinds: ClassVar[dict[str, type["Detector"]]] = {}
    calibration: Calibration | None = field(default=None, init=False, compare=False)

    def __init_subclass__(cls) -> None:
        Detector.kinds[cls.__name__] = cls

    def requires(self, model: BaseModel) -> dict[str, Any]:
        """The fields of a `Plan` that the score needs. Raises if `model` cannot give it."""
        return {}

    def scores(self, seen: Analysed) -> np.ndarray:
        """The (datasets, members) matrix of scores."""
        raise NotImplementedError

    def scores_as_tuned(self, seen: Analysed) -> np.ndarray:
        """The scores to set against the threshold.

        A score from the chain alone depends on the chain's length, so it takes the study's.
        """
        if self.calibration is not None and self.scorer.requires(seen.model).get("chain"):
            chain, draws = seen.posterior.chain, self.calibration.draws
            assert chain is not None
            if chain.log_lr01.shape[1] < draws:
                raise ValueError(f"{self!r} was tuned on {draws:,} draws: raise draws to that.")
            chain = chain._replace(log_lr01=chain.log_lr01[:, :draws])
            seen = replace(seen, posterior=seen.posterior._replace(chain=chain))
        return self.scorer.scores(seen)[:, 0]

    def members(self) -> tuple["Detector", ...]:
        """The detectors, one score each, among which a study chooses."""
        return (self.scorer,)

    def at(self, threshold: float) -> Self:
        """This detector, deciding for H1 when its score is above `threshold`."""
        raise NotImplementedError

    def _rule(self) -> tuple["Detector", float | None]:
        raise NotImplementedError

    @property
    def scorer(self) -> "Detector":
        """This detector with its threshold left open."""
        return self._rule()[0] if self.calibration is None else self.calibration.scorer

    @property
    def threshold(self) -> float | None:
        """The score above which it decides for H1, or None if that is left open."""
        return self._rule()[1] if self.calibration is None else self.calibration.threshold

    @property
    def name(self) -> str:
        """A short label for tables and legends."""
        return repr(self)

    def calibrated(self, calibration: Calibration) -> Self:
        """This detector at the calibration's threshold, able to give p-values."""
        return self.at(calibration.threshold)._with(calibration=calibration)

    def _with(self, **changes: Any) -> Self:
        """A copy with other fields, which skips the constructor's checks and drops calibration."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **{"calibration": None, **changes})
        return twin

    def settings(self) -> dict[str, Any]:
        """The kind and the parameters, as plain values from which `from_settings` rebuilds it."""
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.compare}
        return {"kind": type(self).__name__, **plain(values)}

    @staticmethod
    def from_settings(settings: dict[str, Any]) -> "Detector":
        kind = Detector.kinds[settings["kind"]]
        values = {f.name: settings[f.name] if f.compare else None for f in fields(kind)}
        numbers = {f.name for f in fields(kind) if "float" in str(f.type)}
        values |= {k: float(v) for k, v in values.items() if k in numbers and v is not None}
        return object.__new__(kind)._with(**values)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write this detector as JSON, for `rocopt.load_detector`."""
        content: dict[str, Any] = {"format": FILE_FORMAT, "detector": self.settings()}
        if (known := self.calibration) is not None:
            content["calibration"] = {
                "scorer": known.scorer.settings(),
                "threshold": known.threshold,
                "pfa": known.pfa,
                "draws": known.draws,
                "model": known.model,
                "scores": known.scores,
                "p_values": known.p_values,
            }
        write_json(path, content, overwrite, indent=None)


def check_detector(detector: Any) -> Detector:
    """`detector`, if it is one."""
    if not isinstance(detector, Detector):
        raise TypeError(f"A detector is an object such as rocopt.PLR(), got {detector!r}.")
    return detector


def load_detector(path: str | os.PathLike[str], fn: Callable[[Any], Any] | None = None) -> Detector:
    """The detector that `Detector.save` wrote. A `Statistic` needs its function `fn` again."""
    try:
        content = json.loads(Path(path).read_bytes())
        if content["format"] > FILE_FORMAT:
            raise ValueError("a later version of rocopt wrote it")
        extra = {} if fn is None else {"fn": fn}
        detector = Detector.from_settings(content["detector"])._with(**extra)
        if (known := content.get("calibration")) is None:
            return detector
        scorer = Detector.from_settings(known["scorer"])._with(**extra)
        scores, p_values = (np.array(known[name], float) for name in ("scores", "p_values"))
        rule = scorer, float(known["threshold"]), known["pfa"]
        calibration = Calibration(*rule, scores, p_values, known["draws"], known.get("model"))
        return detector._with(calibration=calibration)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a detector that rocopt can read: {error!r}.") from None


def log_of(name: str, value: float | None, log_value: float | None) -> float | None:
    """The log of a threshold that may be given on either scale."""
    if value is not None and log_value is not None:
        raise ValueError(f"Give {name} or log_{name}, not both.")
    if value is not None:
        return math.log(positive(name, value))
    return None if log_value is None else real_number(f"log_{name}", log_value)


def plan_for(model: BaseModel, detectors: Any, offer: Plan) -> Plan:
    """As much of the `offer` as the detectors need."""
    needs = [detector.requires(model) for detector in detectors]

    def any_needs(key: str) -> bool:
        return any(need.get(key) for need in needs)

    powers = {0.0, 0.5}.union(*(need.get("powers", ()) for need in needs))
    weighted = any_needs("weighted") and not model.has_own_null_parameters
    chain = any_needs("chain") or (any_needs("weighted") and not weighted)
    guided = isinstance(model, GuidedModel)
    climbs = any_needs("maximum") and not guided
    # A guided chain resamples proposals, so the same proposals with their weights say more.
    helps = weighted and (offer.keep_params or not guided)
    if chain and not offer.draws:
        raise ValueError("draws must be above 0: one of the detectors needs a chain.")
    return replace(
        offer,
        draws=offer.draws if chain or helps else 0,
        evaluations=offer.evaluations * (weighted or any_needs("powers") or climbs),
        samples=any_needs("samples"),
        powers=tuple(sorted(powers)),
        weighted=weighted,
        maximum=any_needs("maximum"),
    )
