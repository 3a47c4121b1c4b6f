"""A normal prior that is cut so far out in its tail that NumPyro's arithmetic underflows."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import log_ndtr
from jax.typing import ArrayLike
from numpyro.distributions import constraints, truncated

_TRUNCATED = (
    truncated.LeftTruncatedDistribution,
    truncated.RightTruncatedDistribution,
    truncated.TwoSidedTruncatedDistribution,
)
#: Past this many standard deviations, NumPyro's draws lose their digits.
_FAR, _NEWTON_STEPS = 6.0, 6


def with_exact_tail(site: dist.Distribution) -> dist.Distribution:
    """The same distribution, as a `FarTail` if it is a normal one that constants cut far out."""
    if isinstance(site, dist.ExpandedDistribution):
        base = with_exact_tail(site.base_dist)
        return site if base is site.base_dist else base.expand(site.batch_shape)
    if not (isinstance(site, _TRUNCATED) and isinstance(site.base_dist, dist.Normal)):
        return site
    ends = getattr(site, "low", -np.inf), getattr(site, "high", np.inf)
    parts = site.base_dist.loc, site.base_dist.scale, *ends
    if any(isinstance(part, jax.core.Tracer) for part in parts):
        return site
    loc, scale, low, high = np.broadcast_arrays(*(np.asarray(part, float) for part in parts))
    if not (np.maximum(low - loc, loc - high) > _FAR * scale).all():
        return site
    return FarTail(loc, scale, low, high, site.support)


class FarTail(dist.Distribution):
    """A normal distribution between `low` and `high`, which lie far to one side of its mean."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}  # type: ignore[misc]
    pytree_data_fields = ("loc", "scale", "low", "high", "_support")

    def __init__(
        self,
        loc: np.ndarray,
        scale: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
        support: constraints.Constraint,
    ) -> None:
        self.loc, self.scale, self.low, self.high, self._support = loc, scale, low, high, support
        super().__init__(batch_shape=loc.shape)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:  # type: ignore[override]
        return self._support

    def _tail(self) -> tuple[Array, Array, Array]:
        """The nearer end in sds, the log probability past it, and the share of that within."""
        ends = jnp.abs(jnp.stack([self.low, self.high]) - self.loc) / self.scale
        log_past = log_ndtr(-ends.min(0))
        return ends.min(0), log_past, -jnp.expm1(log_ndtr(-ends.max(0)) - log_past)

    def log_prob(self, value: ArrayLike) -> Array:
        _, log_past, within = self._tail()
        return dist.Normal(self.loc, self.scale).log_prob(value) - log_past - jnp.log(within)

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        """By Newton's method on the log of the tail's probability, which is nearly straight."""
        assert key is not None
        z, log_past, within = self._tail()
        wanted = log_past + jnp.log1p(-within * jax.random.uniform(key, self.shape(sample_shape)))
        for _ in range(_NEWTON_STEPS):
            log_tail = log_ndtr(-z)
            z += (log_tail - wanted) * jnp.exp(log_tail + z**2 / 2 + math.log(2 * math.pi) / 2)
        return self.loc + jnp.sign(self.low - self.loc) * self.scale * z
