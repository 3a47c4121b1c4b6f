"""A population of weighted points, drawn from a pseudo-target in each lane."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rocopt.compute.axes import PerLane, PerPoint, Points, Scalar
from rocopt.inference.fit.pseudo_target import Fit, JohnsonSU
from rocopt.inference.target import Target, log_posterior

_BISECTIONS = 7


class Population(NamedTuple):
    """Points, their log likelihoods, and the log of the posterior mass that each stands for."""

    u: Points
    log_likelihood: PerPoint
    log_mass: PerPoint


def draw_population(target: Target, fit: Fit, v: Points, power: Scalar = 1.0) -> Population:
    """The fit's points at the quantiles v, weighted to prior · likelihood^power."""
    z, log_density = JohnsonSU(fit.skew[:, None]).quantile(v)
    u = fit.place(z)
    log_prior, log_likelihood = target.at_points(u, fit.loc)
    log_target = log_posterior(log_prior, log_likelihood, power)
    log_cell = fit.log_volume - math.log(len(log_target))
    return Population(u, log_likelihood, log_target - log_density + log_cell)


def relative_log_weights(log_mass: PerPoint) -> PerPoint:
    """Log weights in float32, of which the largest in each lane is 0."""
    gaps = jnp.maximum(log_mass - log_mass.max(0), -1e30)
    return jnp.where(log_mass > -jnp.inf, gaps, -jnp.inf).astype(jnp.float32)


def effective_share(log_weights: PerPoint) -> PerLane:
    """The effective sample size (Kish, 1965), as a share of the points."""
    weights = jnp.exp(log_weights)
    return weights.sum(0) ** 2 / (len(weights) * (weights * weights).sum(0))


def inverse_temperature(log_weights: PerPoint, wanted_share: float) -> PerLane:
    """About the largest power of the weights that leaves `wanted_share` of them effective.

    It is found by bisection on t in (0, 8), where the power is exp(−t²).
    """

    def bisect(step: Array, t: PerLane) -> PerLane:
        enough = effective_share(log_weights * jnp.exp(-(t**2))) > wanted_share
        return t + jnp.where(enough, -2.0, 2.0).astype(t.dtype) / (1 << step)

    t = jax.lax.fori_loop(0, _BISECTIONS, bisect, jnp.full_like(log_weights[0], 4))
    return jnp.exp(-(t**2))
