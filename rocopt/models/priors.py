"""Priors as a sequence of named NumPyro distributions, each of which may depend on earlier ones."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to

from rocopt.compute.axes import PyTree
from rocopt.compute.lanes import unrolled_sum
from rocopt.compute.nodes import Node
from rocopt.models.axes import Params, PriorLike
from rocopt.models.far_tails import with_exact_tail

#: The internal name of the parameter of a prior that is one distribution, not a dict.
UNNAMED = "eta"
#: What masks, `to_event` and plates put around a distribution.
WRAPPERS = dist.MaskedDistribution, dist.Independent, dist.ExpandedDistribution


class Visit(NamedTuple):
    """A parameter that a walk through the prior has reached.

    A parameter inside a NumPyro `scan` is a series, which is visited one step at a time. `step` is
    then the index on its first axis, and `distribution` is that of this step alone.
    """

    name: str
    distribution: dist.Distribution
    step: Array | None = None

    def part(self, whole: ArrayLike) -> Any:
        """This step's slice of an array that covers the whole parameter, or else all of it."""
        return whole if self.step is None else jnp.asarray(whole)[self.step]

    def key(self, key: Array) -> Array:
        """A random key for this visit, from one for the whole parameter."""
        return key if self.step is None else jax.random.fold_in(key, self.step)


class Visited(NamedTuple):
    """A parameter's value in a walk, with the visitor's note. A series has its steps first."""

    value: Annotated[Array, "*parameter"]
    note: PyTree
    #: The prior's log density at `value`, as one number. None unless it was asked for.
    log_density: Array | None


#: Returns the parameter's value, and a note of any other arrays that the caller wants back. It may
#: run inside a compiled loop, so arrays cannot leave it in any other way.
Visitor = Callable[[Visit], tuple[Array, PyTree]]


class Phase(dist.Distribution):
    """The uniform distribution on the circle. Values lie in [−π, π], and chains wrap round.

    Args:
        batch_shape: The shape of an array of independent angles. By default there is one.
    """

    support = constraints.circular

    def __init__(self, batch_shape: tuple[int, ...] = ()) -> None:
        super().__init__(batch_shape=batch_shape)

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        return jax.random.uniform(key, self.shape(sample_shape), minval=-math.pi, maxval=math.pi)

    def log_prob(self, value: ArrayLike) -> Array:
        shape = jnp.broadcast_shapes(jnp.shape(value), self.batch_shape)
        return jnp.full(shape, -math.log(2 * math.pi))


class Prior(Node):
    """The joint prior of some named parameters."""

    #: Whether users see the parameters as a dict. Otherwise there is one, and they see an array.
    named = True

    def walk(self, visit: Visitor, scored: Collection[str] = ()) -> dict[str, Visited]:
        """Visit each parameter in turn, given the values that `visit` chose for the earlier ones.

        The log density is computed for the parameters named in `scored`.
        """
        raise NotImplementedError

    def is_proper(self, at: Visit) -> bool:
        """Whether this parameter's prior integrates to 1, and can be drawn from."""
        return is_proper(at.distribution)

    def padding(self, name: str) -> Annotated[np.ndarray, "*parameter, bool"] | None:
        """A mask of the parameter's entries that have no prior and no effect, or None if none."""
        return None

    def pack(self, values: Mapping[str, Any]) -> Params:
        """Values by name, in the structure that users see."""
        return dict(values) if self.named else values[UNNAMED]

    def unpack(self, params: Params) -> dict[str, Any]:
        """The inverse of `pack`."""
        return dict(params) if self.named else {UNNAMED: params}

    def values(self, walked: Mapping[str, Visited]) -> Params:
        """The values that a walk chose, in the structure that users see."""
        return self.pack({name: found.value for name, found in walked.items()})


class IndependentPrior(Prior):
    """One distribution, or a dict of independent ones. None or {} means no parameters."""

    static = ("named", "layout", "order")

    def __init__(self, prior: PriorLike | None, argument: str = "prior") -> None:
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
        sites = _as_numpy({name: with_exact_tail(site) for name, site in sites.items()})
        sites = jax.tree.map(lambda x: np.array(x, np.result_type(x.dtype, float)), sites)
        leaves, self.layout = jax.tree.flatten(sites)
        # NumPyro orders a distribution's arrays differently in each process. Taking them by name
        # gives the same program every time, which the compilation cache relies on.
        rank = {id(leaf): i for i, leaf in enumerate(_arrays_by_name(sites))}
        by_name = sorted(range(len(leaves)), key=lambda i: rank.get(id(leaves[i]), -1))
        self.arrays = [leaves[i] for i in by_name]
        self.order = tuple(by_name.index(i) for i in range(len(leaves)))

    def __reduce__(self) -> tuple[Any, ...]:
        return IndependentPrior, (self.pack(self.sites),)  # `layout` holds in this process only

    @property
    def sites(self) -> dict[str, dist.Distribution]:
        """The distributions by name, rebuilt from `arrays`."""
        return jax.tree.unflatten(self.layout, [self.arrays[i] for i in self.order])

    def walk(self, visit: Visitor, scored: Collection[str] = ()) -> dict[str, Visited]:
        walked = {}
        for name, site in self.sites.items():
            value, note = visit(Visit(name, site))
            log_density = sum_all(site.log_prob(value)) if name in scored else None
            walked[name] = Visited(value, note, log_density)
        return walked


def _as_numpy(tree: PyTree) -> PyTree:
    return jax.tree.map(np.asarray, tree)


def _arrays_by_name(item: object) -> Iterator[np.ndarray]:
    """The arrays inside an object, in the alphabetical order of the attributes that hold them."""
    if isinstance(item, np.ndarray):
        yield item
    elif isinstance(item, list | tuple):
        for part in item:
            yield from _arrays_by_name(part)
    elif not isinstance(item, type):
        fields = item if isinstance(item, dict) else getattr(item, "__dict__", {})
        for name in sorted(fields):
            yield from _arrays_by_name(fields[name])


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


def unwrapped(site: dist.Distribution) -> dist.Distribution:
    """The distribution under any masks, plates and `to_event`."""
    while isinstance(site, WRAPPERS):
        site = site.base_dist
    return site


def base_support(site: dist.Distribution) -> constraints.Constraint:
    """A distribution's support, without the grouping of entries into events by `to_event`."""
    support = site.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def is_circular(site: dist.Distribution) -> bool:
    """Whether a distribution's values are angles."""
    return isinstance(base_support(site), type(constraints.circular))


def in_support(site: dist.Distribution, value: ArrayLike) -> Array:
    """Whether every entry of `value` is possible. Any number is a possible angle."""
    return jnp.array(True) if is_circular(site) else jnp.all(site.support(value))


def interior(site: dist.Distribution) -> Array:
    """A point inside a continuous distribution's support: the one whose unconstrained form is 0."""
    transform = biject_to(site.support)
    return transform(jnp.zeros(transform.inverse_shape(site.shape())))


def sum_all(terms: ArrayLike) -> Array:
    """The sum over all axes, in the form that XLA fuses best."""
    return unrolled_sum(jnp.ravel(terms)) if jnp.ndim(terms) else jnp.asarray(terms)


def wrapped(angle: Array) -> Array:
    """The same angle, in [−π, π]."""
    return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))
