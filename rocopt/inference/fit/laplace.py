"""The Laplace approximation (Tierney and Kadane, 1986), as a start for the warm-up."""

import jax
import jax.numpy as jnp

from rocopt.compute import lanes
from rocopt.compute.axes import Keys, PerLane, Scalar, Vectors
from rocopt.compute.kernels import kernel
from rocopt.inference.fit.population import draw_population, relative_log_weights
from rocopt.inference.fit.pseudo_target import Fit, prior_fit
from rocopt.inference.fit.sobol import SobolSet, digitally_shifted
from rocopt.inference.maxima.lbfgs import best_point, climb
from rocopt.inference.target import Target, log_posterior, unit_vectors, value_and_gradient
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries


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
) -> Fit:
    """The normal fit at the mode that a climb reaches, from the best of some prior points."""
    target = Target(model, summaries, h, jnp.dtype(dtype))
    prior = prior_fit(model.spaces[h], keys.shape[1], target.dtype)

    def density(u: Vectors) -> PerLane:
        return log_posterior(*target(u), jnp.asarray(power, dtype))

    tried = draw_population(target, prior, digitally_shifted(sobol_set, keys, jnp.array(2**31)))
    best = best_point(tried.u, relative_log_weights(tried.log_mass))
    mode = climb(density, best, prior.root, ticks).u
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
    return lanes.where(jnp.isfinite(fit.log_volume), fit, prior._replace(loc=mode))
