"""A patch reduced to the small matrices on which its likelihood depends."""

from dataclasses import dataclass, replace

import numpy as np

from rocopt.imaging.patches import Patch
from rocopt.imaging.scale_matrix import Whitener, best_scale, contrasts
from rocopt.models.exoplanet.model import white_noise_score


@dataclass(frozen=True, eq=False)
class Reduction:
    """log p(x | flux) = -power · log det Σ w_i w_j blocks[i, j], with w = (1, -flux).

    `flux` is the unconstrained maximum and `information` the curvature there. They set the units
    of the default prior and give the S/N; Bayes factors and estimates come from the posterior.
    """

    blocks: np.ndarray
    power: float
    scale: float  # of Ψ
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
        """log LR at `flux`. No prior gives a lower log BF."""
        _, log_dets = np.linalg.slogdet([self.blocks[0, 0], _scatter(self.blocks, self.flux)])
        return self.power * (log_dets[1] - log_dets[0])


@dataclass(frozen=True, eq=False)
class Products:
    """Products between frames of a patch's data (index 0) and profiles, whitened and centred."""

    blocks: np.ndarray  # (1 + fluxes, 1 + fluxes, frames - 1, frames - 1)
    values: int  # per frame
    widening: float = 1.0  # the factor on the scale of Ψ that the evidence prefers

    @classmethod
    def of(cls, patch: Patch, whitener: Whitener, spectra: np.ndarray) -> "Products":
        """`spectra` is (fluxes, channels): which channels each flux lights."""
        both = contrasts(patch.data.shape[1]) @ np.stack([patch.data, patch.profiles])
        data, profiles = whitener.across_cells(both)
        mix = np.linalg.inv(whitener.channels)
        count, (channels, n, cells) = 1 + len(spectra), data.shape
        terms = [mix @ data.swapaxes(0, 1), *(mix * s @ profiles.swapaxes(0, 1) for s in spectra)]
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
    """The likelihood ratio of H0 to the least-squares source, were the core's noise white."""
    core = (by_flux(x[..., patch.core], spectra) for x in (patch.data, patch.profiles))
    return -white_noise_score(*core, xp=np)  # type: ignore[misc]


def by_flux(cells: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    """(channels, frames, cells) as the model's (frames, fluxes, cells that each flux lights)."""
    return cells.swapaxes(0, 1).reshape(cells.shape[1], len(spectra), -1)


def _scatter(blocks: np.ndarray, flux: np.ndarray) -> np.ndarray:
    weights = np.append(1.0, -flux)
    return (np.outer(weights, weights).ravel() @ blocks.reshape(weights.size**2, -1)).reshape(
        blocks.shape[2:]
    )


def _fit_flux(blocks: np.ndarray, power: float) -> tuple[np.ndarray, np.ndarray]:
    """Reweighted least squares, which raises the likelihood at every step."""
    precision, flux = np.eye(blocks.shape[-1]), np.zeros(len(blocks) - 1)
    for iteration in range(100):
        traces = blocks.reshape(*blocks.shape[:2], -1) @ precision.ravel()
        step = np.linalg.solve(traces[1:, 1:], traces[1:, 0]) - flux
        flux = flux + step
        if iteration and 2 * power * step @ traces[1:, 1:] @ step < 1e-3:
            break
        precision = np.linalg.inv(_scatter(blocks, flux))
    halves = np.einsum("i,ijab->jab", np.append(1.0, -flux), blocks[:, 1:])
    slopes = precision @ (halves + halves.swapaxes(1, 2))
    information = power * (2 * traces[1:, 1:] - np.einsum("pij,qji->pq", slopes, slopes))
    return flux, information
