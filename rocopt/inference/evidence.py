"""m(b) = ∫ likelihood^b · prior, for many b from one set of importance samples.

The samples come from a mixture, with balance weights: the fitted pseudo-target, copies of it moved
and widened to where likelihood^b · prior should lie, and the prior's own fit. Each of several
independent Sobol scrambles gives an estimate, and their spread gives the standard error.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from rocopt.compute import lanes
from rocopt.compute.kernels import kernel
from rocopt.inference.fit.pseudo_target import Fit, Shape, prior_fit, shifted
from rocopt.inference.maxima.lbfgs import best_point
from rocopt.inference.target import Target, log_posterior
from rocopt.models import BaseModel

SCRAMBLES = 8
MIN_EVALUATIONS = 16 * SCRAMBLES


class Evidence(NamedTuple):
    """For each dataset and scramble: log m(b) at every b and then at 1, and E_post[log L]."""

    log_m: np.ndarray
    mean_log_likelihood: np.ndarray

    def scaled(self, powers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log(m(1) / m(b)) / (1 − b) and its standard error, taking m(0) = 1.

        At b = 1 it is the limit, E_post[log L].
        """
        log_m = self.log_m.astype(float)
        log_m[..., :-1][..., powers == 0] = 0
        top = log_m.max(1, keepdims=True)
        ratios = np.exp(log_m - top)
        mean = ratios.mean(1, keepdims=True)
        ratios, pooled = ratios / mean, (top + np.log(mean))[:, 0]
        span = np.where(powers == 1, 1, 1 - powers)
        value = (pooled[:, -1:] - pooled[:, :-1]) / span
        influence = (ratios[..., -1:] - ratios[..., :-1]) / span
        share, each = ratios[..., -1], np.nan_to_num(self.mean_log_likelihood)
        average = (share * each).mean(1, keepdims=True)
        value[:, powers == 1] = average
        influence[..., powers == 1] = (share * (each - average))[..., None]
        return value, influence.std(1, ddof=1) / math.sqrt(ratios.shape[1])

    def averaged(self, other: "Evidence", share: float) -> "Evidence":
        """These estimates, with a `share` of the weight given to `other`'s."""
        theirs = other.log_m + math.log(share)
        log_m = np.logaddexp(self.log_m + math.log1p(-share), theirs)
        gap = other.mean_log_likelihood - self.mean_log_likelihood
        return Evidence(log_m, self.mean_log_likelihood + np.exp(theirs - log_m)[..., -1] * gap)


class Samples(NamedTuple):
    """The points, as (scrambles, ..., points, lanes), and the likeliest of them."""

    u: Array
    log_likelihood: Array
    log_weight: Array
    best: Array


def point_evidence(value: np.ndarray, powers: np.ndarray) -> tuple[Evidence, Samples]:
    """For a hypothesis without parameters, whose log likelihood in each lane is `value`."""
    each, one = np.repeat(value[:, None], SCRAMBLES, 1), value[None, None]
    samples = Samples(np.zeros((1, 0, 1, len(value))), one, np.zeros_like(one), None)  # type: ignore[arg-type]
    return Evidence(each[..., None] * powers, each), samples


