"""Studies of binormal scores, whose PD has a closed form."""

import numpy as np
from scipy.special import logit, ndtr, ndtri

import rocopt
from rocopt.detectors.bayesian import LEVELS, POWERS

SEPARATIONS = {
    rocopt.Clairvoyant(): 2.5,
    rocopt.BayesFactor(): 2.0,
    rocopt.GLRT(): 2.0,
    rocopt.GLRT2(): 0.5,
    rocopt.PLR(): 1.5 - 0.3 * np.abs(logit(LEVELS) - logit(0.9)),
    rocopt.FBF(): 1.5 - np.abs(np.array(POWERS) - 0.5),
}


def exact_pd(separation, pfa):
    return ndtr(separation + ndtri(pfa))


def study(count=4000, separations=SEPARATIONS, strength=1.0, failed=0):
    """Every detector sees the same noise, so equal separations give equal decisions."""
    rng, sides = np.random.default_rng(0), []
    for h in (0, 1):
        noise = rng.normal(size=(count, 1))
        status = np.where(np.arange(count) < failed * h, rocopt.Status.NAN_SCORE, 0)
        shifts = enumerate(separations.values())
        scores = {f"scores_{i}": noise + h * strength * shift for i, shift in shifts}
        statuses = np.repeat(status[:, None], len(separations), 1)
        attempts = np.ones(count, int)
        sides.append(scores | {"status": status, "statuses": statuses, "attempts": attempts})
    settings = {"model": "binormal", "signal": strength, "seed": 0, "draws": 0, "min_pfa": None}
    return rocopt.Study(settings, tuple(separations), *sides)


def sweep(values=(0.5, 1.0, 1.5, 2.0), name="strength"):
    separations = {rocopt.BayesFactor(): 2.0, rocopt.GLRT2(): 0.5}
    studies = tuple(study(4000, separations, value) for value in values)
    return rocopt.Sweep(name, np.array(values), studies, 0.1)


def named(name):
    """A study of one statistic with this name."""
    return study(200, {rocopt.Statistic(np.sum, name=name): 1.0})
