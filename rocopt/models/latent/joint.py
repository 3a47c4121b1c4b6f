"""The density of a model's latent sites and its data, term by term."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from rocopt.compute.axes import PyTree
from rocopt.models.axes import Dataset, LogLikelihood, Params, Simulator
from rocopt.models.latent.summands import summands
from rocopt.models.priors import Visit, Visitor

#: Distributions by name, or a function from the global parameters to those.
LatentLike = Mapping[str, dist.Distribution] | Callable[[Params], Mapping[str, dist.Distribution]]


class Walk(NamedTuple):
    """What a visitor returned for each latent site, and arrays that sum to the log likelihood."""

    values: dict[str, Array]
    notes: dict[str, PyTree]
    terms: list[Array]


class Joint:
    """A model's sites, global and local. It is hashed by identity, to select compiled code."""

    def walk(self, visit: Visitor, x: Dataset | None = None) -> Walk:
        """Visit each latent site in turn, and score the dataset `x` if there is one."""
        raise NotImplementedError

    def simulate(self, key: Array, values: Mapping[str, Array]) -> Dataset | None:
        """A dataset, given every latent site. None if there is no simulator."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class GivenJoint(Joint):
    """From the arguments of `Model`."""

    prior: Mapping[str, dist.Distribution]
    latent: LatentLike
    log_likelihood: LogLikelihood
    simulator: Simulator | None

    def walk(self, visit: Visitor, x: Dataset | None = None) -> Walk:
        walk = Walk({}, {}, [])

        def through(sites: Mapping[str, dist.Distribution]) -> None:
            for name, site in sites.items():
                walk.values[name], walk.notes[name] = visit(Visit(name, site))

        through(self.prior)
        through(self._local_sites(dict(walk.values)))
        if x is not None:
            eta = dict(walk.values)
            walk.terms.extend(summands(lambda: real_terms(self.log_likelihood(x, eta))))
        return walk

    def simulate(self, key: Array, values: Mapping[str, Array]) -> Dataset | None:
        return None if self.simulator is None else self.simulator(key, dict(values))

    def _local_sites(self, params: Params) -> Mapping[str, dist.Distribution]:
        sites = self.latent(params) if callable(self.latent) else self.latent
        if not isinstance(sites, Mapping) or not all(
            isinstance(name, str) and isinstance(site, dist.Distribution)
            for name, site in sites.items()
        ):
            raise TypeError(
                "latent must be a dict of NumPyro distributions by name, or a function from the "
                f"prior's parameters to one; got {sites!r}."
            )
        if twice := [name for name in sites if name in self.prior]:
            raise ValueError(f"{twice[0]!r} is in both prior and latent. Leave it out of one.")
        return sites


def real_terms(result: PyTree) -> list[Array]:
    """The arrays that a user's log likelihood returned."""
    terms = [jnp.asarray(term) for term in jax.tree.leaves(result)]
    if not terms or any(jnp.iscomplexobj(term) for term in terms):
        raise ValueError(f"log_likelihood must return real terms, but it returned {result!r}.")
    return [term.astype(float) for term in terms]
