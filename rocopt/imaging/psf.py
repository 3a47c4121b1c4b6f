"""The image of a point source, at any sub-pixel offset."""

import numpy as np
from scipy import ndimage, signal

from rocopt.imaging.pixels import fill_gaps


class Psf:
    """One stamp per channel, shifted by cubic spline and zero beyond its edge.

    `stamps` is (channels, y, x) and `centers` holds each channel's (x, y).
    """

    def __init__(self, stamps: np.ndarray, centers: np.ndarray) -> None:
        self.stamps, self.centers = stamps, centers
        # A border of zeros keeps the values continuous at the stamp's edge.
        self._splines = [
            ndimage.spline_filter(np.pad(stamp, 1), mode="constant") for stamp in stamps
        ]

    def at(self, dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
        """Values at offsets from the source, with a leading axis of channels."""
        dx, dy = np.broadcast_arrays(dx, dy)
        return np.stack(
            [
                ndimage.map_coordinates(spline, [dy + y, dx + x], prefilter=False)
                for spline, (x, y) in zip(self._splines, self.centers + 1, strict=True)
            ]
        )

    def binned(self, size: int) -> "Psf":
        """The PSF as seen by square cells of `size` pixels; offsets stay in pixels."""
        box = np.full((size, size), size**-2.0)
        stamps = np.stack([signal.convolve2d(stamp, box) for stamp in self.stamps])
        return Psf(stamps, self.centers + (size - 1) / 2)

    def reach(self, fraction: float) -> float:
        """The distance in pixels beyond which the PSF is under this fraction of its peak."""
        peaks = self.stamps.max(axis=(1, 2), keepdims=True)
        channel, y, x = np.nonzero(np.abs(self.stamps) >= min(fraction, 1.0) * peaks)
        return float(np.hypot(x - self.centers[channel, 0], y - self.centers[channel, 1]).max())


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
