"""The mean of Gaussian samples, for which every statistic has a closed form."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from scipy.special import ndtr, ndtri

from rocopt.base.arguments import positive, whole_number
from rocopt.models.model import Model


class GaussianMean(Model):
    """`samples` values from N(η, noise_sd²). H0 is η = 0, and H1 is η ~ N(0, prior_sd²).

    The methods whose names start with `exact_` take datasets of shape (..., samples).
    """

    static = ("samples",)

    def __init__(self, samples: int = 1, prior_sd: float = 1.0, noise_sd: float = 1.0) -> None:
        self.samples = whole_number("samples", samples, 1, 10_000_000)
        self.prior_sd = np.float64(positive("prior_sd", prior_sd))
        self.noise_sd = np.float64(positive("noise_sd", noise_sd))
        self._set_parameters(dist.Normal(0.0, self.prior_sd), 0.0)

    def log_likelihood(self, x: Any, eta: Any) -> Array:
        return jnp.sum(jax.scipy.stats.norm.logpdf(x, eta, self.noise_sd))

    def simulate(self, key: Array, eta: Any) -> Array:
        return eta + self.noise_sd * jax.random.normal(key, (self.samples,))

    def check_data(self, x: Any) -> None:
        shapes = [(self.samples,), ()] if self.samples == 1 else [(self.samples,)]
        if getattr(x, "shape", None) not in shapes or x.dtype.kind == "c":
            raise ValueError(
                f"A dataset must hold samples={self.samples} real values in a flat array; "
                f"got shape {jax.tree.map(lambda a: a.shape, x)}."
            )

    def summarise(self, xs: Array) -> Array:
        return xs.reshape(len(xs), -1).mean(1)

    def log_densities(self, h: int, summaries: Array, params: Array) -> Array:
        return -self.samples / 2 * ((summaries - params) / self.noise_sd) ** 2

    def _standardised(self, x: Any) -> tuple[np.ndarray, float]:
        """The z-score of the mean, and the prior's variance on that scale."""
        unit = self.noise_sd / np.sqrt(self.samples)
        return np.atleast_1d(x).mean(-1) / unit, float(self.prior_sd / unit) ** 2

    def exact_log_fbf01(self, x: Any, b: float) -> np.ndarray:
        """log FBF(b), for b ≥ 0."""
        z, g = self._standardised(x)
        return np.log((1 + g) / (1 + b * g)) / 2 + z**2 / 2 * (b * b / (1 / g + b) - g / (1 + g))

    def exact_log_bf01(self, x: Any) -> np.ndarray:
        """log BF."""
        return self.exact_log_fbf01(x, 0.0)

    def exact_log_glrt01(self, x: Any) -> np.ndarray:
        """log GLRT."""
        return -(self._standardised(x)[0] ** 2) / 2

    def exact_plr(self, x: Any, zeta: float) -> np.ndarray:
        """PLR(ζ)."""
        z, g = self._standardised(x)
        reach = np.sqrt(np.maximum(z**2 + 2 * np.log(zeta), 0))
        offset, sd = z / (1 + g), np.sqrt(g / (1 + g))
        return ndtr((offset + reach) / sd) - ndtr((offset - reach) / sd)

    def exact_pd(self, signal: Any, pfa: Any) -> np.ndarray:
        """The PD of the two-sided test on the mean, which the BF and the GLRT both are."""
        shift = np.asarray(signal) * np.sqrt(self.samples) / self.noise_sd
        edge = ndtri(np.asarray(pfa) / 2)
        return ndtr(edge + shift) + ndtr(edge - shift)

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
