"""A study's pilot: what it measures, what it chooses, and that the choice is kept."""

import json
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from pytest import approx  # noqa: PT013

import rocopt
from rocopt.inference.pilots import choose
from rocopt.studies.design import Design
from tests.inference import hard_models

pytestmark = pytest.mark.slow
BF, GLRT = rocopt.BayesFactor(), rocopt.GLRT()
DATASETS = 120


@pytest.fixture(scope="module")
def case():
    return hard_models.sinusoid()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("search")


@pytest.fixture(scope="module")
def study(case, folder):
    return rocopt.run_study(case.model, datasets=DATASETS, detectors=[BF, GLRT], out=folder)


def datasets(case, signal=None, count=DATASETS):
    return [rocopt.simulate(case.model, signal, count, hypothesis=h) for h in (0, 1)]


def test_hundreds_of_modes_give_the_exact_bayes_factor_and_glrt(case, study):
    assert study.settings["engines"]["posterior"] == ["adaptive", "scan"]
    assert study.diagnostics.failed == (0, 0)
    assert study.diagnostics.missed_mass.value < 0.01 < study.diagnostics.missed_mass.interval[1]
    xs = np.concatenate(datasets(case))
    errors = -np.concatenate(study.scores(BF)) - case.log_bf01(xs)
    assert np.sqrt(np.mean(errors**2)) < 0.02
    assert np.abs(errors).max() < 0.2
    misses = np.abs(-np.concatenate(study.scores(GLRT)) - case.log_glrt01(xs)) > 0.01
    assert misses.sum() <= 2  # at a rate of 0.1%, more would come once in 500 runs


def test_resuming_replaying_and_a_tuned_detector_repeat_the_choice(
    case, study, folder, monkeypatch
):
    monkeypatch.setattr(choose, "_known", type(choose._known)())
    monkeypatch.setattr(choose, "audited_choice", None)  # no new pilot can run
    longer = rocopt.run_study(case.model, datasets=DATASETS + 1, detectors=[BF, GLRT], out=folder)
    np.testing.assert_array_equal(longer.scores(BF)[1][:DATASETS], study.scores(BF)[1])
    opened = rocopt.load(folder, model=case.model)
    assert opened.diagnostics.missed_mass == study.diagnostics.missed_mass
    frequencies = opened.replay(0, 0).params["frequency"]
    assert len(np.unique(np.round(frequencies, 2))) > 25  # the chain jumps among the modes

    tuned = opened.operating_point(BF, 0.1).detector
    tuned.save(folder / "tuned.json")
    assert json.loads((folder / "tuned.json").read_text())["calibration"]["engines"]
    calm = type(choose.Choice())(maximum=("adaptive",) * 2)
    monkeypatch.setattr(choose, "compared_choice", lambda *_, **__: calm)
    again = rocopt.load_detector(folder / "tuned.json")
    found = rocopt.detect_many(case.model, case.copies(1), detector=again, draws=0, glrt=False)
    assert found.engines == ("adaptive", "scan")


def test_a_score_does_not_change_with_the_truth_that_it_is_told(study, monkeypatch):
    design, draw = study.design, Design.draw

    def lying(self, h, streams):
        xs, params, weights = draw(self, h, streams)
        return xs, tuple({k: np.roll(v, 1) for k, v in p.items()} for p in params), weights

    monkeypatch.setattr(Design, "draw", lying)
    few = replace(design.scoring([BF])).records(1, np.minimum(np.arange(design.width), 19))
    np.testing.assert_array_equal(few["scores_0"][:20, 0], study.scores(BF)[1][:20])


def test_the_audit_measures_what_too_weak_an_engine_misses():
    case = hard_models.two_modes()
    with pytest.warns(rocopt.FailedDatasets) as caught:
        study = rocopt.run_study(case.model, datasets=(1, 480), detectors=BF, engine="adaptive")
    assert "missed" in str(caught[0].message)
    shortfalls = -np.expm1(study.scores(BF)[1] + case.log_bf01(datasets(case, count=480)[1]))
    assert np.nanmean(shortfalls) > 0.1
    assert 1 / 1.5 < study.diagnostics.missed_mass.value / np.nanmean(shortfalls) < 1.5


def test_a_narrow_mode_under_a_vague_prior():
    case = hard_models.outliers()
    study = rocopt.run_study(case.model, 1.5, 200, detectors=BF)
    assert study.diagnostics.failed == (0, 0)
    errors = -np.concatenate(study.scores(BF)) - case.log_bf01(
        np.concatenate(datasets(case, 1.5, 200))
    )
    assert np.abs(errors).max() < 0.05


def test_a_needle_that_no_engine_finds_is_refused_and_named():
    def log_likelihood(x, theta):
        return (
            jnp.logaddexp(-20.0, -((x[0] - theta["place"]) ** 2) / 2)
            - (x[1] - theta["level"]) ** 2 / 2
        )

    model = rocopt.Model(
        log_likelihood,
        {"level": dist.Normal(0.0, 1.0), "place": dist.Uniform(0.0, 1e9)},
        {"level": 0.0, "place": 0.0},
        lambda key, theta: dist.Normal(jnp.array([theta["place"], theta["level"]]), 1.0).sample(
            key
        ),
    )
    with pytest.raises(rocopt.Unsettled, match=r"seems to be 'place'"):
        rocopt.run_study(model, datasets=100, detectors=BF)


def test_an_easy_model_keeps_the_cheapest_engine_and_has_no_audit_under_another_truth():
    def build(sd):
        data = lambda mean: dist.Normal(mean, sd).expand([5])  # noqa: E731
        return rocopt.Model(
            lambda x, mean: data(mean).log_prob(x).sum(),
            dist.Normal(0.0, 1.0),
            0.0,
            lambda key, mean: data(mean).sample(key),
        )

    model = build(1.0)
    study = rocopt.run_study(model, 1.0, 100, detectors=[BF, GLRT])
    assert "engines" not in study.settings
    assert study.diagnostics.missed_mass.value == approx(1 / 2048, rel=1)
    other = rocopt.run_study(model, 1.0, 100, detectors=BF, truth=build(2.0))
    assert other.diagnostics.missed_mass is None
