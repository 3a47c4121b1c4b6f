"""Adding rounds of importance sampling to the lanes whose evidence is noisy, and judging it."""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np

from rocopt.compute.axes import Mask, PerRow, Streams
from rocopt.compute.kernels import cast, to_host
from rocopt.compute.lanes import where_rows
from rocopt.compute.namespaces import AnyArray
from rocopt.compute.streams import Use, branch
from rocopt.inference.engines.interface import Problem, Quadrature
from rocopt.inference.evidence import REPLICATES, Evidence
from rocopt.inference.fit.pseudo_target import FEW_PARAMETERS
from rocopt.inference.pareto import TAIL, heavy_tailed, largest
from rocopt.inference.status import Status, Statuses, failing, first_failure

#: The standard error of log BF to aim for, and that above which a dataset fails.
_WANTED_ERROR, _WORST_ERROR = 0.03, 0.2
_ROUNDS_FOR_FRACTION = 16


class Round(NamedTuple):
    """One round's estimates, and if it is importance sampling, its log weights in any order."""

    evidence: Evidence
    log_weights: Annotated[AnyArray, "datasets samples"] | None = None

    @staticmethod
    def empty(width: int, powers: int, samples: int) -> "Round":
        """Room for `put`."""
        evidence = Evidence(np.zeros((width, REPLICATES, powers)), np.zeros((width, REPLICATES)))
        return Round(evidence, np.zeros((width, samples)) if samples else None)

    def put(self, lane: int, evidence: Evidence, log_weights: PerRow | None = None) -> None:
        """Fill one lane."""
        self.evidence.log_z[lane], self.evidence.mean_log_likelihood[lane] = evidence
        if self.log_weights is not None:
            self.log_weights[lane] = log_weights


def round_keys(problem: Problem, number: int) -> Streams:
    """The random streams of one round."""
    return branch(problem.keys, Use.EVIDENCE, number)


def until_precise(
    problem: Problem,
    asked: Quadrature,
    first: Round,
    another_round: Callable[[Streams, Mask], Round],
    wanted_error: float = _WANTED_ERROR,
) -> tuple[Evidence, Statuses, PerRow]:
    """The mean of as many rounds as the BF and FBF(½) need in each lane, and how many those are.

    Stopping on its own error biases an estimate by a fraction of that error, which an average over
    pooled lanes would keep. Such lanes are allowed more noise, and so seldom stop early.

    An error cannot be trusted while one weight alone exceeds it and the weights have a heavy tail.
    """
    alone = wanted_error * math.sqrt(max(1, problem.space.size / FEW_PARAMETERS))
    wanted = max(alone, min(alone * math.sqrt(asked.pooled) / 2, _WORST_ERROR / 2))
    powers = np.array(asked.powers)
    watched = np.isin(powers, (0, 0.5))

    def errors(evidence: Evidence) -> np.ndarray:
        """The standard errors of log BF and of log FBF(½), as (lanes, watched powers)."""
        chosen = evidence._replace(log_z=evidence.log_z[..., np.append(watched, True)])
        return chosen.scaled(powers[watched].tolist())[1] * (1 - powers[watched])

    def too_noisy(evidence: Evidence, number: int) -> Mask:
        """`detect`, which pools lanes, gives FBF(½) a fit of its own if need be."""
        found = errors(evidence)
        fraction_counts = asked.pooled == 1 and number < _ROUNDS_FOR_FRACTION
        return (found[:, 0] > wanted) | (fraction_counts & (found.max(1) > limit))

    evidence, rounds = cast(to_host(first.evidence), float), np.ones(problem.width, int)
    limit = max(wanted, _WANTED_ERROR)
    tail, noisy = np.full((problem.width, TAIL), -np.inf), too_noisy(evidence, 1)

    def heavy(latest: Round, lanes: Mask) -> Mask:
        """Whether the weights are, once those of the `latest` round in these `lanes` are added."""
        if latest.log_weights is None:
            return np.zeros(problem.width, bool)
        fresh, estimates = np.asarray(latest.log_weights), evidence.log_z[..., -1]
        log_total = np.logaddexp.reduce(estimates, 1) + np.log(rounds * fresh.shape[1] / REPLICATES)
        lanes = lanes & (noisy | (fresh.max(1) > log_total + math.log(limit)))
        tail[lanes] = largest(np.hstack([tail[lanes], fresh[lanes]]))
        return heavy_tailed(tail - log_total[:, None], limit)

    doubtful = heavy(first, problem.active)
    for number in range(1, problem.effort.evidence_rounds):
        noisy = problem.active & (doubtful | too_noisy(evidence, number))
        if not noisy.any():
            break
        more = another_round(round_keys(problem, number), noisy)
        rounds += noisy
        averaged = evidence.averaged(cast(to_host(more.evidence), float), 1 / rounds)
        evidence = where_rows(noisy, averaged, evidence)
        doubtful = heavy(more, noisy)
    status = first_failure(
        failing(~(errors(evidence)[:, 0] < _WORST_ERROR), Status.NOISY_EVIDENCE),
        failing(doubtful, Status.HEAVY_WEIGHTS),
    )
    if first.log_weights is not None:
        status = first_failure(status, _prior_check(problem, asked, evidence))
    return evidence, status, rounds


def _prior_check(problem: Problem, asked: Quadrature, evidence: Evidence) -> Statuses:
    """Z(0) is the prior's mass, so samples that do not put it at 1 have missed part of the prior.

    With many parameters their estimate of it is too poor to say.
    """
    space = problem.space
    if space.improper or space.size > 2 * FEW_PARAMETERS or 0 not in asked.powers:
        return np.zeros(problem.width, np.int8)
    masses = np.exp(evidence.log_z[..., asked.powers.index(0)])
    mean, error = masses.mean(1), masses.std(1, ddof=1) / math.sqrt(REPLICATES)
    return failing(np.abs(np.log(mean)) > 0.1 + 8 * error / mean, Status.PRIOR_MASS)
