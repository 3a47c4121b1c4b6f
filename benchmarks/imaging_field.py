"""Time, memory and calibration of a search of the NACO beta Pictoris cube.

python -m benchmarks.imaging_field FOLDER time         # `rocopt image` from cold; its figures
python -m benchmarks.imaging_field FOLDER scaling      # time against the number of positions
python -m benchmarks.imaging_field FOLDER calibration  # with the planet removed
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from rocopt import imaging

STAR = (51, 51)


def files(folder, cube):
    return [str(folder / f"naco_betapic_{name}.fits") for name in (cube, "pa", "psf")]


def whole_field(folder):
    cube, angles, psf = files(folder, "cube")
    command = [sys.executable, "-c", "from rocopt.cli import main; raise SystemExit(main())"]
    command += ["--no-cache", "image", cube]
    command += ["--angles", angles, "--psf", psf, "--center", "51", "51", "--radii", "5", "40"]
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        subprocess.run([*command, "--out", out], check=True)
        seconds = time.perf_counter() - start
        for name in ("maps.png", "contrast.png"):
            shutil.copy(Path(out, name), f"imaging-{name}")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{seconds:.0f} s, {usage.ru_utime:.0f} CPU s, {usage.ru_maxrss / 1e6:.2f} GB (on Linux)")


def scaling(folder):
    data = files(folder, "cube_planet_removed")
    imaging.search(*data, center=STAR, radii=(5, 6))  # compiles
    for outer in (15, 22, 30):
        start = time.process_time()
        count = imaging.search(*data, center=STAR, radii=(5, outer)).covered.sum()
        seconds = time.process_time() - start
        print(f"{count:5d} positions: {seconds:5.1f} CPU s, {1e3 * seconds / count:.1f} ms each")


def calibration(folder):
    found = imaging.search(*files(folder, "cube_planet_removed"), center=STAR, radii=(5, 40))
    print(found)
    print(f"BF < 0.1 at {np.mean(found.log_bf01[found.covered] < np.log(0.1)):.2%} of the map")
    separations = np.arange(5, 41, 2.5)
    print("Flux 100:", imaging.inject(found, 100.0, separations))
    curve = imaging.contrast_curve(found, pfa=1e-3, separations=separations)
    print("At the detection limit for PFA 0.001:", imaging.inject(found, curve.flux, separations))


if __name__ == "__main__":
    parts = {"time": whole_field, "scaling": scaling, "calibration": calibration}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the naco_betapic_*.fits files are")
    parser.add_argument("part", choices=parts)
    args = parser.parse_args()
    parts[args.part](args.folder)
