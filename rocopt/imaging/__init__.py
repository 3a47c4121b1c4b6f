"""From a sequence of rotating frames to maps, candidates and contrast curves."""

from rocopt.imaging.candidates import Candidate
from rocopt.imaging.contrast import ContrastCurve, contrast_curve
from rocopt.imaging.field import Field
from rocopt.imaging.injection import Injections, inject
from rocopt.imaging.maps import Search, search
from rocopt.imaging.noise import StationaryNoise
from rocopt.imaging.observation import Observation, load

__all__ = [
    "Candidate",
    "ContrastCurve",
    "Field",
    "Injections",
    "Observation",
    "Search",
    "StationaryNoise",
    "contrast_curve",
    "inject",
    "load",
    "search",
]
