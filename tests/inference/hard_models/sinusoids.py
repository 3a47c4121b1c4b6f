"""Sinusoids of unknown frequency, whose posteriors have tens to thousands of narrow modes.

A Rayleigh amplitude with a uniform phase makes the coefficients of the cosine and the sine
independent normals. They integrate in closed form, which leaves a sum over the frequency.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy.special import logsumexp

import rocopt
from tests.inference.hard_models.cases import Case, each, even_nodes, from_powers, gauss_nodes

TIMES = np.sort(np.random.default_rng(1).uniform(-500, 500, 50))
AMPLITUDE_SCALE = 0.7
#: The spacing of the frequencies. It is under the sd of a peak at an amplitude of 4 noise sds.
STEP = 2.5e-5
_BLOCK = 250


def _wave(theta):
    return theta["amplitude"] * jnp.cos(2 * np.pi * theta["frequency"] * TIMES + theta["phase"])


def _wave_prior(highest_frequency):
    return {
        "amplitude": dist.Weibull(AMPLITUDE_SCALE * np.sqrt(2), 2.0),  # a Rayleigh distribution
        "frequency": dist.Uniform(0.0, highest_frequency),
        "phase": dist.Uniform(-np.pi, np.pi),
    }


def _example(highest_frequency):
    noise = np.random.default_rng(2).normal(size=len(TIMES))
    return 1.2 * np.cos(2 * np.pi * 0.62 * highest_frequency * TIMES + 1.0) + noise


def _templates(frequencies):
    angles = 2 * np.pi * frequencies[..., None] * TIMES
    return np.cos(angles), np.sin(angles)


def _whitened(frequencies, ridge):
    """Templates W with WᵀW = T (TᵀT + ridge)⁻¹ Tᵀ for T = (cos, sin), and that log determinant."""
    cos, sin = _templates(frequencies)
    first = (cos * cos).sum(-1, keepdims=True) + ridge
    slope = (cos * sin).sum(-1, keepdims=True) / first
    rest = sin - slope * cos
    second = (rest * rest).sum(-1, keepdims=True) + ridge * (1 + slope**2)
    return cos / np.sqrt(first), rest / np.sqrt(second), np.log(first * second)[..., 0]


def _blocks(count):
    return (slice(first, first + _BLOCK) for first in range(0, count, _BLOCK))


def _log_ratio(xs, b, highest_frequency):
    frequencies, weights = even_nodes(0.0, highest_frequency, STEP)
    ridge, total = 1 / (b * AMPLITUDE_SCALE**2), np.full(len(xs), -np.inf)
    for block in _blocks(len(frequencies)):
        first, second, log_determinant = _whitened(frequencies[block], ridge)
        gains = b / 2 * ((xs @ first.T) ** 2 + (xs @ second.T) ** 2)
        masses = weights[block] / highest_frequency * ridge * np.exp(-log_determinant / 2)
        top = gains.max(1)
        total = np.logaddexp(total, top + np.log(np.exp(gains - top[:, None]) @ masses))
    return -total


def _log_glrt01(xs, highest_frequency):
    """The best frequency in each block of the grid; then the best four, on finer grids."""
    lowest = 1e-9  # at 0 the sine vanishes
    frequencies, _ = even_nodes(lowest, highest_frequency, STEP)
    heights, places = [], []
    for block in _blocks(len(frequencies)):
        first, second, _ = _whitened(frequencies[block], 0.0)
        gains = (xs @ first.T) ** 2 + (xs @ second.T) ** 2
        heights.append(gains.max(1))
        places.append(frequencies[block][gains.argmax(1)])
    best = np.take_along_axis(np.transpose(places), np.argsort(heights, 0).T[:, -4:], 1)

    def refined(x, peaks):
        for reach in STEP, STEP / 4, STEP / 16:
            trials = np.clip(
                peaks + reach * np.linspace(-1, 1, 9)[:, None], lowest, frequencies[-1]
            )
            first, second, _ = _whitened(trials, 0.0)
            gains = ((first @ x) ** 2 + (second @ x) ** 2) / 2
            peaks = np.take_along_axis(trials, gains.argmax(0)[None], 0)
        return -gains.max()

    return np.array([refined(x, peaks) for x, peaks in zip(xs, best, strict=True)])


def sinusoid(highest_frequency=0.5):
    """A sinusoid in unit noise at 50 irregular times. It has 1,000 modes per unit of frequency."""
    model = rocopt.Model(
        lambda x, theta: dist.Normal(_wave(theta), 1.0).log_prob(x).sum(),
        _wave_prior(highest_frequency),
        null={"amplitude": 0.0},
        simulate=lambda key, theta: _wave(theta) + jax.random.normal(key, TIMES.shape),
    )
    return Case(
        model,
        _example(highest_frequency),
        **from_powers(lambda xs, b: _log_ratio(np.asarray(xs, float), b, highest_frequency)),
        log_glrt01=lambda xs: _log_glrt01(np.asarray(xs, float), highest_frequency),
    )


def regular_sinusoid():
    """A sine of known phase in 64 regular samples, with a normal amplitude and a frequency."""
    times = np.arange(64.0)

    def mean(theta):
        return theta["amplitude"] * jnp.sin(2 * np.pi * theta["frequency"] * times)

    model = rocopt.Model(
        lambda x, theta: dist.Normal(mean(theta), 1.0).log_prob(x).sum(),
        {"amplitude": dist.Normal(0.0, 1.0), "frequency": dist.Uniform(0.0, 0.5)},
        null={"amplitude": 0.0},
        simulate=lambda key, theta: mean(theta) + jax.random.normal(key, times.shape),
    )
    frequencies, weights = even_nodes(1e-9, 0.5 - 1e-9, 2e-5)
    sines = np.sin(2 * np.pi * frequencies[:, None] * times)
    energy = (sines**2).sum(1)

    def log_ratio(x, b):
        gains = (b * sines @ x) ** 2 / (1 + b * energy) / 2 - np.log1p(b * energy) / 2
        return -logsumexp(gains, b=weights / 0.5)

    return Case(
        model,
        0.8 * np.sin(2 * np.pi * 0.2 * times) + np.random.default_rng(3).normal(size=64),
        **from_powers(lambda xs, b: each(lambda x: log_ratio(x, b))(xs)),
        log_glrt01=each(lambda x: -((sines @ x) ** 2 / energy).max() / 2),
    )


def offset_sinusoid(highest_frequency=0.5):
    """`sinusoid`, with an offset of prior sd 1,000 and a noise sd between 0.5 and 5."""
    offset_sd, least, most, count = 1000.0, 0.5, 5.0, len(TIMES)

    def data(theta):
        return dist.Normal(theta["offset"] + _wave(theta), theta["noise"])

    nuisances = {"offset": dist.Normal(0.0, offset_sd), "noise": dist.LogUniform(least, most)}
    model = rocopt.Model(
        lambda x, theta: data(theta).log_prob(x).sum(),
        _wave_prior(highest_frequency) | nuisances,
        null={"amplitude": 0.0},
        simulate=lambda key, theta: data(theta).sample(key),
    )

    def log_bf01(xs):
        frequencies, weights = even_nodes(0.0, highest_frequency, STEP / 2)
        cos, sin = _templates(frequencies)
        log_sds, masses = gauss_nodes(np.log(least), np.log(most), 48)

        def parts(a, b):
            """The product of two series about their means, and the product of the means."""
            mean_a, mean_b = a.mean(-1), b.mean(-1)
            return ((a - mean_a[..., None]) * (b - mean_b[..., None])).sum(-1), mean_a * mean_b

        fixed = parts(cos, cos), parts(sin, sin), parts(cos, sin)

        def one(x):
            products, log_z0, log_z1 = (*fixed, parts(cos, x), parts(sin, x), parts(x, x)), [], []
            for variance in np.exp(2 * log_sds):
                # With the offset integrated out, a series' mean has this variance.
                of_mean = offset_sd**2 + variance / count
                cc, ss, cs, cx, sx, xx = (p / variance + q / of_mean for p, q in products)
                cc, ss = cc + AMPLITUDE_SCALE**-2, ss + AMPLITUDE_SCALE**-2
                determinant = cc * ss - cs**2
                gains = (ss * cx**2 - 2 * cs * cx * sx + cc * sx**2) / determinant / 2
                shares = weights / highest_frequency / np.sqrt(determinant) / AMPLITUDE_SCALE**2
                log_z0.append(-(xx + (count - 1) * np.log(variance) + np.log(of_mean)) / 2)
                log_z1.append(log_z0[-1] + logsumexp(gains, b=shares))
            return logsumexp(log_z0, b=masses) - logsumexp(log_z1, b=masses)

        return each(one)(xs)

    return Case(model, 1.3 * _example(highest_frequency) + 420.0, log_bf01)
