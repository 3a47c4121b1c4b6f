"""A skewed, heavy-tailed stand-in for a posterior, with a closed-form density and quantiles.

A point is u = loc + root · z. The axes of z are independent Johnson S_U variables (Johnson, 1949)
of mean 0 and a variance just over 1: each is affine in sinh(c·g + skew), for a standard normal g.
The slice sampler moves through its quantiles, and the warm-up and the evidence draw from it.

A quantile is given as v in (−1, 1), which stands for the probability (1 + v) / 2. Both v and z need
only float32.
"""

import functools
import math
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.typing import DTypeLike

from rocopt.compute import lanes
from rocopt.compute.axes import Matrices, PerLane, PerPoint, Points, Vectors
from rocopt.compute.kernels import cast
from rocopt.compute.old_xla import series
from rocopt.inference.target import Target
from rocopt.models.priors import wrapped
from rocopt.models.space import Space

#: Up to this many parameters, a posterior can be reached from the prior by sampling alone, and its
#: moments can be estimated without shrinkage. Many settings change here.
FEW_PARAMETERS = 4
_MAX_SKEW = 1.5

#: One point in each lane, or several.
Coordinates = Annotated[Array, "size ... lanes"]


class Fit(NamedTuple):
    """A pseudo-target in each lane. `root` is lower triangular, and `inverse` is its inverse."""

    loc: Vectors
    root: Matrices
    inverse: Matrices
    skew: Vectors

    def place(self, z: Coordinates) -> Coordinates:
        """u at z."""
        offsets = lanes.matvec(self.root, z.astype(self.loc.dtype))
        return _broadcast_over_points(self.loc, z) + offsets

    def standardise(self, u: Coordinates) -> Coordinates:
        """z at u."""
        offsets = u - _broadcast_over_points(self.loc, u)
        return lanes.matvec(self.inverse, offsets).astype(jnp.float32)

    @property
    def log_volume(self) -> PerLane:
        """log det(root): the log Jacobian from z to u."""
        return lanes.unrolled_sum(jnp.log(lanes.diagonal(self.root)))


def _broadcast_over_points(vectors: Vectors, points: Coordinates) -> Coordinates:
    return jnp.expand_dims(vectors, range(1, points.ndim - 1))


def prior_fit(space: Space, width: int, dtype: DTypeLike) -> Fit:
    """The fit with the prior's mean and covariance, in each of `width` lanes."""
    root, inverse = lanes.cholesky(space.covariance[..., None])
    parts = space.mean, root[..., 0], inverse[..., 0]
    loc, root, inverse = lanes.repeated(cast(parts, dtype), width)
    return Fit(loc, root, inverse, jnp.zeros(loc.shape, jnp.float32))


class JohnsonSU:
    """The distribution of z. Log densities are summed over its first axis."""

    def __init__(self, skew: Coordinates) -> None:
        self.skew, self.c = skew, _tail_weight(len(skew))
        omega = math.exp(self.c**2)
        self.mean = math.sqrt(omega) * jnp.sinh(skew)
        variance = (omega - 1) * (omega * jnp.cosh(2 * skew) + 1) / 2
        # Heavy tails take variance from the core, and the first factor gives the core it back.
        self.unit = (1 + self.c**2 / 4) * jax.lax.rsqrt(variance)
        self.constant = -lanes.unrolled_sum(jnp.log(self.unit * self.c * math.sqrt(2 * math.pi)))

    def quantile(self, v: Coordinates) -> tuple[Coordinates, Array]:
        """z at the quantiles v, and its log density."""
        # Both results use g and the exponential. The barriers have each computed only once.
        g = lanes.fusion_barrier(normal_quantile(v))
        exponential = lanes.fusion_barrier(jnp.exp(self.c * g + self.skew))
        sinh = (exponential - 1 / exponential) / 2
        return (sinh - self.mean) * self.unit, self._log_density(g, sinh)

    def cube(self, z: Coordinates) -> Coordinates:
        """v at z, kept strictly inside (−1, 1): the inverse of `quantile`."""
        v = jax.lax.erf(self._normal(z * (1 / self.unit) + self.mean) / math.sqrt(2))
        return jnp.clip(v, 2.0**-22 - 1, 1 - 2.0**-22)

    def log_density(self, z: Coordinates) -> Array:
        sinh = z * (1 / self.unit) + self.mean
        return self._log_density(self._normal(sinh), sinh)

    def _normal(self, sinh: Coordinates) -> Coordinates:
        """g, from sinh(c·g + skew)."""
        asinh = jnp.copysign(jnp.log(jnp.abs(sinh) + jnp.sqrt(1 + sinh * sinh)), sinh)
        return (asinh - self.skew) / self.c

    def _log_density(self, g: Coordinates, sinh: Coordinates) -> Array:
        cosh_squared = 1 + sinh * sinh
        if len(g) <= FEW_PARAMETERS:
            # One logarithm will do, since the product overflows only where there is no density.
            log_product = jnp.log(math.prod(cosh_squared))
            return self.constant - (lanes.unrolled_sum(g * g) + log_product) / 2
        return self.constant - lanes.unrolled_sum(g * g + jnp.log(cosh_squared)) / 2


