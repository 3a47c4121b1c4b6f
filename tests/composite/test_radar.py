import math

import numpy as np
import pytest
from scipy import stats
from scipy.special import i0e, logsumexp

import rocopt
from rocopt import GLRT, BayesFactor, BayesRule, Statistic
from rocopt.models import Radar, chirp, tone
from tests.composite import twins
from tests.composite.cases import DATA, WAVE, pd_error

ENVELOPE, ENERGY, MATCHED = map(Statistic, ("envelope", "energy", "matched filter"))
COLOUR = (0.6 * np.exp(0.7j)) ** np.arange(12)


def decibels(ratio):
    return 10 * math.log10(ratio)


@pytest.fixture(scope="module")
def searching():
    """All four parameters are unknown."""
    return Radar(chirp(16, 0.8), 10.0, swerling=1, frequency=(-0.3, 0.3), delay=(0, 8))


def outputs_on_a_fine_grid(x, waveform, delays, frequencies):
    spectrum = np.fft.fft(waveform / np.linalg.norm(waveform), len(x))
    echoes = np.fft.ifft(spectrum * np.exp(-2j * np.pi * np.outer(delays, np.fft.fftfreq(len(x)))))
    return (x * echoes.conj()) @ np.exp(-2j * np.pi * np.outer(np.arange(len(x)), frequencies))


@pytest.mark.parametrize(
    ("power", "settings", "bf10", "glrt10"),
    [
        (1, {}, 3.6855579262474, 21.603705840734),
        (3, {"swerling": 1}, 1.7297218372219, 21.940480019239),
        (3, {"swerling": 1, "rice_factor": 2.0}, 1.5982059330573, 21.940480019239),
    ],
)
def test_amplitude_and_phase_are_integrated_in_closed_form(power, settings, bf10, glrt10):
    model = Radar(WAVE, decibels(power * 4 / 1.5), noise_power=1.5, **settings)
    found = rocopt.detect_many(model, DATA[None], draws=0)
    assert math.exp(-found.log_bf01[0]) == pytest.approx(bf10, rel=1e-9)
    assert math.exp(-found.log_glrt01[0]) == pytest.approx(glrt10, rel=1e-9)
    assert found.mle["phase"][0] == pytest.approx(0.53643545760473)


@pytest.mark.parametrize(
    "settings",
    [
        {
            "swerling": 3,
            "noise_power": (0.3, 3),
            "frequency": (-0.1, 0.2),
            "delay": (0, 4),
            "covariance": COLOUR,
        },
        {"swerling": 1, "rice_factor": 2.0, "phase": 0.5, "pulses": 2, "delay": (0, 4)},
    ],
    ids=["everything unknown in coloured noise", "two coherent Rician pulses"],
)
@pytest.mark.slow
def test_posteriors_match_plain_averages_over_the_prior(settings):
    model = Radar(chirp(8, 0.8), 0.0, **settings)
    xs = twins.datasets(model, 3)[0]
    found, plain = rocopt.detect_many(model, xs, draws=0), twins.prior_average(model, xs, 40_000)
    error = np.hypot(plain["error"], found.log_bf01_error)
    assert error.max() < 0.2  # the plain average is the noisy one
    assert (np.abs(found.log_bf01 - plain["log_bf01"]) < 4 * error).all()
    assert (np.abs(found.plr(log_zeta=-2.0) - plain["plr"]) < 0.02 + 2 * error).all()
    assert (found.log_glrt01 < plain["log_glrt01"] + 1e-6).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"swerling": 4, "pulses": 3, "covariance": COLOUR, "delay": (0, 4)},
        {"swerling": 2, "rice_factor": 1.0, "pulses": 2, "phase": 1.0},
    ],
)
def test_the_likelihood_is_that_of_the_simulator(settings):
    """A likelihood ratio averages 1 under its denominator."""
    model = Radar(chirp(8), -7.0, **settings)
    study = rocopt.run_study(model, datasets=10_000, detectors=[rocopt.Clairvoyant()])
    under0, under1 = study.scores(rocopt.Clairvoyant())
    for ratios in np.exp(under0), np.exp(-under1):
        assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.1
    assert under0.mean() < -4 * stats.sem(under0)


@pytest.mark.slow
def test_search_and_evidence_match_a_fine_grid_at_any_strength(searching):
    noise = twins.datasets(searching, 16, h=0)[0]
    echoes = twins.datasets(searching, 16, signal={"amplitude": 1.0}, seed=1)[0]
    xs = np.concatenate(
        [noise[:8], echoes[:4], twins.datasets(searching, 16, 1, {"amplitude": 4.0})[0][:4]]
    )
    found = rocopt.detect_many(searching, xs, draws=1000, batch_size=16)
    delays, frequencies = ((np.arange(n) + 0.5) / n for n in (400, 1200))
    gaps = []
    for i, x in enumerate(xs):
        q = (
            np.abs(outputs_on_a_fine_grid(x, chirp(16, 0.8), 8 * delays, 0.6 * frequencies - 0.3))
            ** 2
        )
        log_m = [
            logsumexp(b * b * q * 10 / (1 + 10 * b)) - math.log(q.size * (1 + 10 * b))
            for b in (1, 0.5)
        ]
        gaps.append(found.log_bf01[i] + log_m[0])
        assert found.log_fbf01(0.5)[i] == pytest.approx(log_m[1] - log_m[0], abs=0.1)
        assert q.max() - 1e-6 < -found.log_glrt01[i] < 1.02 * q.max()
    assert np.abs(gaps).max() < 0.08
    assert 0.5 < np.sqrt(np.mean((gaps / found.log_bf01_error) ** 2)) < 2
    assert found.ess.min() > 50


