"""An engine that is written outside the package, and reaches every feature."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import rocopt
from rocopt import Status
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import lanes_first
from rocopt.inference import (
    REPLICATES,
    Chain,
    Effort,
    Engine,
    Evidence,
    Integrals,
    Maximum,
    Samples,
)
from rocopt.inference.target import Target, parameters

MODEL = rocopt.models.GaussianMean(4)
XS = np.linspace(-1.5, 1.5, 8)[:, None] * np.ones(4)
NODES = np.linspace(-8, 8, 1601)


class Table(NamedTuple):
    u: np.ndarray  # (1, nodes, lanes)
    log_prior: np.ndarray  # (nodes, lanes), times the nodes' spacing
    log_likelihood: np.ndarray

    def log_mass(self, power):
        return self.log_prior + power * self.log_likelihood


@kernel
def densities(model, summaries, u, *, h):
    return Target(model, summaries, h, u.dtype).at_points(u, None)


def sound(problem):
    return np.zeros(problem.width, np.int8)


class GridEngine(Engine):
    """The midpoint rule, for one parameter. It counts the lanes that each method is asked for."""

    efforts = (Effort(),)

    def __init__(self):
        self.lanes = Counter()

    def prepare(self, problem):
        u = np.repeat(NODES[None, :, None], problem.width, 2)
        log_prior, values = to_host(densities(problem.model, problem.summaries, u, h=problem.h))
        return Table(u, log_prior + np.log(NODES[1] - NODES[0]), values), sound(problem)

    def chain(self, problem, state, draws):
        self.lanes["chain"] += problem.active.sum()
        rows = np.stack(
            [
                np.random.default_rng(key).choice(len(NODES), draws, p=softmax(log_mass))
                for key, log_mass in zip(problem.keys.T, state.log_mass(1).T, strict=True)
            ],
            axis=1,
        )
        records = np.stack([NODES[rows], np.take_along_axis(state.log_likelihood, rows, 0)], 1)
        return Chain(records, np.zeros(problem.width, np.int32), sound(problem))

    def evidence(self, problem, state, asked):
        self.lanes["evidence"] += problem.active.sum()
        powers = *asked.powers, problem.power
        log_z = np.stack([logsumexp(state.log_mass(b), 0) for b in powers], 1)
        mean = (softmax(state.log_mass(1), 0) * state.log_likelihood).sum(0)
        evidence = jax.tree.map(lambda x: np.repeat(x[:, None], REPLICATES, 1), (log_z, mean))
        padding = (0, asked.evaluations - len(NODES)), (0, 0)  # of zero weight
        u, values = (np.pad(x, padding) for x in (state.u[0], state.log_likelihood))
        log_weight = np.pad(state.log_mass(1), padding, constant_values=-np.inf)
        samples = Samples(u[None, None], values[None], log_weight[None])
        return Integrals(Evidence(*evidence), samples, sound(problem))

    def maximum(self, problem, state, samples):
        self.lanes["maximum"] += problem.active.sum()
        best = NODES[state.log_likelihood.argmax(0)][None]
        params = lanes_first(to_host(parameters(problem.model, best, h=problem.h)))
        return Maximum(state.log_likelihood.max(0), params), sound(problem)


def test_it_gives_every_answer_of_a_detection():
    engine = GridEngine()
    found = rocopt.detect_many(MODEL, XS, engine=engine)
    assert engine.lanes == {"chain": 8, "evidence": 8, "maximum": 8}
    np.testing.assert_allclose(found.log_bf01, MODEL.exact_log_fbf01(XS, 0), atol=1e-9)
    np.testing.assert_allclose(found.log_glrt01, -2 * XS[:, 0] ** 2, atol=1e-3)
    for b in 0.5, 0.123, 40.0:  # the last two are not among the powers that were stored
        np.testing.assert_allclose(found.log_fbf01(b), MODEL.exact_log_fbf01(XS, b), atol=1e-6)
    assert np.isin(rocopt.glrt(MODEL, XS, engine=engine).mle, NODES).all()


def test_it_runs_a_study_that_is_saved_and_checked(tmp_path):
    engine, detectors = GridEngine(), [rocopt.BayesFactor(), rocopt.Statistic(lambda x: x.mean())]
    study = rocopt.run_study(MODEL, 1.0, 100, detectors=detectors, engine=engine, out=tmp_path)
    bf, means = (rocopt.load(tmp_path).scores(detector)[1] for detector in study.detectors)
    np.testing.assert_allclose(-bf, MODEL.exact_log_fbf01(np.outer(means, np.ones(4)), 0), 1e-9)
    with pytest.raises(ValueError, match="engine"):
        rocopt.run_study(MODEL, 1.0, 200, detectors=detectors, out=tmp_path)


def test_too_few_samples_are_refused():
    class Thrifty(GridEngine):
        def evidence(self, problem, state, asked):
            return super().evidence(problem, state, replace(asked, evaluations=len(NODES)))

    with pytest.raises(ValueError, match=r"Thrifty.* but it gave 1601"):
        rocopt.detect_many(MODEL, XS, engine=Thrifty())


class Choosy(GridEngine):
    """It takes only datasets with a positive mean, and fails on the largest."""

    def suits(self, model, summaries, power):
        return np.asarray(summaries).reshape(-1, np.shape(summaries)[-1])[0] > 0

    def prepare(self, problem):
        table, _ = super().prepare(problem)
        far = NODES[table.log_likelihood.argmax(0)] > 1.4
        return table, np.where(far, Status.POOR_MIXING, Status.OK).astype(np.int8)


def test_the_built_in_engine_takes_the_datasets_that_it_declines_or_fails():
    found = rocopt.detect_many(MODEL, XS, draws=0, engine=Choosy())
    assert not found.failed.any()
    assert (found.log_bf01_error < 1e-12).tolist() == [False] * 4 + [True] * 3 + [False]
    np.testing.assert_allclose(found.log_bf01, MODEL.exact_log_fbf01(XS, 0), atol=0.02)
