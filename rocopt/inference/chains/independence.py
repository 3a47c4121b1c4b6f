"""Chains whose proposals owe nothing to the current point, and so can all be drawn beforehand."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.axes import PerLane, PerRow, PyTree, Records
from rocopt.compute.kernels import kernel
from rocopt.compute.lanes import where
from rocopt.compute.namespaces import AnyArray


class Offers(NamedTuple):
    """For each step, a fresh point. It is taken if the current log weight is under `limit`."""

    record: Annotated[AnyArray, "steps size+1 lanes"]
    log_weight: Annotated[AnyArray, "steps lanes"]
    limit: Annotated[AnyArray, "steps lanes"]

    @staticmethod
    def empty(steps: int, size: int, width: int) -> "Offers":
        return Offers(np.full((steps, size + 1, width), np.nan), *np.zeros((2, steps, width)))


def offers_of(
    records: Annotated[np.ndarray, "size+1 points"],
    log_weights: PerRow,
    steps: int,
    rng: np.random.Generator,
) -> Offers:
    """One lane's offers, by multiple-try Metropolis (Liu, Liang and Wong, 2000).

    The weighted points are shared out among the steps, and each picks one of its own by weight.
    """
    tries = len(log_weights) // steps
    log_weights = log_weights[: tries * steps].reshape(tries, steps)
    top = np.maximum(log_weights.max(0), -1e300)
    weights, (pick, accept) = np.exp(log_weights - top), rng.random((2, steps))
    running = weights.cumsum(0)
    chosen, each, total = (running < pick * running[-1]).sum(0), np.arange(steps), running[-1]
    # It is taken with probability total / (total − its weight + the current point's weight).
    limit = top + np.log(total / accept - total + weights[chosen, each])
    return Offers(records[:, chosen * steps + each].T, log_weights[chosen, each], limit)


@kernel
def independence_chain(offers: Offers, *, burn_in: int, draws: int) -> Records:
    """The records of each lane's chain."""

    def step(current: tuple[PerLane, PerLane], offer: tuple[Array, ...]) -> tuple[PyTree, PerLane]:
        """The state is the step that the current point came from, and its log weight."""
        number, log_weight, limit = offer
        current = where(limit >= current[1], (number, log_weight), current)
        return current, current[0]

    steps, width = offers.limit.shape
    start = jnp.zeros(width, int), jnp.full(width, -jnp.inf)
    sources = jax.lax.scan(step, start, (jnp.arange(steps), offers.log_weight, offers.limit))[1]
    return jnp.take_along_axis(offers.record, sources[burn_in : burn_in + draws, None], 0)
