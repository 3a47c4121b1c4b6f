"""A maximum among many modes, by climbs from points spread over the priors."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.kernels import kernel
from rocopt.compute.lanes import identity
from rocopt.inference.fit.pseudo_target import Shape, sobol
from rocopt.inference.maxima.lbfgs import Peak, best_point, climb
from rocopt.inference.target import Target
from rocopt.models import BaseModel
from rocopt.models.space import Space

_CLIMBS, _POINTS = 64, 64


def start_nets(size: int) -> np.ndarray:
    """Points for each climb to choose its start among. Together they are one Sobol set."""
    return np.moveaxis(sobol(size, 1, _CLIMBS * _POINTS).reshape(size, _CLIMBS, _POINTS), 1, 0)


def restarts(
    function: Callable[[Array], Array], spaces: Sequence[Space], nets: Array, lanes: int
) -> tuple[Array, Peak]:
    """The start and the end of each lane's best climb, in the u of each of `spaces` in turn."""
    mean = jnp.concatenate([space.mean for space in spaces])[:, None, None]
    sd = jnp.concatenate([jnp.diag(space.covariance) for space in spaces])[:, None, None] ** 0.5
    size, zero = len(mean), jnp.zeros(lanes)
    # Short first steps keep a climb on the peak that its start found.
    root = identity(size, float) * sd * (_CLIMBS * _POINTS) ** (-1 / (size + 1)) + zero

    def one(number: Array, best: tuple[Array, Peak]) -> tuple[Array, Peak]:
        """A short climb. The last few instead carry the best of them to its end.

        Between the first and the last of those, each axis has one of its own, since a sharp axis
        would hide a slow rise along another.
        """
        last, v = number >= len(nets), (nets[number % len(nets), ..., None] + 0.5) * 2.0**-31 - 1
        u = mean + sd * Shape(jnp.zeros((size, 1, 1))).quantile(v)[0] + zero
        start = best_point(u, jax.lax.map(function, jnp.swapaxes(u, 0, 1)))
        ticks = jnp.where(last, 200 + 40 * size, 8 + 4 * size)
        alone = (jnp.arange(size) == number - len(nets) - 1)[:, None, None]
        steps = jnp.where(alone.any(), identity(size, float) * sd * alone, root)
        peak = climb(function, jnp.where(last, best[1].u, start), steps, ticks)
        found, better = (jnp.where(last, best[0], start), peak), last | (peak.value > best[1].value)
        return jax.tree.map(lambda new, old: jnp.where(better, new, old), found, best)

    middle = mean[:, 0] + zero
    return jax.lax.fori_loop(
        0, len(nets) + size + 2, one, (middle, Peak(middle, zero - jnp.inf, zero > 0))
    )


@kernel
def maximise_widely(
    model: BaseModel, summaries: Any, nets: Array, lanes: Array, *, h: int
) -> tuple[Array, Peak]:
    """`restarts` on one hypothesis's likelihood."""
    target = Target(model, summaries, h, jnp.float64)
    return restarts(target.height, [target.space], nets, len(lanes))
