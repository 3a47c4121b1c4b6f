"""The blocks into which some local sites fall, and the sum of each block's terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.lanes import unrolled_sum
from rocopt.models.latent.probes import LatentSite, Values
from rocopt.models.latent.rules import RULES, Rule

PerBlock = Annotated[Array, "blocks lanes"]
PerUnit = Annotated[np.ndarray, "units, int"]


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
        inner: Blocks of further sites, which are independent once these blocks' own are given.
        parents: The block that holds each of those.
    """

    locals: Mapping[str, Local]
    dimensions: Annotated[np.ndarray, "blocks, int"]
    combinations: Annotated[np.ndarray, "blocks, int"]
    owners: Sequence[Annotated[np.ndarray, "terms, int"] | None]
    term_count: int
    points: Values
    inner: "Blocks | None" = None
    parents: Annotated[np.ndarray, "inner blocks, int"] | None = None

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

    @property
    def levels(self) -> int:
        """How many rules there are to choose from. Nested rules multiply, so they stop sooner."""
        if self.inner is None:
            return len(self.rules)
        return min(max(len(self.rules), len(self.inner.rules)), 3)

    def nodes(self, level: int) -> int:
        """The points at which one of these blocks is evaluated, without the search for its mode."""
        return int(self.combinations.max()) * (len(self.rule(level).lattice) if self.rules else 1)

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
    if sizes.max() > 2 * each + 2:  # one table would be mostly padding, so sum short runs first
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
