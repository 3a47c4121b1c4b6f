"""What a study does to one batch of datasets: simulate, analyse and score them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rocopt.compute.streams import Use, branch, dataset_streams
from rocopt.detectors import (
    FBF,
    GLRT,
    GLRT2,
    PLR,
    BayesFactor,
    BayesRule,
    Clairvoyant,
    Detector,
    Statistic,
)
from rocopt.detectors.base import Analysed, check_detector
from rocopt.inference.analysis import analyse
from rocopt.inference.options import Plan
from rocopt.inference.status import Status, flag
from rocopt.inference.target import log_likelihoods, summarise
from rocopt.models import BaseModel
from rocopt.models.simulation import Truth, draw, true_parameters
from rocopt.studies.rare_events import Mixture

#: One array a quantity, with the datasets on the first axis. Detector i's scores are "scores_i".
Records = dict[str, np.ndarray]


def default_detectors(model: BaseModel) -> tuple[Detector, ...]:
    """Every built-in detector that the model supports."""
    own = [GLRT2() if name == "GLRT2" else Statistic(name) for name in model.statistics]
    bayes = [] if model.improper else [BayesFactor()]
    return Clairvoyant(), *bayes, PLR(zeta0=1.0), PLR(), FBF(b=0.5), FBF(), GLRT(), *own


def checked_detectors(model: BaseModel, detectors: Any) -> tuple[Detector, ...]:
    """The distinct scores that the user's `detectors` need."""
    if detectors is None:
        return default_detectors(model)
    detectors = [detectors] if isinstance(detectors, Detector) else detectors
    if not isinstance(detectors, Sequence) or not detectors:
        raise TypeError(f"detectors must be a list such as [rocopt.PLR()], got {detectors!r}.")
    scorers: dict[Detector, Detector] = {}
    for detector in detectors:
        scorer = check_detector(detector).scorer
        first = scorers.setdefault(scorer, scorer)
        if not same_score(first, scorer):
            raise ValueError(f"Two detectors are called {scorer.name!r}. Give each a name=.")
    return tuple(scorers)


def same_score(first: Detector, second: Detector) -> bool:
    """Whether two detectors without thresholds compute the same thing."""
    if isinstance(first, Statistic | BayesRule):
        return first == second and first.same_function(second)  # type: ignore[arg-type]
    return first == second


@dataclass(frozen=True, eq=False)
class Design:
    """Everything that fixes a study's results, apart from its size.

    Attributes:
        model: The model that analyses the data.
        source: The model that simulates them.
        truths: The true parameters under H0 and H1.
        width: Datasets in a batch. Results depend on it in their last bits.
        mixture: Where H0 datasets are drawn from, if not from H0 itself.
        rivals: Further H1 truths. An H0 dataset gets a clairvoyant score against each.
    """

    model: BaseModel
    source: BaseModel
    truths: tuple[Truth, Truth]
    detectors: tuple[Detector, ...]
    plan: Plan
    seed: int
    width: int
    mixture: Mixture | None = None
    rivals: tuple[Truth, ...] = ()

    def draw(self, h: int, streams: np.ndarray) -> tuple[Any, tuple[Any, Any], Records]:
        """A batch of datasets, both hypotheses' true parameters, and any importance weights."""
        xs, params = draw(self.source, self.truths, streams, h)
        if h == 1 or self.mixture is None:
            return xs, params, {}
        xs, weights = self.mixture.mix(self.source, xs, params[0], streams)
        return xs, params, {"weight": weights}

    def records(self, h: int, indices: np.ndarray) -> Records:
        """Scores and diagnostics of the `width` datasets of hypothesis `h` with these indices."""
        streams = dataset_streams(self.seed, h, indices)
        xs, params, records = self.draw(h, streams)
        summaries = summarise(self.model, xs)
        posterior = analyse(self.model, summaries, streams, self.plan)

        def true_log_lr(params: tuple[Any, Any]) -> np.ndarray:
            own = summaries if self.source is self.model else summarise(self.source, xs)
            return np.subtract(*log_likelihoods(self.source, own, params))

        seen = Analysed(self.model, xs, self.plan, posterior, partial(true_log_lr, params))
        status = posterior.status
        with np.errstate(all="ignore"):  # failed lanes hold NaN, and a PLR of 1 scores infinity
            for i, detector in enumerate(self.detectors):
                scores = detector.scores(seen)
                status = flag(status, np.isnan(scores).any(1), Status.NAN_SCORE)
                # Monte Carlo noise is far above float32's rounding, and the PLR has many columns.
                compact = isinstance(detector, PLR) and scores.shape[1] > 1
                records[f"scores_{i}"] = scores.astype(np.float32 if compact else float)
            if h == 0 and self.rivals and Clairvoyant() in self.detectors:
                keys = branch(streams, Use.TRUTH)
                pairs = [(self.truths[0], rival) for rival in self.rivals]
                ratios = [true_log_lr(true_parameters(self.source, p, keys, h)) for p in pairs]
                records["rival_scores"] = -np.stack(ratios, 1)
        return records | _diagnostics(seen) | {"status": status}


def _diagnostics(seen: Analysed) -> Records:
    posterior = seen.posterior
    records = {"attempts": posterior.attempts}
    if posterior.chain is not None:
        records |= {"ess": posterior.chain.ess, "rhat": posterior.chain.rhat}
        records["divergences"] = posterior.divergences
    if posterior.evidence is not None:
        records["evidence_error"] = seen.scaled_log_fbf01[1][:, 0].astype(np.float32)
    return records
