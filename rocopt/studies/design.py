"""What a study does to one batch of datasets: simulate, analyse and score them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from rocopt.compute.axes import Indices, PerRow, Streams
from rocopt.compute.streams import Use, branch, dataset_streams
from rocopt.detectors import Analysed, Detector, Needs
from rocopt.detectors.identities import distinct_scorers
from rocopt.detectors.needs import stages_for
from rocopt.detectors.scoring import scored
from rocopt.inference import Stages, analyse
from rocopt.inference.pilots.choose import for_study
from rocopt.inference.status import first_failure
from rocopt.models import BaseModel
from rocopt.models.axes import Datasets, LaneParams, Summaries
from rocopt.models.likelihoods import log_likelihoods, summarise
from rocopt.models.pinning import require_unchanged
from rocopt.models.simulation import TrueParameters, Truths, draw_batch, true_parameters
from rocopt.runs.collect import Task
from rocopt.runs.store import Arrays
from rocopt.studies.probes import Probes
from rocopt.studies.rare_events import Mixture
from rocopt.studies.ties import likelihood_keys

#: The bytes of a dataset's diagnostics.
_DIAGNOSTIC_BYTES = 20


@dataclass(frozen=True, eq=False)
class Design:
    """Everything that fixes a study's results, apart from its size.

    Attributes:
        model: The model that analyses the data, pinned to its code as it was.
        simulator: The model that draws them, which is usually the same object.
        width: Datasets in a batch. Results depend on it in their last bits.
        detectors: As the user listed them, with any thresholds.
        scorers: Their distinct scores. Scorer i fills the array "scores_i".
        needs: Those of each scorer.
        mixture: Where H0 datasets are drawn from, if not from H0 itself.
        rivals: The signals of a whole sweep. An H0 dataset gets a clairvoyant score against each.
        may_tie: Whether to record which datasets have the same likelihood function.
    """

    model: BaseModel
    simulator: BaseModel
    truths: Truths
    stages: Stages
    seed: int
    width: int
    probes: Probes
    detectors: tuple[Detector, ...] = ()
    scorers: tuple[Detector, ...] = ()
    needs: tuple[Needs, ...] = ()
    mixture: Mixture | None = None
    rivals: tuple[TrueParameters, ...] = ()
    may_tie: bool = False

    def scoring(self, detectors: Sequence[Detector]) -> "Design":
        """The same datasets, scored by these `identified` detectors."""
        scorers = distinct_scorers(detectors)
        needs = tuple(scorer.needs(self.model) for scorer in scorers)
        stages = stages_for(self.model, needs, self.stages.options)
        scored = replace(self, detectors=tuple(detectors), scorers=scorers, needs=needs)
        return replace(scored, stages=self.piloted(stages))

    def piloted(self, stages: Stages) -> Stages:
        """The `stages` with their engines chosen, which all the points of a sweep share."""
        signals = {id(truth): truth for truth in self.rivals[:1] + self.rivals[-1:]}
        truths = [(self.truths[0], signal) for signal in signals.values()] or [self.truths]
        return for_study(self.model, self.simulator, truths, stages, self.width)

    def require_unchanged(
        self, since: str = "this study ran", remedy: str = "run it again"
    ) -> None:
        """Refuse to compute more with models whose code no longer does what it did."""
        if self.simulator.runs_user_code:
            require_unchanged(self.simulator, None, since, remedy)
        if self.model.runs_user_code and self.model is not self.simulator:
            require_unchanged(self.model, self.probes.examples.shapes[0], since, remedy)

    def tasks(self, counts: tuple[int, int]) -> dict[str, Task]:
        """The work of a study of that many datasets, under "h0" and "h1"."""
        sizes = (len(s.members()) * np.dtype(s.score_dtype).itemsize + 1 for s in self.scorers)
        row_bytes = _DIAGNOSTIC_BYTES + sum(sizes)
        return {
            f"h{h}": Task(partial(self.records, h), counts[h], self.width, row_bytes)
            for h in (0, 1)
        }

    def draw(
        self, h: int, streams: Streams
    ) -> tuple[Datasets, tuple[LaneParams, LaneParams], PerRow | None]:
        """A batch of datasets, both hypotheses' true parameters, and any importance weights."""
        xs, params = draw_batch(self.simulator, self.truths, streams, h)
        if h == 1 or self.mixture is None:
            return xs, params, None
        xs, weights = self.mixture.mix(self.simulator, xs, params[0], streams)
        return xs, params, weights

    def records(self, h: int, indices: Indices) -> Arrays:
        """Scores and diagnostics of the `width` datasets of hypothesis `h` with these indices."""
        streams = dataset_streams(self.seed, h, indices)
        xs, params, weights = self.draw(h, streams)
        records = {} if weights is None else {"weight": weights}

        @cache
        def summaries(model: BaseModel) -> Summaries:
            return summarise(model, xs)

        def true_log_lr01(params: tuple[LaneParams, LaneParams]) -> PerRow:
            under0, under1 = log_likelihoods(self.simulator, summaries(self.simulator), params)
            return under0 - under1

        infers = bool(self.stages.names)
        posterior = analyse(
            self.model, summaries(self.model) if infers else None, streams, self.stages
        )
        analysed = Analysed(self.model, xs, self.stages, posterior, partial(true_log_lr01, params))
        statuses = []
        for i, (scorer, needs) in enumerate(zip(self.scorers, self.needs, strict=True)):
            scores, status = scored(scorer, needs, analysed)
            records[f"scores_{i}"] = scores.astype(scorer.score_dtype)
            statuses.append(status)
        if h == 0 and self.rivals and any(scorer.is_bound for scorer in self.scorers):
            keys = branch(streams, Use.TRUTH)
            pairs = [(self.truths[0], rival) for rival in self.rivals]
            with np.errstate(invalid="ignore"):
                ratios = [true_log_lr01(true_parameters(self.simulator, p, keys, h)) for p in pairs]
            records["rival_scores"] = -np.stack(ratios, 1)
        if self.may_tie and any(scorer.from_likelihood_alone for scorer in self.scorers):
            records["likelihood_key"] = likelihood_keys(
                self.model, summaries(self.model), self.width
            )
        records |= {"status": first_failure(*statuses), "statuses": np.stack(statuses, 1)}
        return records | _diagnostics(analysed)


def _diagnostics(analysed: Analysed) -> Arrays:
    posterior = analysed.posterior
    records = {"attempts": posterior.attempts}
    if posterior.chain is not None:
        assert posterior.divergences is not None
        records |= {"ess": posterior.chain.ess, "rhat": posterior.chain.rhat}
        records["divergences"] = posterior.divergences
    if posterior.evidence is not None:
        records["evidence_error"] = analysed.scaled_evidence[1][:, 0].astype(np.float32)
    return records
