import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import rocopt
from rocopt.compute.kernels import precise, to_host
from rocopt.models import Exoplanet, spot_profiles
from rocopt.models.exoplanet.model import _chi_square
from rocopt.models.likelihoods import exact_log_likelihood, summarise
from tests.models import imaging_twin as twin

PRIOR = dist.LogNormal(0.0, 2.0)


def covariance(size, rng):
    root = rng.normal(size=(size, 2 * size))
    return root @ root.T / size


@pytest.mark.parametrize(
    ("shape", "extra_dof", "full_scale", "kappa"),
    [
        ((10, 2, 4), 0, False, 1.0),
        ((3, 4, 2), 2.5, True, 0.0),
        ((14, 1, 20), 3, True, 0.3),
        ((40, 1, 30), 0, False, 0.0),
    ],
)
def test_reduced_likelihood_equals_the_direct_determinant(shape, extra_dof, full_scale, kappa):
    rng = np.random.default_rng(0)
    profiles, size = rng.uniform(size=shape), shape[1] * shape[2]
    settings = {"dof": size + extra_dof, "kappa": kappa}
    settings["scale"] = covariance(size, rng) if full_scale else 2.0
    model = Exoplanet(profiles, PRIOR, **settings)
    xs = twin.simulate(profiles, np.full(shape[1], 3.0), 6, rng, **settings)
    etas = rng.uniform(0, 6, (6, shape[1]))
    expected = [twin.log_lr(profiles, x, eta, **settings) for x, eta in zip(xs, etas, strict=True)]

    summaries = summarise(model, xs)
    null, value = (
        to_host(exact_log_likelihood(model, summaries, e.T, h=1)) for e in (0 * etas, etas)
    )
    np.testing.assert_allclose(null - value, expected, rtol=1e-7, atol=1e-6)
    with precise():
        plain = jax.jit(
            lambda x, eta: model.log_likelihood(x, 0 * eta) - model.log_likelihood(x, eta)
        )
        np.testing.assert_allclose(plain(xs[0], etas[0]), expected[0], rtol=1e-7, atol=1e-6)


@pytest.mark.parametrize(("shape", "kappa"), [((7, 2, 2), 0.5), ((3, 2, 3), 0.0)])
def test_simulator_matches_the_full_hierarchy(shape, kappa):
    rng, count = np.random.default_rng(1), 20_000
    profiles, size, eta = rng.uniform(size=shape), shape[1] * shape[2], np.array([0.5, 2.0])
    settings = {"dof": size + 2.5, "scale": covariance(size, rng), "kappa": kappa}
    model = Exoplanet(profiles, PRIOR, **settings)
    with precise():
        draw = jax.jit(jax.vmap(lambda key: model.simulate(key, eta)))
        ours = np.asarray(draw(jax.random.split(jax.random.key(0), count)))
    theirs = twin.simulate(profiles, eta, count, rng, **settings)

    def features(xs):
        flat = xs.reshape(count, shape[0], size)
        values = np.linalg.svd(flat, compute_uv=False)
        products = flat[:, 0, 0] * flat[:, 1, 0], flat[:, 0, 0] * flat[:, 0, -1]
        return [flat[:, 0, 0], flat[:, -1, -1], flat.mean(1)[:, 1], *products, *values.T[[0, -1]]]

    p_values = [
        stats.ks_2samp(*pair).pvalue for pair in zip(features(ours), features(theirs), strict=True)
    ]
    assert min(p_values) > 0.001 / len(p_values)


def test_chi_square_draws():
    dofs = np.array([0.2, 1.0, 2.5, 400.0])
    normals = np.random.default_rng(0).normal(size=(36, 200_000))
    with precise():
        draws = jax.jit(_chi_square)(normals, np.tile(dofs, 50_000))
    for dof, column in zip(dofs, np.reshape(np.asarray(draws), (-1, 4)).T, strict=True):
        assert stats.kstest(column, stats.chi2(dof).cdf).pvalue > 1e-4


def test_white_noise_glrt_equals_least_squares(imaging_model):
    profiles = imaging_model.profiles
    x = twin.simulate(profiles, [1.0, -2.0], 1, np.random.default_rng(2))[0]
    means = np.tile(np.eye(8), (10, 1))
    sources = np.stack([(profiles * np.eye(2)[i][:, None]).ravel() for i in range(2)], 1)
    squares = [np.linalg.lstsq(a, x.ravel())[1][0] for a in (means, np.hstack([means, sources]))]
    with precise():
        score = float(jax.jit(imaging_model.white_noise_glrt)(x))
    assert score == pytest.approx(40 * np.log(squares[0] / squares[1]))


@pytest.mark.parametrize("signal", [0.0, 0.3, 9.0])
def test_float32_engine_agrees_with_float64_quadrature(imaging_model, signal):
    profiles = imaging_model.profiles
    xs = twin.simulate(profiles, [signal] * 2, 12, np.random.default_rng(3))
    exact = np.array([twin.quadrature(profiles, x, np.log(300), 3.5, nodes=91) for x in xs]).T
    found = rocopt.detect_many(imaging_model, xs, draws=1000, batch_size=256)
    assert np.sqrt(np.mean((found.log_bf01 - exact[0]) ** 2)) < 0.02
    assert np.sqrt(np.mean((found.log_fbf01(0.5) - exact[1]) ** 2)) < 0.02
    np.testing.assert_allclose(found.log_glrt01, exact[2], atol=0.01)
    assert (np.abs(found.plr(1.0) - exact[3]) < 4 * found.plr_error(1.0)).all()


def test_a_signal_too_strong_for_float32_is_rerun_in_float64(imaging_model):
    rng, strong = np.random.default_rng(4), np.arange(64) % 3 == 1  # more than one narrow batch
    xs = twin.simulate(imaging_model.profiles, [0.3, 0.3], 64, rng)
    xs[strong] = twin.simulate(imaging_model.profiles, [1e5, 3e4], strong.sum(), rng)
    chains = rocopt.sample(imaging_model, xs, draws=200, batch_size=64)
    assert not chains.failed.any()
    np.testing.assert_array_equal(chains.attempts == 4, strong)
    for x, params, log_lr in zip(xs, chains.params, chains.log_lr01, strict=True):
        np.testing.assert_allclose(
            log_lr, twin.log_lr(imaging_model.profiles, x, params), atol=0.01
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"profiles": np.ones((4, 3))}, r"shape \(K, L, M\)"),
        ({"profiles": np.full((4, 2, 3), np.nan)}, "finite"),
        ({"profiles": np.ones((4, 2, 3)), "kappa": 0}, "change between frames"),
        ({"prior": dist.Normal()}, "positive"),
        ({"prior": dist.HalfNormal(np.ones(3))}, "2 channels"),
        ({"dof": 7}, "dof must exceed"),
        ({"kappa": -1}, "kappa"),
        ({"scale": 0}, "scale"),
        ({"scale": np.eye(3)}, "8 × 8"),
        ({"scale": -np.eye(8)}, "positive definite"),
        ({"scale": np.tri(8)}, "symmetric"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        Exoplanet(**{"profiles": spot_profiles(), "prior": PRIOR} | change)


def test_data_of_another_shape_are_refused(imaging_model):
    with pytest.raises(ValueError, match=r"\(10, 2, 4\)"):
        rocopt.detect(imaging_model, np.zeros((10, 8)))
