"""Numbers that change when a study's model does, and that hold no code.

*Probes* are the model's values at fixed inputs. They agree, to rounding, on any device and with
any version of JAX, but can miss a change that is small or lies far out. *Programs* count the traced
operations and sum up every constant. They miss little, but only compare within one environment.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from rocopt.compute.kernels import current_device, kernel, to_host, tracing
from rocopt.compute.lanes import lanes_first, lanes_last
from rocopt.compute.streams import Use, branch, dataset_streams
from rocopt.detectors import BayesRule, Statistic
from rocopt.detectors.base import Analysed
from rocopt.inference.target import log_likelihoods, summarise
from rocopt.models import BaseModel
from rocopt.models.simulation import simulate, true_parameters
from rocopt.models.space import Space
from rocopt.studies.design import Design

_PROBES = 32
_PROBE_STREAM = 100
_MOST_LANES = 256
_WHOLE_NUMBERS = "y", "start_indices", "axes"  # powers, slices and sums keep these as parameters
_GOLDEN = (5**0.5 - 1) / 2


def fingerprint(design: Design) -> dict[str, Any]:
    """Plain values for `matching.fingerprint_differences`. The seed and the plan play no part."""
    # At the study's own width, the probes reuse its compiled kernels.
    lanes = min(design.width, _MOST_LANES)
    batches = [_probe(design, np.arange(i, i + lanes)) for i in range(0, _PROBES, lanes)]
    probes = {
        part: np.concatenate([batch[0][part] for batch in batches])[:_PROBES].tolist()
        for part in batches[0][0]
    }
    environment = {package: version(package) for package in ("rocopt", "jax", "numpyro")}
    return {
        "environment": environment | {"platform": current_device().platform},
        "probes": probes,
        "programs": _programs(design, batches[0][1]),
    }


def _probe(design: Design, indices: np.ndarray) -> tuple[dict[str, np.ndarray], Any]:
    """A number a lane for each part, with causes before their effects; and one dataset."""
    model, source = design.model, design.source
    streams = dataset_streams(0, _PROBE_STREAM, indices)
    keys, noise = branch(streams, Use.TRUTH), branch(streams, Use.DATA)
    points = [to_host(_points(s, _normals(streams, s.size))) for s in model.spaces]
    truths = [to_host(true_parameters(source, design.truths, keys, h)) for h in (0, 1)]
    rivals = [true_parameters(source, (design.truths[0], r), keys, 1)[1] for r in design.rivals]
    data = [to_host(simulate(source, truths[h][h], noise, h=h)) for h in (0, 1)]
    drawn = lanes_first([points[1], points[0], (truths[1][1], to_host(rivals)), truths[0][0]])
    names = "the prior", "the null", "signal", "null_signal", "the simulated data"
    parts = {
        name: _by_lane(tree, len(indices)) for name, tree in zip(names, [*drawn, data], strict=True)
    }
    parts["the likelihood"] = _log_ratio(model, data[1], [point[0] for point in points])
    parts["the likelihood"] += _log_ratio(source, data[1], truths[1])
    seen = Analysed(model, data[1], design.plan, None)  # type: ignore[arg-type]
    for detector in design.detectors:
        if isinstance(detector, Statistic):
            parts[repr(detector)] = _by_lane(detector.scores(seen), len(indices))
        elif isinstance(detector, BayesRule):
            sides = [h for h in (0, 1) if detector.costs.varies(h)]
            stakes = [detector.costs.at(h, drawn[1 - h][0], len(indices))[1] for h in sides]
            parts[f"the costs of {detector!r}"] = _by_lane(stakes, len(indices))
    if design.mixture is not None:
        weights = design.draw(0, streams)[2]["weight"]
        parts["the mixture for min_pfa"] = np.log(_finite(weights) + 1e-300)
    return parts, jax.tree.map(lambda x: x[0], data[1])


def _normals(streams: np.ndarray, size: int) -> np.ndarray:
    words = [branch(streams, Use.WARM_UP, axis)[0] for axis in range(size)]
    return ndtri((np.reshape(words, (size, streams.shape[1])) + 0.5) / 2**32)


@kernel
def _points(space: Space, normals: Array) -> tuple[Any, Array]:
    """Parameters spread over the prior, and its log density there, with the lanes last."""
    u = jnp.sqrt(jnp.diag(space.covariance)) * normals.T + space.mean
    return lanes_last(jax.vmap(space.constrain)(u))


def _log_ratio(model: BaseModel, xs: Any, params: Any) -> np.ndarray:
    values = log_likelihoods(model, summarise(model, xs), params)
    return np.arcsinh(_finite(values[0]) - _finite(values[1]))


def _finite(values: Any) -> np.ndarray:
    values = np.asarray(values)
    values = values.real + _GOLDEN * values.imag if values.dtype.kind == "c" else values
    return np.nan_to_num(values.astype(float), nan=0.123, posinf=4.567, neginf=-8.901)


def _sketch(rows: Any) -> np.ndarray:
    """A number for each row that moves with every value, whatever the array's units."""
    rows = _finite(rows).reshape(len(rows), -1)
    sizes = np.abs(rows)
    scale = sizes.max(1, initial=0.0)
    scale[scale == 0] = 1.0
    weights = 1 + (np.arange(1, rows.shape[1] + 1) * _GOLDEN) % 1
    return (rows / scale[:, None] * weights).sum(1) + np.log(scale)


