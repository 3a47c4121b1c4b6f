"""A mixture of multivariate Student t densities: the proposal that covers one dataset's peaks.

On an angle, each component is confined to the one turn around its centre. A draw that falls outside
has no weight.
"""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute import streams
from rocopt.compute.axes import Indices, PerRow, Scalar
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import materialised, matvec
from rocopt.compute.namespaces import AnyArray, Namespace
from rocopt.inference.fit.pseudo_target import normal_quantile
from rocopt.inference.search.background import Background
from rocopt.inference.search.landscape import AxisMask, HostPoints
from rocopt.inference.search.peaks import Roots

MOST_COMPONENTS = 256
#: The points that one kernel draws.
BLOCK = 4096
_MOST_UNROLLED = 8
#: Random words for each point: one for the component, three for the radius, and one for each axis.
Words = Annotated[np.ndarray, "size+4 points, uint32"]


def degrees_of_freedom(size: int) -> int:
    """4 or 5, whichever makes the density a whole power, which is far quicker to compute."""
    return 4 + size % 2


class Drawn(NamedTuple):
    """Points, the component of each, and the mixture's log density: +inf for no weight."""

    y: HostPoints
    owner: Indices
    log_density: PerRow


class Mixture:
    """Components of these `shares`. `root` is a root of each one's scale matrix.

    The first few are the `backgrounds`, which have densities of their own.
    """

    def __init__(
        self,
        loc: Annotated[np.ndarray, "components size"],
        root: Roots,
        shares: PerRow,
        circular: AxisMask,
        backgrounds: Sequence[Background],
    ) -> None:
        self.loc, self.root, self.circular, self.backgrounds = loc, root, circular, backgrounds
        self.shares, self.inverse = shares / shares.sum(), np.linalg.inv(root)
        size, dof = loc.shape[1], degrees_of_freedom(loc.shape[1])
        log_heights = np.log(self.shares) - np.linalg.slogdet(root)[1]
        self.heights = np.exp(log_heights - log_heights.max())
        self.heights[: len(backgrounds)] = 0
        self.log_unit = log_heights.max() + math.lgamma((dof + size) / 2) - math.lgamma(dof / 2)
        self.log_unit -= size / 2 * math.log(dof * math.pi)

    def changed(self, loc: np.ndarray, root: Roots, shares: PerRow) -> "Mixture":
        return Mixture(loc, root, shares, self.circular, self.backgrounds)

    def draw(self, words: Words) -> Drawn:
        """A point for each column of `words`. There must be whole blocks of them."""
        size, count = len(self.circular), len(self.shares)
        owner = (self.shares.cumsum()[:-1] * 2**32).astype(np.int64).searchsorted(words[0], "right")
        given, outside = np.full((size, len(owner)), np.nan), np.zeros(len(owner), bool)
        for k, background in enumerate(self.backgrounds):
            own = np.flatnonzero(owner == k)
            given[:, own] = y = background.draw((words[1 : size + 1, own] + 0.5) * 2.0**-32)
            outside[own] = background.outside(y)

        columns = [x.reshape(count, -1) for x in (self.loc, self.root, self.inverse, self.heights)]
        table = np.zeros((MOST_COMPONENTS, sum(x.shape[1] for x in columns)))
        table[:count] = np.hstack(columns)
        blocks = [
            _draw(
                table, count, self.circular, *(x[..., i : i + BLOCK] for x in (owner, words, given))
            )
            for i in range(0, len(owner), BLOCK)
        ]
        rows = np.hstack(to_host(blocks))
        density = np.where(outside, np.inf, sum(self._of_backgrounds(rows[:-1]), rows[-1]))
        return Drawn(rows[:-1], owner, np.log(density) + self.log_unit)

    def _of_backgrounds(self, y: HostPoints) -> list[PerRow]:
        pairs = zip(self.shares, self.backgrounds, strict=False)
        return [share * np.exp(part.log_density(y) - self.log_unit) for share, part in pairs]

    def whitened(self, k: int, y: HostPoints) -> HostPoints:
        """The points in the coordinates of component k."""
        return self.inverse[k] @ _gaps(y, self.loc[k, :, None], self.circular[:, None], np)

    def densities(self, y: HostPoints) -> Annotated[np.ndarray, "components points"]:
        """Each component's part of the density, in units of exp(`log_unit`)."""
        others = range(len(self.backgrounds), len(self.shares))
        parts = [self.heights[k] * _decay(self.whitened(k, y)) for k in others]
        return np.stack(self._of_backgrounds(y) + parts)

    def log_density(self, y: HostPoints) -> PerRow:
        return np.log(self.densities(y).sum(0)) + self.log_unit


def _gaps(y: AnyArray, loc: AnyArray, circular: AnyArray, xp: Namespace) -> AnyArray:
    gaps = y - loc
    return gaps - 2 * math.pi * circular * xp.rint(gaps * (0.5 / math.pi))


def _decay(z: AnyArray) -> AnyArray:
    """A component's density at the whitened points z, over that at its centre."""
    dof = degrees_of_freedom(len(z))
    return (dof / (dof + sum(row * row for row in z))) ** ((dof + len(z)) // 2)


@kernel
def _draw(
    table: Annotated[Array, "components columns"],
    count: Scalar,
    circular: Array,
    owner: Annotated[Array, "points"],
    words: Array,
    given: Annotated[Array, "size points"],
) -> Annotated[Array, "size+1 points"]:
    """The points, which are drawn where `given` is NaN, and under them the density of the t parts.

    Each row of `table` is a component, laid out as in `Mixture.draw`.
    """
    size, v = len(circular), streams.uniform(words)
    loc, root, inverse, heights = jnp.split(table, size + size**2 * np.arange(3), 1)
    root, inverse = root.reshape(-1, size, size), inverse.reshape(-1, size, size)

    normals = normal_quantile(2 * jnp.concatenate([v[1 : size + 1], v[-1:]]) - 1)
    chi_square = -2 * jnp.log(v[-3] * v[-2]) + size % 2 * normals[-1] ** 2
    z = (normals[:-1] * jax.lax.rsqrt(chi_square / degrees_of_freedom(size))).astype(float)
    own_loc, own_root = (jnp.moveaxis(x[owner], 0, -1) for x in (loc, root))
    steps = jnp.where(jnp.isnan(given), matvec(*materialised((own_root, z))), 0)
    y = materialised(jnp.where(jnp.isnan(given), own_loc + steps, given))

    def add_component(k: Array, total: Array) -> Array:
        if size > _MOST_UNROLLED:
            return total + heights[k] * _decay(
                inverse[k] @ _gaps(y, loc[k, :, None], circular[:, None], jnp)
            )
        # Written out by rows, this compiles to one loop over the points.
        gaps = [_gaps(y[i], loc[k, i], circular[i], jnp) for i in range(size)]
        z = [sum(inverse[k, i, j] * gaps[j] for j in range(size)) for i in range(size)]
        return total + heights[k] * _decay(z)

    density = jax.lax.fori_loop(0, count, add_component, jnp.zeros(len(owner)))
    outside = (circular[:, None] & (jnp.abs(steps) > math.pi)).any(0)
    return jnp.concatenate([y, jnp.where(outside, jnp.inf, density)[None]])
