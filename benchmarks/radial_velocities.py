"""Evidences for planets in the series of the EPRV3 challenge, against the published ones."""

import os
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy import integrate, stats

import rocopt
from benchmarks.catalogue import SERIES_VARIABLE
from benchmarks.sizes import sized
from benchmarks.timing import timed
from examples.radial_velocity import ANY_PERIOD, MOST_JITTER, MOST_OFFSET, model

#: log10 of the evidence by series, from Nelson et al., arXiv:1806.04683. With planets it is the
#: median, the least and the greatest of three of the challenge's methods.
NO_PLANET = {1: -211.98, 2: -197.11, 3: -169.65}
PUBLISHED = {
    (1, "broad"): {
        1: (-193.68, -193.74, -193.58),
        2: (-167.82, -167.89, -167.67),
        3: (-163.36, -163.38, -163.28),
    },
    (2, "narrow"): {
        1: (-169.71, -169.97, -169.60),
        2: (-166.17, -166.41, -165.79),
        3: (-156.18, -156.18, -156.18),
    },
}


def read(series):
    """Times, velocities, errors, and each planet's narrow range of periods."""
    folder = Path(os.environ[SERIES_VARIABLE])
    ranges = np.loadtxt(folder / f"prior_bounds_{series:04}.txt", delimiter=",", usecols=(2, 3))
    return *np.loadtxt(folder / f"rvs_{series:04}.txt").T, ranges


def activity(times):
    """The challenge's quasi-periodic covariance, for a star that turns in 20 days."""
    lags = times - times[:, None]
    return 3 * np.exp(-((np.sin(np.pi * lags / 20) / 0.5) ** 2 + (lags / 50) ** 2) / 2)


def log_evidence_of_no_planet(times, velocities, errors):
    """The offset in closed form, and the jitter by quadrature."""
    variances, axes = np.linalg.eigh(activity(times) + np.diag(errors**2))
    x, ones = velocities @ axes, axes.sum(0)
    grid = np.linspace(0, np.log1p(MOST_JITTER), 2001)
    totals = variances + np.expm1(grid[:, None]) ** 2
    precision = (ones**2 / totals).sum(1)
    offset = (ones * x / totals).sum(1) / precision
    each = stats.norm.logpdf(x, offset[:, None] * ones, np.sqrt(totals)).sum(1)
    each += np.log(np.sqrt(2 * np.pi / precision) / (2 * MOST_OFFSET))
    return each.max() + np.log(integrate.simpson(np.exp(each - each.max()), x=grid) / grid[-1])


def searched(series, planets, prior):
    times, velocities, errors, ranges = read(series)
    periods = ANY_PERIOD if prior == "broad" else ranges[:planets]
    search = model(times, errors, activity(times), planets, periods)
    with warnings.catch_warnings(action="ignore", category=rocopt.FailedDatasets):
        found, wall, cpu = timed(partial(rocopt.detect, search, velocities))
    log_evidence = log_evidence_of_no_planet(times, velocities, errors) - found.log_bf01
    median, least, greatest = PUBLISHED[planets, prior][series]
    spread = f" ({least:.2f} to {greatest:.2f})" if least < greatest else ""
    return {
        "Series": series,
        "Planets": planets,
        "Prior": prior,
        "Published": f"{median:.2f}{spread}",
        "rocopt": f"{log_evidence / np.log(10):.2f}",
        "Its stated error": found.log_bf01_error / np.log(10),
        "Status": rocopt.Status(found.status).name,
        "Seconds": wall,
        "CPU seconds": cpu,
    }


def measure():
    for series, published in NO_PLANET.items():
        ours = log_evidence_of_no_planet(*read(series)[:3]) / np.log(10)
        yield "none", {"Series": series, "Published": f"{published}", "Quadrature": f"{ours:.2f}"}
    for planets, prior in sized(PUBLISHED, [(1, "broad")]):
        for series in sized(NO_PLANET, [3]):
            yield "planets", searched(series, planets, prior)
