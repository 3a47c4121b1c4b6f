"""One hypothesis's posterior for a batch of datasets, as kernels see it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.kernels import cast, kernel, to_host
from rocopt.compute.lanewise import lanewise
from rocopt.models import BaseModel

_FORWARD_MODE_SIZE = 3


class Target:
    """Log densities at points u of shape (size, lanes), computed in `dtype`."""

    def __init__(self, model: BaseModel, summaries: Any, h: int, dtype: Any) -> None:
        if dtype != jnp.float64:
            model, summaries = cast((model, summaries), dtype)
        self.model, self.summaries, self.h, self.dtype = model, summaries, h, dtype
        self.space = model.spaces[h]
        self.circular = self.space.mask("circular")

    def constrain(self, u: Array) -> tuple[Any, Array]:
        """The parameters and the log prior."""
        return lanewise(self.space.constrain, u)

    def log_likelihood(self, params: Any) -> Array:
        """Zero density stands for NaN and +inf, which are the marks of overflow far out."""
        value = self.model.log_densities(self.h, self.summaries, params).astype(self.dtype)
        return jnp.where(value < jnp.inf, value, -jnp.inf)

    def height(self, u: Array) -> Array:
        """The log likelihood at u."""
        return self.log_likelihood(self.constrain(u)[0])

    def __call__(self, u: Array, centre: Array | None = None) -> tuple[Array, Array]:
        """The log prior and the log likelihood.

        With a `centre`, each angle is confined to the one turn around it, so that the density
        integrates on the real line without cutting a mode in two.
        """
        params, log_prior = self.constrain(u)
        allowed = log_prior < jnp.inf
        if centre is not None and self.circular.any():
            allowed &= (jnp.abs(u - centre)[self.circular] <= math.pi).all(0)
        return jnp.where(allowed, log_prior, -jnp.inf), self.log_likelihood(params)

    def at_points(self, u: Array, centre: Array | None) -> tuple[Array, Array]:
        """The same at (size, points, lanes), as two arrays of shape (points, lanes)."""
        return jax.lax.map(lambda point: self(point, centre), jnp.swapaxes(u, 0, 1))


def log_posterior(log_prior: Array, log_likelihood: Array, power: Any = 1.0) -> Array:
    """log(prior · likelihood^power), with no mass where the likelihood has none."""
    return jnp.where(log_likelihood > -jnp.inf, log_prior + power * log_likelihood, -jnp.inf)


def value_and_gradient(function: Callable[[Array], Array], u: Array) -> tuple[Array, Array]:
    """For a function from (size, lanes) to (lanes,), in which the lanes do not interact."""
    if len(u) > _FORWARD_MODE_SIZE:
        value, pull_back = jax.vjp(function, u)
        return value, pull_back(jnp.ones_like(value))[0]
    values, slopes = jax.lax.map(lambda axis: jax.jvp(function, (u,), (axis,)), unit_vectors(u))
    return values[0], slopes


def unit_vectors(u: Array) -> Array:
    """One direction along each axis of u, as (size, size, lanes)."""
    return jnp.broadcast_to(jnp.eye(len(u), dtype=u.dtype)[..., None], (len(u), *u.shape))


@kernel
def summarise(model: BaseModel, xs: Any) -> Any:
    """The model's summaries of a batch of datasets."""
    return model.summarise(xs)


@kernel
def exact_log_likelihood(model: BaseModel, summaries: Any, params: Any, *, h: int) -> Array:
    """The log likelihood in float64, at parameters with the lanes last."""
    return model.log_densities(h, summaries, params)


def log_likelihoods(model: BaseModel, summaries: Any, params: Sequence[Any]) -> list[np.ndarray]:
    """`exact_log_likelihood` under H0 and H1, each at its own parameters, on the host."""
    return to_host([exact_log_likelihood(model, summaries, params[h], h=h) for h in (0, 1)])


@kernel
def parameters(model: BaseModel, u: Array, *, h: int) -> Any:
    """The parameters at (size, lanes), with the lanes last."""
    return Target(model, None, h, u.dtype).constrain(u)[0]
