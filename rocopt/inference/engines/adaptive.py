"""The general engine: a pseudo-target is fitted to each posterior, and every stage uses it."""

import math

import numpy as np

from rocopt.compute.axes import Mask, PerRow, Streams
from rocopt.compute.gathering import on_gathered_lanes
from rocopt.compute.kernels import to_host
from rocopt.compute.lanes import lanes_first
from rocopt.compute.streams import Use, branch
from rocopt.inference.chains.driver import Chain
from rocopt.inference.engines.choose_sampler import repaired_fit, run_chain
from rocopt.inference.engines.interface import Engine, Integrals, Problem, Quadrature
from rocopt.inference.engines.rounds import round_keys, until_precise
from rocopt.inference.evidence import REPLICATES, Evidence, Samples, importance_sample
from rocopt.inference.fit.laplace import laplace
from rocopt.inference.fit.pseudo_target import FEW_PARAMETERS, Fit
from rocopt.inference.fit.sobol import sobol_sets
from rocopt.inference.fit.warmup import WarmupResult, warm_up
from rocopt.inference.maxima.lbfgs import Peak, maximise
from rocopt.inference.maxima.restarts import maximise_widely, start_candidates
from rocopt.inference.maxima.unbounded import HostVectors, unbounded, warn_unbounded
from rocopt.inference.results import Maximum
from rocopt.inference.status import Status, Statuses, failing, first_failure
from rocopt.inference.target import parameters
from rocopt.models import BaseModel
from rocopt.models.axes import LaneParams, Summaries
from rocopt.models.likelihoods import exact_log_likelihood

#: The least width of a posterior in rounding errors, and the most that float32 may change a log
#: likelihood by.
_LEAST_RESOLUTION, _WORST_ROUNDING = 1000, 0.01
#: Up to this many parameters, further rounds are too rare to be worth a narrow kernel of their own.
_SELDOM_NOISY = 2
#: The quality of a fit above which the posterior is taken to have one mode.
_ONE_MODE = 0.7


class AdaptiveEngine(Engine[WarmupResult]):
    """It needs nothing of a model but its likelihood."""

    climbs_from_samples = True

    def suits(self, model: BaseModel, summaries: Summaries, power: float) -> bool:
        """It leaves a model that has its own proposals alone, unless those cannot reach `power`."""
        return not model.guided or (power <= 0 and not model.multimodal)

    def prepare(self, problem: Problem) -> tuple[WarmupResult, Statuses]:
        model, summaries, effort, h = problem.model, problem.summaries, problem.effort, problem.h
        size, keys, power = problem.space.size, branch(problem.keys, Use.WARM_UP), problem.power
        dtype = "float64" if effort.float64 else model.precision

        modes, rounds, many = None, effort.warm_up_rounds, size > FEW_PARAMETERS
        if problem.space.improper or (many and not effort.from_prior):
            candidates, ticks = sobol_sets(size, 1, 32)[0], _climb_ticks(problem)
            modes = laplace(model, summaries, keys, candidates, power, ticks, h=h, dtype=dtype)
            rounds = effort.refining_rounds if many else rounds
        points = 2 ** math.ceil(math.log2(48 * math.sqrt(size))) * effort.population
        sobol_set = sobol_sets(size, 1, points)[0]
        warm = warm_up(
            model,
            summaries,
            modes,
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

    def chain(self, problem: Problem, state: WarmupResult, draws: int) -> Chain:
        return run_chain(problem, state, draws)

    def evidence(self, problem: Problem, state: WarmupResult, asked: Quadrature) -> Integrals:
        """The samples are those of the first round."""
        size, fit = problem.space.size, repaired_fit(problem, state)
        sets = sobol_sets(size, REPLICATES, asked.evaluations // REPLICATES)
        powers = np.append(asked.powers, problem.power)

        def one_round(summaries: Summaries, fit: Fit, keys: Streams) -> tuple[Evidence, Samples]:
            return importance_sample(problem.model, summaries, fit, keys, sets, powers, h=problem.h)

        def another_round(keys: Streams, noisy: Mask) -> Evidence:
            # With many parameters a few lanes need many rounds, so those lanes run apart.
            return on_gathered_lanes(
                lambda summaries, fit, keys, _: one_round(summaries, fit, keys)[0],
                (problem.summaries, fit, keys),
                noisy,
                narrowing=1 if size <= _SELDOM_NOISY else 5,
            )

        first, samples = one_round(problem.summaries, fit, round_keys(problem, 0))
        evidence, status = until_precise(problem, asked, first, another_round)
        return Integrals(evidence, samples, status)

    def maximum(
        self, problem: Problem, state: WarmupResult, samples: Samples | None
    ) -> tuple[Maximum, Statuses]:
        """A climb from the likeliest of the samples."""
        assert samples is not None
        model, summaries, h = problem.model, problem.summaries, problem.h

        def params_at(u: HostVectors) -> LaneParams:
            return to_host(parameters(model, u, h=h))

        def log_likelihood_at(u: HostVectors) -> PerRow:
            return to_host(exact_log_likelihood(model, summaries, params_at(u), h=h))

        peak = maximise(model, summaries, state.fit, samples.best, _climb_ticks(problem), h=h)
        start, end, value, converged = _best_of_restarts(problem, state, samples, to_host(peak))
        endless = problem.active & unbounded([problem.space], start, end, value, log_likelihood_at)
        warn_unbounded(endless, f"The likelihood under H{h}")
        params = lanes_first(params_at(np.where(endless, np.nan, end)))
        status = failing(~converged & ~endless, Status.NO_MAXIMUM)
        return Maximum(np.where(endless, np.inf, value), params), status


def _climb_ticks(problem: Problem) -> int:
    return (80 + 20 * problem.space.size) * problem.effort.climb_length


def _best_of_restarts(
    problem: Problem, warm: WarmupResult, samples: Samples, peak: Peak
) -> list[np.ndarray]:
    """The start, end, value and convergence of the best climb.

    A parameter that is bounded on both sides, such as a frequency or a position, can have more
    modes than one fit spans. Where the fit is in doubt, many more climbs are therefore tried.
    """
    space = problem.space
    first = [np.asarray(part, float) for part in (samples.best, peak.u, peak.value)]
    first.append(np.asarray(peak.converged))
    doubtful = problem.active & (np.asarray(warm.quality) < _ONE_MODE)
    if not (space.size <= 2 * FEW_PARAMETERS and space.mask("enclosed").any() and doubtful.any()):
        return first
    arguments = problem.model, problem.summaries, start_candidates(space.size)
    start, other = to_host(maximise_widely(*arguments, h=problem.h, width=problem.width))
    better = doubtful & (other.value > np.asarray(peak.value, float) + 1e-4)
    return [np.where(better, *pair) for pair in zip((start, *other), first, strict=True)]
