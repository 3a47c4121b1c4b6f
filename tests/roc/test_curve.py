import pickle

import numpy as np
import pytest

from rocopt.roc import TooFewDatasets, p_value, roc_curve


@pytest.mark.parametrize(("h0", "h1"), [([0, 1, 1], [1, 1, 2]), ([1, 0, 1], [2, 1, 1])])
def test_tied_scores_make_one_vertex(h0, h1):
    curve = roc_curve(h0, h1)
    assert curve.auc == pytest.approx(7 / 9)
    assert curve.pfa == pytest.approx([0, 0, 2 / 3, 1])
    assert curve.pd == pytest.approx([0, 1 / 3, 1, 1])
    assert curve.thresholds.tolist() == [2, 1, 0, -np.inf]


@pytest.mark.parametrize(
    ("h0", "h1"),
    [
        ([1e-14, 2e-14], [3e-14, 4e-14]),
        ([40, 50], [60, 70]),
        (np.float32([0.5, 1]), [1 + 1e-12, 2]),
    ],
)
def test_distinct_scores_never_merge(h0, h1):
    assert roc_curve(h0, h1).auc == 1


def test_infinite_scores_order_and_tie():
    curve = roc_curve([-np.inf, 0, np.inf], [1, np.inf, np.inf])
    assert curve.auc == pytest.approx(7 / 9)
    assert np.trapezoid(curve.pd, curve.pfa) == pytest.approx(7 / 9)


def test_nan_is_refused_with_its_count_and_class():
    with pytest.raises(ValueError, match="1 of 3 H1 datasets have a NaN"):
        roc_curve([-np.inf, 0, np.inf], [1, np.nan, np.inf])


def test_direction_is_never_guessed():
    assert roc_curve([2, 4, 5], [1, 3, 3.5]).auc == pytest.approx(2 / 9)


def test_unresolvable_pfa_is_refused_with_the_size_it_needs():
    curve = roc_curve(np.arange(200), np.arange(200) + 50)
    with pytest.raises(TooFewDatasets, match="at least 9,999 H0 datasets"):
        curve.operating_point(pfa=1e-4)
    with pytest.raises(TooFewDatasets, match="at least 29,956 H0 datasets"):
        curve.operating_point(pfa=1e-4, confidence=0.95)
    with pytest.raises(TooFewDatasets):
        curve.roc([1e-4, 0.1])
    with pytest.raises(TooFewDatasets):
        curve.partial_auc(1e-4)
    assert roc_curve(np.arange(9999), [1, 2]).operating_point(1e-4).threshold == 9998


@pytest.mark.parametrize("pfa", [0.29, np.float32(0.29), np.array(0.29)])
def test_rank_survives_rounding_at_the_boundary(pfa):
    point = roc_curve(np.arange(1, 100), [70, 71, 72, 73]).operating_point(pfa=pfa)
    assert (point.threshold, point.pd, point.target_pfa) == (71, 0.5, 0.29)
    assert point.pfa == pytest.approx(28 / 99)


def test_perfect_separation_still_has_an_interval():
    low, high = np.arange(1, 11), np.arange(11, 21)
    assert roc_curve(low, high).auc_interval == pytest.approx((0.6915, 1), abs=1e-4)
    assert roc_curve(high, low).auc_interval == pytest.approx((0, 0.3085), abs=1e-4)
    assert roc_curve(low, high).operating_point(0.5).pd_interval[0] < 0.75


def test_billions_of_pairs_do_not_overflow():
    curve = roc_curve(np.arange(60_000), np.arange(60_000) + 0.5)
    assert curve.auc == pytest.approx(0.5 + 1 / 120_000, abs=1e-12)
    assert 0.49 < curve.auc_interval[0] < curve.auc < curve.auc_interval[1] < 0.51


def test_empty_class_is_refused_and_a_single_score_has_no_variance():
    with pytest.raises(ValueError, match="no H0 scores"):
        roc_curve([], [1, 2])
    curve = roc_curve([0], [1, 2])
    assert (curve.auc, curve.auc_interval) == (1, (0, 1))
    assert np.isnan(curve.auc_error)
    assert np.isnan(curve.compare(curve, 0.5).auc.p_value)


def test_constant_scores_detect_nothing():
    curve = roc_curve(np.ones(50), np.ones(50))
    point = curve.operating_point(0.1)
    assert (curve.auc, point.pd, point.pfa) == (0.5, 0, 0)
    assert curve.auc_interval[0] < 0.5 < curve.auc_interval[1]


def test_a_detector_does_not_differ_from_a_rising_function_of_itself():
    h0, h1 = np.random.default_rng(0).normal(size=(2, 300))
    comparison = roc_curve(h0, h1 + 1).compare(roc_curve(np.exp(h0), np.exp(h1 + 1)), pfa=0.1)
    for part in (comparison.pd, comparison.auc, comparison.partial_auc):
        assert (part.difference, part.p_value) == (0, 1)
    assert comparison.pd.interval[1] > 0


def test_p_value_counts_ties_and_failures_against_a_detection():
    h0 = np.arange(1, 100)
    assert p_value([200, 99, 71.5, 0], h0) == pytest.approx([0.01, 0.02, 0.29, 1])
    assert p_value(200, h0, h0_failed=h0 <= 3) == pytest.approx(0.04)


def test_curve_keeps_its_own_scores_and_is_read_only():
    h0, h1 = np.array([0.0, 1.0]), np.array([2.0, 3.0])
    curve = roc_curve(h0, h1)
    h1[:] = -1
    assert pickle.loads(pickle.dumps(curve)).auc == 1
    with pytest.raises(ValueError, match="read-only"):
        curve.pd[0] = 1


@pytest.mark.parametrize(
    ("h0", "options", "error", "message"),
    [
        (["a", "b"], {}, TypeError, "real numbers"),
        ([1j, 2j], {}, TypeError, "real numbers"),
        (np.ones((2, 2)), {}, ValueError, "one score per dataset"),
        (1.0, {}, ValueError, "one score per dataset"),
        ([2**53, 2**53 + 1], {}, ValueError, "ranks"),
        (np.ma.masked_less([1, 2], 2), {}, ValueError, "masked"),
        ([1, 2], {"h0_weights": [1]}, ValueError, "h0_weights must have shape"),
        ([1, 2], {"h0_weights": [1, -1]}, ValueError, "not its log"),
        (np.arange(500), {"h0_weights": np.full(500, 1 / 500)}, ValueError, "average 1"),
        ([1, 2], {"h0_failed": [0, 1]}, ValueError, "boolean mask"),
        ([1, 2], {"h0_failed": [True, True]}, ValueError, "All 2 H0 datasets failed"),
        ([1, 2], {"level": 95}, ValueError, "level must lie"),
    ],
)
def test_bad_input_names_its_cause(h0, options, error, message):
    with pytest.raises(error, match=message):
        roc_curve(h0, [1, 2], **options)


@pytest.mark.parametrize("pfa", [0, 1, -0.1, np.nan, "0.1", [0.1], None])
def test_bad_pfa_is_refused(pfa):
    with pytest.raises((ValueError, TypeError), match="pfa must"):
        roc_curve(range(20), range(20)).operating_point(pfa)


def test_unpaired_scores_cannot_be_compared():
    curve = roc_curve(range(40), range(40))
    with pytest.raises(ValueError, match="same datasets"):
        curve.compare(roc_curve(range(41), range(40)), 0.5)
    with pytest.raises(ValueError, match="same h0_weights"):
        curve.compare(roc_curve(range(40), range(40), h0_weights=np.ones(40)), 0.5)
