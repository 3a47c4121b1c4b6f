"""Random small samples, with and without ties and weights, against sums over every pair."""

from fractions import Fraction

import numpy as np
import pytest

from rocopt.roc import Family, roc_curve
from rocopt.roc.weights import supported_thresholds

pytestmark = pytest.mark.parametrize("seed", range(24))


def random_sample(seed, columns=()):
    rng = np.random.default_rng(seed)
    n0, n1 = rng.integers(150, 250), rng.integers(20, 80)
    h0, h1 = rng.normal(size=(n0, *columns)), rng.normal(0.8, size=(n1, *columns))
    if seed % 2:
        h0, h1 = np.round(2 * h0), np.round(2 * h1)
    if seed % 3 == 0:
        h0[0], h0[1], h1[0], h1[1] = np.inf, -np.inf, np.inf, -np.inf
    weights = rng.uniform(0.2, 1.8, n0)
    return h0, h1, weights / weights.mean() if seed % 4 > 1 else None


def rates(h0, h1, weights, thresholds):
    weights = np.ones(len(h0)) if weights is None else weights
    pfa = [np.mean(weights * (h0 > threshold)) for threshold in thresholds]
    return np.array(pfa), np.array([np.mean(h1 > threshold) for threshold in thresholds])


def placements(h0, h1, weights):
    """What each H0 and each H1 score takes from an AUC of 1."""
    lost = (h0[:, None] > h1) + 0.5 * (h0[:, None] == h1)
    lost = lost if weights is None else lost * weights[:, None]
    return lost.mean(axis=1), lost.mean(axis=0)


def delong_error(per_h0, per_h1):
    return np.sqrt(per_h0.var(ddof=1) / per_h0.size + per_h1.var(ddof=1) / per_h1.size)


def test_vertices_and_areas(seed):
    h0, h1, weights = random_sample(seed)
    curve = roc_curve(h0, h1, h0_weights=weights)
    pfa, pd = (np.append(r, 1) for r in rates(h0, h1, weights, np.unique([*h0, *h1])[::-1]))
    assert curve.pfa == pytest.approx(pfa)
    assert curve.pd == pytest.approx(pd)
    per_h0, per_h1 = placements(h0, h1, weights)
    assert curve.auc == pytest.approx(1 - per_h1.mean())
    assert curve.auc_error == pytest.approx(delong_error(per_h0, per_h1))
    for limit in (0.1234, 0.5678, 1):
        inside = pfa < limit - 1e-12
        area = np.trapezoid([*pd[inside], np.interp(limit - 1e-12, pfa, pd)], [*pfa[inside], limit])
        assert curve.partial_auc(limit) == pytest.approx(area)


def test_paired_auc(seed):
    h0, h1, weights = random_sample(seed, (2,))
    one, two = (roc_curve(h0[:, c], h1[:, c], h0_weights=weights) for c in range(2))
    (a0, a1), (b0, b1) = (placements(h0[:, c], h1[:, c], weights) for c in range(2))
    forward, backward = one.compare(two, 0.3), two.compare(one, 0.3)
    assert forward.auc.difference == pytest.approx(b1.mean() - a1.mean())
    assert forward.auc.error == pytest.approx(delong_error(a0 - b0, a1 - b1))
    assert forward.partial_auc.difference == pytest.approx(
        one.partial_auc(0.3) - two.partial_auc(0.3)
    )
    assert forward.pd.interval == pytest.approx([-end for end in backward.pd.interval[::-1]])
    if seed % 2 == 0:
        gap = one.operating_point(0.3).pd - two.operating_point(0.3).pd
        assert forward.pd.difference == pytest.approx(gap)


