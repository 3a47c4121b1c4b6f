"""The statistical model at every position of an observation."""

import copy
from collections.abc import Iterable

import numpy as np
import numpyro.distributions as dist

from rocopt.imaging.calibration import Widening
from rocopt.imaging.noise import NoisePrior, StationaryNoise
from rocopt.imaging.observation import Observation, pair
from rocopt.imaging.patches import Cells, Patch
from rocopt.imaging.reduction import Products, by_flux
from rocopt.imaging.scale_matrix import Whitener
from rocopt.models import Exoplanet
from rocopt.models.exoplanet.gram import GramModel

#: The most channels that may each have a flux of their own.
MAX_FLUXES = 6
#: Pixels are binned into the largest cells that leave at least this many across one FWHM.
CELLS_PER_FWHM = 2.2
#: A patch aims for at least this many cells per frame of the sequence.
CELLS_PER_FRAME = 4
PRIOR_MEDIAN, PRIOR_WIDTH = 5.0, 1.5  # of the default log-normal, in standard errors of the flux


class Field:
    """An observation with its priors on noise and flux.

    Args:
        observation: From `load`.
        flux_prior: A NumPyro distribution on positive fluxes. By default it is log-normal, with a
            median of 5 times each position's standard error and a log sd of 1.5.
        noise: A fixed prior, in place of the fitted one.
        tie_channels: Whether one flux multiplies the PSFs of all channels. By default each
            channel has its own flux, unless there are more than 6.

    Attributes:
        spectra: Which channels each flux lights, as (fluxes, channels).
        cells: The binned frames, less their mean, from which each position's patch is cut.
        noise: The prior on the noise's covariance, at every separation.
        gram_model: The one model with which the engine analyses every position.
    """

    def __init__(
        self,
        observation: Observation,
        *,
        flux_prior: dist.Distribution | None = None,
        noise: StationaryNoise | None = None,
        tie_channels: bool | None = None,
    ) -> None:
        if not isinstance(observation, Observation):
            raise TypeError(f"observation must come from load, got {type(observation).__name__}.")
        if not isinstance(noise, StationaryNoise | None):
            raise TypeError(f"noise must be None or a StationaryNoise, got {noise!r}.")
        channels, frames = observation.cube.shape[:2]
        tied = channels > MAX_FLUXES if tie_channels is None else tie_channels
        if not tied and channels > MAX_FLUXES:
            raise ValueError(f"At most {MAX_FLUXES} channels can have their own fluxes: tie them.")
        self.observation = observation
        self.spectra = np.ones((1, channels)) if tied else np.eye(channels)
        self.flux_prior = flux_prior
        self.gram_model = GramModel(self._prior(np.float64(1)), len(self.spectra))
        # The model learns one covariance between frames from all cells alike. Binning keeps it
        # from learning that of the pixel noise, at frequencies where a source has no power.
        size = 1 if noise else max(1, int(observation.fwhm / CELLS_PER_FWHM))
        self.cells = Cells(observation, size, 0 if noise else CELLS_PER_FRAME * max(frames, 50))
        _check_noise(self.cells)
        self.noise = NoisePrior(self.cells, noise)
        self._widening = None if noise else Widening(self.cells, self.noise, self.spectra)

    def model(self, x: float, y: float) -> tuple[Exoplanet, np.ndarray]:
        """The model that a search uses at the pixel (x, y), and the dataset that it tests there.

        The dataset is the cells along the source's track, as (frames, fluxes, cells per flux).
        """
        x, y = pair((x, y), "(x, y)")
        patch = self.cells.patch(x, y)
        if patch is None:
            raise ValueError(f"A source at ({x:g}, {y:g}) misses the usable pixels, or is still.")
        reduction = self.products(patch, x, y).reduce()
        model = Exoplanet(
            by_flux(patch.profiles, self.spectra),
            prior=self._prior(reduction.noise),
            scale=reduction.scale * self.whitener(patch, x, y).matrix(),
            kappa=0.0,
        )
        return model, by_flux(patch.data, self.spectra)

    def whitener(self, patch: Patch, x: float, y: float) -> Whitener:
        """The Cholesky factors of the noise prior's scale matrix Ψ, on the `patch` at (x, y)."""
        separation, _ = self.observation.polar(x, y)
        return self.noise.whitener(patch, self.noise.shape(float(separation)))

    def products(self, patch: Patch, x: float, y: float) -> Products:
        """The inner products of the whitened data and profiles, on the `patch` at (x, y)."""
        separation, _ = self.observation.polar(x, y)
        products = Products.of(patch, self.whitener(patch, x, y), self.spectra)
        return products.widened(self._widening(float(separation))) if self._widening else products

    def without(self, sources: Iterable[tuple[float, float, np.ndarray]]) -> "Field":
        """The field after subtracting each (x, y, flux), under the same noise prior."""
        field = copy.copy(self)
        field.cells = cells = copy.copy(self.cells)
        cells.data = cells.data.copy()
        rows, columns = np.nonzero(cells.usable)
        for x, y, flux in sources:
            light = (flux @ self.spectra)[:, None, None] * cells.profiles(x, y, rows, columns)
            cells.data[:, :, rows, columns] -= light - light.mean(axis=1, keepdims=True)
        return field

    def _prior(self, noise: np.ndarray | np.float64) -> dist.Distribution:
        """The user's prior on flux, or the default one for fluxes of standard error `noise`."""
        if self.flux_prior is not None:
            return self.flux_prior
        return dist.LogNormal(np.log(PRIOR_MEDIAN * noise), PRIOR_WIDTH)


def _check_noise(cells: Cells) -> None:
    """Refuse a cube whose frames are linearly dependent.

    A frame that is a mixture of others would look noiseless, and would pin every flux to 0.
    """
    frames = cells.data[0][:, cells.usable]
    if frames.shape[1] == 0:
        raise ValueError(f"cube has no square of {cells.size} x {cells.size} usable pixels.")
    expected = min(len(frames) - 1, frames.shape[1])
    eigenvalues = np.linalg.eigvalsh(frames @ frames.T)
    if (rank := (eigenvalues > 1e-14 * eigenvalues[-1]).sum()) < expected:
        raise ValueError(
            f"cube has only {rank + 1} independent frames of {len(frames)}. Give the frames with "
            "their noise: none repeated, and before any PSF subtraction."
        )
