"""Known radar and composite results, each through simulation and the engine."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import i0e, logsumexp

import rocopt
from benchmarks.sizes import sized
from rocopt import GLRT, BayesFactor, Clairvoyant, Composite, Hypothesis, Statistic
from rocopt.models import GaussianMean, Radar, tone
from tests.composite.cases import DATA, WAVE, gaussian, pd_error, rate_error

ENVELOPE, ENERGY, MATCHED = map(Statistic, ("envelope", "energy", "matched filter"))


def distance(label, found, exact, error):
    """A result's label, and its distance from the exact value in standard errors."""
    return label, (found - exact) / error


def pd_distance(label, study, detector, pfa, exact):
    point = study.operating_point(detector, pfa)
    return distance(f"{label}, {detector.name}, PFA {pfa:g}", point.pd, exact, pd_error(point))


def decibels(ratio):
    return 10 * math.log10(ratio)


def one_sample():
    real = {
        Clairvoyant(): [0.00276855, 0.0057375, 0.01829847, 0.09476801, 0.52871709],
        Statistic(lambda x: x[0] ** 2, "square"): [
            0.00162332,
            0.00324256,
            0.01100431,
            0.06523568,
            0.44897593,
        ],
    }
    circular = {
        MATCHED: [0.00410852, 0.01086766, 0.04686726, 0.28252208, 0.91649936],
        ENVELOPE: [0.00177786, 0.00410404, 0.01846703, 0.14995286, 0.81029237],
    }
    levels, settings = [-10, -5, 0, 5, 10], {"datasets": 50_000, "min_pfa": 1e-3}
    for label, model, signals, exact in (
        ("real", GaussianMean(), [10 ** (db / 20) for db in levels], real),
        ("complex", Radar(tone(), 0.0, phase=0.0), [{"snr_db": db} for db in levels], circular),
    ):
        found = rocopt.sweep(model, signals, 1e-3, detectors=list(exact), **settings)
        for detector, pds in exact.items():
            for db, study, pd in zip(levels, found.studies, pds, strict=True):
                yield pd_distance(f"{label}, {db} dB", study, detector, 1e-3, pd)


def required_snr():
    for pd, pfa, pulses, exact in (
        (0.9, 1e-6, 1, 13.183490),
        (0.5, 1e-6, 1, 11.242553),
        (0.5, 1e-3, 1, 8.062604),
        (0.5, 1e-6, 10, 3.651454),
        (0.5, 1e-6, 100, -2.569610),
    ):
        signals = [{"snr_db": round(exact * 2) / 2 + step} for step in (-1, -0.5, 0, 0.5, 1)]
        model = Radar(tone(), 0.0, pulses=pulses)
        found = rocopt.sweep(
            model, signals, pfa, detectors=[ENVELOPE], min_pfa=pfa, datasets=10_000
        )
        need = found.required_signal(ENVELOPE, pd)
        label = f"dB for PD {pd} at PFA {pfa:g}, {pulses} pulses"
        yield distance(label, need.value, exact, np.ptp(need.interval) / 3.92)


def swerling():
    for case, pfa, pulses, rows in (
        (0, 1e-8, 1, {13: 0.62871475, 11: 0.16829254}),
        (0, 1e-8, 256, {-3.2: 0.84105738, -4.8: 0.22488450}),
        (1, 1e-4, 1, {16: 0.79796994, 6.8: 0.20356920}),
        (1, 1e-4, 256, {3.6: 0.89585758, -7.6: 0.25600793}),
        (2, 1e-4, 256, {-4.4: 0.91206234, -7.2: 0.21249077}),
        (3, 1e-4, 1, {15.2: 0.88455987, 6.8: 0.19306704}),
        (3, 1e-4, 256, {-0.4: 0.88897380, -8.4: 0.17748761}),
        (4, 1e-4, 256, {-4.8: 0.84126410, -7.2: 0.21110213}),
    ):
        model, signals = (
            Radar(tone(), 0.0, swerling=case, pulses=pulses),
            [{"snr_db": db} for db in rows],
        )
        found = rocopt.sweep(
            model, signals, pfa, detectors=[ENERGY], min_pfa=pfa, datasets=10_000, seed=case
        )
        for study, (db, pd) in zip(found.studies, rows.items(), strict=True):
            yield pd_distance(f"Swerling {case}, {pulses} pulses, {db} dB", study, ENERGY, pfa, pd)


