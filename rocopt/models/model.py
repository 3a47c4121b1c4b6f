"""A null value against a prior, for one likelihood."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.kernels import kernel, to_host
from rocopt.models.axes import Dataset, ParamsLike
from rocopt.models.base import BaseModel, fresh_callable, scalar
from rocopt.models.from_numpyro.reading import NumPyroPrior, Source, read, source_of
from rocopt.models.from_numpyro.simulator import Simulator, held_sites, make_simulator
from rocopt.models.priors import IndependentPrior, Prior, Visit, in_support, interior
from rocopt.models.space import Space, checked_params


class Model(BaseModel):
    """The test of H0: η = `null` against H1: η ~ `prior`.

    Args:
        log_likelihood: `log_likelihood(x, eta)` for one dataset and one parameter value, in JAX.
        prior: A continuous NumPyro distribution, or a dict of them by name.
        null: The value of η under H0, with the structure of the prior. Names left out of a dict
            are nuisance parameters, which keep their priors under H0.
        simulate: `simulate(key, eta)`, which draws one dataset. Only studies need it.
    """

    static: ClassVar[tuple[str, ...]] = ("shared", "_nested", "_likelihood", "_simulator")
    one_family = True

    def __init__(
        self,
        log_likelihood: Callable[[Any, Any], Any],
        prior: Any,
        null: Any,
        simulate: Callable[[Array, Any], Any] | None = None,
    ) -> None:
        self.runs_user_code = True
        self._likelihood = fresh_callable(log_likelihood, "log_likelihood", "(x, eta)")
        self._simulator = (
            None if simulate is None else fresh_callable(simulate, "simulate", "(key, eta)")
        )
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
        """
        return NumPyroModel(source_of(fn, observed, kwargs, fixed, data), null)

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
        """log p(x | η), for one dataset."""
        return self._likelihood(x, eta)

    def simulate(self, key: Array, eta: Any) -> Any:
        """One dataset drawn at η."""
        if self._simulator is None:
            raise ValueError("This model cannot simulate data: give it simulate=(key, eta).")
        return self._simulator(key, eta)

    def log_density(self, h: int, x: Any, params: Any) -> Array:
        return scalar(self.log_likelihood(x, params), "log_likelihood")

    def draw_data(self, h: int, key: Array, params: Any) -> Any:
        return self.simulate(key, params)

    def __repr__(self) -> str:
        null = jax.tree.map(np.ndarray.tolist, self.null)
        return f"{type(self).__name__}(parameters={self.spaces[1].shapes}, null={null})"


class NumPyroModel(Model):
    """What `Model.from_numpyro` returns."""

    static = ("_reading", "_digest")
    runs_user_code = True

    def __init__(self, source: Source, null: ParamsLike) -> None:
        self._reading = read(source)
        self._reading.check_null(null)
        self._set_parameters(NumPyroPrior(self._reading), null)
        self._likelihood = self._reading.log_likelihood
        self._simulator: Simulator = make_simulator(self._reading, self.spaces)
        self._digest = self._reading.digest()

    def refreshed(self) -> "NumPyroModel":
        with suppress(Exception):  # its sites may have changed; a true fault shows again below
            if self._reading.digest() == self._digest:
                return self
        return NumPyroModel(self._reading.source, self.null)

    @property
    def can_simulate(self) -> bool:
        return self._simulator.refusal is None

    @property
    def tested_hyperparameters(self) -> tuple[str, ...]:
        return self._reading.hyperparameters_among(self.spaces[0].fixed)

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
def _borders_support(null_space: Space) -> Array:
    """Whether every fixed value is inside its prior's support, or within rounding of it."""

    def visit(at: Visit) -> tuple[Array, Array]:
        centre = interior(at.distribution)
        value = at.part(null_space.fixed[at.name]) if at.name in null_space.fixed else centre
        return value, in_support(at.distribution, value + 1e-12 * (centre - value))

    walked = null_space.prior.walk(visit)
    return jnp.array([found.note.all() for found in walked.values()]).all()
