"""rocopt's slice sampler against its NUTS, by the quality of the fit to the posterior."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from benchmarks.peers import DRAWS, effective_sizes
from benchmarks.sizes import sized
from benchmarks.timing import timed
from benchmarks.workloads import logistic, model_of, regression, simulated
from rocopt.compute.streams import dataset_streams
from rocopt.inference.engines.adaptive import AdaptiveEngine
from rocopt.inference.engines.interface import Problem
from rocopt.models.likelihoods import summarise

DATASETS = 32


def sources(size):
    """Faint, overlapping Poisson sources, whose posteriors lean on zero."""
    x = np.exp(-((np.arange(2 * size)[:, None] / 2 - np.arange(size)) ** 2))
    return model_of(lambda b: dist.Poisson(1 + x @ b), dist.HalfNormal(np.full(size, 3.0)), 0.0)


def hierarchy(size):
    """Group means with an unknown spread, in non-centred form."""
    prior = {"spread": dist.HalfNormal(1.0), "z": dist.Normal(np.zeros(size - 1), 1.0)}
    return model_of(lambda p: dist.Normal(p["spread"] * p["z"], 0.5), prior, {"spread": 0.0})


def banana(size):
    """Pairs of parameters, each seen only through a curved combination."""
    return model_of(
        lambda b: dist.Normal(b[::2] + jnp.square(b[1::2]) / 2, 0.3),
        dist.Normal(np.zeros(size), 1.0),
        0.0,
    )


FAMILIES = {
    "Linear": lambda size: regression(3 * size, size),
    "Logistic": lambda size: logistic(3 * size, size),
    "Hierarchy": hierarchy,
    "Banana": banana,
    "Faint sources": sources,
}
#: A family and its number of parameters, from good fits to poor ones.
CASES = sized(
    [("Linear", 50), ("Logistic", 10), ("Hierarchy", 10), ("Banana", 10), ("Faint sources", 30)],
    [("Banana", 2)],
)


def first_attempt(problem, warm):
    """Each chain's worst effective size, the number that failed, and the CPU time."""
    job = partial(AdaptiveEngine().chain, problem, warm, DRAWS)
    job()  # compiles
    chain, _, cpu = timed(job)
    series = np.reshape(chain.records, (DRAWS, -1)).T
    return effective_sizes(series).reshape(-1, DATASETS).min(0), np.count_nonzero(chain.status), cpu


def compare(family, size):
    model = FAMILIES[family](size)
    summaries = summarise(model, simulated(model, DATASETS)[0])
    keys, active = dataset_streams(0, 1, np.arange(DATASETS)), np.ones(DATASETS, bool)
    problem = Problem(model, summaries, 1, keys, active)
    warm = AdaptiveEngine().prepare(problem)[0]
    row = {"Model": family, "Parameters": size, "Quality": np.median(np.asarray(warm.quality))}
    speeds = []
    for name in "slice", "NUTS":
        sizes, failed, cpu = first_attempt(replace(problem, sampler=name.lower()), warm)
        row |= {f"Effective draws: {name}": np.median(sizes), f"Flagged: {name}": failed}
        speeds.append(sizes.sum() / cpu)
    return row | {"Slice's speed ÷ NUTS's": speeds[0] / speeds[1]}


def measure():
    jax.config.update("jax_enable_x64", True)
    for case in CASES:
        yield "samplers", compare(*case)
