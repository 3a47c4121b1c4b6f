"""`sample` over shapes of the imaging model, against its operation count and against BlackJAX.

    python -m benchmarks.shapes

A shape's excess is its time per operation over the mean (geometric) of its two neighbours'.
BlackJAX has a Cholesky factorisation, every core, and the better of `vmap` and `lax.map`.
"""

from functools import partial

import numpy as np

import rocopt
from benchmarks import sampling
from benchmarks.timing import CORES, seconds

SIZES = {1: (3, 7, 13, 14, 30, 60), 4: (4, 8, 16, 32, 60)}
#: Few and many datasets, as (n, channels, datasets).
EXTREMES = (3, 1, 10), (60, 4, 10), (3, 1, 100_000)
SAMPLER_OPERATIONS = 150  # a parameter: its random number, quantile, prior and box


def operations(size, channels):
    terms = channels * (channels + 3) / 2
    return terms * size**2 / 2 + size**3 / 6 + SAMPLER_OPERATIONS * channels


def measure(size, channels, datasets):
    """A line of text, and the seconds that one core takes for a draw."""
    model, xs = sampling.workload((size + 5, channels, size // channels), datasets)
    job = partial(rocopt.sample, model, xs, sampling.DRAWS, keep_params=datasets < 10_000)
    found = {}
    cold, warm = (seconds(lambda: found.update(chains=job()), n) for n in (1, 2))
    peer = model, sampling.reduced(model, xs), sampling.blackjax_slice, sampling.by_cholesky
    theirs = max(sampling.peer_speed(*peer, mapping, "tuned") for mapping in ("vmap", "map"))
    each, ratio = (
        CORES * warm / datasets / sampling.DRAWS,
        found["chains"].ess.sum() / warm / theirs,
    )
    text = f"L = {channels}, n = {size:2}, {datasets:7,} datasets: {cold - warm:4.1f} s to compile"
    return f"{text}, {each * 1e9:6.0f} ns a draw, {ratio:4.0f} × BlackJAX", each


def main():
    for channels, sizes in SIZES.items():
        rows = [measure(size, channels, 960 if size < 30 else 96) for size in sizes]
        rates = np.log([each for _, each in rows] / operations(np.array(sizes), channels))
        padded = np.pad(rates, 1, "reflect")
        for (text, _), excess in zip(rows, rates - (padded[:-2] + padded[2:]) / 2, strict=True):
            print(f"{text}, excess {np.exp(excess):.1f}", flush=True)
    for case in EXTREMES:
        print(measure(*case)[0], flush=True)


if __name__ == "__main__":
    main()
