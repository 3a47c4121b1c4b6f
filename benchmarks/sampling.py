"""Effective draws of log LR per second on the imaging model: rocopt, BlackJAX and NumPyro."""

import itertools
import time
from collections import Counter
from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import rocopt
from benchmarks.peers import (
    DRAWS,
    HMC,
    NARROW,
    NUTS,
    SLICE,
    Setting,
    Workload,
    effective_sizes,
    search,
)
from benchmarks.sizes import sized
from benchmarks.timing import CORES, seconds
from benchmarks.workloads import DEFAULT, PAPER, imaging
from rocopt.compute.kernels import cast, kernel, to_host
from rocopt.compute.lanes import lanes_first
from rocopt.models.exoplanet.default import DEFAULT_SIGNAL
from rocopt.models.likelihoods import summarise

#: For each shape: rocopt's datasets, and the width of the peers' wide `vmap`.
SIZES = sized({DEFAULT: (4096, 240), PAPER: (1024, 96)}, {DEFAULT: (32, 16)})
VALUES = {HMC: (2, 3, 4, 6, 9), NUTS: (0.6, 0.7, 0.8), SLICE: (3.0, 5.0, 10.0, 20.0)}


def by_determinant(model, summary, eta):
    return model.log_densities(1, *jax.tree.map(lambda x: x[..., None], (summary, eta)))[0]


def by_cholesky(model, summary, eta):
    steps = list(eta - summary.centre)
    products = [a * b for a, b in itertools.combinations_with_replacement(steps, 2)]
    change = jnp.tensordot(jnp.stack(steps + products), summary.terms, 1)
    root = jnp.linalg.cholesky(jnp.eye(len(change)) + change)
    return -2 * summary.power * jnp.log(jnp.diag(root)).sum()


LIKELIHOODS = {"rocopt's determinant": by_determinant, "Cholesky": by_cholesky}


def workload_of(model, xs, likelihood):
    """The posteriors of log η from float32 summaries, with chains that start at the signal."""
    prior = model.prior.base_dist
    centre, sd = float(prior.loc), float(prior.scale)

    def log_prior(u):
        return -(((u - centre) / sd) ** 2).sum(-1) / 2

    def density(summary, u):
        value = likelihood(model, summary, jnp.exp(u)) + log_prior(u)
        return jnp.where(jnp.isfinite(value), value, -jnp.inf)

    def effective(_, positions, densities):
        return effective_sizes(log_prior(np.asarray(positions)) - np.asarray(densities)).sum()

    summaries = lanes_first(cast(to_host(summarise(model, xs)), "float32"))
    starts = np.full(summaries.centre.shape, np.log(DEFAULT_SIGNAL), np.float32)
    return Workload(summaries, starts, density, effective)


def rocopt_speed(model, xs):
    effective = effective_sizes(rocopt.sample(model, xs, DRAWS).log_lr01).sum()
    return effective / seconds(partial(rocopt.sample, model, xs, DRAWS), 3)


def best_trials(model, xs, lanes):
    """Each peer's best trial with each likelihood."""
    workloads = {name: workload_of(model, xs[:lanes], each) for name, each in LIKELIHOODS.items()}
    for peer, values in VALUES.items():
        other = {"forward": True} if peer.has_gradient else {"expansions": 4}
        name = "rocopt's determinant"
        changes = [other, {"lanes": 0}, {"lanes": lanes}]
        best = search(workloads[name], peer, values, Setting(), changes)[0]
        yield name, best
        # The posterior is the same, so the tuning carries over.
        start = best.setting._replace(lanes=0, tuned_xla=True)
        changes = [{"lanes": NARROW}]
        yield "Cholesky", search(workloads["Cholesky"], peer, [best.value], start, changes)[0]


def profile(model, xs):
    """Microseconds per dataset in each kernel, with every core at work."""
    spent, call = Counter(), kernel.__call__

    def timed_call(self, *args, **static):
        began = time.perf_counter()
        result = call(self, *args, **static)
        spent[self.__name__] += time.perf_counter() - began
        return result

    with mock.patch.object(kernel, "__call__", timed_call):
        total = CORES * seconds(partial(rocopt.sample, model, xs, DRAWS))
    parts = {f"`{name}`": took for name, took in spent.most_common(4)}
    parts["The rest"] = total - sum(parts.values())
    return {name: 1e6 * took / len(xs) for name, took in parts.items()}


def measure():
    for shape, (datasets, lanes) in SIZES.items():
        model, xs = imaging(shape, datasets)
        ours, theirs, case = rocopt_speed(model, xs), {}, {"(K, L, M)": str(shape)}
        yield "profile", case | profile(model, xs)
        for likelihood, best in best_trials(model, xs, lanes):
            speed = theirs[f"{best.peer.name}, {likelihood}"] = CORES * best.speeds[0]
            row = {"Peer": best.peer.name, "Likelihood": likelihood, "Best setting": str(best)}
            row |= {"Peer's speed": speed, "rocopt's speed ÷ peer's": ours / speed}
            yield "peers", case | row
        winner = max(theirs, key=theirs.get)
        row = {"Datasets": datasets, "rocopt's speed": ours, "Best peer": winner}
        row["Best peer's speed"] = theirs[winner]
        row["rocopt's speed ÷ best peer's"] = ours / theirs[winner]
        yield "best", case | row
