"""Where each of a prior's parameters lies in the unconstrained vector u."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform, biject_to

from rocopt.compute.kernels import tracing
from rocopt.models.priors import Prior, Visit, base_support, is_circular

MAX_PARAMETERS = 500


@dataclass(frozen=True)
class Site:
    """One named parameter, and its place in u.

    Attributes:
        unconstrained_shape: That of the array which NumPyro's bijection maps to the parameter.
        kept: The flat indices of that array's entries that are in u, or None for all of them. The
            others belong to the prior's padding, and stay at 0.
        start: The parameter's first axis in u.
        bounded: Whether its support is less than the real line.
        enclosed: Whether its support ends on both sides, or is a circle.
    """

    name: str
    shape: tuple[int, ...]
    unconstrained_shape: tuple[int, ...]
    kept: tuple[int, ...] | None
    start: int
    proper: bool
    circular: bool
    bounded: bool
    enclosed: bool

    @property
    def free_shape(self) -> tuple[int, ...]:
        """The shape of what u holds of this parameter."""
        return self.unconstrained_shape if self.kept is None else (len(self.kept),)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.free_shape))

    def read(self, u: Annotated[Array, "size"]) -> Annotated[Array, "*unconstrained"]:
        """This parameter's unconstrained array."""
        own = u[self.span]
        if self.kept is not None:
            source = np.full(math.prod(self.unconstrained_shape), len(self.kept))
            source[list(self.kept)] = np.arange(len(self.kept))
            own = jnp.append(own, 0)[source]
        return own.reshape(self.unconstrained_shape)

    def flatten(self, unconstrained: Annotated[Array, "*unconstrained"]) -> Array:
        """The inverse of `read`: this parameter's span of u."""
        flat = jnp.ravel(unconstrained)
        return flat if self.kept is None else flat[np.array(self.kept, int)]


def describe(prior: Prior, fixed: Mapping[str, ArrayLike]) -> tuple[Site, ...]:
    """The parameters of `prior` that are not in `fixed`."""
    traits: dict[str, dict[str, bool]] = {}
    event_dims: dict[str, int] = {}

    def visit(fixed: Mapping[str, ArrayLike], at: Visit) -> tuple[Array, Array | None]:
        if at.name in fixed:
            return at.part(fixed[at.name]), None
        transform, support = bijection(at), base_support(at.distribution)
        circular = is_circular(at.distribution)
        has_ends = hasattr(support, "lower_bound") and hasattr(support, "upper_bound")
        event_dims[at.name] = support.event_dim
        traits[at.name] = {
            "proper": prior.is_proper(at),
            "circular": circular,
            "bounded": support is not constraints.real,
            "enclosed": circular or has_ends,
        }
        unconstrained = jnp.zeros(transform.inverse_shape(at.distribution.shape()))
        return transform(unconstrained), unconstrained

    with tracing(prior.runs_user_code):
        walked = jax.eval_shape(
            lambda prior, fixed: prior.walk(partial(visit, fixed)), prior, dict(fixed)
        )

    sites, size = [], 0
    for name in traits:
        shape, unconstrained_shape = walked[name].value.shape, walked[name].note.shape
        kept = _kept(prior.padding(name), event_dims[name], unconstrained_shape)
        sites.append(Site(name, shape, unconstrained_shape, kept, size, **traits[name]))
        size = sites[-1].span.stop
    if size > MAX_PARAMETERS:
        raise ValueError(f"The prior has {size:,} parameters; the limit is {MAX_PARAMETERS}.")
    return tuple(sites)


def per_event(padding: Array | np.ndarray, event_dim: int) -> ArrayLike:
    """One flag for each event, such as a point of a simplex, from equal flags for its entries."""
    return padding.all(tuple(range(-event_dim, 0)))


def bijection(at: Visit) -> Transform:
    """The map onto a parameter's support, or else a refusal with the remedy."""
    support = at.distribution.support
    if support.is_discrete:
        raise ValueError(
            f"The prior of {at.name!r} is discrete, and the samplers need continuous parameters. "
            "It can be summed out only if it is not tested, and is among the names in latent=, "
            "where those are given. Or else sum over its values inside the likelihood."
        )
    try:
        return biject_to(support)
    except NotImplementedError:
        raise ValueError(
            f"NumPyro has no unconstrained form for the support of {at.name!r}, {support}. Compute "
            "it from other parameters: a direction, for example, as a normal vector over its norm."
        ) from None


def _kept(
    padding: np.ndarray | None, event_dim: int, unconstrained_shape: tuple[int, ...]
) -> tuple[int, ...] | None:
    if padding is None:
        return None
    events = np.ravel(per_event(padding, event_dim))
    entries = np.repeat(events, math.prod(unconstrained_shape) // events.size)
    return tuple(np.flatnonzero(~entries).tolist())
