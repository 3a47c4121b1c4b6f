"""Likelihood ratios at given parameter values, or between given densities on a grid of them."""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import jax
import numpy as np
from jax import Array

from rocopt.compute.kernels import kernel
from rocopt.compute.lanes import repeated
from rocopt.compute.namespaces import AnyArray, Namespace, log_mixture
from rocopt.detectors.analysed import Analysed
from rocopt.detectors.base import Scores
from rocopt.detectors.needs import Needs, require_likelihood_ratio
from rocopt.detectors.ratios import RatioTest, shown
from rocopt.inference import Posterior
from rocopt.models import BaseModel
from rocopt.models.axes import ParamsLike, RowParams, Summaries
from rocopt.models.likelihoods import summarise
from rocopt.models.space import Space, checked_params

MAX_GRID = 512
ARGUMENTS = "null_signal", "signal"


def grid_points(grid: ParamsLike, argument: str) -> list[ParamsLike]:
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


def _plain_point(point: ParamsLike, argument: str) -> ParamsLike:
    """Parameter values as floats, lists and dicts."""
    if isinstance(point, Mapping):
        return {name: _plain_point(value, argument) for name, value in point.items()}
    if np.asarray(point).dtype.kind not in "fiu":
        raise TypeError(f"{argument} must hold real numbers, got {point!r}.")
    return np.asarray(point, float).tolist()


def stacked(space: Space, points: list[ParamsLike] | None, argument: str) -> RowParams | None:
    """Parameters with the points first. Without points, None if the prior stands in for them."""
    if points is None and space.size:
        if space.improper:
            raise ValueError(
                f"The prior of {', '.join(space.improper)} is improper: give {argument}."
            )
        return None
    given = [{}] if points is None else [checked_params(space, point, argument) for point in points]
    rows = [space.fixed | values for values in given]
    if missing := [name for name in space.names if any(name not in row for row in rows)]:
        raise ValueError(f"{argument} must give every unknown parameter, and lacks {missing}.")
    return space.prior.pack({name: np.stack([row[name] for row in rows]) for name in rows[0]})


@kernel
def at_points(
    model: BaseModel, summaries: Summaries, points: RowParams, *, h: int, width: int
) -> Annotated[Array, "points datasets"]:
    """log p(x|θ) at each of some points, for a batch of `width` datasets."""

    def one(point: RowParams) -> Array:
        return model.log_densities(h, summaries, repeated(point, width))

    return jax.lax.map(one, points) if jax.tree.leaves(points) else one(points)[None]


def over_prior(
    posterior: Posterior, powers: Sequence[float], h: int, xp: Namespace = np
) -> Annotated[AnyArray, "1 datasets"]:
    """log p(x|Hh), as the one row that stands in for `at_points` where there are no points."""
    assert posterior.evidence is not None
    evidence = posterior.evidence[h]
    assert evidence is not None
    return evidence.scaled(powers, xp)[0][:, :1].T


@dataclass(frozen=True, init=False, repr=False)
class ConditionalLR(RatioTest):
    """The likelihood ratio at given parameter values: the best test if those are the truth.

    Args:
        signal: H1's parameters. None averages over their prior.
        null_signal: The same under H0.
        zeta: The threshold ζ. A study can choose it.
        log_zeta: Its log, in place of a ζ that is too small for a float.
    """

    #: For each hypothesis, null or its points and their weights. As JSON, it can be hashed.
    densities: str
    label: str

    def __init__(
        self,
        signal: ParamsLike,
        null_signal: ParamsLike = None,
        zeta: float | None = None,
        *,
        log_zeta: float | None = None,
    ) -> None:
        super().__init__(zeta, log_zeta=log_zeta)
        given = zip((null_signal, signal), ARGUMENTS, strict=True)
        points = [None if value is None else _plain_point(value, name) for value, name in given]
        densities = [None if point is None else [[point], [1.0]] for point in points]
        label = " against ".join(worded(point) for point in points[::-1] if point is not None)
        self._set(
            densities=json.dumps(densities, sort_keys=True), label=f"LR at {label or 'the priors'}"
        )

    @staticmethod
    def between(
        points: Sequence[list[ParamsLike] | None], weights: Sequence[np.ndarray], label: str
    ) -> "ConditionalLR":
        """The ratio of two mixtures, from each hypothesis's points, or None, and their weights."""
        densities = [
            None if p is None else [p, w.tolist()] for p, w in zip(points, weights, strict=True)
        ]
        return ConditionalLR(None)._with(
            densities=json.dumps(densities, sort_keys=True), label=label
        )

    def _densities(self, model: BaseModel) -> list[tuple[RowParams | None, np.ndarray]]:
        """Each hypothesis's points, or None for its prior, and their weights."""
        given = [density or [None, [1.0]] for density in json.loads(self.densities)]
        return [
            (stacked(space, points, name), np.array(weights))
            for space, (points, weights), name in zip(model.spaces, given, ARGUMENTS, strict=True)
        ]

    def needs(self, model: BaseModel) -> Needs:
        if any(json.loads(self.densities)):
            require_likelihood_ratio(model, "The ratio at given values")
        integrates = any(points is None for points, _ in self._densities(model))
        return Needs(powers=(0.0,) if integrates else ())

    def score(self, analysed: Analysed, xp: Namespace) -> Scores:
        model, posterior, means = analysed.model, analysed.posterior, []
        summaries, width = summarise(model, analysed.data), len(posterior.attempts)
        for h, (points, weights) in enumerate(self._densities(model)):
            if points is None:
                values = over_prior(posterior, analysed.stages.powers, h, xp)
            else:
                values = xp.asarray(at_points(model, summaries, points, h=h, width=width))
            means.append(log_mixture(values, weights, xp))
        return means[1] - means[0]

    @property
    def _label(self) -> str:
        return self.label

    def __repr__(self) -> str:
        return f"ConditionalLR({', '.join([repr(self.label), *shown('zeta', self.log_zeta)])})"


def worded(point: ParamsLike) -> str:
    """Plain parameter values, briefly."""
    if isinstance(point, Mapping):
        return ", ".join(f"{name}={worded(value)}" for name, value in point.items())
    return f"[{', '.join(map(worded, point))}]" if isinstance(point, list) else f"{point:.4g}"
