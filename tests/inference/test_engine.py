"""The sampler's mechanics: streams, ticks, diagnostics, failures, and JAX's global state."""

import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.extend.random import threefry_2x32
from numpyro.distributions import constraints
from scipy import signal, special, stats

import rocopt
from rocopt.compute import lanes, streams
from rocopt.compute.kernels import to_host
from rocopt.inference.chains.diagnostics import effective_size, split_rhat
from rocopt.inference.chains.driver import Schedule
from rocopt.inference.chains.lr_chain import LrChain
from rocopt.inference.chains.slice import slice_chain
from rocopt.inference.fit.pseudo_target import Fit, JohnsonSU, normal_quantile
from rocopt.models import GaussianMean

MODEL = GaussianMean()


def test_the_normal_quantile_is_scipys_to_float32s_precision():
    edge = 1 - np.geomspace(2.0**-24, 1, 5000)
    v = np.concatenate([edge, -edge, np.linspace(-0.99, 0.99, 5000)]).astype(np.float32)
    exact = np.sqrt(2) * special.erfinv(v.astype(float))
    np.testing.assert_allclose(jax.jit(normal_quantile)(v), exact, rtol=2e-6)


def test_noisy_evidence_gets_further_rounds_that_do_not_depend_on_the_other_datasets():
    model = rocopt.Model(lambda x, eta: -((x - eta) ** 2).sum() / 2, dist.Normal(np.zeros(3), 5), 0)
    xs = np.random.default_rng(0).normal(0, 4, (64, 3))

    def run(xs):
        return rocopt.detect_many(model, xs, draws=0, evaluations=128, glrt=False, batch_size=64)

    found, exact = run(xs), (np.log(26) - xs**2 * 25 / 26).sum(1) / 2
    assert found.log_bf01_error.max() < 0.03 < 4 * found.log_bf01_error.mean()
    assert np.sqrt(np.mean(((found.log_bf01 - exact) / found.log_bf01_error) ** 2)) < 2
    others = np.where(np.arange(64)[:, None] % 2, xs, 0)
    np.testing.assert_array_equal(run(others).log_bf01[1::2], found.log_bf01[1::2])


def test_the_cipher_is_threefry():
    key, words = np.random.default_rng(0).integers(2**32, size=(2, 2), dtype=np.uint32)
    ours = streams.threefry(key[:, None], words[:1], words[1:])
    np.testing.assert_array_equal(np.ravel(ours), threefry_2x32(tuple(key), words))


def test_seeds_do_not_collide_and_negative_ones_are_refused():
    chains = [rocopt.sample(MODEL, [1.0], seed=seed).params for seed in (7, 2**32 + 7, 7)]
    assert not np.isin(chains[0], chains[1]).all()
    np.testing.assert_array_equal(chains[0], chains[2])
    with pytest.raises(ValueError, match="seed"):
        rocopt.sample(MODEL, [1.0], seed=-1)


@pytest.mark.parametrize("size", [1, 3, 20])
def test_small_matrix_algebra_matches_numpy(size):
    root = np.random.default_rng(size).normal(size=(5, size, size + 9))
    matrices = (root @ root.mT).astype(np.float32)
    factor, inverse = lanes.lanes_first(jax.jit(lanes.cholesky)(np.moveaxis(matrices, 0, -1)))
    np.testing.assert_allclose(factor, np.linalg.cholesky(matrices), atol=1e-4)
    np.testing.assert_allclose(inverse, np.linalg.inv(np.linalg.cholesky(matrices)), atol=1e-4)


@pytest.mark.parametrize("skew", [-1.5, 0.0, 0.7])
def test_pseudo_target_is_johnsons_su(skew):
    shape, v = (
        JohnsonSU(jnp.full((1, 1), skew, jnp.float32)),
        np.linspace(-0.99, 0.99, 9, dtype="f4"),
    )
    unit, mean = float(shape.unit[0, 0]), float(shape.mean[0, 0])
    twin = stats.johnsonsu(-skew / shape.c, 1 / shape.c, -mean * unit, unit)
    z, log_density = shape.quantile(v[None])
    assert twin.mean() == pytest.approx(0, abs=1e-5)
    np.testing.assert_allclose(z[0], twin.ppf((1 + v) / 2), atol=1e-4)
    np.testing.assert_allclose(
        [log_density, shape.log_density(z)], [twin.logpdf(z[0])] * 2, atol=1e-4
    )
    np.testing.assert_allclose(shape.cube(z)[0], v, atol=1e-5)


