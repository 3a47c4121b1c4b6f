"""A model's likelihoods on a batch of datasets, in float64."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from rocopt.compute.axes import PerLane, PerPoint, PerRow, Points, Scalar, Vectors
from rocopt.compute.kernels import cast, kernel, to_host
from rocopt.compute.lanewise import lanewise
from rocopt.models.base import BaseModel
from rocopt.models.axes import Datasets, LaneParams, Summaries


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
