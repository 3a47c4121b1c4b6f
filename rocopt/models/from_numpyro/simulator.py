"""Simulating a NumPyro function's data, where drawing its observed sites gives the likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.axes import PyTree
from rocopt.compute.kernels import kernel, to_host, tracing
from rocopt.models.axes import Dataset, Params
from rocopt.models.from_numpyro.function import Data, Run, at_values
from rocopt.models.from_numpyro.outline import stand_in, trace_inputs
from rocopt.models.from_numpyro.reading import Reading
from rocopt.models.from_numpyro.shapes import GIVE_DATA
from rocopt.models.latent.hierarchy import Locals
from rocopt.models.space import Space

_PROBES = 8
_OTHER_TRUTH = "A study can also take its datasets from another model, given as truth=."


@dataclass(frozen=True, eq=False)
class Simulator:
    """Draws datasets, or if it has a `refusal`, raises that."""

    reading: Reading
    refusal: str | None

    def __call__(self, key: Array, eta: Params) -> Dataset:
        if self.refusal is not None:
            raise ValueError(f"This model cannot simulate data. {self.refusal}")
        return _dataset(self.reading, _draw(self.reading, key, eta, _blank(self.reading)))


def make_simulator(
    reading: Reading, spaces: tuple[Space, Space], local: Locals | None = None
) -> Simulator:
    """The function's simulator. A null at which the density is NaN is refused here."""
    _check_fixed(reading)
    refusal = _unmodelled_data(reading) or _undrawable_data(reading)
    if refusal is None and _draws_whole_datasets(reading):
        log_prior, drawn, scored = to_host(_probe(*spaces, reading=reading, local=local))
        if reading.traced.shapes_known and not np.isfinite(log_prior + drawn)[0].any():
            null = jax.tree.map(np.ndarray.tolist, spaces[0].fixed)
            raise ValueError(
                f"The density is NaN at null={null}, as it is where a scale is 0. Write the "
                "model in non-centred form (scale * z, with z standard), or move the null."
            )
        refusal = _other_density(reading, drawn, scored)
    return Simulator(reading, refusal or _unsimulated_sites(reading) or _unknown_shapes(reading))


def synthetic_dataset(reading: Reading, key: Array, eta: Params) -> Dataset | None:
    """What the function draws, whether or not that follows its likelihood. None if it cannot."""
    if len(_data_sites(reading)) < len(reading.outline.shapes):
        return None
    try:
        return _dataset(reading, _draw(reading, key, eta, _blank(reading)))
    except NotImplementedError:
        return None


def held_sites(reading: Reading) -> list[str]:
    """The observed sites and factors that do not involve the data, which a study cannot draw.

    A substituted site is one of them if its density depends on a parameter. Otherwise it only adds
    a constant.
    """
    outline = reading.outline
    return [
        name
        for name in outline.likelihood_sites
        if not outline.density_inputs[name].data
        and (outline.sites[name].role == "observed" or outline.density_inputs[name].latents)
    ]


def _blank(reading: Reading) -> Data:
    """What to pass for the data, in a run that draws them."""
    shapes = reading.outline.shapes
    return dict.fromkeys(shapes) if reading.traced.draws_from_none else stand_in(shapes)


def _draw(reading: Reading, key: Array, eta: Params, blank: Data) -> Run:
    # Given None, the function leaves its sites unobserved, and NumPyro draws them by itself.
    redrawn = () if reading.traced.draws_from_none else _data_sites(reading)
    latents = reading.parameters.latents
    return reading.traced.function.run(blank, key, at_values(eta), latents, redrawn=redrawn)


def _data_sites(reading: Reading) -> list[str]:
    return list(reading.outline.whole_sites().values())


def _dataset(reading: Reading, run: Run) -> Dataset:
    sites = reading.outline.whole_sites()
    return reading.source.pack({name: run.sites[site]["value"] for name, site in sites.items()})


def _drawn_density(run: Run, name: str) -> Array:
    """The log density of the distribution that a site was drawn from, which no scale changes."""
    return jnp.sum(run.sites[name]["fn"].log_prob(run.sites[name]["value"]))


def _draws_whole_datasets(reading: Reading) -> bool:
    """False if the data's trial shape only broadcasts against the sites."""
    return not any(reading.outline.sites[name].repeats for name in _data_sites(reading))


def _check_fixed(reading: Reading) -> None:
    outline = reading.outline
    others = [name for name in outline.likelihood_sites if name not in _data_sites(reading)]
    for name in reading.source.fixed:
        if name not in others:
            raise ValueError(
                f"fixed names {name!r}, but the observed sites and factors besides the data are "
                f"{others}."
            )


