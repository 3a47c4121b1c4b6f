"""Studies that are stopped, extended, merged and replayed."""

import json
import signal
import tracemalloc
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import rocopt
from rocopt import FBF, PLR, BayesFactor, Statistic
from rocopt.compute import devices as batches
from rocopt.models import GaussianMean
from rocopt.runs.matching import fingerprint_differences
from rocopt.studies.fingerprint import fingerprint
from rocopt.studies.setup import Sizing, make_design
from tests.studies.long_runs import SMALL, assert_same, python, snapshot

MODEL = GaussianMean(4)


def run(datasets=1000, model=MODEL, signal=0.5, **options):
    return rocopt.run_study(model, signal, datasets, **SMALL | {"batch_size": 64} | options)


@pytest.fixture(scope="module")
def unbroken():
    return run(3000)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    run(200, out=folder)
    return folder


def test_an_extended_study_equals_one_long_run(tmp_path, unbroken):
    run(1000, out=tmp_path)
    counts = []
    assert_same(run(3000, out=tmp_path, progress=lambda *pair: counts.append(pair)), unbroken)
    assert counts[0] == (2000, 6000)
    assert_same(rocopt.load(tmp_path), unbroken)


def test_a_study_killed_in_another_process_resumes_at_its_own_width(tmp_path, unbroken):
    child = python(
        """
import os, signal, sys
from tests.studies.test_resume import run
def progress(done, total):
    if done > 2000:
        os.kill(os.getpid(), signal.SIGKILL)
run(3000, out=sys.argv[1], progress=progress)
""",
        tmp_path,
    )
    errors = child.communicate(timeout=300)[1]
    assert child.returncode == -signal.SIGKILL, errors
    with pytest.warns(rocopt.IncompleteRun, match="2,048 of 6,000"):
        partial = rocopt.load(tmp_path)
    assert min(partial.datasets) > 500
    assert "3,952 more are still to run" in repr(partial)
    assert_same(run(3000, out=tmp_path, batch_size=None), unbroken)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": GaussianMean(4, prior_sd=2.0)}, "prior_sd=2.*the prior"),
        ({"seed": 1}, r"seed \(0, now 1\)"),
        ({"signal": 0.6}, r"signal \(0.5, now 0.6\)"),
        ({"null_signal": 0.1}, "null_signal"),
        ({"truth": GaussianMean(4, noise_sd=2.0)}, "truth.*the simulated data"),
        ({"draws": 128}, r"draws \(64, now 128\)"),
        ({"detectors": [PLR()]}, "detectors"),
        ({"batch_size": 32}, r"batch_size \(64, now 32\)"),
    ],
)
def test_a_changed_study_is_refused_by_name(saved, change, message):
    before = snapshot(saved)
    with pytest.raises(ValueError, match=message):
        run(400, out=saved, **change)
    assert snapshot(saved) == before


def test_another_precision_is_refused(saved, monkeypatch):
    monkeypatch.setattr(GaussianMean, "precision", "float32", raising=False)
    with pytest.raises(ValueError, match="precision"):
        run(400, out=saved)


PROFILE = np.linspace(0.5, 1.5, 50)


def user_design(profile=PROFILE, cap=1e3, noise=1.0, power=2, sd=1.0, spread=1.0, **options):
    model = rocopt.Model(
        lambda x, eta: -jnp.sum(jnp.minimum((x - eta * profile) ** 2, cap)) / 2,
        dist.Normal(0.25, sd),
        0.0,
        lambda key, eta: eta * PROFILE + noise * jax.random.normal(key, (50,)),
    )
    energy = Statistic(lambda x: jnp.sum(x**power), "energy")
    signal = dist.Normal(1.0, spread)
    sizing = Sizing(options.pop("batch_size", 32))
    return make_design(model, signal, sizing, detectors=[energy], **options)


@pytest.fixture(scope="module")
def original():
    return json.loads(json.dumps(fingerprint(user_design()), allow_nan=False))


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"seed": 5, "batch_size": 8}, None),
        ({"sd": 1.001}, "the prior"),
        ({"spread": 1.001}, "signal"),
        ({"noise": 1.001}, "the simulated data"),
        ({"profile": PROFILE[::-1]}, "the likelihood"),
        ({"power": 4}, "Statistic('energy')"),
        ({"cap": 2e3}, "the constants of the likelihood"),
        ({"profile": PROFILE + 1e-7 * (np.arange(50) == 7)}, "the constants of the likelihood"),
        ({"profile": PROFILE.astype("float32")}, "the code of the likelihood"),
    ],
)
def test_the_fingerprint_names_what_changed(original, change, part):
    differences = fingerprint_differences(original, fingerprint(user_design(**change)))
    assert differences == ([part] if part else [])


def test_other_software_may_round_differently_but_not_change_the_model(original):
    elsewhere = json.loads(json.dumps(original))
    elsewhere["environment"]["jax"] = "99"
    elsewhere["programs"]["the likelihood"]["operations"] = "others"
    for part, values in original["probes"].items():
        elsewhere["probes"][part] = [value * (1 + 1e-9) for value in values]
    assert fingerprint_differences(original, elsewhere) == []
    elsewhere["probes"]["the likelihood"] = [v + 1e-3 for v in original["probes"]["the likelihood"]]
    assert fingerprint_differences(original, elsewhere) == ["the likelihood"]


def test_a_weighted_study_resumes_and_its_mixture_is_fingerprinted(tmp_path):
    run(100, out=tmp_path, min_pfa=1e-6)
    study = run(200, out=tmp_path, min_pfa=1e-6)
    assert_same(rocopt.load(tmp_path, model=MODEL), run(200, min_pfa=1e-6))
    mixture = study.design.mixture
    moved = replace(mixture, components=jax.tree.map(lambda x: 1.01 * x, mixture.components))
    prints = fingerprint(study.design), fingerprint(replace(study.design, mixture=moved))
    assert fingerprint_differences(*prints) == ["the mixture for min_pfa"]


