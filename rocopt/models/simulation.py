"""The parameters that a study's datasets are drawn at, and the drawing itself."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from rocopt.compute.axes import Keys, Scalar, Streams
from rocopt.compute.kernels import kernel
from rocopt.compute.lanes import lanes_last
from rocopt.compute.nodes import Node
from rocopt.compute.streams import Use, branch, jax_keys
from rocopt.models.axes import (
    Dataset,
    Datasets,
    DatasetShapes,
    LaneParams,
    Params,
    ParamsLike,
    SignalLike,
)
from rocopt.models.base import BaseModel
from rocopt.models.priors import IndependentPrior, is_proper
from rocopt.models.space import Space, checked_params


class TrueParameters(Node):
    """One hypothesis's true parameters: given `values`, given `random` ones, or else the prior."""

    def __init__(self, space: Space, given: SignalLike, argument: str) -> None:
        prior, shapes = space.prior, space.shapes
        if given is not None and prior.named != isinstance(given, Mapping):
            checked_params(space, given, argument)
        parts = {} if given is None else prior.unpack(given)
        random = {k: v for k, v in parts.items() if isinstance(v, dist.Distribution)}
        if parts:  # a distribution's name and shape are checked as those of its values
            values = {k: np.zeros(v.shape()) if k in random else v for k, v in parts.items()}
            parts = checked_params(space, prior.pack(values), argument)
        self.values = {k: v for k, v in parts.items() if k not in random}
        self.random = IndependentPrior(
            {k: v if v.shape() else v.expand(shapes[k]) for k, v in random.items()}, argument
        )
        improper = [name for name in space.improper if name not in parts]
        improper += [name for name, site in random.items() if not is_proper(site)]
        if improper:
            raise ValueError(
                f"Data cannot be simulated from the improper prior of {', '.join(improper)}. "
                f"Give a value or a proper distribution in {argument}=."
            )

    def draw(self, space: Space, key: Array, borrowed: Mapping[str, Array] = {}) -> Params:
        """One value. `borrowed` values stand in for draws from the prior."""
        sites = self.random.sites
        key, *keys = jax.random.split(key, 1 + len(sites))
        drawn = {name: sites[name].sample(k) for name, k in zip(sites, keys, strict=True)}
        return space.draw(key, {**borrowed, **self.values, **drawn})[0]

    def describe(self, space: Space) -> ParamsLike:
        """The values as plain lists, and the names of the distributions."""
        known = {**space.fixed, **self.values}
        words = dict.fromkeys(space.names, "prior") | {k: v.tolist() for k, v in known.items()}
        for name, site in self.random.sites.items():
            words[name] = type(getattr(site, "base_dist", site)).__name__
        return space.prior.pack(words)


#: Under H0 and under H1.
Truths = tuple[TrueParameters, TrueParameters]


def truths_of(model: BaseModel, null_signal: SignalLike, signal: SignalLike) -> Truths:
    """The true parameters under H0 and H1, from a user's arguments."""
    for argument, given in ("null_signal", null_signal), ("signal", signal):
        if isinstance(given, Mapping) and (names := [x for x in given if x in model.integrated]):
            raise ValueError(
                f"{argument} names {names[0]!r}, which is integrated out, and so is drawn afresh "
                "for each dataset. To fix it, simulate from a model that has it as a parameter, "
                "such as from_numpyro(..., latent=()), given as truth=."
            )
    under0 = TrueParameters(model.spaces[0], null_signal, "null_signal")
    return under0, TrueParameters(model.spaces[1], signal, "signal")


def parameter_shapes(space: Space) -> Params:
    """The shapes and types of a hypothesis's parameters, fixed ones included."""
    shapes = space.shapes.items()
    return space.prior.pack({name: jax.ShapeDtypeStruct(shape, float) for name, shape in shapes})


def draw_dataset(model: BaseModel, h: int, key: Array, params: Params) -> Dataset:
    """One dataset, in which the simulator's lists have become arrays."""
    data = model.draw_data(h, key, params)
    return jax.tree.map(jnp.asarray, data, is_leaf=lambda part: isinstance(part, list))


def dataset_shapes(model: BaseModel) -> DatasetShapes:
    """The shapes and types of one dataset, which must be the same under both hypotheses."""
    under0, under1 = _one_of_each.shapes(model)
    if under0 != under1:
        shown = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", [under0, under1])
        raise ValueError(
            "Both hypotheses must simulate data of one shape and type, but H0 gives {} and H1 "
            "gives {}.".format(*shown)
        )
    return under0


@kernel
def _one_of_each(model: BaseModel) -> list[Dataset]:
    shapes = [parameter_shapes(space) for space in model.spaces]
    params = jax.tree.map(lambda x: jnp.zeros(x.shape), shapes)
    datasets = [draw_dataset(model, h, jax.random.key(0), params[h]) for h in (0, 1)]
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), datasets)  # without weak types


def draw_batch(
    model: BaseModel, truths: Truths, streams: Streams, h: int
) -> tuple[Datasets, tuple[LaneParams, LaneParams]]:
    """A batch of datasets under hypothesis `h`, and both hypotheses' true parameters."""
    params = true_parameters(model, truths, branch(streams, Use.TRUTH), h)
    return simulate_batch(model, params[h], branch(streams, Use.DATA), h=h), params


@kernel
def true_parameters(
    model: BaseModel, truths: Truths, keys: Keys, h: Scalar
) -> tuple[LaneParams, LaneParams]:
    """Both hypotheses' parameters for each dataset, when `h` is true.

    The false hypothesis takes the shared parameters from the true one.
    """

    def both(key: Array) -> tuple[Params, Params]:
        halves = jax.random.split(key)
        params = [truths[i].draw(model.spaces[i], halves[i]) for i in (0, 1)]
        shared = {k: jnp.where(h == 0, params[0][k], params[1][k]) for k in model.shared}
        if shared:
            params = [truths[i].draw(model.spaces[i], halves[i], shared) for i in (0, 1)]
        return params[0], params[1]

    return lanes_last(jax.vmap(both)(jax_keys(keys)))


@kernel
def simulate_batch(model: BaseModel, params: LaneParams, keys: Keys, *, h: int) -> Datasets:
    """One dataset per lane, drawn at that lane's parameters."""
    return jax.vmap(lambda *one: draw_dataset(model, h, *one), (0, -1))(jax_keys(keys), params)
