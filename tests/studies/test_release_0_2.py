"""A study, a sweep and two detectors that rocopt 0.2.0 saved. Never make them again.

`answers.json` holds what that release returned for `answers()`.
"""

import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import rocopt
from rocopt import FBF, GLRT, PLR, BayesFactor, Clairvoyant, Statistic
from rocopt.cli import main
from tests.studies.long_runs import snapshot

FOLDER = Path(__file__).with_name("release_0_2")
X = np.array([0.3, 1.2, 0.8, 1.9])
DETECTORS = [Clairvoyant(), BayesFactor(), PLR(zeta0=1.0), FBF(b=0.5), GLRT()]


def largest(x):
    return x.max()


def users_model(null=0.0):
    """Its likelihood is NaN for a few datasets."""
    return rocopt.Model(
        lambda x, eta: jnp.where(x[0] < -1.5, jnp.nan, -jnp.sum((x - eta) ** 2) / 2),
        dist.Normal(0.0, 2.0),
        null,
        lambda key, eta: eta + jax.random.normal(key, (4,)),
    )


def answers(study):
    points = [study.operating_point(detector, 0.2) for detector in study.detectors]
    sound = [side["status"] == rocopt.Status.OK for side in (study.h0, study.h1)]
    return {
        "detectors": [detector.name for detector in study.detectors],
        "failed": list(study.diagnostics.failed),
        "sums": [
            float(study.scores(d)[h][sound[h]].sum()) for d in study.detectors for h in (0, 1)
        ],
        "pd": [value for point in points for value in (point.pd, *point.pd_interval)],
    }


@pytest.fixture(scope="module")
def expected():
    return json.loads((FOLDER / "answers.json").read_text())


def test_the_study_and_the_sweep_give_the_answers_that_they_gave(expected):
    before = snapshot(FOLDER)
    studies = rocopt.load(FOLDER / "study"), *rocopt.load(FOLDER / "sweep").studies
    for study, old in zip(studies, expected["studies"], strict=True):
        new = answers(study)
        assert new.pop("detectors") == old["detectors"]
        assert new["failed"] == old["failed"]
        assert new["sums"] == pytest.approx(old["sums"], rel=1e-9)
        # A statistic now keeps the datasets on which only the likelihood failed, so its PD moves.
        kept = 3 * sum(not detector.from_data_alone for detector in study.detectors)
        assert new["pd"][:kept] == pytest.approx(old["pd"][:kept], rel=1e-9)
    assert snapshot(FOLDER) == before


def test_the_study_takes_its_own_model_and_no_other():
    study = rocopt.load(FOLDER / "study", model=users_model())
    assert study.replay(1, 3).data.max() == pytest.approx(study.scores(study.detectors[-1])[1][3])
    negated = Statistic(lambda x: -x.max(), "largest")
    np.testing.assert_allclose(study.scores(negated)[1][:3], -study.h1["scores_5"][:3, 0])
    with pytest.raises(ValueError, match="null"):
        rocopt.load(FOLDER / "study", model=users_model(null=0.5))


def test_the_detectors_decide_as_they_did(expected):
    for name, fn in ("bf", None), ("largest", largest):
        detector = rocopt.load_detector(FOLDER / f"{name}.json", fn)
        found = rocopt.detect(users_model(), X, detector=detector, draws=4096)
        assert [detector.threshold, found.detected, found.p_value] == expected[name]
    with pytest.raises(ValueError, match="another model"):
        rocopt.detect(users_model(null=0.5), X, detector=detector)


def test_the_study_does_not_resume_but_merges_and_reports(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = shutil.copytree(FOLDER / "study", tmp_path / "study")
    options = {"detectors": [*DETECTORS, Statistic(largest)], "draws": 64, "evaluations": 512}
    with pytest.raises(ValueError, match=r"saved by rocopt 0\.2\.0.*another seed can be merged"):
        rocopt.run_study(users_model(), 1.0, 80, out=folder, **options)
    with pytest.warns(rocopt.FailedDatasets):
        more = rocopt.run_study(users_model(), 1.0, 60, seed=1, **options)
    merged = rocopt.merge([rocopt.load(folder), more], out=tmp_path / "merged")
    assert merged.datasets == (120, 120)
    np.testing.assert_equal(answers(rocopt.load(tmp_path / "merged")), answers(merged))
    assert main(["report", str(folder)]) == 0
    assert (folder / "roc.png").exists()


@pytest.mark.parametrize("kind", ["study", "sweep"])
def test_a_manifest_without_one_of_its_keys_opens_or_is_named(kind, tmp_path):
    folder = shutil.copytree(FOLDER / kind, tmp_path / kind)
    path = folder / "manifest.json"
    whole, refusals = json.loads(path.read_text()), []
    shortened = [without(whole, key) for key in whole]
    shortened += [whole | {"settings": without(whole["settings"], k)} for k in whole["settings"]]
    for manifest in shortened:
        path.write_text(json.dumps(manifest))
        try:
            repr(rocopt.load(folder))
        except ValueError as error:
            refusals.append(str(error))
    assert refusals
    assert [text for text in refusals if str(folder) not in text] == []


def without(mapping, key):
    return {name: value for name, value in mapping.items() if name != key}
