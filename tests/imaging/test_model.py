import numpy as np
import numpyro.distributions as dist
import pytest
from threadpoolctl import threadpool_limits

import rocopt
from rocopt import imaging
from rocopt.imaging import scale_matrix
from rocopt.imaging.scores import Scorer
from tests.imaging import scenes
from tests.imaging.scenes import scene


@pytest.fixture(autouse=True)
def _one_thread():
    with threadpool_limits(1):
        yield


def two_channels(fluxes):
    """Channels that share their speckles, in different units, with pixel noise of their own."""
    cube, angles, psf = scene()
    second = 3 * (cube + np.random.default_rng(5).normal(size=cube.shape))
    light = scenes.light(24, 19, angles, 33, (16, 16))
    return np.stack([cube + fluxes[0] * light, second + fluxes[1] * light]), angles, psf


def direct(field, x, y):
    """The reduction at a position, and the log likelihood from the d x d determinant."""
    patch = field.cells.patch(x, y)
    reduction = field.products(patch, x, y).reduce()
    psi = reduction.scale * field.whitener(patch, x, y).matrix()
    data, profiles = patch.data.swapaxes(0, 1), patch.profiles.swapaxes(0, 1)
    return reduction, lambda flux: scenes.direct_log_likelihood(data, profiles, psi, flux)


@pytest.mark.parametrize("tied", [False, True])
def test_reduction_has_the_peak_and_curvature_of_the_full_likelihood(tied, monkeypatch):
    monkeypatch.setattr(scale_matrix, "LARGEST_BLOCK", 90)
    field = imaging.Field(imaging.load(*two_channels([8, 20])), tie_channels=tied)
    reduction, log_likelihood = direct(field, 24.0, 19.0)
    peak = log_likelihood(reduction.flux)
    assert reduction.least_log_lr01 == pytest.approx(log_likelihood(0.0) - peak, abs=1e-6)
    for step in (
        np.random.default_rng(0).normal(size=(3, reduction.flux.size)) * reduction.noise / 4
    ):
        above, below = (peak - log_likelihood(reduction.flux + s * step) for s in (1, -1))
        assert above + below == pytest.approx(step @ reduction.information @ step, rel=0.02)
        assert abs(above - below) < 0.02


def test_the_evidence_for_a_shape_and_its_gradient_are_those_of_the_full_matrix(monkeypatch):
    monkeypatch.setattr(scale_matrix, "LARGEST_BLOCK", 90)
    cells = imaging.Field(imaging.load(*two_channels([8, 20]))).cells
    patch = cells.patch(24.0, 19.0)
    log_amplitude = np.random.default_rng(0).normal(0, 0.5, patch.data.shape[::2])
    matrix = scale_matrix.ScaleMatrix(cells, patch, log_amplitude)

    def direct_evidence(values):
        data, shape = (
            patch.data.swapaxes(0, 1),
            matrix.whitener(scale_matrix.Shape(*values)).matrix(),
        )
        psi = scenes.direct_scale(data, shape) * shape
        prior = len(psi) / 2 * np.linalg.slogdet(psi)[1]
        return prior + scenes.direct_log_likelihood(data, 0 * data, psi, 0.0)

    values = np.array([0.4, 1.0, -0.5, 0.3, -0.6])
    value, gradient = matrix.log_evidence(patch.data, values)
    assert value == pytest.approx(direct_evidence(values), abs=1e-5)
    rises = [direct_evidence(values + h) - direct_evidence(values - h) for h in 1e-3 * np.eye(5)]
    np.testing.assert_allclose(gradient, np.array(rises) / 2e-3, rtol=1e-4, atol=1e-3)


