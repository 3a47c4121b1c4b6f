"""The engine for a hypothesis without free parameters, whose posterior is a single point."""

import numpy as np

from rocopt.compute.axes import PerRow
from rocopt.compute.kernels import to_host
from rocopt.compute.lanes import lanes_first
from rocopt.inference.chains.driver import Chain
from rocopt.inference.engines.interface import Engine, Integrals, Problem, Quadrature
from rocopt.inference.evidence import REPLICATES, Evidence, Samples
from rocopt.inference.results import Maximum
from rocopt.inference.status import Status, Statuses, failing
from rocopt.models.likelihoods import exact_log_likelihood

#: A log likelihood of −inf, in a form that can be raised to a power of 0.
_IMPOSSIBLE = -1e300


class PointEngine(Engine[PerRow]):
    """Its state is the log likelihood at that point, from which everything follows exactly."""

    def prepare(self, problem: Problem) -> tuple[PerRow, Statuses]:
        point = problem.space.point(problem.width)
        value = to_host(exact_log_likelihood(problem.model, problem.summaries, point, h=problem.h))
        code = Status.NO_DENSITY if problem.h else Status.NULL_UNDEFINED
        return value, failing(~(value < np.inf), code)

    def chain(self, problem: Problem, state: PerRow, draws: int) -> Chain:
        records = np.tile(np.maximum(state, _IMPOSSIBLE), (draws, 1, 1))
        return Chain(records, np.zeros(problem.width, np.int32), _no_failure(problem))

    def evidence(self, problem: Problem, state: PerRow, asked: Quadrature) -> Integrals:
        value = np.maximum(state, _IMPOSSIBLE)
        copies = np.repeat(value[:, None], REPLICATES, 1)
        evidence = Evidence(copies[..., None] * np.append(asked.powers, problem.power), copies)
        one = value[None, None]
        samples = Samples(np.zeros((1, 0, 1, problem.width)), one, np.zeros_like(one))
        return Integrals(evidence, samples, _no_failure(problem))

    def maximum(
        self, problem: Problem, state: PerRow, samples: Samples | None
    ) -> tuple[Maximum, Statuses]:
        value = np.maximum(state, _IMPOSSIBLE) if problem.h else state
        return Maximum(value, lanes_first(problem.space.point(problem.width))), _no_failure(problem)


def _no_failure(problem: Problem) -> Statuses:
    return np.zeros(problem.width, np.int8)
