"""The models that a study file can name. A [model] table's keys are the function's arguments."""

import math
from collections.abc import Callable
from typing import Any

import numpyro.distributions as dist

from rocopt.models import BaseModel, Exoplanet, GaussianMean, Model, spot_profiles

#: The signal in each channel of an `Exoplanet` study that gives none.
EXOPLANET_SIGNAL = 0.3


def exoplanet(
    profiles: Any = None,
    frames: int | None = None,
    channels: int | None = None,
    pixels: int | None = None,
    prior: Any = None,
    dof: float | None = None,
    scale: Any = 1.0,
    kappa: float = 1.0,
) -> Exoplanet:
    """The imaging model. Whatever is left out is as in the default study."""
    shape = {"frames": frames, "channels": channels, "pixels": pixels}
    given = {key: size for key, size in shape.items() if size is not None}
    if profiles is not None and given:
        raise ValueError(f"profiles has its own shape, so leave out {' and '.join(given)}.")
    profiles = spot_profiles(**given) if profiles is None else profiles
    prior = dist.LogNormal(math.log(300.0), 3.5) if prior is None else prior
    return Exoplanet(profiles, prior, dof, scale, kappa)


MODELS: dict[str, Callable[..., BaseModel]] = {
    "Exoplanet": exoplanet,
    "GaussianMean": GaussianMean,
    "Model": Model,
    "NumPyro": Model.from_numpyro,
}
