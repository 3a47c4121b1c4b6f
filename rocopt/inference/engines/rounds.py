"""Adding rounds of importance sampling to the lanes whose evidence is still noisy."""

import math
from collections.abc import Callable

import numpy as np

from rocopt.compute.axes import Mask, Streams
from rocopt.compute.kernels import cast, to_host
from rocopt.compute.lanes import where_rows
from rocopt.compute.streams import Use, branch
from rocopt.inference.engines.interface import Problem, Quadrature
from rocopt.inference.evidence import Evidence
from rocopt.inference.fit.pseudo_target import FEW_PARAMETERS
from rocopt.inference.status import Status, Statuses, failing

#: The standard error of log BF to aim for, and that above which a dataset fails.
_WANTED_ERROR, _WORST_ERROR = 0.03, 0.2


def round_keys(problem: Problem, number: int) -> Streams:
    """The random streams of one round."""
    return branch(problem.keys, Use.EVIDENCE, number)


def until_precise(
    problem: Problem,
    asked: Quadrature,
    first: Evidence,
    another_round: Callable[[Streams, Mask], Evidence],
) -> tuple[Evidence, Statuses]:
    """The mean of the `first` round and as many more as the BF and FBF(½) need in each lane.

    Stopping on its own error biases an estimate by a fraction of that error, which an average over
    pooled lanes would keep. Such lanes are allowed more noise, and so seldom stop early.
    """
    alone = _WANTED_ERROR * math.sqrt(max(1, problem.space.size / FEW_PARAMETERS))
    wanted = max(alone, min(alone * math.sqrt(asked.pooled) / 4, _WORST_ERROR / 2))
    powers = np.array(asked.powers)
    watched = np.isin(powers, (0, 0.5))

    def errors(evidence: Evidence) -> np.ndarray:
        """The standard errors of log BF and of log FBF(½), as (lanes, watched powers)."""
        chosen = evidence._replace(log_z=evidence.log_z[..., np.append(watched, True)])
        return chosen.scaled(powers[watched].tolist())[1] * (1 - powers[watched])

    evidence = cast(to_host(first), float)
    for number in range(1, problem.effort.evidence_rounds):
        noisy = problem.active & (errors(evidence).max(1) > wanted)
        if not noisy.any():
            break
        more = cast(to_host(another_round(round_keys(problem, number), noisy)), float)
        evidence = where_rows(noisy, evidence.averaged(more, 1 / (number + 1)), evidence)
    return evidence, failing(~(errors(evidence)[:, 0] < _WORST_ERROR), Status.NOISY_EVIDENCE)
