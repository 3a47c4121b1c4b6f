"""An LR chain from posterior draws that were made elsewhere."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import lanes_last
from rocopt.inference.chains.diagnostics import effective_size, split_rhat
from rocopt.inference.chains.lr_chain import LrChain, null_log_likelihood
from rocopt.inference.options import MIN_DRAWS
from rocopt.models import BaseModel
from rocopt.models.axes import Datasets, LaneParams, Params, RowParams, Summaries
from rocopt.models.likelihoods import summarise
from rocopt.models.priors import UNNAMED

#: An array of draws, a dict of them by name, or an ArviZ object with a posterior group.
GivenDraws = Any


def given_chains(model: BaseModel, xs: Datasets, posterior: GivenDraws) -> LrChain:
    """One chain for each of the user's, for the single dataset in `xs`."""
    if model.has_own_null_parameters:
        raise ValueError("posterior= holds draws under H1 only, but H0 has parameters of its own.")
    params = _as_chains(model, posterior)
    chains = len(jax.tree.leaves(params)[0])
    summaries = summarise(model, jax.tree.map(lambda x: np.repeat(x, chains, 0), xs))
    log_lr, valid, ess, rhat = to_host(_log_lr(model, summaries, params))
    if not valid.all():
        raise ValueError(
            f"{np.sum(~valid):,} of the draws in posterior= are NaN, outside the prior's support, "
            "or impossible under the likelihood. Pass them on the parameters' own scale."
        )
    return LrChain(log_lr, params, ess, rhat)


def _as_chains(model: BaseModel, posterior: GivenDraws) -> RowParams:
    """The draws as arrays of shape (chains, draws, ...), with the structure of the prior."""
    space = model.spaces[1]
    posterior = getattr(posterior, "posterior", posterior)  # ArviZ's layout
    named = posterior if isinstance(posterior, Mapping) else {UNNAMED: posterior}
    draws = {}
    for name, shape in space.shapes.items():
        if name not in named:
            raise ValueError(f"posterior= has no draws of {name!r}; it has {list(named)}.")
        array = np.asarray(named[name], float)
        lead = array.ndim - len(shape)
        if lead not in (1, 2) or array.shape[lead:] != shape or array.shape[lead - 1] < MIN_DRAWS:
            raise ValueError(
                f"The draws of {name!r} in posterior= have shape {array.shape}. They need (draws,) "
                f"or (chains, draws), with at least {MIN_DRAWS} draws, and then {shape}."
            )
        draws[name] = array[None] if lead == 1 else array
    if len({array.shape[:2] for array in draws.values()}) > 1:
        raise ValueError("Every parameter in posterior= needs the same chains and draws.")
    return space.prior.pack(draws)


@kernel
def _log_lr(model: BaseModel, summaries: Summaries, params: RowParams) -> tuple[Array, ...]:
    """For each chain: log LR at its draws, which draws are possible, its ESS and its R-hat."""
    null, alternative = model.spaces

    def supported(params: Params) -> Array:
        return alternative.log_prior(params) > -jnp.inf

    def one(params1: LaneParams) -> tuple[Array, Array]:
        value1 = model.log_densities(1, summaries, params1)
        value0 = null_log_likelihood(model, summaries, params1, null.point(len(value1)))
        return value0 - value1, jax.vmap(supported, -1)(params1) & jnp.isfinite(value1)

    log_lr, valid = jax.lax.map(one, lanes_last(params))
    return log_lr.T, valid, effective_size(log_lr), split_rhat(log_lr[None])
