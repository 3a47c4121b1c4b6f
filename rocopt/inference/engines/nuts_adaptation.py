"""Running NUTS on a batch: adapting its step and mass matrix, and judging each chain."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import build_adaptation_schedule

from rocopt.compute import lanes
from rocopt.compute.axes import Mask, PerLane, Records, Vectors
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.streams import Use, branch
from rocopt.inference.chains.diagnostics import effective_size
from rocopt.inference.chains.driver import Chain, Schedule
from rocopt.inference.chains.nuts import Run, Tuning, nuts_run
from rocopt.inference.engines.interface import Problem
from rocopt.inference.fit.pseudo_target import Fit, fit_to_draws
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


class _Judgement(NamedTuple):
    """The fit to a chain's draws; whether it has them all; and its least effective share."""

    fit: Fit
    finished: PerLane
    effective_share: PerLane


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
    status, refitted = _verdict(problem, fit, found)
    records = found.records if draws == length else np.asarray(found.records)[:draws]
    return Chain(records, np.asarray(found.divergences), status), refitted


def either_fit(condition: Mask, first: Fit, second: Fit) -> Fit:
    """On the host: each lane from `first` where `condition` holds, and else from `second`."""
    return jax.tree.map(lambda a, b: np.where(condition, *to_host((a, b))), first, second)


def _verdict(problem: Problem, mass: Fit, found: Run) -> tuple[Statuses, Fit]:
    """Each lane's status, and the fit to its draws."""
    judged, draws = (
        to_host(_judge(problem.model, mass, found.records, h=problem.h)),
        len(found.records),
    )
    status = first_failure(
        failing(found.nan_gradient, Status.NAN_GRADIENT),
        failing(~judged.finished, Status.UNFINISHED),
        # A rerun makes more transitions per draw, with shorter steps, and so faces a stricter rate.
        failing(np.asarray(found.divergences) > 1 + draws / 100, Status.DIVERGENT),
        failing(~(judged.effective_share > 1 / 20), Status.POOR_MIXING),
    )
    return status, judged.fit


@kernel
def _window_fit(model: BaseModel, fit: Fit, records: Records, *, h: int) -> tuple[Fit, Vectors]:
    """The fit to a window's draws, and the last of them."""
    u = jnp.swapaxes(records[-_SHORTEST:, :-1], 0, 1)
    return fit_to_draws(Target(model, None, h, u.dtype), fit, u), u[:, -1]


@kernel
def _judge(model: BaseModel, mass: Fit, records: Records, *, h: int) -> _Judgement:
    target = Target(model, None, h, mass.loc.dtype)
    u = jnp.swapaxes(records[-_MOST_JUDGED:, :-1], 0, 1)
    fit = fit_to_draws(target, mass, u)
    offsets = u - fit.loc[:, None]
    if target.circular.any():
        offsets = jnp.where(target.circular[:, None, None], wrapped(offsets), offsets)
    z = lanes.matvec(fit.inverse, offsets)
    size, draws, _ = z.shape
    ess = effective_size(jnp.swapaxes(z, 0, 1).reshape(draws, -1)).reshape(size, -1).min(0)
    return _Judgement(fit, jnp.isfinite(records[-1, -1]), ess / draws)
