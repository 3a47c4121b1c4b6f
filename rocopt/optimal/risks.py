"""The risk of any detector in a study, paired differences in it, and the minimax point."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from rocopt.base.arguments import probability
from rocopt.base.display import estimate
from rocopt.compute.kernels import to_host
from rocopt.compute.lanes import lanes_first
from rocopt.compute.streams import Use, branch, dataset_streams
from rocopt.detectors import BayesRule, Costs, Detector
from rocopt.detectors.base import check_detector
from rocopt.detectors.bayes_rule import check_costs
from rocopt.models.simulation import true_parameters
from rocopt.roc import Difference, TooFewDatasets
from rocopt.roc.rates import normal_quantile
from rocopt.studies.study import Study

_FEWEST = 10


@dataclass(frozen=True, repr=False)
class Risk:
    """A detector's expected cost. A failed dataset is no detection; `interval` allows for either.

    Attributes:
        value: The risk.
        error: Its standard error.
        pi0: The prior probability of H0 that it is for. At the minimax point, the least favourable.
        pfa: The detector's PFA.
        pd: Its PD.
        detector: The detector, with its threshold.
    """

    value: float
    error: float
    interval: tuple[float, float]
    pi0: float
    pfa: float
    pd: float
    detector: Detector

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return (
            f"{self.detector.name}: risk {estimate(self.value, self.interval)} at "
            f"π0 = {self.pi0:.3g}, with PFA {self.pfa:.3g} and PD {self.pd:.3g}"
        )


class _Side(NamedTuple):
    """Each dataset's cost without a detection, what a detection adds to it, and its weight."""

    quiet: np.ndarray
    alarm: np.ndarray
    weight: Any


def _sides(study: Study, costs: Costs) -> tuple[_Side, _Side]:
    if not isinstance(study, Study):
        raise TypeError(f"study must come from run_study, got {type(study).__name__}.")
    if min(study.datasets) < _FEWEST:
        raise TooFewDatasets(f"A risk needs at least {_FEWEST} datasets a side.")
    (right0, stake0), (right1, stake1) = (
        costs.at(h, _truth(study, h) if costs.varies(h) else None, study.datasets[h])
        for h in (0, 1)
    )
    weight = study.h0.get("weight", 1.0)
    return _Side(right0, weight * stake0, weight), _Side(right1 + stake1, -stake1, 1.0)


def _truth(study: Study, h: int) -> Any:
    """The parameters that hypothesis `h`'s datasets were drawn at, again from their seeds."""
    if (design := study.design) is None:
        raise ValueError(
            "Costs that depend on the parameters need the model: use rocopt.load(folder, model=)."
        )
    streams = np.concatenate([dataset_streams(p.seed, h, p.indices[h]) for p in study.origins], 1)
    params = true_parameters(design.source, design.truths, branch(streams, Use.TRUTH), h)[h]
    return lanes_first(to_host(params))


