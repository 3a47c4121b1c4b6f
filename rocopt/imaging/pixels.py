"""Image operations that neither spread missing pixels nor wrap round the frame."""

import numpy as np
from scipy import ndimage

_NEIGHBOURS = np.array([[0.1, 1.0, 0.1], [1.0, 0.0, 1.0], [0.1, 1.0, 0.1]])


def fill_gaps(image: np.ndarray) -> np.ndarray:
    """Replace a NaN by the mean of its neighbours, if it has at least two beside it."""
    known = np.isfinite(image)
    total = ndimage.correlate(np.where(known, image, 0.0), _NEIGHBOURS, mode="constant")
    weight = ndimage.correlate(known.astype(float), _NEIGHBOURS, mode="constant")
    return np.where(known, image, total / np.where(weight >= 2, weight, np.nan))


def smooth(images: np.ndarray, known: np.ndarray, sigma: float) -> np.ndarray:
    """Gaussian average over the last two axes, of the `known` pixels only."""
    total = ndimage.gaussian_filter(np.where(known, images, 0.0), sigma, axes=(-2, -1))
    return total / np.maximum(ndimage.gaussian_filter(known.astype(float), sigma), 1e-12)


def bin_pixels(images: np.ndarray, size: int) -> np.ndarray:
    """Mean of each square of `size` pixels a side; incomplete squares are left out."""
    *lead, height, width = images.shape
    rows, columns = height // size, width // size
    whole = images[..., : rows * size, : columns * size]
    return whole.reshape(*lead, rows, size, columns, size).mean(axis=(-3, -1))
