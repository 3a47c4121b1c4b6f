"""Z(b) = ∫ likelihood^b · prior, for many powers b from one set of importance samples.

Z(1) is a hypothesis's evidence. The Bayes factor is Z₀(1) / Z₁(1), and FBF(b) is that times
Z₁(b) / Z₀(b) (O'Hagan, 1995).

This is multiple importance sampling with the balance heuristic (Veach and Guibas, 1995): each
sample is weighted by the density of the whole mixture. The mixture holds the fitted pseudo-target,
copies of it moved and widened to where likelihood^b · prior should lie, and a fit to the prior as
its defensive part (Hesterberg, 1995). Each of several independently scrambled Sobol sets gives an
estimate, and their spread gives the standard error.
"""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from rocopt.compute import lanes
from rocopt.compute.axes import Keys, PerLane, PerPoint, Points, Vectors
from rocopt.compute.kernels import kernel
from rocopt.compute.namespaces import AnyArray, Namespace
from rocopt.inference.fit.pseudo_target import FEW_PARAMETERS, Fit, JohnsonSU, prior_fit
from rocopt.inference.fit.sobol import SobolSet, SobolSets, digitally_shifted
from rocopt.inference.maxima.lbfgs import best_point
from rocopt.inference.target import Target, log_posterior
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries
from rocopt.models.priors import wrapped

REPLICATES = 8
MIN_EVALUATIONS = 16 * REPLICATES

PerPower = Annotated[AnyArray, "datasets powers"]


class Evidence(NamedTuple):
    """Independent estimates for each dataset.

    Attributes:
        log_z: log Z(b) at each wanted power, and last at the power that was fitted, usually 1.
        mean_log_likelihood: The posterior mean of the log likelihood.
    """

    log_z: Annotated[AnyArray, "datasets replicates powers+1"]
    mean_log_likelihood: Annotated[AnyArray, "datasets replicates"]

    def scaled(self, powers: Sequence[float], xp: Namespace = np) -> tuple[PerPower, PerPower]:
        """log(Z(1) / Z(b)) / (1 − b) at each power b, and its standard error by the delta method.

        Z(0) is taken to be exactly 1. At b = 1 the result is its limit, the posterior mean of the
        log likelihood.
        """
        b = np.array(powers, float)
        log_z = xp.where(np.append(b == 0, False), 0, self.log_z.astype(float))
        top = log_z.max(1, keepdims=True)
        ratios = xp.exp(log_z - top)
        mean = ratios.mean(1, keepdims=True)
        ratios, log_mean = ratios / mean, (top + xp.log(mean))[:, 0]
        span = np.where(b == 1, 1, 1 - b)
        value = (log_mean[:, -1:] - log_mean[:, :-1]) / span
        influence = (ratios[..., -1:] - ratios[..., :-1]) / span
        if (b == 1).any():
            shares, means = ratios[..., -1], xp.nan_to_num(self.mean_log_likelihood)
            average = (shares * means).mean(1, keepdims=True)
            value = xp.where(b == 1, average, value)
            influence = xp.where(b == 1, (shares * (means - average))[..., None], influence)
        return value, influence.std(1, ddof=1) / math.sqrt(ratios.shape[1])

    @staticmethod
    def of_samples(
        log_ratio: Annotated[np.ndarray, "replicates points"],
        log_likelihood: Annotated[np.ndarray, "replicates points"],
        powers: Sequence[float],
    ) -> "Evidence":
        """One dataset's, on the host. `log_ratio` is the log of the prior over the proposal."""
        log_z = np.empty((len(log_ratio), len(powers)))
        for column, b in enumerate(powers):
            terms = log_ratio + b * log_likelihood if b else log_ratio
            top = np.maximum(terms.max(1), -1e300)
            weights = np.exp(terms - top[:, None])
            log_z[:, column] = top + np.log(weights.mean(1))
        totals = np.where(weights > 0, weights * log_likelihood, 0).sum(1)
        return Evidence(log_z, totals / weights.sum(1))

    def averaged(self, other: "Evidence", share: Annotated[np.ndarray, "datasets"]) -> "Evidence":
        """These estimates, with a `share` of the weight given to `other`'s."""
        theirs = other.log_z + np.log(share)[:, None, None]
        log_z = np.logaddexp(self.log_z + np.log1p(-share)[:, None, None], theirs)
        gap = other.mean_log_likelihood - self.mean_log_likelihood
        return Evidence(log_z, self.mean_log_likelihood + np.exp(theirs - log_z)[..., -1] * gap)