def amplitudes():
    """The Bayes receiver and the GLRT of `Radar`."""
    for label, snr, settings, pds in (
        ("uniform phase", 4 / 1.5, {}, {0.01: 0.29719864}),
        ("Rayleigh", 8, {"swerling": 1}, {0.1: 0.77426368, 0.01: 0.59948425, 1e-4: 0.35938137}),
        (
            "Rician",
            8,
            {"swerling": 1, "rice_factor": 2},
            {0.1: 0.83963963, 0.01: 0.67367477, 1e-4: 0.39436338},
        ),
    ):
        model = Radar(WAVE, decibels(snr), noise_power=1.5, **settings)
        study = rocopt.run_study(
            model, datasets=10_000, detectors=[BayesFactor(), GLRT()], min_pfa=1e-4
        )
        for pfa, pd in pds.items():
            for detector in study.detectors:
                yield pd_distance(label, study, detector, pfa, pd)
    study = rocopt.run_study(Radar(WAVE, decibels(8), swerling=1), detectors=[GLRT()])
    curve = rocopt.roc_curve(*study.scores(GLRT()))
    yield distance("Rayleigh, AUC", curve.auc, 0.9, curve.auc_error)


def written_out():
    """The same likelihoods as a user would write them, without the radar model's closed forms."""
    noise, spread = gaussian(lambda _: 0 * WAVE, None, lambda _: 1.5), np.ones(2) / math.sqrt(2)
    for label, prior, bf10, glrt10 in (
        ("uniform phase", {"phase": rocopt.Phase()}, 3.6855579, 21.603706),
        ("Rayleigh", {"part": dist.Normal(0, 3**0.5 * spread)}, 1.7297218, 21.940480),
        ("Rician", {"phase": rocopt.Phase(), "part": dist.Normal(0, spread)}, 1.5982059, 21.940480),
    ):

        def echo(theta, steady={"uniform phase": 1, "Rayleigh": 0, "Rician": 2**0.5}[label]):
            real, imaginary = theta.get("part", (0, 0))
            return (steady * jnp.exp(1j * theta.get("phase", 0)) + real + 1j * imaginary) * WAVE

        found = rocopt.detect(
            Composite(noise, gaussian(echo, prior, lambda _: 1.5)), DATA, draws=4096
        )
        yield distance(f"{label}, log BF10", -found.log_bf01, math.log(bf10), found.log_bf01_error)
        yield distance(f"{label}, log GLRT10 (to 1e-4)", -found.log_glrt01, math.log(glrt10), 1e-4)


def known_phase_density():
    """The Bayes receiver for a von Mises phase, under that prior and at the worst phase."""
    noise = gaussian(lambda _: jnp.zeros(1))
    signal = gaussian(lambda phase: 2 * jnp.exp(1j * phase)[None], dist.VonMises(0.0, 1.0))
    for kappa, matched, worst in (
        (1, 0.51541472, 0.32046002),
        (3, 0.59227972, 0.04741266),
        (10, 0.65222249, 2.1584e-07),
    ):
        model = Composite(
            noise, Hypothesis(signal.log_likelihood, dist.VonMises(0.0, kappa), signal.simulate)
        )
        for label, truth, pd in ("its prior", None, matched), ("π", math.pi, worst):
            study = rocopt.run_study(model, truth, 8000, detectors=[BayesFactor()], evaluations=256)
            yield pd_distance(f"κ = {kappa}, phase from {label}", study, BayesFactor(), 0.01, pd)


