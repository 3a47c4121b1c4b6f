"""Why a dataset failed. Kernels carry these codes as data, and the host explains them."""

import warnings
from collections import Counter
from enum import IntEnum
from functools import reduce
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

#: A `Status` for each dataset.
Statuses = Annotated[np.ndarray, "rows, int8"]
_NAMED_DATASETS = 8


class Status(IntEnum):
    """The outcome for one dataset. Saved studies hold these numbers."""

    OK = 0
    NO_DENSITY = 1
    IMPROPER = 2
    IMPRECISE = 3
    UNFINISHED = 4
    POOR_MIXING = 5
    NOISY_EVIDENCE = 6
    NO_MAXIMUM = 7
    NULL_UNDEFINED = 8
    NAN_GRADIENT = 9
    MISSED_MASS = 10
    DIVERGENT = 11
    NAN_SCORE = 12
    HEAVY_WEIGHTS = 13
    PRIOR_MASS = 14
    COARSE_QUADRATURE = 15

    @property
    def reason(self) -> str:
        """The cause in words, with the remedy if there is one."""
        return _REASONS[self]


_REASONS = {
    Status.OK: "no failure",
    Status.NO_DENSITY: "the likelihood is NaN or zero wherever it was tried (look for NaN data)",
    Status.IMPROPER: "the posterior never settles, so it may be improper (use a proper prior)",
    Status.IMPRECISE: "the posterior is too narrow for the arithmetic (rescale the parameters)",
    Status.UNFINISHED: "the chain ran out of likelihood evaluations",
    Status.POOR_MIXING: "the chain is stuck or mixes too slowly (try the other sampler)",
    Status.NOISY_EVIDENCE: "the Bayes factor's error stayed too large (raise `evaluations`)",
    Status.NO_MAXIMUM: "the likelihood was still rising when the search stopped",
    Status.NULL_UNDEFINED: "the likelihood is NaN or infinite at the null",
    Status.NAN_GRADIENT: "the gradient is NaN where the density is finite (use sampler='slice')",
    Status.MISSED_MASS: "the search kept finding new modes (narrow the prior, or split it)",
    Status.DIVERGENT: "too many NUTS trajectories diverged (reparametrise the model)",
    Status.NAN_SCORE: "a detector's score is NaN",
    Status.HEAVY_WEIGHTS: "a few importance samples hold the evidence, so its error is unknown",
    Status.PRIOR_MASS: "the prior's density does not integrate to 1 (check its log_prob)",
    Status.COARSE_QUADRATURE: "the integral over the latent parameters does not settle",
}


class FailedDatasets(UserWarning):
    """Some datasets failed even after being run again with more effort."""


def failing(faulty: ArrayLike, code: Status) -> Statuses:
    """`code` wherever `faulty` holds, and OK elsewhere."""
    return np.where(np.asarray(faulty), code, Status.OK).astype(np.int8)


def first_failure(*statuses: ArrayLike) -> Statuses:
    """For each dataset, the first of its `statuses` that is not OK."""

    def earlier(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.where(first == Status.OK, second, first)

    return reduce(earlier, map(np.asarray, statuses)).astype(np.int8)


def explain(status: Statuses) -> str:
    """One sentence for each kind of failure, naming the first few datasets."""
    sentences = []
    for code, count in Counter(status[status != Status.OK].tolist()).most_common():
        noun = "Dataset" if count == 1 else "Datasets"
        named = ", ".join(map(str, np.flatnonzero(status == code)[:_NAMED_DATASETS]))
        more = f" and {count - _NAMED_DATASETS:,} more" if count > _NAMED_DATASETS else ""
        sentences.append(f"{noun} {named}{more}: {Status(code).reason}.")
    return " ".join(sentences)


def warn_of_failures(status: Statuses) -> None:
    """Tell the caller of a public function which datasets failed."""
    if status.any():
        summary = f"{np.count_nonzero(status):,} of {len(status):,} datasets failed."
        warnings.warn(f"{summary} {explain(status)}", FailedDatasets, stacklevel=3)
