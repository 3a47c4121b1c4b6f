"""What the engines find out about a batch of datasets."""

from typing import Any, NamedTuple

import numpy as np

from rocopt.inference.chains.lr_chain import LrChain, WeightedLr
from rocopt.inference.evidence import Evidence


class Maxima(NamedTuple):
    """Each hypothesis's largest log likelihood, as (datasets, 2), and the parameters there."""

    values: np.ndarray
    params: tuple[Any, Any]

    @property
    def log_glrt01(self) -> np.ndarray:
        return self.values[:, 0] - self.values[:, 1]


class Posterior(NamedTuple):
    """What a `Plan` asked for, with the datasets on the first axis of every array."""

    status: np.ndarray
    attempts: np.ndarray
    divergences: np.ndarray
    #: The log likelihood of a point null, and otherwise 0.
    null: np.ndarray
    chain: LrChain | None
    weighted: WeightedLr | None
    evidence: tuple[Evidence | None, Evidence] | None
    maxima: Maxima | None
    #: For each hypothesis but a point null, its parameters and their posterior weights.
    samples: tuple[Any, ...] | None = None

    def scaled_log_fbf01(self, powers: Any) -> tuple[np.ndarray, np.ndarray]:
        """log FBF(b) / (1 − b) at the plan's `powers`, and its standard error."""
        assert self.evidence is not None
        powers = np.asarray(powers)
        with np.errstate(all="ignore"):
            value1, error1 = self.evidence[1].scaled(powers)
            if self.evidence[0] is None:
                return self.null[:, None] - value1, error1
            value0, error0 = self.evidence[0].scaled(powers)
            return value0 - value1, np.hypot(error0, error1)
