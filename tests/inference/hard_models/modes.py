"""Posteriors with a few modes that are narrow, far apart or of unlike widths."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import stats
from scipy.special import logsumexp

import rocopt
from tests.inference.hard_models.cases import Case, each, even_nodes, from_grid

MOST_COMPONENTS = 5


def _near_the_data(x, prior_sd, step):
    """Means and their normal prior's masses. One last node stands for all that are far from x."""
    means, weights = even_nodes(x.min() - 7, x.max() + 7, step)
    masses = weights * stats.norm.pdf(means, 0, prior_sd)
    far = stats.norm.cdf(means[0], 0, prior_sd) + stats.norm.sf(means[-1], 0, prior_sd)
    return np.append(means, np.inf), np.append(masses, far)


def outliers(prior_sd=1e4):
    """The mean of 10 values, of which a tenth are outliers: a narrow mode on a vast plateau."""

    def log_likelihood(x, mean):
        good, bad = dist.Normal(mean, 1.0).log_prob(x), dist.Normal(0.0, 10.0).log_prob(x)
        return jnp.logaddexp(np.log(0.9) + good, np.log(0.1) + bad).sum()

    def simulate(key, mean):
        choice, noise = jax.random.split(key)
        z = jax.random.normal(noise, (10,))
        return jnp.where(jax.random.bernoulli(choice, 0.9, (10,)), mean + z, 10 * z)

    def grid(x):
        def at(means):
            good = np.log(0.9) - (x - means[:, None]) ** 2 / 2
            return np.logaddexp(good, np.log(0.1 / 10) - (x / 10) ** 2 / 2).sum(1)

        # Cells of a lattice, of which only those within 8 of some value differ from the plateau.
        step = 0.002
        cells = np.unique(np.round(x / step)[:, None] + np.arange(-4000, 4001))
        means = (cells + 0.5) * step
        masses = step * stats.norm.pdf(means, 0, prior_sd)
        means, masses = np.append(means, np.inf), np.append(masses, max(1 - masses.sum(), 1e-300))
        with np.errstate(divide="ignore"):
            return np.log(masses), at(means) - at(np.zeros(1))

    model = rocopt.Model(log_likelihood, dist.Normal(0.0, prior_sd), 0.0, simulate)
    x = np.append(1.5 + np.random.default_rng(4).normal(size=9), -12.0)
    return Case(model, x, **from_grid(grid))


def _mixed_error(x, weights, shifts, widths, prior_sd):
    """x is θ less a shift, plus noise of a width, where one of several such pairs is drawn."""
    weights, shifts, widths = np.array(weights), np.array(shifts), np.array(widths)

    def log_likelihood(x, theta):
        each_one = dist.Normal(theta - shifts[:, None], widths[:, None]).log_prob(x).sum(1)
        return jax.nn.logsumexp(each_one + np.log(weights))

    def simulate(key, theta):
        choice, noise = jax.random.split(key)
        pairs = np.stack([shifts, widths], 1)
        shift, width = jax.random.choice(choice, pairs, p=weights)
        return theta - shift + width * jax.random.normal(noise, theta.shape)

    def log_evidence(x, spread):
        sds = np.hypot(widths, spread)[:, None]
        return logsumexp(stats.norm.logpdf(x, -shifts[:, None], sds).sum(1), b=weights)

    prior = dist.Normal(0.0, prior_sd).expand([len(x)])
    log_bf01 = each(lambda x: log_evidence(x, 0.0) - log_evidence(x, prior_sd))
    return Case(rocopt.Model(log_likelihood, prior, 0.0, simulate), x, log_bf01)


def two_modes(size=6):
    """Unit normals of weight 0.3 and 0.7, at 0 and at 6 on every axis, under a prior of sd 10."""
    return _mixed_error(np.zeros(size), [0.3, 0.7], [0.0, 6.0], [1.0, 1.0], 10.0)


def spike_on_slab(size=6, width=0.05):
    """A narrow normal on top of a unit one, of equal weights, under a prior of sd 3."""
    return _mixed_error(np.full(size, 0.5), [0.5, 0.5], [0.0, 0.0], [width, 1.0], 3.0)


