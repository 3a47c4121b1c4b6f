"""A search and its contrast curve on simulated cubes, against vip_hci.

    python -m benchmarks.imaging_speed

PACO is the peer that does the same job: a likelihood at each position, under a covariance learnt
from the cube. PCA does less, as it gives neither a flux nor its error. Every peer works on one
channel, with the better of one process and one a core, and is charged for each channel.
"""

import warnings
from functools import partial

import numpy as np
from vip_hci.invprob import FastPACO
from vip_hci.metrics import contrast_curve, snrmap
from vip_hci.psfsub import pca, pca_annular

from benchmarks.timing import CORES, row, seconds
from rocopt import imaging
from tests.imaging.scenes import scene

FWHM = 4.0
#: Channels, frames, and pixels a side.
CUBES = (1, 20, 41), (4, 12, 41), (1, 50, 91)
QUICK = {"ncomp": 5, "imlib": "opencv", "interpolation": "lanczos4", "verbose": False}


def peers(cube, angles, psf):
    """Each peer's seconds for a map."""

    def paco(cores):
        FastPACO(cube=cube, angles=angles, psf=psf, fwhm=FWHM).run(cpu=cores)

    def by_pca(annular, cores):
        method = partial(pca_annular, fwhm=FWHM, asize=FWHM) if annular else pca
        snrmap(method(cube, angles, nproc=cores, **QUICK), FWHM, nproc=cores, verbose=False)

    jobs = {"FastPACO": paco}
    jobs |= {"annular PCA with an S/N map": partial(by_pca, True)}
    jobs |= {"full-frame PCA with an S/N map": partial(by_pca, False)}
    return {name: min(seconds(partial(job, n)) for n in {1, CORES}) for name, job in jobs.items()}


def compare(channels, frames, size):
    scenes = [scene(frames=frames, size=size, seed=seed, fwhm=FWHM) for seed in range(channels)]
    cube, angles, psf = np.stack([parts[0] for parts in scenes]), *scenes[0][1:]
    label, found = f"{channels} × {frames} frames of {size} × {size}", []
    warm = row(f"search, {label}", lambda: found.append(imaging.search(cube, angles, psf)))
    for name, theirs in peers(cube[0], angles, psf).items():
        print(f"    {channels * theirs / warm:5.3g} × {name}", flush=True)
    arms = round(imaging.contrast_curve(found[0]).positions.mean())
    options = {"plot": False, "nbranch": arms, **QUICK}
    theirs = channels * seconds(
        lambda: contrast_curve(cube[0], angles, psf, FWHM, 1, 1.0, pca, **options)
    )
    job = partial(imaging.contrast_curve, found[0])
    row(f"contrast_curve, {label}", job, "full-frame PCA's, from as many sources", theirs)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for cube_shape in CUBES:
        compare(*cube_shape)
