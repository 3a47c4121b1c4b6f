"""Noticing that the warm-up closed in on one mode after seeing others, and spanning them all."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute import lanes
from rocopt.inference.fit.pseudo_target import Fit, Shape, refit
from rocopt.inference.target import Target
from rocopt.models.priors import wrapped

_OUT_OF_REACH = math.log(1000.0)
_LEAST_SHARE = 0.01
_SURE_SHARE = 0.1


class Seen(NamedTuple):
    """Heavy points of the warm-up: u, the log posterior, and the log of the mass each stood for."""

    u: Array
    log_posterior: Array
    log_mass: Array


def spanning(target: Target, fit: Fit, log_mass: Array, seen: Seen) -> tuple[Fit, Array]:
    """The fit, widened in lanes where mass lies out of its reach, and the share of that mass.

    `log_mass` is the posterior's integral as `fit` estimates it. `seen` has the rounds, then a few
    points from each, then the lanes.
    """
    size, width = fit.loc.shape
    offsets = seen.u.reshape(size, -1, width) - fit.loc[:, None]
    u = fit.loc[:, None] + jnp.where(target.circular[:, None, None], wrapped(offsets), offsets)
    log_fit = Shape(fit.skew[:, None]).log_density(fit.standardise(u)) - fit.log_volume
    far = seen.log_posterior - log_fit.reshape(seen.log_mass.shape) > log_mass + _OUT_OF_REACH
    masses = jnp.where(far, jnp.exp(jnp.minimum(seen.log_mass - log_mass, 30)), 0)
    most = masses.sum(1).max(0)
    share = jnp.where(most > _LEAST_SHARE, most / (1 + most), 0)

    def widened() -> Fit:
        # Even a light mode gets a fair part of the fit, so that chains cross over often.
        part, near = jnp.clip(share, 0.2, 0.8), math.sqrt(size) * fit.root
        points = jnp.concatenate([fit.loc[:, None] + near, fit.loc[:, None] - near, u], 1)
        own = jnp.broadcast_to((1 - part) / (2 * size), (2 * size, width))
        others = part * (masses / masses.sum((0, 1))).reshape(-1, width)
        wide = refit(target, fit, points, jnp.concatenate([own, others]), random=False)._replace(
            skew=0 * fit.skew
        )
        return lanes.where(share > 0, wide, fit)

    return jax.lax.cond((share > 0).any(), widened, lambda: fit), share


def stayed_in_one_mode(fit: Fit, share: np.ndarray, records: Array) -> np.ndarray:
    """Which chains covered too little of a fit that spans modes of comparable mass."""
    stayed = share > _SURE_SHARE
    if stayed.any():
        u, inverse = np.asarray(records)[:, :-1, stayed], np.asarray(fit.inverse)[..., stayed]
        stayed[stayed] = np.ptp(np.einsum("ijl,njl->nil", inverse, u), axis=0).min(0) < 1
    return stayed
