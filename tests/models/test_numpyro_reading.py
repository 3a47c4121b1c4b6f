"""What is read from a NumPyro function, and what is refused. Most of it compiles nothing."""

import pickle
from functools import partial

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, sample
from numpyro.contrib.control_flow import cond, scan
from numpyro.infer.reparam import CircularReparam, LocScaleReparam
from pytest import approx  # noqa: PT013
from scipy import stats

import rocopt
from rocopt.compute.kernels import kernel, to_host, tracing
from rocopt.detection.replicates import pool_chains
from rocopt.inference.chains.lr_chain import LrChain
from rocopt.models.from_numpyro.reading import read, source_of

Y = np.array([0.8, 1.9, 0.2, 1.1])
T = np.linspace(-1, 1, 4)
FRAME = pd.DataFrame({"t": T, "group": pd.Categorical(list("baab")), "name": list("wxyz")})


def mu():
    return sample("mu", dist.Normal())


def observe(mean, y, name="y"):
    with numpyro.plate("N", 4):
        return sample(name, dist.Normal(mean), obs=y)


def reading_of(fn, observed="y", kwargs=None, data=None):
    return read(source_of(fn, observed, kwargs, (), data))


def build(fn, **arguments):
    return rocopt.Model.from_numpyro(fn, {"mu": 0.0}, **arguments)


def hierarchy(y=None):
    observe(sample("theta", dist.Normal(mu(), 2.0)), y)


def random_walk(start, name="z"):
    return scan(lambda z, _: (sample(name, dist.Normal(z)), None), start, None, length=2)[0]


def one_site_each(y):
    mean = mu()
    for i, value in enumerate(y):
        sample(f"y{i}", dist.Normal(mean), obs=value)


def intervened(y=None):
    with handlers.do(data={"gain": 2.0}):
        gain = sample("gain", dist.HalfNormal())
    observe(gain * mu(), y)


def lifted(y=None):
    with handlers.lift(prior={"mu": dist.Normal()}):
        mean = numpyro.param("mu", 0.0)
    observe(numpyro.deterministic("mean", mean * numpyro.param("gain", 2.0)), y)


def subsampled(y):
    mean = 2 * mu()
    with numpyro.plate("N", 4, subsample_size=2):
        sample("y", dist.Normal(mean), obs=numpyro.subsample(y, 0))


def vector_steps(y):
    mean = 2 * mu() * jnp.array([1.0, -1.0])
    scan(
        lambda _, now: (_, sample("y", dist.Normal(now[0]), obs=now[1])), 0, (mean, y.reshape(2, 2))
    )


@pytest.mark.parametrize(
    ("fn", "arguments", "mean"),
    [
        (lambda y=None: observe(mu(), y, "obs"), {}, 0.5),
        (lambda y=None: observe(mu(), y, "obs"), {"observed": "obs"}, 0.5),
        (lambda: observe(mu(), None), {}, 0.5),
        (lambda t, y, /: observe(mu() * t, y), {"kwargs": {"t": T}}, 0.5 * T),
        (lambda y: handlers.scope(observe, "arm")(mu(), y), {}, 0.5),
        (one_site_each, {}, 0.5),
        (intervened, {}, 1.0),
        (lifted, {}, 1.0),
        (subsampled, {"data": Y}, 1.0),
        (vector_steps, {"data": Y}, [1, 1, -1, -1]),
        (lambda t, y: observe(mu() * t, y), {"kwargs": {"t": FRAME.t}}, 0.5 * T),
        (
            lambda d, y: observe((mu() * jnp.arange(2))[d["group"]], y),
            {"kwargs": {"d": {"group": FRAME.group}}},
            [0.5, 0, 0, 0.5],
        ),
        (
            lambda d, y: observe(mu() * d["t"] + d.t / len(d), y),
            {"kwargs": {"d": FRAME}},
            0.75 * T,
        ),
        (
            lambda d, y: observe(d @ (mu() * jnp.ones(d.shape[1])), y),
            {"kwargs": {"d": FRAME[["t", "t"]]}},
            T,
        ),
        (
            lambda d, y: observe(mu() * d.t.values / d.t.std(), y),
            {"kwargs": {"d": FRAME}},
            0.5 * T / T.std(ddof=1),
        ),
    ],
    ids=[
        *("another site name", "conditioned", "no data argument", "positional", "scope"),
        *("a Python loop", "do"),
        *("lift and param", "subsample", "a vector in each step"),
        *("Series", "Categorical", "DataFrame columns", "DataFrame matrix", "pandas methods"),
    ],
)
def test_the_likelihood_is_the_one_that_was_written(fn, arguments, mean):
    reading = reading_of(fn, **arguments)
    with tracing():
        found = jax.jit(reading.log_likelihood)(Y, {"mu": 0.5, "gain": 7.0})
    assert float(found) == approx(stats.norm.logpdf(Y, mean).sum(), rel=1e-12)


def in_one_scan(y=None):
    level = mu()

    def step(z, y_now):
        z = sample("z", dist.Normal(z))
        sample("y", dist.Normal(level + z), obs=y_now)
        return z, None

    scan(step, 0.0, y, length=4)