def test_chains_visit_distant_modes_in_proportion(searching):
    n, waveform = np.arange(24), np.pad(chirp(16, 0.8), (0, 8)) / 4
    x = 6.0 * np.roll(waveform, 6) * np.exp(-0.4j * np.pi * n) + 6.05j * np.roll(
        waveform, 2
    ) * np.exp(0.4j * np.pi * n)
    frequencies = np.linspace(-0.3, 0.3, 1200)
    q = np.abs(outputs_on_a_fine_grid(x, chirp(16, 0.8), np.linspace(0, 8, 400), frequencies)) ** 2
    weights = np.exp((q - q.max()) * 10 / 11).sum(0)
    exact = weights[frequencies > 0].sum() / weights.sum()
    found = rocopt.detect_many(searching, np.tile(x, (16, 1)), draws=1000, batch_size=16)
    shares = (found.params["frequency"] > 0).mean(1)
    assert 0.2 < exact < 0.8
    assert abs(shares.mean() - exact) < 4 * stats.sem(shares) < 0.06


def test_a_phase_at_the_cut_is_not_split():
    found = rocopt.detect(Radar(tone(), decibels(10)), -math.sqrt(10) + 0j, draws=8192)
    assert abs(found.mean["phase"]) == pytest.approx(math.pi, abs=0.02)
    assert found.sd["phase"] == pytest.approx(stats.vonmises(20).std(), rel=0.05)
    assert np.mean(found.params["phase"] > 0) == pytest.approx(0.5, abs=0.03)
    assert found.lr_sd**2 + found.bf01**2 == pytest.approx(
        found.bf01 * math.exp(30) * i0e(20), rel=0.1
    )


def test_the_bayes_receiver_has_the_least_risk_with_every_default_detector(searching):
    study = rocopt.run_study(searching, datasets=400, batch_size=16)
    assert study.diagnostics.failed == (0, 0)
    for rival in study.detectors[2:]:
        gap = rocopt.compare_risks(study, BayesRule(), rival)
        assert gap.difference < 3 * gap.error
    assert rocopt.compare_risks(study, BayesRule(), ENERGY).interval[1] < 0
    point = study.operating_point(ENERGY, 0.1)
    assert abs(point.pd - searching.theory(0.1)["energy"]) < 4 * pd_error(point)


def test_the_far_tail_of_a_search_agrees_with_plain_simulation(searching):
    plain = rocopt.run_study(searching, datasets=(5000, 10), detectors=[GLRT()], batch_size=16)
    tilted = rocopt.run_study(
        searching, datasets=(2000, 10), detectors=[GLRT()], min_pfa=1e-6, seed=1, batch_size=16
    )
    rates = [study.rates(GLRT(log_zeta=-9.0)).pfa for study in (plain, tilted)]
    assert rates[0].interval[0] < rates[1].interval[1] < 2 * rates[1].interval[0]
    assert rates[1].interval[0] < rates[0].interval[1]


def test_noise_power_is_that_of_both_parts_together():
    model = Radar(tone(), 10.0, phase=0.3)
    study = rocopt.run_study(model, datasets=20_000, detectors=[ENVELOPE, MATCHED], min_pfa=1e-12)
    point = study.operating_point(ENVELOPE, 1e-3)
    assert point.threshold == pytest.approx(6.908, abs=0.1)
    assert abs(point.pd - 0.81029237426124) < 4 * pd_error(point) < 0.03
    point = study.operating_point(MATCHED, 1e-3)
    assert abs(point.pd - 0.91649935627738) < 4 * pd_error(point) < 0.03
    # Normal draws in float32 end near 5.4 sd.
    assert study.operating_point(MATCHED, 1e-12).threshold == pytest.approx(7.0345, abs=0.05)


@pytest.mark.parametrize(
    ("swerling", "pfa", "snr_db", "pulses", "pd"),
    [
        (0, 1e-8, 13, 1, 0.62871474948722),
        (0, 1e-8, -3.2, 256, 0.84105738139306),
        (1, 1e-4, 16, 1, 0.79796993682131),
        (1, 1e-4, -7.6, 256, 0.25600793413267),
        (2, 1e-4, -4.4, 256, 0.91206234106206),
        (3, 1e-4, 6.8, 1, 0.19306704327747),
        (3, 1e-4, -0.4, 256, 0.88897380427689),
        (4, 1e-4, -7.2, 256, 0.21110213241162),
    ],
)
def test_swerling_theory(swerling, pfa, snr_db, pulses, pd):
    model = Radar(tone(), snr_db, swerling=swerling, pulses=pulses)
    assert model.theory(pfa)["energy"] == pytest.approx(pd, rel=1e-7)


