"""Fitting each dataset's pseudo-target, by tempered importance sampling.

A round draws Sobol points from the current fit and refits to their weights, raised to the largest
power that leaves a quarter of the points effective. A few rounds lead from the prior to a posterior
that is far off, narrow or correlated.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rocopt.compute import lanes, streams
from rocopt.compute.kernels import cast, kernel
from rocopt.inference.fit.lost_modes import Seen, spanning
from rocopt.inference.fit.pseudo_target import Fit, Shape, prior_fit, refit, shifted
from rocopt.inference.maxima.lbfgs import best_point, climb
from rocopt.inference.target import Target, log_posterior, unit_vectors, value_and_gradient
from rocopt.models import BaseModel

FEW_PARAMETERS = 4
ROUNDS = 40
_GROUPS = 8
_EFFECTIVE_SHARE = 0.25
_GOOD_SHARE = 0.7
_BLIND_ROUNDS = 8
_DRIFT = 3.0


class Warm(NamedTuple):
    """The frozen fit, and a point drawn near enough from the posterior to start a chain."""

    fit: Fit
    start: Array
    start_params: Any
    start_log_likelihood: Array
    #: The effective share of the last round's untempered weights: 1 for a perfect fit.
    quality: Array
    #: Whether the fit was still running away when the rounds ran out.
    drifting: Array
    #: The smallest width of the fit, in units of u's rounding error.
    resolution: Array
    #: The share of the posterior in modes that the fit had to be widened for.
    lost: Array


class Modes(NamedTuple):
    """The normal fit at the highest mode found, and every mode with its log height below that."""

    fit: Fit
    u: Array
    depth: Array


class _Round(NamedTuple):
    fit: Fit
    halfway: Fit
    start: Array
    log_likelihood: Array
    log_mass: Array
    quality: Array
    done: Array


def population(target: Target, fit: Fit, v: Array, power: Any = 1.0) -> tuple[Array, Array, Array]:
    """The fit's points at v, their log likelihoods, and their log weights, of which 0 is top."""
    seen, log_likelihood = _explore(target, fit, v, power)
    return seen.u, log_likelihood, _below_top(seen.log_mass)


def _explore(target: Target, fit: Fit, v: Array, power: Any) -> tuple[Seen, Array]:
    z, log_density = Shape(fit.skew[:, None]).quantile(v)
    u = fit.place(z)
    log_prior, log_likelihood = target.at_points(u, fit.loc)
    height = log_posterior(log_prior, log_likelihood, power)
    cell = fit.log_volume - math.log(len(height))
    return Seen(u, height, height - log_density + cell), log_likelihood


def _below_top(log_mass: Array) -> Array:
    gaps = jnp.maximum(log_mass - log_mass.max(0), -1e30)
    return jnp.where(log_mass > -jnp.inf, gaps, -jnp.inf).astype(jnp.float32)


def _effective_share(log_weights: Array) -> Array:
    weights = jnp.exp(log_weights)
    return weights.sum(0) ** 2 / (len(weights) * (weights * weights).sum(0))


def _temperature(log_weights: Array) -> Array:
    """About the largest power, below 1, at which enough of the weights are effective."""

    def halve(step: Array, depth: Array) -> Array:
        enough = _effective_share(log_weights * jnp.exp(-(depth**2))) > _EFFECTIVE_SHARE
        return depth + jnp.where(enough, -2.0, 2.0).astype(depth.dtype) / (1 << step)

    return jnp.exp(-(jax.lax.fori_loop(0, 7, halve, jnp.full_like(log_weights[0], 4)) ** 2))


