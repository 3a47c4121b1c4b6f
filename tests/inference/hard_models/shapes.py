"""Posteriors in the plane that no normal distribution fits."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import rocopt
from tests.inference.hard_models.cases import Case, even_nodes, from_grid, from_powers

HALF_SIDE = 6.0


def _square():
    return dist.Uniform(-HALF_SIDE, HALF_SIDE).expand([2])


def rings(width=0.1):
    """Two rings of radius 2, with a normal profile. The dataset is their centres."""
    null = np.array([1.5 - width, 0.0])

    def log_likelihood(centres, position, xp=jnp):
        radii = xp.sqrt(((position[..., None, :] - centres) ** 2).sum(-1))
        each_one = -(((radii - 2) / width) ** 2) / 2
        return xp.logaddexp(each_one[..., 0], each_one[..., 1])

    def grid(centres):
        nodes, weights = even_nodes(-HALF_SIDE, HALF_SIDE, max(width / 8, min(width, 0.01)))
        points = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
        gains = log_likelihood(centres, points, np) - log_likelihood(centres, null, np)
        return np.log(np.outer(weights, weights).ravel() / (2 * HALF_SIDE) ** 2), gains

    model = rocopt.Model(lambda centres, at: log_likelihood(centres, at), _square(), null)
    return Case(model, np.array([[-3.5, 0.0], [3.5, 0.0]]), **from_grid(grid))


def disc(radius=0.5, height=200.0):
    """A flat disc above a plateau, so that no gradient leads to it. The dataset is its centre.

    The references hold for a disc that lies inside the prior's square and does not cover the null.
    """
    share = np.pi * radius**2 / (2 * HALF_SIDE) ** 2

    def log_likelihood(centre, position):
        return jnp.where(jnp.sum((position - centre) ** 2) < radius**2, np.log(height), 0.0)

    return Case(
        rocopt.Model(log_likelihood, _square(), 0.0),
        np.array([2.0, -3.0]),
        **from_powers(lambda xs, b: np.full(len(xs), -np.log1p(share * (height**b - 1)))),
        log_glrt01=lambda xs: np.full(len(xs), -np.log(height)),
    )
