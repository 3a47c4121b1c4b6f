"""What is tested: the model interface, and the models that come with rocopt."""

from rocopt.models.base import BaseModel
from rocopt.models.composite import Composite, Hypothesis
from rocopt.models.exoplanet.model import Exoplanet, spot_profiles
from rocopt.models.gaussian_mean import GaussianMean
from rocopt.models.model import Model
from rocopt.models.priors import Phase
from rocopt.models.radar import Radar, chirp, tone

__all__ = [
    "BaseModel",
    "Composite",
    "Exoplanet",
    "GaussianMean",
    "Hypothesis",
    "Model",
    "Phase",
    "Radar",
    "chirp",
    "spot_profiles",
    "tone",
]
