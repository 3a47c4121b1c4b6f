"""What one would write without rocopt. Each timing function returns seconds.

Work on one dataset at a time is timed on a few, extrapolated, and credited with every core.
"""

from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
from scipy import optimize, sparse, special
from sklearn import metrics
from threadpoolctl import threadpool_limits

from benchmarks.timing import CORES, seconds
from benchmarks.workloads import model_of
from tests.models import imaging_twin

EVALUATIONS = 2048
NUMPY, NUTS_IN_FLOAT64 = "NumPy slow twin", "NUTS in float64"


class Baseline(NamedTuple):
    """Seconds for a job. They are `extrapolated` if the whole job was not run."""

    name: str
    seconds: float
    extrapolated: bool

    def columns(self, ours):
        return {
            "Baseline": self.name + (" (extrapolated)" if self.extrapolated else ""),
            "Baseline, s": self.seconds,
            "rocopt's warm speed ÷ baseline's": self.seconds / ours,
        }


def numpy_scores(model, xs, datasets):
    """The BF, FBFs, PLR and GLRT of an imaging model, from weighted samples and one climb.

    The likelihood is the tests' slow twin. It gets as many samples as rocopt's first round, with
    the prior for a free proposal, and runs no chain.
    """
    channels, prior = model.profiles.shape[1], model.prior.base_dist
    rng, powers = np.random.default_rng(0), np.linspace(0, 3, 17)[:, None]

    def scores(x):
        eta = rng.lognormal(prior.loc, prior.scale, (EVALUATIONS, channels))
        log_lr = imaging_twin.log_lr(model.profiles, x, eta)
        order = log_lr.argsort()
        peak = optimize.minimize(
            lambda eta: imaging_twin.log_lr(model.profiles, x, eta),
            eta[order[0]],
            bounds=[(0, None)] * channels,
        )
        return (
            special.logsumexp(-powers * log_lr, 1),
            special.softmax(-log_lr[order]).cumsum(),
            peak,
        )

    with threadpool_limits(1):  # BLAS's threads only slow such small matrices down
        return seconds(lambda: list(map(scores, xs)), 2) / len(xs) * datasets / CORES


def numpyro_nuts(prior, log_likelihood, draws):
    """NumPyro's NUTS, compiled and warmed up for free, from a chain of 5,000."""
    with jax.enable_x64(True):
        kernel = NUTS(lambda: numpyro.factor("x", log_likelihood(numpyro.sample("eta", prior))))
        mcmc = MCMC(kernel, num_warmup=300, num_samples=10, progress_bar=False)
        mcmc.run(jax.random.key(0))

        def chain(state):
            return jax.lax.scan(lambda s, _: (kernel.sample(s, (), {}), s.z), state, length=5000)

        run = jax.jit(chain).lower(mcmc.last_state).compile()
        return seconds(lambda: jax.block_until_ready(run(mcmc.last_state))) * draws / 5000 / CORES


def imaging_nuts(model, x, draws):
    """`numpyro_nuts` on an imaging model's reduced likelihood, by `slogdet` in float64."""
    with jax.enable_x64(True):
        blocks, power = jax.jit(model.gram)(x)

    def log_likelihood(eta):
        w = jax.numpy.append(1.0, -eta)
        return -power * jax.numpy.linalg.slogdet(jax.numpy.einsum("i,j,ijab->ab", w, w, blocks))[1]

    return numpyro_nuts(model.prior, log_likelihood, draws)


def scikit_learn_rocs(h0, h1):
    """The ROC of each column of two score matrices, from which to read an optimum or a risk."""
    labels, scores = np.arange(len(h0) + len(h1)) >= len(h0), np.nan_to_num(np.vstack([h0, h1]))
    return seconds(lambda: [metrics.roc_curve(labels, column) for column in scores.T])


def normal_model():
    """A user's model for the two baselines below: the centre of 30 normal values."""
    return model_of(lambda centre: dist.Normal(centre).expand([30]), dist.Normal(), 0.0)


def _data(centres):
    return centres[..., None] + np.random.default_rng(0).normal(size=(*centres.shape, 30))


def _log_density(x, centre):
    return -((x - centre) ** 2).sum(-1) / 2


def maximin_by_highs(centres, datasets, pfa=0.1):
    """The maximin test as a linear programme, on one pool of datasets."""

    def solve():
        x = _data(np.append(np.zeros(datasets), np.resize(centres, datasets)))
        densities = special.softmax([_log_density(x, c) for c in (0, *centres)], 0)
        weights = densities / (densities[0] + densities[1:].mean(0))
        rows = np.c_[np.vstack([weights[0], -weights[1:]]), np.arange(len(weights)) > 0]
        limits = np.append(pfa * datasets, np.zeros(len(centres)))
        bounds = [(0, 1)] * (2 * datasets) + [(0, None)]
        cost = np.append(np.zeros(2 * datasets), -1)
        assert optimize.linprog(cost, sparse.csr_array(rows), limits, bounds=bounds).success

    return seconds(solve)


def envelope_by_numpy(found):
    """A `power_envelope` by plain simulation, at the size whose binomial errors alone match its."""
    centres, pfa = np.array(found.signals), found.pfa
    datasets = round(np.sum(found.envelope * (1 - found.envelope)) / np.sum(found.error**2))

    def solve():
        null, signals = _data(np.zeros(datasets)), _data(np.repeat(centres[:, None], datasets, 1))
        bases = [_log_density(x, 0) for x in (null, signals)]
        for centre in centres:
            h0, h1 = (
                _log_density(x, centre) - b for x, b in zip((null, signals), bases, strict=True)
            )
            np.mean(h1 > np.quantile(h0, 1 - pfa), 1)

    return seconds(solve, 2)


def numpy_load(folder):
    """A saved study's chunks, read and joined."""
    sides = [sorted(Path(folder, "chunks", side).iterdir()) for side in ("h0", "h1")]
    return seconds(
        lambda: [np.concatenate([np.load(f)["rows"] for f in files]) for files in sides], 3
    )
