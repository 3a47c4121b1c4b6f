"""Effective draws per CPU second on models as users write them, against NumPyro and BlackJAX."""

from functools import partial

import jax
import numpy as np

import rocopt
from benchmarks.peers import DRAWS, HMC, NUTS, SLICE, Setting, Workload, effective_sizes, search
from benchmarks.sizes import sized
from benchmarks.timing import timed
from benchmarks.workloads import logistic, poisson, regression, simulated, student

DATASETS = sized(1000, 16)
#: Each model, the width of the peers' wide `vmap`, their first mass matrix, and HMC's steps.
MODELS = {
    "Student t location": (student, 256, "diagonal", (1, 2, 3)),
    "Poisson counts over a background": (poisson, 256, "dense", (2, 3, 5, 8)),
    "Logistic regression": (logistic, 64, "dense", (2, 3, 5)),
    "Linear regression": (regression, 64, "diagonal", (3, 5, 8, 12)),
}
ACCEPTANCES, WIDTHS = (0.6, 0.8), (0.5, 1.0, 2.0, 4.0)
QUANTITIES = "log LR", "slowest"


def effective_draws(log_lr, params):
    """The total effective size of log LR, and that of each chain's slowest quantity."""
    series = [np.reshape(x, (*log_lr.shape, -1)) for x in (log_lr, *jax.tree.leaves(params))]
    sizes = np.array([effective_sizes(x) for x in np.concatenate(series, 2).transpose(2, 0, 1)])
    return np.array([sizes[0].sum(), sizes.min(0).sum()])


def rocopt_speeds(model, xs):
    runs = [timed(partial(rocopt.sample, model, xs, DRAWS)) for _ in range(3)]
    chains = runs[0].result
    return effective_draws(chains.log_lr01, chains.params) / min(run.cpu for run in runs)


def workload_of(model, xs, starts):
    space = model.spaces[1]

    def density(x, u):
        eta, log_prior = space.constrain(u)
        return log_prior + model.log_likelihood(x, eta)

    @jax.jit
    @jax.vmap
    @partial(jax.vmap, in_axes=(None, 0))
    def log_lr(x, u):
        eta = space.constrain(u)[0]
        null = {**eta, **model.null} if isinstance(eta, dict) else model.null
        return model.log_likelihood(x, null) - model.log_likelihood(x, eta), eta

    def effective(xs, positions, _):
        return effective_draws(*jax.tree.map(np.asarray, log_lr(xs, positions)))

    return Workload(xs, starts, density, effective)


def searches(workload, lanes, mass, steps):
    """Each peer's trials. With one parameter, a dense mass matrix is a diagonal one."""
    size, start = workload.starts.shape[1], Setting(dense=mass == "dense")
    mappings = [{"lanes": 0}, {"lanes": lanes}]
    other_mass = [{"dense": not start.dense}] if size > 1 else []
    yield search(workload, HMC, steps, start, other_mass + mappings)
    yield search(workload, NUTS, ACCEPTANCES, start, other_mass + mappings)
    if size <= 4:
        yield search(workload, SLICE, WIDTHS, Setting(), [{"expansions": 1}, *mappings])


def columns(heading, values):
    return {f"{heading}: {name}": value for name, value in zip(QUANTITIES, values, strict=True)}


def measure():
    jax.config.update("jax_enable_x64", True)
    for name in sized(MODELS, ["Poisson counts over a background"]):
        build, *tuning = MODELS[name]
        model = build()
        xs, starts = simulated(model, DATASETS)
        ours, theirs = rocopt_speeds(model, xs), {}
        for trials in searches(workload_of(model, xs, starts), *tuning):
            peer = trials[0].peer.name
            speeds = theirs[peer] = np.max([trial.speeds for trial in trials], 0)
            row = {"Model": name, "Peer": peer, "Best setting for log LR": str(trials[0])}
            row |= columns("Peer's speed", speeds)
            yield "peers", row | columns("rocopt's speed ÷ peer's", ours / speeds)
        row = {"Model": name, "Parameters": starts.shape[1], **columns("rocopt's speed", ours)}
        row["Best peer for log LR"] = max(theirs, key=lambda peer: theirs[peer][0])
        best = np.max(list(theirs.values()), 0)
        yield "best", row | columns("rocopt's speed ÷ best peer's", ours / best)
