"""The notebooks run at a reduced size, and results show in them as tables."""

import ast
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest

import rocopt
from rocopt.inference import widths

FOLDER = Path(__file__).parent.parent / "notebooks"
NAMES = ["1_paper", "2_own_model", "3_radar", "4_imaging", "5_large_study"]

pytestmark = pytest.mark.filterwarnings("error::rocopt.FailedDatasets")


def code_cells(name):
    cells = json.loads((FOLDER / f"{name}.ipynb").read_text("utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def table_of(result):
    """The rows of a result's HTML, as text."""
    root = ElementTree.fromstring(result._repr_html_())
    return [[cell.text or "" for cell in row] for row in root.iter("tr")]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a notebook in this process, which shares compiled kernels, and gives its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROCOPT_NOTEBOOK_SIZE", "small")

    def run(name):
        variables = {"__name__": name}
        for number, cell in enumerate(code_cells(name), 1):
            tree, where = ast.parse("".join(cell["source"])), f"{name}, cell {number}"
            shows = isinstance(tree.body[-1], ast.Expr) and not cell["source"][-1].endswith(";")
            last = tree.body.pop().value if shows else None
            exec(compile(tree, where, "exec"), variables)
            shown = last and eval(compile(ast.Expression(last), where, "eval"), variables)
            if hasattr(shown, "_repr_html_"):
                assert table_of(shown), where
            else:
                assert " object at 0x" not in repr(shown), where
            plt.close("all")
        return variables

    return run


@pytest.mark.slow
def test_the_paper(run):
    seen = run("1_paper")
    verdicts = {claim: verdict for claim, *_, verdict in seen["claims"]}
    assert verdicts["LR's support starts at the GLRT"] == "holds"
    assert verdicts["The chain's mean LR gives the BF"] == "fails"
    assert dict(table_of(seen["planet"])) == seen["planet"].summary()


@pytest.mark.slow
def test_own_model(run):
    seen = run("2_own_model")
    assert seen["checked"].passed
    assert seen["found"].detected  # its data have an effect of about 1.7, in noise of 1
    assert seen["found"].p_value < 0.05
    assert seen["swept"].values.tolist() == [effect["effect"] for effect in seen["effects"]]


@pytest.mark.slow
def test_radar(run):
    seen = run("3_radar")
    point, found = seen["point"], seen["found"]
    assert point.threshold > -np.log(1e-6)
    assert point.pd_interval[0] < seen["fading"].theory(1e-6)["envelope"]
    assert abs(found.mean["delay"] - 5) < 4 * found.sd["delay"]


@pytest.mark.parametrize("real", [False, True], ids=["synthetic", "beta Pictoris"])
@pytest.mark.slow
def test_imaging(run, monkeypatch, real):
    if not real:
        monkeypatch.delenv("ROCOPT_BETA_PICTORIS", raising=False)
    elif not os.environ.get("ROCOPT_BETA_PICTORIS"):
        pytest.skip("ROCOPT_BETA_PICTORIS is not set")
    seen = run("4_imaging")
    planet, truth = seen["found"].candidates[0], (62.6, 62.9) if real else seen["truth"].values()
    assert [planet.x, planet.y] == pytest.approx(list(truth), abs=1)


@pytest.mark.slow
def test_a_large_study(run, capsys, monkeypatch):
    monkeypatch.setattr(widths, "_GPU_LANES", 256)  # or the small size would be one chunk a side
    with pytest.warns(rocopt.IncompleteRun):
        seen = run("5_large_study")
    assert "Stopped after" in capsys.readouterr().out
    assert seen["study"].datasets == (seen["plan"].datasets,) * 2


def test_notebooks_hold_no_outputs_and_begin_alike():
    assert sorted(path.stem for path in FOLDER.glob("*.ipynb")) == NAMES
    for cells in map(code_cells, NAMES):
        assert not any(cell["outputs"] or cell["execution_count"] for cell in cells)
        assert cells[0]["source"] == code_cells(NAMES[0])[0]["source"]


@pytest.mark.parametrize("source", ["..", "rocopt", "git+https://example.org/rocopt.git"])
def test_only_a_missing_rocopt_is_installed_and_never_by_name(source, monkeypatch):
    code = "".join(code_cells(NAMES[0])[0]["source"]).replace('".."', repr(source))
    commands = []
    monkeypatch.setattr(subprocess, "run", lambda command, check: commands.append(command))
    exec(code, {})
    assert not commands
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    exec(code, {})
    url = source if source.startswith("git") else Path(source).resolve().as_uri()
    assert commands[0][-1].endswith(f"] @ {url}")


@pytest.mark.parametrize(("system", "extras"), [("win32", "imaging"), ("linux", "imaging,cuda12")])
def test_windows_with_an_nvidia_card_installs_the_cpu_wheel(system, extras, monkeypatch):
    commands = []
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", lambda command, check: commands.append(command))
        patch.setattr(importlib.util, "find_spec", lambda name: None)
        patch.setattr(shutil, "which", lambda name: name)
        patch.setattr(sys, "platform", system)
        exec("".join(code_cells(NAMES[0])[0]["source"]), {})
    assert commands[0][-1].startswith(f"rocopt[{extras}] @ ")


def test_results_show_their_numbers_and_keep_names_as_text(imaging_model):
    name = '<script>"&$x$'
    own, classical = rocopt.Statistic(lambda x: x.sum(), name=name), rocopt.GLRT2()
    swept = rocopt.sweep(
        imaging_model, [0.3, 3], name=name, datasets=50, detectors=[own, classical]
    )
    study = swept.studies[1]
    point = study.operating_point(own, 0.1)
    pd = "{:.3f} ({:.3f} to {:.3f})".format(point.pd, *point.pd_interval)
    assert table_of(study)[1] == [name, pd, "not resolved"]
    assert table_of(swept)[0][:2] == [name, name]
    assert table_of(swept)[2][:2] == ["3", pd]
    assert name in dict(table_of(point))["Detector"]
    gap = study.compare(own, classical)
    assert table_of(gap)[2][1].startswith(f"{gap.auc.difference:+.4g} (")


def test_an_operating_point_shows_what_failed_datasets_could_do():
    scores = np.arange(100.0)
    curve = rocopt.roc_curve(scores, scores + 50, h1_failed=scores < 3)
    assert "PD 0.62" in dict(table_of(curve.operating_point(0.1)))["If failed datasets detect"]
