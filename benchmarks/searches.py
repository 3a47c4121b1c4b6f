"""The accuracy, cost and honesty of evidences with many narrow modes, against exact ones."""

import warnings
from functools import partial

import numpy as np

import rocopt
from benchmarks.sizes import sized
from benchmarks.timing import timed
from tests.inference.hard_models import gaussian_mixture, mixtures, sinusoid

DATASETS, MIXTURES = sized(2000, 4), sized(250, 4)
HIGHEST_FREQUENCIES, SIZES = sized((0.5, 5.0), (0.5,)), sized(range(1, 9), (2,))


def quietly(job):
    """Run a job without the warning about failed datasets, which the tables count."""
    with warnings.catch_warnings(action="ignore", category=rocopt.FailedDatasets):
        return job()


def warm(job):
    quietly(job)
    return timed(partial(quietly, job))


def error_columns(errors):
    """Of the datasets that did not fail, if there are any."""
    errors = abs(errors[~np.isnan(errors)])
    if not errors.size:
        return {"rms error": None, "Worst error": None}
    return {"rms error": np.sqrt(np.mean(errors**2)), "Worst error": errors.max()}


def sinusoids(highest_frequency):
    case, detector = sinusoid(highest_frequency), rocopt.BayesFactor()
    study, _, cpu = warm(
        partial(rocopt.run_study, case.model, datasets=DATASETS, detectors=detector)
    )
    sides = [rocopt.simulate(case.model, datasets=DATASETS, hypothesis=h) for h in (0, 1)]
    xs, log_bf01 = np.concatenate(sides), -np.concatenate(study.scores(detector))
    found = quietly(partial(rocopt.detect_many, case.model, xs, draws=0))
    close = abs(found.log_glrt01 - case.log_glrt01(xs)) < 0.01
    return {
        "Highest frequency": highest_frequency,
        "Datasets": len(xs),
        **error_columns(log_bf01 - case.log_bf01(xs)),
        "Failed BFs": int(np.isnan(log_bf01).sum()),
        "CPU ms per BF": 1e3 * cpu / len(xs),
        "GLRTs within 0.01": f"{close.mean():.2%}",
        "Failed GLRTs": int(np.isnan(found.log_glrt01).sum()),
    }


def mixed(size):
    case, xs = gaussian_mixture(size), mixtures(size, MIXTURES)
    found, _, cpu = warm(partial(rocopt.detect_many, case.model, xs, draws=0, glrt=False))
    errors = found.log_bf01 - case.log_bf01(xs)
    right = abs(errors) <= np.fmax(0.1, 5 * found.log_bf01_error)
    return {
        "Dimensions": size,
        "Mixtures": MIXTURES,
        "Flagged": int(found.failed.sum()),
        "Wrong and not flagged": int((~right & ~found.failed).sum()),
        **error_columns(errors),
        "CPU ms per BF": 1e3 * cpu / MIXTURES,
    }


def measure():
    for highest_frequency in HIGHEST_FREQUENCIES:
        yield "sinusoids", sinusoids(highest_frequency)
    for size in SIZES:
        yield "mixtures", mixed(size)
