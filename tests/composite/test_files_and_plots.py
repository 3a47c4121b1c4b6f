import json
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import rocopt
from rocopt.cli import main
from rocopt.cli.building import Builder
from rocopt.cli.study_file import read_study_file
from rocopt.models import Radar, tone

EXAMPLES = Path(__file__).parents[2] / "examples"
ENERGY = rocopt.Statistic("energy")
STUDY = """
datasets = 500
detectors = ["envelope", "Matched Filter"]
[model]
kind = "radar"
snr_db = 6.0
"""
EXTRAS = """
[costs]
pi0 = 0.8
C01 = "costs.py:miss"
[least_favourable]
signals = { phase = [0.0, 1.571, 3.142, -1.571] }
datasets = 2000
[power_envelope]
signals = { phase = [0.0, 3.142] }
datasets = 2000
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def study(text):
        Path("study.toml").write_text(text)
        status = main(["--no-cache", "study", "study.toml", "--out", "out"])
        return status, "".join(capsys.readouterr())

    return study


def axes():
    return Figure().add_subplot()


def test_a_study_file_runs_every_composite_analysis(run):
    Path("costs.py").write_text("def miss(theta):\n    return 2 + 0 * theta['phase']\n")
    status, text = run(STUDY + EXTRAS)
    assert status == 0
    for phrase in "Bayes rule", "minimax", "Least favourable density", "No UMP test":
        assert phrase in text
    drawn = {path.stem for path in Path("out").glob("*.png")}
    assert drawn == {"roc", "theory", "risks", "least_favourable", "power_envelope"}
    risks = json.loads(Path("out/risks.json").read_text())
    assert risks[0]["threshold"] == pytest.approx(np.log(4))
    assert json.loads(Path("out/power_envelope.json").read_text())["ump"] is False

    Path("costs.py").write_text("def miss(theta):\n    return 2 + theta['phase'] ** 2\n")
    status, text = run(STUDY + EXTRAS)
    assert status != 0
    assert "the costs of" in text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STUDY + 'waveform = "chrip"', "Did you mean 'chirp'"),
        (STUDY + 'waveform = "chirp"', "length must be given"),
        (STUDY + "bandwidth = 0.1", "goes with waveform"),
        (STUDY + 'phase = "random"', "Use one of: unknown"),
        (STUDY + "[costs]\nc01 = 0", "costs: c01 must exceed c11"),
        (STUDY + "[costs]\nmiss = 2", "costs: unknown key 'miss'"),
        (STUDY + "[power_envelope]\npfa = 0.1", "signals must be a list"),
        (STUDY + "[costs]\n[sweep]\nsignals = [{snr_db = 1}]", "not a .sweep."),
        (STUDY.replace("envelope", "BayesRule"), "a .costs. table adds it"),
        ('[model]\nkind = "Composite"\nh0 = {}\nh1 = {}', "h0: log_likelihood must be given"),
    ],
)
def test_mistakes_in_a_file_are_named_before_any_work(run, text, message):
    status, said = run(text)
    assert status != 0
    assert re.search(message, said)
    assert not Path("out").exists()


def test_the_composite_example_agrees_with_its_theory():
    file, builder = read_study_file(EXAMPLES / "composite.toml"), Builder(EXAMPLES)
    envelope = builder.detector("composite.py:envelope")
    study = rocopt.run_study(builder.model(file.model), datasets=4000, detectors=[envelope])
    ax = rocopt.plot.theory(study, exact=builder.python(file.theory), ax=axes())
    assert ax.lines[-1].get_label() == "envelope, theory"
    pfas, exact = ax.lines[-1].get_data()
    curve = study.roc(envelope, pfas[4:], level=0.9999)
    assert ((curve.low < exact[4:]) & (exact[4:] < curve.high)).all()


def test_theory_follows_the_signal_of_each_point_in_a_sweep():
    model = Radar(tone(), 6.0)
    found = rocopt.sweep(model, [{"snr_db": 0}, {"snr_db": 10}], detectors=[ENERGY], datasets=500)
    marks = rocopt.plot.theory(found, ax=axes()).lines[-1]
    np.testing.assert_allclose(marks.get_ydata(), model.theory(0.1, [0, 10])["energy"])


def test_theory_is_refused_for_data_that_it_is_not_for():
    study = rocopt.run_study(Radar(tone(), 6.0), {"noise_power": 2.0}, 100, detectors=[ENERGY])
    with pytest.raises(ValueError, match="no closed form"):
        rocopt.plot.theory(study, ax=axes())
