"""A skewed, heavy-tailed stand-in for a posterior, with a closed-form density and quantiles.

A point is u = loc + root · z, where the axes of z are independent Johnson S_U variables of mean 0
and a variance just over 1: z is affine in sinh(c·g + skew), for a standard normal g. The slice
sampler moves through its quantiles, and the warm-up and the evidence draw from it. z needs only
float32.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # its `stats`, which is slow to import, loads on first use
from jax import Array

from rocopt.compute import lanes, streams
from rocopt.compute.kernels import cast
from rocopt.compute.old_xla import series
from rocopt.inference.target import Target
from rocopt.models.priors import wrapped
from rocopt.models.space import Space

_MAX_SKEW = 1.5


class Fit(NamedTuple):
    """A pseudo-target in each lane. `inverse` is that of the lower-triangular `root`."""

    loc: Array
    root: Array
    inverse: Array
    skew: Array

    def place(self, z: Array) -> Array:
        """u at z, of shape (size, ..., lanes)."""
        return across(self.loc, z) + lanes.matvec(self.root, z.astype(self.loc.dtype))

    def standardise(self, u: Array) -> Array:
        """z at u."""
        return lanes.matvec(self.inverse, u - across(self.loc, u)).astype(jnp.float32)

    @property
    def log_volume(self) -> Array:
        return lanes.total(jnp.log(lanes.diagonal(self.root)))


def across(per_axis: Array, points: Array) -> Array:
    """A (size, lanes) array, shaped to broadcast against (size, ..., lanes) points."""
    return jnp.expand_dims(per_axis, range(1, points.ndim - 1))


def prior_fit(space: Space, width: int, dtype: jnp.dtype) -> Fit:
    """The fit with the prior's mean and covariance, in each of `width` lanes."""
    root, inverse = lanes.cholesky(space.covariance[..., None])
    parts = space.mean, root[..., 0], inverse[..., 0]
    loc, root, inverse = lanes.repeated(cast(parts, dtype), width)
    return Fit(loc, root, inverse, jnp.zeros(loc.shape, jnp.float32))


class Shape:
    """The distribution of z, for skews of shape (size, ..., lanes)."""

    def __init__(self, skew: Array) -> None:
        self.skew, self.c = skew, _tail_weight(len(skew))
        omega = math.exp(self.c**2)
        self.mean = math.sqrt(omega) * jnp.sinh(skew)
        # Heavy tails take variance from the core, and the widening gives the core its width back.
        self.unit = (1 + self.c**2 / 4) * jax.lax.rsqrt(
            (omega - 1) * (omega * jnp.cosh(2 * skew) + 1) / 2
        )
        self.constant = -lanes.total(jnp.log(self.unit * self.c * math.sqrt(2 * math.pi)))

    def quantile(self, v: Array) -> tuple[Array, Array]:
        """z at the probabilities (1 + v)/2, and its log density."""
        g = lanes.apart(normal_quantile(v))
        rise = lanes.apart(jnp.exp(self.c * g + self.skew))
        sinh = (rise - 1 / rise) / 2
        return (sinh - self.mean) * self.unit, self._log_density(g, sinh)

    def cube(self, z: Array) -> Array:
        """The inverse of `quantile`, kept strictly inside (−1, 1)."""
        v = jax.lax.erf(self._normal(z * (1 / self.unit) + self.mean) / math.sqrt(2))
        return jnp.clip(v, 2.0**-22 - 1, 1 - 2.0**-22)

    def log_density(self, z: Array) -> Array:
        sinh = z * (1 / self.unit) + self.mean
        return self._log_density(self._normal(sinh), sinh)

    def _normal(self, sinh: Array) -> Array:
        asinh = jnp.copysign(jnp.log(jnp.abs(sinh) + jnp.sqrt(1 + sinh * sinh)), sinh)
        return (asinh - self.skew) / self.c

    def _log_density(self, g: Array, sinh: Array) -> Array:
        squares = 1 + sinh * sinh
        if len(g) <= 4:  # one logarithm will do, since it overflows only where there is no density
            return self.constant - (lanes.total(g * g) + jnp.log(math.prod(squares))) / 2
        return self.constant - lanes.total(g * g + jnp.log(squares)) / 2


