"""Time, memory and calibration of a search of the NACO beta Pictoris cube."""

import csv
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.catalogue import IMAGES_VARIABLE
from benchmarks.shell import command
from benchmarks.sizes import sized
from benchmarks.timing import timed
from rocopt import imaging

STAR, RADII = (51, 51), sized((5, 40), (16, 18))
INJECTED_FLUX = 100.0


def files(cube):
    folder = Path(os.environ[IMAGES_VARIABLE]).resolve()
    return [folder / f"naco_betapic_{name}.fits" for name in (cube, "pa", "psf")]


def with_the_planet():
    cube, angles, psf = files("cube")
    line = ["image", cube, "--angles", angles, "--psf", psf, "--center", *STAR, "--radii", *RADII]
    with tempfile.TemporaryDirectory() as folder:
        took, memory = command([*line, "--out", "found"], folder)
        table = Path(folder, "found", "candidates.csv").read_text("utf-8")
    planet, *others = csv.DictReader(table.splitlines())
    x, y, flux, sd, log_bf = (float(planet[k]) for k in ("x", "y", "flux", "flux_sd", "log_bf01"))
    row = {"Seconds": took, "Peak MB": memory, "The planet's (x, y)": f"({x:.2f}, {y:.2f})"}
    row |= {"Its flux": f"{flux:.0f} ± {sd:.0f}", "Its log BF": f"{log_bf:.0f}"}
    next_best = float(others[0]["log_bf01"]) if others else None
    yield "planet", row | {"The next candidate's log BF": next_best}


def without_the_planet():
    search = partial(imaging.search, *files("cube_planet_removed"), center=STAR)
    search(radii=(5, 6))  # compiles
    for radii in sized([(5, 15), RADII], [RADII]):
        found, _, cpu = timed(partial(search, radii=radii))
        log_bf = found.log_bf01[found.covered]
        row = {"Radii, px": "{} to {}".format(*radii), "Positions": log_bf.size}
        row |= {"CPU ms per position": 1e3 * cpu / log_bf.size, "Least log BF": np.nanmin(log_bf)}
        yield "empty", row | {"Positions with BF < 0.1": f"{np.mean(log_bf < np.log(0.1)):.1%}"}
    sources = imaging.inject(found, INJECTED_FLUX, np.arange(RADII[0], RADII[1] + 1, 2.5))
    row = {"Flux": INJECTED_FLUX, "Sources": sources.x.size}
    row["Within 2 sd of the true flux"] = f"{sources.coverage():.1%}"
    for name, scores in ("with the source", sources.injected), ("without it", sources.empty):
        row[f"BF < 0.1 {name}"] = f"{np.mean(scores.log_bf01 < np.log(0.1)):.1%}"
    yield "injections", row


def measure():
    yield from with_the_planet()
    yield from without_the_planet()
