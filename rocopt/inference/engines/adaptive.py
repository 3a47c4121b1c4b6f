"""The general engine: a pseudo-target is fitted to each posterior, and every stage uses it."""

import math

import numpy as np

from rocopt.compute.axes import Mask, PerRow, Streams, Vectors
from rocopt.compute.gathering import on_gathered_lanes
from rocopt.compute.kernels import to_host
from rocopt.compute.streams import Use, branch
from rocopt.inference.chains.driver import Chain
from rocopt.inference.engines.choose_sampler import repaired_fit, run_chain
from rocopt.inference.engines.interface import Engine, Integrals, Problem, Quadrature
from rocopt.inference.engines.rounds import Round, round_keys, until_precise
from rocopt.inference.evidence import (
    REPLICATES,
    Evidence,
    Samples,
    importance_sample,
    proposal_log_density,
)
from rocopt.inference.fit.laplace import laplace
from rocopt.inference.fit.pseudo_target import FEW_PARAMETERS, Fit
from rocopt.inference.fit.sobol import sobol_sets
from rocopt.inference.fit.warmup import WarmupResult, warm_up
from rocopt.inference.maxima.final_climb import climb_ticks, final_climb
from rocopt.inference.maxima.unbounded import HostVectors
from rocopt.inference.results import Maximum
from rocopt.inference.status import Status, Statuses, failing, first_failure
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries
from rocopt.models.likelihoods import exact_log_likelihood

#: The least width of a posterior in rounding errors, and the most that float32 may change a log
#: likelihood by.
_LEAST_RESOLUTION, _WORST_ROUNDING = 1000, 0.01
#: Up to this many parameters, further rounds are too rare to be worth a narrow kernel of their own.
_SELDOM_NOISY = 2


class AdaptiveEngine(Engine[WarmupResult]):
    """It needs nothing of a model but its likelihood, and suits a posterior with one mode."""

    climbs_from_samples = True

    def suits(self, model: BaseModel, summaries: Summaries, power: float) -> bool:
        """It leaves a model that has its own proposals alone, unless those cannot reach `power`."""
        return not model.guided or (power <= 0 and not model.multimodal)

    def prepare(self, problem: Problem) -> tuple[WarmupResult, Statuses]:
        model, summaries, effort, h = problem.model, problem.summaries, problem.effort, problem.h
        size, keys, power = problem.space.size, branch(problem.keys, Use.WARM_UP), problem.power
        dtype = "float64" if effort.float64 else model.precision

        start, rounds, many = None, effort.warm_up_rounds, size > FEW_PARAMETERS
        if problem.space.improper or (many and not effort.from_prior):
            candidates, ticks = sobol_sets(size, 1, 32)[0], climb_ticks(problem)
            start = laplace(model, summaries, keys, candidates, power, ticks, h=h, dtype=dtype)
            rounds = effort.refining_rounds if many else rounds
        points = 2 ** math.ceil(math.log2(48 * math.sqrt(size))) * effort.population
        sobol_set = sobol_sets(size, 1, points)[0]
        warm = warm_up(
            model,
            summaries,
            start,
            keys,
            problem.active,
            sobol_set,
            rounds,
            power,
            h=h,
            dtype=dtype,
        )

        value = np.asarray(warm.start_log_likelihood)
        status = first_failure(
            failing(value == -np.inf, Status.NO_DENSITY),
            failing(~(np.asarray(warm.resolution) > _LEAST_RESOLUTION), Status.IMPRECISE),
            failing(warm.drifting, Status.IMPROPER),
        )
        if dtype != "float64":
            exact = to_host(exact_log_likelihood(model, summaries, warm.start_params, h=h))
            agrees = np.abs(exact - value) < _WORST_ROUNDING
            status = first_failure(status, failing(~agrees, Status.IMPRECISE))
        return warm, status

    def typical_point(self, problem: Problem, state: WarmupResult) -> Vectors:
        return state.start

    def chain(self, problem: Problem, state: WarmupResult, draws: int) -> Chain:
        return run_chain(problem, state, draws)

    def evidence(self, problem: Problem, state: WarmupResult, asked: Quadrature) -> Integrals:
        """The samples are those of the first round."""
        size, fit = problem.space.size, repaired_fit(problem, state)
        sets = sobol_sets(size, REPLICATES, asked.evaluations // REPLICATES)
        powers = np.append(asked.powers, problem.power)

        def one_round(summaries: Summaries, fit: Fit, keys: Streams) -> tuple[Evidence, Samples]:
            return importance_sample(problem.model, summaries, fit, keys, sets, powers, h=problem.h)

        def as_round(evidence: Evidence, samples: Samples) -> Round:
            return Round(evidence, np.asarray(samples.log_weight).reshape(asked.evaluations, -1).T)

        def another_round(keys: Streams, noisy: Mask) -> Round:
            # With many parameters a few lanes need many rounds, so those lanes run apart.
            return on_gathered_lanes(
                lambda summaries, fit, keys, _: as_round(*one_round(summaries, fit, keys)),
                (problem.summaries, fit, keys),
                noisy,
                narrowing=1 if size <= _SELDOM_NOISY else 5,
            )

        def log_intensity(u: HostVectors) -> PerRow:
            density = to_host(proposal_log_density(problem.model, fit, u, h=problem.h))
            return density + np.log(rounds * asked.evaluations)

        first, samples = one_round(problem.summaries, fit, round_keys(problem, 0))
        evidence, status, rounds = until_precise(
            problem, asked, as_round(first, samples), another_round
        )
        return Integrals(evidence, samples, status, log_intensity)

    def maximum(
        self, problem: Problem, state: WarmupResult, samples: Samples | None
    ) -> tuple[Maximum, Statuses]:
        """A climb from the likeliest of the samples."""
        assert samples is not None
        assert samples.best is not None
        return final_climb(problem, samples.best, state.fit.root)
