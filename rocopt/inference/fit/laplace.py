"""The Laplace approximation (Tierney and Kadane, 1986), as a start for the warm-up."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from rocopt.compute import lanes
from rocopt.compute.axes import Keys, PerLane, PerPoint, Points, Scalar, Vectors
from rocopt.compute.kernels import kernel
from rocopt.inference.fit.population import draw_population, relative_log_weights
from rocopt.inference.fit.pseudo_target import Fit, prior_fit
from rocopt.inference.fit.sobol import SobolSet, digitally_shifted
from rocopt.inference.maxima.lbfgs import best_point, climb
from rocopt.inference.target import Target, log_posterior, unit_vectors, value_and_gradient
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries


class Modes(NamedTuple):
    """The normal fit at the highest mode found; every mode; and its log height over the highest."""

    fit: Fit
    u: Points
    relative_height: PerPoint


@kernel
def laplace(
    model: BaseModel,
    summaries: Summaries,
    keys: Keys,
    sobol_set: SobolSet,
    power: Scalar,
    ticks: Scalar,
    *,
    h: int,
    dtype: str,
) -> Modes:
    """The modes of prior · likelihood^power that four climbs reach.

    They start from the best of some points of the prior, from an arbitrary one, and from the mirror
    images of both in the prior's mean.
    """
    target = Target(model, summaries, h, jnp.dtype(dtype))
    prior = prior_fit(model.spaces[h], keys.shape[1], target.dtype)

    def density(u: Vectors) -> PerLane:
        return log_posterior(*target(u), jnp.asarray(power, dtype))

    tried, _ = draw_population(target, prior, digitally_shifted(sobol_set, keys, jnp.array(2**31)))
    best, arbitrary = best_point(tried.u, relative_log_weights(tried.log_mass)), tried.u[:, 0]
    starts = jnp.stack([best, 2 * prior.loc - best, arbitrary, 2 * prior.loc - arbitrary])
    peaks = jax.lax.map(lambda start: climb(density, start, prior.root, ticks), starts)
    modes = jnp.swapaxes(peaks.u, 0, 1)
    mode = best_point(modes, peaks.value)
    gradients, hessian = jax.lax.map(
        lambda axis: jax.jvp(lambda u: value_and_gradient(density, u)[1], (mode,), (axis,)),
        unit_vectors(mode),
    )
    # The Cholesky factor of the reversed precision gives a lower-triangular root of its inverse.
    inverse, root = (
        lanes.transposed(part[::-1, ::-1]) for part in lanes.cholesky(-hessian[::-1, ::-1])
    )
    newton_step = lanes.matvec(root, lanes.matvec(lanes.transposed(root), gradients[0]))
    before, after = jax.lax.map(density, jnp.stack([mode, mode + newton_step]))
    fit = Fit(jnp.where(after > before, mode + newton_step, mode), root, inverse, prior.skew)
    fit = lanes.where(jnp.isfinite(fit.log_volume), fit, prior._replace(loc=mode))
    return Modes(fit, modes, jnp.where(peaks.converged, peaks.value - before, -jnp.inf))