@functools.cache
def _quantile_over_v() -> np.polynomial.Polynomial:
    def exact(depth: np.ndarray) -> np.ndarray:
        v = np.sqrt(-np.expm1(2 - depth**2))
        return math.sqrt(2) * scipy.special.erfinv(v) / v

    fit = np.polynomial.Chebyshev.interpolate(exact, 12, np.sqrt([2, 18]))
    return fit.convert(fit.domain, np.polynomial.Polynomial)


def normal_quantile(v: Array) -> Array:
    """√2 erfinv(v) to float32's precision, by one polynomial: a third of the cost of XLA's."""
    ratio, depth = _quantile_over_v(), jnp.sqrt(2 - jnp.log((1 - v) * (1 + v)))
    offset, scale = map(float, ratio.mapparms())
    return v * series(offset + scale * depth, ratio.coef.real.tolist())


def _tail_weight(size: int) -> float:
    """Tails as heavy as can be while the divergence from a normal stays small at any size."""
    return 0.8 * size**-0.25


@functools.cache
def sobol(size: int, sets: int, points: int) -> np.ndarray:
    """Independently scrambled Sobol sets, as uint32 of shape (sets, size, points)."""
    rng = np.random.default_rng(0)
    nets = [scipy.stats.qmc.Sobol(size, bits=32, rng=rng).random(points).T for _ in range(sets)]
    return np.ldexp(nets, 32).astype(np.uint32)


def shifted(net: Array, keys: Array, block: Array) -> Array:
    """A Sobol set with a random digital shift in each lane, as v of shape (size, points, lanes)."""
    shift = jax.lax.optimization_barrier(streams.bits(keys, block, (len(net), 1)))
    return 2 * streams.unit(net[..., None] ^ shift) - 1


def refit(target: Target, fit: Fit, u: Array, weights: Array, random: bool = True) -> Fit:
    """The fit with the moments of points u, whose (points, lanes) weights sum to 1.

    Moments of `random` points are shrunk by their noise.
    """
    size, weights = len(u), weights.astype(fit.loc.dtype)
    offsets = jnp.where(weights > 0, u - fit.loc[:, None], 0)
    shift = (weights * offsets).sum(1)
    if target.circular.any():
        turn = jnp.arctan2((weights * jnp.sin(offsets)).sum(1), (weights * jnp.cos(offsets)).sum(1))
        shift = jnp.where(target.circular[:, None], turn, shift)
    offsets -= shift[:, None]
    if target.circular.any():
        offsets = jnp.where(target.circular[:, None, None], wrapped(offsets), offsets)

    z, noise = lanes.matvec(fit.inverse, offsets), random * (weights * weights).sum(0)
    covariance, eye = lanes.gram(z * weights, z), lanes.identity(size, z.dtype)
    variance = lanes.diagonal(covariance) + noise**2  # one heavy point must not collapse the fit
    correlations = (covariance**2 * (1 - eye) / (variance[:, None] * variance)).sum((0, 1))
    kept = _signal_share(correlations, size * (size - 1) * noise, size)
    root, inverse = lanes.cholesky(kept * covariance * (1 - eye) + variance * eye)

    skewness = (weights * lanes.matvec(inverse, z) ** 3).sum(1)
    skewness *= _signal_share(lanes.total(skewness**2), 6 * size * noise, size)
    skew = jnp.clip(skewness / (3 * _tail_weight(size)), -_MAX_SKEW, _MAX_SKEW)
    return Fit(
        fit.loc + shift,
        lanes.matvec(fit.root, root),
        lanes.matvec(inverse, fit.inverse),
        skew.astype(jnp.float32),
    )


def _signal_share(observed: Array, expected: Array, size: int) -> Array | float:
    """James–Stein shrinkage of many noisy moments. Few are left as they are."""
    return 1.0 if size <= 4 else jnp.maximum(1 - expected / (observed + 1e-30), 0)
