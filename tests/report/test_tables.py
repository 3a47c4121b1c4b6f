import numpy as np
import pytest
from scipy.special import ndtr, ndtri

import rocopt
from rocopt import report
from tests.report import synthetic


@pytest.fixture(scope="module")
def study():
    return synthetic.study()


def by_name(table):
    return {record["detector"]: record for record in table.records}


def test_pd_matches_the_closed_form(study):
    for record, separation in zip(
        report.table(study, 0.1).records, synthetic.SEPARATIONS.values(), strict=True
    ):
        exact = synthetic.exact_pd(np.max(separation), 0.1)
        assert abs(record["pd"] - exact) < record["pd_high"] - record["pd_low"]


def test_equals_tie_and_the_bound_does_not_compete(study):
    ranks = [record["rank"] for record in report.table(study, 0.1).records]
    assert ranks == ["bound", "best", "ties", "lower", "lower", "lower"]


def test_tuned_and_tied_parameters_are_at_the_peak(study):
    found = by_name(report.table(study, 0.1))
    for record, name, peak in (found["best PLR"], "p0", 0.9), (found["best FBF"], "b", 0.5):
        assert record[name] == peak
        assert peak - 0.15 <= record["tied_low"] <= peak <= record["tied_high"] <= peak + 0.15


def test_an_unresolved_pfa_costs_only_its_own_cells(study):
    table = report.table(study, [0.1, 0.0003])
    assert [r["pd"] is None for r in table.records] == [False] * 10 + [True] * 2
    assert str(table).count("not resolved") == 2
    assert "6,666 H0 datasets" in " ".join(table.notes)


def test_a_guarantee_raises_the_threshold(study):
    plain, safe = (by_name(report.table(study, 0.01, confidence=c))["BF"] for c in (None, 0.95))
    assert safe["threshold"] > plain["threshold"]
    assert safe["pfa"] < 0.01


def test_failed_datasets_are_bounded():
    record = by_name(report.table(synthetic.study(1000, failed=30), 0.1))["BF"]
    assert record["pd_if_failures_detect"] == pytest.approx(record["pd"] + 0.03)


def test_tied_scores_that_waste_pfa_are_noted():
    study = synthetic.study(2000, {rocopt.GLRT(): 1.0})
    sides = [side | {"scores_0": side["scores_0"].round()} for side in (study.h0, study.h1)]
    coarse = rocopt.Study(study.settings, study.detectors, *sides)
    assert "under its PFA" in str(report.table(coarse, 0.2))
    assert "under its PFA" not in str(report.table(study, 0.2))


def test_comparison_matches_the_closed_form(study):
    table = report.comparisons(study, [(rocopt.GLRT(), rocopt.GLRT2())], [0.1, 1e-6])
    pd, auc, _, unresolved = table.records
    exact = synthetic.exact_pd(2.0, 0.1) - synthetic.exact_pd(0.5, 0.1)
    assert pd["difference"] == pytest.approx(exact, abs=0.035)
    assert auc["difference"] == pytest.approx(ndtr(2 / 2**0.5) - ndtr(0.5 / 2**0.5), abs=0.02)
    assert "unresolved" in unresolved


def test_fixed_and_evidence_rates_match_the_closed_form(study):
    edge = np.log(3)
    (rates,) = report.fixed_rates(study, [rocopt.BayesFactor(zeta=1 / 3)]).records
    h0, h1 = report.evidence_rates(study, 1 / 3).records
    assert rates["pfa"] == h0["misleading"] == pytest.approx(ndtr(-edge), abs=0.022)
    assert rates["pd"] == h1["strong"] == pytest.approx(ndtr(2 - edge), abs=0.025)


def test_required_signal_matches_the_closed_form():
    table = report.required_signal(synthetic.sweep(), 0.9)
    found = by_name(table)
    assert found["BF"]["required"] == pytest.approx(ndtri(0.9), abs=0.08)
    assert found["GLRT₂"]["required"] is None
    assert "outside the sweep" in str(table)


def test_names_stay_text():
    table = report.table(synthetic.named("<b>x</b>\x1b[2J"))
    assert "&lt;b&gt;x" in table._repr_html_()
    assert "<b>" not in table._repr_html_()
    assert "\x1b" not in str(table)


def test_bad_arguments_are_named(study):
    with pytest.raises(TypeError, match="study or a sweep"):
        report.table("results")
    with pytest.raises(ValueError, match="pfas"):
        report.table(study, [10])