@functools.cache
def _quantile_polynomial() -> np.polynomial.Polynomial:
    """√2 erfinv(v) / v, as a polynomial in t = √(2 − log(1 − v²))."""

    def exact(t: np.ndarray) -> np.ndarray:
        v = np.sqrt(-np.expm1(2 - t**2))
        return math.sqrt(2) * scipy.special.erfinv(v) / v

    fit = np.polynomial.Chebyshev.interpolate(exact, 12, np.sqrt([2, 18]))
    return fit.convert(fit.domain, np.polynomial.Polynomial)


def normal_quantile(v: Array) -> Array:
    """√2 erfinv(v) to float32's precision, by one polynomial: a third of the cost of XLA's."""
    polynomial, t = _quantile_polynomial(), jnp.sqrt(2 - jnp.log((1 - v) * (1 + v)))
    offset, scale = map(float, polynomial.mapparms())
    return v * series(offset + scale * t, polynomial.coef.real.tolist())


def _tail_weight(size: int) -> float:
    """c. The tails are as heavy as they can be while the divergence from a normal stays small."""
    return 0.8 * size**-0.25


def refit(target: Target, fit: Fit, u: Points, weights: PerPoint, random: bool = True) -> Fit:
    """The fit with the mean, covariance and skewness of the points u, whose weights sum to 1.

    The moments are taken in the old fit's coordinates, where they are of order 1. Those of `random`
    points are shrunk by their sampling noise. An angle has its circular mean.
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

    z = lanes.matvec(fit.inverse, offsets)
    noise = random * (weights * weights).sum(0)  # 1 over the effective number of points
    covariance, eye = lanes.gram(z * weights, z), lanes.identity(size, z.dtype)
    variance = lanes.diagonal(covariance) + noise**2  # one heavy point must not collapse the fit
    squared_correlations = (covariance**2 * (1 - eye) / (variance[:, None] * variance)).sum((0, 1))
    kept = _shrinkage(squared_correlations, size * (size - 1) * noise, size)
    root, inverse = lanes.cholesky(kept * covariance * (1 - eye) + variance * eye)

    skewness = (weights * lanes.matvec(inverse, z) ** 3).sum(1)
    skewness *= _shrinkage(lanes.unrolled_sum(skewness**2), 6 * size * noise, size)
    skew = jnp.clip(skewness / (3 * _tail_weight(size)), -_MAX_SKEW, _MAX_SKEW)
    return Fit(
        fit.loc + shift,
        lanes.matvec(fit.root, root),
        lanes.matvec(inverse, fit.inverse),
        skew.astype(jnp.float32),
    )


def fit_to_draws(target: Target, fit: Fit, u: Points) -> Fit:
    """The fit to those draws that are not NaN, or the old `fit` where there is none."""
    present = jnp.isfinite(u[0])
    fresh = refit(target, fit, u, present / present.sum(0))
    return lanes.where(jnp.isfinite(fresh.log_volume), fresh, fit)


def _shrinkage(observed: PerLane, from_noise: PerLane, size: int) -> PerLane | float:
    """The James–Stein (1961) factor for many noisy moments, from their sum of squares."""
    return 1.0 if size <= FEW_PARAMETERS else jnp.maximum(1 - from_noise / (observed + 1e-30), 0)
