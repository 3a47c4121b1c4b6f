"""Choosing the latent sites of a NumPyro function that are integrated out.

The choice rests on the function and the null alone, since it changes what the PLR, the FBF and the
GLRT mean. It uses no dataset of the user's.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from rocopt.models.axes import Dataset
from rocopt.models.from_numpyro.function import Message, Run
from rocopt.models.from_numpyro.outline import stand_in
from rocopt.models.from_numpyro.reading import Reading
from rocopt.models.from_numpyro.simulator import synthetic_dataset
from rocopt.models.latent.blocks import Blocks
from rocopt.models.latent.dependence import Dependence, find_dependence, is_non_centred
from rocopt.models.latent.hierarchy import Locals, required_blocks
from rocopt.models.latent.joint import Joint, Walk
from rocopt.models.latent.partition import TooLarge, find_blocks
from rocopt.models.latent.probes import Probes, latent_sites
from rocopt.models.priors import Visitor

_MANY_BLOCKS = 4
_REMEDY = (
    "Name fewer sites in latent=, or none, with latent=(), to keep them as parameters. A discrete "
    "site must then be summed over inside the likelihood."
)


@dataclass(frozen=True, eq=False)
class NumPyroJoint(Joint):
    """The sites of a NumPyro function."""

    reading: Reading

    def walk(self, visit: Visitor, x: Dataset | None = None) -> Walk:
        reading, latents = self.reading, self.reading.parameters.latents
        if x is None:
            data = stand_in(reading.outline.shapes)
            run = reading.traced.function.run(data, jax.random.key(0), visit, latents)
        else:
            run = reading.scored(x, visit)
        visited = {name: run.visited(name) for name in latents}
        values, notes = ({name: pair[i] for name, pair in visited.items()} for i in (0, 1))
        return Walk(values, notes, [_entrywise(run, name) for name in run.log_probs])

    def simulate(self, key: Array, values: Mapping[str, Array]) -> Dataset | None:
        return synthetic_dataset(self.reading, key, values)


def _entrywise(run: Run, name: str) -> Array:
    """A site's log density, without the sum that `to_event` takes."""
    site: Message = run.sites[name]
    inner = whole = site["fn"]
    while isinstance(inner, dist.Independent | dist.ExpandedDistribution):
        inner = inner.base_dist
    if inner.event_dim == whole.event_dim or site["scale"] is not None:
        return jnp.asarray(run.log_probs[name], float)
    terms, shape = inner.log_prob(site["value"]), whole.shape()
    shape = jnp.broadcast_shapes(terms.shape, shape[: len(shape) - inner.event_dim])
    return jnp.broadcast_to(terms, shape).astype(float)


class _Family:
    """The untested latent sites that affect the data, and their relatives."""

    def __init__(self, reading: Reading, tested: Collection[str]) -> None:
        self.reading, self.tested = reading, set(tested)
        self.latents = list(reading.parameters.latents)
        self.influential = [x for x in self.latents if x in reading.parameters.influential]
        self.untested = [name for name in self.influential if name not in tested]

    def parents(self, name: str) -> frozenset[str]:
        return self.reading.outline.density_inputs[name].latents - {name}

    def with_descendants(self, names: Collection[str]) -> tuple[str, ...]:
        """These sites, and the influential or tested ones whose priors depend on them."""
        relevant = (x for x in self.latents if x in self.influential or x in self.tested)
        return tuple(x for x in relevant if x in names or self.reading.depends_on(x, names))

    def obstacle(self, names: Collection[str]) -> str | None:
        """Why these sites and their descendants cannot be local, or None."""
        for name in self.with_descendants(names):
            if name in self.tested:
                return f"the tested site {name!r} is among them, or depends on them"
            if name in self.reading.parameters.improper:
                return f"the prior of {name!r} is improper"
        return None


def choose_locals(
    reading: Reading, tested: Collection[str], named: Sequence[str] | None
) -> Locals | None:
    """The `named` sites, or by default those that the function's structure suggests."""
    family, outline = _Family(reading, tested), reading.outline
    if named is None:
        required = [name for name in family.untested if outline.sites[name].discrete]
        optional = [name for name in family.untested if _may_be_local(family, name)]
    else:
        required, optional = _checked(family, named), []
    if obstacle := family.obstacle(required):
        raise ValueError(f"{', '.join(required)} cannot be integrated out: {obstacle}.")
    if not required and not optional:
        return None

    joint, x = NumPyroJoint(reading), reading.source.pack(outline.shapes)
    sites = latent_sites(joint)
    probes = Probes(joint, sites, family.with_descendants([*required, *optional]), x)
    optional = [name for name in optional if _is_local(family, probes, name)]
    if not required and not optional:
        return None
    dependence, names = find_dependence(probes), family.with_descendants(required)
    blocks = required_blocks(dependence, names, _REMEDY) if names else None
    for name in _in_order_of_need(family, dependence, optional):
        with suppress(TooLarge):
            more = family.with_descendants([*names, name])
            if _is_worthwhile(family, found := find_blocks(dependence, more)):
                blocks, names = found, more
    if not names:
        return None
    idle = [name for name in family.latents if name not in (*family.influential, *tested)]
    idle = [name for name in idle if reading.depends_on(name, {*names, *tested})]
    chosen = Locals(joint, sites, names, tuple(idle), _REMEDY)
    chosen.blocks(x, (), known=blocks)
    return chosen


def _checked(family: _Family, named: Sequence[str]) -> list[str]:
    for name in named:
        if name not in family.untested:
            raise ValueError(
                f"latent names {name!r}, but the untested latent sites that affect the data are "
                f"{family.untested}."
            )
    children = [x for x in family.with_descendants(named) if x not in (*named, *family.tested)]
    if children:
        raise ValueError(
            f"latent must also name {', '.join(children)}, whose prior depends on a site in it."
        )
    return list(named)


def _may_be_local(family: _Family, name: str) -> bool:
    """What can be said without computing anything."""
    site = family.reading.outline.sites[name]
    if site.discrete or family.obstacle([name]):
        return False
    return site.value.size > 1 or not family.tested.isdisjoint(family.parents(name))


def _is_local(family: _Family, probes: Probes, name: str) -> bool:
    """Whether a site has a hyperparameter, in its prior or as a scale beside it."""
    site, parents, own = probes.sites[name], family.parents(name), family.with_descendants([name])
    if any(probes.sites[x].circular for x in own):
        return False
    if parents:
        return site.count > 1 or not family.tested.isdisjoint(parents)
    others = [x for x in family.influential if x not in own]
    return site.real and site.count > 1 and is_non_centred(probes, name, others)


def _is_worthwhile(family: _Family, blocks: Blocks) -> bool:
    """Nested integrals are slow, so a few outer effects stay parameters unless the null needs them.

    So do any above discrete labels, whose integrand has a mode for each way to swap the labels.
    """
    if blocks.inner is None or not blocks.dimension:
        return True
    if blocks.inner.combinations.max() > 1:
        return False
    needed = any(family.tested & family.parents(name) for name in blocks.locals)
    return needed or blocks.count >= _MANY_BLOCKS


def _in_order_of_need(family: _Family, dependence: Dependence, names: list[str]) -> list[str]:
    """First the sites whose priors the null changes, and then the largest."""
    if dependence.blind:
        return []
    sites = dependence.probes.sites
    return sorted(
        names, key=lambda x: (family.tested.isdisjoint(family.parents(x)), -sites[x].count)
    )