def test_other_closed_forms():
    rician = Radar(WAVE, decibels(8), swerling=1, rice_factor=2.0).theory([0.1, 1e-4])
    np.testing.assert_allclose(rician["envelope"], [0.83963963439239, 0.39436338227135], rtol=1e-7)
    coherent = Radar(tone(), 0.0, phase=0.0).theory(1e-3, [-10, 10])["matched filter"]
    np.testing.assert_allclose(coherent, [0.0041085247163911, 0.91649935627738])
    unknown = Radar(tone(16), 10.0, noise_power=(0.1, 10)).theory(0.01)
    assert unknown == {"envelope": pytest.approx(0.89217701506232)}


def test_many_pulses_at_a_low_pfa():
    model = Radar(tone(), -4.8, pulses=256)
    study = rocopt.run_study(model, datasets=(10_000, 4000), detectors=[ENERGY], min_pfa=1e-8)
    point = study.operating_point(ENERGY, 1e-8)
    assert abs(point.pd - 0.22488450006802) < 4 * pd_error(point) < 0.04


def test_the_glrt_keeps_its_pfa_at_any_noise_power():
    model = Radar(tone(16), 10.0, swerling=1, noise_power=(1e-12, 1e12))
    study = rocopt.run_study(model, {"amplitude": 1.0}, 10_000, detectors=[GLRT(), ENVELOPE])
    glrt, share = study.scores(GLRT())[1], study.scores(ENVELOPE)[1] / 16
    assert np.isclose(glrt, -16 * np.log1p(-share)).mean() > 0.95  # the rest meet the range's ends
    point = study.operating_point(GLRT(), 0.01)
    assert abs(point.pd - 0.89217701506232) < 4 * pd_error(point)
    assert point.threshold == pytest.approx(-16 * math.log1p(-0.26435774554036), rel=0.08)


def test_results_do_not_depend_on_the_units_of_the_data(searching):
    xs = twins.datasets(searching, 16)[0]
    tiny = Radar(
        chirp(16, 0.8), 10.0, swerling=1, frequency=(-0.3, 0.3), delay=(0, 8), noise_power=1e-28
    )
    pairs = (searching, xs), (tiny, 1e-14 * xs)
    first, second = (rocopt.detect_many(m, x, draws=1000, batch_size=16) for m, x in pairs)
    np.testing.assert_allclose(first.log_glrt01, second.log_glrt01, rtol=1e-6)
    np.testing.assert_allclose(first.log_bf01, second.log_bf01, atol=0.08)


def test_a_spoilt_dataset_fails_alone(searching):
    xs = twins.datasets(searching, 16)[0].copy()
    xs[3, 5], xs[4] = np.nan, 0
    with pytest.warns(rocopt.FailedDatasets, match="Dataset 3"):
        found = rocopt.detect_many(searching, xs, draws=1000, batch_size=16)
    assert np.flatnonzero(found.failed).tolist() == [3]
    assert found.log_bf01[4] == pytest.approx(math.log(11), abs=0.05)


def test_what_cannot_be_right_is_refused(searching):
    x = np.ones(24, complex)
    with pytest.raises(ValueError, match="sampler of its own"):
        rocopt.sample(searching, x[None], sampler="nuts")
    with pytest.raises(ValueError, match=r"complex array, I \+ jQ, of shape \(24,\)"):
        rocopt.detect(searching, x.real)
    with pytest.raises(ValueError, match=r"MaxRatio.. is not available"):
        rocopt.glrt(Radar(tone(24), 0.0, noise_power=(1, 2)), x[None], rocopt.MaxRatio())
    with pytest.raises(ValueError, match="needs a point null"):
        rocopt.run_study(
            Radar(tone(4), 0.0, noise_power=(1, 2)), detectors=[BayesFactor(estimator="chain")]
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"waveform": np.zeros(4)}, "not all zero"),
        ({"waveform": "chirp"}, "flat array"),
        ({"snr_db": 200}, "snr_db must be"),
        ({"swerling": 5}, "swerling must be"),
        ({"rice_factor": 1.0}, "goes with swerling=1"),
        ({"frequency": 1e4}, "frequency must be"),
        ({"frequency": (0.2, 0.1)}, "from low to high"),
        ({"frequency": (-0.9, 0.9)}, "alias"),
        ({"delay": (0, 1, 2)}, "one number if it is known"),
        ({"noise_power": 0.0}, "noise_power must be"),
        ({"samples": 3}, "samples must be"),
        ({"covariance": np.ones(4)}, "positive definite"),
        ({"covariance": np.eye(3)}, "4 × 4 matrix"),
        ({"delay": (0, 5000), "frequency": (-0.5, 0.5)}, "Narrow one of the ranges"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Radar(**{"waveform": tone(4), "snr_db": 0.0, **settings})
