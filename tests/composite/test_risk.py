import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

import rocopt
from rocopt import GLRT, PLR, BayesFactor, BayesRule, Costs, Statistic
from rocopt.models import GaussianMean
from tests.composite.cases import two_means

COSTS = Costs(pi0=0.7, c00=0.5, c10=2.0, c01=10.0, c11=1.0)
SQUARED = Costs(c10=4.0, c01=lambda theta: theta**2)
ONE_SIDED = Statistic(lambda x: x.sum(), "upper tail")


@pytest.fixture(scope="module")
def simple():
    return rocopt.run_study(two_means(), datasets=20_000, detectors=[BayesRule(COSTS), GLRT()])


@pytest.fixture(scope="module")
def spread():
    detectors = [BayesRule(SQUARED), BayesFactor(), ONE_SIDED]
    return rocopt.run_study(GaussianMean(prior_sd=2.0), datasets=8000, detectors=detectors)


def test_constant_costs_give_the_textbook_threshold_and_risk(simple):
    assert COSTS.threshold == pytest.approx(0.38888888888889)
    found = rocopt.risk(simple, BayesRule(COSTS))
    assert abs(found.value - 1.1540653166837) < 4 * found.error < 0.03
    assert found.pfa == pytest.approx(0.29882976999307, abs=4 * math.sqrt(0.21 / 20_000))
    assert found.pd == pytest.approx(0.92952071918852, abs=4 * math.sqrt(0.066 / 20_000))
    edge = 0.52776919557957 + np.array([-1e-9, 1e-9])
    decided = rocopt.detect_many(simple.design.model, edge, detector=BayesRule(COSTS), draws=16)
    assert decided.detected.tolist() == [False, True]


def test_two_simple_hypotheses_have_one_likelihood_ratio():
    found = rocopt.detect(two_means(), 1.5)
    for value in found.log_bf01, found.log_glrt01, 2 * found.log_fbf01(0.5):
        assert value == pytest.approx(-1.0)
    assert (found.plr(0.3), found.plr(0.4), found.lr_sd) == (0, 1, pytest.approx(0, abs=1e-6))
    assert "log BF01" in repr(found)


def test_an_open_threshold_is_tuned_on_other_datasets(simple):
    tuned = rocopt.risk(simple, GLRT(), COSTS)
    assert abs(tuned.value - 1.1540653166837) < 4 * tuned.error
    useless = Statistic(lambda x: jnp.sin(1e6 * x), "useless")
    few = rocopt.run_study(simple.design.model, datasets=200, detectors=[useless])
    found = rocopt.risk(few, useless)
    assert abs(found.value - 0.5) < 3 * found.error


def test_risk_intervals_cover_the_truth(simple):
    h0, h1 = simple.h0, simple.h1
    covered = []
    for rows in np.split(np.arange(20_000), 100):
        parts = ({key: value[rows] for key, value in side.items()} for side in (h0, h1))
        study = rocopt.Study(simple.settings, simple.detectors, *parts)
        low, high = rocopt.risk(study, BayesRule(COSTS)).interval
        covered.append(low < 1.1540653166837 < high)
    assert 87 <= sum(covered) <= 100


def test_failed_datasets_widen_the_interval(simple):
    status = np.where(np.arange(20_000) < 1000, rocopt.Status.NO_DENSITY, 0)
    failures = {"status": status, "statuses": np.tile(status[:, None], len(simple.scorers))}
    study = rocopt.Study(simple.settings, simple.detectors, simple.h0, simple.h1 | failures)
    found = rocopt.risk(study, BayesRule(COSTS))
    assert found.interval[0] < 1.1540653166837 < found.value - 0.1


def test_minimax_point_equalises_the_conditional_risks(simple):
    def risks(x):
        return 0.5 + 1.5 * norm.sf(x), 1 + 9 * norm.cdf(x - 2)

    x = brentq(lambda x: np.subtract(*risks(x)), -5, 5)
    odds = 6 * math.exp(2 * x - 2)
    found = rocopt.minimax(simple, BayesFactor(), COSTS)
    assert abs(found.value - risks(x)[0]) < 4 * found.error < 0.03
    assert found.pi0 == pytest.approx(odds / (1 + odds), abs=0.08)
    assert found.detector.threshold == pytest.approx(2 * x - 2, abs=0.1)


def test_a_cost_that_depends_on_the_parameter_weights_the_evidence(spread):
    x = np.array([[1.5], [1.7276775359325 - 0.01], [-1.7276775359325 - 0.01]])
    found = rocopt.detect_many(spread.design.model, x, detector=BayesRule(SQUARED), draws=0)
    assert found.score[0] == pytest.approx(math.log(2.4639282098892), abs=0.005)
    assert found.detected.tolist() == [False, False, True]
    best = rocopt.risk(spread, BayesRule(SQUARED))
    assert abs(best.value - 0.55679849517144) < 4 * best.error < 0.06
    assert best.pfa == pytest.approx(0.08404605318007, abs=4 * math.sqrt(0.077 / 8000))
    assert best.pd == pytest.approx(0.43973494227198, abs=4 * math.sqrt(0.25 / 8000))


def test_the_bayes_rule_beats_the_rule_for_the_mean_cost(spread):
    mean_cost = BayesRule(Costs(c10=4.0, c01=4.0))
    gap = rocopt.compare_risks(spread, mean_cost, BayesRule(SQUARED), SQUARED)
    assert abs(gap.difference - (0.59820387919828 - 0.55679849517144)) < 4 * gap.error
    assert gap.interval[0] > 0
    assert rocopt.compare_risks(spread, ONE_SIDED, BayesRule(SQUARED)).interval[0] > 0


def test_a_saved_rule_needs_only_its_cost_functions_again(spread, tmp_path):
    model, x = spread.design.model, np.array([[1.5], [1.9], [0.0]])
    BayesRule(COSTS).save(tmp_path / "plain.json")
    assert rocopt.load_detector(tmp_path / "plain.json").threshold == math.log(COSTS.threshold)
    BayesRule(SQUARED).save(tmp_path / "squared.json")
    with pytest.raises(ValueError, match="Give them again"):
        rocopt.detect_many(model, x, detector=rocopt.load_detector(tmp_path / "squared.json"))
    rule = rocopt.load_detector(tmp_path / "squared.json", SQUARED)
    assert rocopt.detect_many(model, x, detector=rule, draws=0).detected.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"c10": 0.0}, "c10 must exceed c00"),
        ({"c01": 1.0, "c11": 2.0}, "c01 must exceed c11"),
        ({"c01": lambda theta: theta}, "c01 must exceed c11"),
        ({"c10": lambda theta: theta**2}, "c10 must exceed c00"),
        ({"c01": lambda theta: jnp.sqrt(theta)}, "must be finite"),
        ({"pi0": 1.0}, "pi0 must lie"),
    ],
)
def test_costs_that_do_not_penalise_errors_are_refused(spread, settings, message):
    with pytest.raises(ValueError, match=message):
        rocopt.run_study(spread.design.model, detectors=[BayesRule(Costs(**settings))])


def test_rules_with_different_costs_are_not_confused(spread):
    other = BayesRule(Costs(c01=lambda theta: theta**4))
    with pytest.raises(ValueError, match="Give each a name"):
        rocopt.run_study(spread.design.model, detectors=[BayesRule(SQUARED), other])


def test_minimax_needs_one_score(simple):
    with pytest.raises(ValueError, match="family of scores"):
        rocopt.minimax(rocopt.run_study(simple.design.model, datasets=20, draws=8), PLR())
