"""A null value against a prior, for one likelihood."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rocopt.compute.axes import Keys, PerLane, PyTree
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import repeated
from rocopt.models.axes import (
    Dataset,
    Datasets,
    DatasetShapes,
    LaneParams,
    Params,
    ParamsLike,
    Summaries,
)
from rocopt.models.base import BaseModel, fresh_callable, scalar
from rocopt.models.from_numpyro.hierarchy import choose_locals
from rocopt.models.from_numpyro.reading import NumPyroPrior, Source, read, site_names, source_of
from rocopt.models.from_numpyro.simulator import Simulator, held_sites, make_simulator
from rocopt.models.latent.given import given_locals
from rocopt.models.latent.hierarchy import Hierarchy
from rocopt.models.latent.joint import LatentLike, real_terms
from rocopt.models.pinning import LIKELIHOOD
from rocopt.models.priors import IndependentPrior, Prior, Visit, in_support, interior
from rocopt.models.space import Space, checked_params


class Model(BaseModel):
    """The test of H0: η = `null` against H1: η ~ `prior`.

    Args:
        log_likelihood: `log_likelihood(x, eta)` for one dataset and one parameter value, in JAX.
        prior: A NumPyro distribution, or a dict of them by name. Discrete ones cannot be tested,
            and are summed out of the likelihood.
        null: The value of η under H0, with the structure of the prior. Names left out of a dict
            are nuisance parameters, which keep their priors under H0.
        simulate: `simulate(key, eta)`, which draws one dataset. Only studies need it.
        latent: Local parameters to integrate out of the likelihood, such as random effects: a dict
            of distributions by name, or a function from the prior's parameters to one. Both
            functions find them in `eta`, and `log_likelihood` may return an array of terms.
    """

    static: ClassVar[tuple[str, ...]] = (
        "shared",
        "_nested",
        "_likelihood",
        "_simulator",
        "_hierarchy",
    )
    one_family = True
    _hierarchy: Hierarchy | None = None

    def __init__(
        self,
        log_likelihood: Callable[[Any, Any], Any],
        prior: Any,
        null: Any,
        simulate: Callable[[Array, Any], Any] | None = None,
        *,
        latent: LatentLike | None = None,
    ) -> None:
        self.runs_user_code = True
        self._likelihood = fresh_callable(log_likelihood, "log_likelihood", "(x, eta)")
        self._simulator = (
            None if simulate is None else fresh_callable(simulate, "simulate", "(key, eta)")
        )
        prior, local = given_locals(prior, null, latent, self._likelihood, self._simulator)
        if local is not None:
            self._hierarchy = Hierarchy(local)
        self._set_parameters(prior, null)

    def _set_parameters(self, prior: Any, null: Any) -> None:
        prior = prior if isinstance(prior, Prior) else IndependentPrior(prior)
        full = Space(prior)
        fixed = checked_params(full, null, "null")
        if not fixed:
            raise ValueError("null must fix at least one parameter, or H0 and H1 are the same.")
        self.spaces = Space(prior, fixed), full
        self.shared = self.spaces[0].names
        self._nested = bool(to_host(_borders_support(self.spaces[0])))

    @staticmethod
    def from_numpyro(
        fn: Callable[..., Any],
        null: Mapping[str, Any],
        observed: str | Sequence[str] = "y",
        kwargs: Mapping[str, Any] | None = None,
        *,
        fixed: str | Sequence[str] = (),
        data: Dataset | None = None,
        latent: str | Sequence[str] | None = None,
    ) -> "Model":
        """A model from a NumPyro function.

        Args:
            fn: Called as `fn(**kwargs, y=x)` to score a dataset `x`.
            null: The tested sites' values under H0. The other latent sites are nuisances.
            observed: The argument of `fn` that takes the data, or if it has none, the site to
                condition on them. With a tuple of names, a dataset is a dict by name.
            kwargs: Further arguments of `fn`, such as a design matrix.
            fixed: The other observed sites and factors, which a study then holds fixed, as
                earlier data. They stay in the likelihood.
            data: One example dataset, of which only the shape is used. It is needed if `fn` takes
                the size of a study's datasets, or of a latent site, from the data.
            latent: The sites to integrate out of the likelihood. By default they are the discrete
                sites and the random effects that `fn` is found to have. With () there are none.
        """
        named = None if latent is None else site_names(latent, "latent")
        return NumPyroModel(source_of(fn, observed, kwargs, fixed, data), null, named)

    @property
    def prior(self) -> Any:
        """The prior under H1."""
        prior = self.spaces[1].prior
        return prior.pack(prior.sites) if isinstance(prior, IndependentPrior) else prior

    @property
    def null(self) -> Any:
        """The tested parameters' values under H0."""
        return self.spaces[0].prior.pack(self.spaces[0].fixed)

    @property
    def nested(self) -> bool:
        return self._nested

    @property
    def can_simulate(self) -> bool:
        return type(self).simulate is not Model.simulate or self._simulator is not None

    def log_likelihood(self, x: Any, eta: Any) -> Array:
        """log p(x | η), for one dataset. Local parameters are integrated out unless η has them."""
        if self._hierarchy is None:
            return self._likelihood(x, eta)
        if any(name in eta for name in self.integrated):
            return sum(term.sum() for term in real_terms(self._likelihood(x, eta)))  # type: ignore[return-value]
        x, eta = jax.tree.map(_as_array, (x, dict(eta)), is_leaf=lambda x: isinstance(x, list))
        value = _marginal(self, x, eta)
        return value if isinstance(value, jax.core.Tracer) else to_host(value)[()]

    def simulate(self, key: Array, eta: Any) -> Any:
        """One dataset drawn at η. Local parameters are drawn too, unless η has them."""
        if self._simulator is None:
            raise ValueError("This model cannot simulate data: give it simulate=(key, eta).")
        if self._hierarchy is not None and any(name not in eta for name in self._local_shapes):
            key, own_key = jax.random.split(key)
            eta = self._hierarchy.locals.completed(own_key, eta)
        return self._simulator(key, eta)

    def log_density(self, h: int, x: Any, params: Any) -> Array:
        if self._hierarchy is None:
            return scalar(self.log_likelihood(x, params), "log_likelihood")
        x, params = jax.tree.map(jnp.asarray, (x, params))
        summaries = self.summarise(jax.tree.map(lambda a: a[None], x))
        return self.log_densities(h, summaries, repeated(params, 1))[0]

    def summarise(self, xs: Datasets) -> Summaries:
        return super().summarise(xs) if self._hierarchy is None else self._hierarchy.summarise(xs)

    def log_densities(self, h: int, summaries: Summaries, params: LaneParams) -> PerLane:
        if self._hierarchy is None:
            return super().log_densities(h, summaries, params)
        return self._hierarchy.log_densities(summaries, params)

    def draw_data(self, h: int, key: Array, params: Any) -> Any:
        return self.simulate(key, params)

    @property
    def integrated(self) -> tuple[str, ...]:
        return () if self._hierarchy is None else self._hierarchy.locals.names

    @property
    def workspace(self) -> int:
        return 0 if self._hierarchy is None else self._hierarchy.workspace

    def likelihood_code(self, h: int, x: Dataset, params: Params) -> PyTree:
        if self._hierarchy is None:
            return super().likelihood_code(h, x, params)
        return self._hierarchy.locals.terms(x, params)

    def for_data(self, x: DatasetShapes) -> Self:
        if self._hierarchy is None:
            return self
        code = tuple(part for part in self.revision if part[0] == LIKELIHOOD)
        return self._with(self._hierarchy.for_data(x, code))

    def finer(self) -> Self | None:
        finer = None if self._hierarchy is None else self._hierarchy.finer()
        return None if finer is None else self._with(finer)

    def draw_locals(self, summaries: Summaries, params: LaneParams, keys: Keys) -> LaneParams:
        return {} if self._hierarchy is None else self._hierarchy.draw(summaries, params, keys)

    def _with(self, hierarchy: Hierarchy) -> Self:
        twin = copy.copy(self)
        twin._hierarchy = hierarchy
        return twin

    @property
    def _local_shapes(self) -> dict[str, tuple[int, ...]]:
        if self._hierarchy is None:
            return {}
        local = self._hierarchy.locals
        return {name: local.sites[name].shape for name in (*local.names, *local.idle)}

    def __repr__(self) -> str:
        null, shapes = jax.tree.map(np.ndarray.tolist, self.null), self.spaces[1].shapes
        if self._hierarchy is not None:
            shapes = {name: site.shape for name, site in self._hierarchy.locals.sites.items()}
        return f"{type(self).__name__}(parameters={shapes}, null={null})"


