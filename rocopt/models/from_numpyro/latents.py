"""Choosing the latent sites, and the entries of them, that are a model's parameters.

A site that the likelihood does not depend on integrates to 1. It is left out if it could not be a
parameter, such as a discrete prediction. An entry that is masked out, and that nothing uses, is
*padding*: it has no prior and no effect, so the samplers leave it alone.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions.transforms import biject_to

from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.nodes import Node
from rocopt.models.from_numpyro.function import Data, Function, Latents, Run, at_values
from rocopt.models.from_numpyro.outline import DataShapes, Outline, stand_in, trace_outline
from rocopt.models.from_numpyro.shapes import GIVE_DATA, Traced
from rocopt.models.from_numpyro.weights import masked_out
from rocopt.models.priors import Visit

_PROBES = 16


@dataclass(frozen=True)
class Parameters:
    """The latent sites that are parameters.

    Attributes:
        improper: Those whose priors do not integrate to 1, each with the latent sites that can
            change its integral.
        influential: Those that the likelihood, or an improper prior, depends on.
        padding: For each site that has any, which entries are padding.
    """

    latents: Latents
    improper: Mapping[str, frozenset[str]]
    influential: frozenset[str]
    padding: Mapping[str, Annotated[np.ndarray, "*parameter, bool"]]


def choose_parameters(traced: Traced) -> Parameters:
    """The function's parameters. It is refused if their prior depends on the data."""
    outline = traced.outline
    improper, influential, latents = _unnormalised(outline), _influential(outline), _kept(outline)
    for name in latents:
        _refuse_prior_of_data(outline, name)

    masked = [name for name in latents if outline.sites[name].masked]
    constant = [name for name in masked if _has_constant_array_mask(outline, name)]
    improper |= set(masked) - set(constant)
    if not traced.shapes_known and influential.intersection(constant):
        raise ValueError(
            f"The data's shape is needed to tell whether the masked-out entries of "
            f"{', '.join(name for name in constant if name in influential)} are used. {GIVE_DATA}"
        )

    padding = {}
    for name, (hidden, used) in _examine_masks(traced, latents, constant).items():
        if used:
            improper.add(name)  # those entries have flat priors
        elif hidden.all():
            del latents[name]
        elif hidden.any():
            padding[name] = hidden
    integrals = {name: _integral_inputs(outline, name) for name in improper}
    return Parameters(latents, integrals, frozenset(influential), padding)


def require_same_prior(function: Function, first: DataShapes, second: DataShapes) -> None:
    """Refuse a function whose prior changes between two shapes of the data."""
    if _prior_summary(function, first) != _prior_summary(function, second):
        raise ValueError(
            f"The latent sites of fn, or their priors, depend on the shape of the data. {GIVE_DATA}"
        )


def _prior_summary(function: Function, shapes: DataShapes) -> tuple[object, ...]:
    """All that a reading takes from the prior, down to the program that gives its density."""
    shapes = jax.eval_shape(lambda: stand_in(shapes))  # in the precision that JAX now uses
    outline = trace_outline(function, shapes)
    latents = _kept(outline)

    def log_probs(values: Mapping[str, Array], data: Data) -> Mapping[str, Array]:
        return function.run(data, jax.random.key(0), at_values(values), latents, latents).log_probs

    values = {name: outline.sites[name].value for name in latents}
    program = jax.jit(log_probs).lower(values, dict(shapes)).as_text()
    sites = [(outline.sites[name], outline.density_inputs[name]) for name in latents]
    return latents, sites, _influential(outline), program


def _unnormalised(outline: Outline) -> set[str]:
    """The latent sites whose priors do not integrate to 1, whatever their masks."""
    sites = outline.sites
    return {name for name in outline.latents if sites[name].scaled or not sites[name].can_be_drawn}


def _integral_inputs(outline: Outline, name: str) -> frozenset[str]:
    """The latent sites that can change the integral of an improper prior."""
    if name in _unnormalised(outline) or any(outline.mask_inputs[name]):
        return frozenset(outline.ancestors([name]))
    # Its unmasked entries integrate to 1, and the others to the size of their support.
    parents = outline.support_inputs[name].latents - {name}
    return parents | outline.ancestors(parents)


def _influential(outline: Outline) -> set[str]:
    unnormalised = _unnormalised(outline)
    return outline.ancestors([*outline.likelihood_sites, *unnormalised]) | unnormalised


def _kept(outline: Outline) -> dict[str, int | None]:
    """The latent sites that are not left out. A site is left out with any that it depends on."""
    idle = set(outline.latents) - _influential(outline)
    unfit = {name for name in idle if not _can_be_parameter(outline, name)}
    left_out = {name for name in idle if unfit & {name, *outline.ancestors([name])}}
    return {name: steps for name, steps in outline.latents.items() if name not in left_out}