def with_predictions(y=None):
    mean = mu()
    last = observe(mean, y)[-1]
    sample("new", dist.Normal(mean))
    sample("next", dist.Normal(sample("now", dist.Normal(last))))
    sample("count", dist.Poisson(jnp.exp(mean)))


def flat_above(y=None):
    support = dist.constraints.greater_than(mu())
    observe(sample("z", dist.ImproperUniform(support, (), (), validate_args=False)), y)


@pytest.mark.parametrize(
    ("fn", "parameters", "hyperparameters"),
    [
        (hierarchy, ["mu", "theta"], ("mu",)),
        (
            handlers.reparam(hierarchy, {"theta": LocScaleReparam(0)}),
            ["mu", "theta_decentered"],
            (),
        ),
        (lambda y=None: observe(random_walk(mu()), y), ["mu", "z"], ("mu",)),
        (in_one_scan, ["mu", "z"], ()),
        (with_predictions, ["mu", "new"], ()),
        (flat_above, ["mu", "z"], ("mu",)),
    ],
)
def test_parameters_and_tested_hyperparameters(fn, parameters, hyperparameters):
    reading = reading_of(fn)
    assert list(reading.parameters.latents) == parameters
    assert reading.hyperparameters_among({"mu"}) == hyperparameters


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
        build(with_a_factor, fixed="earlier").sampling_families()


def test_data_of_an_unforeseen_shape_are_checked_against_the_prior():
    def vaguer_for_long_data(y):
        sample("y", dist.Normal(sample("mu", dist.Normal(0.0, 1 + len(y) // 20))), obs=y)

    model = build(vaguer_for_long_data)
    assert model.log_likelihood(Y, {"mu": 0.5}) == approx(stats.norm.logpdf(Y, 0.5).sum())
    with pytest.raises(ValueError, match=r"depend on the shape of the data.*data="):
        rocopt.detect_many(model, np.zeros((1, 20)), batch_size=1)


def test_a_length_from_the_data_needs_no_example_when_the_design_fixes_it():
    def regression(t, y):
        mean = mu() * t
        with numpyro.plate("N", len(y)):
            sample("y", dist.Normal(mean), obs=y)

    model = build(handlers.seed(regression, 0), kwargs={"t": FRAME.t})
    shipped = pickle.loads(cloudpickle.dumps(model))
    residuals = rocopt.simulate(shipped, {"mu": 3.0}, 1000) - 3 * T
    assert stats.kstest(residuals.ravel(), "norm").pvalue > 1e-4


def test_the_observed_site_takes_the_first_key_that_numpyro_splits_off():
    """Saved studies are replayed from their seeds, so this must not change."""
    model, key = build(hierarchy), jax.random.key(5)
    expected = 2 + jax.random.normal(jax.random.split(key)[1], (4,))
    np.testing.assert_array_equal(model.simulate(key, {"mu": 0.0, "theta": 2.0}), expected)


def test_an_unnormalised_prior_leaves_a_bayes_factor_only_if_the_null_cannot_change_it():
    def tempered(y=None):
        mean = mu()
        with handlers.scale(scale=2.0):
            free = sample("free", dist.Normal())
            tied = sample("tied", dist.Normal(0.0, jnp.exp(mean)))
        partly_flat = sample("partly flat", dist.Normal(mean).mask(T > 0))
        bounded = sample("bounded", dist.Uniform(mean, mean + 1).mask(False))
        observe(free + tied + partly_flat + bounded, y)

    model = build(tempered)
    assert model.spaces[0].improper == ("free", "tied", "partly flat", "bounded")
    assert model.improper == ("bounded", "tied")


@kernel
def prior_at(space, u):
    params, log_prior_in_u = space.constrain(u)
    return params, log_prior_in_u, space.log_prior(params)


def test_a_tested_series_whose_support_follows_a_branch_on_the_step_before():
    def bounded_walk(y=None):
        def step(previous, _):
            def branch(width):
                return lambda _: sample("mu", dist.Uniform(previous - 1, previous - 1 + width))

            value = cond(previous > 0, branch(2.0), branch(4.0), None)
            return value, value

        observe(scan(step, 0.0, None, length=4)[1], y)

    model = build(bounded_walk)
    assert model.null["mu"].tolist() == [0, 0, 0, 0]
    assert model.nested
    # At u = 0 each step is at the middle of its range, where the bijection's slope is width / 4.
    params, in_u, on_own_scale = to_host(prior_at(model.spaces[1], np.zeros(4)))
    np.testing.assert_allclose(params["mu"], [1, 1, 1, 1])
    assert (in_u, on_own_scale) == approx((-4 * np.log(4), -np.log(4 * 2**3)))


def test_an_entry_that_never_varies_is_not_taken_for_disagreeing_chains():
    log_lr = np.random.default_rng(0).normal(size=(32, 256))
    placeholder = np.full_like(log_lr, 0.3)
    chains = LrChain(log_lr, placeholder, np.ones(32), np.ones(32))
    assert pool_chains(rocopt.models.GaussianMean(), chains, 1).rhat == approx(1, abs=0.01)
