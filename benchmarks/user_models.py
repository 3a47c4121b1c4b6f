"""Effective draws a CPU second on four models as users write them, against NumPyro and BlackJAX.

    python -m benchmarks.user_models [MODEL ...] [--every-setting] [--samplers auto nuts]

Every sampler gets the same float64 log density and keeps 1,000 draws a dataset. Warm-up is timed,
and compilation is not. Time is CPU time, so the number of cores favours no one. The peers run one
batch of the datasets. They start at the true parameters, and get log LR and diagnostics for free.
"""

import argparse
import itertools
import time
from functools import partial

import blackjax
import jax
import numpy as np
import numpyro.distributions as dist
from blackjax.adaptation.base import get_filter_adapt_info_fn
from blackjax.mcmc.slice import fixed_order, stepping_out
from numpyro.infer.hmc import hmc

import rocopt
from rocopt.inference.chains.diagnostics import effective_size

DATASETS, DRAWS = 1000, 1000


def design(rows, columns):
    """Regressors with a correlation of 0.5."""
    rng = np.random.default_rng(0)
    return (rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))) / np.sqrt(2)


def model_of(data, prior, null):
    """The model whose data, given the parameters, have the distribution `data(parameters)`."""
    return rocopt.Model(
        log_likelihood=lambda x, eta: data(eta).log_prob(x).sum(),
        simulate=lambda key, eta: data(eta).sample(key),
        prior=prior,
        null=null,
    )


def logistic(rows=100, size=4):
    x = design(rows, size)
    return model_of(lambda b: dist.Bernoulli(logits=x @ b), dist.Normal(np.zeros(size), 1.0), 0.0)


def student():
    return model_of(lambda m: dist.StudentT(3.0, m).expand([30]), dist.Normal(0.0, 2.0), 0.0)


def poisson():
    line = np.exp(-(np.linspace(-4, 4, 20) ** 2) / 2)
    prior = {"signal": dist.HalfNormal(5.0), "background": dist.Gamma(4.0, 1.0)}
    return model_of(
        lambda p: dist.Poisson(p["background"] + p["signal"] * line), prior, {"signal": 0.0}
    )


def regression(rows=100, size=20):
    x = design(rows, size)
    return model_of(lambda b: dist.Normal(x @ b, 1.0), dist.Normal(np.zeros(size), 1.0), 0.0)


MODELS = {build.__name__: build for build in (logistic, student, poisson, regression)}


def simulated(model, count):
    """Datasets drawn from the prior, and the unconstrained parameters behind them."""

    def one(key):
        keys = jax.random.split(key)
        eta, u = model.spaces[1].draw(keys[0])
        return model.simulate(keys[1], eta), u

    keys = jax.random.split(jax.random.key(0), count)
    return jax.tree.map(np.asarray, jax.jit(jax.vmap(one))(keys))


def _draws(step, state, key):
    def one(state, key):
        state = step(key, state)[0]
        return state, state.position

    return jax.lax.scan(one, state, jax.random.split(key, DRAWS))[1]


def _warm_up(start):
    return 150 if start.size <= 4 else 300


def numpyro_nuts(density, key, start, acceptance, dense=True):
    init, step = hmc(lambda u: -density(u))
    burn = _warm_up(start)
    state = init(start, burn, dense_mass=dense, target_accept_prob=acceptance, rng_key=key)
    return jax.lax.scan(lambda s, _: (s := step(s), s.z), state, length=burn + DRAWS)[1][burn:]


def _adapted(algorithm, density, key, start, dense, **options):
    keys, nothing = jax.random.split(key), get_filter_adapt_info_fn()
    adaptation = blackjax.window_adaptation(
        algorithm, density, not dense, adaptation_info_fn=nothing, **options
    )
    (state, tuned), _ = adaptation.run(keys[0], start, _warm_up(start))
    return _draws(algorithm(density, **tuned).step, state, keys[1])


def blackjax_nuts(density, key, start, acceptance, dense=True):
    return _adapted(blackjax.nuts, density, key, start, dense, target_acceptance_rate=acceptance)


def blackjax_hmc(density, key, start, steps, dense=True):
    return _adapted(blackjax.hmc, density, key, start, dense, num_integration_steps=steps)


def blackjax_slice(density, key, start, width, expansions=1):
    sampler = blackjax.coordinate_slice(
        density,
        interval=stepping_out,
        coordinate_order=fixed_order,
        initial_widths=width,
        max_expansions=expansions,
    )
    return _draws(sampler.step, sampler.init(start), key)


