import math

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import rocopt
from rocopt import FBF, GLRT, PLR, BayesFactor, BayesRule, Composite, Hypothesis, MaxRatio
from tests.composite import cases

PAIR = np.array(
    [[1.2 + 0.4j, 0.5 - 0.5j, 1.1 + 0.6j, 0.6 - 0.3j], [2 + 1j, 0.5 - 1j, 1.8 + 0.9j, 0.7 - 1.2j]]
)


@pytest.fixture(scope="module")
def tones():
    return cases.one_tone_against_two()


def test_hypotheses_of_different_dimension(tones):
    found = rocopt.detect_many(tones, np.tile(cases.DATA, (32, 1)), draws=256, batch_size=32)
    assert found.log_bf01.mean() == pytest.approx(math.log(0.10985442594096), abs=0.01)
    np.testing.assert_allclose(found.log_glrt01, -math.log(91.149407424412), atol=1e-3)
    y = np.fft.fft(cases.DATA)[:3] / 2
    np.testing.assert_allclose(found.null_mle[0, :, 0], [y[0].real, y[0].imag], atol=0.01)

    def log_m(b, outputs, power):
        return (-np.log1p(b * power) + np.abs(outputs) ** 2 * b**2 * power / (1 + b * power)).sum()

    exact = log_m(1, y[:1], 4) - log_m(0.5, y[:1], 4) - log_m(1, y[1:], 3) + log_m(0.5, y[1:], 3)
    assert found.log_fbf01(0.5).mean() == pytest.approx(exact, abs=0.01)

    # Each side's amplitudes are drawn from their own posterior.
    rng, shrink = np.random.default_rng(0), np.array([0.8, 0.75, 0.75])
    a = shrink * y + np.sqrt(shrink / 2) * (rng.normal(size=(100_000, 3, 2)) @ [1, 1j])
    gains = 2 * (a.conj() * y).real - np.abs(a) ** 2
    plr = np.mean(gains[:, 0] - gains[:, 1:].sum(1) <= -3)
    assert abs(found.plr(log_zeta=-3.0).mean() - plr) < 4 * math.sqrt(0.25 / found.ess.sum())


def test_the_bayes_rule_has_the_least_risk(tones):
    rivals = [GLRT(), FBF(), FBF(0.5), PLR(), PLR(zeta0=1.0)]
    study = rocopt.run_study(
        tones, datasets=1000, draws=256, detectors=[BayesFactor(), *rivals], batch_size=32
    )
    best = rocopt.risk(study, BayesRule())
    assert abs(best.value - 0.12868308884544) < 4 * best.error
    assert best.pfa == pytest.approx(0.11360952767018, abs=4 * math.sqrt(0.1 / 1000))
    assert best.pd == pytest.approx(0.85624334997929, abs=4 * math.sqrt(0.123 / 1000))
    for rival in rivals:
        gap = rocopt.compare_risks(study, BayesRule(), rival)
        assert gap.difference < 3 * gap.error


def test_the_two_glrts_order_datasets_differently():
    model = cases.known_signal_in_unknown_noise(dist.Uniform(0.25, 4.0))
    separate, joint = (rocopt.glrt(model, PAIR, form) for form in (GLRT(), MaxRatio()))
    np.testing.assert_allclose(-separate.log_glrt01, [4.5528857070526, 2.6980624675989], atol=1e-3)
    np.testing.assert_allclose(-joint.log_glrt01, [11.2, 24.0], atol=1e-3)
    np.testing.assert_allclose(separate.null_mle["power"], (abs(PAIR) ** 2).mean(1), rtol=0.01)
    np.testing.assert_allclose(joint.mle["power"], 0.25, atol=1e-3)
    assert not joint.unbounded.any()
    study = rocopt.run_study(model, datasets=50, detectors=[MaxRatio()], batch_size=2)
    assert np.mean(study.scores(MaxRatio())[1] > 0) > 0.7


def test_an_unbounded_ratio_is_reported(tones):
    with pytest.warns(rocopt.UnboundedMaximum, match="ratio of the likelihoods"):
        found = rocopt.glrt(tones, PAIR, MaxRatio())
    assert found.unbounded.all()
    assert np.isnan(found.mle).all()
    assert "2 unbounded" in repr(found)


def test_an_unbounded_likelihood_is_reported_for_its_dataset_alone():
    prior = dist.LogNormal()
    h1 = cases.gaussian(lambda _: jnp.ones(4), prior, lambda power: power)
    model = Composite(cases.gaussian(lambda _: jnp.zeros(4)), h1)
    with pytest.warns(rocopt.UnboundedMaximum, match="under H1"):
        found = rocopt.glrt(model, np.stack([PAIR[0], np.ones(4)]))
    assert found.unbounded.tolist() == [False, True]
    assert found.mle[0] == pytest.approx((abs(PAIR[0] - 1) ** 2).mean(), rel=0.01)


def test_both_glrts_find_the_best_of_many_modes():
    def wave(frequency):
        return jnp.exp(2j * jnp.pi * frequency * jnp.arange(16))

    h0 = cases.gaussian(lambda level: jnp.full(16, level), dist.Uniform(0.0, 0.2))
    model = Composite(h0, cases.gaussian(wave, dist.Uniform(-0.5, 0.5)))
    xs = np.random.default_rng(0).normal(size=(64, 16, 2)) @ [1, 1j] / math.sqrt(2)
    best = 2 * np.fft.fft(xs, 2**15).real.max(1) - 16
    worst = np.minimum(0, 0.4 * xs.real.sum(1) - 16 * 0.04)
    found = rocopt.glrt(model, xs, MaxRatio())
    np.testing.assert_allclose(-found.log_glrt01, best - worst, atol=5e-3)
    fitted = np.clip(xs.real.mean(1), 0, 0.2)
    np.testing.assert_allclose(
        -rocopt.glrt(model, xs).log_glrt01,
        best - 16 * fitted * (2 * xs.real.mean(1) - fitted),
        atol=5e-3,
    )


def test_bad_hypotheses_are_refused():
    simple = Hypothesis(lambda x, _: -x * x)
    with pytest.raises(TypeError, match="h1 must be a rocopt"):
        Composite(simple, dist.Normal())
    with pytest.raises(ValueError, match="must be in both priors"):
        Composite(simple, Hypothesis(lambda x, t: -x * t["a"], {"a": dist.Normal()}), shared=["a"])
    with pytest.raises(ValueError, match="h0 cannot simulate"):
        rocopt.run_study(Composite(simple, simple))
