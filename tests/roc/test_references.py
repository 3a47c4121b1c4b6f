"""Published values and closed forms."""

import numpy as np
import pytest
from scipy.special import gammaincc, ndtr

from rocopt.roc import TooFewDatasets, datasets_for_guarantee, rate_interval, roc_curve
from rocopt.roc.rates import two_sided_z, violation_probability, wilson_interval

# Albumin, 10 minus the K-G score, and total protein of 43 patients: the complete records in the
# SAS/STAT manual's example of comparing ROC curves, after DeLong et al. (1988).
PATIENTS_H0 = [
    "3 2.8 0.9 2.5 3.6 4.2 4 3 3.3 1.7 2.9 2.8",
    "0 4 5 2 6 6 4 2 4 3 1 2",
    "5.8 4.8 4 5.7 6.7 7.6 6.6 4.7 6.8 4 5.7 6.2",
]
PATIENTS_H1 = [
    "3.2 3.9 3.2 1.6 3.8 3.7 3.2 3.8 4.1 3.6 4.3 2.3 3.5 3.8 4.5 3.7 "
    "3.1 4.1 4.3 4.3 3.2 2.6 3.7 3.3 4.2 3.5 2.1 4 3.3 3.7 3.6",
    "5 7 7 5 5 4 6 4 5 5 6 4 4 3 5 5 4 4 5 6 5 4 5 3 4 5 3 3 4 5 5",
    "6.3 6.8 5.8 5.6 5.7 6.7 5.4 6.6 6.6 5.7 7 4.4 5.8 6.8 7.4 7.4 "
    "6.6 8.2 7 6.5 5.1 4.7 6.1 6.3 7.7 6.2 4.8 7 5.7 6.9 6.6",
]


def close(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-15)


def test_delong_errors_and_contrasts_match_sas():
    curves = [
        roc_curve(np.array(h0.split(), float), np.array(h1.split(), float))
        for h0, h1 in zip(PATIENTS_H0, PATIENTS_H1, strict=True)
    ]
    assert [curve.auc for curve in curves] == close(
        [0.73655913978495, 0.7258064516129, 0.64784946236559]
    )
    assert [curve.auc_error for curve in curves] == close(
        [0.092694346052403, 0.10282160898005, 0.10004737558374]
    )
    gaps = [curves[index].compare(curves[1], pfa=0.5).auc for index in (0, 2)]
    assert [gap.difference for gap in gaps] == close([0.010752688172043, -0.077956989247312])
    assert [gap.error for gap in gaps] == close([0.095343617730094, 0.10460958871813])
    assert [gap.interval[0] for gap in gaps] == close([-0.1761173687347, -0.2829880155724])
    assert [gap.interval[1] for gap in gaps] == close([0.19762274507878, 0.12707403707778])
    chi_square = np.array([0.01271893796868, 0.55535044828445])
    assert [gap.p_value for gap in gaps] == close(2 * ndtr(-np.sqrt(chi_square)))


@pytest.mark.parametrize(
    ("h0", "h1", "auc", "error"),
    [
        ([0.1, 0.4], [0.35, 0.8], 0.75, 0.35355339059327),
        ([1, 2, 3, 3], [1, 2, 3, 4], 0.5625, 0.22821773229382),
    ],
)
def test_delong_error_of_small_samples(h0, h1, auc, error):
    curve = roc_curve(h0, h1)
    assert (curve.auc, curve.auc_error) == close((auc, error))
    logits = np.log(curve.auc_interval) - np.log1p(-np.array(curve.auc_interval))
    assert logits.mean() == close(np.log(auc / (1 - auc)))
    assert np.ptp(logits) == close(2 * 1.959963984540054 * error / (auc * (1 - auc)))


@pytest.mark.parametrize(
    ("k", "n", "level", "low", "high"),
    [
        (7, 50, 0.95, 0.058191700340372, 0.26739600249701),
        (20, 100, 0.95, 0.12665555210196, 0.29184268908863),
        (3, 50, 0.99, 0.0068724853329516, 0.20270626946864),
        (0, 10, 0.95, 0.0, 0.30849710781876),
        (10, 10, 0.95, 0.69150289218124, 1.0),
    ],
)
def test_clopper_pearson(k, n, level, low, high):
    assert rate_interval(k, n, level) == close((low, high))


@pytest.mark.parametrize(("k", "n"), [(-1, 5), (6, 5), (0, 0), (0.5, 5)])
def test_impossible_counts_are_refused(k, n):
    with pytest.raises((ValueError, TypeError), match=r"^[kn] "):
        rate_interval(k, n)


