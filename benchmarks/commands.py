"""The commands, from the shell, with an empty compilation cache and with a filled one."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.features import STUDIES, slow_twin
from benchmarks.shell import command
from benchmarks.workloads import DEFAULT, imaging
from tests.imaging.scenes import scene

EXAMPLES = Path(__file__).parent.parent / "examples"


def row(label, folder, first, again=("--seed", 1), baseline=None):
    with tempfile.TemporaryDirectory(dir=folder) as own:
        (cold, memory), (warm, _) = command(first, own), command([*first, *again], own)
    found = {"Command": label, "Cold, s": cold, "Cold peak, MB": memory, "Warm, s": warm}
    return "commands", found | (baseline.columns(warm) if baseline else {})


def rows(folder):
    yield row("`rocopt --help`", folder, ["--help"], [])
    for shape, datasets in STUDIES:
        file = folder / "study.toml"
        file.write_text("[model]\nframes = {}\nchannels = {}\npixels = {}\n".format(*shape))
        label = f"`rocopt study`, {shape}, {datasets:,} datasets"
        line = ["study", file, "--datasets", datasets]
        yield row(label, folder, line, baseline=slow_twin(shape, datasets))
    command(["study", "--datasets", STUDIES[0][1]], folder)
    yield row("`rocopt report` on the default study", folder, ["report", folder / "results"], [])
    np.save(folder / "x.npy", imaging(DEFAULT)[1][1])
    yield row("`rocopt detect`", folder, ["detect", EXAMPLES / "imaging.toml", folder / "x.npy"])
    cube, angles, psf = (folder / f"{name}.npy" for name in ("cube", "angles", "psf"))
    for path, array in zip((cube, angles, psf), scene(frames=20, size=41), strict=True):
        np.save(path, array)
    line = ["image", cube, "--angles", angles, "--psf", psf]
    yield row("`rocopt image`, 20 frames of 41 × 41", folder, line, ["--seed", 1, "--out", "again"])


def measure():
    with tempfile.TemporaryDirectory() as scratch:
        yield from rows(Path(scratch))
