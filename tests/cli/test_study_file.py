import inspect
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rocopt
from rocopt.cli.building import Builder, parse_detector
from rocopt.cli.study_file import StudyFile, read_study_file

EXAMPLES = Path(__file__).parents[2] / "examples"
GAUSSIAN = '[model]\nkind = "GaussianMean"\n'


@pytest.mark.parametrize(
    ("study", "words"),
    [
        ("\n", "study.toml is empty"),
        ("dataset = 100", "'dataset'. Did you mean 'datasets'?"),
        ("datasets = -5", "datasets should be greater"),
        ("datasets = 2.5", "datasets should be a whole number, got 2.5"),
        ("datasets = true", "datasets should be a whole number"),
        ("datasets = 1e12", "datasets must be a whole number from 1"),
        ("seed = 1\nSeed = 2", "seed is given twice"),
        ("seed: 1", "line 1"),
        ("sampler = 'hmc'", "sampler should be 'auto', 'slice' or 'nuts'"),
        ("pfas = [0.1]", "belongs under [analysis]"),
        ("signal = [1, 2, 3]", "signal"),
        ("signal = 'big'", "signal"),
        ("detectors = ['GLTR']", "Did you mean 'GLRT'?"),
        ("detectors = ['PLR(zeta=1)']", "Did you mean 'zeta0'?"),
        ("detectors = ['PLR(p0=2)']", "p0 must lie"),
        ("detectors = ['PLR(abs(1))']", "cannot read"),
        ("detectors = ['none.py:f']", "there is no file"),
        ("[analysis]\npfas = [10]", "analysis.pfas should be less than 1, got 10"),
        ("[analysis]\nevidence = [10, 0.1]", "low to high"),
        ("[analysis]\nrates = 'GLRT'", "needs a threshold"),
        ("[analysis]\nrequired_pd = 0.9", "needs a [sweep]"),
        ("detectors = 'GLRT'\n[analysis]\ncompare = ['GLRT', 'PLR']", "PLR is not among"),
        ("detectors = 'GLRT'\n[analysis]\nevidence = 0.1", "BayesFactor is not among"),
        ("[model]\nkapa = 1", "model: unknown key 'kapa'. Did you mean 'kappa'?"),
        ("[model]\nseed = 1", "above the first [table]"),
        ("[model]\ndof = 2", "dof must exceed"),
        ("[model]\nkind = 'Exoplant'", "Did you mean 'Exoplanet'?"),
        ("[model]\nkind = 'Model'", "log_likelihood and prior and null must be given"),
        ("[model]\nprior = {distribution = 'LogNorm'}", "Did you mean 'LogNormal'?"),
        ("[model]\nprior = {distribution = 'LogNormal', scale = -1}", "scale"),
        ("[model]\nprior = {distribution = 'LogNormal', sigma = 1}", "loc, scale"),
        ("[model]\nprior = {distribution = 'Uniform', low = 2, high = 1}", "low must be below"),
        ("[sweep]\nsetting = 'kappa'", "values"),
        (GAUSSIAN + "[sweep]\nsetting = 'prior_sd'\nvalues = [1, -1]", "prior_sd must be above 0"),
    ],
)
def test_mistakes_are_refused_by_name_before_any_work(command, study, words):
    done = command("study", "study.toml", study=study)
    assert done.status == 1
    assert words in done.err
    assert done.err.count("\n") == 1
    assert not Path("results").exists()


@pytest.mark.parametrize(
    "study",
    [
        "signal = " + "[" * 2000 + "]" * 2000,
        "signal = " + "{a = " * 200 + "1" + "}" * 200,
        "[model" + ".a" * 900 + "]",
    ],
    ids=["lists", "tables", "keys"],
)
def test_deep_toml_is_refused_by_name(command, study):
    done = command("study", "study.toml", study=study)
    assert "study.toml has lists or tables more than 32 deep" in done.err


