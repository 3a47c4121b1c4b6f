"""The engine for a model that has a search and proposals of its own: see `models.guided`."""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from rocopt.compute import streams
from rocopt.compute.axes import Keys, Mask, PerLane, PyTree, Records, RowsFirst, Scalar, Streams
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import lanes_first, lanes_last, where
from rocopt.compute.platform import on_cpu
from rocopt.compute.streams import Use, branch
from rocopt.inference.chains.driver import Chain
from rocopt.inference.chains.independence import Offers, independence_chain
from rocopt.inference.engines.interface import Engine, Integrals, Problem, Quadrature
from rocopt.inference.engines.rounds import Round, round_keys, until_precise
from rocopt.inference.evidence import REPLICATES, Evidence, Samples
from rocopt.inference.fit.sobol import SobolSets, sobol_sets
from rocopt.inference.results import Maximum
from rocopt.inference.status import Status, Statuses, failing, first_failure
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries
from rocopt.models.guided import GuidedModel, Proposal

#: Each proposal aims at one of these multiples of the problem's power, picked at random.
_EVIDENCE_LADDER = (1.0, 1.0, 1.0, 1.0, 2.5, 0.35, 0.08, 0.0)
_CHAIN_LADDER = (1.0,) * 7 + (0.1,)
#: A chain's steps are proposed a block at a time, and each has a few fresh points to choose among.
_BLOCK, _TRIES, _BURN_IN = 256, 2, 24

#: What the model's search found in each dataset.
Surveys = RowsFirst


class GuidedEngine(Engine[Surveys]):
    """Evidence and chains come from the model's proposals, and the maximum from its search."""

    def suits(self, model: BaseModel, summaries: Summaries, power: float) -> bool:
        return model.guided and power > 0

    def prepare(self, problem: Problem) -> tuple[Surveys, Statuses]:
        power = None if problem.maximum_only else problem.power
        surveys = _survey(problem.model, problem.summaries, problem.active, power, h=problem.h)
        return surveys, np.zeros(problem.width, np.int8)

    def chain(self, problem: Problem, state: Surveys, draws: int) -> Chain:
        if problem.sampler != "auto":
            raise ValueError(
                f"{type(problem.model).__name__} has a sampler of its own, which visits every "
                f"mode. Leave sampler='auto'; got {problem.sampler!r}."
            )
        keys, repeats = branch(problem.keys, Use.CHAIN), 2**problem.effort.log2_thinning
        batch = problem.model, problem.summaries, state, problem.active
        records = _chain(*batch, keys, repeats, h=problem.h, draws=draws)
        status = failing(~np.isfinite(np.asarray(records)[0, -1]), Status.NO_DENSITY)
        return Chain(records, np.zeros(problem.width, np.int32), status)

    def evidence(self, problem: Problem, state: Surveys, asked: Quadrature) -> Integrals:
        uniforms = cast(GuidedModel, problem.model).uniforms
        sets = sobol_sets(uniforms, REPLICATES, asked.evaluations // REPLICATES)
        powers = np.append(asked.powers, problem.power)

        def one_round(keys: Streams, active: Mask) -> tuple[Evidence, Samples | None]:
            batch = problem.model, problem.summaries, state, active
            return _integrate(*batch, keys, sets, powers, h=problem.h, keep=asked.keep_samples)

        first, samples = one_round(round_keys(problem, 0), problem.active)
        undefined = failing(np.isnan(np.asarray(first.log_z)[:, 0, -1]), Status.NO_DENSITY)
        evidence, status, _ = until_precise(
            problem, asked, Round(first), lambda *job: Round(one_round(*job)[0])
        )
        return Integrals(evidence, samples, first_failure(undefined, status))

    def maximum(
        self, problem: Problem, state: Surveys, samples: Samples | None
    ) -> tuple[Maximum, Statuses]:
        found = Maximum(*to_host(_peak(problem.model, problem.summaries, state, h=problem.h)))
        return found, failing(np.isnan(found.value), Status.NO_DENSITY)


def _each_active(
    function: Callable[..., PyTree], active: PerLane, *arguments: RowsFirst
) -> RowsFirst:
    """`function` on each active dataset, and zeros for the others."""
    if not on_cpu():
        return jax.vmap(function)(*arguments)
    # One at a time: a dataset's tables then stay in cache, and idle lanes cost nothing.
    function = jax.jit(function)
    shapes = jax.eval_shape(function, *jax.tree.map(lambda x: x[0], arguments))

    def idle(*_: PyTree) -> PyTree:
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)

    return jax.lax.map(
        lambda one: jax.lax.cond(one[0], function, idle, *one[1]), (active, arguments)
    )


@kernel
def _survey(
    model: GuidedModel, summaries: Summaries, active: PerLane, power: Array | None, *, h: int
) -> Surveys:
    return _each_active(lambda one: model.survey(h, one, power), active, lanes_first(summaries))


@kernel
def _peak(model: GuidedModel, summaries: Summaries, surveys: Surveys, *, h: int) -> RowsFirst:
    return jax.vmap(lambda *one: model.peak(h, *one))(lanes_first(summaries), surveys)


def _uniform(words: Array) -> Array:
    return (words.astype(float) + 0.5) * 2.0**-32