def test_ticked_slice_sampler_matches_the_textbook_loop():
    y, loc, scale, draws = np.array([0.5, 3.0]), 1.0, 2.0, 40
    keys = streams.dataset_streams(0, 0, np.arange(2))
    ones = np.ones((1, 1, 2))
    fit = Fit(loc * ones[0], scale * ones, ones / scale, np.zeros((1, 2), np.float32))
    arguments = MODEL, y, fit, fit.loc, keys, np.ones(2, bool), Schedule(1, 0, 1000)
    ticked = to_host(slice_chain(*arguments, 1.0, h=1, draws=draws).records)[:, 0]
    noise = np.concatenate([streams.uniform(streams.bits(keys, i, (32, 2))) for i in range(12)])
    shape = JohnsonSU(np.zeros((1, 1), np.float32))
    pseudo = stats.johnsonsu(0, 1 / shape.c, loc, scale * float(shape.unit[0, 0]))

    for lane in range(2):

        def height(v, y=y[lane]):
            u = pseudo.ppf((1 + v) / 2)
            return -(u**2 + (y - u) ** 2) / 2 - pseudo.logpdf(u)

        uniforms, point, expected = iter(noise[..., lane].astype(float)), 0.0, []
        drop, _ = next(uniforms)
        for _ in range(draws):
            level, low, high = height(point) + np.log(drop), -1.0, 1.0
            while True:
                drop, where = next(uniforms)
                trial = low + (high - low) * where
                if height(trial) > level:
                    break
                low, high = (trial, high) if trial < point else (low, trial)
            point = trial
            expected.append(pseudo.ppf((1 + point) / 2))
        np.testing.assert_allclose(ticked[:, lane], expected, atol=1e-4)


def test_chains_have_the_posteriors_moments():
    ys = np.linspace(-5, 5, 200)
    chains = rocopt.sample(MODEL, ys)
    sizes = np.asarray(effective_size(chains.params.T.astype("f4")))
    z = (chains.params.mean(1) - ys / 2) * np.sqrt(2 * sizes)
    assert abs(z.mean()) < 4 / np.sqrt(200)
    assert abs(z.std() - 1) < 4 / np.sqrt(400)
    assert chains.params.var(1).mean() == pytest.approx(
        0.5, abs=4 * 0.5 * np.sqrt(2 / sizes.sum(dtype=float))
    )
    np.testing.assert_allclose(
        chains.log_lr01, chains.params * (chains.params / 2 - ys[:, None]), atol=1e-9
    )


@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.9])
def test_effective_size_of_an_autoregression(correlation):
    noise = np.random.default_rng(0).normal(size=(4000, 100))
    series = signal.lfilter([1], [1, -correlation], noise, axis=0).astype("f4")
    expected = 4000 * (1 - correlation) / (1 + correlation)
    assert np.mean(effective_size(series)) == pytest.approx(expected, rel=0.06)
    assert (
        np.max(split_rhat(series[None]))
        < 1.06
        < np.min(split_rhat(series[None] + np.arange(4000)[:, None] / 400))
    )


def test_a_stuck_chain_is_flagged():
    stuck = jnp.full((500, 1), 0.3)
    ess, rhat = np.asarray(effective_size(stuck)), np.asarray(split_rhat(stuck[None]))
    assert ess[0] == 0
    assert not LrChain(stuck.T, None, ess, rhat).well_mixed()[0]


def test_nan_and_improper_posteriors_are_named_and_leave_the_others_unchanged():
    flat = dist.ImproperUniform(constraints.real, (), ())
    model = rocopt.Model(lambda x, t: -x * (t - 1) ** 2, flat, 0.0)
    good = np.linspace(1, 2, 8)
    mixed = np.where(np.arange(8) == 2, np.nan, np.where(np.arange(8) == 5, 0.0, good))
    with pytest.warns(rocopt.FailedDatasets, match=r"2 of 8.*Dataset 2: .*NaN.*Dataset 5: "):
        chains = rocopt.sample(model, mixed, draws=100)
    assert np.flatnonzero(chains.failed).tolist() == [2, 5]
    assert np.isnan(chains.log_lr01[chains.failed]).all()
    clean = rocopt.sample(model, good, draws=100)
    np.testing.assert_array_equal(chains.params[~chains.failed], clean.params[~chains.failed])
    with pytest.raises(ValueError, match=r"no answer.*NaN"):
        rocopt.detect(model, np.nan)


