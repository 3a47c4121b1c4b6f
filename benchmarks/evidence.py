"""The error and cost of hard Bayes factors, against nested samplers, SMC and bridge sampling."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.special
from scipy import stats
from threadpoolctl import threadpool_limits

import rocopt
from benchmarks.evidence_peers import PEERS, Problem
from benchmarks.sizes import sized
from benchmarks.timing import timed
from tests.inference import hard_models
from tests.inference.hard_models.cases import each, gauss_nodes
from tests.inference.hard_models.sinusoids import AMPLITUDE_SCALE, TIMES

DATASETS = sized(256, 4)
MIXTURE_SIZE = 6
GROUPS, GROUP_SIZE = 30, 5
#: The prior of the groups' log rates: their mean's mean and sd, and the scale of their own sd.
LEVEL, LEVEL_SD, SPREAD = 1.0, 0.5, 0.5

_ELLIPSOIDS = {"n_live": 500, "n_networks": 0, "n_batch": 2000}
_CAPPED = {"n_like_new_bound": 100_000, "n_like_max": 500_000, "split_threshold": 1e9}
#: How many datasets each peer runs, and the best settings that a search found for it.
SETTINGS = {
    "Sinusoid": {
        "dynesty": (4, {"nlive": 1500, "sample": "rwalk", "bound": "single", "walks": 5}),
        "nautilus": (3, _ELLIPSOIDS | _CAPPED | {"n_update": 5000, "n_eff": 2000}),
        "BlackJAX nested": (96, {"live": 4000, "deleted": 1000, "steps": 2}),
        "BlackJAX SMC": (20, {"particles": 50_000, "steps": 4, "ess": 0.5}),
    },
    "Mixture": {
        "dynesty": (3, {"nlive": 250, "sample": "rwalk", "bound": "multi", "walks": 15}),
        "nautilus": (3, _ELLIPSOIDS | {"n_points_min": 20, "n_update": 2000, "n_eff": 200_000}),
        "BlackJAX nested": (10, {"live": 2000, "deleted": 1400, "steps": 4}),
        "BlackJAX SMC": (
            24,
            {"particles": 2000, "steps": 2, "ess": 0.7, "leapfrogs": 3, "scaled": False},
        ),
    },
    "Random effects": {
        "dynesty": (2, {"nlive": 100, "sample": "rwalk", "bound": "single", "walks": 30}),
        "BlackJAX nested": (12, {"live": 200, "deleted": 100, "steps": 32}),
        "BlackJAX SMC": (6, {"particles": 2000, "steps": 3, "ess": 0.7, "leapfrogs": 10}),
        "NUTS and bridge": (48, {"draws": 8000, "proposals": 32_000}),
    },
}


class Contest(NamedTuple):
    """One test as rocopt and its peers get it, with each dataset's exact log BF and log Z₀."""

    model: Any
    xs: Any
    problem: Problem
    log_bf01: np.ndarray
    log_z0: np.ndarray


def dataset(xs, index):
    return jax.tree.map(lambda a: a[index], xs)


def sinusoid(count, seed):
    def log_likelihood(x, v, xp):
        amplitude = AMPLITUDE_SCALE * xp.sqrt(-2 * xp.log1p(-v[..., :1]))
        wave = amplitude * xp.cos(v[..., 1:2] * (np.pi * TIMES) + 2 * np.pi * v[..., 2:])
        return (wave * (x - wave / 2)).sum(-1)

    case = hard_models.sinusoid()
    xs = rocopt.simulate(case.model, datasets=count, seed=seed)
    problem = Problem(log_likelihood, 3, xs[0], on_cube=True, periodic=(2,))
    return Contest(case.model, xs, problem, case.log_bf01(xs), np.zeros(count))


def mixture(count, seed):
    def log_likelihood(x, theta, xp):
        z = (x["whiteners"] * (theta[..., None, :] - x["centres"])[..., None, :]).sum(-1)
        heights = x["weights"] * x["whiteners"].diagonal(0, 1, 2).prod(1)
        terms = xp.log(heights) - (z * z).sum(-1) / 2
        return np.logaddexp.reduce(terms, -1) if xp is np else jax.nn.logsumexp(terms, -1)

    case = hard_models.gaussian_mixture(MIXTURE_SIZE)
    xs = hard_models.mixtures(MIXTURE_SIZE, count, seed)
    with np.errstate(divide="ignore"):
        log_z0 = each(lambda x: log_likelihood(x, np.zeros(MIXTURE_SIZE), np))(xs)
    problem = Problem(log_likelihood, MIXTURE_SIZE, case.x)
    return Contest(case.model, xs, problem, case.log_bf01(xs), log_z0)


def counts_in_groups(y=None):
    level = numpyro.sample("level", dist.Normal(LEVEL, LEVEL_SD))
    spread = numpyro.sample("spread", dist.HalfNormal(SPREAD))
    with numpyro.plate("groups", GROUPS):
        effects = numpyro.sample("effects", dist.Normal(0.0, 1.0))
        with numpyro.plate("members", GROUP_SIZE):
            numpyro.sample("y", dist.Poisson(jnp.exp(level + spread * effects)), obs=y)


