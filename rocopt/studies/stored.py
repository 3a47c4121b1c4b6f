"""Finding a detector's scores among a study's arrays."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from rocopt.compute.axes import Mask, PerRow
from rocopt.detectors import Detector
from rocopt.detectors.identities import same_score
from rocopt.inference import Status
from rocopt.roc import Family
from rocopt.runs.store import Arrays
from rocopt.studies.ties import Matrix, with_shared_scores


@dataclass(frozen=True, eq=False)
class Scores:
    """One detector's scores under (H0, H1), and which datasets failed for it.

    Attributes:
        scorer: The detector that was asked for, with the identity of the code that ran.
        shared: Whether datasets with the same likelihood function were given the same score.
        draws: The length of the chains that were run for it.
    """

    scorer: Detector
    matrices: Sequence[Matrix]
    failed: Sequence[Mask]
    weights: PerRow | None
    shared: bool
    draws: int

    @cached_property
    def family(self) -> Family:
        h0_failed, h1_failed = self.failed
        return Family(
            *self.matrices, h0_weights=self.weights, h0_failed=h0_failed, h1_failed=h1_failed
        )


@dataclass(frozen=True, eq=False)
class Stored:
    """The arrays of one pass over a study's datasets. Scorer i has the arrays "scores_i".

    `grids` has the members behind the columns of saved scores, as their release chose them.
    """

    scorers: Sequence[Detector]
    sides: tuple[Arrays, Arrays]
    draws: int
    grids: Mapping[Detector, tuple[Detector, ...]]

    def members(self, scorer: Detector) -> tuple[Detector, ...]:
        members = scorer.members()
        return self.grids.get(scorer, members) if len(members) > 1 else members

    def find(self, scorer: Detector) -> Scores | None:
        """The scores of an `identified` scorer, which may be some columns of a larger family."""
        for i, stored in enumerate(self.scorers):
            if stored.is_named_by(scorer):
                return self._scores(i, stored)
            if same_score(stored, scorer):
                return self._scores(i, scorer.with_code(stored.code))
            if stored.code is scorer.code is None and scorer in (members := self.members(stored)):
                column = members.index(scorer)
                return self._scores(i, scorer, slice(column, column + 1))
        return None

    def find_by_name(self, scorer: Detector) -> Scores | None:
        """Scores that an early release saved without the identity of their code.

        A name that the user chose is then all that there is to go by.
        """
        for i, stored in enumerate(self.scorers):
            if stored.code is None and stored == scorer and not scorer.is_anonymous:
                warnings.warn(
                    f"This study is from a release that did not record what {scorer!r} computes, "
                    "so its scores are found by name alone. To compute them afresh, use "
                    "rocopt.load(folder, model=model).",
                    stacklevel=5,
                )
                return self._scores(i, scorer)
        return None

    def _scores(self, i: int, scorer: Detector, columns: slice = slice(None)) -> Scores:
        matrices = [side[f"scores_{i}"][:, columns] for side in self.sides]
        failed = [side["statuses"][:, i] != Status.OK for side in self.sides]
        shared = scorer.from_likelihood_alone and "likelihood_key" in self.sides[0]
        if shared:
            keys = [side["likelihood_key"] for side in self.sides]
            matrices = with_shared_scores(keys, matrices, failed)
        return Scores(scorer, matrices, failed, self.sides[0].get("weight"), shared, self.draws)