def _weighted_records(
    model: BaseModel, h: int, proposal: Proposal, points: int
) -> tuple[Annotated[Array, "size+1 points"], Annotated[Array, "points"]]:
    """One dataset's proposals as u and then the log likelihood; and their log posterior weights."""
    space = model.spaces[h]
    params = {name: jnp.broadcast_to(proposal.params[name], points) for name in space.names}
    log_likelihood = jnp.broadcast_to(proposal.log_likelihood, points)
    u = jax.vmap(space.unconstrain, out_axes=1)(params)
    return jnp.concatenate([u, log_likelihood[None]]), proposal.log_ratio + log_likelihood


@kernel
def _integrate(
    model: GuidedModel,
    summaries: Summaries,
    surveys: Surveys,
    active: PerLane,
    keys: Keys,
    sets: SobolSets,
    powers: Array,
    *,
    h: int,
    keep: bool,
) -> tuple[Evidence, Samples | None]:
    """One round of importance sampling, from Sobol sets with a random digital shift."""
    replicates, _, points = sets.shape

    def one(summary: PyTree, survey: PyTree, key: Array) -> tuple[Evidence, PyTree]:
        shifts = streams.bits(key[:, None], 0, (replicates, model.uniforms))
        uniforms = _uniform(jnp.moveaxis(sets ^ shifts, 0, -1)).reshape(model.uniforms, -1)
        proposal = model.propose(h, summary, survey, uniforms, _EVIDENCE_LADDER)

        def log_z(power: Array) -> Annotated[Array, "replicates"]:
            terms = jnp.ravel(proposal.log_terms(power))
            if terms.size == 1:  # a closed form
                return jnp.repeat(terms, replicates)
            return logsumexp(terms.reshape(points, replicates), 0) - math.log(points)

        # The derivative of log Z(b) is the mean log likelihood under prior · likelihood^b.
        mean_log_likelihood = jax.jvp(log_z, (powers[-1],), (1.0,))[1]
        evidence = Evidence(jax.lax.map(log_z, powers).T, mean_log_likelihood)
        kept = _weighted_records(model, h, proposal, points * replicates) if keep else None
        return evidence, kept

    evidence, kept = _each_active(one, active, lanes_first(summaries), surveys, keys.T)
    if kept is None:
        return evidence, None
    records, log_weight = (x[None] for x in lanes_last(kept))
    return evidence, Samples(records[:, :-1], records[:, -1], log_weight)


class _Reservoir(NamedTuple):
    """For each step of a chain, one of its fresh points, drawn by weight, and their total."""

    record: Array
    log_weight: Array
    log_total: Array


@kernel
def _chain(
    model: GuidedModel,
    summaries: Summaries,
    surveys: Surveys,
    active: PerLane,
    keys: Keys,
    repeats: Scalar,
    *,
    h: int,
    draws: int,
) -> Records:
    """Iterated sampling importance resampling (Andrieu, Doucet and Holenstein, 2010).

    Each step chooses, by weight, among the current point and `repeats` · `_TRIES` fresh ones.
    """
    blocks, points = math.ceil((draws + _BURN_IN) / _BLOCK), _BLOCK * _TRIES

    def one(summary: PyTree, survey: PyTree, key: Array) -> _Reservoir:
        def add_points(number: Array, held: _Reservoir, block: Array) -> _Reservoir:
            shape = model.uniforms + 1, points
            words = streams.bits(key[:, None], block * repeats + number, shape)
            # Without the barrier, XLA would run the cipher again for each use of a number.
            uniforms = jax.lax.optimization_barrier(_uniform(words[..., 0]))
            proposal = model.propose(h, summary, survey, uniforms[1:], _CHAIN_LADDER)
            parts = *_weighted_records(model, h, proposal, points), uniforms[0]
            tries = zip(*(jnp.split(part, _TRIES, -1) for part in parts), strict=True)
            for record, log_weight, uniform in tries:
                log_total = jnp.logaddexp(held.log_total, log_weight)
                taken = uniform < jnp.exp(log_weight - log_total)
                record, log_weight = where(taken, (record, log_weight), held[:2])
                held = _Reservoir(record, log_weight, log_total)
            return held

        def of_block(block: Array) -> _Reservoir:
            nothing = jnp.full(_BLOCK, -jnp.inf)
            records = jnp.full((model.spaces[h].size + 1, _BLOCK), jnp.nan)
            empty = _Reservoir(records, nothing, nothing)
            return jax.lax.fori_loop(0, repeats, lambda i, held: add_points(i, held, block), empty)

        records, log_weight, log_total = jax.lax.map(of_block, jnp.arange(blocks))
        records = jnp.swapaxes(records, 1, 2).reshape(blocks * _BLOCK, -1)
        return _Reservoir(records, log_weight.ravel(), log_total.ravel())

    fresh = lanes_last(_each_active(one, active, lanes_first(summaries), surveys, keys.T))
    steps = len(fresh.log_total)
    # The fresh points win with probability total / (total + the current point's weight), which is
    # when that weight is below this limit.
    uniforms = _uniform(streams.bits(keys, 2**32 - 1, (steps,)))
    limits = fresh.log_total + jnp.log((1 - uniforms) / uniforms)
    offers = Offers(fresh.record, fresh.log_weight, limits)
    return independence_chain(offers, burn_in=_BURN_IN, draws=draws)
