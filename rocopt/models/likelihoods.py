"""A model's likelihoods on a batch of datasets, in float64."""

from collections.abc import Sequence

from rocopt.compute.axes import PerLane, PerRow
from rocopt.compute.kernels import kernel, to_host
from rocopt.models.axes import Datasets, LaneParams, Summaries
from rocopt.models.base import BaseModel


@kernel
def summarise(model: BaseModel, xs: Datasets) -> Summaries:
    """The model's summaries of a batch of datasets."""
    return model.summarise(xs)


@kernel
def exact_log_likelihood(
    model: BaseModel, summaries: Summaries, params: LaneParams, *, h: int
) -> PerLane:
    """The log likelihood in float64, whatever precision the model's chains run in."""
    return model.log_densities(h, summaries, params)


def log_likelihoods(
    model: BaseModel, summaries: Summaries, params: Sequence[LaneParams]
) -> list[PerRow]:
    """`exact_log_likelihood` under H0 and H1, each at its own parameters, on the host."""
    return to_host([exact_log_likelihood(model, summaries, params[h], h=h) for h in (0, 1)])
