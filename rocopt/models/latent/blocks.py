"""The blocks into which some local sites fall, and the sum of each block's terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from rocopt.compute.lanes import unrolled_sum
from rocopt.models.latent.dependence import Dependence, points_used
from rocopt.models.latent.probes import LatentSite, Values
from rocopt.models.latent.rules import RULES, Rule

#: The most continuous coordinates in a block.
MAX_DIMENSION = 3
#: The most combinations of discrete values in a block, without continuous coordinates and with.
MAX_COMBINATIONS, MAX_MIXED_COMBINATIONS = 4096, 64

PerBlock = Annotated[Array, "blocks lanes"]
PerUnit = Annotated[np.ndarray, "units, int"]


class TooLarge(ValueError):
    """Some sites cannot be integrated out, because of the size of their blocks."""


@dataclass(frozen=True, eq=False)
class Local:
    """A local site's place in the blocks.

    Attributes:
        block: That of each unit.
        offset: A continuous unit's first axis in its block. For a discrete one, the number of
            combinations after which its value changes.
        low: A discrete unit's least value.
        counts: Its number of values.
    """

    site: LatentSite
    block: PerUnit
    offset: PerUnit
    low: PerUnit | None = None
    counts: PerUnit | None = None


@dataclass(frozen=True, eq=False)
class Blocks:
    """It is hashed by identity, to select compiled code.

    Attributes:
        dimensions: The continuous coordinates of each block.
        combinations: The combinations of its discrete values.
        owners: For each array of the likelihood's terms, the block of each term; or None, where
            the data decide that. A term that depends on no unit goes to block 0.
        points: Points at which to see whether a dataset's terms keep to their blocks.
    """

    locals: Mapping[str, Local]
    dimensions: Annotated[np.ndarray, "blocks, int"]
    combinations: Annotated[np.ndarray, "blocks, int"]
    owners: Sequence[Annotated[np.ndarray, "terms, int"] | None]
    term_count: int
    points: Values

    @property
    def count(self) -> int:
        """The number of blocks."""
        return len(self.dimensions)

    @property
    def dimension(self) -> int:
        """That of the largest block. The others are padded to it."""
        return int(self.dimensions.max())

    @property
    def rules(self) -> Sequence[Rule]:
        """From the default to the finest. Where every site is discrete, there are none.

        A heavy-tailed effect has two modes when its group is an outlier, so it skips the coarsest.
        """
        heavy = self.dimension == 1 and any(x.site.heavy_tailed for x in self.locals.values())
        return RULES.get(self.dimension, ())[heavy:]

    def rule(self, level: int) -> Rule:
        """That of one level, or else the finest."""
        return self.rules[min(level, len(self.rules) - 1)]

    def choose(
        self, mask: Array, first: Mapping[str, Array], second: Mapping[str, Array]
    ) -> dict[str, Array]:
        """The local sites' arrays: from `first` in the blocks where `mask` holds, else `second`."""
        chosen = {}
        for name, local in self.locals.items():
            shape = local.site.count, -1, *mask.shape[1:]
            parts = first[name].reshape(shape), second[name].reshape(shape)
            chosen[name] = jnp.where(rows(mask, local.block)[:, None], *parts)
            chosen[name] = chosen[name].reshape(first[name].shape)
        return chosen