def _curves(sides: Any, scores: Any, rows: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
    """Every distinct threshold, rising, and the (2, thresholds) risks given H0 and given H1."""
    scores = [np.where(np.isnan(s[rows]), -np.inf, s[rows]) for s in scores]
    thresholds = np.unique(np.concatenate([[-np.inf], *scores]))
    risks = []
    for side, score in zip(sides, scores, strict=True):
        order = score.argsort()
        above = np.append(side.alarm[rows][order][::-1].cumsum()[::-1], 0) / len(score)
        risks.append(
            side.quiet[rows].mean() + above[score[order].searchsorted(thresholds, "right")]
        )
    return thresholds, np.array(risks)


def _decisions(
    study: Study, detector: Detector, sides: Any, pi0: float
) -> tuple[list[np.ndarray], list[np.ndarray], Detector]:
    """Which datasets are detections, which failed, and the detector with nothing left open."""
    scores = [s.astype(float).reshape(len(s), -1) for s in study.scores(check_detector(detector))]
    failed = [np.isnan(s[:, 0]) for s in scores]
    if detector.threshold is not None:
        return [s[:, 0] > detector.threshold for s in scores], failed, detector
    # Each half of the datasets tunes the detector for the other half to score.
    decisions = [np.zeros(len(s), bool) for s in scores]
    halves = slice(0, None, 2), slice(1, None, 2)
    for tuning, scoring in halves, halves[::-1]:
        candidates = []
        for column in range(scores[0].shape[1]):
            thresholds, risks = _curves(sides, [s[:, column] for s in scores], tuning)
            total = np.array([pi0, 1 - pi0]) @ risks
            candidates.append((total.min(), column, float(thresholds[total.argmin()])))
        _, column, threshold = min(candidates)
        for decided, score in zip(decisions, scores, strict=True):
            decided[scoring] = score[scoring, column] > threshold
    return decisions, failed, study.members(detector)[column].at(threshold)


def _mean(
    losses: Any, sides: Any, failed: Any, pi0: float, level: float
) -> tuple[float, float, float, float]:
    """The expected loss, its standard error, and its interval's reach down and up."""
    value = variance = 0.0
    shifts = []
    for share, loss, side, lost in zip((pi0, 1 - pi0), losses, sides, failed, strict=True):
        value += share * loss.mean()
        # One more error than was seen, so that seeing none does not give a zero width.
        variance += (
            share**2 * (loss.var(ddof=1) + np.abs(side.alarm).mean() ** 2 / len(loss)) / len(loss)
        )
        shifts.append(share * abs(side.alarm[lost].sum()) / len(loss))
    reach = normal_quantile(probability("level", level)) * math.sqrt(variance)
    return float(value), math.sqrt(variance), reach + shifts[1], reach + shifts[0]


def _risk(study: Study, detector: Detector, sides: Any, pi0: float, level: float) -> Risk:
    decisions, failed, detector = _decisions(study, detector, sides, pi0)
    losses = [side.quiet + side.alarm * d for side, d in zip(sides, decisions, strict=True)]
    value, error, down, up = _mean(losses, sides, failed, pi0, level)
    pfa, pd = (float(np.mean(s.weight * d)) for s, d in zip(sides, decisions, strict=True))
    return Risk(value, error, (float(value - down), float(value + up)), pi0, pfa, pd, detector)


def _costs_of(costs: Costs | None, *detectors: Detector) -> Costs:
    rules = [detector for detector in detectors if isinstance(detector, BayesRule)]
    if costs is None:
        return rules[0].costs if rules else Costs()
    return check_costs(costs)


def risk(
    study: Study, detector: Detector, costs: Costs | None = None, *, level: float = 0.95
) -> Risk:
    """The expected cost of `detector`, over the study's true parameters.

    What it leaves open, such as its threshold, is tuned for the least risk on datasets other than
    those that score it. `costs` default to a `BayesRule`'s own, or else count errors.
    """
    costs = _costs_of(costs, detector)
    return _risk(study, detector, _sides(study, costs), costs.pi0, level)


def compare_risks(
    study: Study, a: Detector, b: Detector, costs: Costs | None = None, *, level: float = 0.95
) -> Difference:
    """The `risk` of `a` minus that of `b`, on the same datasets."""
    costs = _costs_of(costs, a, b)
    sides = _sides(study, costs)
    first, second = (_decisions(study, detector, sides, costs.pi0) for detector in (a, b))
    losses = [sides[h].alarm * (first[0][h].astype(int) - second[0][h]) for h in (0, 1)]
    failed = [first[1][h] | second[1][h] for h in (0, 1)]
    value, error, down, up = _mean(losses, sides, failed, costs.pi0, level)
    noise = normal_quantile(level) * error
    doubt = down + up - 2 * noise
    interval = float(value - noise - doubt), float(value + noise + doubt)
    return Difference(value, error, interval, float(2 * ndtr(-max(abs(value) - doubt, 0) / error)))


def conditional_risks(
    study: Study, detector: Detector, costs: Costs
) -> tuple[np.ndarray, np.ndarray]:
    """Every threshold on a detector's score, and the (2, thresholds) risks given H0 and H1."""
    sides, scores = _sides(study, check_costs(costs)), study.scores(check_detector(detector))
    if scores[0].ndim > 1:
        raise ValueError(f"{detector!r} is a family of scores. Give its p0, zeta0 or b.")
    return _curves(sides, [score.astype(float) for score in scores])


def minimax(
    study: Study, detector: Detector, costs: Costs | None = None, *, level: float = 0.95
) -> Risk:
    """The threshold whose larger conditional risk is least, for when π0 is not known.

    The result's `pi0` is the least favourable one, and that of `costs` plays no part.
    """
    costs = _costs_of(costs, detector)
    thresholds, risks = conditional_risks(study, detector, costs)
    best = int(risks.max(0).argmin())
    # The least favourable π0 is the one for which the risk is flat in the threshold here.
    reach = math.ceil(min(best, len(thresholds) - 1 - best) ** 0.8)
    fall, rise = np.abs(risks[:, best + reach] - risks[:, best - reach])
    gap = np.subtract(*risks[:, best])
    crossing = fall + rise > 2 * abs(gap)
    pi0 = float(rise / (fall + rise)) if crossing else float(gap > 0)
    tuned = detector.scorer.at(float(thresholds[best]))
    return _risk(study, tuned, _sides(study, costs), pi0, level)
