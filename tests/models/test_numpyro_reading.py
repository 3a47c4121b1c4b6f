"""The parameters, likelihood and simulator that are read from a NumPyro function."""

import pickle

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
from numpyro.infer.reparam import LocScaleReparam
from pytest import approx  # noqa: PT013
from scipy import stats

import rocopt
from rocopt.compute.kernels import kernel, to_host, tracing
from rocopt.inference.chains.diagnostics import largest_rhat
from rocopt.models.from_numpyro.reading import read, source_of
from tests.models.numpyro_parts import T, Y, build, hierarchy, mu, observe, random_walk

FRAME = pd.DataFrame({"t": T, "group": pd.Categorical(list("baab")), "name": list("wxyz")})


def reading_of(fn, observed="y", kwargs=None, data=None):
    return read(source_of(fn, observed, kwargs, (), data))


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
    chains = np.random.default_rng(0).normal(size=(32, 256, 2, 1))
    chains[:, :, 1] = 0.3
    with np.errstate(all="ignore"):
        assert largest_rhat(chains, np.zeros(2, bool), np) == approx(1, abs=0.01)
        chains[0, :, 0] += 3
        assert largest_rhat(chains, np.zeros(2, bool), np) > 1.1
