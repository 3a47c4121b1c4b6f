"""A search and its contrast curve on simulated cubes, against vip_hci."""

import warnings
from functools import partial

import numpy as np
from vip_hci.invprob import FastPACO
from vip_hci.metrics import contrast_curve, snrmap
from vip_hci.psfsub import pca, pca_annular

from benchmarks.sizes import sized
from benchmarks.timing import CORES, seconds
from rocopt import imaging
from tests.imaging.scenes import scene

FWHM = 4.0
#: Channels, frames, and pixels a side.
CUBES = sized([(1, 20, 41), (4, 12, 41), (1, 40, 55)], [(1, 12, 41)])
PCA_OPTIONS = {"ncomp": 5, "imlib": "opencv", "interpolation": "lanczos4", "verbose": False}


def peers(cube, angles, psf):
    """Each peer's seconds for a map."""

    def paco(cores):
        FastPACO(cube=cube, angles=angles, psf=psf, fwhm=FWHM).run(cpu=cores)

    def by_pca(annular, cores):
        method = partial(pca_annular, fwhm=FWHM, asize=FWHM) if annular else pca
        snrmap(method(cube, angles, nproc=cores, **PCA_OPTIONS), FWHM, nproc=cores, verbose=False)

    jobs = {"FastPACO": paco}
    jobs |= {"annular PCA with an S/N map": partial(by_pca, True)}
    jobs |= {"full-frame PCA with an S/N map": partial(by_pca, False)}
    return {name: min(seconds(partial(job, n)) for n in {1, CORES}) for name, job in jobs.items()}


def compare(channels, frames, size):
    scenes = [scene(frames=frames, size=size, seed=seed, fwhm=FWHM) for seed in range(channels)]
    cube, angles, psf = np.stack([parts[0] for parts in scenes]), *scenes[0][1:]

    def row(job, ours, peer, theirs):
        case = {"Channels": channels, "Frames": f"{frames} of {size} × {size}", "Job": job}
        name = peer + (" (extrapolated)" if channels > 1 else "")
        times = {"rocopt, s": ours, "Peer": name, "Peer, s": channels * theirs}
        return "cubes", case | times | {"rocopt's speed ÷ peer's": channels * theirs / ours}

    found = imaging.search(cube, angles, psf)  # compiles
    ours = seconds(partial(imaging.search, cube, angles, psf))
    for peer, theirs in peers(cube[0], angles, psf).items():
        yield row("`search`", ours, peer, theirs)
    arms = round(imaging.contrast_curve(found).positions.mean())
    ours = seconds(partial(imaging.contrast_curve, found))
    options = {"plot": False, "nbranch": arms, **PCA_OPTIONS}
    theirs = seconds(lambda: contrast_curve(cube[0], angles, psf, FWHM, 1, 1.0, pca, **options))
    yield row("`contrast_curve`", ours, "full-frame PCA, from as many sources", theirs)


def measure():
    warnings.simplefilter("ignore")
    for shape in CUBES:
        yield from compare(*shape)
