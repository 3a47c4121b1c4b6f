"""Random small NumPyro models have the same densities in rocopt as in NumPyro.

Set ROCOPT_NUMPYRO_SEEDS to a range such as 0:300 to try more of them.
"""

import copy
import os
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import cond, scan
from numpyro.infer.util import log_density, potential_energy

import rocopt
from rocopt.compute.kernels import kernel, to_host

SEEDS = range(*map(int, os.environ.get("ROCOPT_NUMPYRO_SEEDS", "0:3").split(":")))
SIZE = 3
MASK = np.array([True, False, True])
FAMILIES = [
    lambda parent: dist.Normal(parent, 1.5),
    lambda parent: dist.Gamma(2.0, 1 + parent**2),
    lambda parent: dist.Uniform(parent - 1, parent + 2 + parent**2),
    lambda parent: dist.TruncatedNormal(0.0, 2.0, low=parent),
]


# Each kind of latent site takes a scalar parent, and returns SIZE values.
def in_plate(name, family, parent):
    with numpyro.plate(f"{name} plate", SIZE):
        return numpyro.sample(name, family(parent))


def in_nested_plates(name, family, parent):
    with numpyro.plate(f"{name} columns", SIZE), numpyro.plate(f"{name} rows", 2):
        return numpyro.sample(name, family(parent)).mean(0)


def with_sample_shape(name, family, parent):
    return numpyro.sample(name, family(parent).expand([SIZE]), sample_shape=(2,)).mean(0)


def as_event(name, family, parent):
    return numpyro.sample(name, family(parent).expand([2, SIZE]).to_event(2)).mean(0)


def on_simplices(name, family, parent):
    with numpyro.plate(f"{name} plate", SIZE):
        return numpyro.sample(name, dist.Dirichlet(jnp.array([1.0, 2.0, 3.0]) + parent**2))[:, 0]


def in_cond(name, family, parent):
    def branch(sign, _):
        return numpyro.sample(name, family(sign * parent).expand([SIZE]))

    return cond(parent > 0.2, partial(branch, 1.0), partial(branch, -0.5), None)


def in_scan(name, family, parent, reverse=False):
    def step(previous, drift):
        level = numpyro.sample(name, family(jnp.tanh(previous) + drift))
        with numpyro.plate(f"{name} plate", 2):
            spread = numpyro.sample(f"{name} spread", dist.HalfNormal(1 + jnp.tanh(level) ** 2))
        return level + spread[0], level + spread[1]

    return scan(step, parent, np.linspace(0, 1, SIZE), reverse=reverse)[1]


in_reverse_scan = partial(in_scan, reverse=True)
MASKABLE = [in_plate, in_nested_plates, with_sample_shape, on_simplices]
LATENTS = [*MASKABLE, as_event, in_cond, in_scan, in_reverse_scan]


# Each kind of observed site takes SIZE means.
def normal(name, mean, y):
    numpyro.sample(name, dist.Normal(mean, 0.7), obs=y)


def counts(name, mean, y):
    with numpyro.plate(f"{name} plate", len(y)):
        numpyro.sample(name, dist.Poisson(jnp.exp(jnp.tanh(mean))), obs=y)


def masked(name, mean, y):
    with handlers.mask(mask=MASK):
        normal(name, mean, y)


def scaled(name, mean, y):
    with handlers.scale(scale=np.array([0.5, 1.0, 2.0])):
        normal(name, mean, y)


def partly_observed(name, mean, y):
    numpyro.sample(name, dist.LogNormal(jnp.tanh(mean), 0.5), obs=y, obs_mask=MASK)


def autoregressive(name, mean, y):
    def step(previous, now):
        return numpyro.sample(name, dist.Normal(0.5 * previous + now[0], 1.0), obs=now[1]), None

    scan(step, 0.0, (mean, y))


OBSERVED = [normal, counts, masked, scaled, partly_observed, autoregressive]


@dataclass
class RandomModel:
    """A chain of latent sites, each of which may have a mask or a scale, and some observed ones."""

    latents: list
    observed: dict

    @classmethod
    def draw(cls, rng):
        latents = []
        for kind in rng.choice(LATENTS, rng.integers(1, 4), replace=False):
            handler = rng.choice([None, "scale", *["padding", "flat"] * (kind in MASKABLE)])
            latents.append((kind, rng.choice(FAMILIES), handler))
        kinds = rng.choice(OBSERVED, rng.integers(1, 4), replace=False)
        if latents[-1][2] == "flat" and set(kinds) <= {masked, partly_observed}:
            latents[-1] = *latents[-1][:2], "unseen"  # its masked-out entry reaches no data
        return cls(latents, {f"y{i}": kind for i, kind in enumerate(kinds)})

    def __call__(self, normalised=False, **data):
        """`normalised` leaves out the scales and masks that make a latent site's prior improper."""
        mean = jnp.full(SIZE, numpyro.sample("mu", dist.Normal(0.0, 1.0)))
        for i, (kind, family, handler) in enumerate(self.latents):
            context = nullcontext()
            if handler in ("padding", "unseen") or (handler == "flat" and not normalised):
                context = handlers.mask(mask=MASK)
            elif handler == "scale" and not normalised:
                context = handlers.scale(scale=1.7)
            with context:
                values = kind(f"z{i}", family, jnp.tanh(mean.sum()))
            mean = mean + (jnp.where(MASK, values, 0) if handler == "padding" else values)
        for name, kind in self.observed.items():
            kind(name, mean, data[name])

    def improper(self):
        names = {f"z{i}" for i, (*_, how) in enumerate(self.latents) if how in ("scale", "flat")}
        series = {f"z{i}" for i, (kind, *_) in enumerate(self.latents) if kind in LATENTS[-2:]}
        return names | {f"{name} spread" for name in names & series}


@kernel
def densities(model, x, u, *, function):
    """The joint log density on the parameters' own scale and in u, by rocopt and by NumPyro."""
    space = copy.copy(model.spaces[1])
    space.squeezed = ()  # NumPyro has no counterpart to it
    params, log_prior_in_u = space.constrain(u)
    log_likelihood = model.log_likelihood(x, params)
    ours = space.log_prior(params) + log_likelihood, log_prior_in_u + log_likelihood

    joint = log_density(function, (), x, params)[0]
    # NumPyro's potential scales and masks a site's Jacobian along with its density. A change of
    # variables must not, so the Jacobian is taken from the model without those handlers.
    plain = partial(function, normalised=True)
    unconstrained = {site.name: site.read(u) for site in space.sites}
    jacobian = -potential_energy(plain, (), x, unconstrained) - log_density(plain, (), x, params)[0]
    return ours, (joint, joint + jacobian), space.unconstrain(params)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_joint_density_is_numpyros(seed):
    rng = np.random.default_rng(seed)
    function = RandomModel.draw(rng)
    x = {name: rng.integers(1, 4, SIZE).astype(float) for name in function.observed}
    model = rocopt.Model.from_numpyro(function, {"mu": 0.0}, tuple(x), data=x, latent=())
    assert set(model.spaces[1].improper) == function.improper()

    traced = partial(function)
    for u in rng.normal(size=(3, model.spaces[1].size)):
        ours, numpyros, round_trip = to_host(densities(model, x, u, function=traced))
        assert np.isfinite(ours).all()
        np.testing.assert_allclose(ours, numpyros, rtol=1e-10)
        np.testing.assert_allclose(round_trip, u, atol=1e-8)
