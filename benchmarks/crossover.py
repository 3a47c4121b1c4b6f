"""Where NUTS overtakes the slice sampler, by the number of parameters and the quality of the fit.

    python -m benchmarks.crossover [FAMILY ...] [--sizes N ...]

Each row is one attempt at a batch of datasets drawn from the prior. Speeds are effective draws a
CPU second, of each chain's slowest quantity, without the warm-up that the samplers share.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from benchmarks.user_models import design, logistic, model_of, regression, simulated
from rocopt.compute.streams import dataset_streams
from rocopt.inference.chains.diagnostics import effective_size
from rocopt.inference.engines.adaptive import EFFORTS, Side
from rocopt.inference.engines.choose_sampler import run_chain
from rocopt.models.likelihoods import summarise

DATASETS, DRAWS = 32, 1000


def sparse(size):
    """A regression with as many rows as parameters, and Laplace priors."""
    x = design(size, size)
    return model_of(lambda b: dist.Normal(x @ b, 1.0), dist.Laplace(np.zeros(size), 1.0), 0.0)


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
    "linear": lambda size: regression(3 * size, size),
    "logistic": lambda size: logistic(3 * size, size),
    **{build.__name__: build for build in (sparse, sources, hierarchy, banana)},
}


def attempt(model, xs, sampler):
    """The fits' qualities, each chain's worst effective size, the failures and the CPU time."""
    keys, active = dataset_streams(0, 1, np.arange(DATASETS)), np.ones(DATASETS, bool)
    for _ in range(2):
        side = Side(model, summarise(model, xs), keys, active, 1, EFFORTS[0])
        quality = np.asarray(side.warm.quality)
        start = time.process_time()
        records = np.asarray(run_chain(side, DRAWS, sampler))
        took = time.process_time() - start
    ess = jax.jit(effective_size)(records.reshape(DRAWS, -1)).reshape(-1, DATASETS)
    return quality, np.nan_to_num(ess).min(0), np.count_nonzero(side.status), took


def compare(family, size):
    model = FAMILIES[family](size)
    xs = simulated(model, DATASETS)[0]
    row, speeds = f"{family:10} {size:3}", []
    for sampler in "slice", "nuts":
        quality, ess, failed, took = attempt(model, xs, sampler)
        speeds.append(ess.sum() / took)
        row += f"  {sampler}: {speeds[-1]:9,.0f}/s, size {np.median(ess):4.0f}, {failed:2} failed"
        row += f" ({np.sum(ess < DRAWS / 20):2} slow)"
    print(f"{row}  quality {np.median(quality):.2f}  slice/NUTS {speeds[0] / speeds[1]:.2f}")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--sizes", nargs="+", type=int, default=[4, 10, 20, 50])
    chosen = parser.parse_args()
    for family in chosen.families:
        for size in chosen.sizes:
            compare(family, size)