@pytest.mark.parametrize(
    ("k", "n", "level", "low", "high"),
    [
        (3, 10, 0.95, 0.1077912674063, 0.60322185253885),
        (3, 10, 0.99, 0.079566316523066, 0.6799753207989),
        (0, 10, 0.95, 0.0, 0.27753279986289),
        (10, 10, 0.95, 0.72246720013711, 1.0),
    ],
)
def test_wilson(k, n, level, low, high):
    assert wilson_interval(k / n, n, two_sided_z(level)) == close((low, high))


@pytest.mark.parametrize("snr", [0.5, 2.0, 4.0])
def test_auc_of_three_receivers(snr):
    noise, other, fading = np.random.default_rng(0).normal(size=(3, 50_000, 2)) @ [1, 1j] / 2**0.5
    for h0, h1, auc in (
        (noise.real, other.real + snr**0.5, ndtr(snr**0.5)),
        (abs(noise), abs(other + snr**0.5), 1 - np.exp(-snr / 2) / 2),
        (abs(noise), abs(other + snr**0.5 * fading), (1 + snr) / (2 + snr)),
    ):
        curve = roc_curve(h0, h1)
        assert curve.auc == pytest.approx(auc, abs=4 * curve.auc_error)


@pytest.mark.parametrize(
    ("pfa", "sizes"),
    [(0.01, [299, 473, 628, 773]), (0.05, [59, 93, 124, 153]), (0.1, [29, 46, 61, 76])],
)
def test_datasets_for_a_guarantee(pfa, sizes):
    assert [datasets_for_guarantee(pfa, 0.95, false_alarms=j) for j in range(4)] == sizes


@pytest.mark.parametrize(
    ("n", "pfa", "risk", "k", "violation"),
    [
        (59, 0.05, 0.05, 59, 0.048494525249423),
        (100, 0.05, 0.05, 99, 0.037081209327355),
        (1000, 0.05, 0.05, 962, 0.04334819060691),
        (1000, 0.01, 0.05, 996, 0.028686399999005),
        (10000, 0.01, 0.01, 9923, 0.0097150968378291),
        (10000, 0.001, 0.05, 9996, 0.029195950158228),
    ],
)
def test_umbrella_rule(n, pfa, risk, k, violation):
    curve = roc_curve(np.arange(1, n + 1), [0, 1])
    assert curve.operating_point(pfa, confidence=1 - risk).threshold == k
    assert violation_probability(n - k + 1, n, pfa) == close(violation)


def test_umbrella_rule_refuses_one_dataset_short():
    with pytest.raises(TooFewDatasets, match="at least 59 H0 datasets"):
        roc_curve(np.arange(58), [0, 1]).operating_point(0.05, confidence=0.95)


@pytest.mark.parametrize(
    ("n", "pfa", "k", "violation"),
    [
        (100, 0.05, 95, 0.61599912795614),
        (1000, 0.01, 990, 0.5830408033011),
        (10000, 0.001, 9990, 0.58303976062926),
    ],
)
def test_threshold_lies_one_rank_above_the_plain_quantile_which_overshoots(n, pfa, k, violation):
    assert violation_probability(n - k + 1, n, pfa) == close(violation)
    assert roc_curve(np.arange(1, n + 1), [0, 1]).operating_point(pfa).threshold == k + 1


def test_gaussian_thresholds():
    h0, h1 = np.random.default_rng(0).normal(size=(2, 400_000))
    assert roc_curve(h0, h1).operating_point(0.01).threshold == pytest.approx(
        2.3263478740408, abs=0.024
    )
    point = roc_curve(h0 / 2**0.5, h1 / 2**0.5 + 10**0.15).operating_point(0.1)  # complex, 3 dB
    assert point.threshold == pytest.approx(0.90619380243682, abs=0.008)
    assert point.pd == pytest.approx(0.76302846419236, abs=np.ptp(point.pd_interval))


@pytest.mark.parametrize(
    ("pulses", "threshold"),
    [(1, 9.2103403719762), (10, 26.192986636526), (20, 41.031146917672), (40, 67.891260557327)],
)
def test_energy_threshold_from_inflated_noise(pulses, threshold):
    rng, power = np.random.default_rng(0), threshold / pulses
    energy = rng.gamma(pulses, rng.choice([1, power], 50_000))
    weights = 2 / (1 + np.exp(energy * (1 - 1 / power)) / power**pulses)
    point = roc_curve(energy, [0, 1], h0_weights=weights).operating_point(1e-4)
    assert gammaincc(pulses, point.threshold) == pytest.approx(
        gammaincc(pulses, threshold), rel=0.1
    )
