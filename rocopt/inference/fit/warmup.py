"""Fitting each dataset's pseudo-target, by adaptive importance sampling with tempered weights.

A round draws Sobol points from the current fit, and refits to their weights raised to an inverse
temperature: the largest that leaves a quarter of the points effective (Koblents and Míguez,
arXiv:1208.5600). A few rounds lead from the prior to a posterior that is far off, narrow or
correlated.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rocopt.compute import lanes, streams
from rocopt.compute.axes import Keys, PerLane, PerPoint, Scalar, Vectors
from rocopt.compute.kernels import cast, kernel
from rocopt.inference.fit.population import (
    Population,
    draw_population,
    effective_share,
    inverse_temperature,
    relative_log_weights,
)
from rocopt.inference.fit.pseudo_target import Fit, prior_fit, refit
from rocopt.inference.fit.sobol import SobolSet, digitally_shifted
from rocopt.inference.maxima.lbfgs import best_point
from rocopt.inference.target import Target
from rocopt.models import BaseModel
from rocopt.models.axes import LaneParams, Summaries

#: The effective share under which weights are tempered, and that at which one round is enough.
_USABLE_SHARE, _GOOD_SHARE = 0.25, 0.7
#: The rounds after which a lane that has found no density anywhere gives up.
_BLIND_ROUNDS = 8
#: In the second half of the rounds, a fit is running away if the log of a width grows by this
#: much, or if its centre moves by ten times as many widths.
_DRIFT = 3.0


class WarmupResult(NamedTuple):
    """The frozen fit, and a point that is near enough to a posterior draw to start a chain.

    Attributes:
        quality: The effective share of the last round's untempered weights: 1 for a perfect fit.
        drifting: Whether the fit was still running away when the rounds ran out.
        resolution: The smallest width of the fit, in units of u's rounding error.
    """

    fit: Fit
    start: Vectors
    start_params: LaneParams
    start_log_likelihood: PerLane
    quality: PerLane
    drifting: PerLane
    resolution: PerLane


class _State(NamedTuple):
    fit: Fit
    halfway_fit: Fit
    start: Vectors
    start_log_likelihood: PerLane
    quality: PerLane
    done: PerLane


@kernel
def warm_up(
    model: BaseModel,
    summaries: Summaries,
    first: Fit | None,
    keys: Keys,
    active: PerLane,
    sobol_set: SobolSet,
    rounds: Scalar,
    power: Scalar,
    *,
    h: int,
    dtype: str,
) -> WarmupResult:
    """Fit prior · likelihood^power in the `active` lanes, from `first` or else from the prior."""
    target, size = Target(model, summaries, h, jnp.dtype(dtype)), len(sobol_set)
    if first is None:
        # Starts are dispersed, so that chains on one dataset do not all favour the same mode.
        first = prior_fit(model.spaces[h], len(active), target.dtype)
        offset = streams.uniform(streams.bits(keys, 2**31, (size,))) - 0.5
        first = first._replace(loc=first.place(offset))

    def one_round(carry: tuple[Array, _State]) -> tuple[Array, _State]:
        count, old = carry
        v = digitally_shifted(sobol_set, keys, 2 * count)
        points = draw_population(target, old.fit, v, jnp.asarray(power, dtype))
        log_weights = relative_log_weights(points.log_mass)
        quality = jnp.nan_to_num(effective_share(log_weights))
        rough = quality < _USABLE_SHARE
        fit = _tempered_refit(target, old, points, log_weights, rough)

        uniforms = streams.uniform(streams.bits(keys, 2 * count + 1, (len(log_weights),)))
        drawn = _resample(points, log_weights, uniforms)
        start, value = lanes.where(quality > 0, drawn, (old.start, old.start_log_likelihood))

        done = (quality > _GOOD_SHARE) | (~rough & (old.quality >= _USABLE_SHARE))
        done |= (value == -jnp.inf) & (count >= _BLIND_ROUNDS)
        halfway_fit = lanes.where(jnp.equal(count, rounds // 2), fit, old.halfway_fit)
        new = _State(fit, halfway_fit, start, value, quality, done)
        return count + 1, lanes.where(old.done, old, new)

    nothing = jnp.full_like(first.loc[0], -jnp.inf)
    state = _State(first, first, first.loc, nothing, 0 * first.skew[0], ~active)
    _, state = jax.lax.while_loop(
        lambda carry: (carry[0] < rounds) & ~carry[1].done.all(), one_round, (jnp.array(0), state)
    )
    return WarmupResult(
        state.fit,
        state.start,
        cast(target.constrain(state.start)[0], jnp.float64),
        state.start_log_likelihood,
        state.quality,
        _drifting(target, state),
        _resolution(target, state.fit),
    )


def _tempered_refit(
    target: Target, old: _State, points: Population, log_weights: PerPoint, rough: PerLane
) -> Fit:
    """The next fit. In `rough` lanes it is symmetric, and follows tempered weights."""
    beta = jax.lax.cond(
        (rough & ~old.done).any(),
        partial(inverse_temperature, wanted_share=_USABLE_SHARE),
        lambda log_weights: jnp.ones_like(log_weights[0]),
        log_weights,
    )
    weights = jnp.exp(log_weights * jnp.where(rough, beta, 1))
    fit = refit(target, old.fit, points.u, weights / weights.sum(0))
    fit = fit._replace(skew=jnp.where(rough, 0, fit.skew))
    # Where no point had any density, look three times as far.
    wider = old.fit._replace(root=3 * old.fit.root, inverse=old.fit.inverse / 3)
    return lanes.where(jnp.isfinite(fit.log_volume), fit, wider)


def _resample(points: Population, log_weights: PerPoint, uniforms: PerPoint) -> tuple[Array, Array]:
    """One point and its log likelihood, drawn by weight: the Gumbel-max trick (Gumbel, 1954)."""
    rows = jnp.concatenate([points.u, points.log_likelihood[None]])
    drawn = best_point(rows, log_weights - jnp.log(-jnp.log(uniforms)))
    return drawn[:-1], drawn[-1]


def _drifting(target: Target, state: _State) -> PerLane:
    fit, halfway = state.fit, state.halfway_fit
    growth = jnp.log(lanes.diagonal(fit.root) / lanes.diagonal(halfway.root)).max(0)
    travel = jnp.where(target.circular[:, None], 0, jnp.abs(halfway.standardise(fit.loc))).max(0)
    return ~state.done & ~((growth < _DRIFT) & (travel < 10 * _DRIFT))


def _resolution(target: Target, fit: Fit) -> PerLane:
    # A bounded parameter goes through exp(u), whose rounding is that of u = 1 even near u = 0.
    floor = jnp.asarray(target.space.mask("bounded"), target.dtype)[:, None]
    rounding = jnp.finfo(target.dtype).eps * (jnp.abs(fit.loc) + floor)
    return (lanes.diagonal(fit.root) / rounding).min(0)