def _ladder(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The b that each widened copy aims at, and how many blocks of points each part gets.

    The prior's fit is the last part. With more parameters, neighbours must be closer to overlap.
    """
    if size <= 4:
        return np.array([1, 0.4, 0.12, 0.03]), np.array([4, 1, 1, 1, 1])
    steps = [1, 0.5, 2, 0.72, 0.35, 0.25, 0.17, 0.11, 0.07, 0.04]
    return np.array(steps), np.array([4, 2, 1, 1, 1, 1, 1, 1, 1, 1, 2])


class _Mixture:
    def __init__(self, model: BaseModel, h: int, fit: Fit) -> None:
        space, self.fit = model.spaces[h], fit
        steps, self.blocks = _ladder(space.size)
        prior = prior_fit(space, len(fit.loc[0]), fit.loc.dtype)
        # An angle's turn is centred on the fit, and an improper axis has no place of its own.
        placed = (space.mask("proper") & ~space.mask("circular"))[:, None]
        spread = jnp.sqrt((fit.root**2).sum(1))
        stretch = jnp.where(space.mask("proper")[:, None], 1, 20 * spread)
        self.prior = prior._replace(
            loc=jnp.where(placed, prior.loc, fit.loc),
            root=prior.root * stretch[:, None],
            inverse=prior.inverse / stretch,
        )

        # Temper each axis of z as if the prior and the likelihood were normal along it.
        pull = lanes.matvec(space.precision[..., None].astype(fit.loc.dtype), fit.root)
        from_prior = jnp.clip((pull * fit.root).sum(0), 0, 1)[:, None]
        offset = (pull * (self.prior.loc - fit.loc)[:, None]).sum(0)[:, None]
        b = jnp.asarray(steps, fit.loc.dtype)[:, None]
        variance = 1 / (from_prior + b * (1 - from_prior))
        self.shift = ((1 - b) * offset * variance).astype(jnp.float32)
        self.width = jnp.sqrt(variance).astype(jnp.float32)
        self.skew = fit.skew[:, None] * (b == 1)

    def draw(self, v: Array) -> Array:
        """Consecutive blocks of the Sobol set go to each part in turn."""
        counts = self.blocks * (v.shape[1] // self.blocks.sum())
        near, far = jnp.split(v, [counts[:-1].sum()], 1)
        owner = np.repeat(np.arange(len(self.blocks) - 1), self.blocks[:-1])
        near = near.reshape(len(v), len(owner), -1, v.shape[2])
        skew, shift, width = jax.lax.optimization_barrier(
            [x[:, owner, None] for x in (self.skew, self.shift, self.width)]
        )
        z = (shift + width * Shape(skew).quantile(near)[0]).reshape(len(v), -1, v.shape[2])
        far = Shape(self.prior.skew[:, None]).quantile(far)[0]
        return jnp.concatenate([self.fit.place(z), self.prior.place(far)], 1)

    def log_density(self, u: Array) -> Array:
        z = jax.lax.optimization_barrier(self.fit.standardise(u))

        def near(part: list[Array]) -> Array:
            skew, shift, width = part
            density = Shape(skew).log_density((z - shift) * (1 / width))
            return density - lanes.total(jnp.log(width))

        parts = [jnp.moveaxis(x, 1, 0)[:, :, None] for x in (self.skew, self.shift, self.width)]
        far = Shape(self.prior.skew[:, None]).log_density(self.prior.standardise(u))
        far += (self.fit.log_volume - self.prior.log_volume).astype(z.dtype)
        densities = jax.lax.optimization_barrier(
            jnp.concatenate([jax.lax.map(near, parts), far[None]])
        )
        # A logsumexp written out: XLA's reductions over a short first axis are many times slower.
        top = functools.reduce(jnp.maximum, densities)
        shares = (self.blocks / self.blocks.sum()).tolist()
        mixed = sum(
            share * jnp.exp(part - top) for share, part in zip(shares, densities, strict=True)
        )
        return top + jnp.log(mixed) - self.fit.log_volume


@kernel
def integrate(
    model: BaseModel, summaries: Any, fit: Fit, keys: Array, nets: Array, powers: Array, *, h: int
) -> tuple[Evidence, Samples]:
    """m(b) at each of `powers`, from the Sobol sets `nets`. `fit` is for the last of them."""
    target, mixture = Target(model, summaries, h, fit.loc.dtype), _Mixture(model, h, fit)
    powers = powers.astype(target.dtype)

    def scramble(job: tuple[Array, Array]) -> tuple[Array, ...]:
        u = jax.lax.optimization_barrier(mixture.draw(shifted(job[0], keys, job[1])))
        log_prior, log_likelihood = target.at_points(u, fit.loc)
        log_ratio = log_prior - mixture.log_density(u) - math.log(len(log_prior))
        log_ratio = jnp.where(log_ratio < jnp.inf, log_ratio, -jnp.inf)
        log_m = jax.lax.map(
            lambda b: logsumexp(log_posterior(log_ratio, log_likelihood, b), 0), powers
        )
        log_weight = log_posterior(log_ratio, log_likelihood)
        weights = jnp.exp(log_weight - log_m[-1])
        mean = jnp.where(weights > 0, weights * log_likelihood, 0).sum(0) / weights.sum(0)
        return log_m, mean, u, log_likelihood, log_weight

    log_m, mean, u, log_likelihood, log_weight = jax.lax.map(
        scramble, (nets, jnp.arange(len(nets)))
    )
    best = best_point(jax.vmap(best_point, out_axes=1)(u, log_likelihood), log_likelihood.max(1))
    return lanes.lanes_first(Evidence(log_m, mean)), Samples(u, log_likelihood, log_weight, best)  # type: ignore[arg-type]
