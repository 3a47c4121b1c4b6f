"""A batch of datasets to their posteriors under both hypotheses."""

import math
from dataclasses import replace
from functools import partial
from typing import Generic

import numpy as np

from rocopt.compute.axes import Mask, PerRow, Streams
from rocopt.compute.kernels import to_host
from rocopt.compute.lanes import where_rows
from rocopt.compute.streams import Use, branch
from rocopt.inference.chains.driver import Chain
from rocopt.inference.chains.lr_chain import lr_chain, weighted_lr, weighted_params
from rocopt.inference.engines.interface import Engine, Integrals, Problem, Quadrature, State
from rocopt.inference.engines.point import PointEngine
from rocopt.inference.evidence import Samples
from rocopt.inference.options import Stages
from rocopt.inference.reruns import Attempt, Outcome, with_reruns
from rocopt.inference.results import CHAIN, EVIDENCE, MAXIMUM, RATIO, Maxima, Maximum, Posterior
from rocopt.inference.status import Status, Statuses, failing, first_failure
from rocopt.inference.target import parameters
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries
from rocopt.models.likelihoods import exact_log_likelihood

#: The powers at which the evidence's precision is watched. Every estimate of it includes them.
BASIC_POWERS = (0.0, 0.5)
#: The most that a finer quadrature over latent parameters may change a log likelihood by.
_WORST_QUADRATURE = 0.02


def analyse(model: BaseModel, summaries: Summaries, streams: Streams, stages: Stages) -> Posterior:
    """The posteriors of one batch.

    No lane's results depend on what the other lanes hold, and no stage's on which others run.

    Args:
        model: The test.
        summaries: What its likelihood needs of the datasets, with the lanes last.
        streams: Each lane's random stream, of shape (2, lanes).
        stages: What to compute.
    """
    width = streams.shape[1]
    outcomes: dict[str, Outcome] = {}
    attempts = np.ones(width, np.int8)
    ladders = {stage: stages.options.engines(stage) for stage in stages.names}
    for ladder in dict.fromkeys(ladders.values()):
        wanted = {stage: np.ones(width, bool) for stage in ladders if ladders[stage] == ladder}
        found, tried = with_reruns(
            partial(_attempt, stages), model, summaries, streams, wanted, ladder
        )
        outcomes, attempts = outcomes | found, np.maximum(attempts, tried)
    fields = {"point_null": np.zeros(width)}
    for outcome in outcomes.values():
        fields |= outcome.result
    statuses = {stage: outcome.status for stage, outcome in outcomes.items()}
    return Posterior(statuses, attempts, **fields)  # type: ignore[arg-type]


def problem_of(h: int, attempt: Attempt, active: Mask) -> Problem:
    """Hypothesis `h`'s part of an attempt."""
    keys = branch(attempt.keys, Use.HYPOTHESIS, h)
    return Problem(attempt.model, attempt.summaries, h, keys, active, attempt.effort)


class Prepared(Generic[State]):
    """An engine that has prepared a problem. Its methods skip the lanes in which that failed."""

    def __init__(self, engine: Engine[State], problem: Problem) -> None:
        self.engine: Engine = engine.under(problem.h) if problem.space.size else PointEngine()
        self.state: object
        self.state, self.status = self.engine.prepare(problem)
        self.problem = problem.among(self.status == Status.OK)
        if (finer := problem.model.finer()) is not None:
            self.status = first_failure(self.status, self._coarse(finer))
            self.problem = problem.among(self.status == Status.OK)

    def _coarse(self, finer: BaseModel) -> Statuses:
        """Where a `finer` quadrature would change the likelihood, in the bulk of the posterior."""
        problem, h = self.problem, self.problem.h
        params = problem.space.point(problem.width)
        if problem.space.size:
            if (u := self.engine.typical_point(problem, self.state)) is None:
                return self.status
            params = to_host(parameters(problem.model, u, h=h))
        models = problem.model, finer
        own, better = (exact_log_likelihood(m, problem.summaries, params, h=h) for m in models)
        gap = np.abs(to_host(own) - to_host(better))
        return failing(gap > _WORST_QUADRATURE, Status.COARSE_QUADRATURE)

    def chain(self, lanes: Mask, draws: int) -> Chain:
        chain = self.engine.chain(self.problem.among(lanes), self.state, draws)
        return chain._replace(status=first_failure(self.status, chain.status))

    def evidence(self, lanes: Mask, asked: Quadrature) -> Integrals:
        found = self.engine.evidence(self.problem.among(lanes), self.state, asked)
        if asked.keep_samples and self.problem.space.size:
            _check_sample_count(self.engine, found.samples, asked.evaluations)
        return found._replace(status=first_failure(self.status, found.status))

    def maximum(self, lanes: Mask, samples: Samples | None) -> tuple[Maximum, Statuses]:
        found, status = self.engine.maximum(self.problem.among(lanes), self.state, samples)
        return found, first_failure(self.status, status)


def _check_sample_count(engine: Engine, samples: Samples | None, evaluations: int) -> None:
    count = 0 if samples is None else math.prod(samples.log_weight.shape[:-1])
    if count != evaluations:
        raise ValueError(
            f"{engine!r} must give the {evaluations} importance samples per dataset that it was "
            f"asked for, but it gave {count}. Add samples of zero weight if it needs fewer."
        )


