"""`rocopt report` gives all that `rocopt study` did, and neither leaves less than was there."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import rocopt
from rocopt.cli import main
from tests.disks import full_disk

MODEL = rocopt.models.GaussianMean(samples=4)
STUDY = """
datasets = 400
batch_size = 200
detectors = "GLRT"
[model]
kind = "GaussianMean"
samples = 4
"""
SWEEP = STUDY + "[sweep]\nsignals = [-0.5, 1.5]\n"
COMPOSITE = f"""
signal = 1.0
{STUDY}
[costs]
c01 = "costs.py:miss"
[least_favourable]
signals = [0.5, 1.0]
datasets = 1000
[power_envelope]
signals = [-1.0, 1.0]
datasets = 1000
[analysis]
export = "csv"
"""


def contents(folder="results"):
    """The published files."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    kept = (path for path in files if "chunks" not in path.parts and path.name != "manifest.json")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in kept}


def results(folder="results"):
    return json.loads(Path(folder, "results.json").read_bytes())


@pytest.fixture(scope="module")
def composite(tmp_path_factory):
    """The results of a study with every analysis that needs the model, whose code is then gone."""
    folder = tmp_path_factory.mktemp("composite")
    (folder / "costs.py").write_text("def miss(mean):\n    return 1 + mean**2\n")
    (folder / "study.toml").write_text(COMPOSITE)
    assert main(["study", str(folder / "study.toml"), "--out", str(folder / "results")]) == 0
    (folder / "costs.py").unlink()
    return folder / "results"


def test_report_redraws_every_plot_and_table_without_the_model(command, composite):
    done = command("report", composite, "--out", "again")
    for phrase in "Risk under", "Least favourable density", "No UMP test":
        assert phrase in done.out
    first, again = contents(composite), contents("again")
    drawn = {name.removesuffix(".png") for name in again if name.endswith(".png")}
    assert drawn == {"roc", "theory", "risks", "least_favourable", "power_envelope"}
    assert {name for name in again if again[name] != first[name]} <= {"results.json"}
    assert results("again")["risks"] == results(composite)["risks"]


def test_report_says_when_the_risks_are_from_other_datasets(command, composite):
    shutil.copytree(composite, "results")
    max(Path("results/chunks/h1").iterdir()).unlink()
    assert "an earlier run, of 400 H0 and 400 H1" in command("report", "results", "--pfa", 0.1).out


def test_report_keeps_the_plots_whose_numbers_were_not_saved(command, composite, no_figures):
    shutil.copytree(composite, "results")
    Path("results/report_inputs.json").write_text('{"risks": {"tab')
    assert "report_inputs.json is damaged" in command("report", "results").err
    Path("results/report_inputs.json").unlink()
    assert command("report", "results").status == 0
    assert contents()["risks.json"] == contents(composite)["risks.json"]


def test_a_sweep_compares_measures_and_exports_at_each_point(command):
    analysis = """[analysis]
    compare = ["BayesFactor", "GLRT"]
    rates = "BayesFactor(zeta=0.1)"
    evidence = 0.1
    export = ["csv", "detectors"]
    """
    study = SWEEP.replace('"GLRT"', '["BayesFactor", "GLRT"]') + analysis
    assert command("study", "study.toml", study=study).status == 0
    content, sweep = results(), rocopt.load("results")
    strong = [row["strong"] for row in content["evidence_rates"] if row["truth"] == "H1"]
    gaps = [row for row in content["comparisons"] if row["quantity"] == "pd"]
    for i, (value, point) in enumerate(zip((-0.5, 1.5), sweep.studies, strict=True)):
        pd = point.rates(rocopt.BayesFactor(zeta=0.1)).pd.value
        assert (content["rates"][i]["value"], content["rates"][i]["pd"]) == (value, pd)
        assert strong[i] == pd
        gap = point.compare(rocopt.BayesFactor(), rocopt.GLRT(), 0.1).pd.difference
        assert (gaps[i]["value"], gaps[i]["difference"]) == (value, gap)
        tuned = rocopt.load_detector(f"results/detectors/signal_{value}/glrt_pfa-0.1.json")
        assert tuned.threshold == point.operating_point(rocopt.GLRT(), 0.1).threshold
    assert {"comparisons.png", "evidence_rates.png", "rates.csv"} <= set(contents())


