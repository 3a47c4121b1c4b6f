"""The engine against exact answers, at sizes too large for the tests.

python -m benchmarks.accuracy [quadrature] [linear] [study] [rare]
"""

import argparse

import numpy as np
import numpyro.distributions as dist

import rocopt
from benchmarks.roc_coverage import pool_coverage
from rocopt import FBF, GLRT, PLR, BayesFactor
from rocopt.models import Exoplanet, spot_profiles
from tests.inference.linear_twin import KINDS, linear_case
from tests.models import imaging_twin

CENTRE, SD, SIGNAL = np.log(300), 3.5, 0.3


def default_model():
    return Exoplanet(spot_profiles(), dist.LogNormal(CENTRE, SD))


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def quadrature():
    """200 datasets at each of three signals, against a float64 grid of d × d determinants."""
    model = default_model()
    for signal in 0, SIGNAL, 30 * SIGNAL:
        xs = imaging_twin.simulate(model.profiles, [signal] * 2, 200, np.random.default_rng(0))
        exact = np.array([imaging_twin.quadrature(model.profiles, x, CENTRE, SD) for x in xs]).T
        found = rocopt.detect_many(model, xs, draws=1000, batch_size=256)
        z = (found.plr() - exact[3]) / found.plr_error()
        print(
            f"signal {signal:g}: rms error of log BF {rms(found.log_bf01 - exact[0]):.4f}, of log "
            f"FBF(½) {rms(found.log_fbf01(0.5) - exact[1]):.4f}; worst log GLRT "
            f"{np.abs(found.log_glrt01 - exact[2]).max():.4f}; PLR(1) in standard errors: rms "
            f"{rms(z):.2f}, worst {np.abs(z).max():.2f}",
            flush=True,
        )


def linear():
    """`detect` on Gaussian linear models, over 50 seeds."""
    for size in 1, 4, 20, 50:
        for kind in KINDS:
            model, x, exact = linear_case(size, kind)
            runs = [rocopt.detect(model, x, seed, chains=4, draws=256) for seed in range(50)]
            errors = np.array([found.log_bf01 - exact(0) for found in runs])
            stated = rms([found.log_bf01_error for found in runs])
            print(
                f"{size} parameters, {kind}: error of log BF {rms(errors):.2g} (rms), "
                f"{np.abs(errors).max():.2g} (worst); stated / actual {stated / rms(errors):.2f}; "
                f"{sum(found.failed for found in runs)} failed",
                flush=True,
            )


def study():
    """The default study at 100,000 datasets a side, and small studies resampled from it."""
    model = default_model()
    pool = rocopt.run_study(model, [SIGNAL] * 2, 100_000)
    print(pool)
    first = ({key: rows[:40_000] for key, rows in side.items()} for side in (pool.h0, pool.h1))
    part = rocopt.Study(pool.settings, pool.detectors, *first)
    for detector in pool.detectors:
        pds = [s.operating_point(detector, pfa).pd for s in (part, pool) for pfa in (0.1, 0.01)]
        print("{:12} 40,000: {:.4f} {:.4f}  100,000: {:.4f} {:.4f}".format(detector.name, *pds))
    for detector in PLR(), PLR(zeta0=1.0):
        print(detector.name, "minus BF:", pool.compare(detector, BayesFactor(), 0.01).pd)
    for detector in PLR(), FBF():
        for pfa in 0.1, 0.01:
            print(detector.name, pfa, pool_coverage(*pool.scores(detector), pfa), flush=True)


def rare():
    """Thresholds from 20,000 weighted H0 datasets, tried on a million plain ones."""
    model, detectors = default_model(), [BayesFactor(), PLR(zeta0=1.0), GLRT()]
    settings = {"signal": [SIGNAL] * 2, "detectors": detectors, "draws": 0, "evaluations": 1024}
    weighted = rocopt.run_study(model, datasets=(20_000, 256), min_pfa=1e-9, **settings)
    plain = rocopt.run_study(model, datasets=(1_000_000, 256), seed=1, **settings)
    print(weighted.diagnostics, plain.diagnostics, sep="\n")
    for detector in detectors:
        for pfa in 1e-3, 1e-4:
            tuned = weighted.operating_point(detector, pfa).detector
            print(f"{detector.name} at {pfa:g}: plain PFA {plain.rates(tuned).pfa}")
        print("  ", weighted.operating_point(detector, 1e-9))


if __name__ == "__main__":
    checks = {check.__name__: check for check in (quadrature, linear, study, rare)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=list(checks))
    for chosen in parser.parse_args().checks:
        checks[chosen]()
