"""`check`: whether a model's simulator agrees with its likelihood.

This is simulation-based calibration (Talts et al., arXiv:1804.06788) without a chain. Each
dataset's true parameters are hidden among importance samples. If the model is right, then
given the whole set, each point is the true one with a chance equal to its weight. So the truth's
weighted rank is exactly uniform, and the Bayes factor from such a set gives exactly the odds of the
true hypothesis. A poor fit to the posterior costs power, but cannot raise a false alarm.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from rocopt.base.arguments import seed_number, whole_number
from rocopt.checking.verdict import Check, Ranks, Trials, verdict
from rocopt.compute import lanes, streams
from rocopt.compute.axes import Indices, Keys, Mask, PerLane, PerRow, Streams
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import where_rows
from rocopt.compute.streams import Origin, Use, branch, dataset_streams, jax_keys
from rocopt.inference import Effort, Options, Problem
from rocopt.inference.engines.adaptive import AdaptiveEngine
from rocopt.inference.fit.pseudo_target import Fit, JohnsonSU
from rocopt.inference.target import Target, log_posterior
from rocopt.inference.widths import batch_width
from rocopt.models import BaseModel
from rocopt.models.axes import LaneParams, Params, Summaries
from rocopt.models.base import check_model
from rocopt.models.likelihoods import log_likelihoods, summarise
from rocopt.models.pinning import pinned
from rocopt.models.priors import wrapped
from rocopt.models.simulation import dataset_shapes, simulate_batch
from rocopt.runs.collect import Progress
from rocopt.runs.trees import collect_tree

MIN_DATASETS, MAX_DATASETS = 100, 1_000_000
_POINTS = 64
# Below this quality the truth would outweigh all the fit's samples, so neighbours rank it instead.
_USABLE_QUALITY = 0.1


class _Ranked(NamedTuple):
    log_evidence: PerRow
    ranks: Ranks


def check(
    model: BaseModel, datasets: int = 2000, seed: int = 0, *, progress: Progress | None = None
) -> Check:
    """Test that the model's simulator draws from its likelihood, under both hypotheses.

    The result is true if the model passed. Print it to see each test and the likely cause of a
    failure. A correct model fails with a probability of at most 0.2%.

    Args:
        model: The test, with a simulator and proper priors.
        datasets: How many to simulate. Four times as many show a slip of half the size.
        seed: It fixes every random draw.
        progress: A function to call with the number of datasets finished, and their total.
    """
    model, seed = pinned(check_model(model)), seed_number(seed)
    datasets = whole_number("datasets", datasets, MIN_DATASETS, MAX_DATASETS)
    if improper := sorted({name for space in model.spaces for name in space.improper}):
        raise ValueError(
            f"check draws parameters from their priors, and the prior of {', '.join(improper)} is "
            "improper. Check the same likelihood and simulator with a proper prior in its place."
        )
    options = Options(draws=0, sampler="auto", evaluations=_POINTS)
    width = batch_width(model, dataset_shapes(model), options, None, datasets)

    def work(indices: Indices) -> Trials:
        return _trials(model, dataset_streams(seed, Origin.H0, indices))

    return verdict(model, collect_tree(work, datasets, width, progress=progress))


def _trials(model: BaseModel, keys: Streams) -> Trials:
    """One batch of datasets, each from the hypothesis that a fair coin chose."""
    from_h1 = branch(keys, Use.MIXTURE)[0] % 2 == 1
    params = _from_priors(model, branch(keys, Use.TRUTH))
    xs = to_host([simulate_batch(model, params[h], branch(keys, Use.DATA), h=h) for h in (0, 1)])
    summaries = summarise(model, where_rows(from_h1, xs[1], xs[0]))
    at_params = log_likelihoods(model, summaries, params)
    log_evidence, ranks = list(at_params), [None, None]
    for h in 0, 1:
        if model.spaces[h].size:
            own_keys, everywhere = branch(keys, Use.HYPOTHESIS, h), np.ones_like(from_h1)
            problem = Problem(model, summaries, h, own_keys, everywhere, Effort(float64=True))
            log_evidence[h], ranks[h] = _ranked(problem, params[h], from_h1 == h)  # type: ignore[call-overload]
    return Trials(from_h1, np.stack(at_params, 1), np.stack(log_evidence, 1), tuple(ranks))


def _ranked(problem: Problem, params: LaneParams, true: Mask) -> _Ranked:
    """The evidence of every dataset, and the ranks of `params` where they are the `true` ones."""
    warm, _ = AdaptiveEngine().prepare(problem)

    def among_samples(nearby: bool) -> _Ranked:
        batch = problem.model, problem.summaries, warm.fit, params, true
        return to_host(_rank_truth(*batch, branch(problem.keys, Use.EVIDENCE), nearby, h=problem.h))

    found, poor = among_samples(False), true & (np.asarray(warm.quality) < _USABLE_QUALITY)
    if poor.any():
        found = found._replace(ranks=where_rows(poor, among_samples(True).ranks, found.ranks))
    return found


@kernel
def _from_priors(model: BaseModel, keys: Keys) -> list[LaneParams]:
    """Independent parameters for both hypotheses, with the lanes last."""

    def both(key: Array) -> list[Params]:
        return [model.spaces[h].draw(jax.random.fold_in(key, h))[0] for h in (0, 1)]

    return lanes.lanes_last(jax.vmap(both)(jax_keys(keys)))


@kernel
def _rank_truth(
    model: BaseModel,
    summaries: Summaries,
    fit: Fit,
    params: LaneParams,
    true: PerLane,
    keys: Keys,
    nearby: Array,
    *,
    h: int,
) -> _Ranked:
    """The truth's weighted rank among some points, of which it is the first wherever it is `true`.

    The others are independent draws from the fit. With `nearby`, they and the truth are instead
    each one symmetric step from a common centre, so that their weight is the posterior's density.
    """
    target, space = Target(model, summaries, h, jnp.float64), model.spaces[h]
    truth = jax.vmap(lambda p: space.unconstrain(space.prior.unpack(p)), -1, -1)(params)
    truth = jnp.where(target.circular[:, None], fit.loc + wrapped(truth - fit.loc), truth)
    proposal = JohnsonSU(jnp.where(nearby, 0, fit.skew)[:, None])
    z = proposal.quantile(2 * streams.uniform(streams.bits(keys, 0, (space.size, _POINTS))) - 1)[0]
    u = fit.place(z)
    u = jnp.where(nearby, truth[:, None] + (u - u[:, :1]) / math.sqrt(space.size), u)
    u = u.at[:, 0].set(jnp.where(true, truth, u[:, 0]))

    log_prior, log_likelihood = target.at_points(u, None)
    one_turn = (jnp.abs(u - fit.loc[:, None])[target.circular] <= math.pi).all(0)
    log_fit = jnp.where(
        one_turn, proposal.log_density(fit.standardise(u)) - fit.log_volume, jnp.inf
    )
    log_weights = log_posterior(log_prior, log_likelihood) - jnp.where(nearby, 0, log_fit)
    # A truth that the arithmetic cannot place takes all the weight, and so gets a random rank.
    placed = jnp.isfinite(log_weights[0]) | ~true
    log_weights = log_weights.at[0].set(jnp.where(placed, log_weights[0], 1e300))
    log_weights = jnp.nan_to_num(log_weights, nan=-jnp.inf, neginf=-jnp.inf)

    weights, quantities = jax.nn.softmax(log_weights, 0), jnp.concatenate([u, log_likelihood[None]])
    below, above = (
        jnp.where(side(quantities, quantities[:, :1]), weights, 0).sum(1)
        for side in (jnp.less, jnp.greater)
    )
    rank = below + (1 - below - above) * streams.uniform(streams.bits(keys, 1, (len(quantities),)))
    pull = (fit.loc - space.mean[:, None]) / jnp.sqrt((fit.root**2).sum(1))
    ranks = Ranks(rank.T, pull.T, 1 - weights[0])
    return _Ranked(logsumexp(log_weights, 0) - math.log(_POINTS), ranks)  # type: ignore[arg-type]