def frequency_bank():
    """A tone in one of N bins. The likelihood sums over the bin, and the GLRT takes the largest."""
    for bins, pfa, pd in (
        (1, 0.00033546263, 0.94225142),
        (8, 0.00268055, 0.82835211),
        (64, 0.02124430, 0.66000729),
        (1024, 0.29076713, 0.41819658),
    ):

        def noise(key, _, bins=bins):
            return jax.random.normal(key, (bins,), complex)

        def one_tone(key, _, bins=bins):
            keys, ramp = jax.random.split(key, 3), jnp.arange(bins) / bins
            turns = jax.random.randint(keys[0], (), 0, bins) * ramp + jax.random.uniform(keys[1])
            return math.sqrt(10 / bins) * jnp.exp(2j * jnp.pi * turns) + noise(keys[2], _)

        def powers(x):
            return abs(jnp.fft.fft(x, norm="ortho")) ** 2

        def log_ratio(x, _):
            fit = 2 * jnp.sqrt(10 * powers(x))
            return logsumexp(fit + jnp.log(i0e(fit))) - 10 - math.log(len(x))

        model = Composite(
            Hypothesis(lambda x, _: 0.0, None, noise), Hypothesis(log_ratio, None, one_tone)
        )
        largest = Statistic(lambda x: powers(x).max(), "largest bin", threshold=8.0)
        study = rocopt.run_study(model, datasets=20_000, detectors=[largest])
        yield pd_distance(f"{bins} bins", study, largest, 0.01, pd)
        rate = study.rates(largest).pfa
        yield distance(f"{bins} bins, PFA at 8", rate.value, pfa, rate_error(rate))


def means():
    """The two-sided GLRT, which stays below the power envelope."""
    for mean, pd in (-0.5, 0.51600527), (0.25, 0.17007505):
        study = rocopt.run_study(
            GaussianMean(16), mean, 10_000, detectors=[GLRT()], evaluations=256
        )
        yield pd_distance(f"mean {mean}", study, GLRT(), 0.05, pd)


def t_tests():
    """A mean in noise of unknown variance, as two hypotheses that share it."""
    variance = dist.ImproperUniform(dist.constraints.real, (), ())

    def side(mean, prior):
        def log_likelihood(x, theta):
            sd = jnp.exp(theta["log_variance"] / 2)
            return jax.scipy.stats.norm.logpdf(x, mean(theta, sd), sd).sum()

        return Hypothesis(log_likelihood, {"log_variance": variance, **prior})

    def against(null, mean, prior):
        return Composite(side(lambda *_: null, {}), side(mean, prior), shared=["log_variance"])

    sleep = np.array([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])
    for label, prior, bf10 in (
        ("two", dist.Cauchy(0, 0.5**0.5), 17.258880),
        ("one", dist.HalfCauchy(0.5**0.5), 34.416936),
    ):
        found = rocopt.detect(
            against(0.0, lambda t, sd: t["delta"] * sd, {"delta": prior}), sleep, draws=4096
        )
        yield distance(
            f"JZS, {label}-sided, log BF10", -found.log_bf01, math.log(bf10), found.log_bf01_error
        )
    flat = against(0.0, lambda theta, _: theta["mean"], {"mean": variance})
    found = rocopt.detect(flat, sleep)
    yield distance("flat prior, PLR(1)", found.plr(), 0.99716711, found.plr_error())
    pattern = np.resize([1.0, -1.0], 28)
    found = rocopt.detect(flat, 123 / 28 - 5 + pattern * math.sqrt(615 / 28 - (123 / 28) ** 2))
    yield distance(
        "flat prior, log FBF(1/14)",
        found.log_fbf01(1 / 14),
        math.log(1.19901186),
        found.log_fbf01_error(1 / 14),
    )


GROUPS = {
    "One sample, real and complex": one_sample,
    "The SNR needed for a PD": required_snr,
    "Swerling 0 to 4, with 1 and 256 pulses": swerling,
    "Steady, Rayleigh and Rician amplitudes": amplitudes,
    "The same, with likelihoods written out": written_out,
    "A von Mises phase": known_phase_density,
    "A bank of frequencies": frequency_bank,
    "The two-sided GLRT of a mean": means,
    "t tests": t_tests,
}


def summary(name, results):
    label, worst = max(results, key=lambda result: abs(result[1]))
    rms = np.sqrt(np.mean([size**2 for _, size in results]))
    row = {"Group": name, "Results": len(results), "Distance, rms": rms}
    return "references", row | {"Largest distance": abs(worst), "Which is that of": label}


def measure():
    everything = []
    for name, group in GROUPS.items():
        results = list(itertools.islice(group(), sized(None, 1)))
        everything += results
        yield summary(name, results)
    yield summary("All", everything)