def find_blocks(dependence: Dependence, names: Sequence[str]) -> Blocks:
    """The connected components of the named sites' units, two of which are joined by a term."""
    probes, spans = dependence.probes, dependence.probes.spans
    all_units = np.arange(dependence.changes[0].shape[1])
    units = np.concatenate([all_units[spans[name]] for name in names])
    changes = [change[:, units] for change in dependence.changes]
    stacked = sparse.vstack(changes)
    graph = sparse.block_array([[None, stacked.T], [stacked, None]])
    labels = connected_components(graph, directed=False)[1][: len(units)]
    labels = np.unique(labels, return_inverse=True)[1]

    dimensions, combinations = np.zeros(labels.max() + 1, int), np.ones(labels.max() + 1)
    found, first = {}, 0
    for name in names:
        site, support = probes.sites[name], probes.supports.get(name, (None, None))
        block, offset = labels[first : first + site.count], np.zeros(site.count, int)
        for unit, own in enumerate(block):
            offset[unit] = combinations[own] if site.discrete else dimensions[own]
            dimensions[own] += site.dimension
            combinations[own] *= 1 if support[1] is None else support[1][unit]
            combinations[own] = min(combinations[own], MAX_COMBINATIONS + 1)
        found[name], first = Local(site, block, offset, *support), first + site.count
    _require_small(int(dimensions.max()), int(combinations.max()))

    seen = np.full((len(changes), changes[0].shape[0]), -1)
    for row, change in zip(seen, changes, strict=True):
        terms, changed = change.nonzero()
        row[terms] = labels[changed]
    arrays = np.split(seen[:, len(all_units) :], np.cumsum(probes.term_sizes)[:-1], 1)
    owners = [
        None if dependence.blind or ((x >= 0) & (x != x.max(0))).any() else x.max(0).clip(0)
        for x in arrays
    ]
    points = {name: x[points_used(probes)] for name, x in probes.points.items()}
    return Blocks(found, dimensions, combinations.astype(int), owners, seen.shape[1], points)


def _require_small(dimension: int, combinations: int) -> None:
    most = MAX_MIXED_COMBINATIONS if dimension else MAX_COMBINATIONS
    if dimension > MAX_DIMENSION:
        raise TooLarge(
            f"{dimension:,} continuous entries are tied together by the terms that they share, "
            f"and the limit is {MAX_DIMENSION}."
        )
    if combinations > most:
        raise TooLarge(
            "The discrete entries that are tied together by the terms that they share have more "
            f"than {most:,} combinations of values."
        )


def rows(array: Array, indices: np.ndarray) -> Array:
    """`array[indices]`, without a gather where the indices are evenly spaced."""
    step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
    if step > 0 and (np.diff(indices) == step).all():
        return array[int(indices[0]) : int(indices[-1]) + 1 : step]
    return array.at[indices].get(mode="promise_in_bounds")


def block_sums(
    terms: Annotated[Array, "terms lanes"], owners: Annotated[np.ndarray, "terms"], count: int
) -> PerBlock:
    """The sum of each block's terms, by reshaping or else by gathering, since scatters are slow."""
    each, blocks = len(owners) // count, np.arange(count)
    if np.array_equal(owners, np.repeat(blocks, each)):
        return unrolled_sum(jnp.swapaxes(terms.reshape(count, each, -1), 0, 1))
    if np.array_equal(owners, np.tile(blocks, each)):
        return unrolled_sum(terms.reshape(each, count, -1))

    sizes, order = np.bincount(owners, minlength=count), np.argsort(owners, kind="stable")
    rank = np.empty(len(owners), int)
    rank[order] = np.arange(len(owners)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    if (
        sizes.max() > 2 * each + 2
    ):  # the table below would be mostly padding, so sum short runs first
        runs = -(-sizes // (each + 2))
        run = (np.cumsum(runs) - runs)[owners] + rank // (each + 2)
        return block_sums(_gathered(terms, run, rank % (each + 2)), np.repeat(blocks, runs), count)
    return _gathered(terms, owners, rank, count)


def _gathered(terms: Array, owners: np.ndarray, rank: np.ndarray, count: int = 0) -> Array:
    """Sums over a table of the terms, with a row for each rank and a column for each owner."""
    table = np.full((rank.max() + 1, max(count, owners.max() + 1)), len(owners))
    table[rank, owners] = np.arange(len(owners))
    padded = jnp.concatenate([terms, jnp.zeros_like(terms[:1])])
    return unrolled_sum(padded.at[table].get(mode="promise_in_bounds"))
