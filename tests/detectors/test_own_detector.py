"""A detector on the posterior that is written outside the package."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import rocopt
from rocopt import FBF, GLRT, PLR, BayesFactor, MaxRatio, Needs, ScoreDetector
from rocopt.compute.kernels import precise
from rocopt.compute.streams import dataset_streams
from rocopt.detectors import Analysed
from rocopt.detectors.needs import stages_for
from rocopt.inference import Options, analyse
from rocopt.models.likelihoods import summarise

MODEL = rocopt.models.GaussianMean(4)
MEAN = rocopt.Statistic(lambda x: x.mean(), "mean")


@dataclass(frozen=True)
class Beyond(ScoreDetector):
    """The posterior probability that the effect exceeds a `margin`."""

    margin: float = 0.0

    def needs(self, model):
        return Needs(samples=True)

    def score(self, analysed, xp):
        eta, weights = analysed.samples()
        return xp.sum(weights * (eta > self.margin), 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    rocopt.run_study(MODEL, 1.0, 500, detectors=[Beyond(0.2), MEAN], out=folder)
    return folder


def exact(means, margin):
    return stats.norm.sf(margin, 0.8 * means, np.sqrt(0.2))


def test_its_scores_are_the_closed_form_and_survive_saving(folder):
    study = rocopt.load(folder)
    assert study.detectors[0] == Beyond(0.2)
    means = study.scores(MEAN)[1]
    np.testing.assert_allclose(study.scores(Beyond(0.2))[1], exact(means, 0.2), atol=0.02)
    another = rocopt.load(folder, model=MODEL).scores(Beyond(1.0))[1]
    np.testing.assert_allclose(another, exact(means, 1.0), atol=0.02)


def test_it_appears_in_the_table_and_the_plot(folder):
    study = rocopt.load(folder)
    assert "Beyond(margin=0.2)" in str(rocopt.report.table(study))
    labels = [text.get_text() for text in rocopt.plot.roc(study).get_legend().get_texts()]
    assert labels == ["Beyond(margin=0.2)", "mean"]


def test_it_is_tuned_saved_and_used_on_data(folder, tmp_path):
    rocopt.load(folder).operating_point(Beyond(0.2), 0.1).detector.save(tmp_path / "d.json")
    detector = rocopt.load_detector(tmp_path / "d.json")
    found = rocopt.detect_many(MODEL, [[0.0] * 4, [2.0] * 4], detector=detector)
    assert found.detected.tolist() == [False, True]
    assert found.p_value[0] == pytest.approx(0.5, abs=0.1)


def test_a_changed_score_is_not_taken_for_the_saved_one(folder, tmp_path, monkeypatch):
    rocopt.load(folder).operating_point(Beyond(0.2), 0.1).detector.save(tmp_path / "d.json")
    monkeypatch.setattr(Beyond, "score", lambda self, analysed, xp: analysed.samples()[1].max(1))
    with pytest.raises(ValueError, match="another function"):
        rocopt.load(folder).scores(Beyond(0.2))
    with pytest.raises(ValueError, match="function"):
        rocopt.detect(MODEL, np.ones(4), detector=rocopt.load_detector(tmp_path / "d.json"))


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda analysed, xp: analysed.log_glrt01, "Add maximum=True"),
        (lambda analysed, xp: analysed.samples()[0].mean(0), "one real number per dataset"),
        (lambda analysed, xp: np.tanh(analysed.samples()[0][:, 0]), "jax.numpy"),
    ],
)
def test_a_faulty_score_is_refused_before_the_study_runs(score, message, monkeypatch):
    monkeypatch.setattr(Beyond, "score", staticmethod(score))
    with pytest.raises((TypeError, ValueError), match=message):
        rocopt.run_study(MODEL, 1.0, 10**6, detectors=Beyond())


@pytest.mark.parametrize(
    "detector",
    [
        Beyond(),
        BayesFactor(),
        BayesFactor(estimator="chain"),
        FBF(),
        FBF(b=0.5),
        PLR(),
        PLR(zeta0=1.0),
        PLR(p0=0.9, estimator="chain"),
        GLRT(),
        MaxRatio(),
    ],
    ids=repr,
)
def test_a_score_is_the_same_in_numpy_and_under_jit(detector):
    xs = np.random.default_rng(0).normal(0.5, 1, (16, 4))
    stages = stages_for(MODEL, [detector.needs(MODEL)], Options.of(MODEL, 64))
    posterior = analyse(MODEL, summarise(MODEL, xs), dataset_streams(0, 1, np.arange(16)), stages)

    def score(posterior, xp):
        return detector.score(Analysed(MODEL, xs, stages, posterior, xp=xp), xp)

    with precise():
        traced = np.asarray(jax.jit(score, static_argnums=1)(posterior, jnp))
    np.testing.assert_allclose(traced, score(posterior, np), rtol=1e-4, atol=1e-4)
