"""Running NUTS on a batch: adapting its step and mass matrix, and judging each chain."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import build_adaptation_schedule

from rocopt.compute import lanes
from rocopt.compute.axes import Mask, PerLane, PerPoint, Points, Records, Vectors
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.streams import Use, branch
from rocopt.inference.chains.diagnostics import effective_size
from rocopt.inference.chains.driver import Chain, Schedule
from rocopt.inference.chains.nuts import Run, Tuning, nuts_run
from rocopt.inference.engines.interface import Problem
from rocopt.inference.evidence import Samples, importance_sample
from rocopt.inference.fit.pseudo_target import Fit, refit
from rocopt.inference.fit.sobol import sobol_sets
from rocopt.inference.fit.warmup import WarmupResult
from rocopt.inference.status import Status, Statuses, failing, first_failure
from rocopt.inference.target import Target
from rocopt.models import BaseModel
from rocopt.models.priors import wrapped

#: The lengths of Stan's adaptation windows, as NumPyro lays them out for 300 transitions.
_WINDOWS = [window.end + 1 - window.start for window in build_adaptation_schedule(300)]
#: Every chain is at least this long, so that it can hold a window and be judged.
_SHORTEST = 128
_MOST_JUDGED = 4096
#: A fit of this quality is a better mass matrix than the windows' few draws would give.
_TRUSTED_QUALITY = 0.3
#: The importance samples that look for mass which a chain missed, and the effective number of them
#: that shows the fit to be good.
_CHECK_SAMPLES, _ENOUGH_EFFECTIVE = 1024, 30


class _Cloud(NamedTuple):
    """Points, by their squared Mahalanobis distance from a chain's mean and their density."""

    distance: PerPoint
    log_posterior: PerPoint


class _Judgement(NamedTuple):
    """The fit to a chain's draws; its least effective share; and the mass that it seems to miss."""

    fit: Fit
    finished: PerLane
    effective_share: PerLane
    missed_mass: PerLane


def nuts_chain(problem: Problem, warm: WarmupResult, draws: int) -> tuple[Chain, Fit]:
    """One chain in each active lane, and the pseudo-target refitted to its draws."""
    effort, length = problem.effort, max(draws, _SHORTEST)
    fit, start = to_host((warm.fit, warm.start))
    log_step = np.full(problem.width, np.log(1.2 * problem.space.size**-0.25), start.dtype)
    thinning = 2**effort.nuts_log2_thinning

    def run(number: int, active: Mask, tuned: int, total: int) -> Run:
        """`total` draws, of which the first `tuned` adapt the step and the last ones are kept."""
        ticks = total * thinning * 8 * effort.ticks_per_draw
        schedule = Schedule((total - length) * thinning, effort.nuts_log2_thinning, ticks)
        tuning = Tuning(log_step, tuned * thinning, effort.nuts_acceptance)
        state = fit, start, branch(problem.keys, Use.CHAIN, 1 + number), active, schedule, tuning
        return nuts_run(problem.model, problem.summaries, *state, h=problem.h, draws=length)

    adapting = problem.active & (np.asarray(warm.quality) < _TRUSTED_QUALITY)
    for number, window in enumerate(_WINDOWS[:-1]):
        if not adapting.any():
            break
        found = run(number, adapting, window, window)
        refitted, end = to_host(_window_fit(problem.model, fit, found.records, h=problem.h))
        adapting = adapting & ~np.asarray(found.nan_gradient) & np.isfinite(end).all(0)
        start = np.where(adapting, end, start)
        log_step = np.where(adapting, found.log_step, log_step)
        if number > 0:  # the first window only finds the bulk of the posterior
            fit = either_fit(adapting, refitted, fit)

    found = run(len(_WINDOWS), problem.active, _WINDOWS[-1], _WINDOWS[-1] + length)
    status, refitted = _verdict(problem, warm.fit, fit, found)
    records = found.records if draws == length else np.asarray(found.records)[:draws]
    return Chain(records, np.asarray(found.divergences), status), refitted


def either_fit(condition: Mask, first: Fit, second: Fit) -> Fit:
    """On the host: each lane from `first` where `condition` holds, and else from `second`."""
    return jax.tree.map(lambda a, b: np.where(condition, *to_host((a, b))), first, second)


