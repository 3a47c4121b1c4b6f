import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rocopt
from rocopt.cli import main

MODEL = rocopt.models.GaussianMean(samples=4)
SMALL = """
datasets = 600
detectors = "GLRT"
[model]
kind = "GaussianMean"
samples = 4
"""
FULL = """
signal = 1.0
datasets = 1000
draws = 0
batch_size = 240
detectors = ["BayesFactor(zeta=0.1)", "PLR", "GLRT", "own.py:mean"]
[model]
kind = "own.py:model"
samples = 4
[analysis]
pfas = [0.1, 0.0015]
compare = ["mean", "GLRT"]
rates = "BayesFactor(zeta=0.1)"
evidence = 0.1
export = ["csv", "netcdf", "detectors"]
"""
OWN = """
import rocopt
def model(samples):
    return rocopt.models.GaussianMean(samples)
def mean(x):
    return x.mean()
"""


def results(folder="results"):
    return json.loads(Path(folder, "results.json").read_bytes(), parse_constant=pytest.fail)


def contents(folder="results"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    (folder / "own.py").write_text(OWN)
    (folder / "study.toml").write_text(FULL)
    assert main(["study", str(folder / "study.toml"), "--out", str(folder / "results")]) == 0
    return folder


def test_a_study_matches_the_closed_form_and_writes_everything(finished):
    content = results(finished / "results")
    points = {(p["detector"], p["target_pfa"]): p for p in content["operating_points"]}
    for name in "GLRT", "best PLR":
        assert points[name, 0.1]["pd"] == pytest.approx(MODEL.exact_pd(1.0, 0.1), abs=0.09)
    assert points["BF(ζ=0.1)", None]["pd"] == content["rates"][0]["pd"]  # it keeps its threshold
    assert points["mean", 0.1]["rank"] == "best"
    assert [key for key, point in points.items() if point["pd"] is None] == [("best PLR", 0.0015)]
    assert content["comparisons"][0]["difference_low"] > 0
    assert content["rates"][0]["pd"] == content["evidence_rates"][1]["strong"]
    names = "roc.png surfaces.png comparisons.png evidence_rates.png roc.csv results.nc"
    assert all((finished / "results" / name).stat().st_size > 1000 for name in names.split())


def test_report_needs_no_model(command, finished, no_figures):
    shutil.copytree(finished / "results", "results")
    Path("results/results.json").unlink()
    assert command("report", "results").status == 0
    again, first = results(), results(finished / "results")
    assert all(again[key] == first[key] for key in first if key != "settings")
    before = contents()
    assert "\n0.25 " in command("report", "results", "--pfa", 0.25).out
    assert contents() == before


def test_report_of_an_unfinished_study_says_so(command, finished, no_figures):
    shutil.copytree(finished / "results", "results")
    Path("results/results.json").unlink()
    max(Path("results/chunks/h1").iterdir()).unlink()
    done = command("report", "results")
    assert done.status == 0
    assert "unfinished" in done.err
    assert results()["datasets"][1] < 1000


def test_running_again_resumes_extends_and_loses_nothing(command, no_figures):
    assert command("study", "study.toml", study=SMALL).status == 0
    assert "1,200 of 1,600" in command("study", "study.toml", "--datasets", 800).err
    assert results()["datasets"] == [800, 800]
    assert "were kept" in command("study", "study.toml").out
    assert results()["datasets"] == [800, 800]


def test_another_seed_gets_its_own_folder_unless_one_is_named(command, no_figures):
    command("study", "study.toml", study=SMALL)
    before = contents()
    refused = command("study", "study.toml", "--seed", 1, "--out", "results")
    assert refused.status == 1
    assert "seed (0, now 1)" in refused.err
    assert "Saving in results-2" in command("study", "study.toml", "--seed", 1).err
    assert "Resuming in results-2" in command("study", "study.toml", "--seed", 1).err
    assert results("results-2")["settings"]["seed"] == 1
    assert contents() == before


def test_an_edited_model_gets_its_own_folder(command, no_figures):
    study = SMALL.replace("GaussianMean", "own.py:model")
    Path("own.py").write_text(OWN)
    command("study", "study.toml", study=study)
    Path("own.py").write_text(OWN.replace("Mean(samples)", "Mean(samples, 2.0)"))
    assert "Saving in results-2" in command("study", "study.toml").err


def test_files_of_another_origin_are_never_replaced(command, no_figures):
    Path("results").mkdir()
    Path("results/roc.png").write_text("mine")
    refused = command("study", "study.toml", "--out", "results", study=SMALL)
    assert refused.status == 1
    assert "roc.png" in refused.err
    assert command("study", "study.toml").status == 0
    assert contents() == {Path("results/roc.png"): b"mine"}


def test_a_sweep_finds_the_required_signal_and_reports_again(command):
    sweep = "[sweep]\nsignals = [0.5, 1, 1.5, 2]\n[analysis]\nrequired_pd = 0.9"
    first = command("study", "study.toml", study=SMALL + sweep)
    required = results()["required_signal"][0]["required"]
    assert MODEL.exact_pd(required, 0.1) == pytest.approx(0.9, abs=0.06)
    assert Path("results/sweep.png").exists()
    assert "theory.png" in first.out
    assert command("report", "results").out == first.out.replace("Wrote", "Updated")


def test_a_study_too_small_for_any_answer_still_reports(command):
    study = SMALL.replace('"GLRT"', '["GLRT", "FBF"]') + "[analysis]\ncompare = ['GLRT', 'FBF']"
    assert command("study", "study.toml", "--datasets", 3, study=study).status == 0
    assert all(point["pd"] is None for point in results()["operating_points"])


def test_an_interrupt_says_how_to_resume(command, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("rocopt.runs.store.Store.write", interrupt)
    done = command("study", "study.toml", study=SMALL)
    assert done.status == 130
    assert "run the same again" in done.err


def test_a_sweep_over_a_setting(command, no_figures):
    sweep = "[sweep]\nsetting = 'noise_sd'\nvalues = [1, 4]"
    command("study", "study.toml", study="signal = 1.0" + SMALL + sweep)
    pds = [point["pd"] for point in results()["operating_points"]]
    assert pds == pytest.approx(MODEL.exact_pd([1, 0.25], 0.1), abs=0.11)


def test_a_plan_stops_or_runs_to_its_precision(command, no_figures):
    plan = "signal = 1.0" + SMALL + "[analysis]\npfas = 0.1\n[plan]\nhalf_width = 0.03\n"
    assert "datasets per hypothesis" in command("study", "study.toml", study=plan).out
    assert not Path("results").exists()
    command("study", "study.toml", study=plan + "run = true")
    (point,) = results()["operating_points"]
    assert point["pd_high"] - point["pd_low"] == pytest.approx(0.06, rel=0.4)


def test_a_study_on_a_cluster_is_the_same(command, no_figures):
    from distributed import LocalCluster

    command("study", "study.toml", study=SMALL)
    options = {"processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=1, threads_per_worker=1, protocol="tcp", **options) as cluster:
        command("study", "study.toml", "--out", "far", "--scheduler", cluster.scheduler_address)
    assert results("far")["operating_points"] == results()["operating_points"]
    assert json.loads(Path("far/manifest.json").read_text())["runs"][0]["device"] == "Dask"


def test_detect_matches_the_closed_form_with_a_tuned_statistic(command, finished):
    Path("x.csv").write_text("x\n0.5\n1.5\n1.0\n1.4\n")
    tuned = finished / "results/detectors/mean_pfa-0.1.json"
    words = "detect", finished / "study.toml", "x.csv", "--detector", tuned, "--out", "found"
    assert "H1 by mean" in command(*words).out
    found = json.loads(Path("found/detection.json").read_text())
    assert found["log_bf01"] == pytest.approx(MODEL.exact_log_bf01([1.1] * 4), abs=0.02)
    assert found["p_value"] == pytest.approx(0.0139, abs=0.015)
    assert "already holds" in command(*words).err


def test_detect_refuses_a_stray_column(command):
    np.savetxt("x.txt", np.ones((12, 2)))
    done = command("detect", Path(__file__).parents[2] / "examples/counts.toml", "x.txt")
    assert "shape (12, 2), but the model's datasets have shape (12,)" in done.err


@pytest.mark.parametrize(
    "words", ["study --sed 1", "study --datasets 0", "study none.toml", "report none", "stdy"]
)
def test_errors_are_one_line(command, words):
    done = command(*words.split())
    assert done.status in (1, 2)
    assert done.err.startswith("Error: ")
    assert done.err.count("\n") == 1


def test_version(command):
    assert command("--version").out == f"rocopt {rocopt.__version__}\n"


def python(tmp_path, *words):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "ROCOPT_"))}
    home = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path)}
    path = {"PYTHONPATH": os.pathsep.join([str(Path(rocopt.__file__).parents[1]), *sys.path])}
    arguments = {"cwd": tmp_path, "env": kept | home | path, "capture_output": True, "text": True}
    return subprocess.run([sys.executable, *words], check=True, **arguments)


def test_help_imports_nothing_heavy(tmp_path):
    done = python(tmp_path, "-X", "importtime", "-m", "rocopt", "--help")
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "study" in done.stdout
    assert "typer" in imported
    assert not imported & {"jax", "numpy", "matplotlib", "pydantic"}


@pytest.mark.parametrize("options", [[], ["--no-cache"]])
def test_commands_keep_compiled_code_unless_told_not_to(tmp_path, options):
    start = f"from rocopt.cli import main; main({[*options, 'study', 'none.toml']})"
    python(tmp_path, "-c", f"{start}; import jax; jax.jit(lambda x: x + 1)(1.0)")
    assert any(tmp_path.rglob("rocopt/*-cache")) != bool(options)
