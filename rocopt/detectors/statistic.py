"""Detectors that are a plain function of the data: a user's own, or one that a model supplies."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import jax
from jax import Array
from jax.typing import ArrayLike

from rocopt.base.arguments import label_text, real_number
from rocopt.compute.axes import PyTree
from rocopt.compute.kernels import kernel
from rocopt.compute.namespaces import Namespace
from rocopt.compute.nodes import Node
from rocopt.detectors.analysed import Analysed
from rocopt.detectors.base import Detector, Scores
from rocopt.detectors.needs import Needs
from rocopt.detectors.score_detector import ScoreDetector
from rocopt.models import BaseModel
from rocopt.models.axes import Dataset, Datasets
from rocopt.models.base import fresh_callable, scalar
from rocopt.models.identity import Identity, Part

UNNAMED = "statistic"


class UserFunction(Node):
    """A detector's function, at the revision that its `code` records."""

    static = ("call",)
    runs_user_code = True

    def __init__(self, call: Callable[..., PyTree], code: Identity | None) -> None:
        self.call, self.revision = call, () if code is None else tuple(code.programs.items())


def _one_score(function: Callable[[Dataset], ArrayLike], x: Dataset) -> Array:
    return scalar(function(x), "A Statistic's function")


@kernel
def _user_scores(function: UserFunction, xs: Datasets) -> Array:
    return jax.vmap(lambda x: _one_score(function.call, x))(xs)


@kernel
def model_scores(model: BaseModel, xs: Datasets, *, name: str) -> Array:
    """The scores of one of the model's own statistics."""
    return jax.vmap(getattr(model, model.statistics[name]))(xs)


def require_statistic(model: BaseModel, name: str) -> None:
    """Refuse a statistic that the model does not supply."""
    if name not in model.statistics:
        raise ValueError(
            f"{type(model).__name__} has no statistic {name!r}; its own are "
            f"{list(model.statistics)}. Write one as rocopt.Statistic(fn)."
        )


@dataclass(frozen=True, init=False, repr=False)
class Statistic(ScoreDetector):
    """Any function of one dataset, written in JAX, as a detector. Larger scores favour H1.

    Args:
        fn: The function. Or the name of a statistic that the model supplies, or that a study holds.
        name: The label in tables and plots. By default it is the function's name.
        threshold: The score above which to decide for H1. A study can choose it.
    """

    from_data_alone = True

    label: str = UNNAMED
    supplied: bool = False
    fn: Callable[[Dataset], ArrayLike] | None = field(default=None, compare=False)

    def __init__(
        self,
        fn: Callable[[Dataset], ArrayLike] | str,
        name: str | None = None,
        threshold: float | None = None,
    ) -> None:
        if isinstance(fn, str):
            self._set(label=label_text(fn), supplied=True)
        else:
            default = getattr(fn, "__name__", UNNAMED).replace("<lambda>", UNNAMED)
            label = label_text(default if name is None else name)
            self._set(label=label, fn=fresh_callable(fn, "fn", "of one dataset"))
        self._set(above=None if threshold is None else real_number("threshold", threshold))

    @staticmethod
    def stored(label: str) -> "Statistic":
        """A stand-in for scores in a saved study, whose detector's class is not known here."""
        return Statistic(UNNAMED)._with(label=label, supplied=False)

    def needs(self, model: BaseModel) -> Needs:
        if self.supplied:
            require_statistic(model, self.label)
        elif self.fn is None:
            raise ValueError(
                f"A file cannot hold the function of {self!r}. Give it again, as "
                "rocopt.load_detector(path, fn)."
            )
        return Needs()

    def score(self, analysed: Analysed, xp: Namespace) -> Scores:
        if self.fn is None:
            return xp.asarray(model_scores(analysed.model, analysed.data, name=self.label))
        return xp.asarray(_user_scores(UserFunction(self.fn, self.code), analysed.data))

    def user_code(self, model: BaseModel | None) -> Part | None:
        if (fn := self.fn) is None:
            return None
        return Part(
            lambda x, params0, params1, key: _one_score(fn, x),
            lambda xs, params0, params1: _user_scores(UserFunction(fn, self.code), xs),
        )

    @property
    def function(self) -> object:
        return self.fn

    def with_function(self, fn: object) -> Self:
        function = fresh_callable(fn, "fn", "of one dataset")
        return self.with_scorer(lambda detector: detector._with(fn=function))

    @property
    def is_anonymous(self) -> bool:
        return self.label == UNNAMED

    def is_named_by(self, other: Detector) -> bool:
        return isinstance(other, Statistic) and other.supplied and other.label == self.label

    @property
    def score_name(self) -> str:
        return self.label

    def __repr__(self) -> str:
        threshold = "" if self.above is None else f", threshold={self.above:.6g}"
        return f"Statistic({self.label!r}{threshold})"
