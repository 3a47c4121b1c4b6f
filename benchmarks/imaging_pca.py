"""Sensitivity against vip_hci's PCA, on the same injections into the NACO beta Pictoris cube."""

import io
import itertools
import warnings

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage
from threadpoolctl import threadpool_limits
from vip_hci.psfsub import pca, pca_annular

from benchmarks.imaging_field import files
from benchmarks.page import PAGE
from benchmarks.sizes import sized
from rocopt import imaging

FIGURE = PAGE.parent / "figures" / "imaging-pca.png"
PFA = 0.01
SEPARATIONS = np.array([8, 12, 17, 23, 30, 37])
UNITS = np.array([80, 35, 12, 7, 5, 3])  # roughly the noise on each ring; they only place the grid
LEVELS = np.array([0, 4, 8])
AZIMUTHS = np.arange(0, 360, sized(18, 360))
CENTER = (49, 49)
ROTATION = {"imlib": "opencv", "interpolation": "lanczos4", "verbose": False, "nproc": 1}


def full_frame(cube, angles, fwhm):
    settings = itertools.product(
        sized([1, 2, 3, 5, 7, 10, 13, 16, 20, 25, 30, 40], [5]),
        [(None, "median"), ("temp-mean", "mean")],
    )
    return [pca(cube, angles, ncomp=n, scaling=s, collapse=c, **ROTATION) for n, (s, c) in settings]


def annular(cube, angles, fwhm):
    common = {"ncomp": [2, 3, 5, 7, 10, 15, 20, 30], "fwhm": fwhm, "radius_int": 4, **ROTATION}
    settings = [(5, 0.1, "mean"), (5, 0.5, "median"), (9, 0.25, "mean")]
    return np.concatenate(
        [
            pca_annular(cube, angles, asize=a, delta_rot=d, collapse=c, **common)
            for a, d, c in settings[: sized(None, 1)]
        ]
    )


def trials(observation):
    """(cube, x, y): the empty cube, then cubes with a spiral of one source a ring."""
    rings = [
        observation.position(r + np.array([[-1], [0], [1]]), np.arange(0, 360, np.degrees(1.5 / r)))
        for r in SEPARATIONS
    ]
    yield observation.cube[0], *np.concatenate([np.reshape(r, (2, -1)) for r in rings], 1)
    for azimuth in AZIMUTHS:
        x, y = observation.position(SEPARATIONS, azimuth + 137.5 * np.arange(SEPARATIONS.size))
        light = np.tensordot(
            UNITS, [observation.profiles(*at)[0] for at in zip(x, y, strict=True)], 1
        )
        for level in LEVELS[1:]:
            yield observation.cube[0] + level * light, x, y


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


def all_scores(observation):
    """Per method, a list over trials of (settings, positions) scores; the positions of each."""
    scores, positions = {}, []
    for cube, x, y in trials(observation):
        positions.append((x, y))
        own = np.array(rocopt_scores(cube, observation, x, y))
        scores.setdefault("rocopt", []).append(own[None])
        for label, method in {"full-frame PCA": full_frame, "annular PCA": annular}.items():
            images = np.array(method(np.float32(cube), observation.angles, observation.fwhm))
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


def best_settings(levels):
    """Each method's levels, as (rings, azimuths), with its best setting on each ring."""
    rings = range(SEPARATIONS.size)
    return {name: each[np.median(each, 2).argmin(0), rings] for name, each in levels.items()}


def rows(levels, best, flux):
    own = np.median(best["rocopt"], axis=1, keepdims=True)
    single = {name: np.log(np.median(each, 2)).mean(1).min() for name, each in levels.items()}
    for name, values in flux.items():
        rings = zip(SEPARATIONS, values, strict=True)
        yield "flux", {"Method": name} | {f"{r} px": f"{value:.1f}" for r, value in rings}
        ratio = np.exp(np.log(flux["rocopt"] / values).mean())
        row = {"Method": name, "rocopt's flux ÷ this method's": ratio}
        row["The same, with one setting for all rings"] = np.exp(single["rocopt"] - single[name])
        row["PD at 1.5 times rocopt's flux"] = np.mean(best[name] <= 1.5 * own)
        yield "ratios", row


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


def measure():
    whole = imaging.load(*files("cube_planet_removed"))
    # VIP needs the star, at (51, 51), on the central pixel.
    observation = imaging.load(
        whole.cube[..., 2:, 2:], whole.angles, whole.psf.stamps, center=CENTER
    )
    warnings.filterwarnings("ignore", module="sklearn")
    with threadpool_limits(1):
        scores, positions = all_scores(observation)
    levels = {name: needed_levels(each, positions, observation) for name, each in scores.items()}
    best = best_settings(levels)
    flux = {name: np.median(each, axis=1) * UNITS for name, each in best.items()}
    draw(flux, sized(FIGURE, io.BytesIO()))
    yield from rows(levels, best, flux)
