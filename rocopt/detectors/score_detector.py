"""The base of detectors whose threshold is on the score's own scale, as a user's are."""

from dataclasses import dataclass, field, fields
from typing import Self

from rocopt.detectors.base import Detector, Rule


@dataclass(frozen=True, repr=False)
class ScoreDetector(Detector, abstract=True):
    """The base of a detector of your own: define `needs` and `score`, as a frozen dataclass.

    Its fields are its parameters, and must be numbers, text or tuples of those. A study tunes the
    threshold, or `at(threshold)` fixes it.
    """

    above: float | None = field(default=None, init=False, repr=False)

    def at(self, threshold: float) -> Self:
        return self._with(above=float(threshold))

    def _rule(self) -> Rule:
        return Rule(self._with(above=None), self.above)

    @property
    def score_name(self) -> str:
        """The label of its score."""
        shown = [f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.init]
        return type(self).__name__ + (f"({', '.join(shown)})" if shown else "")

    @property
    def name(self) -> str:
        return self.score_name if self.above is None else f"{self.score_name} > {self.above:.4g}"

    @property
    def tuned_to(self) -> str:
        return f"score > {self.threshold:.4g}"

    def __init_subclass__(cls, abstract: bool = False) -> None:
        super().__init_subclass__(abstract)
        # Set on the class itself, so that `dataclass` does not write one without the threshold.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return self.name