@pytest.mark.parametrize("key", ["detectors", "analysis.rates"])
def test_ten_thousand_detectors_are_refused_by_the_limit(tmp_path, key):
    (path := tmp_path / "a.toml").write_text(f"{key} = {['GLRT(zeta=0.1)'] * 10_000}")
    with pytest.raises(ValueError, match=f"{key} should have at most 256 entries, got 10,000"):
        read_study_file(path)


def test_every_setting_of_a_study_has_a_key():
    missing = set(inspect.signature(rocopt.run_study).parameters) - set(StudyFile.model_fields)
    assert missing == {"executor", "progress"}  # objects that only Python can give


def test_a_file_from_windows_reads_the_same(tmp_path):
    (tmp_path / "a.toml").write_text("datasets = 1000\nsampler = 'nuts'\n[analysis]\npfas = [0.1]")
    text = "\ufeffDatasets = 1e3\r\n\r\nSAMPLER = 'NUTS'\r\n[Analysis]\r\nPFAs = 0.1\r\n"
    (tmp_path / "b.toml").write_bytes(text.encode())
    assert read_study_file(tmp_path / "a.toml") == read_study_file(tmp_path / "b.toml")


def test_options_win_and_paths_start_at_the_file(tmp_path):
    (path := tmp_path / "a.toml").write_text("Seed = 1\nout = 'here'")
    assert read_study_file(path).out == str(tmp_path / "here")
    changed = read_study_file(path, seed=0, out=Path("there"))
    assert (changed.seed, changed.out) == (0, "there")


def test_detectors_read_back_from_their_repr():
    for detector in rocopt.PLR(p0=0.9), rocopt.FBF(0.5, 1.0), rocopt.BayesFactor(estimator="chain"):
        assert parse_detector(repr(detector)) == detector
    assert parse_detector(" plr (ζ0 = 1) ") == rocopt.PLR(zeta0=1)


def test_priors_keep_every_digit():
    table = {"mu": {"distribution": "normal", "loc": 0.1, "scale": 2, "shape": 3}, "nu": 4}
    found = Builder(Path()).value(table, "signal")
    assert (found["mu"].shape(), found["nu"]) == ((3,), 4)
    assert float(found["mu"].base_dist.loc) == 0.1


def test_the_imaging_example_is_the_default_model():
    file = read_study_file(EXAMPLES / "imaging.toml")
    for model in Builder(EXAMPLES).model(file.model), Builder(EXAMPLES).model({}):
        np.testing.assert_array_equal(model.profiles, rocopt.models.spot_profiles(10, 2, 4))
        assert (model.dof, model.kappa, model.root) == (8, 1, 1)
        assert repr(model) == "Exoplanet(shape=(10, 2, 4), dof=8, kappa=1)"
        prior = getattr(model.prior, "base_dist", model.prior)
        assert np.ravel([prior.loc, prior.scale])[[0, -1]] == pytest.approx([math.log(300), 3.5])


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.name)
def test_examples_name_real_things(path):
    file, builder = read_study_file(path), Builder(EXAMPLES)
    model = builder.model(file.model)
    for entry in file.detectors or []:
        assert isinstance(builder.detector(entry).needs(model), rocopt.Needs)


def test_own_code_travels_without_its_files(tmp_path):
    cloudpickle = pytest.importorskip("cloudpickle")  # it comes with Dask
    (tmp_path / "beside.py").write_text("def twice(x):\n    return 2 * x\n")
    (tmp_path / "own.py").write_text("import beside\ndef f(x):\n    return beside.twice(x) + 0.1\n")
    packed = cloudpickle.dumps(Builder(tmp_path).python("own.py:f"))
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(3))"
    assert subprocess.check_output([sys.executable, "-c", code], input=packed).strip() == b"6.1"


def test_an_error_in_own_code_gives_its_line(command):
    Path("own.py").write_text("a = 1\nmodel = b\n")
    done = command("study", "study.toml", study="[model]\nkind = 'own.py:model'")
    assert done.err == "Error: own.py, line 2: NameError: name 'b' is not defined\n"