class Samples(NamedTuple):
    """Importance samples.

    Attributes:
        u: The unconstrained points, of shape (replicates, size, points, lanes).
        log_likelihood: At each of them, of shape (replicates, points, lanes).
        log_weight: Their log posterior weights, up to a constant, in the same shape.
        best: The likeliest of them, of shape (size, lanes), if that is known.
    """

    u: Annotated[AnyArray, "replicates size points lanes"]
    log_likelihood: Annotated[AnyArray, "replicates points lanes"]
    log_weight: Annotated[AnyArray, "replicates points lanes"]
    best: Vectors | None = None


def _ladder(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The power that each copy of the fit aims at, and the blocks of points that each part gets.

    The prior's fit is the last part. With more parameters, neighbours must be closer to overlap.
    """
    if size <= FEW_PARAMETERS:
        return np.array([1, 0.4, 0.12, 0.03]), np.array([4, 1, 1, 1, 1])
    powers = [1, 0.5, 2, 0.72, 0.35, 0.25, 0.17, 0.11, 0.07, 0.04]
    return np.array(powers), np.array([4, 2, 1, 1, 1, 1, 1, 1, 1, 1, 2])


class _Mixture:
    """The proposal in each lane. `shift`, `width` and `skew` are (size, copies, lanes)."""

    def __init__(self, model: BaseModel, h: int, fit: Fit) -> None:
        space, self.fit = model.spaces[h], fit
        powers, self.blocks = _ladder(space.size)
        prior = prior_fit(space, len(fit.loc[0]), fit.loc.dtype)
        # An angle's turn is centred on the fit, and an improper axis has no place of its own.
        has_place = (space.mask("proper") & ~space.mask("circular"))[:, None]
        posterior_sd = jnp.sqrt((fit.root**2).sum(1))
        stretch = jnp.where(space.mask("proper")[:, None], 1, 20 * posterior_sd)
        self.prior = prior._replace(
            loc=jnp.where(has_place, prior.loc, fit.loc),
            root=prior.root * stretch[:, None],
            inverse=prior.inverse / stretch,
        )

        # Temper each axis of z as if the prior and the likelihood were normal along it. The
        # posterior's precision is 1 there, and the likelihood has what the prior does not.
        precision_root = lanes.matvec(space.precision[..., None].astype(fit.loc.dtype), fit.root)
        prior_precision = jnp.clip((precision_root * fit.root).sum(0), 0, 1)[:, None]
        prior_gradient = (precision_root * (self.prior.loc - fit.loc)[:, None]).sum(0)[:, None]
        b = jnp.asarray(powers, fit.loc.dtype)[:, None]
        variance = 1 / (prior_precision + b * (1 - prior_precision))
        self.shift = ((1 - b) * prior_gradient * variance).astype(jnp.float32)
        self.width = jnp.sqrt(variance).astype(jnp.float32)
        self.skew = fit.skew[:, None] * (b == 1)

    def draw(self, v: Points) -> Points:
        """u at the quantiles v. Consecutive blocks of them go to each part in turn."""
        counts = self.blocks * (v.shape[1] // self.blocks.sum())
        near, far = jnp.split(v, [counts[:-1].sum()], 1)
        copy_of_block = np.repeat(np.arange(len(self.blocks) - 1), self.blocks[:-1])
        near = near.reshape(len(v), len(copy_of_block), -1, v.shape[2])
        # The barrier keeps these small gathers out of the loop over the points.
        skew, shift, width = jax.lax.optimization_barrier(
            [x[:, copy_of_block, None] for x in (self.skew, self.shift, self.width)]
        )
        z = (shift + width * JohnsonSU(skew).quantile(near)[0]).reshape(len(v), -1, v.shape[2])
        far = JohnsonSU(self.prior.skew[:, None]).quantile(far)[0]
        return jnp.concatenate([self.fit.place(z), self.prior.place(far)], 1)

    def log_density(self, u: Points) -> PerPoint:
        # Each barrier has a value that several terms use computed only once.
        z = jax.lax.optimization_barrier(self.fit.standardise(u))

        def of_copy(settings: list[Array]) -> PerPoint:
            skew, shift, width = settings
            density = JohnsonSU(skew).log_density((z - shift) * (1 / width))
            return density - lanes.unrolled_sum(jnp.log(width))

        copies = [jnp.moveaxis(x, 1, 0)[:, :, None] for x in (self.skew, self.shift, self.width)]
        of_prior = JohnsonSU(self.prior.skew[:, None]).log_density(self.prior.standardise(u))
        of_prior += (self.fit.log_volume - self.prior.log_volume).astype(z.dtype)
        densities = jax.lax.optimization_barrier(
            jnp.concatenate([jax.lax.map(of_copy, copies), of_prior[None]])
        )
        # A logsumexp written out: XLA's reductions over a short first axis are many times slower.
        top = functools.reduce(jnp.maximum, densities)
        shares = (self.blocks / self.blocks.sum()).tolist()
        mixed = sum(
            share * jnp.exp(part - top) for share, part in zip(shares, densities, strict=True)
        )
        return top + jnp.log(mixed) - self.fit.log_volume


@kernel
def proposal_log_density(model: BaseModel, fit: Fit, u: Vectors, *, h: int) -> PerLane:
    """The density that `importance_sample` draws from, at one point in each lane."""
    gaps = (u - fit.loc).astype(fit.loc.dtype)
    u = fit.loc + jnp.where(model.spaces[h].mask("circular")[:, None], wrapped(gaps), gaps)
    return _Mixture(model, h, fit).log_density(u[:, None])[0]


@kernel
def importance_sample(
    model: BaseModel,
    summaries: Summaries,
    fit: Fit,
    keys: Keys,
    sobol_sets: SobolSets,
    powers: Array,
    *,
    h: int,
) -> tuple[Evidence, Samples]:
    """One round of estimates at each of `powers`. `fit` is for the last of them."""
    target, mixture = Target(model, summaries, h, fit.loc.dtype), _Mixture(model, h, fit)
    powers = powers.astype(target.dtype)

    def replicate(job: tuple[SobolSet, Array]) -> tuple[Array, ...]:
        sobol_set, number = job
        # The barrier stops the likelihood and the mixture's density from each drawing u again.
        u = jax.lax.optimization_barrier(mixture.draw(digitally_shifted(sobol_set, keys, number)))
        log_prior, log_likelihood = target.at_points(u, fit.loc)
        log_ratio = log_prior - mixture.log_density(u) - math.log(len(log_prior))
        log_ratio = jnp.where(log_ratio < jnp.inf, log_ratio, -jnp.inf)

        def at_power(b: Array) -> Array:
            """At 0 this is the prior's whole mass, even where the likelihood has none."""
            terms = jnp.where(b == 0, log_ratio, log_posterior(log_ratio, log_likelihood, b))
            return logsumexp(terms, 0)

        log_z = jax.lax.map(at_power, powers)
        log_weight = log_posterior(log_ratio, log_likelihood)
        weights = jnp.exp(log_weight - log_z[-1])
        mean = jnp.where(weights > 0, weights * log_likelihood, 0).sum(0) / weights.sum(0)
        return log_z, mean, u, log_likelihood, log_weight

    log_z, mean, u, log_likelihood, log_weight = jax.lax.map(
        replicate, (sobol_sets, jnp.arange(len(sobol_sets)))
    )
    best = best_point(jax.vmap(best_point, out_axes=1)(u, log_likelihood), log_likelihood.max(1))
    return lanes.lanes_first(Evidence(log_z, mean)), Samples(u, log_likelihood, log_weight, best)
