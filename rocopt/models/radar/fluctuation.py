"""How a target's amplitude fluctuates, and what that does to the likelihood ratio.

Throughout, r is the matched filter's output in units of the noise's sd, and g is the mean SNR
there. A steady echo of amplitude α and known phase has the log likelihood ratio 2αr − α².
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import i0e, logsumexp
from jax.typing import ArrayLike
from numpyro.distributions import constraints

from rocopt.compute.axes import Scalar

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)


def smooth_sqrt(square: Array) -> Array:
    """A square root whose derivatives stay finite at 0."""
    return jnp.sqrt(square + float(jnp.finfo(square.dtype).tiny) ** 0.35)


def log_i0(x: Array) -> Array:
    """log I₀(x), for x ≥ 0, where I₀ is the modified Bessel function of order 0."""
    return x + jnp.log(i0e(x))


def complex_normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Circular Gaussian values with E|w|² = 1."""
    return jax.lax.complex(*jax.random.normal(key, (2, *shape)) * math.sqrt(0.5))


class Amplitude(dist.Distribution):
    """The distribution of a target's amplitude, scaled to a mean square of 1 (Swerling, 1960).

    Args:
        law: "fixed" for a steady target, "rayleigh" for Swerling 1 and 2, "rician" for those with a
            steady part added, or "dominant" for Swerling 3 and 4, whose power is gamma with shape
            2.
        steady: The share of the power that is in the steady part.
    """

    support = constraints.positive
    pytree_data_fields = ("steady",)
    pytree_aux_fields = ("law",)

    def __init__(self, law: str, steady: float = 0.0) -> None:
        self.law, self.steady = law, np.float64(steady)
        super().__init__()

    @property
    def _diffuse(self) -> float:
        """The fluctuating power d, in the density's factor exp(−(amplitude − √steady)² / d)."""
        return 0.5 if self.law == "dominant" else 1 - self.steady

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        parts = jax.random.normal(key, (4 if self.law == "dominant" else 2, *sample_shape))
        parts = (parts * jnp.sqrt(self._diffuse / 2)).at[0].add(jnp.sqrt(self.steady))
        return jnp.sqrt((parts**2).sum(0))

    def log_prob(self, value: ArrayLike) -> Array:
        if self.law == "dominant":
            return math.log(8) + 3 * jnp.log(value) - 2 * value**2
        mean, diffuse = jnp.sqrt(self.steady), self._diffuse
        bessel = i0e(2 * value * mean / diffuse) if self.law == "rician" else 1.0
        return jnp.log(2 * value * bessel / diffuse) - (value - mean) ** 2 / diffuse

    def normal_part(self, g: Array) -> tuple[Array, Array]:
        """The mean and the variance of the normal factor in the density of α = √g · amplitude."""
        return jnp.sqrt(g * self.steady), g * self._diffuse / 2

    def posterior(self, g: Array, r: Array, precision: Scalar) -> tuple[Array, Array]:
        """The approximate mode and sd of α's posterior, after a normal observation r of α.

        This is Laplace's approximation to α^order times a normal density. `precision` is the
        inverse of the observation's variance.
        """
        mean, variance = self.normal_part(g)
        posterior_precision = precision + 1 / variance
        centre = (precision * r + mean / variance) / posterior_precision
        order = 3 if self.law == "dominant" else 1
        mode = (centre + jnp.sqrt(centre**2 + 4 * order / posterior_precision)) / 2
        return mode, jax.lax.rsqrt(posterior_precision + order / mode**2)

    def log_envelope_ratio(self, g: Array, square: Array) -> Array:
        """The log likelihood ratio at `square` = |r|², with amplitude and phase integrated out."""
        diffuse = g * self._diffuse
        excess = square * (diffuse / (1 + diffuse))
        if self.law == "dominant":
            return excess + jnp.log1p(excess) - 2 * jnp.log1p(diffuse)
        value = excess - jnp.log1p(diffuse)
        if self.law == "rayleigh":
            return value
        steady = g * self.steady
        value -= steady / (1 + diffuse)
        return value + log_i0(smooth_sqrt(square) * (2 * jnp.sqrt(steady) / (1 + diffuse)))

    def log_coherent_ratio(self, g: Array, r: Array) -> Array:
        """The log likelihood ratio at a known phase, where r is the in-phase output.

        The amplitude is integrated out by Gauss–Legendre quadrature about its posterior mode.
        """
        mode, sd = jax.lax.stop_gradient(self.posterior(g, r, 2.0))
        low = jnp.maximum(mode - 8 * sd, 0)
        half_width = (mode + 15 * sd - low) / 2
        nodes, weights = (x.reshape(-1, *[1] * low.ndim) for x in (_NODES, _WEIGHTS))
        alpha = low + half_width * (1 + nodes)
        log_integrand = alpha * (2 * r - alpha) + self.log_prob(alpha / jnp.sqrt(g))
        return logsumexp(log_integrand + np.log(weights), 0) + jnp.log(half_width / jnp.sqrt(g))
