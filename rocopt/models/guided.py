"""Models that supply their own global search and importance proposals to the engine."""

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
        params: The parameters at each point.
        log_likelihood: The log likelihood there.
        log_ratio: The log of the prior's density over the proposal's.
        log_terms: A function of the power b. It gives the logs of terms whose mean estimates Z(b),
            the prior mean of likelihood^b. Parameters with a closed-form integral are already
            integrated out of them.
    """

    params: Params
    log_likelihood: PerProposal
    log_ratio: PerProposal
    log_terms: Callable[[Array], PerProposal]


class GuidedModel(BaseModel):
    """A model whose own search and proposals replace the engine's warm-up and its optimiser.

    The engine gives the proposals importance weights, so a poor one costs time but adds no bias.
    Each method takes one dataset's part of the summaries, without a lane axis. The parameters must
    be scalars.
    """

    guided = True
    #: The uniform random numbers that one proposed point uses.
    uniforms: ClassVar[int]

    def survey(self, h: int, summary: PyTree, power: Array | None) -> PyTree:
        """Search one dataset's likelihood, and return whatever `propose` and `peak` need.

        The proposals will aim at prior · likelihood^power. If `power` is None, only `peak` will be
        called.
        """
        raise NotImplementedError

    def propose(
        self,
        h: int,
        summary: PyTree,
        survey: PyTree,
        uniforms: Annotated[Array, "uniforms points"],
        ladder: tuple[float, ...],
    ) -> Proposal:
        """Draw one importance sample for each column of `uniforms`.

        Each aims at the likelihood raised to the survey's power times an entry of `ladder`, picked
        at random. The proposal's density is that of the mixture over the ladder.
        """
        raise NotImplementedError

    def peak(self, h: int, summary: PyTree, survey: PyTree) -> tuple[Array, Params]:
        """The largest log likelihood, and the parameters there."""
        raise NotImplementedError
