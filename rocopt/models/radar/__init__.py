"""A known waveform in complex Gaussian noise."""

from rocopt.models.radar.model import Radar
from rocopt.models.radar.settings import chirp, tone

__all__ = ["Radar", "chirp", "tone"]
