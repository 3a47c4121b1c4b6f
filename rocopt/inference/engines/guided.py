"""The stages of inference for a model that guides them with its own search and proposals."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from rocopt.compute import streams
from rocopt.compute.kernels import kernel, once, to_host
from rocopt.compute.lanes import lanes_first, lanes_last
from rocopt.compute.streams import Use, branch
from rocopt.inference.engines.adaptive import Side
from rocopt.inference.evidence import Evidence, Samples
from rocopt.inference.status import Status
from rocopt.models import BaseModel
from rocopt.models.guided import UNIFORMS, GuidedModel, Proposal

_EVIDENCE_LADDER = (1.0, 1.0, 1.0, 1.0, 2.5, 0.35, 0.08, 0.0)
_CHAIN_LADDER = (1.0,) * 7 + (0.1,)
_BLOCK, _TRIES, _BURN_IN = 256, 2, 24


class BeyondReach(ValueError):
    """The engine cannot compute this quantity for this model."""


def side_class(model: BaseModel, power: float = 1.0) -> type[Side]:
    """The kind of `Side` that suits the model, with its likelihood raised to `power`."""
    if isinstance(model, GuidedModel) and power <= 0 and model.multimodal:
        raise BeyondReach(
            f"FBF(b) is not available for b < 0 when {type(model).__name__} has a search to make."
        )
    return GuidedSide if isinstance(model, GuidedModel) and power > 0 else Side


class GuidedSide(Side):
    """Evidence and chains from the model's proposals, and the maximum from its search."""

    @once
    def survey(self) -> Any:
        return _survey(self.model, self.summaries, self.active, self.power, h=self.h)

    @property
    def _net_size(self) -> int:
        return UNIFORMS

    def _round(self, keys: Any, nets: Any, powers: Any, lanes: np.ndarray) -> tuple[Any, Any]:
        common = self.model, self.summaries, self.survey, lanes
        found = _integrate(*common, keys, nets, powers, h=self.h, keep=self.keep_samples)
        self._fail(lanes & np.isnan(np.asarray(found[0].log_m)[:, 0, -1]), Status.NO_DENSITY)
        return found

    def _further_round(self, keys: Any, nets: Any, powers: Any, lanes: np.ndarray) -> Evidence:
        return self._round(keys, nets, powers, lanes)[0]  # idle lanes cost nothing here

    def chain(self, draws: int, sampler: str) -> Any:
        """The records of a chain that chooses among the model's proposals."""
        if sampler != "auto":
            raise ValueError(
                f"{type(self.model).__name__} has a sampler of its own, which visits every mode. "
                f"Leave sampler='auto'; got {sampler!r}."
            )
        keys, repeats = branch(self.keys, Use.CHAIN), 1 << self.effort.thinning
        common = self.model, self.summaries, self.survey, self.alive
        records = _chain(*common, keys, repeats, h=self.h, draws=draws)
        self._fail(~np.isfinite(np.asarray(records)[0, -1]), Status.NO_DENSITY)
        return records

    def maximum(self, samples: Samples | None) -> tuple[np.ndarray, Any]:
        if self.is_point_null:
            return super().maximum(samples)
        common = self.model, self.summaries
        survey = vars(self).get("survey") or _survey(*common, self.active, None, h=self.h)
        value, params = to_host(_peak(*common, survey, h=self.h))
        self._fail(np.isnan(value), Status.NO_DENSITY)
        return value, params


def _each(function: Callable[..., Any], active: Array, *arguments: Any) -> Any:
    """`function` on each active dataset, with the datasets first, and zeros for the others."""
    if jax.default_backend() != "cpu":
        return jax.vmap(function)(*arguments)
    # One at a time: a dataset's tables then stay in cache, and idle lanes cost nothing.
    function = jax.jit(function)
    shapes = jax.eval_shape(function, *jax.tree.map(lambda x: x[0], arguments))

    def idle(*_: Any) -> Any:
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)

    return jax.lax.map(
        lambda one: jax.lax.cond(one[0], function, idle, *one[1]), (active, arguments)
    )


@kernel
def _survey(model: GuidedModel, summaries: Any, active: Array, power: Any, *, h: int) -> Any:
    return _each(lambda summary: model.survey(h, summary, power), active, lanes_first(summaries))


@kernel
def _peak(model: GuidedModel, summaries: Any, survey: Any, *, h: int) -> tuple[Array, Any]:
    return jax.vmap(lambda *one: model.peak(h, *one))(lanes_first(summaries), survey)


def _uniform(words: Array) -> Array:
    return (words.astype(float) + 0.5) * 2.0**-32