def _can_be_parameter(outline: Outline, name: str) -> bool:
    site = outline.sites[name]
    if site.discrete or outline.density_inputs[name].data:
        return False
    return not site.masked or _has_constant_array_mask(outline, name)


def _has_constant_array_mask(outline: Outline, name: str) -> bool:
    return not outline.sites[name].masked_whole and not any(outline.mask_inputs[name])


def _refuse_prior_of_data(outline: Outline, name: str) -> None:
    if data := outline.density_inputs[name].data:
        raise ValueError(
            f"The prior of {name!r} depends on the data, {', '.join(sorted(data))}, but a test "
            "needs one prior for all datasets. If it takes numbers such as their mean from the "
            "data, compute those beforehand and pass them in kwargs. If the site follows an "
            "observed one, write it as that value plus a scale times a standard site."
        )


def _examine_masks(
    traced: Traced, latents: Latents, names: Collection[str]
) -> dict[str, tuple[np.ndarray, bool]]:
    """For each site named, its masked-out entries, and whether any density depends on them.

    A traced program shows only which arrays are used, and not which of their entries. So those
    entries are changed, at several points, to see whether a density changes too.
    """
    if not names:
        return {}
    found = to_host(_probe_masks(_MaskProbe(traced.function, traced.outline, latents, names)))
    examined = {}
    for name, (hidden, before, after) in found.items():
        unchanged = np.isclose(before, after, rtol=1e-12, atol=0, equal_nan=True).all()
        informative = np.isfinite(before).any(0).all()
        examined[name] = hidden[0], bool(hidden.any() and not (unchanged and informative))
    return examined


class _MaskProbe(Node):
    static = ("function", "outline", "latents", "names")
    runs_user_code = True

    def __init__(
        self, function: Function, outline: Outline, latents: Latents, names: Collection[str]
    ) -> None:
        self.function, self.outline = function, outline
        self.latents, self.names = tuple(latents.items()), tuple(names)

    def random_point(self, key: Array) -> tuple[Run, dict[str, Array], Data]:
        """A run at random values of the parameters, those values, and data drawn there."""
        latents, order = dict(self.latents), list(dict(self.latents))
        data = dict(stand_in(self.outline.shapes))
        observing = self.outline.whole_sites()

        def visit(at: Visit) -> tuple[Array, None]:
            own_key = at.key(jax.random.fold_in(key, order.index(at.name)))
            if at.distribution.support.is_discrete:
                return at.distribution.sample(own_key), None
            transform = biject_to(at.distribution.support)
            shape = transform.inverse_shape(at.distribution.shape())
            return transform(jax.random.normal(own_key, shape)), None

        try:
            run = self.function.run(data, key, visit, latents, redrawn=observing.values())
        except NotImplementedError:  # their distribution cannot be sampled, so the stand-in stays
            run = self.function.run(data, key, visit, latents)
        data |= {argument: run.sites[site]["value"] for argument, site in observing.items()}
        return run, {name: run.visited(name)[0] for name in latents}, data

    def log_densities(self, values: Mapping[str, Array], data: Data) -> Annotated[Array, "sites"]:
        """Those of the sites that bear on the evidence."""
        latents = dict(self.latents)
        scored = [*sorted(_influential(self.outline)), *self.outline.likelihood_sites]
        run = self.function.run(data, jax.random.key(0), at_values(values), latents, scored)
        return jnp.stack([jnp.sum(run.log_probs[name]) for name in scored])


@kernel
def _probe_masks(probe: _MaskProbe) -> dict[str, tuple[Array, Array, Array]]:
    """For each site and point: its masked-out entries, and the densities before and after."""
    keys = jax.random.split(jax.random.key(0), _PROBES)

    def point(key: Array) -> tuple[dict[str, Array], dict[str, Array], Data]:
        run, values, data = probe.random_point(key)
        return {name: masked_out(run, name) for name in probe.names}, values, data

    def log_densities(values: Mapping[str, Array]) -> Annotated[Array, "points sites"]:
        return jax.lax.map(lambda pair: probe.log_densities(*pair), (values, data))

    hidden, values, data = jax.lax.map(point, keys)
    before, found = log_densities(values), {}
    for name in probe.names:
        # Each point takes these entries from the point before it.
        changed = jnp.where(hidden[name], jnp.roll(values[name], 1, 0), values[name])
        found[name] = hidden[name], before, log_densities({**values, name: changed})
    return found