def test_a_likelihood_that_ignores_the_parameter_gives_the_prior():
    chains = rocopt.sample(
        rocopt.Model(lambda x, t: x * t, dist.Normal(), 0.0), [0.0, 1.0], draws=4000
    )
    assert not chains.failed.any()
    assert (chains.log_lr01[0] == 0).all()
    assert chains.params[0].std() == pytest.approx(1, abs=0.06)


def test_batch_size_changes_neither_the_streams_nor_the_count():
    ys = np.arange(10.0)
    runs = [rocopt.sample(MODEL, ys, draws=50, batch_size=size).params for size in (1, 3, 10)]
    assert {run.shape for run in runs} == {(10, 50)}
    for run in runs[1:]:  # rounding may part two chains, but not most of them
        assert np.isclose(run, runs[0], atol=1e-3).all(1).sum() >= 8


def test_new_data_and_new_priors_of_one_shape_compile_nothing(compilations):
    with compilations() as names:
        rocopt.sample(GaussianMean(7), np.zeros((3, 7)), draws=31)
    assert names
    rng = np.random.default_rng(0)
    with compilations() as names:
        for i in range(50):
            rocopt.sample(GaussianMean(7, prior_sd=1 + i), rng.normal(size=(3, 7)), draws=31)
    assert not names


def test_large_log_likelihoods_do_not_cancel():
    def log_likelihood(count, rate):
        return dist.Poisson(rate).log_prob(count)

    model = rocopt.Model(log_likelihood, dist.Uniform(1e7, 3e7), 2e7)
    found = rocopt.detect(model, 20_000_000, draws=4096)
    assert found.log_bf01 == pytest.approx(-9.3246 + np.log(2e7), abs=0.002)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"draws": 0}, ValueError, "draws"),
        ({"draws": 10.5}, ValueError, "draws"),
        ({"sampler": "gibbs"}, ValueError, "sampler must be one of"),
        ({"xs": []}, ValueError, "empty"),
        ({"xs": 1.0}, ValueError, "first axis"),
        ({"xs": [[1.0], [1.0, 2.0]]}, ValueError, "ragged"),
        ({"xs": ["a"]}, TypeError, "numbers"),
        ({"xs": np.zeros(10**6), "draws": 10**6}, ValueError, "GiB"),
        ({"model": len}, TypeError, "rocopt.Model"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        rocopt.sample(**{"model": MODEL, "xs": [1.0]} | arguments)


def run_python(code):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr


def test_rocopt_leaves_jax_as_it_found_it():
    run_python("""
        import sys
        import rocopt
        assert "jax" not in sys.modules
        rocopt.run_study, rocopt.models, rocopt.detect
        import jax, jax.numpy as jnp
        jax.config.update("jax_num_cpu_devices", 2)  # fails once a back end has started
        model = rocopt.models.GaussianMean()
        rocopt.run_study(model, 1.0, 64, detectors=[rocopt.Clairvoyant()])
        assert jnp.ones(1).dtype == "float32" and jax.device_count() == 2
    """)


def test_a_closed_over_array_keeps_both_precisions():
    offsets = np.array([1e8 + 2.0, -1e8])

    def log_likelihood(x, theta):
        return -(((x * jnp.asarray(offsets)).sum() * (x * offsets).sum() / 2 - theta) ** 2) / 2

    users = jax.jit(log_likelihood)
    before = users(1.0, 0.5)
    found = rocopt.detect(rocopt.Model(log_likelihood, dist.Normal(), 0.0), 1.0, draws=4096)
    assert found.log_bf01 == pytest.approx(-0.6534, abs=0.002)
    assert users(1.0, 0.5) == jax.jit(lambda: log_likelihood(1.0, 0.5))() == before


def test_threads_do_not_deadlock_in_a_users_cholesky():
    run_python("""
        import jax.numpy as jnp, numpy as np, numpyro.distributions as dist, rocopt
        def log_likelihood(x, t):
            return dist.MultivariateNormal(0.0, jnp.eye(20) + t).log_prob(x)
        model = rocopt.Model(log_likelihood, dist.HalfNormal(), 0.0)
        xs = np.random.default_rng(0).normal(size=(1024, 20))
        assert not rocopt.sample(model, xs, draws=20).failed.any()
    """)
