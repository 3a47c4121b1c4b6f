"""Weighted datasets, from which the PFA and PD of any test follow at every point of two grids."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import ArrayLike

from rocopt.compute.kernels import cast, kernel
from rocopt.compute.namespaces import log_mixture

#: For each of several starts, the logs of H0's multipliers and of H1's unnormalised density.
Logits = tuple[Array, Array]

_STEPS = 300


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

    def region(
        self, scores: np.ndarray, pfa: float, null: np.ndarray | None = None
    ) -> tuple[np.ndarray, float]:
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

    def hardest(
        self, pfa: float, start0: np.ndarray, start1: np.ndarray, even: ArrayLike = False
    ) -> tuple[np.ndarray, np.ndarray]:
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
def _descend(h0: Array, h1: Array, pfa: Array, evenness: Array, logits: Logits) -> list[Array]:
    """Minimise Σ (λ·p1 − μ·p0)⁺ + pfa · Σ μ over densities λ and multipliers μ ≥ 0.

    That is the dual of the maximin test (Lehmann and Romano, 2005, chapter 8). It is convex, and at
    any λ and μ it bounds the worst-case PD of every test from above.
    """
    adam = optax.adam(optax.cosine_decay_schedule(0.25, _STEPS), b1=0.7, b2=0.9, eps=1e-12)

    def bound(logits: Logits) -> Array:
        multipliers = jnp.exp(logits[0])
        excess = jax.nn.softmax(logits[1]) @ h1 - multipliers @ h0
        bounds = jax.nn.relu(excess).sum(1) + pfa * multipliers.sum(1)
        logs = [jax.nn.log_softmax(jnp.maximum(part, -1e3)) for part in logits]
        entropy = -sum((jnp.exp(part) * part).sum(1) for part in logs)
        return (bounds - evenness * jax.lax.stop_gradient(bounds) * entropy).sum()

    def step(_: Array, carry: tuple[Logits, optax.OptState]) -> tuple[Logits, optax.OptState]:
        updates, state = adam.update(jax.grad(bound)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    found = jax.lax.fori_loop(0, _STEPS, step, (logits, adam.init(logits)))[0]
    return [jax.nn.softmax(part) for part in found]