def test_stationary_prior_is_the_stated_matrix_at_the_best_scale():
    field = imaging.Field(imaging.load(*scene()), noise=imaging.StationaryNoise(1.5, 0.8))
    patch = field.cells.patch(24.0, 19.0)
    squared = sum(np.subtract.outer(v, v) ** 2 for v in (patch.rows, patch.columns))
    shape = 0.2 * np.eye(len(squared)) + 0.8 * np.exp(-squared / (2 * 1.5**2))
    fitted = field.products(patch, 24, 19).reduce().scale * field.whitener(patch, 24, 19).matrix()
    expected = scenes.direct_scale(patch.data.swapaxes(0, 1), shape) * shape
    np.testing.assert_allclose(fitted, expected, rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize("flux", [0.0, 5.0, 60.0])
@pytest.mark.parametrize("prior", [None, dist.LogNormal(2.0, 1.0)])
def test_scores_match_quadrature(found, flux, prior):
    field = found.residual.without([(9.0, 12.0, np.array([-flux]))])
    if prior:
        field = imaging.Field(
            imaging.load(*scene([(9, 12, flux)])), flux_prior=prior, noise=imaging.StationaryNoise()
        )
    reduction, log_likelihood = direct(field, 9.0, 12.0)
    unit, peak = reduction.noise[0], max(reduction.flux[0], 0)
    grid = np.geomspace(unit / 1000, unit, 40, endpoint=False)
    grid = np.append(grid, np.arange(unit, peak + 8 * unit, unit / 8))
    median, width = (np.exp(2.0), 1.0) if prior else (5 * unit, 1.5)
    log_bf01, plr, mean, sd = scenes.quadrature(log_likelihood, median, width, grid)
    scores = Scorer(0.1, 0)(field, np.array([9.0]), np.array([12.0]))
    assert abs(scores["log_bf01"] - log_bf01) < 4 * scores["log_bf01_error"] + 0.01
    assert abs(scores["plr"] - plr) < 0.03
    assert abs(scores["flux"] - mean) < 0.05 * sd
    assert scores["flux_sd"] == pytest.approx(sd, rel=0.05)


def test_position_model_agrees_with_the_map(found):
    model, data = found.field.model(9, 12)
    detection = rocopt.detect_many(model, data[None], draws=0, glrt=False)
    error = np.hypot(detection.log_bf01_error[0], found.log_bf01_error[12, 9])
    assert abs(detection.log_bf01[0] - found.log_bf01[12, 9]) < 4 * error
    assert detection.mean[0, 0] == pytest.approx(found.flux[12, 9], abs=found.flux_sd[12, 9] / 10)


def test_white_noise_glrt_is_the_ratio_of_least_squares_residuals(found):
    observation = found.field.observation
    rows, columns = np.indices((33, 33))
    along_x, along_y = (values[:, None, None] for values in observation.track(9, 12))
    near = np.hypot(columns - along_x, rows - along_y).min(axis=0) <= observation.fwhm
    data, profile = (a[0][:, near] for a in (observation.cube, observation.profiles(9, 12)))
    data, profile = (a - a.mean(axis=0) for a in (data, profile))
    residual = np.linalg.lstsq(profile.reshape(-1, 1), data.ravel())[1][0]
    expected = data.size / 2 * np.log(residual / (data**2).sum())
    assert found.log_glrt2[12, 9] == pytest.approx(expected)


def test_each_channel_gets_its_own_flux():
    search = imaging.search(*two_channels([15, 90]), radii=(8, 9))
    best = search.candidates[0]
    assert np.hypot(best.x - 24, best.y - 19) < 0.3
    assert (
        np.abs(np.subtract(best.channel_flux, [15, 90])) < 4 * np.array(best.channel_flux_sd)
    ).all()
    assert best.flux == pytest.approx(np.mean(best.channel_flux))


def snr_on_rings(field):
    x, y = np.concatenate(
        [field.observation.position(r, np.arange(0, 360, 200 / r)) for r in (5, 9, 13, 17)], 1
    )
    return np.array(
        [field.products(field.cells.patch(*at), *at).reduce().snr for at in zip(x, y, strict=True)]
    )


@pytest.mark.parametrize("speckle", [0.0, 20.0])
def test_default_noise_prior_gives_honest_error_bars(speckle):
    observation = imaging.load(*scene(size=45, speckle=speckle, seed=1))
    snr = snr_on_rings(imaging.Field(observation))
    assert abs(snr.std() - 1) < 4 / np.sqrt(2 * snr.size)
    if speckle:
        assert snr_on_rings(imaging.Field(observation, noise=imaging.StationaryNoise())).std() > 1.5


def test_frames_without_independent_noise_are_refused():
    cube, angles, psf = scene()
    cube[3] = cube[2]
    with pytest.raises(ValueError, match="only 11 independent frames of 12"):
        imaging.Field(imaging.load(cube, angles, psf))
