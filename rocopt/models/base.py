"""What the engine knows of a test: two hypotheses, each a likelihood over a parameter space."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rocopt.compute.axes import Keys, PerLane, PyTree
from rocopt.compute.lanes import lanes_last
from rocopt.compute.lanewise import lanewise
from rocopt.compute.nodes import Node
from rocopt.models.axes import Dataset, Datasets, DatasetShapes, LaneParams, Params, Summaries
from rocopt.models.space import Space


class BaseModel(Node):
    """H0 against H1. An argument `h` is 0 or 1, and picks the hypothesis.

    A subclass sets `spaces` and `shared`, and defines `log_density` and `draw_data`. To be faster
    it may override `summarise` and `log_densities` together, and lower `precision`.

    Attributes:
        spaces: The parameters and the prior of H0, and those of H1.
        shared: The names of the parameters that are the same quantity under both hypotheses.
        precision: The floating-point type in which `log_densities` is first evaluated.
    """

    spaces: tuple[Space, Space]
    shared: tuple[str, ...]
    precision = "float64"
    #: Scores of the model's own by name: each is a method from one dataset to its score.
    statistics: ClassVar[Mapping[str, str]] = {}
    #: Whether it is a `GuidedModel`, with a search and proposals of its own.
    guided: ClassVar[bool] = False
    #: Whether `log_density` and `draw_data` are the same functions under both hypotheses.
    one_family: ClassVar[bool] = False

    def log_density(self, h: int, x: Dataset, params: Params) -> Array:
        """log p(x | params) for one dataset."""
        raise NotImplementedError

    def draw_data(self, h: int, key: Array, params: Params) -> Dataset:
        """One simulated dataset."""
        raise NotImplementedError

    def summarise(self, xs: Datasets) -> Summaries:
        """What the likelihood needs of a batch of datasets, computed once, with the lanes last."""
        return lanes_last(xs)

    def log_densities(self, h: int, summaries: Summaries, params: LaneParams) -> PerLane:
        """`log_density` in every lane, up to a constant that is the same for both hypotheses."""
        return lanewise(partial(self.log_density, h), summaries, params)

    def likelihood_code(self, h: int, x: Dataset, params: Params) -> PyTree:
        """Arrays whose trace holds all of the user's code that `log_density` rests on."""
        return self.log_density(h, x, params)

    def for_data(self, x: DatasetShapes) -> Self:
        """The model with any structure that depends on the shapes of its data. Pinning calls it."""
        return self

    def finer(self) -> "BaseModel | None":
        """The same model with a more accurate likelihood. None if it is exact, or there is none."""
        return None

    @property
    def integrated(self) -> tuple[str, ...]:
        """The local latent parameters that are integrated, or summed, out of the likelihood."""
        return ()

    def draw_locals(self, summaries: Summaries, params: LaneParams, keys: Keys) -> LaneParams:
        """Those parameters by name, from their posterior given each lane's data and `params`."""
        return {}

    def check_data(self, x: DatasetShapes) -> None:
        """Raise if one dataset, given by its shapes and types, cannot be this model's."""

    def tail_proposals(self) -> tuple["BaseModel", ...]:
        """Models whose H1 is an importance proposal for rare false alarms. They share this H0."""
        return (self,)

    def closed_forms(
        self, pfa: np.ndarray | float, signal: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """The exact PD at `pfa` of each detector that has a closed form, by name.

        The data follow this model. Under H1, `signal` fixes some parameters, and the rest follow
        their prior.
        """
        return {}

    def null_params(self, params1: Params, params0: Params) -> Params:
        """H0's parameters in the LR chain: its own, with the shared ones taken from H1's."""
        if not self.shared:
            return params0
        return {**params0, **{name: params1[name] for name in self.shared}}

    @property
    def nested(self) -> bool:
        """Whether H0's parameter values lie in H1's support, or on its edge."""
        return False

    @property
    def multimodal(self) -> bool:
        """Whether a posterior is known to have more modes than the general engine would find."""
        return False

    @property
    def can_simulate(self) -> bool:
        """Whether it has a simulator for both hypotheses."""
        return True

    def refreshed(self) -> "BaseModel":
        """The model itself, or a rebuilt one if the user's code behind its prior has changed."""
        return self

    @property
    def tested_hyperparameters(self) -> tuple[str, ...]:
        """The null's parameters on which the prior of an untested parameter depends.

        They reach the data through that parameter, so a ratio of likelihoods at one value of it
        misses their effect. An untested parameter that does not affect the data is not counted.
        """
        return ()

    @property
    def workspace(self) -> int:
        """The bytes that analysing one dataset takes, beyond its summary and its draws."""
        return 0

    @property
    def has_own_null_parameters(self) -> bool:
        """Whether H0 has a free parameter that it does not share with H1."""
        return any(name not in self.shared for name in self.spaces[0].names)

    @property
    def improper(self) -> tuple[str, ...]:
        """The parameters whose improper priors leave the Bayes factor undefined."""
        under0, under1 = (set(space.improper) for space in self.spaces)
        return tuple(sorted((under0 | under1) - (under0 & under1 & set(self.shared))))


def label_of(model: BaseModel) -> str:
    """The model's `repr`, without any memory address, which would change with each run."""
    return re.sub(" at 0x[0-9a-fA-F]+", "", repr(model))


def fresh_callable(function: object, argument: str, signature: str) -> Callable[..., Any]:
    """Check that a user's `function` is callable, and wrap it in a new object.

    Compiled code is cached by that object, so a rebuilt model reads the function's globals afresh.
    `argument` and `signature` are for the error message.
    """
    if not callable(function):
        raise TypeError(f"{argument} must be a function {signature}, got {function!r}.")
    return partial(function)


def scalar(value: ArrayLike, what: str) -> Array:
    """Check that a user's function, named by `what`, returned one real number."""
    value = jnp.asarray(value)
    if value.shape != () or jnp.iscomplexobj(value):
        raise ValueError(
            f"{what} must return one real number for one dataset, but it returned "
            f"{value.dtype}{list(value.shape)}. Sum over the data, and check that their shape "
            "is the one that the function expects."
        )
    return value.astype(float)


def check_model(model: object, argument: str = "model") -> BaseModel:
    """Return `model`, or raise a `TypeError` that names the `argument` if it is not a model."""
    if not isinstance(model, BaseModel):
        raise TypeError(f"{argument} must be a rocopt.Model or rocopt.Composite, got {model!r}.")
    return model
