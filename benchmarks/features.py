"""Every feature, through Python and the command line, cold and warm, small and large.

    python -m benchmarks.features [python] [commands]

Cold is the first call at that shape, and includes compiling. A command is cold with an empty
compilation cache, and warm with another seed. Baselines are what one would write without rocopt.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import psutil
from numpyro.infer import MCMC, NUTS

import rocopt
from rocopt.inference.batches import workers
from rocopt.models import Exoplanet, GaussianMean, spot_profiles
from tests.models import imaging_twin

CENTRE, SD = np.log(300), 3.5
EXAMPLES = Path(__file__).parent.parent / "examples"


def seconds(job):
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def row(label, job, baseline=None):
    """`baseline` is a description, and the seconds that it takes for the same work."""
    cold, warm = seconds(job), seconds(job)
    versus = "" if baseline is None else f"  {baseline[1] / warm:.3g} × {baseline[0]}"
    print(f"{label:46} cold {cold:6.2f} s, warm {warm:6.3f} s{versus}", flush=True)
    return warm


def imaging(shape):
    model = Exoplanet(spot_profiles(*shape), dist.LogNormal(CENTRE, SD))
    return model, rocopt.simulate(model, 0.3, 10)


def numpyro_seconds(model, x, draws):
    """NumPyro's NUTS on the reduced likelihood, compiled, scaled up from 5,000 draws."""
    with jax.enable_x64(True):
        blocks, power = jax.jit(model.gram)(x)

        def posterior():
            w = jax.numpy.append(1.0, -numpyro.sample("eta", model.prior))
            matrix = jax.numpy.einsum("i,j,ijab->ab", w, w, blocks)
            numpyro.factor("x", -power * jax.numpy.linalg.slogdet(matrix)[1])

        kernel = NUTS(posterior)
        mcmc = MCMC(kernel, num_warmup=300, num_samples=10, progress_bar=False)
        mcmc.run(jax.random.key(0))

        def chain(state):
            return jax.lax.scan(lambda s, _: (kernel.sample(s, (), {}), s.z), state, length=5000)

        run = jax.jit(chain).lower(mcmc.last_state).compile()
        return seconds(lambda: jax.block_until_ready(run(mcmc.last_state))) * draws / 5000


def python():
    cores = len(workers())
    paper, xs = imaging((20, 2, 425))
    nuts = "NumPyro's NUTS on every core", numpyro_seconds(paper, xs[0], 100_000) / cores
    row(
        "detect, (20, 2, 425), 100,000 draws",
        lambda: rocopt.detect(paper, xs[0], draws=10**5),
        nuts,
    )

    model, xs = imaging((10, 2, 4))
    each = seconds(lambda: [imaging_twin.quadrature(model.profiles, x, CENTRE, SD, 41) for x in xs])
    each /= len(xs) * cores
    grid = "a 41 × 41 NumPy grid on every core"
    study = row(
        "run_study, 4,000 a side", lambda: rocopt.run_study(model, 0.3), (grid, 8000 * each)
    )
    row("run_study, 10 a side", lambda: rocopt.run_study(model, 0.3, 10), (grid, 20 * each))
    row("detect_many, 10 datasets", lambda: rocopt.detect_many(model, xs), (grid, 10 * each))
    signals = np.linspace(0.1, 1, 10)
    swept = seconds(lambda: rocopt.sweep(model, signals))
    print(f"sweep of 10 signals: {swept / study:.2f} warm studies", flush=True)
    row("run_study, min_pfa=1e-9", lambda: rocopt.run_study(model, 0.3, min_pfa=1e-9))
    row("check", lambda: rocopt.check(model))

    normal, ys = GaussianMean(16), np.random.default_rng(0).normal(size=(100_000, 16))
    row("sample, normal mean, 100,000 datasets", lambda: rocopt.sample(normal, ys, 200))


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


def commands():
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "x.npy"), imaging((10, 2, 4))[1][0])
        for first, again in [
            (["--help"], []),
            (["study"], ["--seed", 1]),
            (["report", "results"], []),
            (["detect", EXAMPLES / "imaging.toml", "x.npy"], ["--seed", 1]),
        ]:
            (cold, memory), (warm, _) = command(first, folder), command(first + again, folder)
            print(f"rocopt {first[0]:8} cold {cold:5.2f} s, {memory:.0f} MB; warm {warm:5.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (python, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for chosen in parser.parse_args().parts:
        parts[chosen]()
