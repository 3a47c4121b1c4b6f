"""The commands, from the shell: `python -m benchmarks.commands`.

Cold is with an empty compilation cache, and warm is the same command with another seed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks import baselines
from benchmarks.features import DEFAULT, FOUR_CHANNELS, NUMPY, ONE_CHANNEL, imaging
from tests.imaging.scenes import scene

EXAMPLES = Path(__file__).parent.parent / "examples"


def command(arguments, folder):
    """The seconds that a command takes, and its peak memory in MB."""
    settings = os.environ | {"XDG_CACHE_HOME": str(folder)}
    settings.pop("JAX_COMPILATION_CACHE_DIR", None)
    began, line = time.perf_counter(), [sys.executable, "-m", "rocopt", *map(str, arguments)]
    quiet, peak = subprocess.DEVNULL, 0
    child = psutil.Popen(line, cwd=folder, env=settings, stdout=quiet, stderr=quiet)
    while child.poll() is None:
        peak = max(peak, child.memory_info().rss)
        time.sleep(0.02)
    if child.returncode:
        raise SystemExit(f"{line} failed")
    return time.perf_counter() - began, peak / 1e6


def row(label, folder, first, again=("--seed", 1), theirs=None):
    with tempfile.TemporaryDirectory(dir=folder) as own:
        (cold, memory), (warm, _) = command(first, own), command([*first, *again], own)
        versus = "" if theirs is None else f"  {theirs / warm:5.3g} × {NUMPY}"
        print(
            f"{label:42} cold {cold:5.1f} s, {memory:4.0f} MB; warm {warm:5.1f} s{versus}",
            flush=True,
        )


def main(folder):
    row("rocopt --help", folder, ["--help"], [])
    for shape, datasets in (DEFAULT, 4000), (ONE_CHANNEL, 50_000), (FOUR_CHANNELS, 1000):
        file = folder / "study.toml"
        file.write_text("[model]\nframes = {}\nchannels = {}\npixels = {}\n".format(*shape))
        theirs = baselines.numpy_scores(*imaging(shape), 2 * datasets)
        label = f"rocopt study, {shape}, {datasets:,} a side"
        row(label, folder, ["study", file, "--datasets", datasets], theirs=theirs)
    command(["study"], folder)
    row("rocopt report", folder, ["report", folder / "results"], [])
    np.save(folder / "x.npy", imaging(DEFAULT)[1][0])
    row("rocopt detect", folder, ["detect", EXAMPLES / "imaging.toml", folder / "x.npy"])
    cube, angles, psf = (folder / f"{name}.npy" for name in ("cube", "angles", "psf"))
    for path, array in zip((cube, angles, psf), scene(frames=20, size=41), strict=True):
        np.save(path, array)
    line = ["image", cube, "--angles", angles, "--psf", psf]
    row("rocopt image, 20 frames of 41 × 41", folder, line, ["--seed", 1, "--out", "again"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
