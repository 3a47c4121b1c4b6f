import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

import rocopt
from rocopt import FBF, GLRT, GLRT2, PLR, BayesFactor, Clairvoyant, Statistic
from rocopt.models import GaussianMean

MODEL = GaussianMean()
SURE = 0.9999


def covers(interval, value):
    return interval[0] <= value <= interval[1]


@pytest.fixture(scope="module")
def study():
    return rocopt.run_study(MODEL, signal=2.0, datasets=(6000, 4000))


@pytest.fixture(scope="module")
def default_study(imaging_model):
    return rocopt.run_study(imaging_model, signal=[0.3, 0.3])


@pytest.mark.parametrize(
    ("detector", "pd"),
    [
        (Clairvoyant(), 0.754),
        (BayesFactor(), 0.735),
        (PLR(zeta0=1.0), 0.734),
        (PLR(), 0.734),
        (FBF(b=0.5), 0.722),
        (GLRT(), 0.697),
        (GLRT2(), 0.139),
    ],
    ids=repr,
)
def test_default_study_agrees_with_float64_integration(default_study, detector, pd):
    assert covers(default_study.operating_point(detector, 0.1, level=0.999).pd_interval, pd)


def test_default_study_is_healthy_and_obeys_the_identities(default_study):
    assert default_study.diagnostics.failed == (0, 0)
    assert default_study.diagnostics.rms_evidence_error < 0.01
    assert "0 of 8,000 datasets failed" in repr(default_study)
    for k in 1.0, 10.0:
        assert default_study.rates(BayesFactor(zeta=k / 100)).pfa.interval[0] <= k / 100
    for glrt, quantiles in zip(
        default_study.scores(GLRT()), default_study.scores(PLR()), strict=True
    ):
        assert (np.diff(quantiles) <= 0).all()
        assert (quantiles[:, 0] <= glrt + 0.002).all()


def test_a_second_study_compiles_nothing(default_study, imaging_model, compilations):
    with compilations() as names:
        second = rocopt.run_study(imaging_model, signal=[0.5, 0.1], datasets=300, seed=1)
        second.operating_point(PLR(), 0.1)
    assert not names


@pytest.mark.parametrize(
    "detector", [BayesFactor(), PLR(zeta0=1.0), PLR(), FBF(), FBF(b=2), GLRT()], ids=repr
)
def test_every_detector_of_a_gaussian_mean_is_the_two_sided_test(study, detector):
    point = study.operating_point(detector, 0.05, level=SURE)
    assert covers(point.pd_interval, MODEL.exact_pd(2.0, 0.05))
    rates = study.rates(point.detector, level=SURE)
    assert rates.pd.value == approx(point.pd, abs=0.04)
    assert rates.pfa.value == approx(0.05, abs=0.012)


def test_the_surface_counts_what_its_detectors_decide(study):
    for family, build in (
        (PLR(), lambda p, z: PLR(log_zeta0=z, p0=p)),
        (FBF(), lambda b, z: FBF(b, log_zeta=z)),
    ):
        surface = study.surface(family, [-0.3, 0.7, 1.5])
        for row in 0, len(surface.members) // 2, -1:
            rates = study.rates(build(surface.parameter[row], surface.log_zeta[row, 1]))
            assert (rates.pfa.value, rates.pd.value) == (surface.pfa[row, 1], surface.pd[row, 1])


@pytest.mark.parametrize("family", [PLR(), PLR(zeta0=1.0), GLRT()], ids=repr)
def test_a_tuned_detector_gives_decisions_and_p_values_on_new_data(study, family, tmp_path):
    study.operating_point(family, 0.05).detector.save(tmp_path / "tuned.json")
    ys = np.array([0.5, 1.6, 2.3, 9.0])
    found = rocopt.detect_many(MODEL, ys, detector=rocopt.load_detector(tmp_path / "tuned.json"))
    exact = 2 * stats.norm.sf(ys)
    assert found.detected.tolist() == [False, False, True, True]
    assert (np.abs(found.p_value - exact) < 4 * np.sqrt(exact / 3000) + 1 / 3000).all()
    assert found.p_value[-1] > 0


def test_a_chain_average_is_applied_at_the_length_that_it_was_tuned_on():
    average = BayesFactor(estimator="chain")
    short = rocopt.run_study(MODEL, 2.0, 300, draws=50, detectors=[average])
    found = rocopt.detect_many(MODEL, [2.0], detector=short.operating_point(average, 0.1).detector)
    assert found.score[0] == approx(-np.log(np.exp(found.log_lr01[0, :50]).mean()))


