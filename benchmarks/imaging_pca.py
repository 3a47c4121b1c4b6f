"""Sensitivity against vip_hci's PCA, on the same injections into the NACO beta Pictoris cube.

    python -m benchmarks.imaging_pca FOLDER [--cache DIR] [--figure FILE]

Every method reduces the same cubes from scratch. Its scores on each ring are standardised by those
of the empty cube, and its threshold is the one that 1% of all empty positions pass. PCA is given,
on each ring, whichever of its settings does best on these very injections.
"""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage
from threadpoolctl import threadpool_limits
from vip_hci.psfsub import pca, pca_annular

from rocopt import imaging

PFA = 0.01
SEPARATIONS = np.array([8, 12, 17, 23, 30, 37])
UNITS = np.array([80, 35, 12, 7, 5, 3])  # roughly the noise on each ring; they only place the grid
LEVELS = np.array([0, 4, 8])
AZIMUTHS = np.arange(0, 360, 18)
CENTER = (49, 49)
ROTATION = {"imlib": "opencv", "interpolation": "lanczos4", "verbose": False, "nproc": 1}


def full_frame(cube, angles, fwhm):
    settings = itertools.product(
        [1, 2, 3, 5, 7, 10, 13, 16, 20, 25, 30, 40], [(None, "median"), ("temp-mean", "mean")]
    )
    return [pca(cube, angles, ncomp=n, scaling=s, collapse=c, **ROTATION) for n, (s, c) in settings]


def annular(cube, angles, fwhm):
    common = {"ncomp": [2, 3, 5, 7, 10, 15, 20, 30], "fwhm": fwhm, "radius_int": 4, **ROTATION}
    settings = [(5, 0.1, "mean"), (5, 0.5, "median"), (9, 0.25, "mean")]
    return np.concatenate(
        [
            pca_annular(cube, angles, asize=a, delta_rot=d, collapse=c, **common)
            for a, d, c in settings
        ]
    )


def trials(observation):
    """(name, cube, x, y): the empty cube, then cubes with a spiral of one source a ring."""
    rings = [
        observation.position(r + np.array([[-1], [0], [1]]), np.arange(0, 360, np.degrees(1.5 / r)))
        for r in SEPARATIONS
    ]
    yield "empty", observation.cube[0], *np.concatenate([np.reshape(r, (2, -1)) for r in rings], 1)
    for azimuth in AZIMUTHS:
        x, y = observation.position(SEPARATIONS, azimuth + 137.5 * np.arange(SEPARATIONS.size))
        light = np.tensordot(
            UNITS, [observation.profiles(*at)[0] for at in zip(x, y, strict=True)], 1
        )
        for level in LEVELS[1:]:
            yield f"{azimuth}-{level}", observation.cube[0] + level * light, x, y


def rocopt_scores(cube, observation, x, y):
    field = imaging.Field(
        imaging.load(cube, observation.angles, observation.psf.stamps, center=CENTER)
    )
    positions = zip(x, y, strict=True)
    return [field.products(field.cells.patch(*at), *at).reduce().snr for at in positions]


def filters(observation):
    """VIP's aperture one FWHM across, and a PSF-matched filter less its local mean."""
    dy, dx = np.mgrid[-5:6, -5:6]
    near = np.hypot(dx, dy) <= 5
    core = observation.psf.at(np.zeros(1), np.zeros(1), dx.ravel(), dy.ravel()).reshape(dx.shape)
    aperture = np.clip(observation.fwhm / 2 + 0.5 - np.hypot(dx, dy), 0, 1)
    return {"": aperture, ", matched filter": near * (core - core[near].mean())}


def cached(path, compute, *args):
    if path is None:
        return np.array(compute(*args))
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, compute(*args))
    return np.load(path)


def all_scores(observation, cache):
    """Per method, a list over trials of (settings, positions) scores; the positions of each."""
    scores, positions = {}, []
    for name, cube, x, y in trials(observation):
        positions.append((x, y))
        path = cache and cache / f"rocopt-{name}.npy"
        own = cached(path, rocopt_scores, cube, observation, x, y)
        scores.setdefault("rocopt", []).append(own[None])
        for label, method in {"full-frame PCA": full_frame, "annular PCA": annular}.items():
            path = cache and cache / f"{method.__name__}-{name}.npy"
            images = cached(path, method, np.float32(cube), observation.angles, observation.fwhm)
            for suffix, kernel in filters(observation).items():
                maps = ndimage.correlate(np.nan_to_num(images), kernel[None])
                values = [ndimage.map_coordinates(image, [y, x]) for image in maps]
                scores.setdefault(label + suffix, []).append(np.array(values))
    return scores, positions


