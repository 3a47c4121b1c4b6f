"""Searches for a signal at an unknown place: a spectral line, and a transit."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import stats
from scipy.special import log_ndtr, logsumexp

import rocopt
from tests.inference.hard_models.cases import Case, even_nodes, from_powers, gauss_nodes


def spectral_line():
    """A line of sd 1.5 bins, anywhere in 200 bins of Poisson counts over an unknown background.

    Its `strength` is its peak over the background, whose gamma prior then integrates in closed
    form. The strength and the position are summed on a grid.
    """
    bins, shape, rate, strength_sd = np.arange(200) + 0.5, 2.0, 0.4, 1.5

    def profile(position, xp):
        return xp.exp(-(((bins - position) / 1.5) ** 2) / 2)

    def counts(theta):
        line = theta["strength"] * profile(theta["position"], jnp)
        return dist.Poisson(theta["background"] * (1 + line))

    def log_ratio(xs, b):
        xs = b * np.asarray(xs, float)
        positions, weights = even_nodes(0.0, len(bins), 0.08)
        profiles, after, slices = profile(positions[:, None], np), shape + xs.sum(1), []
        strengths, masses = gauss_nodes(0.0, 6 * strength_sd, 64)
        for strength in strengths:
            exposure = np.log1p(b * strength * profiles.sum(1) / (rate + b * len(bins)))
            gains = xs @ np.log1p(strength * profiles).T - np.outer(after, exposure)
            slices.append(logsumexp(gains, 1, weights / len(bins)))
        masses = masses * stats.halfnorm.pdf(strengths, 0, strength_sd)
        return -logsumexp(slices, 0, masses[:, None])

    prior = {
        "strength": dist.HalfNormal(strength_sd),
        "position": dist.Uniform(0.0, len(bins)),
        "background": dist.Gamma(shape, rate),
    }
    model = rocopt.Model(
        lambda x, theta: counts(theta).log_prob(x).sum(),
        prior,
        null={"strength": 0.0},
        simulate=lambda key, theta: counts(theta).sample(key),
    )
    x = np.random.default_rng(7).poisson(5 * (1 + 1.3 * profile(131.2, np)))
    return Case(model, x, **from_powers(log_ratio))


def transit(periods=8192):
    """A box-shaped dip of 0.4 days in unit noise, at 200 irregular times over 30 days.

    The period is log-uniform from 2 to 10 days, and `epoch` is the share of it that passes before
    the first dip. The likelihood is a step function of both. The reference integrates the depth in
    closed form, the epoch exactly from step to step, and the period on a grid of so many `periods`.
    """
    times = np.sort(np.random.default_rng(8).uniform(0, 30, 200))
    duration, shortest, longest, depth_sd = 0.4, 2.0, 10.0, 1.5

    def flux(theta):
        since = (times - theta["epoch"] * theta["period"]) % theta["period"]
        return -theta["depth"] * (since < duration)

    def log_ratio(xs, b):
        period = shortest * (longest / shortest) ** ((np.arange(periods)[:, None] + 0.5) / periods)
        # As the epoch grows from 0 to 1, each time enters the dip once and leaves it once.
        enters, leaves = (times - duration) / period % 1, times / period % 1
        steps = np.concatenate([enters, leaves], 1)
        order, at_first = np.argsort(steps, 1), enters > leaves
        steps = np.take_along_axis(steps, order, 1)
        lengths = np.diff(steps, axis=1, append=steps[:, :1] + 1)

        def in_dip(values):
            return (at_first @ values)[:, None] + np.concatenate([values, -values])[order].cumsum(1)

        precision = b * in_dip(np.ones(len(times))) + depth_sd**-2
        masses = 2 * lengths / periods / (depth_sd * np.sqrt(precision))
        scores = (-b * in_dip(x) / np.sqrt(precision) for x in np.asarray(xs, float))
        return -np.array([logsumexp(z**2 / 2 + log_ndtr(z), b=masses) for z in scores])

    prior = {
        "depth": dist.HalfNormal(depth_sd),
        "period": dist.LogUniform(shortest, longest),
        "epoch": dist.Uniform(0.0, 1.0),
    }
    model = rocopt.Model(
        lambda x, theta: dist.Normal(flux(theta), 1.0).log_prob(x).sum(),
        prior,
        null={"depth": 0.0},
        simulate=lambda key, theta: flux(theta) + jax.random.normal(key, times.shape),
    )
    noise = np.random.default_rng(9).normal(size=len(times))
    x = flux({"depth": 1.3, "period": 3.7, "epoch": 0.3}) + noise
    return Case(model, x, **from_powers(log_ratio))
