"""Splitting some local sites into blocks that are small enough to integrate."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from rocopt.models.latent.blocks import Blocks, Local
from rocopt.models.latent.dependence import Dependence, points_used

#: The most continuous coordinates in a block, with those of one block inside it.
MAX_DIMENSION = 3
#: The most combinations of discrete values there, without continuous coordinates and with.
MAX_COMBINATIONS, MAX_MIXED_COMBINATIONS = 4096, 64
#: With more sites than this, there are too many ways to nest them to try each.
_MOST_NESTED_SITES = 8


class TooLarge(ValueError):
    """Some sites cannot be integrated out, because of the size of their blocks."""


def find_blocks(dependence: Dependence, names: Sequence[str]) -> Blocks:
    """The named sites' blocks. Those that are too large may hold smaller ones, one level deep.

    Classes within schools are of that kind: they are independent, given their school's effect.
    """
    whole = _components(dependence, names)
    if (fault := _fault(whole)) is None:
        return _with_owners(whole, np.zeros(1, int))
    sizes = range(1, len(names)) if len(names) <= _MOST_NESTED_SITES else ()
    choices = (inner for size in sizes for inner in itertools.combinations(names, size))
    nestings = (_nested(dependence, whole, inner) for inner in choices)
    if not (usable := [found for found in nestings if found and not _fault(found)]):
        raise TooLarge(fault)
    return min(usable, key=lambda found: found.nodes(0) * (found.inner or found).nodes(0))


def _components(dependence: Dependence, names: Sequence[str]) -> Blocks:
    """The connected components of the sites' units, two of which are joined by a shared term.

    A term that depends on none of them has the owner −1.
    """
    probes, units = dependence.probes, _units(dependence, names)
    changes = [change[:, units] for change in dependence.changes]
    stacked = sparse.vstack(changes)
    graph = sparse.block_array([[None, stacked.T], [stacked, None]])
    labels = connected_components(graph, directed=False)[1][: len(units)]
    labels = np.unique(labels, return_inverse=True)[1]

    seen = np.full((len(changes), changes[0].shape[0]), -1)
    for row, change in zip(seen, changes, strict=True):
        terms, changed = change.nonzero()
        row[terms] = labels[changed]
    arrays = np.split(seen[:, -sum(probes.term_sizes) :], np.cumsum(probes.term_sizes)[:-1], 1)
    owners = [
        None if dependence.blind or ((x >= 0) & (x != x.max(0))).any() else x.max(0) for x in arrays
    ]
    ends = np.cumsum([probes.sites[name].count for name in names])[:-1]
    placed = _placed(
        dependence, dict(zip(names, np.split(labels, ends), strict=True)), labels.max() + 1
    )
    points = {name: x[points_used(probes)] for name, x in probes.points.items()}
    return Blocks(*placed, owners, seen.shape[1], points)


def _units(dependence: Dependence, names: Sequence[str]) -> Annotated[np.ndarray, "units, int"]:
    return np.r_[tuple(dependence.probes.spans[name] for name in names)]


def _placed(
    dependence: Dependence, labels: dict[str, np.ndarray], count: int
) -> tuple[dict[str, Local], np.ndarray, np.ndarray]:
    """Each site's place in the blocks that its units are labelled with, and the blocks' sizes."""
    dimensions, combinations, placed = np.zeros(count, int), np.ones(count, int), {}
    for name, block in labels.items():
        site, offset = dependence.probes.sites[name], np.zeros(len(block), int)
        low, counts = dependence.probes.supports.get(name, (None, None))
        for unit, own in enumerate(block):
            offset[unit] = combinations[own] if site.discrete else dimensions[own]
            dimensions[own] += site.dimension
            if counts is not None:
                combinations[own] = min(combinations[own] * counts[unit], MAX_COMBINATIONS + 1)
        placed[name] = Local(site, block, offset, low, counts)
    return placed, dimensions, combinations


def _with_owners(blocks: Blocks, others: Sequence[np.ndarray] | np.ndarray) -> Blocks:
    """The blocks, in which each array's terms that have no owner go to those in `others`."""
    pairs = zip(blocks.owners, itertools.cycle(others))
    return replace(blocks, owners=[x if x is None else np.where(x < 0, y, x) for x, y in pairs])


def _nested(dependence: Dependence, whole: Blocks, names: Sequence[str]) -> Blocks | None:
    """The `whole` blocks, with the named sites in blocks inside them. None if that cannot be."""
    outer = {name: local.block for name, local in whole.locals.items() if name not in names}
    priors = dependence.changes[0][_units(dependence, list(outer))]
    if priors[:, _units(dependence, names)].count_nonzero():
        return None
    inner = _components(dependence, names)
    owners = [own.clip(0) for own in whole.owners if own is not None]
    if len(owners) < len(whole.owners) or any(own is None for own in inner.owners):
        return None
    parents = np.zeros(inner.count, int)
    for name, local in inner.locals.items():
        parents[local.block] = whole.locals[name].block
    # Every block gets one inside it, to hold its terms that depend on no inner unit.
    parents = np.append(parents, np.setdiff1d(np.arange(whole.count), parents))
    placed = _placed(
        dependence, {k: local.block for k, local in inner.locals.items()}, len(parents)
    )
    inner = Blocks(*placed, inner.owners, inner.term_count, inner.points)
    first = np.unique(parents, return_index=True)[1]
    inner = _with_owners(inner, [first[own] for own in owners])
    placed = _placed(dependence, outer, whole.count)
    return Blocks(*placed, owners, whole.term_count, whole.points, inner, parents)


def _fault(blocks: Blocks) -> str | None:
    """Why the blocks are too large, if they are."""
    dimension, combinations = blocks.dimension, int(blocks.combinations.max())
    if blocks.inner is not None:
        dimension += blocks.inner.dimension
        combinations *= int(blocks.inner.combinations.max())
    if dimension > MAX_DIMENSION:
        return (
            f"{dimension:,} continuous entries are tied together by the terms that they share, "
            f"and the limit is {MAX_DIMENSION}."
        )
    if combinations > (most := MAX_MIXED_COMBINATIONS if dimension else MAX_COMBINATIONS):
        return (
            "The discrete entries that are tied together by the terms that they share have more "
            f"than {most:,} combinations of values."
        )
    return None