def test_closed_forms_come_from_the_models_own_method():
    class Guessing(rocopt.models.GaussianMean):
        def closed_forms(self, pfa, signal):
            return {"coin": pfa}

    study = rocopt.run_study(MODEL, 1.0, 400, detectors=[rocopt.GLRT()], batch_size=200)
    own = Guessing(4)
    study = replace(study, design=replace(study.design, model=own, simulator=own))
    marks = rocopt.plot.theory(study, ax=Figure().add_subplot()).lines[-1]
    assert marks.get_label() == "coin, theory"
    np.testing.assert_array_equal(*marks.get_data())


@pytest.mark.parametrize(("study", "task"), [(STUDY, "h1"), (SWEEP, "h1_1")], ids=["one", "sweep"])
def test_overwritten_results_never_by_a_folder_that_lost_chunks(command, no_figures, study, task):
    command("study", "study.toml", study=study)
    before = contents()
    max(Path("results/chunks", task).iterdir()).unlink()
    assert "were kept" in command("report", "results").out
    assert contents() == before


def test_overwritten_results_never_when_one_side_grew_and_one_shrank(command, no_figures):
    command("study", "study.toml", study=STUDY)
    lopsided = STUDY.replace("= 400", "= [600, 200]")
    assert "were kept" in command("study", "study.toml", study=lopsided).out
    assert results()["datasets"] == [400, 400]
    command("report", "results")
    assert results()["datasets"] == [600, 400]


def test_overwritten_results_never_by_a_sweep_that_shrank_at_another_point(command, no_figures):
    command("study", "study.toml", study=SWEEP)
    Path("results/results.json").unlink()
    max(Path("results/chunks/h1_0").iterdir()).unlink()
    command("report", "results")
    before = contents()
    max(Path("results/chunks/h1_1").iterdir()).unlink()
    command("report", "results")
    assert contents() == before


def test_full_disk_leaves_the_old_results_intact(command, composite):
    shutil.copytree(composite, "results")
    with full_disk():
        done = command("report", "results")
    assert done.status == 1
    assert contents() == contents(composite)
    assert "results.json" in done.err


def test_full_disk_leaves_a_saved_detector_or_table_intact(tmp_path):
    (path := tmp_path / "old").write_text("old")
    long_name = rocopt.Statistic(np.sum, name="x" * 150)
    records = [{"value": i} for i in range(100)]
    for save in long_name.save, partial(rocopt.report.to_csv, records):
        with full_disk(), pytest.raises(OSError, match="too large"):
            save(path, overwrite=True)
        assert contents(tmp_path) == {"old": b"old"}


def test_a_file_that_is_replaced_keeps_its_link_and_its_permissions(tmp_path):
    (real := tmp_path / "real.json").write_text("old")
    real.chmod(0o640)
    (link := tmp_path / "link.json").symlink_to(real)
    rocopt.GLRT().save(link, overwrite=True)
    assert rocopt.load_detector(real) == rocopt.GLRT()
    assert real.stat().st_mode & 0o777 == 0o640


def test_merge_joins_studies_of_other_seeds_and_refuses_to_count_one_twice(command):
    for seed in 0, 1:
        command("study", "study.toml", "--seed", seed, "--out", f"part{seed}", study=STUDY)
    assert command("merge", "part0", "part1", "--out", "whole").status == 0
    parts = [rocopt.load(f"part{seed}").scores(rocopt.GLRT())[1] for seed in (0, 1)]
    np.testing.assert_array_equal(rocopt.load("whole").scores(rocopt.GLRT())[1], np.hstack(parts))
    published = contents("whole")
    assert {"results.json", "roc.png"} <= set(published)

    assert command("merge", "part0", "part1", "--out", "whole").status != 0
    assert contents("whole") == published
    assert "count datasets twice" in command("merge", "part0", "part0", "--out", "twice").err


def test_a_comparison_that_a_sweep_cannot_resolve_is_announced(command):
    analysis = '[analysis]\ncompare = ["BayesFactor", "GLRT"]\npfas = [0.1, 1e-4]'
    study = SWEEP.replace('"GLRT"', '["BayesFactor", "GLRT"]') + analysis
    assert command("study", "study.toml", study=study).err.count("lacks BF minus GLRT") == 1
