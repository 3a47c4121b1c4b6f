"""One of two orthogonal tones in eight samples of complex noise, for composite.toml."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import ncx2

INTERFERER, WANTED = np.exp(2j * np.pi * np.outer([1, 2], np.arange(8)) / 8) / np.sqrt(8)


def interference(theta):
    return theta["gain"] * INTERFERER


def signal(theta):
    return theta["amplitude"] * jnp.exp(1j * theta["phase"]) * WANTED


def log_noise(w):
    return -jnp.sum(w.real**2 + w.imag**2)


def log_interference(x, theta):
    return log_noise(x - interference(theta))


def log_signal(x, theta):
    return log_noise(x - signal(theta))


def draw_interference(key, theta):
    return interference(theta) + jax.random.normal(key, (8,), complex)


def draw_signal(key, theta):
    return signal(theta) + jax.random.normal(key, (8,), complex)


def missed_energy(theta):
    """The cost of a miss."""
    return theta["amplitude"] ** 2


def envelope(x):
    """The detector that ignores the interferer."""
    return jnp.abs(jnp.vdot(WANTED, x))


def theory(pfa):
    """The envelope detector's PD, averaged over the amplitude."""
    amplitudes = 1.0 + 1.5 * (np.arange(200)[:, None] + 0.5) / 200
    return {"envelope": ncx2.sf(-2 * np.log(pfa), 2, 2 * amplitudes**2).mean(0)}