def swapped_labels(gap=5.0):
    """60 points from three unit normals of equal weight, against one. The means have prior sd 10.

    Each of the six orders of the means is a mode. The reference is a grid over all three.
    """
    count, prior_sd = 60, 10.0

    def log_likelihood(x, means):
        each_one = dist.Normal(means, 1.0).log_prob(x[:, None])
        return (jax.nn.logsumexp(each_one, 1) - np.log(len(means))).sum()

    def simulate(key, means):
        choice, noise = jax.random.split(key)
        return jax.random.choice(choice, means, (count,)) + jax.random.normal(noise, (count,))

    def log_bf01(x):
        means, masses = _near_the_data(x, prior_sd, 0.17)
        log_densities = stats.norm.logpdf(x, means[:, None])
        densities, log_masses, slices = np.exp(log_densities) / 3, np.log(masses), []
        pairs, pair_masses = densities + densities[:, None], log_masses + log_masses[:, None]
        for third in densities:
            with np.errstate(divide="ignore"):
                slices.append(logsumexp(np.log((pairs + third).prod(2)) + pair_masses))
        return logsumexp(log_densities.sum(1) + log_masses) - logsumexp(slices + log_masses)

    one, three = (
        rocopt.Hypothesis(log_likelihood, dist.Normal(0.0, prior_sd).expand([size]), simulate)
        for size in (1, 3)
    )
    x = np.repeat([-gap, 0.0, gap], count // 3) + np.random.default_rng(5).normal(size=count)
    return Case(rocopt.Composite(one, three), x, each(log_bf01))


def mixtures(size, count, seed=0):
    """Datasets for `gaussian_mixture`. The first few do not depend on `count`.

    A mixture has 2 to 5 components, and is padded to 5 with weights of 0. Their centres come from
    the prior. Their sds are 30 to 300 times under the prior's, and within a factor 2 of each other.
    Half of them are correlated. `whiteners` are the inverses of the covariances' Cholesky factors.
    """
    rng, drawn = np.random.default_rng([seed, size]), []
    for _ in range(count):
        used = rng.integers(2, MOST_COMPONENTS + 1)
        weights = np.pad(rng.dirichlet(np.full(used, 2.0)), (0, MOST_COMPONENTS - used))
        sds = 5 ** rng.uniform() / 300 * 2 ** rng.uniform(size=(MOST_COMPONENTS, 1, 1))
        rows = rng.normal(size=(MOST_COMPONENTS, size, size + 3))
        rows /= np.linalg.norm(rows, axis=2, keepdims=True)
        correlated = rng.uniform(size=(MOST_COMPONENTS, 1, 1)) < 0.5
        roots = sds * np.linalg.cholesky(np.where(correlated, rows @ rows.mT, np.eye(size)))
        centres = rng.normal(size=(MOST_COMPONENTS, size))
        drawn.append({"weights": weights, "centres": centres, "whiteners": np.linalg.inv(roots)})
    return {name: np.stack([one[name] for one in drawn]) for name in drawn[0]}


def gaussian_mixture(size):
    """A likelihood that is a mixture of narrow normals in θ, under a standard normal prior.

    The mixture is the dataset, from `mixtures`, so one compilation serves them all.
    """

    def log_likelihood(x, theta):
        z = (x["whiteners"] * (theta - x["centres"])[:, None]).sum(2)
        heights = x["weights"] * jnp.diagonal(x["whiteners"], axis1=1, axis2=2).prod(1)
        return jax.nn.logsumexp(jnp.log(heights) - (z * z).sum(1) / 2)

    def log_evidence(x, spread):
        covariances = np.linalg.inv(x["whiteners"].mT @ x["whiteners"]) + spread**2 * np.eye(size)
        squares = x["centres"] * np.linalg.solve(covariances, x["centres"][..., None])[..., 0]
        terms = -(squares.sum(1) + np.linalg.slogdet(covariances)[1]) / 2
        used = x["weights"] > 0
        return logsumexp(terms[used], b=x["weights"][used])

    model = rocopt.Model(log_likelihood, dist.Normal(0.0, 1.0).expand([size]), 0.0)
    x = {name: values[0] for name, values in mixtures(size, 1).items()}
    return Case(model, x, each(lambda x: log_evidence(x, 0.0) - log_evidence(x, 1.0)))
