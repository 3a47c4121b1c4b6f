"""Effective draws of log LR a second on the imaging model: rocopt, BlackJAX and NumPyro.

    python -m benchmarks.sampling [small] [paper]

Every sampler gets the same reduced n × n likelihood in float32, and 1,000 draws a dataset. Times
include warm-up and leave out compilation. rocopt's also include the reduction, the diagnostics and
the parameters' draws; the peers' do not. Each peer gets a thread a core, the better of `vmap` and
`lax.map`, and the better of XLA's default compiler options and rocopt's.
"""

import argparse
import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from blackjax.mcmc.slice import fixed_order, stepping_out
from numpyro.infer.hmc import hmc

import rocopt
from benchmarks.timing import CORES, seconds
from rocopt.compute.compiler import compiler_options
from rocopt.compute.kernels import cast, kernel, to_host
from rocopt.compute.lanes import lanes_first
from rocopt.inference.chains.diagnostics import effective_size
from rocopt.models import Exoplanet, spot_profiles
from rocopt.models.likelihoods import summarise

SHAPES = {"small": (10, 2, 4), "paper": (20, 2, 425)}
DATASETS = {"small": 4096, "paper": 1024}
SIGNAL, PRIOR_SD, DRAWS = 0.3, 2.0, 1000
WIDE, NARROW = 240, 12  # datasets a thread: for lanes in vector units, and for one after another


def workload(shape, datasets):
    """The model, and datasets of which every other one holds a signal."""
    model = Exoplanet(spot_profiles(*shape), dist.LogNormal(np.log(SIGNAL), PRIOR_SD))
    sides = [rocopt.simulate(model, SIGNAL, datasets // 2, hypothesis=h) for h in (0, 1)]
    xs = np.stack(sides, 1).reshape(-1, *shape)
    return model, xs


def speed(job, repeats):
    """`job` returns (datasets, draws) of log LR."""
    found = {}
    took = seconds(lambda: found.update(log_lr=job()), repeats)
    return np.nansum(jax.jit(effective_size)(np.asarray(found["log_lr"]).T)) / took


def by_cholesky(model, summary, eta):
    steps = list(eta - summary.centre)
    weights = jnp.stack(
        steps + [a * b for a, b in itertools.combinations_with_replacement(steps, 2)]
    )
    matrix = jnp.eye(summary.terms.shape[1]) + jnp.tensordot(weights, summary.terms, 1)
    return -2 * summary.power * jnp.log(jnp.diag(jnp.linalg.cholesky(matrix))).sum()


def by_rocopt(model, summary, eta):
    return model.log_densities(1, *jax.tree.map(lambda x: x[..., None], (summary, eta)))[0]


def blackjax_slice(density, key, start):
    sampler = blackjax.coordinate_slice(
        density,
        interval=stepping_out,
        coordinate_order=fixed_order,
        initial_widths=5.0,
        max_expansions=4,
    )

    def step(state, key):
        state = sampler.step(key, state)[0]
        return state, (state.position, state.logdensity)

    return jax.lax.scan(step, sampler.init(start), jax.random.split(key, DRAWS + 20))[1]


def numpyro_nuts(density, key, start):
    init, step = hmc(lambda u: -density(u))

    def one(state, _):
        state = step(state)
        return state, (state.z, -state.potential_energy)

    first = init(start, 150, forward_mode_differentiation=True, rng_key=key)
    return jax.lax.scan(one, first, length=DRAWS + 150)[1]


def reduced(model, xs):
    """The peers' input: float32 summaries, with the datasets first."""
    return lanes_first(cast(to_host(summarise(model, xs[: WIDE * CORES])), "float32"))


def peer_speed(model, summaries, sampler, likelihood, mapping, options):
    def log_prior(u):
        return -(((u - np.log(SIGNAL, dtype="f4")) / PRIOR_SD) ** 2).sum(-1) / 2

    def chain(job):
        def density(u):
            value = likelihood(model, job[0], jnp.exp(u)) + log_prior(u)
            return jnp.where(jnp.isfinite(value), value, -jnp.inf)

        u, values = sampler(density, job[1], jnp.full(len(job[0].centre), np.log(SIGNAL)))
        return (log_prior(u) - values)[-DRAWS:]

    def batch(number):
        width = WIDE if (likelihood, mapping) == (by_rocopt, "vmap") else NARROW
        rows = np.arange(number * width, (number + 1) * width) % len(summaries.power)
        keys = jax.random.split(jax.random.key(number), width)
        return jax.tree.map(lambda x: x[rows], summaries), keys

    every = jax.vmap(chain) if mapping == "vmap" else lambda jobs: jax.lax.map(chain, jobs)
    lowered = jax.jit(every).lower(batch(0))
    tuned = compiler_options(jax.default_backend(), lowered.as_text())
    run = lowered.compile(tuned if options == "tuned" else {})
    # Batched LAPACK can deadlock across threads, so it runs in one and is credited with all.
    threads = 1 if (likelihood, mapping) == (by_cholesky, "vmap") else CORES
    batches = [batch(number) for number in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        rate = speed(lambda: np.vstack(list(pool.map(lambda b: np.asarray(run(b)), batches))), 1)
    return rate * CORES / threads


PEERS = {
    "BlackJAX slice, rocopt's determinant": (blackjax_slice, by_rocopt),
    "BlackJAX slice, Cholesky": (blackjax_slice, by_cholesky),
    "NumPyro NUTS, Cholesky": (numpyro_nuts, by_cholesky),
}


def compare(name):
    model, xs = workload(SHAPES[name], DATASETS[name])
    rocopt.sample(model, xs, DRAWS)
    ours = speed(lambda: rocopt.sample(model, xs, DRAWS).log_lr01, 5)
    print(f"{name} {SHAPES[name]}, JAX {jax.__version__}\n  rocopt: {ours:.3g}", flush=True)
    summaries = reduced(model, xs)
    for label, peer in PEERS.items():
        settings = itertools.product(("vmap", "map"), ("default", "tuned"))
        rates = {pair: peer_speed(model, summaries, *peer, *pair) for pair in settings}
        best = max(rates, key=rates.get)
        print(f"  {label} {best}: {rates[best]:.3g}, ratio {ours / rates[best]:.0f}", flush=True)
    print("  rocopt's µs a dataset, by kernel:", profile(model, xs))


def profile(model, xs):
    """Where the time goes, with every core at work. The rest is Python and copying."""
    spent, call = Counter(), kernel.__call__

    def timed(self, *args, **static):
        began = time.perf_counter()
        result = call(self, *args, **static)
        spent[self.__name__] += time.perf_counter() - began
        return result

    with mock.patch.object(kernel, "__call__", timed):
        total = CORES * seconds(lambda: rocopt.sample(model, xs, DRAWS))
    parts = [*spent.most_common(), ("the rest", total - spent.total())]
    return ", ".join(f"{name} {1e6 * took / len(xs):.0f}" for name, took in parts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(SHAPES))
    for chosen in parser.parse_args().workloads:
        compare(chosen)
