"""The block that each of a dataset's terms belongs to.

Blocks are found with synthetic data, but real data may hold a group index or a mask. So each
dataset is tested once, by the binary digits of the blocks' numbers: all blocks that have a digit
are changed together, and then all the others. A term of one block changes once for each digit,
which spells that block's number. A term that changes both times belongs to two blocks.
"""

from dataclasses import replace
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.axes import LanesLast, PerLane
from rocopt.compute.lanes import repeated
from rocopt.compute.lanewise import lanewise
from rocopt.models.axes import Dataset, Params
from rocopt.models.latent.blocks import Blocks
from rocopt.models.latent.joint import Joint


class Grouped(NamedTuple):
    """A batch of datasets, with the lanes last.

    Attributes:
        owners: Each term's block, for the arrays of terms in which the data decide that.
        separable: Whether no term depends on a block other than its own.
    """

    xs: LanesLast
    owners: list[Annotated[Array, "terms lanes"] | None]
    separable: PerLane


def grouped(joint: Joint, blocks: Blocks, xs: LanesLast) -> Grouped:
    """The datasets, with what their terms show."""
    if blocks.inner is not None:
        outer = grouped(joint, replace(blocks, inner=None), xs)
        return outer._replace(
            separable=outer.separable & grouped(joint, blocks.inner, xs).separable
        )
    width = jax.tree.leaves(xs)[0].shape[-1]
    if blocks.count == 1:
        owners = [jnp.zeros((1, width), int) if own is None else None for own in blocks.owners]
        return Grouped(xs, owners, jnp.ones(width, bool))
    powers = 2 ** np.arange((blocks.count - 1).bit_length())
    digits = (np.arange(blocks.count) & powers[:, None]) > 0
    masks = np.concatenate([np.zeros((1, blocks.count), bool), digits, ~digits])

    def terms(x: Dataset, values: Params) -> Array:
        walk = joint.walk(lambda at: (at.part(values[at.name]), None), x)
        sizes[:] = [term.size for term in walk.terms]
        return jnp.concatenate([term.ravel() for term in walk.terms])

    def changes(pair: tuple[Params, Params]) -> Annotated[Array, "masks terms lanes"]:
        point, other = pair

        def at(mask: Array) -> Array:
            return lanewise(terms, xs, repeated(point | blocks.choose(mask, other, point), width))

        found = jax.lax.map(at, masks)
        return (found[1:] != found[0]) & ~(jnp.isnan(found[1:]) & jnp.isnan(found[0]))

    sizes: list[int] = []
    pairs = dict(blocks.points), {name: np.roll(x, -1, 0) for name, x in blocks.points.items()}
    with_digit, without = jnp.split(jax.lax.map(changes, pairs).any(0), 2)
    spelt = (with_digit * powers[:, None, None]).sum(0)
    separable, constant = ~(with_digit & without).any((0, 1)), ~(with_digit | without).any(0)
    owners, ends = [], np.cumsum(sizes)
    for static, size, end in zip(blocks.owners, sizes, ends, strict=True):
        own = slice(end - size, end)
        owners.append(spelt[own] if static is None else None)
        if static is not None:
            separable &= (constant[own] | (spelt[own] == static[:, None])).all(0)
    return Grouped(xs, owners, separable)
