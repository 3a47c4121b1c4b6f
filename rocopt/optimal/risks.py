"""The risk of any detector in a study, paired differences in it, and the minimax point."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import ndtr

from rocopt.base.arguments import probability
from rocopt.base.display import estimate
from rocopt.base.spelling import for_stdout
from rocopt.compute.axes import Indices, Mask, PerRow
from rocopt.compute.kernels import to_host
from rocopt.compute.lanes import lanes_first
from rocopt.compute.streams import Use, branch, dataset_streams
from rocopt.detectors import Costs, Detector
from rocopt.detectors.base import check_detector
from rocopt.detectors.bayes_rule import check_costs
from rocopt.models.axes import RowParams
from rocopt.models.simulation import true_parameters
from rocopt.roc import Difference, TooFewDatasets
from rocopt.roc.folds import fold_rows
from rocopt.roc.rates import two_sided_z
from rocopt.roc.weights import require_support, supported_thresholds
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
        return for_stdout(
            f"{self.detector.name}: risk {estimate(self.value, self.interval)} at "
            f"π0 = {self.pi0:.3g}, with PFA {self.pfa:.3g} and PD {self.pd:.3g}"
        )


class _Losses(NamedTuple):
    """Under one hypothesis: each dataset's cost without a detection, and what a detection adds."""

    without_detection: PerRow
    added_by_detection: PerRow
    weight: PerRow | float


class _Decisions(NamedTuple):
    """Under (H0, H1), which datasets are detections and which failed; and the rule that decided."""

    detected: list[Mask]
    failed: list[Mask]
    detector: Detector


BothLosses = tuple[_Losses, _Losses]


def _losses(study: Study, costs: Costs) -> BothLosses:
    if not isinstance(study, Study):
        raise TypeError(f"study must come from run_study, got {type(study).__name__}.")
    if min(study.datasets) < _FEWEST:
        raise TooFewDatasets(f"A risk needs at least {_FEWEST} datasets under each hypothesis.")
    (right0, stake0), (right1, stake1) = (
        costs.at(h, _true_params(study, h) if costs.varies(h) else None, study.datasets[h])
        for h in (0, 1)
    )
    weight = study.h0.get("weight", 1.0)
    return _Losses(right0, weight * stake0, weight), _Losses(right1 + stake1, -stake1, 1.0)


def _true_params(study: Study, h: int) -> RowParams:
    """The parameters that hypothesis `h`'s datasets were drawn at, again from their seeds."""
    if (design := study.design) is None:
        raise ValueError(
            "Costs that depend on the parameters need the model: use rocopt.load(folder, model=)."
        )
    design.require_unchanged()
    streams = np.concatenate([dataset_streams(p.seed, h, p.indices[h]) for p in study.origins], 1)
    params = true_parameters(design.simulator, design.truths, branch(streams, Use.TRUTH), h)[h]
    return lanes_first(to_host(params))


def _curves(
    losses: BothLosses, scores: Sequence[PerRow], rows: Sequence[Indices | slice]
) -> tuple[np.ndarray, Annotated[np.ndarray, "2 thresholds"]]:
    """Every distinct threshold, rising, and on these `rows`, its risks given H0 and given H1."""
    scores = [
        np.nan_to_num(s[r], nan=-np.inf, posinf=np.inf, neginf=-np.inf)
        for s, r in zip(scores, rows, strict=True)
    ]
    thresholds = np.unique(np.concatenate([[-np.inf], *scores]))
    risks = []
    for loss, score, chosen in zip(losses, scores, rows, strict=True):
        order = score.argsort()
        added = loss.added_by_detection[chosen][order]
        added_above = np.append(added[::-1].cumsum()[::-1], 0) / len(score)
        first_above = score[order].searchsorted(thresholds, "right")
        risks.append(loss.without_detection[chosen].mean() + added_above[first_above])
    return thresholds, np.array(risks)


def _decisions(study: Study, detector: Detector, losses: BothLosses, pi0: float) -> _Decisions:
    """Whatever `detector` leaves open is cross-fitted: each fold tunes it for the other."""
    scores = [s.astype(float).reshape(len(s), -1) for s in study.scores(check_detector(detector))]
    failed, weights = [np.isnan(s[:, 0]) for s in scores], study.h0.get("weight")
    if detector.threshold is not None:
        require_support(scores[0][:, 0], weights, detector.threshold)
        return _Decisions([s[:, 0] > detector.threshold for s in scores], failed, detector)
    detected = [np.zeros(len(s), bool) for s in scores]
    folds = list(zip(*map(fold_rows, study.datasets), strict=True))
    for tuning, scoring in folds, folds[::-1]:
        candidates = []
        for column in range(scores[0].shape[1]):
            thresholds, risks = _curves(losses, [s[:, column] for s in scores], tuning)
            total = np.array([pi0, 1 - pi0]) @ risks
            candidates.append((total.min(), column, float(thresholds[total.argmin()])))
        _, column, threshold = min(candidates)
        require_support(scores[0][:, column], weights, threshold)
        for decided, score, rows in zip(detected, scores, scoring, strict=True):
            decided[rows] = score[rows, column] > threshold
    return _Decisions(detected, failed, study.members(detector)[column].at(threshold))


