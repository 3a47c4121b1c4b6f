"""Noticing that the warm-up closed in on one mode after seeing others, and spanning them all."""

import math
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute import lanes
from rocopt.compute.axes import Mask, PerLane, PerRow, Records
from rocopt.inference.fit.pseudo_target import Fit, JohnsonSU, refit
from rocopt.inference.target import Target
from rocopt.models.priors import wrapped

#: A point is out of the fit's reach where the posterior's density is 1,000 times the fit's.
_OUT_OF_REACH = math.log(1000.0)
#: The least share of the posterior for which the fit is widened, and which a chain must visit.
_SHARE_TO_SPAN, _SHARE_TO_VISIT = 0.01, 0.1


class VisitedPoints(NamedTuple):
    """Points of the warm-up, their log posterior, and the log of the mass that each stood for."""

    u: Annotated[Array, "size ... lanes"]
    log_posterior: Annotated[Array, "... lanes"]
    log_mass: Annotated[Array, "... lanes"]


def widened_to_span(
    target: Target, fit: Fit, log_mass: PerLane, visited: VisitedPoints
) -> tuple[Fit, PerLane]:
    """The fit, widened in lanes where mass lies out of its reach; and the share of that mass.

    `log_mass` is the posterior's integral as `fit` estimates it. The axes of `visited` are the
    warm-up's rounds, a few heavy points from each, and the lanes.
    """
    size, width = fit.loc.shape
    offsets = visited.u.reshape(size, -1, width) - fit.loc[:, None]
    u = fit.loc[:, None] + jnp.where(target.circular[:, None, None], wrapped(offsets), offsets)
    log_fit = JohnsonSU(fit.skew[:, None]).log_density(fit.standardise(u)) - fit.log_volume
    log_weight = visited.log_posterior - log_fit.reshape(visited.log_mass.shape)
    out_of_reach = log_weight > log_mass + _OUT_OF_REACH
    masses = jnp.where(out_of_reach, jnp.exp(jnp.minimum(visited.log_mass - log_mass, 30)), 0)
    most = masses.sum(1).max(0)  # each round is an estimate of its own
    share = jnp.where(most > _SHARE_TO_SPAN, most / (1 + most), 0)

    def widened() -> Fit:
        # Even a light mode gets a fair part of the fit, so that chains cross over often.
        far_part = jnp.clip(share, 0.2, 0.8)
        # Two points on each axis have the old fit's mean and covariance.
        steps = math.sqrt(size) * fit.root
        points = jnp.concatenate([fit.loc[:, None] + steps, fit.loc[:, None] - steps, u], 1)
        near_weights = jnp.broadcast_to((1 - far_part) / (2 * size), (2 * size, width))
        far_weights = far_part * (masses / masses.sum((0, 1))).reshape(-1, width)
        weights = jnp.concatenate([near_weights, far_weights])
        wide = refit(target, fit, points, weights, random=False)._replace(skew=0 * fit.skew)
        return lanes.where(share > 0, wide, fit)

    return jax.lax.cond((share > 0).any(), widened, lambda: fit), share


def stayed_in_one_mode(fit: Fit, lost_share: PerRow, records: Records) -> Mask:
    """Which chains never crossed a fit that was widened to span modes of comparable mass."""
    stayed = lost_share > _SHARE_TO_VISIT
    if stayed.any():
        u, inverse = np.asarray(records)[:, :-1, stayed], np.asarray(fit.inverse)[..., stayed]
        ranges = np.ptp(np.einsum("ijl,njl->nil", inverse, u), axis=0)  # in the fit's own units
        stayed[stayed] = ranges.min(0) < 1
    return stayed
