import csv
import json

import numpy as np
import pytest
import xarray

import rocopt
from rocopt import report
from tests.report import synthetic


def strict(path):
    return json.loads(path.read_bytes(), parse_constant=pytest.fail)


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def test_the_formats_agree_with_the_study(tmp_path):
    study = synthetic.study(500)
    pd = study.operating_point(rocopt.GLRT2(), 0.01).pd
    report.to_json(study, tmp_path / "a.json")
    report.to_csv(study, tmp_path / "a.csv")
    report.to_xarray(study).to_netcdf(tmp_path / "a.nc", engine="scipy")
    for records in strict(tmp_path / "a.json")["operating_points"], rows(tmp_path / "a.csv"):
        assert [float(r["pd"]) for r in records if r["detector"] == "GLRT₂"][1] == pd
    data = xarray.load_dataset(tmp_path / "a.nc")
    assert data.pd.sel(detector="GLRT₂", target_pfa=0.01) == pd
    np.testing.assert_array_equal(data.h1_scores.sel(score="GLRT"), study.scores(rocopt.GLRT())[1])


def test_a_sweep_exports_every_point(tmp_path):
    sweep = synthetic.sweep()
    expected = sweep.curve(rocopt.BayesFactor()).pd
    report.to_json(sweep, tmp_path / "a.json")
    content = strict(tmp_path / "a.json")
    assert [r["pd"] for r in content["operating_points"] if r["detector"] == "BF"] == [*expected]
    assert [point["value"] for point in content["points"]] == [*sweep.values]
    data = report.to_xarray(sweep).pd.sel(detector="BF", target_pfa=0.1)
    np.testing.assert_array_equal(data, expected)


def test_json_is_strict(tmp_path):
    odd = [{"a": np.nan, "b": np.float32("-inf"), "c": np.arange(2)}]
    report.to_json(synthetic.named("x"), tmp_path / "a.json", {"odd": odd})
    assert strict(tmp_path / "a.json")["odd"] == [{"a": None, "b": "-inf", "c": [0, 1]}]


@pytest.mark.parametrize("name", ["=1+1", "+x", "-x", "@x", " =x"])
def test_a_name_is_no_formula(tmp_path, name):
    report.to_csv(synthetic.named(name), tmp_path / "a.csv")
    assert rows(tmp_path / "a.csv")[0]["detector"] == f"'{name}"


def test_other_files_are_kept(tmp_path):
    (path := tmp_path / "a.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        report.to_csv(synthetic.named("x"), path)
    assert path.read_text() == "mine"