def _mean(
    incurred: Sequence[PerRow], losses: BothLosses, failed: Sequence[Mask], pi0: float, level: float
) -> tuple[float, float, float, float]:
    """The mean of the `incurred` costs, its standard error, and its interval's half-widths."""
    value = variance = 0.0
    if_failures_detect = []
    for share, cost, loss, lost in zip((pi0, 1 - pi0), incurred, losses, failed, strict=True):
        count, added = len(cost), loss.added_by_detection
        value += share * cost.mean()
        # One more error than was seen, so that seeing none does not give a zero width.
        variance += share**2 * (cost.var(ddof=1) + np.abs(added).mean() ** 2 / count) / count
        if_failures_detect.append(share * abs(added[lost].sum()) / count)
    reach = two_sided_z(probability("level", level)) * math.sqrt(variance)
    up, down = (reach + shift for shift in if_failures_detect)
    return float(value), math.sqrt(variance), down, up


def _risk(study: Study, detector: Detector, losses: BothLosses, pi0: float, level: float) -> Risk:
    detected, failed, detector = _decisions(study, detector, losses, pi0)
    pairs = list(zip(losses, detected, strict=True))
    incurred = [loss.without_detection + loss.added_by_detection * found for loss, found in pairs]
    value, error, down, up = _mean(incurred, losses, failed, pi0, level)
    pfa, pd = (float(np.mean(loss.weight * found)) for loss, found in pairs)
    return Risk(value, error, (float(value - down), float(value + up)), pi0, pfa, pd, detector)


def _costs_of(costs: Costs | None, *detectors: Detector) -> Costs:
    """The `costs` given, or else a Bayes rule's own, or else those that count errors."""
    if costs is not None:
        return check_costs(costs)
    own = (check_detector(detector).own_costs for detector in detectors)
    return check_costs(next(filter(None, own), Costs()))


def risk(
    study: Study, detector: Detector, costs: Costs | None = None, *, level: float = 0.95
) -> Risk:
    """The expected cost of `detector`, over the study's true parameters.

    Args:
        study: Its datasets are averaged over.
        detector: What it leaves open, such as its threshold, is tuned for the least risk on other
            datasets than those that score it.
        costs: By default a `BayesRule`'s own, or else those that count errors.
        level: Of the interval.
    """
    costs = _costs_of(costs, detector)
    return _risk(study, detector, _losses(study, costs), costs.pi0, level)


def compare_risks(
    study: Study, a: Detector, b: Detector, costs: Costs | None = None, *, level: float = 0.95
) -> Difference:
    """The `risk` of `a` minus that of `b`, on the same datasets."""
    costs = _costs_of(costs, a, b)
    losses = _losses(study, costs)
    first, second = (_decisions(study, detector, losses, costs.pi0) for detector in (a, b))
    extra = [first.detected[h].astype(int) - second.detected[h] for h in (0, 1)]
    gaps = [losses[h].added_by_detection * extra[h] for h in (0, 1)]
    failed = [first.failed[h] | second.failed[h] for h in (0, 1)]
    value, error, down, up = _mean(gaps, losses, failed, costs.pi0, level)
    noise = two_sided_z(level) * error
    from_failures = down + up - 2 * noise
    interval = float(value - noise - from_failures), float(value + noise + from_failures)
    return Difference(
        value, error, interval, float(2 * ndtr(-max(abs(value) - from_failures, 0) / error))
    )


def conditional_risks(
    study: Study, detector: Detector, costs: Costs
) -> tuple[np.ndarray, np.ndarray]:
    """Every threshold whose PFA is known, and the (2, thresholds) risks given H0 and H1."""
    losses, scores = _losses(study, check_costs(costs)), study.scores(check_detector(detector))
    if scores[0].ndim > 1:
        raise ValueError(f"{detector!r} is a family of scores. Give its p0, zeta0 or b.")
    thresholds, risks = _curves(
        losses, [score.astype(float) for score in scores], [slice(None)] * 2
    )
    supported = supported_thresholds(scores[0], study.h0.get("weight"), thresholds)
    if not supported.any():
        raise TooFewDatasets(f"The weighted H0 sample supports no threshold of {detector!r}.")
    return thresholds[supported], risks[:, supported]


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
    return _risk(study, tuned, _losses(study, costs), pi0, level)
