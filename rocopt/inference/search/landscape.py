"""A batch's posteriors as functions that the host can evaluate at any points it likes.

The search is led from the host, so that each dataset gets the work that it needs and no more. This
is its only kernel that holds the model, which keeps it quick to compile.

A point `y` is `u`, except on an axis that the likelihood shows to be periodic, such as a phase with
a uniform prior. That axis is bent into a circle, so that no mode is cut in two.
"""

import math
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit

from rocopt.compute.axes import Indices, PerRow, Scalar
from rocopt.compute.kernels import kernel, precise, to_host
from rocopt.compute.lanes import repeated
from rocopt.compute.platform import current_device, on_cpu
from rocopt.inference.engines.interface import Problem
from rocopt.inference.target import Target
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries
from rocopt.models.space import Space, survey

HostPoints = Annotated[np.ndarray, "size points"]
AxisMask = Annotated[np.ndarray, "size, bool"]

#: A tile is points of one dataset that are evaluated side by side. One call takes several.
_TILE, _TILES = 64, 128
#: At this u, a parameter is within 1e-5 of the end of its interval.
_END = 12.0


class Values(NamedTuple):
    """At some points: u, the prior's log density in y, and the log likelihood."""

    u: HostPoints
    log_prior: PerRow
    log_likelihood: PerRow

    def log_posterior(self, power: float) -> PerRow:
        return self.log_prior + power * self.log_likelihood


class Landscape:
    """The posteriors of a problem's active lanes.

    Attributes:
        turned: For each axis and lane, whether an interval has been bent into a circle.
        prior_draws: Fixed draws of u from the prior.
    """

    def __init__(self, problem: Problem) -> None:
        self.space, self.h, self.power = problem.space, problem.h, problem.power
        with precise():
            self._batch = jax.device_put((problem.model, problem.summaries), current_device())
        self.prior_draws = survey(self.space).T
        self.prior_sd = np.sqrt(np.diag(self.space.covariance))
        self.turned = np.zeros((self.space.size, problem.width), bool)
        self.turned = self._periodic(np.flatnonzero(problem.active))

    def circular(self, lane: int) -> AxisMask:
        """The axes of y that are angles."""
        return self.space.mask("circular") | self.turned[:, lane]

    def from_u(self, lane: int, u: HostPoints) -> tuple[HostPoints, PerRow]:
        """y at u, and the log Jacobian of that map."""
        y, turned = u.copy(), self.turned[:, lane]
        share = expit(u[turned])
        y[turned] = math.pi * (2 * share - 1)
        return y, np.log(2 * math.pi * share * expit(-u[turned])).sum(0)

    def at(self, lane: int, y: HostPoints) -> Values:
        """One dataset at the points y."""
        count = y.shape[1]
        if count % _TILE:
            return self.at_each(np.full(count, lane), y)
        return self._tiled(np.full(count // _TILE, lane), y)

    def at_each(self, lanes: Indices, y: HostPoints) -> Values:
        """Each point in a lane of its own. The `lanes` must not fall."""
        counts = np.bincount(lanes)
        tiles = -(-counts // _TILE)
        padding = tiles * _TILE - counts
        slots = np.arange(len(lanes)) + (padding.cumsum() - padding)[lanes]
        padded = np.zeros((len(y), tiles.sum() * _TILE))
        padded[:, slots] = y
        found = self._tiled(np.repeat(np.arange(len(counts)), tiles), padded)
        return Values(*(x.take(slots, -1) for x in found))

    def _tiled(self, lanes: Indices, y: HostPoints) -> Values:
        y, results = y.reshape(len(y), -1, _TILE), []
        for first in range(0, len(lanes), _TILES):
            count = min(len(lanes) - first, _TILES)
            chosen, points = np.zeros(_TILES, int), np.empty((len(y), _TILES, _TILE))
            chosen[:count], points[:, :count] = lanes[first:][:count], y[:, first:][:, :count]
            found = _evaluate(*self._batch, self.turned, chosen, points, count, h=self.h)
            results.append(to_host(found)[:, :count].reshape(len(y) + 2, -1))
        rows = results[0] if len(results) == 1 else np.hstack(results)
        return Values(rows[:-2], rows[-2], rows[-1])

    def _periodic(self, lanes: Indices) -> Annotated[np.ndarray, "size lanes, bool"]:
        """Where the prior is uniform on an interval, and the likelihood's two ends meet."""
        turned, along = self.turned.copy(), np.array([-_END, _END, -0.7, 0.4])
        for axis in _intervals(self.space) if len(lanes) else ():
            u = np.repeat(self.prior_draws[:, :2], len(along), 1)
            u[axis] = np.tile(along, 2)
            found = self.at_each(np.repeat(lanes, u.shape[1]), np.tile(u, len(lanes)))
            prior, value = (x.reshape(len(lanes), 2, -1) for x in found[1:])
            flat = np.ptp(prior - np.log(expit(along) * expit(-along)), axis=2) < 1e-3
            meet = np.abs(value[..., 0] - value[..., 1]) < 0.02 * np.ptp(value, axis=2)
            turned[axis, lanes] = (flat & meet).all(1)
        return turned


def _intervals(space: Space) -> list[int]:
    """The axes of u that are the logit of a place in an interval."""
    enclosed = np.flatnonzero(space.mask("enclosed") & ~space.mask("circular"))
    return [axis for axis in enclosed.tolist() if axis not in space.squeezed]


@kernel
def _evaluate(
    model: BaseModel,
    summaries: Summaries,
    turned: Annotated[Array, "size lanes"],
    lanes: Annotated[Array, "tiles"],
    y: Annotated[Array, "size tiles points"],
    count: Scalar,
    *,
    h: int,
) -> Annotated[Array, "size+2 tiles points"]:
    """The rows of `Values` in the first `count` tiles."""

    def of_tile(lane: Array, y: Array) -> Array:
        own = repeated(jax.tree.map(lambda x: x[..., lane], summaries), y.shape[1])
        axes, log_jacobian = list(y), jnp.zeros(y.shape[1])
        for axis in _intervals(model.spaces[h]):
            turns = y[axis] / (2 * math.pi) + 0.5
            share = jnp.clip(turns - jnp.floor(turns), 1e-15, 1 - 1e-15)
            below, above = jnp.log(share), jnp.log(1 - share)
            axes[axis] = jnp.where(turned[axis, lane], below - above, y[axis])
            log_jacobian -= jnp.where(turned[axis, lane], math.log(2 * math.pi) + below + above, 0)
        u = jax.lax.optimization_barrier(jnp.stack(axes))
        log_prior, log_likelihood = Target(model, own, h, jnp.float64)(u)
        return jnp.concatenate([u, jnp.stack([log_prior + log_jacobian, log_likelihood])])

    if not on_cpu():
        return jax.vmap(of_tile, (0, 1), 1)(lanes, y)
    # One tile at a time stays in cache, and the idle ones cost nothing.
    rows = jnp.zeros((len(y) + 2, *y.shape[1:]))
    return jax.lax.fori_loop(
        0, count, lambda i, rows: rows.at[:, i].set(of_tile(lanes[i], y[:, i])), rows
    )
