"""Small tests with known answers, shared by the tests and by benchmarks/composite_references.py."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from rocopt import Composite, Hypothesis

WAVE = np.array([1, 1j, -1, -1j])
DATA = np.array([0.9 + 0.7j, -0.4 + 1.1j, -1.2 - 0.3j, 0.8 - 0.5j])


def gaussian(mean, prior=None, power=lambda theta: 1.0):
    """The hypothesis that the data are `mean(theta)` plus circular complex noise."""

    def log_likelihood(x, theta):
        residual = x - mean(theta)
        spent = (residual.real**2 + residual.imag**2).sum()
        return -spent / power(theta) - x.size * jnp.log(math.pi * power(theta))

    def simulate(key, theta):
        centre = mean(theta)
        return centre + jnp.sqrt(power(theta)) * jax.random.normal(key, centre.shape, complex)

    return Hypothesis(log_likelihood, prior, simulate)


def two_means(distance=2.0):
    """N(0, 1) against N(distance, 1): both hypotheses are simple."""

    def side(mean):
        return Hypothesis(
            lambda x, _: -((x - mean) ** 2) / 2, simulate=lambda k, _: mean + jax.random.normal(k)
        )

    return Composite(side(0.0), side(distance))


def one_tone_against_two():
    """One complex amplitude of power 4 under H0, and two of power 3 under H1."""
    tones = np.exp(2j * np.pi * np.outer(range(3), range(4)) / 4) / 2

    def side(rows, power):
        prior = dist.Normal(np.zeros((2, len(rows))), math.sqrt(power / 2))
        return gaussian(lambda a: (a[0] + 1j * a[1]) @ rows, prior)

    return Composite(side(tones[:1], 4.0), side(tones[1:], 3.0))


def known_signal_in_unknown_noise(prior):
    """Four samples of mean 0 or 1, whose noise power is shared."""

    def side(level):
        return gaussian(lambda _: jnp.full(4, level), {"power": prior}, lambda t: t["power"])

    return Composite(side(0.0), side(1.0), shared=["power"])


def pd_error(point):
    """The standard error of an operating point's PD, from its 95% interval."""
    return np.ptp(point.pd_interval) / 3.92


def rate_error(rate):
    return np.ptp(rate.interval) / 3.92
