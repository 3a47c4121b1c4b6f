"""Weighted datasets, from which the PFA and PD of any test follow at every point of two grids."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import ArrayLike

from rocopt.compute.kernels import cast, kernel
from rocopt.compute.namespaces import log_mixture

#: The logs of H0's Lagrange multipliers and of H1's unnormalised density, each as (starts, points).
Logits = tuple[Array, Array]

PerPointAndDataset = Annotated[np.ndarray, "points datasets"]

#: The steps of Adam in a search for the least favourable densities.
_STEPS = 300


class Pool:
    """The importance weights of one set of datasets, for each point of H0's grid and of H1's.

    A test is the set of datasets that it detects, its critical region. The sum of a point's weights
    over that region estimates the test's PFA or PD at that point.

    Attributes:
        logs: The unnormalised log weights for H0's points, and those for H1's.
        h0: The self-normalised weights for H0's points, as (points, datasets).
        h1: The same for H1's points.
    """

    def __init__(self, log_h0: PerPointAndDataset, log_h1: PerPointAndDataset) -> None:
        self.logs = log_h0, log_h1
        # Scaling each row to a sum of 1 removes much of the Monte Carlo noise.
        shifted = (part - part.max(1, keepdims=True) for part in self.logs)
        rows = (np.exp(part.astype(np.float32)) for part in shifted)
        self.h0, self.h1 = (part / part.sum(1, keepdims=True) for part in rows)

    def part(self, index: int, parts: int) -> "Pool":
        """One of `parts` disjoint subsets of the datasets, for batch-means standard errors."""
        return Pool(*(np.array_split(logs, parts, 1)[index] for logs in self.logs))

    def scores(self, weights0: np.ndarray, weights1: np.ndarray) -> np.ndarray:
        """Each dataset's log likelihood ratio of H1 to H0, as mixtures with these weights."""
        under0, under1 = map(log_mixture, self.logs, (weights0, weights1))
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(under1 - under0, nan=-np.inf, posinf=np.inf, neginf=-np.inf)

    def region(
        self, scores: np.ndarray, pfa: float, null: np.ndarray | None = None
    ) -> tuple[np.ndarray, float]:
        """The critical region of a threshold test on `scores`, and its threshold.

        The region is a mask of the highest-scoring datasets: as many as keep the PFA within `pfa`
        at every point of H0. With the weights `null`, only the PFA of that mixture of H0's points
        is limited. The threshold is the highest score outside the region.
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

    def least_favourable_weights(
        self, pfa: float, start0: np.ndarray, start1: np.ndarray, even: ArrayLike = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The weights on H0's and H1's points whose Neyman–Pearson test has the lowest PD.

        Args:
            pfa: The limit on the PFA.
            start0: Starting weights on H0's points, as (starts, points). Zeros stay zero.
            start1: The same for H1's points.
            even: For each start, whether to add an entropy bonus. It favours the most even density
                among those that tie within the Monte Carlo noise.

        Returns:
            The weights that were found, in the shapes of `start0` and `start1`.
        """
        # H0's multipliers start as its weights times the threshold of the starting test.
        log_thresholds = [
            self.region(self.scores(*pair), pfa, pair[0])[1]
            for pair in zip(start0, start1, strict=True)
        ]
        with np.errstate(divide="ignore"):
            logits = np.log(start0) + np.clip(log_thresholds, -20, 20)[:, None], np.log(start1)
        evenness = np.broadcast_to(even, len(start0)) * 4 / np.sqrt(self.h0.shape[1])
        found = _minimise_dual(
            self.h0, self.h1, *cast((np.array(pfa), evenness, logits), np.float32)
        )
        found0, found1 = (np.asarray(weights, float) for weights in found)
        return found0 / found0.sum(1, keepdims=True), found1 / found1.sum(1, keepdims=True)


@kernel
def _minimise_dual(
    h0: Array, h1: Array, pfa: Array, evenness: Array, logits: Logits
) -> list[Array]:
    """Minimise Σ (λ·p1 − μ·p0)⁺ + pfa · Σ μ over densities λ and multipliers μ ≥ 0.

    That is the dual of the maximin test (Lehmann and Romano, 2005, chapter 8). It is convex, and at
    any λ and μ it bounds the worst-case PD of every test from above.

    The minimiser is Adam (Kingma and Ba, 2015). It returns μ and λ, each normalised to a sum of 1.
    """
    adam = optax.adam(optax.cosine_decay_schedule(0.25, _STEPS), b1=0.7, b2=0.9, eps=1e-12)

    def objective(logits: Logits) -> Array:
        multipliers = jnp.exp(logits[0])
        excess = jax.nn.softmax(logits[1]) @ h1 - multipliers @ h0
        bounds = jax.nn.relu(excess).sum(1) + pfa * multipliers.sum(1)
        logs = [jax.nn.log_softmax(jnp.maximum(part, -1e3)) for part in logits]
        entropy = -sum((jnp.exp(part) * part).sum(1) for part in logs)
        return (bounds - evenness * jax.lax.stop_gradient(bounds) * entropy).sum()

    def step(_: Array, carry: tuple[Logits, optax.OptState]) -> tuple[Logits, optax.OptState]:
        updates, state = adam.update(jax.grad(objective)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    found = jax.lax.fori_loop(0, _STEPS, step, (logits, adam.init(logits)))[0]
    return [jax.nn.softmax(part) for part in found]
