"""The model of the default study. The paper gives neither its prior nor its profiles."""

import math

import numpyro.distributions as dist
from numpy.typing import ArrayLike

from rocopt.models.exoplanet.model import Exoplanet, spot_profiles

#: The true intensity in each channel.
DEFAULT_SIGNAL = 0.3


def default_model(
    profiles: ArrayLike | None = None,
    prior: dist.Distribution | None = None,
    dof: float | None = None,
    scale: ArrayLike = 1.0,
    kappa: float = 1.0,
) -> Exoplanet:
    """The default study's `Exoplanet`, with any of that class's arguments replaced.

    As in the paper, the prior is centred on 1,000 times the true signal.
    """
    profiles = spot_profiles() if profiles is None else profiles
    prior = dist.LogNormal(math.log(300.0), 3.5) if prior is None else prior
    return Exoplanet(profiles, prior, dof, scale, kappa)
