"""Short runs of benchmarks/roc_coverage.py, judged in units of their Monte Carlo error."""

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from benchmarks import roc_coverage
from rocopt.roc import roc_curve


def slack(repeats, rate=0.05):
    return 3 * np.sqrt(rate * (1 - rate) / repeats)


@pytest.mark.parametrize("step", [0.0, 0.5])
@pytest.mark.parametrize("datasets", [100, 2000])
def test_binormal_intervals_and_tests_keep_their_level(datasets, step):
    for name, rate in roc_coverage.binormal_coverage(datasets, step, 0.5, 600).items():
        misses = rate if name.endswith("alarm") else 1 - rate
        assert 0.015 < misses < 0.05 + slack(600), name


def test_interval_includes_the_noise_of_the_threshold_and_the_guarantee_holds():
    rng, truth, covered, exceeded = np.random.default_rng(0), ndtr(2 + ndtri(0.01)), [], []
    for _ in range(1000):
        curve = roc_curve(rng.normal(size=1000), rng.normal(2, size=1000))
        covered.append(roc_coverage.covers(curve.operating_point(0.01).pd_interval, truth))
        exceeded.append(ndtr(-curve.operating_point(0.01, confidence=0.95).threshold) > 0.01)
    assert np.mean(covered) == pytest.approx(0.95, abs=slack(1000))
    assert np.mean(exceeded) == pytest.approx(0.0287, abs=slack(1000, 0.0287))


@pytest.mark.parametrize("pfa", [0.1, 0.01])
def test_tuned_detector_keeps_its_pfa_and_its_interval_covers(pfa):
    pool = roc_coverage.arc_scores(np.random.default_rng(1), 200_000, np.linspace(-1, 1, 8), 1.9)
    figures = roc_coverage.pool_coverage(*pool, pfa, repeats=400)
    assert 0.7 < figures["pfa ratio"] < 1.05
    assert figures["coverage"] > 0.92


def test_choice_among_equal_columns_is_not_called_a_gain():
    figures = roc_coverage.tuned_alarms(np.eye(2), 400, 400)
    assert max(figures.values()) < 0.065


def test_small_gain_of_a_tuned_family_is_found():
    figures = roc_coverage.small_gain_power(2)
    assert figures["error"] < 0.013 / 3
    assert figures["difference"] == pytest.approx(0.013, abs=3 * figures["error"] / np.sqrt(2))


@pytest.mark.parametrize("pfa", [1e-3, 1e-6, 1e-9])
def test_weighted_thresholds_are_accurate_and_their_intervals_cover(pfa):
    figures = roc_coverage.weighted_coverage(pfa, 200)
    assert figures["worst error"] < 0.2
    assert min(figures["coverage"], figures["guarantee kept"]) > 0.95 - slack(200)


@pytest.mark.parametrize(("correlation", "pfa"), [(0.85, 1e-9), (0.8, 1e-6)])
def test_mixture_aimed_beside_the_tail_is_refused_and_not_believed(correlation, pfa):
    assert roc_coverage.misaimed_mixture(correlation, pfa, 200)["answered wrongly"] < 0.05
