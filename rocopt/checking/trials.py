"""`check`: whether a model's simulator agrees with its likelihood.

Each dataset's true parameters are hidden among importance samples. If the model is right, then
given the whole set, each point is the true one with a chance equal to its weight. So the truth's
weighted rank is exactly uniform, and the Bayes factor from such a set gives exactly the odds of the
true hypothesis. A poor fit to the posterior costs power, but cannot raise a false alarm.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from rocopt.base.arguments import seed_number, whole_number
from rocopt.checking.verdict import Check, Ranks, Trials, verdict
from rocopt.compute import lanes, streams
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import where_lanes
from rocopt.compute.streams import Use, branch, dataset_streams, jax_keys
from rocopt.inference.engines.adaptive import EFFORTS, Side
from rocopt.inference.fit.pseudo_target import Fit, Shape
from rocopt.inference.options import Plan
from rocopt.inference.target import Target, log_likelihoods, log_posterior, summarise
from rocopt.inference.widths import batch_width
from rocopt.models import BaseModel
from rocopt.models.base import check_model
from rocopt.models.priors import wrapped
from rocopt.models.simulation import dataset_shapes, simulate, truths_of
from rocopt.runs.collect import over_batches

MIN_DATASETS, MAX_DATASETS = 100, 1_000_000
_POINTS = 64
_EFFORT = replace(EFFORTS[0], float64=True)
# Below this quality the truth would outweigh all the fit's samples, so neighbours rank it instead.
_USABLE_QUALITY = 0.1


class _Cloud(NamedTuple):
    log_evidence: Any
    ranks: Ranks


def check(model: BaseModel, datasets: int = 2000, seed: int = 0) -> Check:
    """Test that the model's simulator draws from its likelihood, under both hypotheses.

    The result is true if the model passed. Print it to see each test and the likely cause of a
    failure. A correct model fails with a probability of at most 0.2%.

    Args:
        model: The test, with a simulator and proper priors.
        datasets: How many to simulate. Four times as many show a slip of half the size.
        seed: It fixes every random draw.
    """
    model, seed = check_model(model), seed_number(seed)
    datasets = whole_number("datasets", datasets, MIN_DATASETS, MAX_DATASETS)
    if improper := sorted({name for space in model.spaces for name in space.improper}):
        raise ValueError(
            f"check draws parameters from their priors, and the prior of {', '.join(improper)} is "
            "improper. Check the same likelihood and simulator with a proper prior in its place."
        )
    x = dataset_shapes(model, truths_of(model, None, None))
    width = batch_width(model, x, Plan(evaluations=_POINTS), None, datasets)
    trials = over_batches(lambda i: _trials(model, dataset_streams(seed, 0, i)), datasets, width)
    return verdict(model, trials)


def _trials(model: BaseModel, keys: np.ndarray) -> Trials:
    """One batch of datasets, each from the hypothesis that a fair coin chose."""
    from_h1 = branch(keys, Use.MIXTURE)[0] % 2 == 1
    params = _from_priors(model, branch(keys, Use.TRUTH))
    xs = to_host([simulate(model, params[h], branch(keys, Use.DATA), h=h) for h in (0, 1)])
    summaries = summarise(model, where_lanes(from_h1, xs[1], xs[0]))
    values = log_likelihoods(model, summaries, params)
    log_m, ranks = list(values), []
    for h in 0, 1:
        if model.spaces[h].size:
            side = Side(model, summaries, keys, np.ones_like(from_h1), h, _EFFORT)
            log_m[h], found = _ranked(side, params[h], from_h1 == h)
        ranks.append(found if model.spaces[h].size else None)
    return Trials(from_h1, np.stack(values, 1), np.stack(log_m, 1), tuple(ranks))


def _ranked(side: Side, params: Any, true: np.ndarray) -> _Cloud:
    """The side's evidence for every dataset, and the ranks of `params` where they are `true`."""

    def cloud(nearby: bool) -> _Cloud:
        common = side.model, side.summaries, side.fit, params, true
        return to_host(_cloud(*common, branch(side.keys, Use.EVIDENCE), nearby, h=side.h))

    found, poor = cloud(False), true & (np.asarray(side.warm.quality) < _USABLE_QUALITY)
    if poor.any():
        found = found._replace(ranks=where_lanes(poor, cloud(True).ranks, found.ranks))
    return found


@kernel
def _from_priors(model: BaseModel, keys: Array) -> list[Any]:
    """Independent parameters for both hypotheses, with the lanes last."""

    def both(key: Array) -> list[Any]:
        return [model.spaces[h].draw(jax.random.fold_in(key, h))[0] for h in (0, 1)]

    return lanes.lanes_last(jax.vmap(both)(jax_keys(keys)))


@kernel
def _cloud(
    model: BaseModel,
    summaries: Any,
    fit: Fit,
    params: Any,
    true: Array,
    keys: Array,
    nearby: Array,
    *,
    h: int,
) -> _Cloud:
    """Weighted points, the first of which is `params` wherever those are `true`.

    They are independent draws from the fit. With `nearby`, they and the truth are instead each one
    symmetric step from a common centre, which leaves the posterior's density as their weight.
    """
    target, space = Target(model, summaries, h, jnp.float64), model.spaces[h]
    truth = jax.vmap(lambda p: space.unconstrain(space.prior.unpack(p)), -1, -1)(params)
    truth = jnp.where(target.circular[:, None], fit.loc + wrapped(truth - fit.loc), truth)
    shape = Shape(jnp.where(nearby, 0, fit.skew)[:, None])
    z = shape.quantile(2 * streams.unit(streams.bits(keys, 0, (space.size, _POINTS))) - 1)[0]
    u = fit.place(z)
    u = jnp.where(nearby, truth[:, None] + (u - u[:, :1]) / math.sqrt(space.size), u)
    u = u.at[:, 0].set(jnp.where(true, truth, u[:, 0]))

    log_prior, log_likelihood = target.at_points(u, None)
    one_turn = (jnp.abs(u - fit.loc[:, None])[target.circular] <= math.pi).all(0)
    log_fit = jnp.where(one_turn, shape.log_density(fit.standardise(u)) - fit.log_volume, jnp.inf)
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
    rank = below + (1 - below - above) * streams.unit(streams.bits(keys, 1, (len(quantities),)))
    pull = (fit.loc - space.mean[:, None]) / jnp.sqrt((fit.root**2).sum(1))
    ranks = Ranks(rank.T, pull.T, 1 - weights[0])
    return _Cloud(logsumexp(log_weights, 0) - math.log(_POINTS), ranks)
