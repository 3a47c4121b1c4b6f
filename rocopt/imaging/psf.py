"""The image of a point source, at any sub-pixel offset."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from rocopt.imaging.pixels import fill_gaps

#: Row k holds the coefficients of t^k in the weights of four neighbouring knots.
_CUBIC_B_SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


class Psf:
    """One stamp per channel, shifted by cubic spline and zero beyond its edge.

    `stamps` is (channels, y, x) and `centers` holds each channel's (x, y).
    """

    def __init__(self, stamps: np.ndarray, centers: np.ndarray) -> None:
        self.stamps, self.centers = stamps, centers
        # A border of zeros keeps the values continuous at the stamp's edge.
        self._splines = [
            np.pad(ndimage.spline_filter(np.pad(stamp, 1), mode="mirror"), (1, 2), "reflect")
            for stamp in stamps
        ]

    def at(self, x: np.ndarray, y: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The light of unit sources at each (x, y), in the pixels at whole `columns` and `rows`.

        The result is (channels, sources, pixels).
        """
        padded_centers = self.centers + 1
        channels = [
            _shifted(spline, center_x - x, center_y - y, columns, rows)
            for spline, (center_x, center_y) in zip(self._splines, padded_centers, strict=True)
        ]
        return np.stack(channels)

    def binned(self, size: int) -> "Psf":
        """The PSF as seen by square cells of `size` pixels; offsets stay in pixels."""
        padded = np.pad(self.stamps, [(0, 0), *[(size - 1, size - 1)] * 2])
        stamps = sliding_window_view(padded, (size, size), (1, 2)).mean((-2, -1))
        return Psf(stamps, self.centers + (size - 1) / 2)

    def reach(self, fraction: float) -> float:
        """The distance in pixels beyond which the PSF is under this fraction of its peak."""
        peaks = self.stamps.max(axis=(1, 2), keepdims=True)
        channel, y, x = np.nonzero(np.abs(self.stamps) >= min(fraction, 1.0) * peaks)
        return float(np.hypot(x - self.centers[channel, 0], y - self.centers[channel, 1]).max())


def _shifted(
    spline: np.ndarray, x: np.ndarray, y: np.ndarray, columns: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """A cubic spline at (columns + x, rows + y) for each (x, y), as (sources, pixels).

    A source has the same sub-pixel offset from every pixel, so one set of 4 × 4 weights shifts its
    whole image.
    """
    (row_weights, row), (column_weights, column) = _taps(y, rows), _taps(x, columns)
    height, width = (size - 4 for size in spline.shape)
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    if not inside.any():
        return np.zeros(inside.shape)
    top, left = max(row.min(), 0), max(column.min(), 0)
    windows = sliding_window_view(spline[top : row.max() + 4, left : column.max() + 4], (4, 4))
    weights = (row_weights[:, :, None] * column_weights[:, None]).reshape(-1, 16)
    images = weights @ windows.reshape(-1, 16).T
    # Each source's pixels are picked from its own shifted image, by their flat index.
    starts = np.arange(len(x))[:, None] * images.shape[1] - top * windows.shape[1] - left
    return images.take(row * windows.shape[1] + column + starts, mode="clip") * inside


def _taps(offsets: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights of four neighbouring knots for each offset, and the first knot at each pixel."""
    whole, part = np.divmod(offsets[:, None], 1)
    return part ** np.arange(4) @ _CUBIC_B_SPLINE, whole.astype(int) + pixels


def clean_stamp(stamp: np.ndarray) -> np.ndarray:
    """Interpolate lone missing pixels, and take wider gaps, away from the core, as zero."""
    stamp = fill_gaps(stamp)
    gaps = ~np.isfinite(stamp)
    stamp[gaps] = 0.0
    if stamp.max() <= max(0.0, -stamp.min()):
        raise ValueError("psf must have a positive peak. Give an unsaturated image of the star.")
    if stamp[ndimage.binary_dilation(gaps)].max(initial=0.0) > stamp.max() / 2:
        raise ValueError("psf has a hole of missing pixels in its core. Give an unsaturated image.")
    return stamp


def measure_core(stamp: np.ndarray) -> tuple[float, float, float]:
    """Centroid (x, y) and FWHM, in pixels, of the region above half the peak."""
    step = 0.1 if max(stamp.shape) <= 128 else 0.5
    axes = [np.linspace(0, size - 1, round((size - 1) / step) + 1) for size in stamp.shape]
    fine = ndimage.map_coordinates(stamp, np.meshgrid(*axes, indexing="ij"))
    excess = fine - fine.max() / 2
    regions, _ = ndimage.label(excess > 0)
    core = regions == regions.flat[fine.argmax()]
    y, x = ndimage.center_of_mass(excess * core)
    return x * step, y * step, 2 * step * float(np.sqrt(core.sum() / np.pi))
