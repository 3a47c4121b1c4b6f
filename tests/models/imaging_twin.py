"""The imaging model in plain float64 NumPy: the full hierarchy, the d × d determinant, a grid."""

import numpy as np
from scipy import optimize, special, stats


def simulate(profiles, eta, count, rng, dof=None, scale=1.0, kappa=1.0):
    frames, channels, pixels = profiles.shape
    size = channels * pixels
    scale = scale * np.eye(size) if np.ndim(scale) == 0 else scale
    sigma = stats.invwishart(dof or size, scale).rvs(count, rng).reshape(count, size, size)
    rows = rng.normal(size=(count, frames + 1, size)) @ np.linalg.cholesky(sigma).mT
    noise = rows[:, 1:] + (rows[:, :1] / np.sqrt(kappa) if kappa else 0)
    return noise.reshape(count, *profiles.shape) + profiles * np.reshape(eta, (-1, 1))


def log_lr(profiles, x, eta, dof=None, scale=1.0, kappa=1.0):
    """log LR at intensities of shape (..., L)."""
    frames, size = len(x), x[0].size
    scale = scale * np.eye(size) if np.ndim(scale) == 0 else scale
    centring = np.eye(frames) - 1 / (frames + kappa)

    def logdet(eta):
        rest = (x - profiles * eta[..., None, :, None]).reshape(*eta.shape[:-1], frames, size)
        return np.linalg.slogdet(scale + rest.mT @ centring @ rest)[1]

    power = ((dof or size) + frames - (kappa == 0)) / 2
    return power * (logdet(np.asarray(eta, float)) - logdet(np.zeros(profiles.shape[1])))


def quadrature(profiles, x, centre, sd, nodes=121):
    """log BF, log FBF(½), log GLRT and PLR(1) for two channels with ln η ~ N(centre, sd²)."""
    value = lambda u: log_lr(profiles, x, np.exp(u))  # noqa: E731
    coarse = np.stack(np.meshgrid(*[np.linspace(-9, 6, 16)] * 2), -1).reshape(-1, 2)
    start = coarse[np.argmin(value(coarse) + ((coarse - centre) ** 2).sum(1) / (2 * sd**2))]
    cost = lambda u: value(u) + ((u - centre) ** 2).sum() / (2 * sd**2)  # noqa: E731
    mode = optimize.minimize(cost, start, method="Nelder-Mead").x
    axes, log_weights = [], []
    for axis, step in enumerate(1e-3 * np.eye(2)):
        width = 1e-3 / np.sqrt(cost(mode + step) + cost(mode - step) - 2 * cost(mode))
        ends = np.arcsinh(
            (np.array([centre - 7 * sd, 9 + max(mode[axis], 0)]) - mode[axis]) / width
        )
        t, spacing = np.linspace(*ends, nodes, retstep=True)
        axes.append(mode[axis] + width * np.sinh(t))
        log_weights.append(
            np.log(width * np.cosh(t) * spacing) + stats.norm.logpdf(axes[-1], centre, sd)
        )
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    ratios, prior = value(grid), np.add.outer(*log_weights)
    log_m, log_m_half = (special.logsumexp(prior - b * ratios) for b in (1, 0.5))
    best = np.exp(grid.reshape(-1, 2)[ratios.argmin()])
    peak = optimize.minimize(lambda e: log_lr(profiles, x, e), best, bounds=[(0, None)] * 2).fun
    # Each cell counts by the share of it that a locally linear log LR leaves below 0.
    slope = np.hypot(*np.gradient(ratios)) + 1e-300
    inside = np.clip(0.5 - ratios / slope, 0, 1)
    plr = (np.exp(prior - ratios - log_m) * inside).sum()
    return -log_m, log_m_half - log_m, min(peak, ratios.min(), 0), plr
