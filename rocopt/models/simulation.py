"""The parameters that a study's datasets are drawn at, and the drawing itself."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from jax import Array

from rocopt.compute.kernels import Node, kernel
from rocopt.compute.lanes import lanes_last
from rocopt.compute.streams import Use, branch, jax_keys
from rocopt.models import BaseModel
from rocopt.models.priors import IndependentPrior, is_proper
from rocopt.models.space import Space, like


class Truth(Node):
    """One hypothesis's true parameters: given values or distributions, or else the prior."""

    def __init__(self, space: Space, given: Any, argument: str) -> None:
        prior, shapes = space.prior, space.shapes
        if given is not None and prior.named != isinstance(given, Mapping):
            like(space, given, argument)
        parts = {} if given is None else prior.unpack(given)
        random = {k: v for k, v in parts.items() if isinstance(v, dist.Distribution)}
        if parts:  # a distribution's name and shape are checked as those of its values
            values = {k: np.zeros(v.shape()) if k in random else v for k, v in parts.items()}
            parts = like(space, prior.pack(values), argument)
        self.values = {k: v for k, v in parts.items() if k not in random}
        self.random = IndependentPrior(
            {k: v if v.shape() else v.expand(shapes[k]) for k, v in random.items()}, argument
        )
        improper = [k for k in space.improper if k not in parts]
        if improper := improper + [k for k, v in random.items() if not is_proper(v)]:
            raise ValueError(
                f"Data cannot be simulated from the improper prior of {', '.join(improper)}. "
                f"Give a value or a proper distribution in {argument}=."
            )

    def draw(self, space: Space, key: Array, borrowed: Mapping[str, Any] = {}) -> Any:
        """One value. `borrowed` values stand in for draws from the prior."""
        sites = self.random.sites
        key, *keys = jax.random.split(key, 1 + len(sites))
        drawn = {name: sites[name].sample(k) for name, k in zip(sites, keys, strict=True)}
        return space.draw(key, {**borrowed, **self.values, **drawn})[0]

    def describe(self, space: Space) -> Any:
        """The values as plain lists, and the names of the distributions."""
        known = {**space.fixed, **self.values}
        words = dict.fromkeys(space.names, "prior") | {k: v.tolist() for k, v in known.items()}
        for name, site in self.random.sites.items():
            words[name] = type(getattr(site, "base_dist", site)).__name__
        return space.prior.pack(words)


def truths_of(model: BaseModel, null_signal: Any, signal: Any) -> tuple[Truth, Truth]:
    """The truths under H0 and H1, from a user's arguments."""
    null = Truth(model.spaces[0], null_signal, "null_signal")
    return null, Truth(model.spaces[1], signal, "signal")


def one_of_batch(shapes: Any) -> Any:
    """The shapes and types of a batch's datasets, without the first axis."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), shapes)


def dataset_shapes(model: BaseModel, truths: tuple[Truth, Truth]) -> Any:
    """The shapes and types of one dataset, which must be the same under both hypotheses."""
    streams = np.zeros((2, 1), np.uint32)
    params = true_parameters.shapes(model, truths, streams, np.int64(0))
    batches = [simulate.shapes(model, params[h], streams, h=h) for h in (0, 1)]
    under0, under1 = one_of_batch(batches)
    if under0 != under1:
        shown = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", [under0, under1])
        raise ValueError(
            "Both hypotheses must simulate data of one shape and type, but H0 gives {} and H1 "
            "gives {}.".format(*shown)
        )
    return under0


def draw(
    model: BaseModel, truths: tuple[Truth, Truth], streams: np.ndarray, h: int
) -> tuple[Any, tuple[Any, Any]]:
    """A batch of datasets under hypothesis `h`, and both hypotheses' true parameters."""
    params = true_parameters(model, truths, branch(streams, Use.TRUTH), h)
    return simulate(model, params[h], branch(streams, Use.DATA), h=h), params


@kernel
def true_parameters(
    model: BaseModel, truths: tuple[Truth, Truth], streams: Array, h: Array
) -> tuple[Any, Any]:
    """Both hypotheses' parameters for each dataset, with the lanes last, when `h` is true.

    The false hypothesis takes the shared parameters from the true one.
    """

    def both(key: Array) -> tuple[Any, Any]:
        keys = jax.random.split(key)
        params = [truths[i].draw(model.spaces[i], keys[i]) for i in (0, 1)]
        shared = {k: jax.numpy.where(h == 0, params[0][k], params[1][k]) for k in model.shared}
        if shared:
            params = [truths[i].draw(model.spaces[i], keys[i], shared) for i in (0, 1)]
        return params[0], params[1]

    return lanes_last(jax.vmap(both)(jax_keys(streams)))


@kernel
def simulate(model: BaseModel, params: Any, streams: Array, *, h: int) -> Any:
    """One dataset a lane, with the datasets first."""

    def one(key: Array, params: Any) -> Any:
        data = model.draw_data(h, key, params)
        return jax.tree.map(jax.numpy.asarray, data, is_leaf=lambda x: isinstance(x, list))

    return jax.vmap(one, (0, -1))(jax_keys(streams), params)
