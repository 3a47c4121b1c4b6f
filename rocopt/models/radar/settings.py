"""Waveforms, and the checks on a radar model's arguments."""

from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from rocopt.base.arguments import real_number, whole_number

MAX_SAMPLES = 2**20
MAX_COLOURED_SAMPLES = 2048
_WORST_CONDITION = 1e10


def tone(samples: int = 1) -> np.ndarray:
    """A pulse of constant amplitude at baseband. `Radar`'s `frequency` shifts it.

    Args:
        samples: The length of the pulse.

    Returns:
        The complex samples, to pass as `Radar`'s `waveform`.
    """
    return np.ones(whole_number("samples", samples, 1, MAX_SAMPLES), complex)


def chirp(samples: int, bandwidth: float = 0.5) -> np.ndarray:
    """A linear FM pulse, whose frequency sweeps from −bandwidth/2 to +bandwidth/2.

    Args:
        samples: The length of the pulse.
        bandwidth: The width of the sweep in cycles per sample, from −1 to 1. A negative one sweeps
            downwards.

    Returns:
        The complex samples, to pass as `Radar`'s `waveform`.
    """
    samples = whole_number("samples", samples, 1, MAX_SAMPLES)
    rate = real_number("bandwidth", bandwidth, -1.0, 1.0) / samples
    return np.exp(1j * np.pi * rate * (np.arange(samples) - (samples - 1) / 2) ** 2)


def unit_waveform(waveform: ArrayLike) -> np.ndarray:
    """The user's samples, scaled to unit energy."""
    array = np.asarray(waveform)
    if array.ndim != 1 or not 1 <= array.size <= MAX_SAMPLES or array.dtype.kind not in "fiuc":
        raise ValueError(
            f"waveform must be a flat array of 1 to {MAX_SAMPLES:,} numbers, such as "
            f"rocopt.models.chirp(64); got {array.dtype}{list(array.shape)}."
        )
    array = array.astype(complex)
    if not np.isfinite(array).all() or not array.any():
        raise ValueError("waveform must be finite, and not all zero.")
    return array / scipy.linalg.norm(array)


def span(name: str, value: Any, lowest: float, highest: float) -> tuple[float, float]:
    """Check a known value or a (low, high) range, and return its ends. A value is both ends."""
    if not isinstance(value, list | tuple) and not np.ndim(value):
        return (real_number(name, value, lowest, highest),) * 2
    if len(value) != 2:
        raise ValueError(
            f"{name} must be one number if it is known, or the range (low, high); got {value!r}."
        )
    low, high = (real_number(name, end, lowest, highest) for end in value)
    if not low < high:
        raise ValueError(f"{name}'s range must run from low to high, got {value!r}.")
    return low, high


def noise_factors(covariance: ArrayLike, samples: int) -> tuple[np.ndarray, np.ndarray]:
    """The Cholesky factor and the inverse of the covariance, scaled to a mean variance of 1."""
    if samples > MAX_COLOURED_SAMPLES:
        raise ValueError(
            f"Coloured noise is limited to {MAX_COLOURED_SAMPLES:,} samples, got {samples:,}."
        )
    matrix = np.asarray(covariance)
    if matrix.dtype.kind not in "fiuc" or matrix.shape not in ((samples,), (samples, samples)):
        raise ValueError(
            f"covariance must be a {samples} × {samples} matrix, or the autocovariance at lags 0 "
            f"to {samples - 1}; got {matrix.dtype}{list(matrix.shape)}."
        )
    matrix = (scipy.linalg.toeplitz(matrix) if matrix.ndim == 1 else matrix).astype(complex)
    finite = np.isfinite(matrix).all()
    if finite and np.abs(matrix - matrix.conj().T).max() <= 1e-6 * np.abs(matrix).max():
        eigenvalues = scipy.linalg.eigvalsh(matrix)
        if eigenvalues[0] * _WORST_CONDITION > eigenvalues[-1] > 0:
            root = scipy.linalg.cholesky(matrix / eigenvalues.mean(), lower=True)
            return root, scipy.linalg.cho_solve((root, True), np.eye(samples))
    raise ValueError(
        "covariance must be finite, Hermitian and positive definite, with a condition number "
        f"under {_WORST_CONDITION:.0e}. Add the receiver's own white noise to its diagonal."
    )
