"""m(b) at a power of its own, for which the posterior's importance samples would not do."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.kernels import kernel, to_host
from rocopt.detection.replicates import Copies
from rocopt.inference.engines.adaptive import EFFORTS
from rocopt.inference.engines.guided import side_class
from rocopt.inference.evidence import SCRAMBLES, Evidence
from rocopt.inference.options import Plan
from rocopt.inference.status import Status
from rocopt.inference.target import Target, log_posterior
from rocopt.models import BaseModel

_PROBES = 21
_EDGE = 30.0  # in u, a bounded parameter is then within 1e-13 of its bound


def log_evidence(copies: Copies, plan: Plan, h: int, b: float) -> tuple[np.ndarray, np.ndarray]:
    """log m(b) under hypothesis `h`, and its standard error. It is +inf where m(b) diverges."""
    model, zeros = copies.model, (0.0,) * len(plan.powers)  # as many as the compiled kernel takes

    def work(summaries: Any, streams: np.ndarray) -> tuple[Evidence, np.ndarray]:
        width = streams.shape[1]
        diverges = np.zeros(width, bool)
        if b < 0 and model.spaces[h].size:
            diverges = to_host(_rises_far_out(model, summaries, np.full(width, b), h=h))
        if diverges.all():
            shape = width, SCRAMBLES
            return Evidence(np.zeros((*shape, len(zeros) + 1)), np.zeros(shape)), diverges
        side = side_class(model, b)(model, summaries, streams, ~diverges, h, EFFORTS[0], b)
        with np.errstate(all="ignore"):
            evidence = side.integrate(plan.evaluations, zeros, plan.pooled)[0]
        return evidence, diverges | (side.status == Status.IMPROPER)

    evidence, diverges = copies.each(work)
    with np.errstate(all="ignore"):
        value, error = copies.joined(evidence).scaled(np.array(zeros))
    diverges = diverges.reshape(copies.count, -1).any(1)
    return np.where(diverges, np.inf, value[:, 0]), np.where(diverges, 0, error[:, 0])


@kernel
def _rises_far_out(model: BaseModel, summaries: Any, power: Array, *, h: int) -> Array:
    """Whether prior · likelihood^power, as far out as it is finite, tops its central value."""
    target, space = Target(model, summaries, h, jnp.float64), model.spaces[h]
    axes = jnp.concatenate([jnp.eye(space.size), jnp.ones((1, space.size))])
    rays = jnp.concatenate([axes, -axes]) * jnp.sqrt(jnp.diag(space.covariance)) * ~target.circular
    radii = jnp.append(0, 2.0 ** jnp.arange(_PROBES))
    u = rays.T[..., None] * radii + space.mean[:, None, None]
    u = jnp.where(space.mask("bounded")[:, None, None], jnp.clip(u, -_EDGE, _EDGE), u)
    points = jnp.repeat(u.reshape(space.size, -1, 1), len(power), 2)
    values = log_posterior(*target.at_points(points, None), power).reshape(
        len(rays), len(radii), -1
    )
    last = jnp.where(jnp.isfinite(values), jnp.arange(len(radii))[:, None], 0).max(1)
    return (jnp.take_along_axis(values, last[:, None], 1)[:, 0] > values[:, 0] + 1e-6).any(0)
