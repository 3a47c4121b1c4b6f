"""Progress and saving, in every function that goes through many datasets."""

import jax
import numpy as np
import pytest

import rocopt

MODEL = rocopt.models.GaussianMean(4)
XS = np.random.default_rng(0).normal(0.5, 1, (100, 4))


def detect_many(xs=XS, **running):
    found = rocopt.detect_many(MODEL, xs, draws=64, batch_size=16, **running)
    return found.log_bf01, found.plr(1.0), found.log_glrt01


def sample(xs=XS, **running):
    chains = rocopt.sample(MODEL, xs, 64, batch_size=16, **running)
    return chains.params, chains.log_lr01


@pytest.mark.parametrize(
    "run",
    [
        detect_many,
        sample,
        lambda **running: rocopt.check(MODEL, **running),
        lambda **running: rocopt.power_envelope(MODEL, [0.5, 1.0], 0.1, datasets=1000, **running),
        lambda **running: rocopt.least_favourable(MODEL, [0.5, 1.0], 0.1, datasets=1000, **running),
    ],
    ids=["detect_many", "sample", "check", "power_envelope", "least_favourable"],
)
def test_progress_rises_to_its_total(run):
    calls = []
    run(progress=lambda done, total: calls.append((done, total)))
    done, totals = np.array(calls).T
    assert done[0] < done[-1] == totals[-1]
    assert (np.diff(done) >= 0).all()


@pytest.mark.parametrize("run", [detect_many, sample])
def test_a_run_that_is_stopped_resumes_to_the_same_bits(run, tmp_path):
    def stop(done, total):
        if done > 30:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path, progress=stop)
    counts = []
    resumed = run(out=tmp_path, progress=lambda done, total: counts.append(done))
    assert 30 < counts[0] < 100
    jax.tree.map(np.testing.assert_array_equal, resumed, run())
    with pytest.raises(ValueError, match="data"):
        run(XS + 1e-9, out=tmp_path)
