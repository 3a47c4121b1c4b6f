"""A hypothesis's free parameters as one unconstrained vector u, in which the engine works."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions.transforms import biject_to

from rocopt.compute.axes import Scalar
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import repeated
from rocopt.compute.nodes import Node
from rocopt.models.axes import LaneParams, Params, ParamsLike, RowParams
from rocopt.models.edges import NEAR_EDGE, Edges, edges_of, into_tails, past_edges
from rocopt.models.priors import (
    Prior,
    Visit,
    Visited,
    base_support,
    in_support,
    interior,
    sum_all,
    wrapped,
)
from rocopt.models.sites import Site, describe, per_event

#: The number of prior draws from which a space estimates the prior's moments and tails.
SURVEY_DRAWS = 4096
# The central 99.6% of a normal spans 4.3 interquartile ranges; of a Student t with 3 degrees of
# freedom, 10.5; of a Cauchy, 159.
_HEAVY_TAILS = 10.0


def entries(name: str, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """The index of each entry of a parameter, by a label such as "eta[0]"."""
    return {f"{name}{list(index) or ''}": index for index in np.ndindex(shape)}


class Space(Node):
    """The map between u and the parameters, and the prior's density in u.

    Bounded parameters go through NumPyro's bijections, and angles are left unwrapped. An axis on
    which the prior has heavy tails also goes through asinh((value − centre) / width), so that u
    always has moments.

    Attributes:
        fixed: The values of the parameters that are not free, by name.
        sites: The free parameters, in their order in u.
        squeezed: The axes of u that go through asinh, with its `centre` and `width`.
        edges: For a prior with mass too near a bound for float64, see `models.edges`.
        mean: The prior's mean in u. It is 0 on improper axes.
        covariance: The prior's covariance in u. Improper axes have a variance of 1.
        precision: Its inverse on the proper axes, and 0 on the others.
    """

    static = ("sites", "squeezed", "runs_user_code")

    def __init__(self, prior: Prior, fixed: Mapping[str, np.ndarray] = {}) -> None:
        self.prior, self.runs_user_code = prior, prior.runs_user_code
        self.fixed: dict[str, Any] = dict(fixed)
        self.sites = describe(prior, fixed)
        self.squeezed: tuple[int, ...] = ()
        self.edges: Edges | None = None
        self.centre, self.width = np.zeros(self.size), np.ones(self.size)
        self.mean, self.covariance = np.zeros(self.size), np.eye(self.size)
        self.precision = np.zeros((self.size, self.size))
        if any(site.proper for site in self.sites):
            draws = to_host(prior_draws(self, 0)[1])
            if (self.mask("bounded") & ~(np.abs(draws) < NEAR_EDGE)).any():
                self.edges = edges_of(self, draws)
            self._estimate_moments(draws if self.edges is None else survey(self))

    @property
    def size(self) -> int:
        """The length of u."""
        return self.sites[-1].span.stop if self.sites else 0

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the free parameters."""
        return tuple(site.name for site in self.sites)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of every parameter, free or fixed."""
        fixed = {name: value.shape for name, value in self.fixed.items()}
        return {**fixed, **{site.name: site.shape for site in self.sites}}

    @property
    def improper(self) -> tuple[str, ...]:
        """The names of the free parameters whose priors are improper."""
        return tuple(site.name for site in self.sites if not site.proper)

    def point(self, width: int) -> LaneParams:
        """The fixed parameters, in each of `width` lanes."""
        return repeated(self.prior.pack(self.fixed), width)

    def mask(self, trait: str) -> Annotated[np.ndarray, "size, bool"]:
        """Which axes of u are "proper", "circular", "bounded", or "enclosed" on both sides."""
        flags = [getattr(site, trait) for site in self.sites]
        return np.repeat(np.array(flags, bool), [math.prod(s.free_shape) for s in self.sites])

    def constrain(self, u: Annotated[Array, "size"]) -> tuple[Params, Array]:
        """The parameters at u, fixed ones included, and the prior's log density in u."""
        terms = []
        for axis in self.squeezed:
            # The log Jacobian of width · sinh(u) is log(width · cosh(u)).
            terms.append(jnp.log(self.width[axis]) + jnp.logaddexp(u[axis], -u[axis]) - math.log(2))
            u = u.at[axis].set(self.centre[axis] + self.width[axis] * jnp.sinh(u[axis]))
        if self.edges is None:
            return self.unsqueezed(u, terms)
        params, log_prior = past_edges(self.unsqueezed, self.edges, u)
        return params, sum(terms, log_prior)

    def unsqueezed(self, u: Array, terms: Sequence[Array] = ()) -> tuple[Params, Array]:
        """The same without squeezing, and with some `terms` added to the density."""
        terms = list(terms)

        def visit(at: Visit) -> tuple[Array, Array | None]:
            if at.name in self.fixed:
                return at.part(self.fixed[at.name]), None
            site = self._site(at)
            unconstrained = at.part(site.read(u))
            if site.circular:
                return wrapped(unconstrained), None
            return self._transformed(at, unconstrained)

        walked = self.prior.walk(visit, scored=self.names)
        for name in self.names:
            _, log_jacobian, log_density = walked[name]
            terms += [sum_all(term) for term in (log_jacobian, log_density) if term is not None]
        return self.prior.values(walked), sum(terms, jnp.zeros((), u.dtype)).astype(u.dtype)

    def log_prior(self, params: Params) -> Array:
        """The prior's log density at `params`, on their own scale; −inf outside the support.

        The fixed parameters take their fixed values, and add no term of their own.
        """
        values = self.prior.unpack(params)

        def visit(at: Visit) -> tuple[Array, Array | None]:
            if at.name in self.fixed:
                return at.part(self.fixed[at.name]), None
            value = self._padded(at, at.part(jnp.asarray(values[at.name], float)))
            value = wrapped(value) if self._site(at).circular else value
            inside = in_support(at.distribution, value)
            # An impossible value could make the distributions that follow it invalid.
            return jnp.where(inside, value, interior(at.distribution)), inside

        walked = self.prior.walk(visit, scored=self.names)
        log_prior = jnp.zeros(())
        for name in self.names:
            _, inside, log_density = walked[name]
            assert log_density is not None
            log_prior += jnp.where(jnp.all(inside), log_density, -jnp.inf)
        return log_prior

    def unconstrain(self, values: Mapping[str, ArrayLike]) -> Annotated[Array, "size"]:
        """u at the free parameters' `values`, given by name."""

        def visit(at: Visit) -> tuple[Array, Array | None]:
            if at.name in self.fixed:
                return at.part(self.fixed[at.name]), None
            return self._with_unconstrained(at, at.part(values[at.name]))

        u = self._joined(self.prior.walk(visit))
        for axis in self.squeezed:
            u = u.at[axis].set(jnp.arcsinh((u[axis] - self.centre[axis]) / self.width[axis]))
        return u

    def draw(self, key: Array, given: Mapping[str, ArrayLike] = {}) -> tuple[Params, Array]:
        """A draw from the prior, and its u before any squeezing. Improper axes stay at u = 0.

        Parameters in `given` take those values, and are left out of u.
        """
        given = {**self.fixed, **given}

        def visit(at: Visit) -> tuple[Array, Array | None]:
            if at.name in given:
                return at.part(given[at.name]), None
            if self._site(at).proper:
                own_key = at.key(jax.random.fold_in(key, self.names.index(at.name)))
                value = self._padded(at, at.distribution.sample(own_key))
            else:
                value = interior(at.distribution)
            return self._with_unconstrained(at, value)

        walked = self.prior.walk(visit)
        return self.prior.values(walked), self._joined(walked)

    def _site(self, at: Visit) -> Site:
        return self.sites[self.names.index(at.name)]

    def _transformed(self, at: Visit, unconstrained: Array) -> tuple[Array, Array]:
        """A parameter's value, and the log Jacobian of its entries that are in u."""
        padding = self.prior.padding(at.name)
        support = at.distribution.support if padding is None else base_support(at.distribution)
        transform = biject_to(support)
        value = transform(unconstrained)
        log_jacobian = transform.log_abs_det_jacobian(unconstrained, value)
        if padding is not None:
            log_jacobian = jnp.where(
                per_event(at.part(padding), support.event_dim), 0, log_jacobian
            )
        return value, sum_all(log_jacobian)

    def _padded(self, at: Visit, value: Array) -> Array:
        """`value`, with any padding set as `constrain` sets it."""
        padding = self.prior.padding(at.name)
        if padding is None:
            return value
        return jnp.where(at.part(padding), interior(at.distribution), value)

    def _with_unconstrained(self, at: Visit, value: Array) -> tuple[Array, Array]:
        """A visitor's result: the value, and its unconstrained form as the note."""
        if self._site(at).circular:
            return value, value
        return value, biject_to(at.distribution.support).inv(value)

    def _joined(self, walked: Mapping[str, Visited]) -> Array:
        """Concatenate the unconstrained values that a walk noted into one vector."""
        noted = [site for site in self.sites if walked[site.name].note is not None]
        parts = [site.flatten(walked[site.name].note) for site in noted]
        return jnp.concatenate([jnp.zeros(0), *parts])

    def _estimate_moments(self, draws: Annotated[np.ndarray, "draws size"]) -> None:
        """From the prior's draws, choose the heavy-tailed axes and then set the moments of u."""
        axes = np.flatnonzero(self.mask("proper"))
        draws = draws[:, axes]
        draws = draws[np.isfinite(draws).all(1)]
        if len(draws) < SURVEY_DRAWS // 16 or (np.ptp(draws, axis=0) == 0).any():
            raise ValueError(
                "The prior's draws are not finite, or do not vary. Check its parameters; if they "
                "are float32 arrays, give them as Python or NumPy numbers instead. If the null "
                "sets the scale of a latent site to 0, write that site in non-centred form."
            )
        quantiles = np.quantile(draws, [0.002, 0.25, 0.5, 0.75, 0.998], 0)
        low, lower_quartile, median, upper_quartile, high = quantiles
        interquartile = upper_quartile - lower_quartile
        heavy = (high - low > _HEAVY_TAILS * interquartile) & (upper_quartile > lower_quartile)
        heavy &= ~self.mask("circular")[axes]
        self.centre[axes], self.width[axes] = median, np.where(heavy, interquartile, 1.0)
        self.squeezed = tuple(axes[heavy].tolist())
        draws = np.where(heavy, np.arcsinh((draws - median) / self.width[axes]), draws)
        block = np.ix_(axes, axes)
        self.mean[axes] = draws.mean(0)
        self.covariance[block] = np.cov(draws, rowvar=False)
        self.precision[block] = np.linalg.inv(self.covariance[block])


@kernel
def prior_draws(space: Space, seed: Scalar = 0) -> tuple[RowParams, Annotated[Array, "draws size"]]:
    """`SURVEY_DRAWS` results of `Space.draw`, on a first axis."""
    return jax.vmap(space.draw)(jax.random.split(jax.random.key(seed), SURVEY_DRAWS))


def survey(space: Space, seed: int = 0) -> Annotated[np.ndarray, "draws size"]:
    """`SURVEY_DRAWS` draws of u from the prior. Improper axes stay at 0."""
    u = to_host(prior_draws(space, seed)[1]).copy()
    if space.edges is not None:
        u = to_host(into_tails(space, u, seed)).copy()
    axes = list(space.squeezed)
    u[:, axes] = np.arcsinh((u[:, axes] - space.centre[axes]) / space.width[axes])
    return np.resize(u[np.isfinite(u).all(1)], u.shape)


def checked_params(space: Space, value: ParamsLike, argument: str) -> dict[str, np.ndarray]:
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
