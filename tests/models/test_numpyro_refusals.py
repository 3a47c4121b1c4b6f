"""NumPyro functions that cannot be read or simulated are refused, with the remedy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import CircularReparam, LocScaleReparam
from pytest import approx  # noqa: PT013
from scipy import stats

import rocopt
from tests.models.numpyro_parts import T, Y, build, hierarchy, mu, observe, random_walk


def in_lax_scan(y=None):
    noise = jax.lax.scan(lambda c, _: (c, sample("z", dist.Normal())), 0.0, length=4)[1]
    observe(mu() + noise, y)


def in_nested_scans(y=None):
    observe(scan(lambda z, _: (random_walk(z), None), mu(), None, length=2)[0], y)


def angle(y=None):
    observe(mu() * jnp.cos(sample("phase", dist.VonMises(0.0, 1.0))), y)


def after_the_data(y=None):
    level = sample("level", dist.Normal(observe(mu(), y).mean()))
    sample("other", dist.Normal(level), obs=1.0)


@pytest.mark.parametrize(
    ("fn", "arguments", "message"),
    [
        (lambda y: observe(sample("mu", dist.Normal(y.mean(), y.std())), y), {}, "'mu' depends on"),
        (after_the_data, {}, "'level' depends on the data.*scale times a standard"),
        (
            lambda y: sample("y", dist.Normal(0, 1 + sample("mu", dist.Gamma(len(y)))), y),
            {},
            "data=",
        ),
        (lambda y: observe(mu(), y["counts"]), {}, "every shape.*data="),
        (in_lax_scan, {}, "'z' is inside a JAX transformation.*control_flow"),
        (lambda y: jax.vmap(partial(sample, "y", dist.Normal(mu())))(y), {}, "in place of vmap"),
        (in_nested_scans, {}, "nested scans"),
        (lambda y: observe(handlers.scope(random_walk, "a")(mu()), y), {}, "scope inside"),
        (handlers.block(hierarchy, hide=["theta"]), {}, "random numbers.*handlers.block"),
        (handlers.reparam(angle, {"phase": CircularReparam()}), {}, "CircularReparam"),
        (handlers.reparam(hierarchy, {"mu": LocScaleReparam(0)}), {}, "'mu_decentered'"),
        (lambda y: observe(sample("z", dist.Delta(mu())), y), {}, "numpyro.deterministic"),
        (lambda t, y: observe(mu() * t, y), {}, "needs a value for t"),
        (lambda: observe(mu(), Y), {}, "already has its values"),
        (hierarchy, {"data": Y[:, None]}, "counts more than once"),
        (hierarchy, {"data": Y[:3]}, r"observed values have shape \(3,\)"),
        (hierarchy, {"observed": ("y",), "data": Y}, r"dict with the keys \['y'\]"),
        (hierarchy, {"observed": ()}, "at least one"),
        (hierarchy, {"kwargs": {"y": Y}}, "must not hold the data"),
        (hierarchy, {"fixed": "theta"}, "fixed names 'theta'"),
    ],
)
def test_functions_that_cannot_be_read_are_refused_with_the_remedy(fn, arguments, message):
    with pytest.raises(ValueError, match=message):
        build(fn, **arguments)


def test_an_error_that_the_data_play_no_part_in_is_the_users_own():
    with pytest.raises(KeyError, match="gain"):
        build(lambda y=None: observe(mu() * {}["gain"], y))


def factor_of_data(y=None):
    mean = mu()
    observe(mean, y)
    if y is not None:
        numpyro.factor("tail", jnp.where(y > 30, mean, 0))


def survival(y=None):
    lifetime = dist.Exponential(jnp.exp(mu() * T))
    sample("y", dist.RightCensoredDistribution(lifetime, censored=T > 0), obs=y)


def carrying_its_input(y):
    phi = mu()

    def step(previous, y_now):
        sample("y", dist.Normal(phi * previous), obs=y_now)
        return y_now, None

    scan(step, 0.0, y)


def with_a_factor(y=None):
    mean = mu()
    observe(mean, y)
    numpyro.factor("earlier", -((mean - 1) ** 2))


@pytest.mark.parametrize(
    ("fn", "arguments", "message"),
    [
        (with_a_factor, {}, r"fixed=\['earlier'\]"),
        (factor_of_data, {"fixed": "tail"}, "tail uses the data"),
        (lambda y: handlers.scale(observe, 0.5)(mu(), y), {}, "y is scaled"),
        (survival, {}, "y is censored"),
        (lambda y: sample("y", dist.Normal(mu() * y[:-1]), obs=y[1:]), {"data": Y}, "whole of y"),
        (carrying_its_input, {"data": Y}, "value that numpyro.sample returns"),
        (lambda y: observe(mu(), None if y is None else jnp.log(y)), {}, "function of them"),
        (lambda y: sample("y", dist.Normal(mu()).expand([len(y)]), obs=y), {}, "as data="),
    ],
)
def test_data_that_would_not_follow_the_likelihood_are_not_simulated(fn, arguments, message):
    model = build(fn, **arguments)
    assert np.isfinite(model.log_likelihood(Y, {"mu": 0.5}))
    with pytest.raises(ValueError, match=message):
        model.simulate(jax.random.key(0), {"mu": 0.5})


def test_rare_events_are_not_weighted_by_a_term_that_is_held_fixed():
    with pytest.raises(ValueError, match="includes earlier"):
        build(with_a_factor, fixed="earlier").tail_proposals()


def test_data_of_an_unforeseen_shape_are_checked_against_the_prior():
    def vaguer_for_long_data(y):
        sample("y", dist.Normal(sample("mu", dist.Normal(0.0, 1 + len(y) // 20))), obs=y)

    model = build(vaguer_for_long_data)
    assert model.log_likelihood(Y, {"mu": 0.5}) == approx(stats.norm.logpdf(Y, 0.5).sum())
    with pytest.raises(ValueError, match=r"depend on the shape of the data.*data="):
        rocopt.detect_many(model, np.zeros((1, 20)), batch_size=1)