class NumPyroModel(Model):
    """What `Model.from_numpyro` returns."""

    static = ("_reading", "_digest", "_named")
    runs_user_code = True

    def __init__(self, source: Source, null: ParamsLike, named: tuple[str, ...] | None) -> None:
        self._reading, self._named = read(source), named
        self._reading.check_null(null)
        local = choose_locals(self._reading, null, named) if isinstance(null, Mapping) else None
        if local is not None:
            self._hierarchy = Hierarchy(local)
        self._set_parameters(NumPyroPrior(self._reading, tuple(self._local_shapes)), null)
        self._likelihood = self._reading.log_likelihood
        self._simulator: Simulator = make_simulator(self._reading, self.spaces, local)
        self._digest = self._reading.digest()

    def refreshed(self) -> "NumPyroModel":
        with suppress(Exception):  # its sites may have changed; a true fault shows again below
            if self._reading.digest() == self._digest:
                return self
        return NumPyroModel(self._reading.source, self.null, self._named)

    def for_data(self, x: DatasetShapes) -> Self:
        # A change of code makes a new reading, so its blocks need no revision.
        return self if self._hierarchy is None else self._with(self._hierarchy.for_data(x, ()))

    @property
    def can_simulate(self) -> bool:
        return self._simulator.refusal is None

    @property
    def tested_hyperparameters(self) -> tuple[str, ...]:
        return self._reading.hyperparameters_among(self.spaces[0].fixed, self.integrated)

    @property
    def improper(self) -> tuple[str, ...]:
        # A nuisance's missing constant cancels only if the tested sites cannot change it.
        varying = self._reading.improper_through(self.spaces[0].fixed)
        return tuple(sorted({*super().improper, *varying}))

    def tail_proposals(self) -> tuple[BaseModel, ...]:
        reading, tested = self._reading, self.spaces[0].fixed
        if held := [name for name in held_sites(reading) if reading.depends_on(name, tested)]:
            raise ValueError(
                "min_pfa weights datasets by their likelihood, but that includes "
                f"{', '.join(held)}, which is held fixed and depends on a tested site. Give the "
                "same model without it as truth=, or leave out min_pfa."
            )
        return super().tail_proposals()


@kernel
def _marginal(model: Model, x: Dataset, params: Params) -> Array:
    return model.log_density(1, x, jax.tree.map(lambda a: a.astype(float), params))


def _as_array(value: ArrayLike) -> Array | np.ndarray:
    return value if isinstance(value, Array) else np.asarray(value)


@kernel
def _borders_support(null_space: Space) -> Array:
    """Whether every fixed value is inside its prior's support, or within rounding of it."""

    def visit(at: Visit) -> tuple[Array, Array]:
        centre = interior(at.distribution)
        value = at.part(null_space.fixed[at.name]) if at.name in null_space.fixed else centre
        return value, in_support(at.distribution, value + 1e-12 * (centre - value))

    walked = null_space.prior.walk(visit)
    return jnp.array([found.note.all() for found in walked.values()]).all()