def test_threshold_is_the_deepest_score_within_the_budget(seed):
    h0, h1, weights = random_sample(seed)
    curve = roc_curve(h0, h1, h0_weights=weights)
    for percent in (15, 29, 57, 90):
        budget, threshold = Fraction(percent, 100) * (len(h0) + 1), None
        for row in np.argsort(h0)[::-1]:
            budget -= 1 if weights is None else Fraction(weights[row])
            threshold = h0[row] if budget >= 0 else threshold
        point = curve.operating_point(percent / 100)
        assert point.threshold == threshold
        assert (point.pfa, point.pd) == pytest.approx(np.ravel(rates(h0, h1, weights, [threshold])))
        assert point.pd_interval[0] <= point.pd <= point.pd_interval[1]
        if weights is None:
            assert curve.p_value(threshold) > point.target_pfa
            assert curve.p_value(np.nextafter(threshold, np.inf)) <= point.target_pfa


def test_surface(seed):
    h0, h1, weights = random_sample(seed, (3,))
    h0, h1 = np.asfortranarray(h0, np.float32), h1.astype(np.float32)
    family = Family(h0, h1, h0_weights=weights)
    for surface in (family.surface(), family.surface([1 - 1e-12, -np.inf, 1.0, np.inf])):
        for column in range(3):
            pfa, pd = rates(h0[:, column], h1[:, column], weights, surface.thresholds)
            known = supported_thresholds(h0[:, column], weights, surface.thresholds)
            assert surface.pfa[column] == pytest.approx(np.where(known, pfa, np.nan), nan_ok=True)
            assert surface.pd[column] == pytest.approx(pd)


def test_roc_is_the_operating_point_at_each_pfa(seed):
    h0, h1, weights = random_sample(seed, (1 + seed % 5,))
    roc = Family(h0, h1, h0_weights=weights).roc()
    assert np.all(np.diff(roc.pfa) > 0)
    assert np.all((roc.low >= 0) & (roc.low <= roc.pd) & (roc.pd <= roc.high) & (roc.high <= 1))
    for i in (0, roc.pfa.size // 2, -1):
        point = Family(h0, h1, h0_weights=weights).operating_point(roc.pfa[i])
        assert (roc.pd[i], roc.low[i], roc.high[i]) == (point.pd, *point.pd_interval)
        assert (roc.column[i], roc.threshold[i]) == (point.column, point.threshold)


def test_unit_weights_change_nothing(seed):
    h0, h1, _ = random_sample(seed, (1 + seed % 3,))
    plain, weighted = Family(h0, h1), Family(h0, h1, h0_weights=np.ones(len(h0)))
    for confidence in (None, 0.9):
        expected = plain.operating_point(0.3, confidence=confidence)
        assert weighted.operating_point(0.3, confidence=confidence) == expected


def test_intervals_allow_for_whatever_the_failed_datasets_scored(seed):
    h0, h1, weights = random_sample(seed)
    failed0, failed1 = np.arange(len(h0)) % 40 == 5, np.arange(len(h1)) % 15 == 5
    blind = roc_curve(
        np.where(failed0, np.nan, h0),
        np.where(failed1, np.nan, h1),
        h0_weights=weights,
        h0_failed=failed0,
        h1_failed=failed1,
    )
    point = blind.operating_point(0.3)
    for fill in (-100, 0.5, 100):
        filled = np.where(failed0, fill, h0), np.where(failed1, 1 - fill, h1)
        (pfa,), (pd,) = rates(*filled, weights, [point.threshold])
        assert point.pfa_bounds[0] - 1e-12 <= pfa <= point.pfa_bounds[1] + 1e-12
        assert point.pd_bounds[0] <= pd <= point.pd_bounds[1]
        known = roc_curve(*filled, h0_weights=weights)
        assert point.pd_interval[0] <= known.operating_point(0.3).pd <= point.pd_interval[1]
        assert blind.auc_interval[0] <= known.auc <= blind.auc_interval[1]
        comparison = blind.compare(known, 0.3)
        assert min(comparison.auc.p_value, comparison.partial_auc.p_value) > 0.99
        assert comparison.pd.p_value > 0.5  # unequal weights split a tie only to within one rank
