"""Measuring the posterior mass that an engine misses, from the true parameters of simulated data.

Among N importance samples from q, the true parameters θ would have had the weight
w = likelihood(θ) · prior(θ) / (N q(θ) Z), with Z as those samples estimate it. Far above 1, they
missed mass there. If θ was drawn from the prior it is a draw from the posterior too, and the mean
of w / (1 + w) estimates the mean share of the evidence that was missed (compare Grosse, Ghahramani
and Adams, arXiv:1511.02543).
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import betaincinv, expit

from rocopt.compute.axes import PerLane, PerRow, Vectors
from rocopt.compute.kernels import kernel, to_host
from rocopt.inference.engines.interface import Engine, Problem
from rocopt.inference.maxima.unbounded import HostVectors
from rocopt.inference.pilots.trials import Batch, Pilot, Trial
from rocopt.inference.search.landscape import Landscape
from rocopt.inference.target import Target
from rocopt.models import BaseModel
from rocopt.models.axes import LaneParams, Summaries
from rocopt.models.space import entries

#: Batches that were drawn in one way, such as from the prior or at a study's signal.
Group = Callable[[], Iterable[Batch]]

#: A share above this is a miss, and an engine may fail on this many of the datasets.
MISS, _MOST_FAILURES = 0.1, 0.05


class Audit(NamedTuple):
    """For each dataset of a group: w / (1 + w), whether the engine failed, and its log evidence.

    `sharpness` is the posterior's at the truth, along each axis.
    """

    shares: PerRow
    failed: PerRow
    log_z: PerRow
    sharpness: Annotated[np.ndarray, "rows size"]

    @property
    def clean(self) -> bool:
        return not (self.shares > MISS).any() and self.failed.mean() <= _MOST_FAILURES

    @property
    def missed_mass(self) -> tuple[float, float, float]:
        """The mean share and its 95% interval, which is that of Clopper and Pearson (1934)."""
        count, total = len(self.shares), float(self.shares.sum())
        low = betaincinv(total, count - total + 1, 0.025) if total > 0.1 else 0.0
        high = betaincinv(total + 1, count - total, 0.975) if total < count else 1.0
        return float(f"{total / count:.3g}"), float(f"{low:.3g}"), float(f"{high:.3g}")

    def suspect(self, model: BaseModel, h: int) -> str:
        """The parameter along which the missed peaks are narrowest, for its prior."""
        labels: list[str] = []
        for site in model.spaces[h].sites:
            plain = site.free_shape == site.shape
            labels += (
                entries(site.name, site.shape)
                if plain
                else [site.name] * math.prod(site.free_shape)
            )
        sharpness = self.sharpness[self.shares >= min(self.shares.max(), 0.5)]
        return labels[np.median(np.nan_to_num(sharpness), 0).argmax()]


def audit(pilot: Pilot, engine: Engine, h: int, groups: Sequence[Group]) -> Audit | None:
    """The audit of the group that fares worst, or None if the engine has no density to audit."""
    audits = []
    for group in groups:
        parts = [_of_batch(pilot.trial(engine, h, batch), batch) for batch in group()]
        if None in parts:
            return None
        audits.append(Audit(*map(np.concatenate, zip(*parts, strict=True))))
    return max(audits, key=lambda found: (not found.clean, found.shares.mean()))


def _of_batch(trial: Trial, batch: Batch) -> Audit | None:
    problem, log_intensity = trial.problem, trial.integrals.log_intensity
    if log_intensity is None:
        return None
    u, log_posterior = to_host(_at_truth(problem.model, batch.summaries, batch.params, h=problem.h))
    with np.errstate(all="ignore"):
        # A truth on the edge of the support, or a dataset that failed outright, says nothing.
        shares = np.nan_to_num(expit(log_posterior - log_intensity(u) - trial.log_z))
        sharpness = _sharpness(problem, u, log_posterior) if (shares > MISS).any() else 0 * u
    return Audit(*(x[batch.active] for x in (shares, ~trial.sound, trial.log_z, sharpness.T)))


def _sharpness(problem: Problem, u: HostVectors, log_posterior: PerRow) -> HostVectors:
    """How far the log posterior falls from u, a hundredth of the prior's sd along each axis."""
    size, landscape = len(u), Landscape(problem.among(np.zeros(problem.width, bool)))
    steps = np.diag(landscape.prior_sd)[..., None] * [0.01, -0.01]
    points = (u[:, :, None, None] + steps[:, None]).reshape(size, -1)
    found = landscape.at_each(np.repeat(np.arange(problem.width), 2 * size), points)
    return log_posterior - found.log_posterior(1.0).reshape(-1, size, 2).mean(2).T


@kernel
def _at_truth(
    model: BaseModel, summaries: Summaries, params: LaneParams, *, h: int
) -> tuple[Vectors, PerLane]:
    """u at the true parameters, and the log of prior · likelihood there."""
    space = model.spaces[h]
    u = jax.vmap(lambda one: space.unconstrain(space.prior.unpack(one)), -1, -1)(params)
    log_prior, log_likelihood = Target(model, summaries, h, jnp.float64)(u)
    return u, log_prior + log_likelihood