def test_scores_that_were_not_stored_are_recomputed_on_the_same_datasets(study):
    y0, y1 = study.scores(Statistic(lambda x: x[0], name="y"))
    np.testing.assert_allclose(
        study.scores(BayesFactor())[1], -MODEL.exact_log_bf01(y1[:, None]), atol=0.01
    )
    np.testing.assert_allclose(study.scores(Clairvoyant())[0], 2 * y0 - 2, atol=1e-9)
    np.testing.assert_array_equal(study.scores(Statistic(lambda x: -x[0], name="y"))[0], -y0)
    np.testing.assert_allclose(rocopt.simulate(MODEL, 2.0, 4000)[:, 0], y1, atol=1e-12)
    np.testing.assert_allclose(rocopt.simulate(MODEL, hypothesis=0)[:, 0], y0[:1], atol=1e-12)
    bare = rocopt.Study(study.settings, study.detectors, study.h0, study.h1)
    with pytest.raises(ValueError, match="not stored"):
        bare.scores(FBF(b=0.123))


def test_comparison_finds_the_one_sided_gain(study):
    gain = stats.norm.cdf(2 + stats.norm.ppf(0.05)) - MODEL.exact_pd(2.0, 0.05)
    comparison = study.compare(Clairvoyant(), FBF(), pfa=0.05, level=SURE)
    assert covers(comparison.pd.interval, gain)
    assert comparison.pd.p_value < 1e-4


def test_rates_of_strong_and_misleading_evidence(study):
    rates = study.evidence_rates(1 / 3, 1.25, level=SURE)
    edges = 2 * np.sqrt(np.log(2**0.5 / np.array([1 / 3, 1.25])))
    assert covers(rates.h0.misleading.interval, 2 * stats.norm.sf(edges[0]))
    assert covers(rates.h0.strong.interval, 1 - 2 * stats.norm.sf(edges[1]))
    assert covers(
        rates.h1.strong.interval, stats.norm.sf(edges - [2, 0])[0] + stats.norm.sf(edges[0] + 2)
    )
    assert sum(float(share) for share in vars(rates.h1).values()) == approx(1)


def test_random_signals_another_null_and_another_true_model():
    y = Statistic(lambda x: x[0])
    drawn = rocopt.run_study(
        MODEL,
        dist.Normal(3.0, 2.0),
        4000,
        null_signal=-1.0,
        truth=GaussianMean(noise_sd=0.5),
        detectors=[y, Clairvoyant()],
    )
    y0, y1 = drawn.scores(y)
    assert stats.kstest(y0, stats.norm(-1, 0.5).cdf).pvalue > 1e-4
    assert stats.kstest(y1, stats.norm(3, 4.25**0.5).cdf).pvalue > 1e-4
    # Each H0 dataset meets a signal of its own, so its mean log LR is the mean divergence.
    assert drawn.scores(Clairvoyant())[0].mean() == approx(-(16 + 4) / 0.5, abs=2.5)
    assert "ess" not in drawn.h0
    from_prior = rocopt.run_study(MODEL, datasets=4000, detectors=[y])
    assert stats.kstest(from_prior.scores(y)[1], stats.norm(0, 2**0.5).cdf).pvalue > 1e-4


def test_data_depend_on_the_index_and_not_on_the_batch():
    y = Statistic(lambda x: x[0])
    runs = [
        rocopt.run_study(MODEL, 1.0, 10, detectors=y, batch_size=n).scores(y) for n in (1, 3, 10)
    ]
    np.testing.assert_allclose(runs[0], runs[1], atol=1e-12)
    np.testing.assert_allclose(runs[0], runs[2], atol=1e-12)
    assert len(np.unique(runs[0])) == 20


def test_failed_datasets_are_counted_and_bound_the_rates():
    fragile = Statistic(lambda x: jnp.where(x[0] > 4, jnp.nan, x[0]))
    with pytest.warns(rocopt.FailedDatasets, match=r"Under H1.*NaN"):
        failing = rocopt.run_study(MODEL, 2.0, 1000, detectors=[fragile])
    point, failed = failing.operating_point(fragile, 0.1), failing.diagnostics.failed[1]
    assert failed == np.isnan(failing.scores(fragile)[1]).sum() > 0
    assert point.pd_bounds[1] - point.pd_bounds[0] == approx(failed / 1000)


def test_thresholds_at_very_low_pfa():
    detectors = [GLRT(), PLR(zeta0=1.0), PLR(), Clairvoyant()]
    rare = rocopt.run_study(MODEL, 6.0, (20_000, 2000), detectors=detectors, min_pfa=1e-9)
    for pfa in 1e-3, 1e-6, 1e-9:
        threshold = rare.operating_point(GLRT(), pfa).threshold
        assert 2 * stats.norm.sf(np.sqrt(2 * threshold)) == approx(pfa, rel=0.2)
        for detector in detectors[:3]:
            point = rare.operating_point(detector, pfa, level=SURE)
            assert covers(point.pd_interval, MODEL.exact_pd(6.0, pfa))
    assert covers(rare.rates(GLRT(log_zeta=-12.5), level=SURE).pfa.interval, 2 * stats.norm.sf(5))
    with pytest.raises(rocopt.TooFewDatasets):
        rare.operating_point(GLRT(), 1e-40)


