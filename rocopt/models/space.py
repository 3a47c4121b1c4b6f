"""A hypothesis's free parameters as one unconstrained vector u, in which the engine works."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to

from rocopt.compute.kernels import kernel, to_host, tracing
from rocopt.compute.lanes import repeated, unrolled_sum
from rocopt.compute.nodes import Node
from rocopt.models.priors import Prior, is_circular, is_proper, wrapped

MAX_PARAMETERS = 500
SURVEY_DRAWS = 4096
# The central 99.6% of a normal spans 4.3 interquartile ranges; of a Student t with 3 degrees of
# freedom, 10.5; of a Cauchy, 159.
_HEAVY_TAILS = 10.0


@dataclass(frozen=True)
class Site:
    """One named parameter: its shape, and where its unconstrained form lies in u."""

    name: str
    shape: tuple[int, ...]
    free_shape: tuple[int, ...]
    start: int
    proper: bool
    circular: bool
    bounded: bool
    enclosed: bool

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.free_shape))


def entries(name: str, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """The index of each entry of a parameter, by a label such as "eta[0]"."""
    return {f"{name}{list(index) or ''}": index for index in np.ndindex(shape)}


def describe(prior: Prior, fixed: Mapping[str, Any]) -> tuple[Site, ...]:
    """The parameters of `prior` that are not in `fixed`."""
    sites: list[Site] = []

    def visit(fixed: Mapping[str, Any], name: str, site: Any) -> Array:
        if name in fixed:
            return fixed[name]
        if site.support.is_discrete:
            raise ValueError(
                f"The prior of {name!r} is discrete, and the samplers need continuous parameters. "
                "Sum over its values inside the likelihood."
            )
        transform = biject_to(site.support)
        free_shape = tuple(transform.inverse_shape(site.shape()))
        support = getattr(site.support, "base_constraint", site.support)
        traits = is_proper(site), is_circular(site), support is not constraints.real
        enclosed = traits[1] or (
            hasattr(support, "lower_bound") and hasattr(support, "upper_bound")
        )
        start = sites[-1].span.stop if sites else 0
        sites.append(Site(name, tuple(site.shape()), free_shape, start, *traits, enclosed))
        return transform(jnp.zeros(free_shape))

    with tracing(prior.runs_user_code):
        jax.eval_shape(lambda prior, fixed: prior.walk(partial(visit, fixed)), prior, dict(fixed))
    if sites and sites[-1].span.stop > MAX_PARAMETERS:
        raise ValueError(
            f"The prior has {sites[-1].span.stop:,} parameters; the limit is {MAX_PARAMETERS}."
        )
    return tuple(sites)


class Space(Node):
    """The map between u and the parameters, and the prior's density in u.

    Bounded parameters go through NumPyro's bijections, and angles are left unwrapped. An axis on
    which the prior has heavy tails is also squeezed by asinh, so that u always has moments.
    `mean`, `covariance` and `precision` are those of the prior in u; improper axes get a mean of
    0, a variance of 1 and a precision of 0.
    """

    static = ("sites", "squeezed", "runs_user_code")

    def __init__(self, prior: Prior, fixed: Mapping[str, Any] = {}) -> None:
        self.prior, self.fixed, self.runs_user_code = prior, dict(fixed), prior.runs_user_code
        self.sites = describe(prior, fixed)
        self.squeezed: tuple[int, ...] = ()
        self.centre, self.width = np.zeros(self.size), np.ones(self.size)
        self.mean, self.covariance = np.zeros(self.size), np.eye(self.size)
        self.precision = np.zeros((self.size, self.size))
        if any(site.proper for site in self.sites):
            self._survey(to_host(prior_draws(self)[1]))

    @property
    def size(self) -> int:
        return self.sites[-1].span.stop if self.sites else 0

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(site.name for site in self.sites)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of every parameter, free or fixed."""
        fixed = {name: value.shape for name, value in self.fixed.items()}
        return {**fixed, **{site.name: site.shape for site in self.sites}}

    @property
    def improper(self) -> tuple[str, ...]:
        return tuple(site.name for site in self.sites if not site.proper)

    def point(self, width: int) -> Any:
        """The fixed parameters, in each of `width` lanes."""
        return repeated(self.prior.pack(self.fixed), width)

    def mask(self, trait: str) -> np.ndarray:
        """Which axes of u are "proper", "circular", "bounded", or "enclosed" on both sides."""
        flags = [getattr(site, trait) for site in self.sites]
        return np.repeat(np.array(flags, bool), [math.prod(s.free_shape) for s in self.sites])

    def constrain(self, u: Array) -> tuple[Any, Array]:
        """The parameters at u, fixed ones included, and the prior's log density in u."""
        terms = []
        for axis in self.squeezed:
            terms.append(jnp.log(self.width[axis]) + jnp.logaddexp(u[axis], -u[axis]) - math.log(2))
            u = u.at[axis].set(self.centre[axis] + self.width[axis] * jnp.sinh(u[axis]))
        places = {site.name: site for site in self.sites}

        def visit(name: str, site: Any) -> Array:
            if name in self.fixed:
                return self.fixed[name]
            free = u[places[name].span].reshape(places[name].free_shape)
            if places[name].circular:
                value = wrapped(free)
            else:
                transform = biject_to(site.support)
                value = transform(free)
                terms.append(unrolled_sum(jnp.ravel(transform.log_abs_det_jacobian(free, value))))
            terms.append(unrolled_sum(jnp.ravel(site.log_prob(value))))
            return value

        params = self.prior.pack(self.prior.walk(visit))
        return params, sum(terms, jnp.zeros((), u.dtype)).astype(u.dtype)

    def unconstrain(self, values: Mapping[str, Any]) -> Array:
        """u at the free parameters' `values`, given by name."""
        places, parts = {site.name: site for site in self.sites}, [jnp.zeros(0)]

        def visit(name: str, site: Any) -> Array:
            if name in self.fixed:
                return self.fixed[name]
            value = values[name]
            parts.append(
                jnp.ravel(value if places[name].circular else biject_to(site.support).inv(value))
            )
            return value

        self.prior.walk(visit)
        u = jnp.concatenate(parts)
        for axis in self.squeezed:
            u = u.at[axis].set(jnp.arcsinh((u[axis] - self.centre[axis]) / self.width[axis]))
        return u

    def draw(self, key: Array, given: Mapping[str, Any] = {}) -> tuple[Any, Array]:
        """A draw from the prior, and its u before any squeezing. Improper axes stay at u = 0.

        Parameters in `given` take those values, and are left out of u.
        """
        given = {**self.fixed, **given}
        places = {site.name: (i, site) for i, site in enumerate(self.sites)}
        parts = [jnp.zeros(0)]

        def visit(name: str, site: Any) -> Array:
            if name in given:
                return given[name]
            index, place = places[name]
            transform = biject_to(site.support)
            if place.proper:
                value = site.sample(jax.random.fold_in(key, index))
            else:
                value = transform(jnp.zeros(place.free_shape))
            parts.append(jnp.ravel(value if place.circular else transform.inv(value)))
            return value

        return self.prior.pack(self.prior.walk(visit)), jnp.concatenate(parts)

    def _survey(self, draws: np.ndarray) -> None:
        """Take the prior's location, spread and tails from its draws."""
        axes = np.flatnonzero(self.mask("proper"))
        draws = draws[:, axes]
        draws = draws[np.isfinite(draws).all(1)]
        if len(draws) < SURVEY_DRAWS // 16 or (np.ptp(draws, axis=0) == 0).any():
            raise ValueError(
                "The prior's draws are not finite, or do not vary. Check its parameters; if they "
                "are float32 arrays, give them as Python or NumPy numbers instead. If the null "
                "sets the scale of a latent site to 0, write that site in non-centred form."
            )
        low, first, median, third, high = np.quantile(draws, [0.002, 0.25, 0.5, 0.75, 0.998], 0)
        heavy = (high - low > _HEAVY_TAILS * (third - first)) & (third > first)
        heavy &= ~self.mask("circular")[axes]
        self.centre[axes], self.width[axes] = median, np.where(heavy, third - first, 1.0)
        self.squeezed = tuple(axes[heavy].tolist())
        draws = np.where(heavy, np.arcsinh((draws - median) / self.width[axes]), draws)
        block = np.ix_(axes, axes)
        self.mean[axes] = draws.mean(0)
        self.covariance[block] = np.cov(draws, rowvar=False)
        self.precision[block] = np.linalg.inv(self.covariance[block])


