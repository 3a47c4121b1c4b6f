"""Running NUTS on a batch: adapting it, and judging whether each chain can be trusted."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc_util import build_adaptation_schedule

from rocopt.compute import lanes
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.streams import Use, branch
from rocopt.inference.chains.diagnostics import effective_size
from rocopt.inference.chains.driver import Chain, Schedule
from rocopt.inference.chains.nuts import Run, Tuning, nuts_run
from rocopt.inference.engines.adaptive import Side
from rocopt.inference.evidence import Samples, integrate
from rocopt.inference.fit.pseudo_target import Fit, refit, sobol
from rocopt.inference.status import Status, flag
from rocopt.inference.target import Target
from rocopt.models import BaseModel
from rocopt.models.priors import wrapped

_WINDOWS = [window.end + 1 - window.start for window in build_adaptation_schedule(300)]
# Every chain is at least this long, so that it can hold a window and be judged.
_SHORTEST = 128
_MOST_JUDGED = 4096
# A fit of this quality is a better mass matrix than the windows' few draws would give.
_TRUSTED_QUALITY = 0.3
_WITNESSES, _ENOUGH_WITNESSES = 1024, 30


def nuts_chain(side: Side, active: np.ndarray, draws: int) -> tuple[Chain, Fit]:
    """One chain in each `active` lane, and the pseudo-target refitted to its draws."""
    warm, length = side.warm, max(draws, _SHORTEST)
    fit, start = to_host((warm.fit, warm.start))
    log_step = np.full(len(active), np.log(1.2 * side.space.size**-0.25), start.dtype)
    # A rerun spends its effort half on thinning and half on shorter steps.
    thinning, acceptance = side.effort.thinning // 2, 1 - 0.2 / 2**side.effort.thinning

    def run(number: int, among: np.ndarray, tuned: int, total: int) -> Run:
        """`total` transitions, before thinning. The last ones fill the last rows of the records."""
        ticks = (total << thinning) * 8 * side.effort.ticks_per_draw
        schedule = Schedule((total - length) << thinning, thinning, ticks)
        tuning = Tuning(log_step, tuned << thinning, acceptance)
        state = fit, start, branch(side.keys, Use.CHAIN, 1 + number), among, schedule, tuning
        return nuts_run(side.model, side.summaries, *state, h=side.h, draws=length)

    rough = active & (np.asarray(warm.quality) < _TRUSTED_QUALITY)
    for number, window in enumerate(_WINDOWS[:-1]):
        if not rough.any():
            break
        found = run(number, rough, window, window)
        refitted, end = to_host(_window_fit(side.model, fit, found.records, h=side.h))
        rough = rough & ~np.asarray(found.nan_gradient) & np.isfinite(end).all(0)
        start, log_step = np.where(rough, end, start), np.where(rough, found.log_step, log_step)
        fit = either_fit(rough & (number > 0), refitted, fit)

    found = run(len(_WINDOWS), active, _WINDOWS[-1], _WINDOWS[-1] + length)
    status, refitted = _verdict(side, fit, found)
    records = found.records if draws == length else np.asarray(found.records)[:draws]
    return Chain(records, np.asarray(found.divergences), status), refitted  # type: ignore[arg-type]


def either_fit(condition: np.ndarray, first: Fit, second: Fit) -> Fit:
    """Each lane from one of two fits."""
    return jax.tree.map(lambda a, b: np.where(condition, *to_host((a, b))), first, second)


def _verdict(side: Side, fit: Fit, found: Run) -> tuple[np.ndarray, Fit]:
    """Each lane's status, and its refitted pseudo-target."""
    net, keys = sobol(side.space.size, 1, _WITNESSES), branch(side.keys, Use.CHAIN, 1 << 16)
    samples = integrate(side.model, side.summaries, side.fit, keys, net, np.ones(1), h=side.h)[1]
    judged = _judge(side.model, fit, found.records, samples, h=side.h)
    refitted, finished, share, missed = to_host(judged)
    ess = share * min(len(found.records), _MOST_JUDGED)
    status = np.zeros(len(finished), np.int8)
    for faulty, code in (
        (np.asarray(found.nan_gradient), Status.NAN_GRADIENT),
        (~finished, Status.UNFINISHED),
        # A rerun makes more transitions a draw, with shorter steps, and so faces a stricter rate.
        (np.asarray(found.divergences) > 1 + len(found.records) / 100, Status.DIVERGENT),
        (~(share > 1 / 20), Status.POOR_MIXING),
        (missed * ess > 3 + ess / 200, Status.MISSED_MASS),
    ):
        status = flag(status, faulty, code)
    return status, refitted