def test_a_family_of_inflated_noise_reaches_an_energy_detectors_tail():
    inflated = rocopt.Model(
        lambda x, sd: dist.Normal(0, sd).log_prob(x).sum(),
        dist.Uniform(1.0, 3.0),
        1.0,
        lambda key, sd: sd * jax.random.normal(key, (64,)),
    )
    energy = Statistic(lambda x: (x**2).sum())
    rare = rocopt.run_study(
        GaussianMean(64), 1.0, (20_000, 100), detectors=energy, min_pfa=1e-8, family=inflated
    )
    assert stats.chi2.sf(rare.operating_point(energy, 1e-8).threshold, 64) == approx(1e-8, rel=0.2)


def test_sweep_over_the_signal_and_its_inverse(study, compilations, tmp_path):
    signals = [0.5, 1.5, 2.5, 3.5]
    with compilations() as names:
        swept = rocopt.sweep(MODEL, signals, datasets=2000)
    assert not names
    for detector, exact in (
        (PLR(), MODEL.exact_pd(swept.values, 0.1)),
        (Clairvoyant(), stats.norm.cdf(swept.values - 1.28155)),
    ):
        curve = swept.curve(detector, level=SURE)
        assert ((curve.low <= exact) & (exact <= curve.high)).all()
    assert covers(swept.required_signal(BayesFactor(), pd=0.9, level=SURE).interval, 2.9264)
    with pytest.raises(ValueError, match="Extend the sweep"):
        swept.required_signal(BayesFactor(), pd=0.999)


def test_sweep_over_a_setting_is_saved_resumed_and_guarded(tmp_path, compilations):
    def run(noise=(2.0, 1.0, 0.5), **settings):
        return rocopt.sweep(
            lambda sd: GaussianMean(noise_sd=sd),
            values=noise,
            signal=2.0,
            detectors=[Clairvoyant()],
            **settings,
        )

    run(datasets=1000, out=tmp_path)
    with compilations() as names:
        extended, unbroken = run(datasets=3000, out=tmp_path), run(datasets=3000)
    assert not names
    for other in extended, rocopt.load(tmp_path):
        np.testing.assert_array_equal(
            other.curve(Clairvoyant()).pd, unbroken.curve(Clairvoyant()).pd
        )
    assert covers(unbroken.required_signal(Clairvoyant(), pd=0.7638, level=SURE).interval, 1.0)
    with pytest.raises(ValueError, match="values"):
        run((3.0, 1.0, 0.5), out=tmp_path)


def test_a_saved_signal_sweep_keeps_each_points_clairvoyant_scores(tmp_path):
    swept = rocopt.sweep(MODEL, [1.0, 2.0], datasets=500, detectors=[Clairvoyant()], out=tmp_path)
    for ours, theirs in zip(swept.studies, rocopt.load(tmp_path).studies, strict=True):
        np.testing.assert_array_equal(ours.scores(Clairvoyant()), theirs.scores(Clairvoyant()))


def test_a_planned_study_has_the_wanted_precision():
    plan = rocopt.plan_study(MODEL, 2.0, pfa=0.1, half_width=0.01, detectors=[Clairvoyant()])
    planned = rocopt.run_study(MODEL, 2.0, plan.datasets, detectors=[Clairvoyant()], seed=1)
    assert np.ptp(planned.operating_point(Clairvoyant(), 0.1).pd_interval) / 2 == approx(
        0.01, rel=0.35
    )
    assert plan.memory == approx(
        sum(a.nbytes for side in (planned.h0, planned.h1) for a in side.values()), rel=0.01
    )


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"datasets": 0}, ValueError, "datasets"),
        ({"datasets": (1, 2, 3)}, ValueError, r"\(h0, h1\)"),
        ({"signal": [1.0, 2.0]}, ValueError, "signal has shape"),
        ({"signal": np.nan}, ValueError, "signal must be finite"),
        ({"signal": {"mu": 1.0}}, TypeError, "like the prior"),
        ({"detectors": [PLR]}, TypeError, r"rocopt.PLR\(\)"),
        ({"detectors": [GLRT2()]}, ValueError, "no statistic"),
        (
            {"detectors": [Statistic(lambda x: x[0]), Statistic(lambda x: -x[0])]},
            ValueError,
            "name=",
        ),
        ({"min_pfa": 1e-30}, ValueError, "min_pfa"),
        ({"truth": GaussianMean(3)}, ValueError, "samples=1"),
        ({"model": rocopt.Model(lambda x, t: -x * t, dist.Normal(), 0.0)}, ValueError, "simulate="),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        rocopt.run_study(**{"model": MODEL} | arguments)


def test_a_setting_that_a_plan_or_a_sweep_does_not_take_is_named():
    with pytest.raises(TypeError, match="datasets is not a setting"):
        rocopt.plan_study(MODEL, 1.0, datasets=100)
    with pytest.raises(TypeError, match="detector is not a setting"):
        rocopt.sweep(MODEL, [1.0, 2.0], detector=GLRT())
