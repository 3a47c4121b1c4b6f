"""Simulation-based calibration: the true parameter's rank among a chain's draws is uniform."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import rocopt
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.streams import Use, branch, dataset_streams

DATASETS, DRAWS, THINNING = 1024, 760, 40
# All the tests on ranks together: 2 samplers on 5 models, with at most 4 quantities each.
LEVEL = 0.01 / 40
DESIGN = np.random.default_rng(0).normal(size=(12, 3)) + 1


def model_of(data, prior, null):
    return rocopt.Model(
        lambda x, eta: data(eta).log_prob(x).sum(), prior, null, lambda k, eta: data(eta).sample(k)
    )


def phasor(p):
    return dist.Normal(p["gain"] * jnp.array([jnp.cos(p["phase"]), jnp.sin(p["phase"])]), 1.0)


UNIMODAL = {
    "bounded counts": (lambda p: dist.BinomialProbs(p, 5), dist.Uniform(0.0, 1.0), 0.5),
    "correlated logistic": (
        lambda b: dist.BernoulliLogits(DESIGN @ b),
        dist.Normal(np.zeros(3), 1.5),
        0.0,
    ),
    "heavy tails": (
        lambda p: dist.Normal(p["mean"], p["sd"]).expand([8]),
        {"mean": dist.StudentT(3.0), "sd": dist.LogNormal(0.0, 0.5)},
        {"mean": 0.0},
    ),
    "angle": (phasor, {"gain": dist.Uniform(1.0, 4.0), "phase": rocopt.Phase()}, {"gain": 0.0}),
}


@kernel
def _from_prior(model, keys):
    def one(key):
        eta = model.spaces[1].draw(jax.random.fold_in(key, 0))[0]
        x = model.simulate(jax.random.fold_in(key, 1), eta)
        null = {**eta, **model.null} if isinstance(eta, dict) else model.null
        return x, eta, model.log_likelihood(x, null) - model.log_likelihood(x, eta)

    return jax.vmap(one)(jax.random.wrap_key_data(keys.T))


def from_prior(model, count):
    return to_host(_from_prior(model, branch(dataset_streams(0, 1, np.arange(count)), Use.DATA)))


def smallest_p_value(chains, eta, log_lr):
    """Over the parameters and log LR, of the datasets that did not fail."""
    kept, p_values = ~chains.failed, []
    truths, series = jax.tree.leaves((eta, log_lr)), (chains.params, chains.log_lr01)
    for truth, draws in zip(truths, jax.tree.leaves(series), strict=True):
        ranks = (draws[kept, THINNING - 1 :: THINNING] < truth[kept, None]).sum(1)
        for column in ranks.reshape(len(ranks), -1).T:
            p_values.append(
                stats.chisquare(np.bincount(column, minlength=DRAWS // THINNING + 1)).pvalue
            )
    return min(p_values)


@pytest.mark.parametrize("name", UNIMODAL)
def test_both_samplers_are_calibrated(name):
    model = model_of(*UNIMODAL[name])
    xs, eta, log_lr = from_prior(model, DATASETS)
    for sampler in "slice", "nuts":
        chains = rocopt.sample(model, xs, DRAWS, sampler)
        assert not chains.failed.any()
        assert smallest_p_value(chains, eta, log_lr) > LEVEL

    # The ranks are sharp enough to show a small error in log LR.
    assert smallest_p_value(chains, eta, log_lr - 0.2) < LEVEL


def test_two_modes_are_calibrated_by_default_and_when_nuts_is_asked_for():
    # The data tell only the size of eta, and the prior favours one sign.
    model = model_of(lambda eta: dist.Normal(jnp.abs(eta), 0.25), dist.Normal(0.5, 1.0), 0.0)
    xs, eta, log_lr = from_prior(model, 256)
    chains = rocopt.sample(model, xs, DRAWS)
    assert not chains.failed.any()
    assert smallest_p_value(chains, eta, log_lr) > LEVEL

    chains = rocopt.sample(model, xs, DRAWS, "nuts")
    assert not chains.failed.any()
    assert smallest_p_value(chains, eta, log_lr) > LEVEL

    # Each side of 0 holds a truncated normal.
    variance = 1 / (1 + 16)
    means = variance * (16 * xs + np.array([[0.5], [-0.5]]))
    masses = np.exp(means**2 / (2 * variance)) * stats.norm.cdf(means / np.sqrt(variance))
    minor = masses[1] / masses.sum(0)
    share = (chains.params < 0).mean(1)
    assert not ((share == 0) & (minor > 0.1)).any()
    # A chain passes with an effective size of DRAWS / 20 or more.
    assert np.abs(share - minor).max() < 4 * np.sqrt(0.25 * 20 / DRAWS)


def test_the_samplers_agree_on_the_default_study(imaging_model):
    model = imaging_model
    simulate = kernel(lambda m, keys: jax.vmap(m.simulate, (0, None))(keys, jnp.full(2, 0.3)))
    xs = to_host(simulate(model, np.asarray(jax.random.split(jax.random.PRNGKey(0), 128))))
    runs = [rocopt.sample(model, xs, 1000, name, keep_params=False) for name in ("slice", "nuts")]
    assert not any(run.failed.any() for run in runs)

    # A dataset's PLR at the median of both chains is the same by either.
    middle = np.median(np.concatenate([run.log_lr01 for run in runs], 1), 1, keepdims=True)
    plr = [(run.log_lr01 <= middle).mean(1) for run in runs]
    z = (plr[0] - plr[1]) / np.sqrt(sum(0.25 / run.ess for run in runs))
    assert abs(z.mean()) < 4 * z.std() / np.sqrt(z.size)
    assert z.std() < 1.5
