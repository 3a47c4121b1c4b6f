"""Detectors that are a plain function of the data: a user's own, or one that a model supplies."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from rocopt.base.arguments import label_text, real_number
from rocopt.compute.kernels import Node, kernel, to_host
from rocopt.detectors.base import Analysed, Detector
from rocopt.models import BaseModel
from rocopt.models.base import own, scalar


class _Function(Node):
    static = ("call",)
    runs_user_code = True

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self.call = fn


@kernel
def _user_scores(function: _Function, xs: Any) -> Array:
    return jax.vmap(lambda x: scalar(function.call(x), "A Statistic's function"))(xs)


@kernel
def _model_scores(model: BaseModel, xs: Any, *, name: str) -> Array:
    return jax.vmap(getattr(model, model.statistics[name]))(xs)


def model_scores(seen: Analysed, name: str) -> np.ndarray:
    """The column of scores of one of the model's own statistics."""
    return to_host(_model_scores(seen.model, seen.xs, name=name))[:, None]


def require_statistic(model: BaseModel, name: str) -> dict[str, Any]:
    """Refuse a statistic that the model does not supply."""
    if name not in model.statistics:
        raise ValueError(
            f"{type(model).__name__} has no statistic {name!r}; its own are "
            f"{list(model.statistics)}. Write one as rocopt.Statistic(fn)."
        )
    return {}


@dataclass(frozen=True, init=False, repr=False)
class Statistic(Detector):
    """Any function of one dataset, written in JAX, as a detector. Larger scores favour H1.

    Args:
        fn: The function, or the name of a statistic that the model supplies.
        name: The label in tables and plots. By default it is the function's name.
        threshold: The score above which to decide for H1. A study can choose it.
    """

    label: str
    above: float | None
    supplied: bool
    fn: Callable[[Any], Any] | None = field(compare=False)

    def __init__(
        self,
        fn: Callable[[Any], Any] | str,
        name: str | None = None,
        threshold: float | None = None,
    ) -> None:
        if isinstance(fn, str):
            vars(self).update(label=label_text(fn), supplied=True, fn=None)
        else:
            default = getattr(fn, "__name__", "statistic").replace("<lambda>", "statistic")
            label = label_text(default if name is None else name)
            vars(self).update(label=label, supplied=False, fn=own(fn, "fn", "of one dataset"))
        vars(self)["above"] = None if threshold is None else real_number("threshold", threshold)

    def requires(self, model: BaseModel) -> dict[str, Any]:
        if self.supplied:
            return require_statistic(model, self.label)
        if self.fn is None:
            raise ValueError(
                f"A file cannot hold the function of {self!r}. Give it again, as "
                "rocopt.load_detector(path, fn)."
            )
        return {}

    def scores(self, seen: Analysed) -> np.ndarray:
        if self.fn is None:
            return model_scores(seen, self.label)
        return to_host(_user_scores(_Function(self.fn), seen.xs))[:, None]

    def same_function(self, other: "Statistic") -> bool:
        """False only if both still have their functions, and those differ."""
        functions = [getattr(s.fn, "func", s.fn) for s in (self, other)]
        return None in functions or functions[0] is functions[1]

    def at(self, threshold: float) -> Self:
        return self._with(above=threshold)

    def _rule(self) -> tuple[Detector, float | None]:
        return self._with(above=None), self.above

    @property
    def name(self) -> str:
        return self.label if self.above is None else f"{self.label} > {self.above:.4g}"

    def __repr__(self) -> str:
        threshold = "" if self.above is None else f", threshold={self.above:.6g}"
        return f"Statistic({self.label!r}{threshold})"
