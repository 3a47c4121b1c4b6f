"""Priors as a sequence of named NumPyro distributions, each of which may depend on earlier ones."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from rocopt.compute.nodes import Node

# Called with a parameter's name and distribution, in order; returns the parameter's value.
Visitor = Callable[[str, dist.Distribution], Array]
UNNAMED = "eta"


class Phase(dist.Distribution):
    """The uniform distribution on the circle. Values lie in [−π, π], and chains wrap round."""

    support = constraints.circular

    def __init__(self, batch_shape: tuple[int, ...] = ()) -> None:
        super().__init__(batch_shape=batch_shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return jax.random.uniform(key, self.shape(sample_shape), minval=-math.pi, maxval=math.pi)

    def log_prob(self, value: Any) -> Array:
        shape = jnp.broadcast_shapes(jnp.shape(value), self.batch_shape)
        return jnp.full(shape, -math.log(2 * math.pi))


class Prior(Node):
    """The interface: `walk` visits every parameter, and `pack` gives the structure users see."""

    named = True

    def walk(self, visit: Visitor) -> dict[str, Array]:
        raise NotImplementedError

    def pack(self, values: Mapping[str, Any]) -> Any:
        return dict(values) if self.named else values[UNNAMED]

    def unpack(self, params: Any) -> dict[str, Any]:
        return dict(params) if self.named else {UNNAMED: params}


class IndependentPrior(Prior):
    """One distribution, or a dict of independent ones. None or {} means no parameters."""

    static = ("named", "layout", "order")

    def __init__(self, prior: Any, argument: str = "prior") -> None:
        prior = {} if prior is None else prior
        self.named = isinstance(prior, Mapping)
        sites = self.unpack(prior)
        for name, site in sites.items():
            if not isinstance(name, str) or not isinstance(site, dist.Distribution):
                raise TypeError(
                    f"{argument} must be a NumPyro distribution or a dict of them by name, such "
                    f"as numpyro.distributions.Normal(0.0, 1.0); got {site!r}."
                )
        # Whole numbers, as in Normal(0, 1), are real parameters too.
        sites = jax.tree.map(lambda x: np.array(x, np.result_type(x.dtype, float)), _arrays(sites))
        leaves, self.layout = jax.tree.flatten(sites)
        # NumPyro orders a distribution's arrays differently in each process. Taking them by name
        # gives the same program every time, which the compilation cache relies on.
        rank = {id(leaf): i for i, leaf in enumerate(_by_name(sites))}
        by_name = sorted(range(len(leaves)), key=lambda i: rank.get(id(leaves[i]), -1))
        self.arrays = [leaves[i] for i in by_name]
        self.order = tuple(by_name.index(i) for i in range(len(leaves)))

    def __reduce__(self) -> tuple[Any, ...]:
        return IndependentPrior, (self.pack(self.sites),)  # `layout` holds in this process only

    @property
    def sites(self) -> dict[str, dist.Distribution]:
        return jax.tree.unflatten(self.layout, [self.arrays[i] for i in self.order])

    def walk(self, visit: Visitor) -> dict[str, Array]:
        return {name: visit(name, site) for name, site in self.sites.items()}


def _arrays(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)


def _by_name(item: Any) -> Iterator[np.ndarray]:
    if isinstance(item, np.ndarray):
        yield item
    elif isinstance(item, list | tuple):
        for part in item:
            yield from _by_name(part)
    elif not isinstance(item, type):
        fields = item if isinstance(item, dict) else getattr(item, "__dict__", {})
        for name in sorted(fields):
            yield from _by_name(fields[name])


def is_proper(site: dist.Distribution) -> bool:
    """Whether a distribution integrates to 1. One that cannot be sampled is taken not to."""
    inner = site
    while inner is not None:
        if isinstance(inner, dist.MaskedDistribution):
            return False
        inner = getattr(inner, "base_dist", None)
    try:
        jax.eval_shape(site.sample, jax.random.key(0))
    except NotImplementedError:
        return False
    return True


def is_circular(site: dist.Distribution) -> bool:
    """Whether a distribution's values are angles."""
    support = site.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return isinstance(support, type(constraints.circular))


def wrapped(angle: Array) -> Array:
    """The same angle, in [−π, π]."""
    return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))
