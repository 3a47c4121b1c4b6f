import math

import numpy as np
import pytest
from scipy.stats import norm

import rocopt
from rocopt import ConditionalLR
from rocopt.models import GaussianMean, Radar, tone
from tests.composite.cases import rate_error

MEAN = GaussianMean(16)


def test_uniform_phase_is_least_favourable():
    model, phases = Radar(tone(), 10 * math.log10(4)), np.linspace(-np.pi, np.pi, 24, False)
    lopsided = np.exp(3 * np.cos(phases - 1))
    found = rocopt.least_favourable(model, {"phase": phases}, 0.01, start=lopsided)
    assert found.worst_pd == pytest.approx(0.4871214970966, abs=0.01)
    assert abs(found.upper_bound - 0.4871214970966) < 4 * found.error < 0.012
    assert found.gap < 0.01
    assert all(abs(found.weights @ np.exp(1j * k * phases)) < 0.05 for k in (1, 2))
    assert "Many densities tie" in repr(found)
    study = rocopt.run_study(model, {"phase": 2.0}, 50_000, detectors=[found.detector])
    rates = study.rates(found.detector)
    assert abs(rates.pfa.value - 0.01) < 4 * rate_error(rates.pfa)
    assert rates.pd.value == pytest.approx(0.487, abs=0.02)


def test_the_nearest_points_are_least_favourable_on_both_sides():
    found = rocopt.least_favourable(
        MEAN, [0.5, 0.75, 1.0], 0.05, null_signals=[-0.5, -0.25, 0.0], datasets=30_000
    )
    assert min(found.weights[0], found.null_weights[2]) > 0.97
    assert abs(found.worst_pd - 0.63876003131234) < 4 * found.error
    assert found.pfa.max() == pytest.approx(0.05, abs=1e-4)
    assert found.gap < 0.005
    assert "tie" not in repr(found)


def test_a_null_on_both_sides_is_split_between_them():
    found = rocopt.least_favourable(MEAN, [0.0], 0.05, null_signals=[-0.5, 0.5], datasets=30_000)
    np.testing.assert_allclose(found.null_weights, 0.5, atol=0.03)
    edge = 0.42382  # P(|z + 2| < edge) = 0.05
    # Weights that are a little uneven cost the test some power, which `gap` bounds.
    shortfall = 2 * norm.cdf(edge) - 1 - found.worst_pd
    assert -4 * found.error < shortfall < found.gap + 4 * found.error
    assert found.gap < 0.01


def test_a_hypothesis_without_a_grid_keeps_its_prior():
    model = Radar(tone(), 10 * math.log10(8), swerling=1)
    found = rocopt.least_favourable(
        model, pfa=0.01, null_signals={"noise_power": [0.5, 1.0]}, datasets=4000
    )
    assert found.null_weights[1] > 0.9
    # The error is estimated from 8 pieces, so this is a Student t with 7 degrees of freedom.
    assert abs(found.worst_pd - 0.59948425031894) < 6 * found.error < 0.075


def test_the_one_sided_mean_has_a_ump_test():
    found = rocopt.power_envelope(MEAN, [0.1, 0.25, 0.5, 1.0], 0.05, datasets=30_000)
    assert found.ump
    assert found.conflict is None
    assert "one test attains the envelope on this grid" in repr(found)
    exact = [0.10659277975248, 0.25951102284144, 0.63876003131234, 0.9907422946265]
    assert (np.abs(found.envelope - exact) < 4 * found.error).all()
    assert found.tests[2].threshold == pytest.approx(8 * 0.41121340673787 - 2, abs=0.05)


def test_the_one_sided_test_stays_ump_against_a_composite_null():
    nulls = [-0.5, -0.1, 0.0]
    found = rocopt.power_envelope(MEAN, [0.25, 0.5], 0.05, null_signals=nulls, datasets=30_000)
    assert found.ump
    assert (np.abs(found.envelope - [0.25951102284144, 0.63876003131234]) < 4 * found.error).all()


def test_the_two_sided_mean_has_none():
    found = rocopt.power_envelope(MEAN, [-0.5, -0.25, 0.25, 0.5], 0.05, datasets=30_000)
    assert not found.ump
    assert math.prod(found.conflict) < 0
    assert "No UMP test" in repr(found)
    exact = [0.0001337720145987, 0.0040863130600332, 0.25951102284144, 0.63876003131234]
    np.testing.assert_allclose(found.power[3], exact, rtol=0.05)
    np.testing.assert_allclose(found.envelope[:2], exact[:1:-1], rtol=0.05)


def test_the_conditional_test_is_clairvoyant_at_its_own_signal(tmp_path):
    test = ConditionalLR(0.25, zeta=0.5)
    study = rocopt.run_study(MEAN, 0.25, 300, detectors=[test, rocopt.Clairvoyant()])
    np.testing.assert_allclose(study.scores(test), study.scores(rocopt.Clairvoyant()), atol=1e-12)
    test.save(tmp_path / "test.json")
    assert rocopt.load_detector(tmp_path / "test.json") == test
    assert test.scorer != ConditionalLR(0.250001)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Give a grid"),
        ({"signals": []}, "1 to 512 points"),
        ({"signals": {"phase": range(600)}}, "1 to 512 points"),
        ({"signals": {"phase": [0.0, 1.0]}}, r"lacks \['amplitude'\]"),
        ({"signals": {"angle": [0.0]}}, "names 'angle'"),
        ({"signals": {"phase": [0.0, np.nan], "amplitude": 1}}, "must be finite"),
        ({"signals": {"phase": [0.0, 1.0], "amplitude": 1}, "start": [1.0]}, "start must be 2"),
    ],
)
def test_bad_grids_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        rocopt.least_favourable(Radar(tone(), 3.0, swerling=1), **settings)