def log_evidences_of_groups(totals):
    """log Z₀ and log Z₁ from the groups' totals, on grids of the log rates, level and spread."""
    step = 0.01
    log_rates = step * np.arange(-900, 1100)
    levels = log_rates[abs(log_rates - LEVEL) < 6 * LEVEL_SD]
    level_masses = step * stats.norm.pdf(levels, LEVEL, LEVEL_SD)[:, None]
    distinct, which = np.unique(totals, return_inverse=True)
    chances = stats.poisson.pmf(distinct, GROUP_SIZE * np.exp(log_rates[:, None]))
    chances += 1e-100  # the floors keep subnormal numbers, which are slow, out of the product

    def given(spread):
        kernel = np.exp(-np.minimum(((log_rates - levels[:, None]) / spread) ** 2 / 2, 200))
        log_chances = np.log(kernel @ chances / kernel.sum(1, keepdims=True))
        return scipy.special.logsumexp(log_chances[:, which].sum(2), 0, level_masses)

    spreads, masses = gauss_nodes(0.0, 6 * SPREAD, 64)
    masses = masses * stats.halfnorm.pdf(spreads, 0, SPREAD)
    # H0 can fit so badly that the floors would count, so it is summed in logs.
    alike = stats.poisson.logpmf(distinct, GROUP_SIZE * np.exp(levels[:, None]))[:, which].sum(2)
    log_z0 = scipy.special.logsumexp(alike, 0, level_masses)
    return log_z0, scipy.special.logsumexp(list(map(given, spreads)), 0, masses[:, None])


def random_effects(count, seed):
    def log_likelihood(y, z, xp):
        special = scipy.special if xp is np else jax.scipy.special
        spread = -SPREAD * special.ndtri(special.ndtr(-z[..., 1:2]) / 2)
        log_rates = LEVEL + LEVEL_SD * z[..., :1] + spread * z[..., 2:]
        return (y.sum(0) * log_rates - GROUP_SIZE * xp.exp(log_rates)).sum(-1)

    model = rocopt.Model.from_numpyro(counts_in_groups, null={"spread": 0.0})
    xs = rocopt.simulate(model, datasets=count, seed=seed)
    totals = xs.sum(1)
    log_z0, log_z1 = log_evidences_of_groups(totals)
    left_out = (totals * np.log(GROUP_SIZE) - scipy.special.gammaln(totals + 1)).sum(1)
    problem = Problem(log_likelihood, GROUPS + 2, xs[0])
    return Contest(model, xs, problem, log_z0 - log_z1, log_z0 - left_out)


CONTESTS = {"Sinusoid": sinusoid, "Mixture": mixture, "Random effects": random_effects}


class Score(NamedTuple):
    """The errors of log BF, which are NaN where a dataset failed, and CPU seconds per dataset."""

    errors: np.ndarray
    seconds: float

    @property
    def rms(self):
        return np.sqrt(np.nanmean(self.errors**2))

    @property
    def cost(self):
        """The seconds that an error of 1 would take, if the variance fell as 1 over the time."""
        return self.seconds * self.rms**2

    def row(self):
        return {
            "Datasets": len(self.errors),
            "Failed": int(np.isnan(self.errors).sum()),
            "rms error": self.rms,
            "CPU seconds per dataset": self.seconds,
        }


def rocopt_score(contest):
    job = partial(rocopt.detect_many, contest.model, contest.xs, draws=0, glrt=False)
    with warnings.catch_warnings(action="ignore", category=rocopt.FailedDatasets):
        job()  # compiles
        found, _, cpu = timed(job)
    return Score(found.log_bf01 - contest.log_bf01, cpu / len(contest.log_bf01))


def peer_score(contest, run, count):
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        log_z1, _, cpu = timed(lambda: [run(dataset(contest.xs, i), i) for i in range(count)])
    return Score(contest.log_z0[:count] - log_z1 - contest.log_bf01[:count], cpu / count)


def measure():
    jax.config.update("jax_enable_x64", True)
    for name in sized(CONTESTS, ["Random effects"]):
        contest = CONTESTS[name](DATASETS, seed=0)
        ours, theirs = rocopt_score(contest), {}
        for peer, (count, settings) in SETTINGS[name].items():
            run = PEERS[peer](contest.problem, **settings)
            score = theirs[peer] = peer_score(contest, run, sized(count, 1))
            described = ", ".join(f"{key} {value}" for key, value in settings.items())
            row = {"Model": name, "Peer": peer, "Settings": described, **score.row()}
            row["rocopt's rms error on these"] = Score(ours.errors[:count], ours.seconds).rms
            yield "peers", row | {"rocopt's speed ÷ peer's, equal error": score.cost / ours.cost}
        best = min(theirs, key=lambda peer: theirs[peer].cost)
        row = {"Model": name, **ours.row(), "Best peer": best}
        row["rocopt's speed ÷ best peer's, as run"] = theirs[best].seconds / ours.seconds
        yield "best", row | {"The same at equal error": theirs[best].cost / ours.cost}