def _attempt(stages: Stages, attempt: Attempt) -> dict[str, Outcome]:
    """Each pending stage, once. An outcome's result is a dict of the fields of `Posterior`."""
    model, pending, options, outcomes = attempt.model, attempt.pending, stages.options, {}
    if RATIO in pending:
        outcomes[RATIO] = _ratio(attempt.engine, problem_of(1, attempt, pending[RATIO]))
    others = {stage: lanes for stage, lanes in pending.items() if stage != RATIO}
    if not others:
        return outcomes

    def prepared(h: int) -> Prepared:
        problem = problem_of(h, attempt, np.logical_or.reduce(list(others.values())))
        problem = replace(problem, sampler=options.sampler, maximum_only=set(others) == {MAXIMUM})
        return Prepared(attempt.engine, problem)

    # Where H0's parameters are all shared, the LR chain takes them from H1's chain.
    h0_in_chain = model.has_own_null_parameters or not model.spaces[0].size
    h1 = prepared(1)
    h0 = prepared(0) if h0_in_chain or set(others) != {CHAIN} else None
    if CHAIN in pending:
        outcomes[CHAIN] = _chain(stages, h0 if h0_in_chain else None, h1, pending[CHAIN])
    if h0 is None:
        return outcomes

    asked = Quadrature(options.evaluations, stages.powers or BASIC_POWERS, options.pooled)
    integrals: list[Integrals] = []
    samples: list[Samples | None] = [None, None]
    for h, side in enumerate((h0, h1)):
        climbs = MAXIMUM in pending and side.engine.climbs_from_samples
        users = [stage for stage in (EVIDENCE, *[MAXIMUM] * climbs) if stage in pending]
        if users:
            keep = climbs or stages.samples or (h == 1 and stages.weighted)
            lanes = np.any([pending[stage] for stage in users], 0)
            integrals.append(side.evidence(lanes, replace(asked, keep_samples=keep)))
            samples[h] = integrals[-1].samples
    if EVIDENCE in pending:
        outcomes[EVIDENCE] = _evidence(stages, h0, *integrals)
    if MAXIMUM in pending:
        outcomes[MAXIMUM] = _maxima(h0, h1, samples, pending[MAXIMUM])
    return outcomes


def _point_null(h0: Prepared | None, width: int) -> PerRow:
    """The log likelihood under an H0 without parameters, and otherwise zeros."""
    return np.zeros(width) if h0 is None or h0.problem.space.size else np.asarray(h0.state)


def _chain(stages: Stages, h0: Prepared | None, h1: Prepared, lanes: Mask) -> Outcome:
    model, summaries = h1.problem.model, h1.problem.summaries
    chain1 = h1.chain(lanes, stages.draws)
    status, divergences, records0 = chain1.status, np.asarray(chain1.divergences), None
    if h0 is not None and h0.problem.space.size:
        records0, divergences0, status0 = h0.chain(lanes, stages.draws)
        status, divergences = first_failure(status, status0), divergences + np.asarray(divergences0)
    elif h0 is not None:
        status = first_failure(status, h0.status)
    null, keep = _point_null(h0, len(lanes)), stages.keep_params
    chain = to_host(lr_chain(model, summaries, chain1.records, records0, null, keep_params=keep))
    status = first_failure(
        status,
        failing(np.isnan(chain.log_lr01.max(1)), Status.NULL_UNDEFINED),
        failing(~chain.well_mixed(), Status.POOR_MIXING),
    )
    divergences = np.where(h1.problem.active, divergences, 0)
    return Outcome({"chain": chain, "divergences": divergences}, status)


def _evidence(stages: Stages, h0: Prepared, found0: Integrals, found1: Integrals) -> Outcome:
    model, summaries = h0.problem.model, h0.problem.summaries
    null, is_point = _point_null(h0, h0.problem.width), not h0.problem.space.size
    result = {
        "evidence": (None if is_point else found0.evidence, found1.evidence),
        "point_null": null,
    }
    if stages.weighted:
        keep = stages.keep_params and not stages.chain
        result["weighted"] = weighted_lr(model, summaries, found1.samples, null, keep_params=keep)
    if stages.samples:
        under0 = None if is_point else weighted_params(model, found0.samples, h=0)
        result["samples"] = under0, weighted_params(model, found1.samples, h=1)
    return Outcome(to_host(result), first_failure(found1.status, found0.status))


def _maxima(h0: Prepared, h1: Prepared, samples: list[Samples | None], lanes: Mask) -> Outcome:
    (value0, params0), status0 = h0.maximum(lanes, samples[0])
    (value1, params1), status1 = h1.maximum(lanes, samples[1])
    if h1.problem.model.nested:  # H0's maximum is a candidate for H1's too
        params1 = where_rows(value0 > value1, params0, params1)
        value1 = np.maximum(value0, value1)
    maxima = Maxima(np.stack([value0, value1], 1), (params0, params1))
    return Outcome({"maxima": maxima}, first_failure(status1, status0))


def _ratio(engine: Engine, problem: Problem) -> Outcome:
    (value, params), status = engine.maximum_ratio(problem)
    return Outcome({"ratio": Maxima(np.stack([np.zeros_like(value), value], 1), params)}, status)