def _unmodelled_data(reading: Reading) -> str | None:
    """Why the likelihood's terms in the data are not just those of sites that can be drawn."""
    outline, sites = reading.outline, _data_sites(reading)
    if missing := [name for name in outline.shapes if name not in outline.whole_sites()]:
        return (
            f"No one site observes the whole of {', '.join(missing)}, so there is none to draw it "
            f"from. Write numpyro.sample({missing[0]!r}, ..., obs={missing[0]}), with a scan if "
            f"each value depends on the last, and pass any starting value in kwargs. {_OTHER_TRUTH}"
        )
    others = [name for name in outline.likelihood_sites if name not in sites]
    if users := [name for name in others if outline.density_inputs[name].data]:
        return (
            f"The density of {', '.join(users)} uses the data, so drawing {', '.join(sites)} "
            "would not follow the likelihood, and fixed= cannot hold it constant. Make the term "
            "part of the data's distribution, such as a truncated one, or if it is a "
            f"site with data of its own, add it to observed=. {_OTHER_TRUTH}"
        )
    if scaled := [name for name in sites if outline.sites[name].scaled]:
        return (
            f"The density of {', '.join(scaled)} is scaled, so drawing from it would not follow "
            f"the likelihood. Remove the scale. {_OTHER_TRUTH}"
        )
    if censored := [name for name in sites if outline.sites[name].censored]:
        return (
            f"The distribution of {', '.join(censored)} is censored, but NumPyro draws from it "
            "without censoring. Write a rocopt.Model whose simulator censors the data, and "
            "returns them with their censoring flags."
        )
    return None


def _undrawable_data(reading: Reading) -> str | None:
    """Why a function that cannot take None cannot draw its data from stand-ins either."""
    if reading.traced.draws_from_none:
        return None
    outline, sites = reading.outline, _data_sites(reading)

    def densities(values: Mapping[str, Array], data: Data, key: Array) -> list[dict[str, PyTree]]:
        run = _draw(reading, key, values, data)
        return [{name: _drawn_density(run, name) for name in sites}]

    values = {name: outline.sites[name].value for name in reading.parameters.latents}
    try:
        with tracing():
            (inputs,) = trace_inputs(densities, values, outline.shapes)
    except NotImplementedError:
        return f"The distribution of {' or '.join(sites)} needs a sample method. {_OTHER_TRUTH}"
    if dependent := [name for name in sites if inputs[name].data]:
        return (
            f"The distribution or mask of {', '.join(dependent)} is computed from the data that fn "
            "is given, which do not exist before they are drawn. Use the value that numpyro.sample "
            f"returns instead, as the carry of a scan, and pass a mask in kwargs. {_OTHER_TRUTH}"
        )
    return None


def _other_density(
    reading: Reading,
    drawn: Annotated[np.ndarray, "2 probes"],
    scored: Annotated[np.ndarray, "2 probes"],
) -> str | None:
    """A refusal, if simulated data were scored by another density than they were drawn from."""
    compared = np.isfinite(drawn)
    if np.allclose(drawn[compared], scored[compared], rtol=1e-6, atol=1e-6):
        return None
    return (
        f"What fn draws for {', '.join(_data_sites(reading))} does not follow the density by which "
        "it scores the data, as when a site observes a function of them. Pass the data unchanged "
        f"as obs=, transforming them beforehand if need be. {_OTHER_TRUTH}"
    )


def _unsimulated_sites(reading: Reading) -> str | None:
    names = [name for name in held_sites(reading) if name not in reading.source.fixed]
    if not names:
        return None
    return (
        f"Its likelihood includes {', '.join(names)}, which would be the same in every dataset. "
        "To simulate a site, have fn take its values as an argument, and name that in observed= "
        f"instead of giving it in kwargs. To hold it fixed, as earlier data, give fixed={names}."
    )


def _unknown_shapes(reading: Reading) -> str | None:
    """Why the data cannot be simulated if their shapes are unknown, or else None."""
    if reading.traced.shapes_known:
        return None
    return (
        f"It does not know their shape, which fn takes from the data that it is given. {GIVE_DATA}"
    )


@kernel
def _probe(
    null: Space, alternative: Space, *, reading: Reading, local: Locals | None
) -> tuple[Annotated[Array, "2 probes"], ...]:
    """Log densities at a few points under H0 and H1, each with a dataset drawn there.

    They are those of the prior, of the distributions that the data were drawn from, and of the same
    sites when the function is given those data.
    """
    sites, latents = _data_sites(reading), reading.parameters.latents
    point_key, data_key = jax.random.split(jax.random.key(0))

    def points(space: Space) -> tuple[Params, Array]:
        u = space.mean + jax.random.normal(point_key, (_PROBES, space.size))
        return jax.lax.map(space.constrain, u)

    def densities(job: tuple[Array, Params]) -> tuple[Array, Array]:
        key, eta = job
        if local is not None:
            key, own_key = jax.random.split(key)
            eta = local.completed(own_key, eta)
        run = _draw(reading, key, eta, _blank(reading))
        data = reading.source.unpack(_dataset(reading, run))
        again = reading.traced.function.run(data, key, at_values(eta), latents, scored=sites)
        drawn = jnp.array([_drawn_density(run, name) for name in sites])
        return drawn.sum(), jnp.array([again.log_probs[name].sum() for name in sites]).sum()

    both = points(null), points(alternative)
    params, log_prior = jax.tree.map(lambda *parts: jnp.concatenate(parts), *both)
    drawn, scored = jax.lax.map(densities, (jax.random.split(data_key, 2 * _PROBES), params))
    return tuple(x.reshape(2, _PROBES) for x in (log_prior, drawn, scored))