@kernel
def warm_up(
    model: BaseModel,
    summaries: Any,
    modes: Modes | None,
    keys: Array,
    active: Array,
    net: Array,
    rounds: Array,
    power: Array,
    *,
    h: int,
    dtype: str,
) -> Warm:
    """Fit prior · likelihood^power in the `active` lanes, from `modes` or else from the prior."""
    target = Target(model, summaries, h, jnp.dtype(dtype))
    if modes is not None:
        first = modes.fit
    else:
        # Starts are dispersed, so that chains on one dataset do not all favour the same mode.
        first = prior_fit(model.spaces[h], len(active), target.dtype)
        aside = streams.unit(streams.bits(keys, 2**31, (len(net),))) - 0.5
        first = first._replace(loc=first.place(aside))

    def one_round(carry: tuple[Array, _Round, Array]) -> tuple[Array, _Round, Array]:
        count, old, history = carry
        v = shifted(net, keys, 2 * count)
        seen, log_likelihood = _explore(target, old.fit, v, power.astype(dtype))
        u, log_weights = seen.u, _below_top(seen.log_mass)
        log_mass = seen.log_mass.max(0) + jnp.log(jnp.exp(log_weights).sum(0))
        quality = jnp.nan_to_num(_effective_share(log_weights))
        rough = quality < _EFFECTIVE_SHARE
        heat = jax.lax.cond(
            (rough & ~old.done).any(), _temperature, lambda w: jnp.ones_like(w[0]), log_weights
        )
        weights = jnp.exp(log_weights * jnp.where(rough, heat, 1))
        fit = refit(target, old.fit, u, weights / weights.sum(0))
        fit = fit._replace(skew=jnp.where(rough, 0, fit.skew))
        wider = old.fit._replace(root=3 * old.fit.root, inverse=old.fit.inverse / 3)
        fit = lanes.where(jnp.isfinite(fit.log_volume), fit, wider)

        # Resample a point by its weight from each of a few groups, and the start from those.
        luck = streams.unit(streams.bits(keys, 2 * count + 1, (len(log_weights),)))
        lots = log_weights - jnp.log(-jnp.log(luck))
        rows = jnp.concatenate([u, jnp.stack([log_likelihood, *seen[1:], lots.astype(dtype)])])
        groups = rows.reshape(len(rows), _GROUPS, -1, len(active))
        picks = jax.vmap(lambda group: best_point(group, group[-1]), 1, 1)(groups)
        drawn = best_point(picks[: len(u) + 1], picks[-1])
        history = history.at[:, count].set(jnp.where(old.done, -jnp.inf, picks), mode="drop")
        start, value = lanes.where(
            quality > 0, (drawn[:-1], drawn[-1]), (old.start, old.log_likelihood)
        )
        done = (quality > _GOOD_SHARE) | (~rough & (old.quality >= _EFFECTIVE_SHARE))
        done |= (value == -jnp.inf) & (count >= _BLIND_ROUNDS)
        halfway = lanes.where(count == rounds // 2, fit, old.halfway)
        new = _Round(fit, halfway, start, value, log_mass, quality, done)
        return count + 1, lanes.where(old.done, old, new), history

    size, nothing = len(first.loc), jnp.full_like(first.loc[0], -jnp.inf)
    state = _Round(first, first, first.loc, nothing, nothing, 0 * first.skew[0], ~active)
    kept = ROUNDS if size <= FEW_PARAMETERS else 1  # the others have `modes`
    history = jnp.broadcast_to(nothing, (size + 4, kept, _GROUPS, len(active)))
    _, (fit, halfway, start, value, log_mass, quality, done), history = jax.lax.while_loop(
        lambda carry: (carry[0] < rounds) & ~carry[1].done.all(),
        one_round,
        (jnp.array(0), state, history),
    )
    growth = jnp.log(lanes.diagonal(fit.root) / lanes.diagonal(halfway.root)).max(0)
    travel = jnp.where(target.circular[:, None], 0, jnp.abs(halfway.standardise(fit.loc))).max(0)
    drifting = ~done & ~((growth < _DRIFT) & (travel < 10 * _DRIFT))
    floor = jnp.asarray(model.spaces[h].mask("bounded"), dtype)[:, None]
    rounding = jnp.finfo(dtype).eps * (jnp.abs(fit.loc) + floor)
    resolution = (lanes.diagonal(fit.root) / rounding).min(0)
    params = cast(target.constrain(start)[0], jnp.float64)
    lost = jnp.zeros_like(value)
    if size <= FEW_PARAMETERS:
        fit, lost = spanning(target, fit, log_mass, Seen(history[:size], *history[-3:-1]))
    elif modes is not None:
        # The other modes are taken to have the shape of the highest.
        masses = log_mass + modes.depth[None]
        heights = masses - first.log_volume - size * math.log(2 * math.pi) / 2
        fit, lost = spanning(target, fit, log_mass, Seen(modes.u[:, None], heights, masses))
    return Warm(fit, start, params, value, quality, drifting, resolution, lost)


@kernel
def laplace(
    model: BaseModel,
    summaries: Any,
    keys: Array,
    net: Array,
    power: Array,
    ticks: Array,
    *,
    h: int,
    dtype: str,
) -> Modes:
    """A start for many parameters or an improper prior, from climbs on opposite sides of it."""
    target = Target(model, summaries, h, jnp.dtype(dtype))
    prior = prior_fit(model.spaces[h], keys.shape[1], target.dtype)

    def density(u: Array) -> Array:
        return log_posterior(*target(u), power.astype(dtype))

    u, _, log_weights = population(target, prior, shifted(net, keys, jnp.array(2**31)))
    best, other = best_point(u, log_weights), u[:, 0]
    starts = jnp.stack([best, 2 * prior.loc - best, other, 2 * prior.loc - other])
    peaks = jax.lax.map(lambda start: climb(density, start, prior.root, ticks), starts)
    places = jnp.swapaxes(peaks.u, 0, 1)
    mode = best_point(places, peaks.value)
    slopes, hessian = jax.lax.map(
        lambda axis: jax.jvp(lambda u: value_and_gradient(density, u)[1], (mode,), (axis,)),
        unit_vectors(mode),
    )
    # The Cholesky factor of the reversed precision gives a lower-triangular root of its inverse.
    inverse, root = (
        lanes.transposed(part[::-1, ::-1]) for part in lanes.cholesky(-hessian[::-1, ::-1])
    )
    newton = mode + lanes.matvec(root, lanes.matvec(lanes.transposed(root), slopes[0]))
    before, after = jax.lax.map(density, jnp.stack([mode, newton]))
    fit = Fit(jnp.where(after > before, newton, mode), root, inverse, prior.skew)
    fit = lanes.where(jnp.isfinite(fit.log_volume), fit, prior._replace(loc=mode))
    return Modes(fit, places, jnp.where(peaks.converged, peaks.value - before, -jnp.inf))
