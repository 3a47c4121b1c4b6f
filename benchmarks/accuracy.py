"""The engine against exact answers, at sizes too large for the tests."""

import itertools

import numpy as np

import rocopt
from benchmarks.roc_coverage import pool_columns, pool_coverage
from benchmarks.sizes import sized
from rocopt import FBF, GLRT, PLR, BayesFactor
from rocopt.models.exoplanet.default import DEFAULT_SIGNAL, default_model
from tests.inference.linear_twin import KINDS, linear_case
from tests.models import imaging_twin

PFAS = 0.1, 0.01


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def quadrature():
    """The default model, against a float64 grid of d × d determinants."""
    model, count = default_model(), sized(200, 4)
    prior = model.prior.base_dist
    for signal in 0, DEFAULT_SIGNAL, 30 * DEFAULT_SIGNAL:
        xs = imaging_twin.simulate(model.profiles, [signal] * 2, count, np.random.default_rng(0))
        exact = [imaging_twin.quadrature(model.profiles, x, prior.loc, prior.scale) for x in xs]
        log_bf, log_fbf, log_glrt, plr = np.transpose(exact)
        found = rocopt.detect_many(model, xs, draws=1000, batch_size=256)
        row = {"Signal": f"{signal:g}", "Datasets": count}
        row["log BF, rms"] = rms(found.log_bf01 - log_bf)
        row["log FBF(½), rms"] = rms(found.log_fbf01(0.5) - log_fbf)
        row["log GLRT, worst"] = np.abs(found.log_glrt01 - log_glrt).max()
        row["PLR(1) in stated errors, rms"] = f"{rms((found.plr() - plr) / found.plr_error()):.2f}"
        yield "quadrature", row


def linear():
    """`detect` on Gaussian linear models."""
    seeds = range(sized(20, 2))
    for size in sized((1, 4, 20, 50), (1,)):
        errors, stated, failed = [], [], 0
        for kind, seed in itertools.product(KINDS, seeds):
            model, x, exact = linear_case(size, kind)
            found = rocopt.detect(model, x, seed, chains=4, draws=256)
            errors.append(found.log_bf01 - exact(0))
            stated.append(found.log_bf01_error)
            failed += int(found.failed)
        row = {"Parameters": size, "Runs": len(errors), "Failed": failed}
        row |= {"Error of log BF, rms": rms(errors), "Worst": np.abs(errors).max()}
        yield "linear", row | {"Stated error ÷ actual, rms": rms(stated) / rms(errors)}


def pd_cell(point):
    return "{:.3f} ({:.3f} to {:.3f})".format(point.pd, *point.pd_interval)


def study():
    """A large default study, and small studies resampled from it."""
    pool, repeats = rocopt.default_study(sized(100_000, 1000)), sized(400, 4)
    health = pool.diagnostics
    row = {"Datasets": pool.datasets[0], "Rerun": sum(health.rerun), "Failed": sum(health.failed)}
    row["Stated error of log BF, rms"] = health.rms_evidence_error
    yield "health", row | {"Largest": health.max_evidence_error}
    for detector in pool.detectors:
        pds = {f"PD at PFA {pfa}": pd_cell(pool.operating_point(detector, pfa)) for pfa in PFAS}
        yield "detectors", {"Detector": detector.name} | pds
    for detector in PLR(), PLR(zeta0=1.0):
        row = {"Detector": detector.name}
        for pfa in PFAS:
            gap = pool.compare(detector, BayesFactor(), pfa).pd
            cell = "{:+.3f} ({:+.3f} to {:+.3f})".format(gap.difference, *gap.interval)
            row[f"Its PD minus the BF's, at PFA {pfa}"] = cell
        yield "differences", row
    for detector, pfa in itertools.product((PLR(), FBF()), PFAS):
        row = {"Detector": detector.name, "Target PFA": f"{pfa:g}", "Repeats": repeats}
        figures = pool_coverage(*pool.scores(detector), pfa, repeats=repeats)
        yield "resampled", row | pool_columns(figures)


def rare():
    """Thresholds from weighted H0 datasets, tried on many plain ones."""
    detectors, count = [BayesFactor(), PLR(zeta0=1.0), GLRT()], sized(500_000, 2000)
    settings = {"detectors": detectors, "draws": 0, "evaluations": 1024}
    weighted = rocopt.default_study((sized(20_000, 2000), 256), min_pfa=1e-9, **settings)
    plain = rocopt.default_study((count, 256), seed=1, **settings)
    for detector, pfa in itertools.product(detectors, (1e-3, 1e-4)):
        rate = plain.rates(weighted.operating_point(detector, pfa).detector).pfa
        ratios = np.array([rate.value, *rate.interval]) / pfa
        row = {"Detector": detector.name, "Target PFA": f"{pfa:.0e}", "Plain datasets": count}
        yield "rare", row | {"Their PFA ÷ target": "{:.2f} ({:.2f} to {:.2f})".format(*ratios)}


def measure():
    for part in quadrature, linear, study, rare:
        yield from part()
