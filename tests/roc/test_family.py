import dataclasses
import tracemalloc

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from benchmarks.roc_coverage import arc_scores, shifted_mixture
from rocopt.roc import Family, TooFewDatasets, datasets_for_precision, roc_curve
from rocopt.roc.folds import in_first_fold


def test_best_of_many_useless_detectors_is_useless():
    rng = np.random.default_rng(0)
    pds = [Family(*rng.normal(size=(2, 200, 20))).roc([0.05]).pd[0] for _ in range(300)]
    # The fifth largest of each fold's 100 H0 scores. Chosen and scored at once, PD is near 0.1.
    assert np.mean(pds) == pytest.approx(5 / 101, abs=4 * np.std(pds) / np.sqrt(300))


def test_calibration_rows_set_the_threshold_and_have_no_say_in_the_column():
    h0, h1 = arc_scores(np.random.default_rng(0), 1000, np.linspace(-1, 1, 9), 2.0)
    family = Family(h0, h1)
    point, rows = family.operating_point(0.1), family.calibration_rows
    assert point.threshold == np.sort(h0[rows, point.column])[-50]
    assert family.p_value(point.threshold + 1e-9, point.column) == pytest.approx(50 / 501)
    h0 = h0.copy()
    h0[rows, point.column] += 100
    moved = Family(h0, h1).operating_point(0.1)
    assert (moved.column, moved.threshold) == (point.column, pytest.approx(point.threshold + 100))


def test_optimum_is_found_and_only_its_neighbours_tie():
    angles = np.linspace(-1.5, 1.5, 31)
    point = Family(*arc_scores(np.random.default_rng(0), 20_000, angles, 2.0)).operating_point(0.1)
    assert abs(angles[point.column]) < 0.25
    assert {15, point.column} <= set(point.tied_columns)
    assert np.abs(angles[list(point.tied_columns)]).max() < 0.35
    assert point.pd == pytest.approx(ndtr(2 + ndtri(0.1)), abs=np.ptp(point.pd_interval))


def test_ridge_follows_the_optimum_from_one_pfa_to_another():
    h0, h1 = np.random.default_rng(0).normal(size=(2, 20_000, 2))
    roc = Family(h0, h1 * [3.0, 0.5] + 1).roc([0.01, 0.6])
    assert roc.column.tolist() == [0, 1]


def test_copies_of_a_column_all_tie_and_cost_no_width():
    h0, h1 = np.random.default_rng(0).normal(size=(2, 20_000, 1))
    plain = Family(h0, h1 + 1).operating_point(0.1)
    tuned = Family(np.tile(h0, 3), np.tile(h1 + 1, 3)).operating_point(0.1)
    assert tuned.tied_columns == (0, 1, 2)
    assert tuned.pd_interval == pytest.approx(
        plain.pd_interval, abs=0.2 * np.ptp(plain.pd_interval)
    )


def test_choosing_a_column_doubles_the_datasets_needed():
    def family(datasets):
        return Family(*np.random.default_rng(0).normal(size=(2, datasets, 2)))

    with pytest.raises(TooFewDatasets, match="at least 198 H0 datasets"):
        family(197).operating_point(0.01)
    with pytest.raises(TooFewDatasets, match="at least 598 H0 datasets"):
        family(500).operating_point(0.01, confidence=0.95)
    assert family(198).roc().pfa[0] == pytest.approx(0.01)
    assert family(598).operating_point(0.01, confidence=0.95).pfa == 0


@pytest.mark.parametrize("period", [1, 2, 3, 4, 5, 8, 12])
def test_folds_share_out_interleaved_rows(period):
    first = in_first_fold(6000)
    assert all(
        first[start::period].mean() == pytest.approx(0.5, abs=0.02) for start in range(period)
    )


def test_failed_datasets_are_bounded_and_not_dropped():
    h1 = np.repeat([np.nan, 1000.0, -1.0], [3, 60, 37])
    h0 = np.append([np.nan, np.nan], np.arange(98.0))
    family = Family(h0, h1, h0_failed=np.isnan(h0), h1_failed=np.isnan(h1))
    point = family.operating_point(0.1)
    assert (point.pd, point.pd_bounds) == (0.6, (0.6, 0.63))
    assert point.pfa_bounds == pytest.approx((0.09, 0.11))
    assert point.pd_interval[1] > 0.71
    assert "could raise PD to 0.63" in str(point)
    assert np.isnan(h1[0])