# Each peer's fixed options, and the values of its tuning argument.
SEARCH = {
    numpyro_nuts: ([{}, {"dense": False}], (0.6, 0.8)),
    blackjax_nuts: ([{}, {"dense": False}], (0.6, 0.8)),
    blackjax_hmc: ([{}, {"dense": False}], (1, 2, 3, 5, 8)),
    blackjax_slice: ([{}, {"expansions": 2}], (1.0, 2.0, 4.0)),
}
# The winners of that search: (peer, options, values, datasets under `vmap` or 0 for `lax.map`).
BEST = {
    "logistic": [(blackjax_hmc, {}, (2, 3), 64), (numpyro_nuts, {}, (0.6, 0.8), 64)],
    "student": [
        (blackjax_hmc, {"dense": False}, (1, 2), 256),
        (numpyro_nuts, {"dense": False}, (0.6, 0.8), 256),
        (blackjax_slice, {}, (2.0,), 256),
    ],
    "poisson": [
        (blackjax_hmc, {}, (3, 5), 256),
        (numpyro_nuts, {}, (0.6, 0.8), 64),
        (blackjax_slice, {"expansions": 2}, (2.0, 4.0), 64),
    ],
    "regression": [(blackjax_hmc, {"dense": False}, (5, 8), 64), (numpyro_nuts, {}, (0.8,), 64)],
}


def every_setting():
    for (peer, (options, values)), lanes in itertools.product(SEARCH.items(), (0, 64, 256)):
        yield from ((peer, fixed, values, lanes) for fixed in options)


def effective_draws(log_lr, params):
    """The total effective size of log LR, and that of each chain's slowest quantity."""
    series = [x.reshape(*log_lr.shape, -1) for x in (log_lr, *jax.tree.leaves(params))]
    series = np.concatenate(series, 2).transpose(1, 0, 2)
    ess = np.asarray(jax.jit(effective_size)(series.reshape(DRAWS, -1))).reshape(len(log_lr), -1)
    return np.array([np.nansum(ess[:, 0]), np.nansum(ess.min(1))])


def seconds(job):
    """The result of `job`, and its best CPU time of two runs."""
    times = []
    for _ in range(2):
        start = time.process_time()
        result = jax.block_until_ready(job())
        times.append(time.process_time() - start)
    return result, min(times)


def rocopt_speed(model, xs, sampler):
    chains, took = seconds(lambda: rocopt.sample(model, xs, DRAWS, sampler))
    return effective_draws(chains.log_lr01, chains.params) / took


def peer_speeds(model, xs, starts, peer, values, lanes):
    """The peer's speed at each value of its tuning argument."""
    space, count = model.spaces[1], lanes or 16

    def density(x, u):
        eta, log_prior = space.constrain(u)
        return log_prior + model.log_likelihood(x, eta)

    def chains(jobs, value):
        def chain(job):
            return peer(partial(density, job[0]), *job[1:], value)

        return jax.vmap(chain)(jobs) if lanes else jax.lax.map(chain, jobs)

    @jax.jit
    @jax.vmap
    @partial(jax.vmap, in_axes=(None, 0))
    def log_lr(x, u):
        eta = space.constrain(u)[0]
        null = {**eta, **model.null} if isinstance(eta, dict) else model.null
        return model.log_likelihood(x, null) - model.log_likelihood(x, eta), eta

    jobs = xs[:count], jax.random.split(jax.random.key(1), count), starts[:count]
    compiled = jax.jit(chains).lower(jobs, values[0]).compile()
    for value in values:
        draws, took = seconds(partial(compiled, jobs, value))
        found = jax.tree.map(np.asarray, log_lr(jobs[0], draws))
        yield value, effective_draws(*found) / took


def report(label, speed):
    print(f"  {label:52}{speed[0]:12,.0f}{speed[1]:12,.0f}", flush=True)


def compare(name, settings, samplers):
    model = MODELS[name]()
    xs, starts = simulated(model, DATASETS)
    print(f"{name}: effective draws a CPU second, of log LR and of the slowest quantity")
    best = {}
    for peer, options, values, lanes in settings:
        for value, speed in peer_speeds(model, xs, starts, partial(peer, **options), values, lanes):
            mapping = f"vmap of {lanes}" if lanes else "lax.map"
            report(f"{peer.__name__} {value} {options or ''} {mapping}", speed)
            best[peer.__name__] = np.maximum(best.get(peer.__name__, 0), speed)
    for sampler in samplers:
        report(f"rocopt {sampler}", speed := rocopt_speed(model, xs, sampler))
        for peer, theirs in best.items():
            print("    {:.1f} and {:.1f} times {}".format(*speed / theirs, peer))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--every-setting", action="store_true")
    parser.add_argument("--samplers", nargs="+", default=["auto"])
    chosen = parser.parse_args()
    for name in chosen.models:
        compare(name, every_setting() if chosen.every_setting else BEST[name], chosen.samplers)
