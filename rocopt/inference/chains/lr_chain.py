"""From chains of parameters to chains of log LR, with their diagnostics."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rocopt.compute.kernels import kernel
from rocopt.compute.lanes import lanes_first
from rocopt.inference.chains.diagnostics import effective_size, split_rhat
from rocopt.inference.evidence import Samples
from rocopt.inference.target import Target
from rocopt.models import BaseModel


class LrChain(NamedTuple):
    """log LR as (datasets, draws), the draws of H1's parameters if kept, and diagnostics."""

    log_lr01: Any
    params: Any
    ess: Any
    rhat: Any


class WeightedLr(NamedTuple):
    """log LR at the importance samples, as (datasets, samples), and their posterior weights."""

    log_lr01: Any
    weights: Any
    params: Any


def _log_lr(
    model: BaseModel, summaries: Any, u1: Array, value1: Array, u0: Array | None, null: Array
) -> Array:
    """log LR at (points, size, lanes). `null` is the log likelihood of a point null."""
    h0, h1 = (Target(model, summaries, h, u1.dtype) for h in (0, 1))
    if not h0.space.size:
        return null.astype(u1.dtype) - value1

    def under_null(u: tuple[Array, Array | None]) -> Array:
        own = jnp.zeros((h0.space.size, len(null)), u1.dtype) if u[1] is None else u[1]
        params = model.null_params(h1.constrain(u[0])[0], h0.constrain(own)[0])
        return h0.model.log_densities(0, h0.summaries, params).astype(u1.dtype)

    return jax.lax.map(under_null, (u1, u0)) - value1


def _parameters(model: BaseModel, u: Array, h: int = 1) -> Any:
    target = Target(model, None, h, u.dtype)
    return jax.lax.map(lambda point: target.constrain(point)[0], u)


@kernel
def lr_chain(
    model: BaseModel,
    summaries: Any,
    records1: Array,
    records0: Array | None,
    null: Array,
    *,
    keep_params: bool,
) -> LrChain:
    """The LR chain from H1's records, and H0's where it has parameters of its own."""
    u1, u0 = records1[:, :-1], None if records0 is None else records0[:, :-1]
    log_lr = _log_lr(model, summaries, u1, records1[:, -1], u0, null)
    params = _parameters(model, u1) if keep_params else None
    chains = {h: u for h, u in enumerate((u0, u1)) if u is not None and u.shape[1]}
    if not chains:  # both hypotheses are simple
        ones = jnp.ones(len(null), jnp.float32)
        return LrChain(log_lr.T, lanes_first(params), len(log_lr) * ones, ones)
    # Data may leave log LR constant or infinite. The chain is then judged by a parameter.
    spread, spare = log_lr.max(0) - log_lr.min(0), chains[max(chains)][:, 0]
    ess = effective_size(jnp.where(jnp.isfinite(spread) & (spread > 0), log_lr, spare))
    rhats = [_rhat(model, h, u) for h, u in chains.items()]
    rhat = jnp.fmax(jnp.concatenate(rhats).max(0), split_rhat(log_lr))
    return LrChain(log_lr.T, lanes_first(params), ess, rhat.astype(jnp.float32))


def _rhat(model: BaseModel, h: int, u: Array) -> Array:
    circular = model.spaces[h].mask("circular")
    if circular.any():
        u = jnp.concatenate([u[:, ~circular], jnp.sin(u[:, circular]), jnp.cos(u[:, circular])], 1)
    return split_rhat(u)


@kernel
def weighted_parameters(model: BaseModel, samples: Samples, *, h: int) -> tuple[Any, Array]:
    """The importance samples' parameters and posterior weights, as (datasets, samples, ...)."""
    u = jax.lax.collapse(jnp.swapaxes(samples.u, 1, 2), 0, 2)
    weights = jax.nn.softmax(jax.lax.collapse(samples.log_weight, 0, 2), 0)
    return lanes_first((_parameters(model, u, h), weights))


@kernel
def weighted_lr(
    model: BaseModel, summaries: Any, samples: Samples, null: Array, *, keep_params: bool
) -> WeightedLr:
    """The posterior of log LR as H1's importance samples give it."""
    width = len(null)
    u = jax.lax.collapse(jnp.swapaxes(samples.u, 1, 2), 0, 2)
    weights = jax.nn.softmax(samples.log_weight.reshape(-1, width), 0)
    log_lr = _log_lr(model, summaries, u, samples.log_likelihood.reshape(-1, width), None, null)
    log_lr = jnp.where(weights > 0, log_lr, jnp.inf)
    params = _parameters(model, u) if keep_params else None
    return lanes_first(jax.lax.optimization_barrier(WeightedLr(log_lr, weights, params)))