def needed_levels(scores, positions, observation):
    """The level at which each source passes the threshold: (settings, rings, azimuths)."""
    empty = scores[0]
    separation, _ = observation.polar(*positions[0])
    ring = np.abs(separation[:, None] - SEPARATIONS).argmin(axis=1)
    parts = [empty[:, ring == index] for index in range(SEPARATIONS.size)]
    mean, sd = (np.stack([f(part, axis=1) for part in parts], axis=1) for f in (np.mean, np.std))
    threshold = np.quantile((empty - mean[:, ring]) / sd[:, ring], 1 - PFA, axis=1)
    excess = (np.array(scores[1:]) - mean) / sd - threshold[:, None]
    excess = excess.reshape(AZIMUTHS.size, -1, *mean.shape).transpose(2, 3, 0, 1)
    # The score is nearly linear in flux: interpolate where it first passes, or extend the ends.
    upper = np.where((excess > 0).any(-1), (excess > 0).argmax(-1), LEVELS.size - 2).clip(1)
    low, high = (np.take_along_axis(excess, upper[..., None] + i, -1)[..., 0] for i in (-1, 0))
    level = LEVELS[upper] - low * (LEVELS[upper + 1] - LEVELS[upper]) / (high - low)
    return np.where(high > low, level.clip(0), np.inf)


def report(levels):
    best = {name: each[np.median(each, 2).argmin(0), range(6)] for name, each in levels.items()}
    flux = {name: np.median(each, axis=1) * UNITS for name, each in best.items()}
    own = np.median(best["rocopt"], axis=1, keepdims=True)
    print(f"{AZIMUTHS.size} sources a ring, PFA {PFA} per position. Flux at 50% completeness;")
    print("rocopt's over each method's (geometric mean); PD at 1 and 1.5 times rocopt's flux.")
    print(
        f"{'separation (px)':31}" + "".join(f"{r:7d}" for r in SEPARATIONS) + "  ratio    PD    PD"
    )
    for name, values in flux.items():
        ratio = np.exp(np.log(flux["rocopt"] / values).mean())
        pd = "".join(f"{np.mean(best[name] <= factor * own):6.2f}" for factor in (1, 1.5))
        print(f"{name:31}" + "".join(f"{value:7.1f}" for value in values) + f"{ratio:7.2f}{pd}")
    print("The ratio if each method keeps its one best setting on all rings:")
    means = {name: np.log(np.median(each, 2)).mean(1).min() for name, each in levels.items()}
    for name, mean in means.items():
        print(f"{name:31}{np.exp(means['rocopt'] - mean):7.2f}")
    return flux


def draw(flux, path):
    figure = Figure(figsize=(5.2, 3.6), layout="constrained")
    ax = figure.subplots()
    for name, values in flux.items():
        colour = {"r": "#0072B2", "f": "#D55E00", "a": "#009E73"}[name[0]]
        ax.semilogy(SEPARATIONS, values, ".:" if "," in name else "o-", color=colour, label=name)
    ax.set(xlabel="Separation (px)", ylabel=f"Flux at 50% completeness, PFA {PFA}")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.set_yticks([10, 20, 50, 100, 200])
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, fontsize="small")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the naco_betapic_*.fits files are")
    parser.add_argument("--cache", type=Path, help="keep each reduction here, to resume")
    parser.add_argument("--figure", type=Path)
    args = parser.parse_args()
    names = ("cube_planet_removed", "pa", "psf")
    whole = imaging.load(*(args.folder / f"naco_betapic_{name}.fits" for name in names))
    # VIP needs the star, at (51, 51), on the central pixel.
    observation = imaging.load(
        whole.cube[..., 2:, 2:], whole.angles, whole.psf.stamps, center=CENTER
    )
    warnings.filterwarnings("ignore", module="sklearn")
    with threadpool_limits(1):
        scores, positions = all_scores(observation, args.cache)
    flux = report({name: needed_levels(s, positions, observation) for name, s in scores.items()})
    if args.figure:
        draw(flux, args.figure)


if __name__ == "__main__":
    main()
