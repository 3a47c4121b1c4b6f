"""One hypothesis's posterior for a batch of datasets, as kernels see it.

A point `u` is the hypothesis's free parameters as one unconstrained vector: see `models.space`.
"""

import math
from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from rocopt.compute.axes import PerLane, PerPoint, Points, Scalar, Vectors
from rocopt.compute.kernels import cast, kernel
from rocopt.compute.lanewise import lanewise
from rocopt.models import BaseModel
from rocopt.models.axes import LaneParams, Summaries

#: Up to this many parameters, a gradient is cheaper in forward mode, one axis at a time.
_FORWARD_MODE_SIZE = 3


class Target:
    """The log densities of hypothesis `h` at one point per lane, computed in `dtype`."""

    def __init__(self, model: BaseModel, summaries: Summaries, h: int, dtype: DTypeLike) -> None:
        if dtype != jnp.float64:
            model, summaries = cast((model, summaries), dtype)
        self.model, self.summaries, self.h, self.dtype = model, summaries, h, dtype
        self.space = model.spaces[h]
        self.circular = self.space.mask("circular")

    def constrain(self, u: Vectors) -> tuple[LaneParams, PerLane]:
        """The parameters at u, and the log prior density of u."""
        return lanewise(self.space.constrain, u)

    def log_likelihood(self, params: LaneParams) -> PerLane:
        """The log likelihood. NaN and +inf, which come from overflow far out, become −inf."""
        value = self.model.log_densities(self.h, self.summaries, params).astype(self.dtype)
        return jnp.where(value < jnp.inf, value, -jnp.inf)

    def log_likelihood_at(self, u: Vectors) -> PerLane:
        """The log likelihood at u."""
        return self.log_likelihood(self.constrain(u)[0])

    def __call__(self, u: Vectors, centre: Vectors | None = None) -> tuple[PerLane, PerLane]:
        """The log prior and the log likelihood.

        With a `centre`, each angle is confined to the one turn around it, so that the density
        integrates on the real line without cutting a mode in two.
        """
        params, log_prior = self.constrain(u)
        allowed = log_prior < jnp.inf
        if centre is not None and self.circular.any():
            allowed &= (jnp.abs(u - centre)[self.circular] <= math.pi).all(0)
        return jnp.where(allowed, log_prior, -jnp.inf), self.log_likelihood(params)

    def at_points(self, u: Points, centre: Vectors | None) -> tuple[PerPoint, PerPoint]:
        """The log prior and the log likelihood at several points in each lane."""
        return jax.lax.map(lambda point: self(point, centre), jnp.swapaxes(u, 0, 1))


def log_posterior(log_prior: Array, log_likelihood: Array, power: Scalar = 1.0) -> Array:
    """log(prior · likelihood^power), with no mass where the likelihood has none."""
    return jnp.where(log_likelihood > -jnp.inf, log_prior + power * log_likelihood, -jnp.inf)


def value_and_gradient(
    function: Callable[[Vectors], PerLane], u: Vectors
) -> tuple[PerLane, Vectors]:
    """A function's value and gradient in each lane. Its lanes must not interact."""
    if len(u) > _FORWARD_MODE_SIZE:
        value, pull_back = jax.vjp(function, u)
        return value, pull_back(jnp.ones_like(value))[0]
    values, gradient = jax.lax.map(lambda axis: jax.jvp(function, (u,), (axis,)), unit_vectors(u))
    return values[0], gradient


def unit_vectors(u: Vectors) -> Annotated[Array, "size size lanes"]:
    """One direction along each axis of u."""
    return jnp.broadcast_to(jnp.eye(len(u), dtype=u.dtype)[..., None], (len(u), *u.shape))


@kernel
def parameters(model: BaseModel, u: Vectors, *, h: int) -> LaneParams:
    """The parameters at u."""
    return Target(model, None, h, u.dtype).constrain(u)[0]
