"""Models whose posteriors are hard to integrate, each with an exact answer in NumPy and SciPy.

Every function returns a `Case`, except `mixtures`, which draws the datasets of `gaussian_mixture`.
The models are written as a user would write them, and give rocopt no hints.
"""

from tests.inference.hard_models.cases import Case
from tests.inference.hard_models.edges import (
    cut_error,
    far_tail,
    sparse_dirichlet,
    t_test,
    vague_gamma,
)
from tests.inference.hard_models.modes import (
    gaussian_mixture,
    mixtures,
    outliers,
    spike_on_slab,
    swapped_labels,
    two_modes,
)
from tests.inference.hard_models.searches import spectral_line, transit
from tests.inference.hard_models.shapes import disc, rings
from tests.inference.hard_models.sinusoids import offset_sinusoid, regular_sinusoid, sinusoid

__all__ = [
    "Case",
    "cut_error",
    "disc",
    "far_tail",
    "gaussian_mixture",
    "mixtures",
    "offset_sinusoid",
    "outliers",
    "regular_sinusoid",
    "rings",
    "sinusoid",
    "sparse_dirichlet",
    "spectral_line",
    "spike_on_slab",
    "swapped_labels",
    "t_test",
    "transit",
    "two_modes",
    "vague_gamma",
]
