"""The masks and scales that NumPyro's handlers put on a site."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from rocopt.models.from_numpyro.function import Message, Run
from rocopt.models.priors import WRAPPERS


def is_scaled(site: Message) -> bool:
    """Whether a site's log density is multiplied by anything that is not known to be 1."""
    scale = site["scale"]
    if scale is None:
        return False
    return isinstance(scale, jax.core.Tracer) or bool(np.any(np.asarray(scale) != 1))


def masks_of(distribution: dist.Distribution) -> list[tuple[Array | bool, int]]:
    """The masks around a distribution, each with the number of event axes that it lacks."""
    masks = []
    while isinstance(distribution, WRAPPERS):
        if isinstance(distribution, dist.MaskedDistribution):
            # NumPyro has no public name for the mask.
            masks.append((distribution._mask, distribution.event_dim))
        distribution = distribution.base_dist
    return masks


def masked_out(run: Run, name: str) -> Annotated[Array, "*parameter, bool"]:
    """The entries of a latent site that have no term in the density."""
    site = run.sites[name]
    hidden = jnp.zeros(jnp.shape(site["value"]), bool)
    for mask, event_dim in masks_of(site["fn"]):
        hidden |= ~jnp.reshape(mask, jnp.shape(mask) + (1,) * event_dim)
    return run.in_step_order(name, hidden)
