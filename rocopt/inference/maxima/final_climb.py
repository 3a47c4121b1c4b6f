"""The last climb to a likelihood's maximum, with which every general engine ends."""

import numpy as np

from rocopt.compute.axes import Matrices, PerRow, Vectors
from rocopt.compute.kernels import to_host
from rocopt.compute.lanes import lanes_first
from rocopt.inference.engines.interface import Problem
from rocopt.inference.maxima.lbfgs import maximise
from rocopt.inference.maxima.unbounded import HostVectors, unbounded, warn_unbounded
from rocopt.inference.results import Maximum
from rocopt.inference.status import Status, Statuses, failing
from rocopt.inference.target import parameters
from rocopt.models.axes import LaneParams
from rocopt.models.likelihoods import exact_log_likelihood


def climb_ticks(problem: Problem) -> int:
    """The most evaluations that a climb may take."""
    return (80 + 20 * problem.space.size) * problem.effort.climb_length


def final_climb(
    problem: Problem, start: Vectors | np.ndarray, root: Matrices | np.ndarray
) -> tuple[Maximum, Statuses]:
    """The maximum that L-BFGS reaches from `start`, in the units that `root` gives."""
    model, summaries, h = problem.model, problem.summaries, problem.h

    def params_at(u: HostVectors) -> LaneParams:
        return to_host(parameters(model, u, h=h))

    def log_likelihood_at(u: HostVectors) -> PerRow:
        return to_host(exact_log_likelihood(model, summaries, params_at(u), h=h))

    peak = to_host(maximise(model, summaries, root, start, climb_ticks(problem), h=h))
    start, end, value = (np.asarray(part, float) for part in (start, peak.u, peak.value))
    endless = problem.active & unbounded([problem.space], start, end, value, log_likelihood_at)
    warn_unbounded(endless, f"The likelihood under H{h}")
    params = lanes_first(params_at(np.where(endless, np.nan, end)))
    status = failing(~peak.converged & ~endless, Status.NO_MAXIMUM)
    return Maximum(np.where(endless, np.inf, value), params), status
