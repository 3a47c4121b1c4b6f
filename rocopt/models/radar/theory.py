"""Closed forms for the PD of the matched filter, the envelope detector and the energy detector.

Each is the PD for a steady target (Marcum, 1960), averaged over its fluctuation (Swerling, 1960).
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from rocopt.models.radar.likelihood import RadarLikelihood

# The average over the fluctuation is by the trapezoid rule, with the target's power written as a
# function of a standard normal score.
_SCORES = np.linspace(-7.5, 7.5, 1501)
_WEIGHTS = stats.norm.pdf(_SCORES) / stats.norm.pdf(_SCORES).sum()


def exact_pd(model: RadarLikelihood, pfa: ArrayLike, snr_db: ArrayLike) -> dict[str, np.ndarray]:
    """The PD of each detector that has a closed form here, by name: see `Radar.theory`."""
    pfa, snr = np.broadcast_arrays(np.asarray(pfa, float), 10 ** (np.asarray(snr_db, float) / 10))
    if not ((pfa > 0) & (pfa < 1)).all() or not np.isfinite(snr).all():
        raise ValueError("pfa must lie strictly between 0 and 1, and snr_db must be finite.")
    receiver, gains = model.receiver, model.bank.gains
    if gains is not None and model.multimodal:
        return {}
    powers, weights = _total_powers(model)
    energy = (snr * (1.0 if gains is None else gains.item()))[..., None] * powers
    pfa, pulses, values = pfa[..., None], model.pulses, receiver.values

    def square_law(terms: int) -> np.ndarray:
        """The PD of a sum of this many squared magnitudes, which is noncentral χ²."""
        return stats.ncx2.sf(stats.chi2.isf(pfa, 2 * terms), 2 * terms, 2 * energy)

    def share_of_energy() -> np.ndarray:
        """The PD of the envelope over the total energy: a CFAR test, which is noncentral F."""
        rest = special.betaincinv(values - pulses, pulses, pfa)
        threshold = (1 - rest) / rest * (values - pulses) / pulses
        return stats.ncf.sf(threshold, 2 * pulses, 2 * (values - pulses), 2 * energy)

    forms: dict[str, Callable[[], np.ndarray]] = {}
    if not model.multimodal and receiver.noise_known:
        if receiver.coherent and not receiver.each_pulse:
            forms["matched filter"] = lambda: special.ndtr(np.sqrt(2 * energy) + special.ndtri(pfa))
        forms["envelope"] = lambda: square_law(pulses)
    elif not model.multimodal and values > pulses:
        forms["envelope"] = share_of_energy
    if receiver.noise_known:
        forms["energy"] = lambda: square_law(values)
    return {name: form() @ weights for name, form in forms.items()}


def _total_powers(model: RadarLikelihood) -> tuple[np.ndarray, np.ndarray]:
    """Quadrature nodes and weights for the sum of the pulses' squared amplitudes."""
    receiver = model.receiver
    if not receiver.fluctuates:
        return np.array([float(model.pulses)]), np.ones(1)
    draws, steady = model.pulses if receiver.each_pulse else 1, float(receiver.amplitude.steady)
    if receiver.amplitude.law == "rician":
        law = stats.ncx2(2 * draws, 2 * draws * steady / (1 - steady))
    else:
        law = stats.gamma(draws * (2 if receiver.amplitude.law == "dominant" else 1))
    tails = special.ndtr(-np.abs(_SCORES))
    powers = np.where(_SCORES < 0, law.ppf(tails), law.isf(tails))
    return powers * model.pulses / law.mean(), _WEIGHTS
