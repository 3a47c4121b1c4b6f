"""Bayes factors of random-effects models against brute-force quadrature, and their CPU time."""

from functools import partial

import numpy as np

import rocopt
from benchmarks.sizes import sized
from benchmarks.timing import timed
from tests.models.random_effects import draw, effects_model, exact_log_bf01

#: A family, its groups, and whether it is centred. Compiling takes most of the time, so each
#: family has one form at each size.
CASES = [
    ("gaussian", 30, True),
    ("gaussian", 300, False),
    ("logistic", 30, False),
    ("logistic", 300, True),
    ("poisson", 30, True),
    ("poisson", 300, False),
]


def row(family, groups, centred):
    ys = np.array([draw(family, groups, seed) for seed in range(sized(32, 4))])
    model = effects_model(family, groups, centred)
    job = partial(rocopt.detect_many, model, ys, draws=0, glrt=False)
    job()
    found, _, seconds = timed(job)
    errors = found.log_bf01 - [exact_log_bf01(family, y) for y in ys]
    return {
        "Data": family.capitalize(),
        "Groups": groups,
        "Form": "centred" if centred else "non-centred",
        "Error of log BF, rms": np.sqrt(np.nanmean(errors**2)),
        "Largest": np.nanmax(np.abs(errors)),
        "Flagged": found.failed.sum(),
        "CPU ms per dataset": 1e3 * seconds / len(ys),
    }


def measure():
    for case in sized(CASES, CASES[:1]):
        yield "effects", row(*case)
