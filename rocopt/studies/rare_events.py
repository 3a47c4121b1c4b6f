"""Importance sampling of H0's far tail, from a mixture whose density is known exactly.

A false alarm at a PFA of 1e-9 is noise that looks like a signal. So most H0 datasets are drawn
with a signal, from one of many fixed components, and weighted by p(x|H0) / mixture(x). A share
comes from H0 itself, which bounds the weights and keeps the high PFAs: a defensive mixture
(Hesterberg, 1995), weighted by the balance heuristic (Veach and Guibas, 1995).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from rocopt.compute.axes import Indices, PerLane, PerRow, Streams
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import lanes_last, repeated, where_rows
from rocopt.compute.streams import Origin, Use, branch, dataset_streams, jax_keys
from rocopt.models import BaseModel
from rocopt.models.axes import Datasets, LaneParams, Params, RowParams, Summaries
from rocopt.models.likelihoods import log_likelihoods, summarise
from rocopt.models.priors import Visit, in_support
from rocopt.models.simulation import Truths, simulate_batch, true_parameters

SMALLEST_PFA = 1e-15
PLAIN_SHARE = 0.25
_COMPONENTS = 512
_PILOT = 8192
_STRENGTH_BINS = 8


@dataclass(frozen=True, eq=False)
class Mixture:
    """For each family of models, the H1 parameters of its components, with the components first."""

    families: tuple[BaseModel, ...]
    components: tuple[RowParams, ...]
    min_pfa: float

    def mix(
        self, simulator: BaseModel, plain: Datasets, params0: LaneParams, streams: Streams
    ) -> tuple[Datasets, PerRow]:
        """Replace most of the `plain` H0 datasets by draws from the components, and weight all."""
        for_family, for_component = branch(streams, Use.MIXTURE) / 2**32
        share = (1 - PLAIN_SHARE) / len(self.families)
        xs, pairs = to_host(plain), list(zip(self.families, self.components, strict=True))
        for number, (family, components) in enumerate(pairs):
            chosen = jax.tree.map(lambda x: x[(for_component * len(x)).astype(int)], components)
            params = _borrowing(family, lanes_last(chosen), params0)
            drawn = to_host(simulate_batch(family, params, branch(streams, Use.DATA), h=1))
            xs = where_rows(for_family // share == number, drawn, xs)
        log_mixture = np.full(len(for_family), math.log(PLAIN_SHARE))
        for family, components in pairs:
            null = _null_of(family, simulator, params0, len(for_family))
            ratio = to_host(_log_mean_ratio(family, summarise(family, xs), components, null))
            log_mixture = np.logaddexp(log_mixture, math.log(share) + ratio)
        if np.isnan(log_mixture).any():
            raise ValueError("min_pfa needs a likelihood that is never NaN on simulated data.")
        return xs, np.exp(-log_mixture)


def _borrowing(family: BaseModel, params1: LaneParams, params0: LaneParams) -> LaneParams:
    """A component's parameters, with the nuisances of the dataset's own H0."""
    return {**params1, **{k: params0[k] for k in family.shared}} if family.shared else params1


def _null_of(
    family: BaseModel, simulator: BaseModel, params0: LaneParams, width: int
) -> LaneParams:
    """The family's H0 parameters that describe the same data as the simulator's `params0`."""
    if family is simulator:
        return params0
    space = family.spaces[0]
    free = {name: params0[name] for name in space.names}
    return space.prior.pack(repeated(space.fixed, width) | free)


@kernel
def _log_mean_ratio(
    family: BaseModel, summaries: Summaries, components: RowParams, null: LaneParams
) -> PerLane:
    """log of the components' mean density, over H0's."""
    base = family.log_densities(0, summaries, null)

    def one(component: Params) -> Array:
        params = repeated(component, len(base))
        return family.log_densities(1, summaries, _borrowing(family, params, null))

    values = jax.lax.map(one, components)
    values = jnp.where(jnp.isnan(values), -jnp.inf, values)
    return logsumexp(values, 0) - math.log(len(values)) - base


def choose_mixture(
    simulator: BaseModel,
    truths: Truths,
    families: Sequence[BaseModel],
    min_pfa: float,
    width: int,
) -> Mixture:
    """Components of every strength that a false alarm can have, down to `min_pfa`.

    A pilot tries signals along rays from the null through draws of the prior, and keeps those whose
    datasets have log likelihood ratios spread evenly from 0 to −log `min_pfa`.
    """
    components = []
    for family in families:
        if set(family.spaces[1].names) <= set(family.shared):  # one distribution: nothing to choose
            shapes = family.spaces[1].shapes
            components.append((family, {name: np.ones((1, *shapes[name])) for name in shapes}))
            continue
        indices = np.arange(-(-_PILOT // width) * width).reshape(-1, width)
        pilots = [_pilot(simulator, truths, family, row) for row in indices]
        params, strengths = jax.tree.map(lambda *parts: np.concatenate(parts), *pilots)
        # A normal tail of probability e^−s lies where signals of strength about s are typical.
        bins = np.floor(_STRENGTH_BINS * np.sqrt(np.abs(strengths) / (3 - math.log(min_pfa))))
        rows = [np.flatnonzero((bins == k) & (strengths > 0)) for k in range(1, _STRENGTH_BINS + 1)]
        if rows := [found for found in rows if len(found)]:
            kept = np.concatenate(
                [np.resize(found, -(-_COMPONENTS // len(rows))) for found in rows]
            )
            components.append((family, jax.tree.map(lambda x, k=kept: x[k[:_COMPONENTS]], params)))
    if not components:
        raise ValueError(
            f"min_pfa={min_pfa:g} found no signals near enough to H0 to sample its tail with. "
            "Give family= a model whose null is this H0, such as one with a larger noise power."
        )
    return Mixture(*zip(*components, strict=True), min_pfa)  # type: ignore[call-arg, arg-type]


def _pilot(
    simulator: BaseModel, truths: Truths, family: BaseModel, indices: Indices
) -> tuple[RowParams, PerRow]:
    """Candidate components, and the log likelihood ratio of one dataset from each."""
    streams = dataset_streams(0, Origin.TAIL_PILOT, indices)
    params0 = true_parameters(simulator, truths, branch(streams, Use.TRUTH), 0)[0]
    candidates, allowed = to_host(_candidates(family, branch(streams, Use.MIXTURE)))
    params = _borrowing(family, lanes_last(candidates), params0)
    summaries = summarise(family, simulate_batch(family, params, branch(streams, Use.DATA), h=1))
    null = _null_of(family, simulator, params0, len(indices))
    under0, under1 = log_likelihoods(family, summaries, (null, params))
    with np.errstate(invalid="ignore"):
        return candidates, np.where(allowed, under1 - under0, np.nan)


@kernel
def _candidates(family: BaseModel, streams: Array) -> tuple[Any, Array]:
    """Prior draws, moved along their rays from the null, and whether they stayed in the support."""
    space, null = family.spaces[1], family.spaces[0].fixed

    def one(key: Array) -> tuple[Any, Array]:
        keys = jax.random.split(key, 4)
        # Improper axes cannot be drawn from, so they get the unit normal of `Space.covariance`.
        spread = space.constrain(jax.random.normal(keys[0], (space.size,)))[0]
        loose = {name: space.prior.unpack(spread)[name] for name in space.improper}
        drawn = space.prior.unpack(space.draw(keys[1], loose)[0])
        # Half of the rays keep near the prior's own scale, and half search far from it.
        reach = jnp.where(jax.random.bernoulli(keys[2]), 1.5, 8.0)
        stretch = jnp.exp(reach * jax.random.normal(keys[3]))

        def visit(at: Visit) -> tuple[Array, Array]:
            if at.name not in null:
                return at.part(drawn[at.name]), jnp.array(True)
            value = at.part(null[at.name] + stretch * (drawn[at.name] - null[at.name]))
            return value, (stretch <= 1) | in_support(at.distribution, value)

        walked = space.prior.walk(visit)
        inside = jnp.array([found.note.all() for found in walked.values()], bool).all()
        return space.prior.values(walked), inside

    return jax.vmap(one)(jax_keys(streams))
