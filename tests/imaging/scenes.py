"""Synthetic sequences and slow twins, written without the package's own geometry or algebra."""

import numpy as np
from scipy import ndimage, optimize, special, stats

FWHM = 3.0
PLANETS = [(24.4, 18.7, 150.0), (21.2, 23.6, 12.0)]  # x, y, flux


def gaussian(dx, dy, fwhm=FWHM):
    return np.exp(-4 * np.log(2) * (dx**2 + dy**2) / fwhm**2)


def stamp(size=15, fwhm=FWHM):
    dy, dx = np.indices((size, size)) - (size - 1) / 2
    return gaussian(dx, dy, fwhm)


def light(x, y, angles, size, center, fwhm=FWHM):
    """A Gaussian source of unit peak that is at (x, y) when the angle is 0."""
    at = complex(x - center[0], y - center[1]) * np.exp(-1j * np.radians(angles))[:, None, None]
    rows, columns = np.indices((size, size))
    return gaussian(columns - center[0] - at.real, rows - center[1] - at.imag, fwhm)


def scene(sources=(), *, frames=12, size=33, seed=0, speckle=4.0, fwhm=FWHM, span=110.0):
    """(cube, angles, psf): a halo, drifting speckles that fade outwards, and unit pixel noise."""
    rng = np.random.default_rng(seed)
    angles = np.linspace(-20, span - 20, frames)
    center = (size // 2, size // 2)
    halo = 1 / (1 + (np.hypot(*(np.indices((size, size)) - size // 2)) / (3 * fwhm)) ** 2)
    grains = ndimage.gaussian_filter(rng.normal(size=(frames, size, size)), (1, *[fwhm / 2.4] * 2))
    cube = halo * (300 + speckle * grains / grains.std()) + rng.normal(size=grains.shape)
    for x, y, flux in sources:
        cube += flux * light(x, y, angles, size, center, fwhm)
    return cube, angles, stamp(2 * round(2.4 * fwhm) + 1, fwhm)


def direct_log_likelihood(data, profiles, psi, flux):
    """log p(data | flux) from the d x d determinant, with ν = d and a flat mean frame."""
    residual = (data - profiles * np.reshape(flux, (-1, 1))).reshape(len(data), -1)
    residual = residual - residual.mean(axis=0)
    frames, d = residual.shape
    return -(d + frames - 1) / 2 * np.linalg.slogdet(psi + residual.T @ residual)[1]


def direct_scale(data, shape):
    """The s that maximises the H0 evidence of Ψ = s · shape."""

    def loss(log_s):
        psi = np.exp(log_s) * shape
        evidence = direct_log_likelihood(data, 0 * data, psi, 0.0)
        return -evidence - len(psi) / 2 * np.linalg.slogdet(psi)[1]

    return np.exp(optimize.minimize_scalar(loss, bounds=(-10, 20), method="bounded").x)


def quadrature(log_likelihood, median, width, grid, zeta=0.1):
    """log BF01, PLR, and the posterior mean and sd of one flux with a log-normal prior."""
    log_lr10 = np.array([log_likelihood(flux) for flux in grid]) - log_likelihood(0.0)
    log_prior = stats.norm.logpdf(np.log(grid), np.log(median), width)
    log_mass = log_lr10 + log_prior + np.log(np.gradient(np.log(grid)))
    weights = special.softmax(log_mass)
    mean = weights @ grid
    plr = weights[-log_lr10 <= np.log(zeta)].sum()
    return -special.logsumexp(log_mass), plr, mean, np.sqrt(weights @ (grid - mean) ** 2)
