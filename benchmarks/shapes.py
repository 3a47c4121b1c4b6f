"""The cost of a draw over shapes of the imaging model, against its operation count.

    python -m benchmarks.shapes

A shape's excess is its time per operation over the mean (geometric) of its two neighbours'. Times
are CPU seconds of all threads.
"""

import time

import numpy as np
import numpyro.distributions as dist

import rocopt
from rocopt.models import Exoplanet, spot_profiles

SIZES = {1: (3, 7, 12, 16, 28, 29, 60), 4: (4, 8, 16, 28, 32, 60)}
SAMPLER_OPERATIONS = 150  # a parameter: its random number, quantile, prior and box


def operations(size, channels):
    terms = channels * (channels + 3) / 2
    return terms * size**2 / 2 + size**3 / 6 + SAMPLER_OPERATIONS * channels


def cost(size, channels):
    """Seconds to compile, and seconds a draw, for determinants of this size."""
    model = Exoplanet(spot_profiles(size + 5, channels, size // channels), dist.LogNormal(0.0, 1.5))
    datasets, draws = (256, 1000) if size < 30 else (64, 500)
    xs = np.random.default_rng(0).standard_t(5, (datasets, *model.profiles.shape))
    seconds = []
    for _ in range(2):
        began = time.process_time()
        rocopt.sample(model, xs, draws)
        seconds.append(time.process_time() - began)
    return seconds[0] - seconds[1], seconds[1] / (datasets * draws)


def main():
    for channels, sizes in SIZES.items():
        compiling, each = np.array([cost(size, channels) for size in sizes]).T
        rates = np.log(each / operations(np.array(sizes), channels))
        padded = np.pad(rates, 1, "reflect")
        excess = np.exp(rates - (padded[:-2] + padded[2:]) / 2)
        for row in zip(sizes, compiling, each * 1e9, excess, strict=True):
            text = "n = {:2}: {:4.1f} s to compile, {:6.0f} ns a draw, excess {:.1f}".format(*row)
            print(f"L = {channels}, {text}", flush=True)


if __name__ == "__main__":
    main()