def _by_lane(tree: Any, lanes: int) -> np.ndarray:
    sketches = [_sketch(x) * (1 + i * _GOLDEN % 1) for i, x in enumerate(jax.tree.leaves(tree))]
    return sum(sketches, np.zeros(lanes))


def _programs(design: Design, x: Any) -> dict[str, Any]:
    def score(model: BaseModel, x: Any) -> Any:
        points = [space.constrain(jnp.zeros(space.size)) for space in model.spaces]
        return points, [model.log_density(h, x, points[h][0]) for h in (0, 1)]

    def draw(model: BaseModel, x: Any) -> Any:
        key = jax.random.key(0)
        data = [model.draw_data(h, key, model.spaces[h].draw(key)[0]) for h in (0, 1)]
        return data, score(model, x)

    random = [truth.random for truth in (*design.truths, *design.rivals)]
    families = () if design.mixture is None else design.mixture.families
    programs = {"the model": _program(score, design.model, x)}
    programs["the simulator"] = _program(draw, design.source, x)
    programs["the signals"] = _summary(Counter(), jax.tree.leaves(random))
    for number, family in enumerate(f for f in families if f is not design.source):
        programs[f"family {number}"] = _program(draw, family, x)
    for detector in design.detectors:
        if isinstance(detector, Statistic) and (fn := detector.fn) is not None:
            programs[repr(detector)] = _program(lambda _, x, fn=fn: fn(x), None, x)
    return programs


def _program(function: Callable[..., Any], model: BaseModel | None, x: Any) -> dict[str, Any]:
    with tracing(model is None or model.runs_user_code):
        items = list(_contents(jax.make_jaxpr(function)(model, x)))
    operations = Counter(item for item in items if isinstance(item, str))
    # A space's other arrays are statistics of the prior's draws, which rounding moves.
    nodes = jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, Space))
    given = [(node.prior, node.fixed) if isinstance(node, Space) else node for node in nodes]
    constants = [item for item in items if not isinstance(item, str)]
    return _summary(operations, constants + jax.tree.leaves(given))


def _contents(item: Any) -> Iterator[Any]:
    """The names of a jaxpr's operations, and its constants as NumPy arrays, at every depth."""
    if isinstance(item, tuple | list):
        for part in item:
            yield from _contents(part)
    elif hasattr(item, "eqns"):
        jaxpr = getattr(item, "jaxpr", item)
        yield from map(_constant, getattr(item, "consts", ()))
        variables = [*jaxpr.outvars, *(v for equation in jaxpr.eqns for v in equation.invars)]
        yield from (_constant(v.val) for v in variables if hasattr(v, "val"))
        for equation in jaxpr.eqns:
            whole = {k: v for k, v in equation.params.items() if k in _WHOLE_NUMBERS}
            shapes = [variable.aval.str_short() for variable in equation.outvars]
            yield f"{equation.primitive.name}{whole}{shapes}"
            yield from _contents(list(equation.params.values()))


def _constant(value: Any) -> np.ndarray:
    is_key = isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(value) if is_key else value)


def _summary(operations: Counter[str], constants: list[Any]) -> dict[str, Any]:
    """Order is left out, because NumPyro's differs from one process to the next."""
    sketches = np.sort([_sketch(np.asarray(constant)[None])[0] for constant in constants])
    text = repr(sorted(operations.items()))
    return {
        "operations": hashlib.sha256(text.encode()).hexdigest()[:32],
        "constants": [float(sketches[i::8].sum()) for i in range(8)],
    }
