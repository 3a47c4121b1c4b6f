"""Priors with mass nearer to a bound than float64 can tell, such as Gamma(0.001, 0.001).

Near its bound such a density is a power of the distance, so its log is a straight line in u. Past
the last u that float64 can follow, the line is continued.
"""

from collections.abc import Callable
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.axes import Scalar
from rocopt.compute.kernels import kernel, to_host
from rocopt.models.axes import Params

#: The least and the greatest u that can be followed, on each axis. They may be infinite.
Edges = Annotated[np.ndarray, "2 size"]
#: A `Space`, which imports this module.
AnySpace = Annotated[Any, "a Space"]

#: Any bounded parameter can be followed this far in u, and none further than `_FURTHEST`.
NEAR_EDGE, _FURTHEST = 20.0, 600.0
_LADDER = np.array([NEAR_EDGE, 40, 80, 160, 320, _FURTHEST, np.inf])


def edges_of(space: AnySpace, draws: Annotated[np.ndarray, "draws size"]) -> Edges | None:
    """The edges, if any of these draws from the prior passes them."""
    along = np.minimum(_LADDER[1:], 1e4) * np.array([-1, 1])[:, None]
    points = along[..., None, None] * np.eye(space.size)
    returned = to_host(_round_trip(space, points.reshape(-1, space.size))).reshape(points.shape)
    followed = np.abs(np.diagonal(returned, 0, 2, 3) - along[..., None]) < 1e-5
    reach = _LADDER[np.cumprod(followed, 1).sum(1)]
    for site in space.sites:
        if site.shape != site.unconstrained_shape:  # as on a simplex, the gaps multiply
            reach[:, site.span] = NEAR_EDGE
    edges = np.where(space.mask("bounded") & ~space.mask("circular"), reach, np.inf) * [[-1], [1]]
    return edges if ((draws < edges[0]) | (draws > edges[1])).any() else None


@kernel
def _round_trip(space: AnySpace, u: Annotated[Array, "points size"]) -> Array:
    return jax.vmap(lambda u: space.unconstrain(space.prior.unpack(space.constrain(u)[0])))(u)


def past_edges(
    constrain: Callable[[Array], tuple[Params, Array]], edges: Edges, u: Annotated[Array, "size"]
) -> tuple[Params, Array]:
    """`constrain(u)`, with the log density continued past the `edges`."""
    inside = jnp.clip(u, *edges)
    log_prior, beyond = jax.jvp(lambda u: constrain(u)[1], (inside,), (u - inside,))
    furthest = jnp.where(jnp.isfinite(edges), _FURTHEST, jnp.inf)
    return constrain(jnp.clip(u, -furthest[0], furthest[1]))[0], log_prior + beyond


@kernel
def into_tails(space: AnySpace, draws: Annotated[Array, "draws size"], seed: Scalar) -> Array:
    """Draws from the prior, with those that were rounded onto a bound put back in its tail.

    The tail is exponential in u, so how far a draw goes past the edge can be drawn afresh.
    """
    inside = jnp.clip(jnp.nan_to_num(draws), *space.edges)
    slopes = jax.vmap(jax.grad(lambda u: space.unsqueezed(u)[1]))(inside)
    lengths = jax.random.exponential(jax.random.fold_in(jax.random.key(seed), 1), draws.shape)
    return jnp.where(inside == draws, draws, inside - lengths / slopes)
