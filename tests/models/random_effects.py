"""Random-effects models, and their exact evidences by brute force in NumPy."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import special, stats

import rocopt

SIZE = 5
#: Each family's distribution at a natural parameter θ, and the A and c of its log density,
#: yθ − A(θ) + c(y).
FAMILIES = {
    "gaussian": (dist.Normal, lambda at: at**2 / 2, stats.norm.logpdf),
    "logistic": (
        lambda at: dist.Bernoulli(logits=at),
        lambda at: np.logaddexp(0, at),
        np.zeros_like,
    ),
    "poisson": (lambda at: dist.Poisson(jnp.exp(at)), np.exp, lambda y: -special.gammaln(y + 1)),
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


def draw(family, groups, seed):
    """A dataset from that model's H1, by NumPy."""
    random = np.random.default_rng(seed)
    at = random.normal(random.normal(), abs(random.normal()), (groups, 1)) + np.zeros(SIZE)
    if family == "gaussian":
        return random.normal(at)
    return (
        random.binomial(1, special.expit(at))
        if family == "logistic"
        else random.poisson(np.exp(at))
    )


def given_effects(family, y, effects):
    """The log likelihood of each row of `y` at each of some effects."""
    _, cumulant, constant = FAMILIES[family]
    return (
        y.sum(1)[:, None] * effects - y.shape[1] * cumulant(effects) + constant(y).sum(1)[:, None]
    )


def exact_log_likelihood(family, y, mu, tau):
    """At each μ, for one τ > 0, by the trapezoidal rule on a dense and fixed grid of effects."""
    mu, reach = np.atleast_1d(mu), 7 * tau + min(3, 5 * tau)
    information = SIZE * (max(y.max(), 4) if family == "poisson" else 2)
    step = min(tau, information**-0.5) / 1.2
    grid = np.arange(mu.min() - reach, min(mu.max() + reach, 16), step)
    each = given_effects(family, y, grid)
    top = each.max(1, keepdims=True)
    weights = np.exp(-(((grid[:, None] - mu) / tau) ** 2) / 2) * step / (tau * np.sqrt(2 * np.pi))
    return (np.log(np.exp(each - top) @ weights + 1e-300) + top).sum(0)


def exact_log_bf01(family, y):
    """By the midpoint rule on a grid of μ and τ, which is narrowed twice to where the mass is."""
    box = np.array([[-6.0, 6.0], [0.0, 6.0]])
    for cells in 16, 16, 32:
        steps = np.ptp(box, axis=1) / cells
        mu, taus = box[:, :1] + steps[:, None] * (np.arange(cells) + 0.5)
        table = np.array([exact_log_likelihood(family, y, mu, tau) for tau in taus])
        table += stats.norm.logpdf(mu) + stats.halfnorm.logpdf(taus)[:, None]
        held = table > table.max() - 14
        ends = np.array([mu[held.any(0)][[0, -1]], taus[held.any(1)][[0, -1]]])
        box = np.maximum(ends + 1.5 * steps[:, None] * [-1, 1], [[-np.inf], [0]])
    fine, step = np.linspace(-8, 12, 100_001, retstep=True)
    pooled = given_effects(family, y.reshape(1, -1), fine) + stats.norm.logpdf(fine)
    return special.logsumexp(pooled, b=step) - special.logsumexp(table, b=steps.prod())
