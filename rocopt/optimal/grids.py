"""One pool of datasets that gives a test's PFA and PD at every point of two parameter grids.

Each point contributes datasets, and every dataset is weighted to every point by its density there
over the pool's. H1's points then supply the rare datasets that decide a low PFA.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from rocopt.base.arguments import seed_number, whole_number
from rocopt.compute.devices import size_in_bytes
from rocopt.compute.kernels import cast, kernel, to_host
from rocopt.compute.lanes import lanes_last
from rocopt.compute.streams import Use, branch, dataset_streams, jax_keys
from rocopt.detectors.conditional import at_points, grid_points, log_evidence, log_mixture, stacked
from rocopt.inference.analysis import analyse
from rocopt.inference.options import Plan, offered_plan
from rocopt.inference.status import Status, explain
from rocopt.inference.target import summarise
from rocopt.inference.widths import batch_width
from rocopt.models import BaseModel
from rocopt.models.base import check_model
from rocopt.models.simulation import Truth, one_of_batch, simulate
from rocopt.runs.collect import over_batches

MAX_VALUES = 2**27
_FIRST_STREAM = 10
_STEPS = 300
_NAMES = "null_signals", "signals"


@dataclass(frozen=True, eq=False)
class Grids:
    """A model, and each hypothesis's points: None where it is simple or keeps its prior."""

    model: BaseModel
    points: tuple[Any, Any]
    datasets: int
    seed: int

    @staticmethod
    def of(model: Any, signals: Any, null_signals: Any, datasets: Any, seed: Any) -> "Grids":
        """From a user's arguments. By default there are as many datasets as are quick to run."""
        given = zip((null_signals, signals), _NAMES, strict=True)
        h0, h1 = (None if grid is None else grid_points(grid, name) for grid, name in given)
        grids = Grids(check_model(model), (h0, h1), 0, seed_number(seed))
        most = MAX_VALUES // (2 * sum(grids.sizes))
        if datasets is None:
            datasets = min(20_000 if grids.integrates else 200_000, most)
        return Grids(
            model, grids.points, whole_number("datasets", datasets, 1000, most), grids.seed
        )

    @property
    def sizes(self) -> list[int]:
        return [1 if points is None else len(points) for points in self.points]

    @cached_property
    def parameters(self) -> list[Any]:
        return list(map(stacked, self.model.spaces, self.points, _NAMES))

    @property
    def integrates(self) -> bool:
        return any(params is None for params in self.parameters)

    def pool(self, number: int = 0) -> "Pool":
        """A pool of its own for each `number`."""
        counts = [-(-self.datasets // size) * size for size in self.sizes]
        sides = [self._densities(h, counts[h], _FIRST_STREAM + 2 * number + h) for h in (0, 1)]
        logs = [np.ascontiguousarray(np.concatenate(parts).T) for parts in zip(*sides, strict=True)]
        if not all((part < np.inf).all() for part in logs):
            raise ValueError("The likelihood is NaN or infinite at some of the grid's points.")
        means = [
            log_mixture(part, np.full(len(part), n / len(part)))
            for part, n in zip(logs, counts, strict=True)
        ]
        logs = [part - np.logaddexp(*means) for part in logs]
        if not all(np.isfinite(part.max(1)).all() for part in logs):
            raise ValueError("Some simulated datasets have no likelihood: try rocopt.check(model).")
        # A random order breaks ties between datasets without favouring either hypothesis.
        order = np.random.default_rng(self.seed).permutation(sum(counts))
        h0, h1 = (part.take(order, 1) for part in logs)
        return Pool(h0, h1)

    def _densities(self, h: int, count: int, stream: int) -> list[np.ndarray]:
        """The (datasets, points) log densities under H0 and H1, of datasets drawn under `h`."""
        model, parameters, integrates = self.model, self.parameters, self.integrates
        plan = offered_plan(model, 0, "auto", None) if integrates else Plan()
        truth = Truth(model.spaces[h], None, _NAMES[h]) if parameters[h] is None else None

        def true_params(indices: np.ndarray, streams: np.ndarray) -> Any:
            if truth is None:
                return lanes_last(jax.tree.map(lambda x: x[indices % len(x)], parameters[h]))
            return _from_prior(model, truth, branch(streams, Use.TRUTH), h=h)

        def work(indices: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
            streams = dataset_streams(self.seed, stream, indices)
            xs = simulate(model, true_params(indices, streams), branch(streams, Use.DATA), h=h)
            summaries, status = summarise(model, xs), np.zeros(len(indices), np.int8)
            found = analyse(model, summaries, streams, plan) if integrates else None

            def under(k: int) -> np.ndarray:
                if parameters[k] is None:
                    return log_evidence(found, plan, k)
                return to_host(at_points(model, summaries, parameters[k], status, h=k))

            with np.errstate(all="ignore"):
                return [under(k).T for k in (0, 1)], status if found is None else found.status

        one = np.zeros((2, 1), np.uint32)
        x = one_of_batch(simulate.shapes(model, true_params(np.zeros(1, int), one), one, h=h))
        width = batch_width(model, x, plan)
        if not integrates:
            width = max(width, min(2**21 // size_in_bytes(x), 8192, 2 ** count.bit_length() // 2))
        logs, status = over_batches(work, count, width)
        if (status != Status.OK).any():
            raise ValueError(f"Some of the datasets under H{h} failed. {explain(status)}")
        return logs


@kernel
def _from_prior(model: BaseModel, truth: Truth, streams: Array, *, h: int) -> Any:
    from_keys = jax.vmap(lambda key: truth.draw(model.spaces[h], key), out_axes=-1)
    return from_keys(jax_keys(streams))


class Pool:
    """(points, datasets) log weights, such that a sum over a region is its probability."""

    def __init__(self, log_h0: np.ndarray, log_h1: np.ndarray) -> None:
        self.logs = log_h0, log_h1
        # Scaling each row to a sum of 1 removes much of the noise.
        gaps = (part - part.max(1, keepdims=True) for part in self.logs)
        rows = (np.exp(part.astype(np.float32)) for part in gaps)
        self.h0, self.h1 = (part / part.sum(1, keepdims=True) for part in rows)

    def part(self, index: int, parts: int) -> "Pool":
        """One of several independent pieces."""
        return Pool(*(np.array_split(logs, parts, 1)[index] for logs in self.logs))

    def scores(self, weights0: np.ndarray, weights1: np.ndarray) -> np.ndarray:
        """The log ratio of two mixtures of the points."""
        under0, under1 = map(log_mixture, self.logs, (weights0, weights1))
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(under1 - under0, nan=-np.inf, posinf=np.inf, neginf=-np.inf)

    def region(self, scores: np.ndarray, pfa: float, null: Any = None) -> tuple[np.ndarray, float]:
        """The most datasets, by falling score, that keep to `pfa` at every point of H0.

        Also the next score after them. With weights `null`, the PFA is that of their mixture.
        """
        order = np.argsort(-scores)
        rows = self.h0 if null is None else [null @ self.h0]
        count = min(row[order].cumsum(dtype=float).searchsorted(pfa, "right") for row in rows)
        inside = np.zeros(len(scores), bool)
        inside[order[:count]] = True
        return inside, float(scores[order[min(count, len(order) - 1)]])

    def pd(self, inside: np.ndarray) -> np.ndarray:
        """The PD at each point of H1, for a region or for each row of several."""
        return np.minimum(inside.astype(np.float32) @ self.h1.T, 1, dtype=float)

    def hardest(self, pfa: float, start0: Any, start1: Any, even: Any = False) -> tuple[Any, Any]:
        """From rows of starting weights, those whose best test has the least PD. Zeros stay zero.

        In rows marked `even`, the most even density wins among those that tie within the noise.
        """
        levels = [
            self.region(self.scores(*pair), pfa, pair[0])[1]
            for pair in zip(start0, start1, strict=True)
        ]
        with np.errstate(divide="ignore"):
            logits = np.log(start0) + np.clip(levels, -20, 20)[:, None], np.log(start1)
        evenness = np.broadcast_to(even, len(start0)) * 4 / np.sqrt(self.h0.shape[1])
        found = _descend(self.h0, self.h1, *cast((np.array(pfa), evenness, logits), np.float32))
        return tuple((w := np.asarray(x, float)) / w.sum(1, keepdims=True) for x in found)  # type: ignore[return-value]


@kernel
def _descend(h0: Array, h1: Array, pfa: Array, evenness: Array, logits: Any) -> list[Array]:
    """Minimise Σ (λ·p1 − μ·p0)⁺ + pfa · Σ μ over densities λ and multipliers μ ≥ 0.

    That is the dual of the maximin test. It is convex, and at any λ and μ it bounds the worst-case
    PD of every test from above.
    """
    adam = optax.adam(optax.cosine_decay_schedule(0.25, _STEPS), b1=0.7, b2=0.9, eps=1e-12)

    def bound(logits: Any) -> Array:
        multipliers = jnp.exp(logits[0])
        excess = jax.nn.softmax(logits[1]) @ h1 - multipliers @ h0
        bounds = jax.nn.relu(excess).sum(1) + pfa * multipliers.sum(1)
        logs = [jax.nn.log_softmax(jnp.maximum(part, -1e3)) for part in logits]
        entropy = -sum((jnp.exp(part) * part).sum(1) for part in logs)
        return (bounds - evenness * jax.lax.stop_gradient(bounds) * entropy).sum()

    def step(_: Array, carry: Any) -> Any:
        updates, state = adam.update(jax.grad(bound)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    found = jax.lax.fori_loop(0, _STEPS, step, (logits, adam.init(logits)))[0]
    return [jax.nn.softmax(part) for part in found]
