"""Likelihood ratios at given parameter values, or between given densities on a grid of them."""

import itertools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import repeated
from rocopt.detectors.base import Analysed
from rocopt.detectors.ratios import RatioTest, shown
from rocopt.inference.options import Plan
from rocopt.inference.results import Posterior
from rocopt.inference.target import summarise
from rocopt.models import BaseModel
from rocopt.models.space import Space, like

MAX_GRID = 512
ARGUMENTS = "null_signal", "signal"


def grid_points(grid: Any, argument: str) -> list[Any]:
    """Plain points, from a list of parameter values or a dict of lists to combine."""
    if isinstance(grid, Mapping):
        axes = [v if isinstance(v, list | tuple) or np.ndim(v) else [v] for v in grid.values()]
        combinations = itertools.islice(itertools.product(*axes), MAX_GRID + 1)
        grid = [dict(zip(grid, values, strict=True)) for values in combinations]
    if not isinstance(grid, list | tuple | range) and not np.ndim(grid):
        raise TypeError(f"{argument} must be a list of parameter values, got {grid!r}.")
    if not 1 <= len(grid) <= MAX_GRID:
        raise ValueError(f"{argument} must have 1 to {MAX_GRID} points.")
    return [_plain_point(point, argument) for point in grid]


def _plain_point(point: Any, argument: str) -> Any:
    """Parameter values as floats, lists and dicts."""
    if isinstance(point, Mapping):
        return {name: _plain_point(value, argument) for name, value in point.items()}
    if np.asarray(point).dtype.kind not in "fiu":
        raise TypeError(f"{argument} must hold real numbers, got {point!r}.")
    return np.asarray(point, float).tolist()


def stacked(space: Space, points: list[Any] | None, argument: str) -> Any:
    """Parameters with the points first. Without points, None if the prior stands in for them."""
    if points is None and space.size:
        if space.improper:
            raise ValueError(
                f"The prior of {', '.join(space.improper)} is improper: give {argument}."
            )
        return None
    rows = (
        [space.fixed]
        if points is None
        else [space.fixed | like(space, p, argument) for p in points]
    )
    if missing := [name for name in space.names if any(name not in row for row in rows)]:
        raise ValueError(f"{argument} must give every unknown parameter, and lacks {missing}.")
    return space.prior.pack({name: np.stack([row[name] for row in rows]) for name in rows[0]})


@kernel
def at_points(model: BaseModel, summaries: Any, points: Any, lanes: Array, *, h: int) -> Array:
    """log p(x|θ) as (points, datasets). Only the length of `lanes` is used."""

    def one(point: Any) -> Array:
        return model.log_densities(h, summaries, repeated(point, len(lanes)))

    return jax.lax.map(one, points) if jax.tree.leaves(points) else one(points)[None]


def log_evidence(posterior: Posterior | None, plan: Plan, h: int) -> np.ndarray:
    """log p(x|Hh), as the one row that stands in for `at_points` where there are no points."""
    assert posterior is not None
    assert posterior.evidence is not None
    evidence = posterior.evidence[h]
    assert evidence is not None
    return evidence.scaled(np.array(plan.powers))[0][:, :1].T


def log_mixture(logs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """log Σ weights[i] · exp(logs[i]). SciPy's `logsumexp` is ten times slower at it."""
    logs, weights = logs[weights > 0], weights[weights > 0]
    if len(logs) == 1:
        return logs[0] + np.log(weights[0])
    top = np.nan_to_num(logs.max(0), posinf=0, neginf=0)
    with np.errstate(divide="ignore"):
        return top + np.log(np.einsum("i,ij", weights, np.exp(logs - top)))


@dataclass(frozen=True, init=False, repr=False)
class ConditionalLR(RatioTest):
    """The likelihood ratio at given parameter values: the best test if those are the truth.

    Args:
        signal: H1's parameters. None averages over their prior.
        null_signal: The same under H0.
    """

    #: JSON: for each hypothesis, null or its points and their weights.
    densities: str
    label: str  # type: ignore[misc]

    def __init__(
        self,
        signal: Any,
        null_signal: Any = None,
        zeta: float | None = None,
        *,
        log_zeta: float | None = None,
    ) -> None:
        super().__init__(zeta, log_zeta=log_zeta)
        given = zip((null_signal, signal), ARGUMENTS, strict=True)
        points = [None if value is None else _plain_point(value, name) for value, name in given]
        sides = [None if point is None else [[point], [1.0]] for point in points]
        label = " against ".join(worded(point) for point in points[::-1] if point is not None)
        vars(self).update(
            densities=json.dumps(sides, sort_keys=True), label=f"LR at {label or 'the priors'}"
        )

    @staticmethod
    def between(points: Any, weights: Any, label: str) -> "ConditionalLR":
        """The ratio of two mixtures, from each hypothesis's points, or None, and their weights."""
        sides = [
            None if p is None else [p, w.tolist()] for p, w in zip(points, weights, strict=True)
        ]
        return ConditionalLR(None)._with(densities=json.dumps(sides, sort_keys=True), label=label)

    def _sides(self, model: BaseModel) -> list[tuple[Any, Any]]:
        sides = [side or [None, [1.0]] for side in json.loads(self.densities)]
        return [
            (stacked(space, points, name), np.array(weights))
            for space, (points, weights), name in zip(model.spaces, sides, ARGUMENTS, strict=True)
        ]

    def requires(self, model: BaseModel) -> dict[str, Any]:
        return {"powers": (0.0,)} if any(p is None for p, _ in self._sides(model)) else {}

    def scores(self, seen: Analysed) -> np.ndarray:
        summaries, means = summarise(seen.model, seen.xs), []
        for h, (points, weights) in enumerate(self._sides(seen.model)):
            if points is None:
                values = log_evidence(seen.posterior, seen.plan, h)
            else:
                values = to_host(
                    at_points(seen.model, summaries, points, seen.posterior.status, h=h)
                )
            means.append(log_mixture(values, weights))
        return (means[1] - means[0])[:, None]

    def __repr__(self) -> str:
        return f"ConditionalLR({', '.join([repr(self.label), *shown('zeta', self.log_zeta)])})"


def worded(point: Any) -> str:
    """Plain parameter values, briefly."""
    if isinstance(point, Mapping):
        return ", ".join(f"{name}={worded(value)}" for name, value in point.items())
    return f"[{', '.join(map(worded, point))}]" if isinstance(point, list) else f"{point:.4g}"
