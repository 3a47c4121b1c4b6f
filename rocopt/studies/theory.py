"""Closed forms to set beside a study."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from rocopt.models import GaussianMean, Radar
from rocopt.studies.study import Study


def closed_forms(study: Study, pfa: Any) -> dict[str, np.ndarray]:
    """Exact PDs by name, if the study's data follow a case that has them."""
    design = study.design
    if design is None or design.source is not design.model:
        return {}
    model, (null, truth) = design.model, design.truths
    if null.values or null.random.sites or truth.random.sites:
        return {}
    if isinstance(model, Radar):
        # The detectors that have closed forms under an unknown phase do not depend on it.
        if set(truth.values) <= {"snr_db", *["phase"] * model.receiver.has_phase}:
            return model.theory(pfa, truth.values.get("snr_db"))
    elif isinstance(model, GaussianMean):
        with suppress(ValueError):
            (signal,) = truth.values.values()
            shift = abs(signal) * model.samples**0.5 / model.noise_sd
            return {
                "known mean": ndtr(shift + ndtri(pfa)),
                "two-sided": model.exact_pd(signal, pfa),
            }
    return {}
