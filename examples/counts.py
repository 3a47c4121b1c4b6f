"""A source over a known background, seen as Poisson counts in twelve energy bins."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import rocopt

LINE = np.exp(-0.5 * ((np.arange(12) - 5.5) / 1.5) ** 2)  # the source's counts at unit flux


def model(background=3.0, prior_scale=5.0):
    def log_likelihood(counts, flux):
        return dist.Poisson(background + flux * LINE).log_prob(counts).sum()

    def simulate(key, flux):
        return jax.random.poisson(key, background + flux * LINE)

    return rocopt.Model(log_likelihood, dist.HalfNormal(prior_scale), null=0.0, simulate=simulate)


def total(counts):
    """The detector that ignores the line's shape."""
    return jnp.sum(counts)
