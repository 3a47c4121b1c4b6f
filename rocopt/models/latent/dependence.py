"""Which terms of a joint density change with which units, found by changing one unit at a time."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse

from rocopt.models.axes import Dataset
from rocopt.models.latent.probes import POINTS, Probes, Values

#: The points that are used where no site is discrete, and the most units changed in one batch.
_FEW_POINTS, _BATCH = 3, 256
#: The relative step of a finite difference, and the most entries of a site that may be a scale.
_STEP, _LARGEST_SCALE = 1e-5, 64


@dataclass(frozen=True, eq=False)
class Dependence:
    """For each of the probes' datasets, which terms changed with which units.

    Attributes:
        blind: Whether some term was never finite, so that it could not be seen to change.
    """

    probes: Probes
    changes: list[Annotated[sparse.csr_array, "terms units, bool"]]
    blind: bool


def points_used(probes: Probes) -> range:
    """The points at which terms are compared."""
    return range(POINTS if probes.supports else _FEW_POINTS)


def find_dependence(probes: Probes) -> Dependence:
    """Try every unit of the scored sites, at each point and with each dataset."""
    count = sum(probes.sites[name].count for name in probes.scored)
    changes, seen = [], []
    for x in probes.datasets:
        before = probes.terms(x, probes.points)
        seen.append(np.isfinite(before[points_used(probes)]).any(0))
        found = sparse.eye_array(before.shape[1], count, dtype=bool, format="csr")
        if seen[-1][count:].any():
            for number in points_used(probes):
                for name, span in probes.spans.items():
                    terms, units = _changed(probes, x, number, name, before[number])
                    entries = np.ones(len(terms), bool), (terms, span.start + units)
                    found = found + sparse.csr_array(entries, found.shape)
        changes.append(found)
    return Dependence(probes, changes, not np.any(seen, 0).all())


def _changed(
    probes: Probes, x: Dataset, number: int, name: str, before: np.ndarray
) -> Annotated[np.ndarray, "2 pairs"]:
    """The pairs of a term and a unit of one site that changes it, from one point."""
    point, count, pairs = probes.point(number), probes.sites[name].count, []
    for other in _other_values(probes, number, name):
        for first in range(0, count, _BATCH):
            units = np.arange(first, min(first + _BATCH, count))
            moved = np.repeat(point[name].reshape(1, count, -1), len(units), 0)
            moved[units - first, units] = other.reshape(count, -1)[units]
            after = probes.terms(x, _with(point, name, moved))
            rows, terms = np.nonzero((after != before) & ~(np.isnan(after) & np.isnan(before)))
            pairs.append([terms, units[rows]])
    return np.concatenate(pairs, 1)


def _other_values(probes: Probes, number: int, name: str) -> Iterator[np.ndarray]:
    """Values to change a site to. Over all the points, a discrete site takes each of its own."""
    if name not in probes.supports:
        yield probes.point(number + 1)[name]
        return
    low, counts = probes.supports[name]
    yield low + (probes.point(number)[name].ravel() - low + 1) % counts
    if counts.max() > 2:
        for value in range(number, counts.max(), POINTS):
            yield low + value % counts


def _with(point: Values, name: str, values: np.ndarray) -> Values:
    """Copies of a point, in which one site has each of `values` in turn."""
    copies = {key: np.broadcast_to(x, (len(values), *x.shape)) for key, x in point.items()}
    return copies | {name: values.reshape(copies[name].shape)}


def is_non_centred(probes: Probes, name: str, others: Collection[str]) -> bool:
    """Whether some of the `others` act as the scale of a site z.

    Stretching z then does to every term what some change of those does, the same for any z: that
    is, z · ∂term/∂z lies in the span of the terms' derivatives by the others.
    """
    sites, x, point = probes.sites, probes.datasets[0], probes.point(0)
    scales = [k for k in others if not sites[k].discrete and point[k].size <= _LARGEST_SCALE]
    if not scales:
        return False
    draws = probes.points[name][np.arange(POINTS) % 3 != 2]
    kept = np.ones(probes.terms(x, probes.points).shape[1], bool)
    for site, span in probes.spans.items():
        kept[span] = site != name and site not in others  # those that depend on z

    def slope(key: str, step: np.ndarray) -> np.ndarray:
        points = _with(point, name, draws)
        up, down = (probes.terms(x, {**points, key: points[key] + s * step}) for s in (1, -1))
        return (up - down)[:, kept].ravel()

    with np.errstate(invalid="ignore"):
        stretch = slope(name, _STEP * draws)
        units = ((k, row) for k in scales for row in np.eye(point[k].size))
        slopes = np.array([slope(k, _STEP * row.reshape(point[k].shape)) for k, row in units])
    rows = np.isfinite(stretch) & (stretch != 0)
    # A step out of a constrained support has no density.
    slopes = slopes[np.isfinite(slopes[:, rows]).all(1)]
    rows = np.isfinite(stretch) & np.isfinite(slopes).all(0)
    stretch, slopes = stretch[rows], slopes[:, rows]
    if not slopes.size or not stretch.any():
        return False
    size = np.maximum(np.abs(stretch), np.abs(slopes).max(0)) + 1e-3 * _STEP
    weights, _, rank, _ = np.linalg.lstsq((slopes / size).T, stretch / size, rcond=1e-7)
    residual = np.linalg.norm((weights @ slopes - stretch) / size)
    return bool(rank < len(stretch) - 2 and residual < 1e-4 * np.linalg.norm(stretch / size))
