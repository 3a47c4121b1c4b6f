"""Random-effects models, and their exact evidences by brute force in NumPy."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import special, stats

import rocopt

SIZE = 5
#: Each family's distribution at a linear predictor, and the log likelihood of a group of SIZE.
FAMILIES = {
    "gaussian": (dist.Normal, lambda y, at: stats.norm.logpdf(y[:, None], at).sum(0)),
    "logistic": (
        lambda at: dist.Bernoulli(logits=at),
        lambda y, at: y.sum() * at - len(y) * np.logaddexp(0, at),
    ),
    "poisson": (
        lambda at: dist.Poisson(jnp.exp(at)),
        lambda y, at: y.sum() * at - len(y) * np.exp(at) - special.gammaln(y + 1).sum(),
    ),
}


def effects_model(family, groups, centred):
    """μ ~ N(0, 1) and τ ~ HalfNormal(1), with effects ~ N(μ, τ). The null is τ = 0."""

    def function(y=None):
        mu = numpyro.sample("mu", dist.Normal())
        tau = numpyro.sample("tau", dist.HalfNormal())
        with numpyro.plate("groups", groups, dim=-2):
            if centred:
                effect = numpyro.sample("effect", dist.Normal(mu, tau))
            else:
                effect = mu + tau * numpyro.sample("z", dist.Normal())
            with numpyro.plate("members", SIZE):
                numpyro.sample("y", FAMILIES[family][0](effect), obs=y)

    return rocopt.Model.from_numpyro(function, {"tau": 0.0})


def exact_log_likelihood(family, y, mu, tau):
    """At each μ, for one τ > 0, by the trapezoidal rule on a dense and fixed grid of effects."""
    mu = np.atleast_1d(mu)
    step = min(tau, 0.2 / np.sqrt(max(y.max(), 1))) / 1.5
    grid = np.arange(mu.min() - 9 * tau - 3, mu.max() + 9 * tau + 3, step)
    with np.errstate(over="ignore", divide="ignore"):
        each = np.array([FAMILIES[family][1](group, grid) for group in y])
        top = each.max(1, keepdims=True)
        weights = stats.norm.pdf(grid[:, None], mu, tau) * step
        return (np.log(np.exp(each - top) @ weights) + top).sum(0)


def exact_log_bf01(family, y):
    """By the midpoint rule in τ, whose integrand is even, and the trapezoidal rule in μ."""
    step = 0.25 / np.sqrt(len(y))
    mu, taus = np.arange(-5, 5, step), np.arange(step / 2, 4.5, step)
    table = np.array([exact_log_likelihood(family, y, mu, tau) for tau in taus])
    table += stats.norm.logpdf(mu) + stats.halfnorm.logpdf(taus)[:, None]
    fine = np.linspace(-5, 5, 10_001)
    pooled = FAMILIES[family][1](y.ravel(), fine) + stats.norm.logpdf(fine)
    return special.logsumexp(pooled) + np.log(1e-3) - special.logsumexp(table) - 2 * np.log(step)
