"""Z(b) at a power of its own, for which the posterior's importance samples would not do."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from rocopt.compute.axes import Mask, PerLane, PerRow, Streams
from rocopt.compute.kernels import kernel, to_host
from rocopt.detection.replicates import ReplicatedDatasets
from rocopt.inference import REPLICATES, Evidence, Quadrature, Stages, Status
from rocopt.inference.analysis import Prepared, problem_of
from rocopt.inference.engines.choice import ADAPTIVE, Choice
from rocopt.inference.reruns import Attempt, Outcome, with_reruns
from rocopt.inference.results import EVIDENCE
from rocopt.inference.target import Target, log_posterior
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries

#: Along each ray, the integrand is tried at 1, 2, 4... times the prior's sd, this many times.
_DOUBLINGS = 21
#: At this u, a bounded parameter is within 1e-13 of its bound.
_EDGE = 30.0


def log_z_at(lanes: ReplicatedDatasets, stages: Stages, h: int, b: float) -> tuple[PerRow, PerRow]:
    """log Z(b) under hypothesis `h`, and its standard error. It is +inf where Z(b) diverges."""
    model, options = lanes.model, lanes.options
    # Only the problem's own power is wanted. The zeros fill the kernel that is already compiled.
    asked = Quadrature(options.evaluations, (0.0,) * len(stages.powers), options.pooled)

    engines = options.engines(EVIDENCE) if b > 0 else Choice().only(ADAPTIVE)

    def attempt_it(attempt: Attempt) -> dict[str, Outcome]:
        active = attempt.pending[EVIDENCE]
        problem = replace(problem_of(h, attempt, active), power=b, sampler=options.sampler)
        found = Prepared(attempt.engine, problem).evidence(active, asked)
        return {EVIDENCE: Outcome(found.evidence, found.status)}

    def work(summaries: Summaries, streams: Streams) -> tuple[Evidence, Mask]:
        width = streams.shape[1]
        diverges = np.zeros(width, bool)
        if b < 0 and model.spaces[h].size:
            diverges = to_host(_rises_far_out(model, summaries, np.full(width, b), h=h))
        if diverges.all():
            shape = width, REPLICATES
            return Evidence(np.zeros((*shape, len(asked.powers) + 1)), np.zeros(shape)), diverges
        # A fit that runs away is the answer here: the integral diverges.
        batch = model, summaries, streams, {EVIDENCE: ~diverges}
        outcomes, _ = with_reruns(attempt_it, *batch, engines, b, final=[Status.IMPROPER])
        evidence, status = outcomes[EVIDENCE]
        return evidence, diverges | (status == Status.IMPROPER)

    evidence, diverges = lanes.each(work)
    with np.errstate(all="ignore"):
        value, error = lanes.joined(evidence).scaled(asked.powers)
    diverges = diverges.reshape(lanes.count, -1).any(1)
    return np.where(diverges, np.inf, value[:, 0]), np.where(diverges, 0, error[:, 0])


@kernel
def _rises_far_out(model: BaseModel, summaries: Summaries, power: PerLane, *, h: int) -> PerLane:
    """Whether prior · likelihood^power is higher far out than at the prior's centre.

    It is tried both ways along each axis and along the diagonal, as far as it stays finite.
    """
    target, space = Target(model, summaries, h, jnp.float64), model.spaces[h]
    axes = jnp.concatenate([jnp.eye(space.size), jnp.ones((1, space.size))])
    rays = jnp.concatenate([axes, -axes]) * jnp.sqrt(jnp.diag(space.covariance)) * ~target.circular
    radii = jnp.append(0, 2.0 ** jnp.arange(_DOUBLINGS))
    u = rays.T[..., None] * radii + space.mean[:, None, None]
    u = jnp.where(space.mask("bounded")[:, None, None], jnp.clip(u, -_EDGE, _EDGE), u)
    points = jnp.repeat(u.reshape(space.size, -1, 1), len(power), 2)
    values = log_posterior(*target.at_points(points, None), power)
    values = values.reshape(len(rays), len(radii), -1)
    furthest = jnp.where(jnp.isfinite(values), jnp.arange(len(radii))[:, None], 0).max(1)
    return (jnp.take_along_axis(values, furthest[:, None], 1)[:, 0] > values[:, 0] + 1e-6).any(0)
