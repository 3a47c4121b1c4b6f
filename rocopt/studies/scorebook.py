"""The scores of any detector on a study's datasets: stored, or else computed from the seeds."""

from collections.abc import Sequence

from rocopt.compute.gathering import VECTOR_LANES
from rocopt.detectors import Detector
from rocopt.detectors.base import check_detector
from rocopt.detectors.identities import identified, same_score
from rocopt.models import BaseModel
from rocopt.models.examples import Examples
from rocopt.studies.design import Design
from rocopt.studies.replay import Part, end_to_end
from rocopt.studies.stored import Scores, Stored


class Scorebook:
    """It remembers each answer, so that a detector's scores are sorted only once."""

    def __init__(
        self,
        stored: Stored,
        design: Design | None,
        parts: Sequence[Part],
        saved_examples: Examples | None,
    ) -> None:
        self._passes, self._design, self._parts = [stored], design, parts
        self._saved_examples = saved_examples
        self._known: list[Scores] = []

    def members(self, detector: Detector) -> tuple[Detector, ...]:
        """The detector behind each column of its scores."""
        return self._passes[0].members(check_detector(detector).scorer)

    def scores(self, detector: Detector) -> Scores:
        scorer = check_detector(detector).scorer
        part = scorer.user_code(self._model)
        if part and not self._ran(scorer):
            if self._examples is None:
                return self._passes[0].find_by_name(scorer) or self._computed(scorer)
            scorer = self._identified(scorer, with_values=False)
        for known in self._known:
            if known.scorer == scorer and same_score(known.scorer, scorer):
                return known
        found = next(filter(None, (stored.find(scorer) for stored in self._passes)), None)
        if found is None:
            found = self._computed(self._identified(scorer, with_values=True) if part else scorer)
        self._known.append(found)
        return found

    @property
    def _model(self) -> BaseModel | None:
        return None if self._design is None else self._design.model

    @property
    def _examples(self) -> Examples | None:
        if self._saved_examples is None and self._design is not None:
            return self._design.probes.examples
        return self._saved_examples

    def _ran(self, scorer: Detector) -> bool:
        """Whether this very detector came from this study, and so stands for the code that ran."""
        codes = (s.code for stored in self._passes for s in stored.scorers)
        return scorer.code is not None and any(scorer.code is code for code in codes)

    def _identified(self, scorer: Detector, with_values: bool) -> Detector:
        """With the identity that its code has now. Values are taken only if they are needed."""
        design, examples = self._design, self._examples
        assert examples is not None
        codes = (s.code for stored in self._passes for s in stored.scorers if s.code)
        with_values = with_values or any(code.rests_on_probes for code in codes)
        width = VECTOR_LANES if design is None else design.probes.width
        return identified(scorer, self._model, examples, width if with_values else None)

    def _computed(self, scorer: Detector) -> Scores:
        if self._design is None:
            raise ValueError(self._not_stored(scorer))
        self._design.require_unchanged()
        design = self._design.scoring([scorer])
        h0, h1 = zip(*(part.records(design) for part in self._parts), strict=True)
        stored = Stored(design.scorers, (end_to_end(h0), end_to_end(h1)), design.stages.draws, {})
        self._passes.append(stored)
        found = stored.find(scorer)
        assert found is not None
        return found

    def _not_stored(self, scorer: Detector) -> str:
        held = self._passes[0].scorers
        namesake = " Its own of that name has another function, or one that cannot be checked."
        return (
            f"The scores of {scorer!r} were not stored, and this study has no model to compute "
            f"them with.{namesake if scorer in held else ''} It has {', '.join(map(repr, held))}: "
            "take those from study.detectors. For others, use rocopt.load(folder, model=model)."
        )