def _records(model: BaseModel, h: int, drawn: Proposal, points: int) -> tuple[Array, Array]:
    """(size + 1, points) of u and then the log likelihood; and the log weights."""
    space = model.spaces[h]
    params = {name: jnp.broadcast_to(drawn.params[name], points) for name in space.names}
    value = jnp.broadcast_to(drawn.log_likelihood, points)
    u = jax.vmap(space.unconstrain, out_axes=1)(params)
    return jnp.concatenate([u, value[None]]), drawn.log_ratio + value


@kernel
def _integrate(
    model: GuidedModel,
    summaries: Any,
    survey: Any,
    active: Array,
    keys: Array,
    nets: Array,
    powers: Array,
    *,
    h: int,
    keep: bool,
) -> tuple[Evidence, Samples | None]:
    scrambles, _, points = nets.shape

    def one(summary: Any, survey: Any, key: Array) -> Any:
        shifts = streams.bits(key[:, None], 0, (scrambles, UNIFORMS))
        uniforms = _uniform(jnp.moveaxis(nets ^ shifts, 0, -1)).reshape(UNIFORMS, -1)
        drawn = model.propose(h, summary, survey, uniforms, _EVIDENCE_LADDER)

        def log_m(power: Array) -> Array:
            terms = jnp.ravel(drawn.log_terms(power))
            if terms.size == 1:  # a closed form
                return jnp.repeat(terms, scrambles)
            return logsumexp(terms.reshape(points, scrambles), 0) - math.log(points)

        mean = jax.jvp(log_m, (powers[-1],), (1.0,))[1]
        evidence = Evidence(jax.lax.map(log_m, powers).T, mean)
        return evidence, _records(model, h, drawn, points * scrambles) if keep else None

    evidence, kept = _each(one, active, lanes_first(summaries), survey, keys.T)
    if kept is None:
        return evidence, None
    records, log_weight = (x[None] for x in lanes_last(kept))
    return evidence, Samples(records[:, :-1], records[:, -1], log_weight, None)  # type: ignore[arg-type]


@kernel
def _chain(
    model: GuidedModel,
    summaries: Any,
    survey: Any,
    active: Array,
    keys: Array,
    repeats: Array,
    *,
    h: int,
    draws: int,
) -> Array:
    """Iterated importance resampling: each step keeps the current point or one of a few fresh ones.

    A block's steps are run `repeats` times over, with each step's fresh points pooled.
    """
    blocks, points = -(-(draws + _BURN_IN) // _BLOCK), _BLOCK * _TRIES

    def one(summary: Any, survey: Any, key: Array) -> tuple[Array, Array, Array]:
        def more(number: Array, pool: tuple[Array, Array, Array], block: Array) -> Any:
            words = streams.bits(key[:, None], block * repeats + number, (UNIFORMS + 1, points))
            uniforms = jax.lax.optimization_barrier(_uniform(words[..., 0]))
            drawn = model.propose(h, summary, survey, uniforms[1:], _CHAIN_LADDER)
            parts = *_records(model, h, drawn, points), uniforms[0]
            for record, weight, luck in zip(
                *(jnp.split(x, _TRIES, -1) for x in parts), strict=True
            ):
                total = jnp.logaddexp(pool[2], weight)
                taken = luck < jnp.exp(weight - total)
                pool = jnp.where(taken, record, pool[0]), jnp.where(taken, weight, pool[1]), total
            return pool

        def pooled(block: Array) -> Any:
            none = jnp.full(_BLOCK, -jnp.inf)
            empty = jnp.full((model.spaces[h].size + 1, _BLOCK), jnp.nan), none, none
            return jax.lax.fori_loop(0, repeats, lambda i, pool: more(i, pool, block), empty)

        records, log_weight, total = jax.lax.map(pooled, jnp.arange(blocks))
        return (
            jnp.swapaxes(records, 1, 2).reshape(blocks * _BLOCK, -1),
            log_weight.ravel(),
            total.ravel(),
        )

    records, log_weight, total = lanes_last(
        _each(one, active, lanes_first(summaries), survey, keys.T)
    )
    luck = _uniform(streams.bits(keys, 2**32 - 1, (len(total),)))

    def step(current: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[Any, Array]:
        moved = row[3] >= current[1]
        current = jnp.where(moved, row[0], current[0]), jnp.where(moved, row[1], current[1])
        return current, current[0]

    # The pool wins with probability total / (total + the current point's weight).
    bar = total + jnp.log((1 - luck) / luck)
    start = jnp.zeros(len(active), int), jnp.full(len(active), -jnp.inf)
    index = jax.lax.scan(step, start, (jnp.arange(len(total)), log_weight, total, bar))[1]
    return jnp.take_along_axis(records, index[_BURN_IN : _BURN_IN + draws, None], 0)
