"""From chains and importance samples of the parameters to the posterior of log LR."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rocopt.compute.axes import Mask, PerLane, Records, Vectors
from rocopt.compute.kernels import kernel
from rocopt.compute.lanes import lanes_first
from rocopt.compute.namespaces import AnyArray
from rocopt.inference.chains.diagnostics import effective_size, largest_rhat, split_rhat
from rocopt.inference.evidence import Samples
from rocopt.inference.target import Target
from rocopt.models import BaseModel
from rocopt.models.axes import LaneParams, RowParams, Summaries

#: The unconstrained parameters at each draw of a chain, or at each importance sample.
Draws = Annotated[Array, "draws size lanes"]
PerDraw = Annotated[Array, "draws lanes"]


class LrChain(NamedTuple):
    """log LR along each dataset's chain, H1's parameters there if kept, and diagnostics."""

    log_lr01: Annotated[AnyArray, "datasets draws"]
    params: RowParams | None
    ess: Annotated[AnyArray, "datasets"]
    rhat: Annotated[AnyArray, "datasets"]

    def well_mixed(self) -> Mask:
        """Whether each chain passes its checks. Short ones get room for their noise."""
        draws = self.log_lr01.shape[1]
        least_ess = min(draws / 20, 200)
        largest_squared_rhat = 1 + max(0.15, 100 / draws)  # an R-hat of 1.07, for a long chain
        return (self.ess > least_ess) & (self.rhat**2 < largest_squared_rhat)


class WeightedLr(NamedTuple):
    """log LR at H1's importance samples, their posterior weights, and if kept, the samples."""

    log_lr01: Annotated[AnyArray, "datasets samples"]
    weights: Annotated[AnyArray, "datasets samples"]
    params: RowParams | None


class WeightedParams(NamedTuple):
    """Importance samples, each as (datasets, samples, ...), and their posterior weights."""

    params: RowParams
    weights: Annotated[AnyArray, "datasets samples"]


def null_log_likelihood(
    model: BaseModel, summaries: Summaries, params1: LaneParams, params0: LaneParams
) -> PerLane:
    """The numerator of LR at a draw: H0's likelihood, with shared parameters taken from H1's."""
    return model.log_densities(0, summaries, model.null_params(params1, params0))


def _log_lr(
    model: BaseModel,
    summaries: Summaries,
    u1: Draws,
    log_likelihood1: PerDraw,
    u0: Draws | None,
    point_null: PerLane,
) -> PerDraw:
    """log LR at each draw. `u0` holds H0's own parameters, if it has any."""
    h0, h1 = (Target(model, summaries, h, u1.dtype) for h in (0, 1))
    if not h0.space.size:
        return point_null.astype(u1.dtype) - log_likelihood1

    def under_null(draw: tuple[Vectors, Vectors | None]) -> PerLane:
        u1, u0 = draw
        if u0 is None:  # every parameter is shared, so any point will do
            u0 = jnp.zeros((h0.space.size, len(point_null)), u1.dtype)
        params = h1.constrain(u1)[0], h0.constrain(u0)[0]
        return null_log_likelihood(h0.model, h0.summaries, *params).astype(u1.dtype)

    return jax.lax.map(under_null, (u1, u0)) - log_likelihood1


def _parameters(model: BaseModel, u: Draws, h: int = 1) -> LaneParams:
    target = Target(model, None, h, u.dtype)
    return jax.lax.map(lambda point: target.constrain(point)[0], u)


@kernel
def lr_chain(
    model: BaseModel,
    summaries: Summaries,
    records1: Records,
    records0: Records | None,
    point_null: PerLane,
    *,
    keep_params: bool,
) -> LrChain:
    """The LR chain from H1's records, and from H0's where it has parameters of its own."""
    u1, u0 = records1[:, :-1], None if records0 is None else records0[:, :-1]
    log_lr = _log_lr(model, summaries, u1, records1[:, -1], u0, point_null)
    params = lanes_first(_parameters(model, u1)) if keep_params else None
    chains = {h: u for h, u in enumerate((u0, u1)) if u is not None and u.shape[1]}
    if not chains:  # both hypotheses are simple
        ones = jnp.ones(len(point_null), jnp.float32)
        return LrChain(log_lr.T, params, len(log_lr) * ones, ones)
    # Data may leave log LR constant or infinite. The chain is then judged by its first parameter.
    spread, first_parameter = log_lr.max(0) - log_lr.min(0), chains[max(chains)][:, 0]
    ess = effective_size(jnp.where(jnp.isfinite(spread) & (spread > 0), log_lr, first_parameter))
    rhats = [largest_rhat(u[None], model.spaces[h].mask("circular")) for h, u in chains.items()]
    rhat = jnp.fmax(jnp.stack(rhats).max(0), split_rhat(log_lr[None]))
    return LrChain(log_lr.T, params, ess, rhat.astype(jnp.float32))


def _pooled(samples: Samples) -> tuple[Draws, PerDraw]:
    """The points of all the replicates, and their normalised weights."""
    u = jax.lax.collapse(jnp.swapaxes(samples.u, 1, 2), 0, 2)
    return u, jax.nn.softmax(jax.lax.collapse(samples.log_weight, 0, 2), 0)


@kernel
def weighted_params(model: BaseModel, samples: Samples, *, h: int) -> WeightedParams:
    """Hypothesis `h`'s importance samples, on the parameters' own scale."""
    u, weights = _pooled(samples)
    return lanes_first(WeightedParams(_parameters(model, u, h), weights))


@kernel
def weighted_lr(
    model: BaseModel,
    summaries: Summaries,
    samples: Samples,
    point_null: PerLane,
    *,
    keep_params: bool,
) -> WeightedLr:
    """The posterior of log LR as H1's importance samples give it."""
    u, weights = _pooled(samples)
    log_likelihood = jax.lax.collapse(samples.log_likelihood, 0, 2)
    log_lr = _log_lr(model, summaries, u, log_likelihood, None, point_null)
    log_lr = jnp.where(weights > 0, log_lr, jnp.inf)
    params = _parameters(model, u) if keep_params else None
    # Fused into the transposes, the exponentials would lose their vector instructions.
    return lanes_first(jax.lax.optimization_barrier(WeightedLr(log_lr, weights, params)))
