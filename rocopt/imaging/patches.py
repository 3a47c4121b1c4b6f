"""The part of the sequence that bears on one position."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rocopt.imaging.observation import Observation
from rocopt.imaging.pixels import bin_pixels


@dataclass(frozen=True, eq=False)
class Patch:
    """The cells near a source's track, in order along it.

    Attributes:
        rows: Each cell's row in the binned frame.
        columns: Its column.
        core: Whether it comes within one FWHM of the source in some frame.
        data: The cells' values less the mean frame, as (channels, frames, cells).
        profiles: A source of unit flux, in the same shape.
    """

    rows: np.ndarray
    columns: np.ndarray
    core: np.ndarray
    data: np.ndarray
    profiles: np.ndarray

    def with_source(self, flux: float) -> "Patch":
        """The patch after a source of this flux is added in every channel."""
        light = self.profiles - self.profiles.mean(axis=1, keepdims=True)
        return replace(self, data=self.data + flux * light)


class Cells:
    """The sequence less its mean frame, binned into square cells of `size` pixels a side.

    A patch holds the cells within one FWHM of the source in any frame, and then the next nearest
    until it has `fewest`.
    """

    def __init__(self, observation: Observation, size: int, fewest: int) -> None:
        self.observation, self.size, self.fewest = observation, size, fewest
        self.data = bin_pixels(observation.cube, size)
        self.data -= self.data.mean(axis=1, keepdims=True)
        self.usable = np.isfinite(self.data[0, 0])
        self._psf = observation.psf.binned(size)
        self._energy = (self._psf.stamps**2).sum() / size**2
        rows, columns = np.nonzero(self.usable)
        radius, theta = observation.polar(self._pixel(columns), self._pixel(rows))
        order = np.argsort(radius, kind="stable")
        self._rows, self._columns = rows[order], columns[order]
        self._radius, self._theta = radius[order], theta[order]
        angles = np.sort(observation.angles % 360)
        self._frame_angles = np.concatenate([angles[-1:] - 360, angles, angles[:1] + 360])

    def patch(self, x: float, y: float) -> Patch | None:
        """The patch for a source at (x, y), or None if the position cannot be tested.

        That is so where most of the source's light misses the usable pixels, or it does not move.
        """
        chosen, core = self._near_track(x, y)
        rows, columns = self._rows[chosen], self._columns[chosen]
        profiles = self.profiles(x, y, rows, columns)
        energy = (profiles[..., core] ** 2).mean(axis=1).sum()
        if energy < 0.25 * self._energy or profiles.var(axis=1).sum() < 1e-8 * energy:
            return None
        return Patch(rows, columns, core, self.data[:, :, rows, columns], profiles)

    def profiles(self, x: float, y: float, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A source of unit flux at (x, y), in these cells: (channels, frames, cells)."""
        along_x, along_y = (along - self._pixel(0) for along in self.observation.track(x, y))
        return self._psf.at(along_x, along_y, columns * self.size, rows * self.size)

    def _pixel(self, index: np.ndarray | int) -> Any:
        """The pixel coordinate of the centre of the cell with this row or column index."""
        return index * self.size + (self.size - 1) / 2

    def _near_track(self, x: float, y: float) -> tuple[np.ndarray, np.ndarray]:
        """The indices of a patch's cells in order along the track, and a mask of its core."""
        separation, theta = self.observation.polar(x, y)
        fwhm = self.observation.fwhm
        reach = 1.01 * max(fwhm, 1.2 * self.size * np.sqrt(self.fewest / np.pi))
        start, stop = np.searchsorted(self._radius, [separation - reach, separation + reach])
        radius = self._radius[start:stop]
        # This rotation would bring the source to the cell's own angle. The source comes closest in
        # the frame whose rotation is nearest to it.
        rotation = (theta - self._theta[start:stop]) % 360
        after = np.searchsorted(self._frame_angles, rotation).clip(1, self._frame_angles.size - 1)
        gap_after = self._frame_angles[after] - rotation
        gap = np.minimum(gap_after, rotation - self._frame_angles[after - 1])
        cosine = np.cos(np.radians(gap))
        squared_distance = radius**2 + separation**2 - 2 * radius * separation * cosine
        limit = fwhm**2
        if count := min(self.fewest, squared_distance.size):
            limit = np.clip(np.partition(squared_distance, count - 1)[count - 1], limit, reach**2)
        near = np.flatnonzero(squared_distance <= limit + 1e-9)
        along = (rotation[near] - self.observation.angles.mean() + 180) % 360
        near = near[np.argsort(along, kind="stable")]
        return start + near, squared_distance[near] <= fwhm**2 + 1e-9
