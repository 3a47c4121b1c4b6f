"""Models that know the shape of their own posteriors, and guide the engine through them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from rocopt.models.base import BaseModel

#: The uniform numbers that one proposed point may use.
UNIFORMS = 7


class Proposal(NamedTuple):
    """Importance samples for one dataset, with the points on the last axis.

    Attributes:
        log_ratio: The log of the prior's density over the proposal's.
        log_terms: From b to the logs of terms whose mean estimates m(b). Parameters with a
            closed-form integral are already integrated out of them.
    """

    params: Any
    log_likelihood: Array
    log_ratio: Array
    log_terms: Callable[[Array], Array]


class GuidedModel(BaseModel):
    """A model with its own global search and proposals, in place of a warm-up and a climb.

    The engine weights the proposals, so a poor one costs time but adds no bias. Each method takes
    one dataset's part of the summaries.
    """

    @property
    def multimodal(self) -> bool:
        """Whether a posterior can have more modes than the engine's own stages would find."""
        return False

    def survey(self, h: int, summary: Any, power: Array | None) -> Any:
        """What `propose` needs for prior · likelihood^power. With None, only what `peak` needs."""
        raise NotImplementedError

    def propose(
        self, h: int, summary: Any, survey: Any, uniforms: Array, ladder: tuple[float, ...]
    ) -> Proposal:
        """A point for each column of the (UNIFORMS, points) `uniforms`.

        Each aims at a multiple of the survey's power, picked at random from `ladder`.
        """
        raise NotImplementedError

    def peak(self, h: int, summary: Any, survey: Any) -> tuple[Array, Any]:
        """The largest log likelihood, and the parameters there."""
        raise NotImplementedError