def test_failed_datasets_are_saved_listed_and_bounded(tmp_path):
    scores = np.repeat([np.nan, 2.0, 0.0], [3, 60, 37])
    plain = run(100, signal=0.0, detectors=[Statistic(lambda x: x[0])])
    firsts = plain.scores(plain.detectors[0])[1]

    def lookup(x):
        return jnp.where(x[0] == firsts, scores, 0.0).sum()

    with pytest.warns(rocopt.FailedDatasets, match="3 of 200"):
        run(100, signal=0.0, detectors=[Statistic(lookup)], out=tmp_path)
    study = rocopt.load(tmp_path)
    assert study.diagnostics.failed == (0, 3)
    assert "Datasets 0, 1, 2" in study.diagnostics.explanation
    point = study.operating_point(study.detectors[0], 0.1)
    assert point.pd_bounds == pytest.approx((0.60, 0.63))


def test_draws_are_reduced_batch_by_batch(monkeypatch):
    monkeypatch.setattr(batches, "workers", lambda: jax.local_devices()[:1])
    options = {"draws": 2000, "detectors": [PLR(zeta0=1.0, estimator="chain")]}
    run(1, **options)  # compile
    peaks = []
    for datasets in 128, 1128:
        tracemalloc.start()
        study = run(datasets, **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2000 * 2000 * 4 / 10
    assert sum(array.nbytes for array in study.h1.values()) < 50 * 1128


def test_requests_that_cannot_fit_are_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ValueError, match="Lower batch_size or draws"):
        run(out=tmp_path / "a", batch_size=2**20, draws=10**7)
    many = [PLR(), *(FBF(b / 100) for b in range(1, 250))]
    with pytest.raises(ValueError, match="Ask for fewer datasets"):
        run(10**8, detectors=many)
    with pytest.raises(ValueError, match="500 detectors; the limit is 256"):
        run(10, detectors=[FBF(b / 100) for b in range(500)], out=tmp_path / "b")
    assert not list(tmp_path.iterdir())


def test_a_replay_gives_the_dataset_and_chain_behind_the_scores(tmp_path):
    median = PLR(p0=0.5, estimator="chain")
    run(100, out=tmp_path, detectors=[median, BayesFactor()])
    with pytest.raises(ValueError, match="needs the model"):
        rocopt.load(tmp_path).replay(1, 0)
    study = rocopt.load(tmp_path, model=MODEL)
    for h, index in (0, 0), (1, 70), (1, 99):
        again = study.replay(h, index)
        assert again.true_params == 0.5 * h
        assert again.ess == pytest.approx(study.h1["ess"][index] if h else study.h0["ess"][index])
        assert -np.sort(again.log_lr01)[32] == pytest.approx(study.scores(median)[h][index])
        mean = again.data.mean()
        expected = 2 * ((mean - again.params) ** 2 - mean**2)
        np.testing.assert_allclose(again.log_lr01, expected, atol=1e-5)
    with pytest.raises(ValueError, match="index must be a whole number from 0 to 99"):
        study.replay(1, 100)


def test_load_checks_the_model_that_it_is_given(tmp_path, saved):
    with pytest.raises(ValueError, match=r"not the model of the saved study.*the prior"):
        rocopt.load(saved, model=GaussianMean(4, prior_sd=2.0))
    random = dist.Normal(1.0, 0.1)
    run(64, signal=random, out=tmp_path)
    with pytest.raises(ValueError, match="differs in: signal"):
        rocopt.load(tmp_path, model=MODEL)
    again = rocopt.load(tmp_path, model=MODEL, signal=random).replay(1, 3)
    assert abs(again.true_params - 1) < 0.5


def test_merged_rows_keep_their_seeds_even_around_a_lost_chunk(tmp_path):
    run(200, out=tmp_path)
    (tmp_path / "chunks" / "h1" / "0000000064.npz").unlink()
    first, second = run(200), run((50, 70), seed=1)
    with pytest.warns(rocopt.IncompleteRun):
        merged = rocopt.merge([tmp_path, second])
    assert (merged.datasets, merged.planned) == ((250, 206), (250, 270))
    assert merged.settings["seed"] == [0, 1]
    for detector in PLR(), rocopt.Clairvoyant():  # the second is computed from the seeds
        rows = np.delete(first.scores(detector)[1], np.s_[64:128], 0), second.scores(detector)[1]
        np.testing.assert_array_equal(merged.scores(detector)[1], np.concatenate(rows))
    np.testing.assert_array_equal(merged.replay(1, 64).data, first.replay(1, 128).data)
    np.testing.assert_array_equal(merged.replay(1, 136).log_lr01, second.replay(1, 0).log_lr01)


def test_only_studies_of_one_thing_with_distinct_seeds_merge(saved):
    with pytest.raises(ValueError, match="count datasets twice"):
        rocopt.merge([rocopt.merge([saved, run(64, seed=1)]), run(10, seed=1)])
    with pytest.raises(ValueError, match=r"Study 2 differs.*signal"):
        rocopt.merge([saved, run(64, signal=0.6, seed=1)])
    signals = dist.Normal(1.0, 0.1), dist.Normal(1.0, 0.2)
    with pytest.raises(ValueError, match="differs from the first in: signal"):
        rocopt.merge([run(64, signal=signal, seed=i) for i, signal in enumerate(signals)])
    for wrong in saved, [], [3]:
        with pytest.raises(TypeError, match="list of studies"):
            rocopt.merge(wrong)
