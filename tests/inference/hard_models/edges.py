"""Posteriors at the limits of float64: against an edge, on a small support, far out, or tiny."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints
from scipy import stats
from scipy.special import gammaln, logsumexp

import rocopt
from tests.inference.hard_models.cases import Case, each, even_nodes, from_grid, from_powers


def sparse_dirichlet(concentration=0.005):
    """Ten counts in four cells, against equal shares. Most of the prior is at an edge."""

    def log_ratio(xs, b):
        counts = b * np.asarray(xs)
        cells = (gammaln(concentration + counts) - gammaln(concentration)).sum(1)
        total = gammaln(4 * concentration + counts.sum(1)) - gammaln(4 * concentration)
        return counts.sum(1) * np.log(0.25) - cells + total

    model = rocopt.Model(
        lambda counts, shares: dist.Multinomial(10, shares).log_prob(counts),
        dist.Dirichlet(np.full(4, concentration)),
        null=np.full(4, 0.25),
        simulate=lambda key, shares: dist.Multinomial(10, shares).sample(key),
    )
    return Case(
        model,
        np.array([7, 0, 3, 0]),
        **from_powers(log_ratio),
        log_glrt01=each(lambda counts: -10 * stats.entropy(counts, np.ones(4))),
    )


def vague_gamma(shape=0.001, rate=0.001):
    """Five Poisson counts, against a mean of 1. Half of the prior lies below 1e-300."""

    def log_ratio(xs, b):
        after = shape + b * np.sum(xs, 1)
        log_z1 = gammaln(after) - gammaln(shape) + shape * np.log(rate)
        return -5 * b - log_z1 + after * np.log(rate + 5 * b)

    model = rocopt.Model(
        lambda counts, mean: dist.Poisson(mean).log_prob(counts).sum(),
        dist.Gamma(shape, rate),
        null=1.0,
        simulate=lambda key, mean: jax.random.poisson(key, mean, (5,)),
    )
    return Case(model, np.zeros(5, int), **from_powers(log_ratio))


def cut_error():
    """A position with a normal error cut at radius 3, so that 0.1% of the prior has any likelihood.

    The references hold for an x that is at least 3 inside the prior's square.
    """
    null, radius, side = np.array([32.0, -21.0]), 3.0, 160.0

    def log_likelihood(x, position):
        square = jnp.sum((x - position) ** 2)
        return jnp.where(square < radius**2, -square / 2, -jnp.inf)

    def at_null(xs):
        squares = np.sum((xs - null) ** 2, 1)
        return np.where(squares < radius**2, -squares / 2, -np.inf)

    def log_ratio(xs, b):
        return b * at_null(xs) - np.log(2 * np.pi / b * -np.expm1(-b * radius**2 / 2) / side**2)

    return Case(
        rocopt.Model(log_likelihood, dist.Uniform(-side / 2, side / 2).expand([2]), null),
        np.array([31.0, -22.0]),
        **from_powers(log_ratio),
        log_glrt01=at_null,
        plr=lambda xs: np.minimum(np.expm1(at_null(xs)) / np.expm1(-(radius**2) / 2), 1),
    )


def far_tail():
    """A standard normal prior cut to (40, 45), and one value of sd 0.5, against a mean of 39."""
    means, weights = even_nodes(40.0, 45.0, 1e-4)
    log_masses = np.log(weights) + stats.truncnorm.logpdf(means, 40, 45)
    model = rocopt.Model(
        lambda y, mean: dist.Normal(mean, 0.5).log_prob(y),
        dist.TruncatedNormal(0.0, 1.0, low=40.0, high=45.0),
        null=39.0,
        simulate=lambda key, mean: mean + 0.5 * jax.random.normal(key),
    )
    references = from_grid(lambda y: (log_masses, 2 * ((y - 39) ** 2 - (y - means) ** 2)))
    return Case(model, np.array(40.3), **references)


def t_test(scale=1e-7):
    """Two groups of 12, with a Cauchy prior on the effect, and flat ones on the mean and log σ.

    The Bayes factor depends on the t statistic alone, and so not on `scale`, the unit of `x`.
    """
    count, width, sides = 12, np.sqrt(0.5), np.array([[-0.5], [0.5]])
    flat = dist.ImproperUniform(constraints.real, (), ())

    def data(theta):
        sd = jnp.exp(theta["log_sd"])
        return dist.Normal(theta["mean"] + sides * theta["effect"] * sd, sd).expand([2, count])

    def log_bf01(x):
        # The Cauchy prior is a normal one whose variance g has an inverse gamma distribution.
        t, dof = stats.ttest_ind(*x).statistic, 2 * count - 2
        log_g, weights = even_nodes(-12.0, 40.0, 0.05)
        masses = weights * np.exp(log_g) * stats.invgamma.pdf(np.exp(log_g), 0.5, 0, width**2 / 2)
        spread = np.sqrt(1 + count / 2 * np.exp(log_g))
        return stats.t.logpdf(t, dof) - logsumexp(stats.t.logpdf(t, dof, 0, spread), b=masses)

    model = rocopt.Model(
        lambda x, theta: data(theta).log_prob(x).sum(),
        {"effect": dist.Cauchy(0.0, width), "mean": flat, "log_sd": flat},
        null={"effect": 0.0},
        simulate=lambda key, theta: data(theta).sample(key),
    )
    x = scale * (3 + sides + np.random.default_rng(6).normal(size=(2, count)))
    return Case(model, x, each(log_bf01))
