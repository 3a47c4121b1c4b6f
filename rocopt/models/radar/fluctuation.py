"""How a target's amplitude fluctuates, and what that does to the likelihood ratio.

Throughout, r is the matched filter's output in units of the noise's sd, and g is the mean SNR
there. A steady echo of amplitude α and known phase has the log likelihood ratio 2αr − α².
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import i0e, logsumexp
from numpyro.distributions import constraints

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)


def root(square: Array) -> Array:
    """A square root whose derivatives stay finite at 0."""
    return jnp.sqrt(square + float(jnp.finfo(square.dtype).tiny) ** 0.35)


def log_i0(x: Array) -> Array:
    """The log of the modified Bessel function, for x ≥ 0."""
    return x + jnp.log(i0e(x))


class Amplitude(dist.Distribution):
    """An amplitude of mean square 1, with a share `steady` of its power in a constant part.

    `law` is "fixed", "rayleigh", "rician", or "dominant" for a power that is gamma with shape 2.
    """

    support = constraints.positive
    pytree_data_fields = ("steady",)
    pytree_aux_fields = ("law",)

    def __init__(self, law: str, steady: float = 0.0) -> None:
        self.law, self.steady = law, np.float64(steady)
        super().__init__()

    @property
    def _diffuse(self) -> Any:
        """d, where the density falls as exp(−(amplitude − √steady)² / d)."""
        return 0.5 if self.law == "dominant" else 1 - self.steady

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        parts = jax.random.normal(key, (4 if self.law == "dominant" else 2, *sample_shape))
        parts = (parts * jnp.sqrt(self._diffuse / 2)).at[0].add(jnp.sqrt(self.steady))
        return jnp.sqrt((parts**2).sum(0))

    def log_prob(self, value: Any) -> Array:
        if self.law == "dominant":
            return math.log(8) + 3 * jnp.log(value) - 2 * value**2
        mean, diffuse = jnp.sqrt(self.steady), self._diffuse
        bessel = i0e(2 * value * mean / diffuse) if self.law == "rician" else 1.0
        return jnp.log(2 * value * bessel / diffuse) - (value - mean) ** 2 / diffuse

    def normal_part(self, g: Array) -> tuple[Array, Array]:
        """The mean and the variance of the normal factor in the density of α = √g · amplitude."""
        return jnp.sqrt(g * self.steady), g * self._diffuse / 2

    def posterior(self, g: Array, r: Array, precision: Any) -> tuple[Array, Array]:
        """About the mode and the sd of α, after a normal observation r of that `precision`."""
        mean, variance = self.normal_part(g)
        total = precision + 1 / variance
        centre = (precision * r + mean / variance) / total
        order = 3 if self.law == "dominant" else 1
        mode = (centre + jnp.sqrt(centre**2 + 4 * order / total)) / 2
        return mode, jax.lax.rsqrt(total + order / mode**2)

    def log_envelope_ratio(self, g: Array, square: Array) -> Array:
        """The log likelihood ratio at |r|², with amplitude and phase integrated out."""
        diffuse = g * self._diffuse
        excess = square * (diffuse / (1 + diffuse))
        if self.law == "dominant":
            return excess + jnp.log1p(excess) - 2 * jnp.log1p(diffuse)
        value = excess - jnp.log1p(diffuse)
        if self.law == "rayleigh":
            return value
        steady = g * self.steady
        return (
            value
            - steady / (1 + diffuse)
            + log_i0(root(square) * (2 * jnp.sqrt(steady) / (1 + diffuse)))
        )

    def log_coherent_ratio(self, g: Array, r: Array) -> Array:
        """The same at the in-phase part r, with the amplitude integrated out by quadrature."""
        mode, sd = jax.lax.stop_gradient(self.posterior(g, r, 2.0))
        low = jnp.maximum(mode - 8 * sd, 0)
        half = (mode + 15 * sd - low) / 2
        nodes, weights = (x.reshape(-1, *[1] * low.ndim) for x in (_NODES, _WEIGHTS))
        alpha = low + half * (1 + nodes)
        values = alpha * (2 * r - alpha) + self.log_prob(alpha / jnp.sqrt(g))
        return logsumexp(values + np.log(weights), 0) + jnp.log(half / jnp.sqrt(g))
