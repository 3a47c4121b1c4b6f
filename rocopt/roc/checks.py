"""Checks of scores and weights, each naming the cause and the remedy."""

import numpy as np
from numpy.typing import ArrayLike


class TooFewDatasets(ValueError):
    """The sample cannot support an answer, as at a PFA too low for its H0 datasets."""


def real_array(values: ArrayLike, name: str) -> np.ndarray:
    """Floats with the order and the ties of `values`; float32 and float64 are not copied."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Fill or remove them first.")
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got dtype {array.dtype}.")
    if array.dtype in (np.float32, np.float64):
        return array
    converted = array.astype(np.float64)
    if array.dtype.kind != "f" and np.abs(converted).max(initial=0) >= 2**53:
        raise ValueError(
            f"{name} has integers past 2**53, which float64 would merge. Pass their ranks instead."
        )
    return converted


def require_distinct(*samples: ArrayLike) -> None:
    """Refuse scores that are more precise than float64, if it would make any two of them tie."""
    arrays = [np.asarray(sample) for sample in samples]
    if any(array.dtype.kind == "f" and array.dtype.itemsize > 8 for array in arrays):
        distinct = np.unique(np.concatenate(arrays, axis=None))
        with np.errstate(over="ignore"):
            merged = len(np.unique(distinct.astype(float))) < len(distinct)
        if merged:
            raise ValueError(
                f"The scores have distinct {distinct.dtype} values that float64 would merge. Pass "
                "their ranks among both hypotheses' scores instead."
            )


def score_vector(values: ArrayLike, name: str) -> np.ndarray:
    """One score per dataset, given flat or as a single column."""
    array = real_array(values, name)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must hold one score per dataset, got shape {array.shape}.")
    return array.reshape(-1)


def score_matrix(
    values: ArrayLike, failed: ArrayLike | None, side: str
) -> tuple[np.ndarray, np.ndarray]:
    """Scores as (datasets, columns), and the mask of failed datasets, for side "h0" or "h1"."""
    scores, label = real_array(values, f"The {side.upper()} scores"), side.upper()
    if scores.ndim not in (1, 2):
        raise ValueError(f"The {label} scores must be (datasets, columns), got {scores.shape}.")
    if scores.size == 0:
        raise ValueError(f"There are no {label} scores. A ROC needs scores under both hypotheses.")
    scores = scores.reshape(len(scores), -1)
    mask = np.zeros(len(scores), bool) if failed is None else np.array(failed)
    if mask.dtype != bool or mask.shape != (len(scores),):
        raise ValueError(
            f"{side}_failed must be a boolean mask of shape ({len(scores)},), "
            f"got {mask.dtype} of shape {mask.shape}."
        )
    if mask.all():
        raise TooFewDatasets(f"All {mask.size} {label} datasets failed, so none can be ranked.")
    undefined = np.isnan(scores.max(axis=1)) & ~mask
    if undefined.any():
        raise ValueError(
            f"{undefined.sum()} of {mask.size} {label} datasets have a NaN score, the first at "
            f"index {undefined.argmax()}. Mend them, or mark them in {side}_failed."
        )
    return scores, mask


def importance_weights(values: ArrayLike | None, datasets: int) -> np.ndarray | None:
    """Weights p0/q, one per H0 dataset."""
    if values is None:
        return None
    weights = real_array(values, "h0_weights").astype(np.float64)
    if weights.shape != (datasets,):
        raise ValueError(f"h0_weights must have shape ({datasets},), got {weights.shape}.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError(
            "h0_weights must be finite, not negative and not all zero: pass p0/q, not its log."
        )
    # A few dominant weights say nothing about the mean, and may still serve the far tail.
    relative = weights / weights.max()
    effective = relative.sum() ** 2 / np.square(relative).sum()
    if effective > min(50, datasets / 2) and abs(np.log(weights.mean())) > 6 / np.sqrt(effective):
        raise ValueError(
            f"h0_weights average {weights.mean():.3g}, but importance weights p0/q average 1. "
            "Pass the ratio of normalised densities, without rescaling it."
        )
    return weights