def _verdict(problem: Problem, warm_fit: Fit, mass: Fit, found: Run) -> tuple[Statuses, Fit]:
    """Each lane's status, and the fit to its draws.

    The samples that check a chain come from the warm-up's fit, which owes nothing to that chain.
    """
    model, h, draws = problem.model, problem.h, len(found.records)
    sets = sobol_sets(problem.space.size, 1, _CHECK_SAMPLES)
    keys = branch(problem.keys, Use.CHAIN, 1 << 16)
    _, samples = importance_sample(model, problem.summaries, warm_fit, keys, sets, np.ones(1), h=h)
    judged = to_host(_judge(model, mass, found.records, samples, h=h))
    ess = judged.effective_share * min(draws, _MOST_JUDGED)
    status = first_failure(
        failing(found.nan_gradient, Status.NAN_GRADIENT),
        failing(~judged.finished, Status.UNFINISHED),
        # A rerun makes more transitions per draw, with shorter steps, and so faces a stricter rate.
        failing(np.asarray(found.divergences) > 1 + draws / 100, Status.DIVERGENT),
        failing(~(judged.effective_share > 1 / 20), Status.POOR_MIXING),
        # By chance alone, a chain may miss the mass of up to three effective draws.
        failing(judged.missed_mass * ess > 3 + ess / 200, Status.MISSED_MASS),
    )
    return status, judged.fit


def _fit_to_draws(target: Target, fit: Fit, u: Points) -> Fit:
    """The fit to those draws that are not NaN, or the old `fit` where there is none."""
    present = jnp.isfinite(u[0])
    fresh = refit(target, fit, u, present / present.sum(0))
    return lanes.where(jnp.isfinite(fresh.log_volume), fresh, fit)


@kernel
def _window_fit(model: BaseModel, fit: Fit, records: Records, *, h: int) -> tuple[Fit, Vectors]:
    """The fit to a window's draws, and the last of them."""
    u = jnp.swapaxes(records[-_SHORTEST:, :-1], 0, 1)
    return _fit_to_draws(Target(model, None, h, u.dtype), fit, u), u[:, -1]


@kernel
def _judge(
    model: BaseModel, mass: Fit, records: Records, samples: Samples, *, h: int
) -> _Judgement:
    target, judged = Target(model, None, h, mass.loc.dtype), records[-_MOST_JUDGED:]
    u, points = jnp.swapaxes(judged[:, :-1], 0, 1), samples.u[0]
    fit = _fit_to_draws(target, mass, u)

    def whitened(u: Points) -> Points:
        offsets = u - fit.loc[:, None]
        if target.circular.any():
            offsets = jnp.where(target.circular[:, None, None], wrapped(offsets), offsets)
        return lanes.matvec(fit.inverse, offsets)

    def log_posterior(u: Points, log_likelihood: PerPoint) -> PerPoint:
        return jax.vmap(target.constrain, 1)(u)[1] + log_likelihood

    z = whitened(u)
    size, draws, _ = z.shape
    ess = effective_size(jnp.swapaxes(z, 0, 1).reshape(draws, -1)).reshape(size, -1).min(0)
    missed = _missed_mass(
        _Cloud(lanes.unrolled_sum(z**2), log_posterior(u, judged[:, -1])),
        _Cloud(
            lanes.unrolled_sum(whitened(points) ** 2),
            log_posterior(points, samples.log_likelihood[0]),
        ),
        jax.nn.softmax(samples.log_weight[0], 0),
        size,
    )
    return _Judgement(fit, jnp.isfinite(records[-1, -1]), ess / draws, missed)


def _missed_mass(chain: _Cloud, samples: _Cloud, weights: PerPoint, size: int) -> PerLane:
    """The posterior mass that importance samples find in a tail where the chain seldom went.

    Three tails are tried: past 3 and 6 sd of a χ², and past the chain's furthest draw. In each, the
    samples' weight is set against three times the chain's share. The largest excess is the result.

    A few heavy weights may be noise, so two standard errors are taken off. That is not done if the
    fit is good nearer in, and the far samples are too probable to be the tail of the chain's own
    mode: as probable as its bulk, or past its furthest draw, as any draw.
    """
    chi_square_tails = [size + k * math.sqrt(2 * size) for k in (3, 6)]
    limits = jnp.stack(jnp.broadcast_arrays(*chi_square_tails, 1.3 * chain.distance.max(0)))
    least = chain.log_posterior.min(0)
    bulk = jnp.maximum(chain.log_posterior.mean(0) - 2 * chain.log_posterior.std(0), least)
    probable = samples.log_posterior > jnp.stack([bulk, bulk, least])[:, None]

    beyond = jnp.where(samples.distance > limits[:, None], weights, 0)
    within = weights - beyond
    lower_bound = beyond.sum(1) - 2 * jnp.sqrt((beyond**2).sum(1))
    good_fit = within.sum(1) ** 2 > _ENOUGH_EFFECTIVE * (within**2).sum(1)
    found = jnp.maximum(lower_bound, good_fit * (beyond * probable).sum(1))
    return (found - 3 * (chain.distance > limits[:, None]).mean(1)).max(0)
