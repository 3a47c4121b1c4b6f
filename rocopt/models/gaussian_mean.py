"""The mean of Gaussian samples, for which every statistic has a closed form."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from rocopt.base.arguments import positive, whole_number
from rocopt.compute.axes import PerLane
from rocopt.models.axes import Dataset, DatasetShapes, Params
from rocopt.models.model import Model


class GaussianMean(Model):
    """`samples` values from N(η, noise_sd²). H0 is η = 0, and H1 is η ~ N(0, prior_sd²).

    The methods whose names start with `exact_` take datasets of shape (..., samples).

    Args:
        samples: The number of independent values in a dataset.
        prior_sd: The standard deviation of η under H1.
        noise_sd: The known standard deviation of each value about η.
    """

    static = ("samples",)

    def __init__(self, samples: int = 1, prior_sd: float = 1.0, noise_sd: float = 1.0) -> None:
        self.samples = whole_number("samples", samples, 1, 10_000_000)
        self.prior_sd = np.float64(positive("prior_sd", prior_sd))
        self.noise_sd = np.float64(positive("noise_sd", noise_sd))
        self._set_parameters(dist.Normal(0.0, self.prior_sd), 0.0)

    def log_likelihood(self, x: Dataset, eta: Params) -> Array:
        return jnp.sum(jax.scipy.stats.norm.logpdf(x, eta, self.noise_sd))

    def simulate(self, key: Array, eta: Params) -> Array:
        return eta + self.noise_sd * jax.random.normal(key, (self.samples,))

    def check_data(self, x: DatasetShapes) -> None:
        shapes = [(self.samples,), ()] if self.samples == 1 else [(self.samples,)]
        if getattr(x, "shape", None) not in shapes or x.dtype.kind == "c":
            raise ValueError(
                f"A dataset must hold samples={self.samples} real values in a flat array; "
                f"got shape {jax.tree.map(lambda a: a.shape, x)}."
            )

    def summarise(self, xs: Array) -> PerLane:
        return xs.reshape(len(xs), -1).mean(1)

    def log_densities(self, h: int, summaries: PerLane, params: PerLane) -> PerLane:
        return -self.samples / 2 * ((summaries - params) / self.noise_sd) ** 2

    def _standardised(self, x: ArrayLike) -> tuple[np.ndarray, float]:
        """The z-score of the mean, and the prior's variance on that scale."""
        standard_error = self.noise_sd / np.sqrt(self.samples)
        z = np.atleast_1d(x).mean(-1) / standard_error
        return z, float(self.prior_sd / standard_error) ** 2

    def exact_log_fbf01(self, x: ArrayLike, b: float) -> np.ndarray:
        """The log fractional Bayes factor of H0 to H1 for each dataset, at the fraction b ≥ 0."""
        z, g = self._standardised(x)
        return np.log((1 + g) / (1 + b * g)) / 2 + z**2 / 2 * (b * b / (1 / g + b) - g / (1 + g))

    def exact_log_bf01(self, x: ArrayLike) -> np.ndarray:
        """The log Bayes factor of H0 to H1 for each dataset."""
        return self.exact_log_fbf01(x, 0.0)

    def exact_log_glrt01(self, x: ArrayLike) -> np.ndarray:
        """The log generalised likelihood ratio of H0 to H1 for each dataset."""
        return -(self._standardised(x)[0] ** 2) / 2

    def exact_plr(self, x: ArrayLike, zeta: float) -> np.ndarray:
        """PLR(ζ) for each dataset: the posterior probability that LR ≤ `zeta`."""
        z, g = self._standardised(x)
        half_width = np.sqrt(np.maximum(z**2 + 2 * np.log(zeta), 0))
        offset, sd = z / (1 + g), np.sqrt(g / (1 + g))
        return ndtr((offset + half_width) / sd) - ndtr((offset - half_width) / sd)

    def exact_pd(self, signal: ArrayLike, pfa: ArrayLike) -> np.ndarray:
        """The PD of the two-sided test on the mean, which the BF and the GLRT both are.

        Args:
            signal: The true value of η.
            pfa: The probability of a false alarm. It broadcasts against `signal`.
        """
        shift = np.asarray(signal) * np.sqrt(self.samples) / self.noise_sd
        lower_threshold = ndtri(np.asarray(pfa) / 2)
        return ndtr(lower_threshold + shift) + ndtr(lower_threshold - shift)

    def closed_forms(
        self, pfa: np.ndarray | float, signal: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        if not signal:  # the forms are for a fixed mean, not for one drawn from the prior
            return {}
        (mean,) = signal.values()
        shift = abs(mean) * np.sqrt(self.samples) / self.noise_sd
        return {"known mean": ndtr(shift + ndtri(pfa)), "two-sided": self.exact_pd(mean, pfa)}

    def __repr__(self) -> str:
        return (
            f"GaussianMean(samples={self.samples}, prior_sd={self.prior_sd:g}, "
            f"noise_sd={self.noise_sd:g})"
        )