def test_guarantee_counts_failed_datasets_as_false_alarms():
    h0 = np.arange(1000.0)
    assert Family(h0, h0).operating_point(0.01, confidence=0.95).threshold == 995
    assert Family(h0, h0, h0_failed=h0 < 2).operating_point(0.01, confidence=0.95).threshold == 997
    with pytest.raises(TooFewDatasets, match="failed H0 datasets"):
        Family(h0, h0, h0_failed=h0 < 5).operating_point(0.01, confidence=0.95)


def test_weights_that_stop_short_of_the_tail_are_refused():
    rng = np.random.default_rng(0)
    h0, weights = shifted_mixture(rng, 5000, [0.0, 2.0])
    curve = roc_curve(h0, rng.normal(4, size=500), h0_weights=weights)
    with pytest.raises(TooFewDatasets, match="effective datasets"):
        curve.operating_point(1e-9)
    assert 1e-8 < curve.roc().pfa[0] < 1e-5
    assert curve.p_value(50.0) > 1e-8


def test_one_huge_weight_below_the_threshold_is_refused():
    h0, weights = shifted_mixture(np.random.default_rng(0), 20_000, [0.0, 3.0, 6.0])
    weights[np.abs(h0 - 6.5).argmin()] = 1.0
    with pytest.raises(TooFewDatasets, match="effective datasets"):
        roc_curve(h0, [6.0, 7.0], h0_weights=weights).operating_point(1e-9)


def test_weights_for_the_tail_alone_give_thresholds_but_no_auc():
    rng = np.random.default_rng(0)
    h0, weights = shifted_mixture(rng, 5000, [6.0])
    curve = roc_curve(h0, rng.normal(6, size=500), h0_weights=weights)
    assert ndtr(-curve.operating_point(1e-9).threshold) == pytest.approx(1e-9, rel=0.2)
    assert curve.p_value(6.0) == pytest.approx(ndtr(-6), rel=0.2)
    assert np.isnan(curve.compare(curve, 1e-9).auc.difference)
    assert repr(curve) == "Curve(5000 H0 and 500 H1 scores)"
    with pytest.raises(TooFewDatasets, match="for an AUC"):
        _ = curve.auc


def test_guarantee_reaches_effective_sizes_past_64_bits():
    h0, weights = shifted_mixture(np.random.default_rng(0), 5000, [0.0, 9.0])
    point = roc_curve(h0, [9.0, 10.0], h0_weights=weights).operating_point(1e-19, confidence=0.999)
    assert 0.5e-19 < ndtr(-point.threshold) < 1e-19


def test_column_whose_tail_the_weights_miss_is_not_chosen():
    rng = np.random.default_rng(0)
    aimed, weights = shifted_mixture(rng, 20_000, [0.0, 2.0, 4.0, 6.0])
    h0 = np.column_stack([rng.normal(size=20_000), aimed])
    h1 = rng.normal([5.5, 6.0], size=(2000, 2))
    point = Family(h0, h1, h0_weights=weights).operating_point(1e-9)
    assert (point.column, point.tied_columns) == (1, (1,))
    assert ndtr(-point.threshold) == pytest.approx(1e-9, rel=0.2)


def test_planned_size_gives_the_wanted_precision():
    def point(datasets):
        h0, h1 = np.random.default_rng(0).normal(size=(2, datasets))
        return roc_curve(h0, h1 + 1).operating_point(0.1)

    planned = datasets_for_precision(point(5000), 5000, half_width=0.005)
    assert np.ptp(point(planned).pd_interval) / 2 == pytest.approx(0.005, rel=0.25)


def test_matrices_are_never_copied():
    h0, h1 = arc_scores(np.random.default_rng(0), 40_000, np.linspace(-1, 1, 256), 2.0)
    tracemalloc.start()
    family = Family(h0, h1, h0_failed=np.arange(40_000) == 7)
    family.operating_point(0.01)
    family.surface([0.0, 1.0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < h0.nbytes / 3


def test_point_is_frozen_and_takes_a_detector():
    point = Family(np.arange(20.0), np.arange(20.0)).operating_point(0.5)
    with pytest.raises(dataclasses.FrozenInstanceError):
        point.pd = 1
    assert str(dataclasses.replace(point, detector="GLRT")).startswith("GLRT: PD 0.45")


def test_bad_matrices_and_columns_are_refused():
    with pytest.raises(ValueError, match="same columns"):
        Family(np.ones((9, 2)), np.ones((9, 3)))
    with pytest.raises(
        ValueError, match="1 of 4 H0 datasets have a NaN score, the first at index 2"
    ):
        Family([[1, 2], [1, 2], [1, np.nan], [1, 2]], np.ones((9, 2)))
    with pytest.raises(ValueError, match="column must be a whole number from 0 to 1"):
        Family(np.ones((9, 2)), np.ones((9, 2))).p_value(1.0, 2)
