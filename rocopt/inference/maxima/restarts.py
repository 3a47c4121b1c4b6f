"""A maximum among many modes, by multistart: climbs from points spread over the priors."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from rocopt.compute.axes import PerLane, Scalar, Vectors
from rocopt.compute.lanes import identity, where
from rocopt.inference.fit.pseudo_target import JohnsonSU
from rocopt.inference.fit.sobol import SobolSets, sobol_sets
from rocopt.inference.maxima.lbfgs import Peak, best_point, climb
from rocopt.models.space import Space

_CLIMBS, _POINTS = 64, 64


def start_candidates(size: int) -> SobolSets:
    """Points for each climb to choose its start among. Together they are one Sobol set."""
    points = sobol_sets(size, 1, _CLIMBS * _POINTS)
    return points.reshape(size, _CLIMBS, _POINTS).swapaxes(0, 1)


def multistart(
    function: Callable[[Vectors], PerLane],
    spaces: Sequence[Space],
    candidates: SobolSets,
    width: int,
    length: Scalar = 1,
) -> tuple[Vectors, Peak]:
    """The start and the end of each lane's best climb. A point joins the u of each of `spaces`.

    Short climbs come first, each from the best of its `candidates`. The best of them is then
    polished by long ones: in all directions, along each axis alone, and in all directions again. An
    axis gets a climb of its own because a sharp one would hide a slow rise along another.
    `length` is a factor on the steps that the long climbs may take.
    """
    mean = jnp.concatenate([space.mean for space in spaces])[:, None, None]
    sd = jnp.concatenate([jnp.diag(space.covariance) for space in spaces])[:, None, None] ** 0.5
    size, climbs, zero = len(mean), len(candidates), jnp.zeros(width)
    # Short first steps keep a climb on the peak that its start found.
    short_steps = identity(size, float) * sd * (_CLIMBS * _POINTS) ** (-1 / (size + 1)) + zero

    # One loop serves both kinds of climb, so that the optimiser is compiled only once.
    def one_climb(number: Array, best: tuple[Vectors, Peak]) -> tuple[Vectors, Peak]:
        best_start, best_peak = best
        v = (jnp.asarray(candidates)[number % climbs, ..., None] + 0.5) * 2.0**-31 - 1
        u = mean + sd * JohnsonSU(jnp.zeros((size, 1, 1))).quantile(v)[0] + zero
        start = best_point(u, jax.lax.map(function, jnp.swapaxes(u, 0, 1)))

        polishing = number >= climbs
        single_axis = (jnp.arange(size) == number - climbs - 1)[:, None, None]
        steps = jnp.where(single_axis.any(), identity(size, float) * sd * single_axis, short_steps)
        ticks = jnp.where(polishing, (200 + 40 * size) * length, 8 + 4 * size)
        peak = climb(function, jnp.where(polishing, best_peak.u, start), steps, ticks)
        found = jnp.where(polishing, best_start, start), peak
        return where(polishing | (peak.value > best_peak.value), found, best)

    centre = mean[:, 0] + zero
    nothing = centre, Peak(centre, zero - jnp.inf, zero > 0)
    return jax.lax.fori_loop(0, climbs + size + 2, one_climb, nothing)
