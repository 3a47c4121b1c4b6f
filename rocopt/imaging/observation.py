"""A checked sequence of frames, and its geometry."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from rocopt.imaging.pixels import fill_gaps
from rocopt.imaging.psf import Psf, clean_stamp, measure_core
from rocopt.imaging.reading import Input, read_angles, read_image
from rocopt.imaging.units import without_unit

MIN_FRAMES, MAX_FRAMES = 3, 1000
MAX_CHANNELS = 100
MANY_FRAMES = 200


@dataclass(frozen=True, eq=False)
class Observation:
    """Frames of a rotating field. Make one with `load`.

    A source at (separation, theta) lies at the angle theta - angles[k] in frame k. Pixels are
    0-based with centres at integers, and theta is in degrees from +x towards +y.

    Attributes:
        cube: The frames, as (channels, frames, y, x). Pixels that are not `usable` are NaN.
        angles: The rotation of each frame in degrees, negated if `load` was given `reverse`.
        psf: The image of a source of unit flux in each channel.
        center: The star's (x, y).
        fwhm: The full width of the PSF at half its maximum, in pixels.
        notes: What `load` assumed about the data, or changed in them.
    """

    cube: np.ndarray = field(repr=False)
    angles: np.ndarray = field(repr=False)
    psf: Psf = field(repr=False)
    center: tuple[float, float]
    fwhm: float
    notes: tuple[str, ...]

    @property
    def usable(self) -> np.ndarray:
        """A [y, x] mask of the pixels that are used."""
        return np.isfinite(self.cube[0, 0])

    def position(self, separation: ArrayLike, theta: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The (x, y) at rotation angle 0, for `separation` in pixels and `theta` in degrees."""
        separation = without_unit("separation", separation)
        theta = without_unit("theta", theta, "in degrees")
        offset = np.asarray(separation) * np.exp(1j * np.radians(theta))
        return self.center[0] + offset.real, self.center[1] + offset.imag

    def polar(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The separation of (x, y) from the star in pixels, and its theta from 0 to 360 degrees."""
        dx, dy = np.subtract(x, self.center[0]), np.subtract(y, self.center[1])
        return np.hypot(dx, dy), np.degrees(np.arctan2(dy, dx)) % 360

    def track(self, x: float, y: float) -> tuple[np.ndarray, np.ndarray]:
        """The x and the y in each frame of a source that is at (x, y) at rotation angle 0."""
        separation, theta = self.polar(x, y)
        return self.position(separation, theta - self.angles)

    def profiles(self, x: float, y: float) -> np.ndarray:
        """A source of unit flux at (x, y), in the shape of `cube`."""
        rows, columns = np.indices(self.cube.shape[2:]).reshape(2, -1)
        return self.psf.at(*self.track(x, y), columns, rows).reshape(self.cube.shape)

    def __str__(self) -> str:
        channels, frames, height, width = self.cube.shape
        summary = (
            f"{frames} frames of {width} x {height} pixels in {channels} "
            f"channel{'s' * (channels > 1)}, turning {np.ptp(self.angles):.1f}°. "
            f"Star at x = {self.center[0]:g}, y = {self.center[1]:g} (0-based); "
            f"FWHM {self.fwhm:.2f} px."
        )
        return "\n".join([summary, *self.notes])


def load(
    cube: Input,
    angles: Input,
    psf: Input,
    *,
    center: Sequence[float] | None = None,
    reverse: bool = False,
    psf_center: Sequence[float] | None = None,
    fwhm: float | None = None,
) -> Observation:
    """Read and check a sequence. Each of the first three arguments is an array or a file.

    Args:
        cube: (frames, y, x) or (channels, frames, y, x). NaN marks a bad pixel.
        angles: The rotation of each frame in degrees.
        psf: The image of a source of unit flux, (y, x) or (channels, y, x).
        center: The star's (x, y); by default (width // 2, height // 2).
        reverse: Whether a source lies at theta + angle in each frame, not theta - angle.
        psf_center: The source's (x, y) in `psf`; by default the centroid of its core.
        fwhm: The resolution in pixels; by default measured on `psf`.
    """
    frames, notes = read_image(cube, "cube", 3)
    stamps, psf_notes = read_image(psf, "psf", 2)
    notes += psf_notes
    degrees = read_angles(angles, frames.shape[:-2]) * (-1 if reverse else 1)
    frames = _channels_first(frames, degrees.size, notes)
    frames, degrees = _drop_empty_frames(frames, degrees, notes)
    _check_rotation(degrees, notes)
    _mask_bad_pixels(frames, notes)
    star = _star(center, frames.shape[2:], notes)
    point_source, measured = _point_source(stamps, len(frames), psf_center)
    fwhm = without_unit("fwhm", fwhm)
    if fwhm is not None and not 1 <= fwhm <= min(frames.shape[2:]):
        raise ValueError(f"fwhm must be between 1 pixel and the frame's size, got {fwhm}.")
    return Observation(frames, degrees, point_source, star, float(fwhm or measured), tuple(notes))


def pair(value: Sequence[float], name: str) -> tuple[float, float]:
    """Check that the argument called `name` is two finite numbers, and return them."""
    value = without_unit(name, value)
    try:
        first, second = (float(number) for number in value)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be two numbers, got {value!r}.") from None
    if not np.isfinite([first, second]).all():
        raise ValueError(f"{name} must be finite, got {value!r}.")
    return first, second


def _channels_first(cube: np.ndarray, frames: int, notes: list[str]) -> np.ndarray:
    """Check the cube's shape, and return it as (channels, frames, y, x)."""
    if cube.ndim not in (3, 4) or min(cube.shape[-2:]) < 4:
        raise ValueError(
            f"cube must be (frames, y, x) or (channels, frames, y, x), at least 4 pixels a side; "
            f"got shape {cube.shape}."
        )
    if frames not in cube.shape[:-2]:
        raise ValueError(
            f"angles has {frames} values, but the cube has shape {cube.shape}. "
            "Give one angle per frame."
        )
    if cube.ndim == 3:
        cube = cube[None]
    elif cube.shape[1] != frames:
        cube = cube.swapaxes(0, 1)
        notes.append("The cube's axes were taken as (frames, channels, y, x).")
    if frames > MAX_FRAMES or len(cube) > MAX_CHANNELS:
        raise ValueError(
            f"cube has {frames} frames and {len(cube)} channels; the limits are {MAX_FRAMES} and "
            f"{MAX_CHANNELS}. Average neighbouring ones."
        )
    if frames > MANY_FRAMES:
        notes.append("Time grows as the cube of the frame count: averaging neighbours saves much.")
    return cube


def _drop_empty_frames(
    cube: np.ndarray, angles: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Leave out the frames that have no more than half the median number of pixels with data."""
    counts = (np.isfinite(cube) & (cube != 0)).sum(axis=(2, 3)).min(axis=0)
    keep = counts > np.median(counts) / 2
    if keep.sum() < MIN_FRAMES:
        raise ValueError(
            f"cube needs at least {MIN_FRAMES} frames with data in every channel, got {keep.sum()}."
        )
    if keep.all():
        return cube, angles
    notes.append(f"Frames left out as mostly blank: {', '.join(map(str, np.flatnonzero(~keep)))}.")
    return cube[:, keep], angles[keep]


def _check_rotation(angles: np.ndarray, notes: list[str]) -> None:
    if np.ptp(angles) == 0:
        raise ValueError("angles are all equal: without rotation a source looks like a speckle.")
    if np.abs(angles).max() <= 2 * np.pi:
        notes.append("The angles are small, and were taken as degrees. Convert them if radians.")


def _mask_bad_pixels(cube: np.ndarray, notes: list[str]) -> None:
    """In place, interpolate pixels that a few frames lack, and set other bad ones to NaN in all."""
    missing = ~np.isfinite(cube)
    cube[missing] = np.nan
    constant = ~(np.fmax.reduce(cube, axis=1) > np.fmin.reduce(cube, axis=1))
    masked = (constant | (missing.mean(axis=1) > 0.2)).any(axis=0)
    cube[..., masked] = np.nan
    for frames, gaps in zip(cube, missing & ~masked, strict=True):
        mean = np.nansum(frames, axis=0) / (len(frames) - gaps.sum(axis=0))
        for k in np.flatnonzero(gaps.any(axis=(1, 2))):
            frames[k][gaps[k]] = (mean + fill_gaps(frames[k] - mean))[gaps[k]]
    masked = np.isnan(cube).any(axis=(0, 1))
    cube[..., masked] = np.nan
    if masked.all():
        raise ValueError("cube has no usable pixel: each is missing, or the same in every frame.")
    if masked.any():
        notes.append(
            f"{(~masked).sum()} pixels used, {masked.sum()} masked as missing or constant."
        )
    if filled := (missing & ~masked).sum():
        notes.append(f"{filled} missing values were interpolated from their neighbours.")


def _star(
    center: Sequence[float] | None, shape: tuple[int, ...], notes: list[str]
) -> tuple[float, float]:
    """The star's checked (x, y), or the default."""
    height, width = shape
    if center is None:
        notes.append("No centre was given: the star is assumed at (width // 2, height // 2).")
        return float(width // 2), float(height // 2)
    x, y = pair(center, "center")
    if not (0 <= x <= width - 1 and 0 <= y <= height - 1):
        raise ValueError(
            f"center ({x:g}, {y:g}) is outside the frame of {width} x {height} pixels."
        )
    return x, y


def _point_source(
    stamps: np.ndarray, channels: int, center: Sequence[float] | None
) -> tuple[Psf, float]:
    """The checked PSF with one stamp per channel, and its mean FWHM."""
    shape = stamps.shape
    if len(shape) < 2 or min(shape[-2:]) < 3 or np.prod(shape[:-2]) not in (1, channels):
        raise ValueError(
            f"psf must be one image of at least 3 x 3 pixels, or one for each of the {channels} "
            f"channel(s); got shape {shape}. Average a sequence of PSFs first."
        )
    stamps = np.broadcast_to(stamps.reshape(-1, *shape[-2:]), (channels, *shape[-2:]))
    stamps = np.stack([clean_stamp(stamp) for stamp in stamps])
    cores = np.array([measure_core(stamp) for stamp in stamps])
    if center is not None:
        x, y = cores[:, :2] = pair(center, "psf_center")
        if not (0 <= x <= shape[-1] - 1 and 0 <= y <= shape[-2] - 1):
            raise ValueError(f"psf_center ({x:g}, {y:g}) is outside the PSF, of shape {shape}.")
    return Psf(stamps, cores[:, :2]), float(cores[:, 2].mean())
