"""A patch reduced to the small matrices on which its likelihood depends."""

from dataclasses import dataclass, replace

import numpy as np

from rocopt.imaging.patches import Patch
from rocopt.imaging.scale_matrix import Whitener, best_scale, contrasts
from rocopt.models.exoplanet.model import white_noise_score


@dataclass(frozen=True, eq=False)
class Reduction:
    """One position's likelihood, and its maximum.

    log p(x | flux) = -power · log det Σ w_i w_j blocks[i, j], with w = (1, -flux). The maximum sets
    the units of the default prior and gives the S/N. Bayes factors and estimates come from the
    posterior instead.

    Attributes:
        blocks: Those of `Products` over `scale`, with the identity added to blocks[0, 0].
        scale: The overall scale of Ψ.
        flux: The maximum-likelihood fluxes, which may be negative.
        information: The observed Fisher information there, as (fluxes, fluxes).
    """

    blocks: np.ndarray
    power: float
    scale: float
    flux: np.ndarray
    information: np.ndarray

    @property
    def noise(self) -> np.ndarray:
        """The standard error of each flux."""
        return np.sqrt(np.linalg.inv(self.information).diagonal())

    @property
    def snr(self) -> float:
        """The signed S/N of a source with the same flux in every channel."""
        return float((self.information @ self.flux).sum() / np.sqrt(self.information.sum()))

    @property
    def least_log_lr01(self) -> float:
        """The log likelihood ratio of H0 to the best `flux`. No prior gives a lower log BF."""
        _, log_dets = np.linalg.slogdet([self.blocks[0, 0], _scatter(self.blocks, self.flux)])
        return self.power * (log_dets[1] - log_dets[0])


@dataclass(frozen=True, eq=False)
class Products:
    """The inner products between the frames of a patch's data and profiles, whitened and centred.

    Attributes:
        blocks: (1 + fluxes, 1 + fluxes, frames - 1, frames - 1). On the first two axes, index 0 is
            the data and the others are the profiles.
        values: The number of values per frame: channels times cells.
        widening: The factor by which Ψ is to exceed the scale that the evidence prefers.
    """

    blocks: np.ndarray
    values: int
    widening: float = 1.0

    @classmethod
    def of(cls, patch: Patch, whitener: Whitener, spectra: np.ndarray) -> "Products":
        """A patch's products. `spectra` is (fluxes, channels): the channels that a flux lights."""
        both = contrasts(patch.data.shape[1]) @ np.stack([patch.data, patch.profiles])
        data, profiles = whitener.across_cells(both)
        whiten_channels = np.linalg.inv(whitener.channels)
        count, (channels, n, cells) = 1 + len(spectra), data.shape
        terms = [whiten_channels @ data.swapaxes(0, 1)]
        terms += [whiten_channels * spectrum @ profiles.swapaxes(0, 1) for spectrum in spectra]
        rows = np.concatenate(terms).reshape(count * n, channels * cells)
        return cls((rows @ rows.T).reshape(count, n, count, n).swapaxes(1, 2), channels * cells)

    def with_source(self, flux: float) -> "Products":
        """The products after a source of this flux is added to the data in every channel."""
        blocks = self.blocks.copy()
        blocks[0] += flux * blocks[1:].sum(axis=0)
        blocks[:, 0] += flux * blocks[:, 1:].sum(axis=1)
        return replace(self, blocks=blocks)

    def widened(self, factor: float) -> "Products":
        """The same products, to be reduced with Ψ this many times larger."""
        return replace(self, widening=factor)

    def reduce(self) -> Reduction:
        """Fit the overall scale of Ψ under H0, then the flux."""
        n = self.blocks.shape[-1]
        scale = self.widening * best_scale(np.linalg.eigvalsh(self.blocks[0, 0]), self.values)
        blocks = np.ascontiguousarray(self.blocks / scale)
        blocks[0, 0] += np.eye(n)
        power = (self.values + n) / 2
        return Reduction(blocks, power, scale, *_fit_flux(blocks, power))


def log_glrt2(patch: Patch, spectra: np.ndarray) -> float:
    """The log GLRT of H0 to a least-squares source, if the noise in the core were white."""
    data, profiles = (by_flux(x[..., patch.core], spectra) for x in (patch.data, patch.profiles))
    return -white_noise_score(data, profiles, np)


def by_flux(cells: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    """(channels, frames, cells) as the model's (frames, fluxes, cells that each flux lights)."""
    return cells.swapaxes(0, 1).reshape(cells.shape[1], len(spectra), -1)


def _scatter(blocks: np.ndarray, flux: np.ndarray) -> np.ndarray:
    """The residual's scatter matrix Σ w_i w_j blocks[i, j], with w = (1, -flux)."""
    weights = np.append(1.0, -flux)
    flat = np.outer(weights, weights).ravel() @ blocks.reshape(weights.size**2, -1)
    return flat.reshape(blocks.shape[2:])


def _fit_flux(blocks: np.ndarray, power: float) -> tuple[np.ndarray, np.ndarray]:
    """The maximum-likelihood fluxes, and the observed Fisher information there.

    The method is iteratively reweighted least squares, which raises the likelihood at every step.
    """
    precision, flux = np.eye(blocks.shape[-1]), np.zeros(len(blocks) - 1)
    for iteration in range(100):
        traces = blocks.reshape(*blocks.shape[:2], -1) @ precision.ravel()
        step = np.linalg.solve(traces[1:, 1:], traces[1:, 0]) - flux
        flux = flux + step
        if iteration and 2 * power * step @ traces[1:, 1:] @ step < 1e-3:
            break
        precision = np.linalg.inv(_scatter(blocks, flux))
    # The scatter matrix's derivative by each flux is minus the sum of a half and its transpose.
    halves = np.einsum("i,ijab->jab", np.append(1.0, -flux), blocks[:, 1:])
    derivatives = precision @ (halves + halves.swapaxes(1, 2))
    information = power * (2 * traces[1:, 1:] - np.einsum("pij,qji->pq", derivatives, derivatives))
    return flux, information
