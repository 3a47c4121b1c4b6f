"""Models that know the shape of their own posteriors, and guide the engine through them."""

from collections.abc import Callable
from typing import Annotated, ClassVar, NamedTuple

from jax import Array

from rocopt.compute.axes import PyTree
from rocopt.models.axes import Params
from rocopt.models.base import BaseModel

PerProposal = Annotated[Array, "points"]


class Proposal(NamedTuple):
    """Importance samples for one dataset, with the points on the last axis.

    Attributes:
        log_ratio: The log of the prior's density over the proposal's.
        log_terms: From b to the logs of terms whose mean estimates Z(b). Parameters with a
            closed-form integral are already integrated out of them.
    """

    params: Params
    log_likelihood: PerProposal
    log_ratio: PerProposal
    log_terms: Callable[[Array], PerProposal]


class GuidedModel(BaseModel):
    """A model with its own global search and proposals, in place of a warm-up and a climb.

    The engine weights the proposals, so a poor one costs time but adds no bias. Each method takes
    one dataset's part of the summaries. The parameters must be scalars.
    """

    guided = True
    #: The uniform random numbers that one proposed point uses.
    uniforms: ClassVar[int]

    def survey(self, h: int, summary: PyTree, power: Array | None) -> PyTree:
        """What `propose` needs for prior · likelihood^power. With None, only what `peak` needs."""
        raise NotImplementedError

    def propose(
        self,
        h: int,
        summary: PyTree,
        survey: PyTree,
        uniforms: Annotated[Array, "uniforms points"],
        ladder: tuple[float, ...],
    ) -> Proposal:
        """A point for each column of `uniforms`.

        Each aims at a multiple of the survey's power, picked at random from `ladder`.
        """
        raise NotImplementedError

    def peak(self, h: int, summary: PyTree, survey: PyTree) -> tuple[Array, Params]:
        """The largest log likelihood, and the parameters there."""
        raise NotImplementedError