def _fitted(target: Target, fit: Fit, u: Array) -> Fit:
    """The fit to the draws u, of shape (size, draws, lanes), that are not NaN."""
    present = jnp.isfinite(u[0])
    fresh = refit(target, fit, u, present / present.sum(0))
    return jax.tree.map(lambda a, b: jnp.where(jnp.isfinite(fresh.log_volume), a, b), fresh, fit)


@kernel
def _window_fit(model: BaseModel, fit: Fit, records: Array, *, h: int) -> tuple[Fit, Array]:
    """The fit to a window's draws, and the last of them."""
    u = jnp.swapaxes(records[-_SHORTEST:, :-1], 0, 1)
    return _fitted(Target(model, None, h, u.dtype), fit, u), u[:, -1]


@kernel
def _judge(
    model: BaseModel, mass: Fit, records: Array, samples: Samples, *, h: int
) -> tuple[Fit, Array, Array, Array]:
    """The fit to a chain, whether it finished, its worst effective share and the mass missed."""
    target, judged = Target(model, None, h, mass.loc.dtype), records[-_MOST_JUDGED:]
    u = jnp.swapaxes(judged[:, :-1], 0, 1)
    fit = _fitted(target, mass, u)

    def whitened(u: Array) -> Array:
        offsets = u - fit.loc[:, None]
        if target.circular.any():
            offsets = jnp.where(target.circular[:, None, None], wrapped(offsets), offsets)
        return lanes.matvec(fit.inverse, offsets)

    def height(u: Array, log_likelihood: Array) -> Array:
        return jax.vmap(target.constrain, 1)(u)[1] + log_likelihood

    z, points = whitened(u), samples.u[0]
    size, draws, _ = z.shape
    ess = effective_size(jnp.swapaxes(z, 0, 1).reshape(draws, -1)).reshape(size, -1).min(0)
    dense = height(points, samples.log_likelihood[0]) > height(u, judged[:, -1]).min(0)
    weights = jax.nn.softmax(samples.log_weight[0], 0)
    missed = _missed(lanes.total(z**2), lanes.total(whitened(points) ** 2), weights, dense, size)
    return fit, jnp.isfinite(records[-1, -1]), ess / draws, missed


def _missed(chain: Array, samples: Array, weights: Array, dense: Array, size: int) -> Array:
    """The most by which the samples' weight beyond some distance tops thrice the chain's share.

    `chain` and `samples` are squared whitened distances from the chain's mean. A few heavy weights
    may be the noise of a poor fit, so they are discounted, unless the fit is good nearer in and
    they are `dense`: as probable as some draw of the chain.
    """
    far = [jnp.full_like(chain[0], size + k * math.sqrt(2 * size)) for k in (3, 6)]
    limits = jnp.stack([*far, 1.3 * chain.max(0)])[:, None]
    beyond = jnp.where(samples > limits, weights, 0)
    cautious = beyond.sum(1) - 2 * jnp.sqrt((beyond**2).sum(1))
    within = weights - beyond
    good = within.sum(1) ** 2 > _ENOUGH_WITNESSES * (within**2).sum(1)
    found = jnp.maximum(cautious, good * (beyond * dense).sum(1))
    return (found - 3 * (chain > limits).mean(1)).max(0)