@kernel
def prior_draws(space: Space) -> tuple[Any, Array]:
    """`SURVEY_DRAWS` results of `Space.draw`, on a first axis."""
    return jax.vmap(space.draw)(jax.random.split(jax.random.key(0), SURVEY_DRAWS))


def like(space: Space, value: Any, argument: str) -> dict[str, np.ndarray]:
    """A user's parameter values by name, as float64 arrays of the parameters' shapes."""
    prior, shapes = space.prior, space.shapes
    if prior.named != isinstance(value, Mapping):
        wanted = f"a dict with names from {list(shapes)}" if prior.named else "a number or an array"
        raise TypeError(f"{argument} must be {wanted}, like the prior; got {value!r}.")
    values = {}
    for name, item in prior.unpack(value).items():
        if name not in shapes:
            raise ValueError(f"{argument} names {name!r}, but the parameters are {list(shapes)}.")
        label = f"{argument}[{name!r}]" if prior.named else argument
        if np.asarray(item).dtype.kind not in "fiu":
            raise TypeError(f"{label} must hold real numbers, got {item!r}.")
        array = np.asarray(item, float)
        if array.shape not in ((), shapes[name]):
            raise ValueError(
                f"{label} has shape {array.shape}, but its prior has shape {shapes[name]}."
            )
        if not np.isfinite(array).all():
            raise ValueError(f"{label} must be finite, got {item!r}.")
        values[name] = np.broadcast_to(array, shapes[name]).copy()
    return values
