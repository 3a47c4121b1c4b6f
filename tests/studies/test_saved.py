"""A study saved in format 1, which every later release must open. Never make it again.

It holds 40 datasets per hypothesis of `GaussianMean(4)`, with a signal of 1.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rocopt
from rocopt import FBF, GLRT, PLR, BayesFactor, Clairvoyant
from rocopt.detectors import bayesian
from tests.studies.long_runs import output_of, python, snapshot

FOLDER = Path(__file__).with_name("format_1")
MEAN = rocopt.Statistic(lambda x: x.mean(), "mean")


def test_the_scores_are_those_that_were_saved():
    before = snapshot(FOLDER)
    study = rocopt.load(FOLDER)
    assert study.datasets == study.planned == (40, 40)
    assert (study.settings["signal"], study.settings["seed"]) == (1.0, 0)
    assert study.scores(MEAN)[1][[0, 39]].tolist() == [1.5575710535101561, 0.43331687926251977]
    sums = {
        BayesFactor(): (-13.414668520765643, 27.8791773322679),
        PLR(zeta0=1): (47.404555331597436, 113.21386799752176),
        PLR(): (-15418.634654280035, -10999.607765013836),
        FBF(): (14.709410396056326, 821.2201943295665),
    }
    for detector, expected in sums.items():
        found = [scores.sum(dtype=float) for scores in study.scores(detector)]
        assert found == pytest.approx(expected, rel=1e-12)
    assert snapshot(FOLDER) == before


def test_each_column_is_the_detector_that_the_manifest_says():
    study = rocopt.load(FOLDER)
    means, scores = study.scores(MEAN)[1], study.scores(FBF())[1]
    np.testing.assert_allclose(study.scores(GLRT())[1], 2 * means**2, atol=1e-4)
    np.testing.assert_allclose(study.scores(Clairvoyant())[1], 4 * means - 2, atol=1e-12)
    model, xs = rocopt.models.GaussianMean(4), np.repeat(means[:, None], 4, 1)
    for member, column in zip(study.members(FBF()), scores.T, strict=True):
        if member.b != 1:
            exact = model.exact_log_fbf01(xs, member.b) / (member.b - 1)
            np.testing.assert_allclose(column, exact, atol=0.02)


def test_a_release_with_other_grids_still_has_the_whole_study(monkeypatch):
    def answers():
        study = rocopt.load(FOLDER)
        points = [study.operating_point(family, 0.2) for family in (PLR(), FBF())]
        grids = [study.surface(family).members for family in (PLR(), FBF())]
        rows = repr(rocopt.report.table(study, [0.2]))
        return [(point.pd, point.detector) for point in points], grids, rows

    expected = answers()
    monkeypatch.setattr(bayesian, "LEVELS", (0.123, 0.456))
    monkeypatch.setattr(bayesian, "POWERS", (0.123, 0.456))
    assert [len(family.members()) for family in (PLR(), FBF())] == [2, 2]
    assert answers() == expected


def test_a_detector_of_an_unknown_kind_keeps_its_scores(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "study")
    path = folder / "manifest.json"
    manifest = json.loads(path.read_text().replace('"GLRT"', '"Novel"'))
    path.write_text(json.dumps(manifest | {"a later field": 1}))
    study = rocopt.load(folder)
    (novel,) = (detector for detector in study.detectors if detector.name == "Novel()")
    np.testing.assert_array_equal(study.scores(novel), rocopt.load(FOLDER).scores(GLRT()))


def test_the_files_are_plain_arrays_as_documented():
    files = sorted(FOLDER.glob("chunks/h1/*.npz"))
    rows = np.concatenate([np.load(file, allow_pickle=False)["rows"] for file in files])
    loaded = rocopt.load(FOLDER).h1
    assert set(loaded) == {*rows.dtype.names, "statuses"}  # which this release derives
    for name in rows.dtype.names:
        np.testing.assert_array_equal(rows[name], loaded[name], strict=True)


def test_tables_and_plots_need_neither_a_model_nor_a_device():
    child = python(
        """
import sys, rocopt
study = rocopt.load(sys.argv[1])
rocopt.plot.roc(study), rocopt.plot.surface(study, rocopt.PLR())
print(rocopt.report.table(study, [0.2]))
""",
        FOLDER,
        JAX_PLATFORMS="absent",  # starting any back end would fail
        MPLBACKEND="agg",
    )
    assert "mean" in output_of(child)


def test_a_score_that_was_not_saved_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match=r"not stored.*load\(folder, model=model\)"):
        rocopt.load(FOLDER).scores(FBF(0.33))
