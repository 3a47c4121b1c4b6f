"""`sample` over shapes of the imaging model, beside BlackJAX's slice sampler."""

from functools import partial

import rocopt
from benchmarks.peers import DRAWS, LEAST_DATASETS, NARROW, SLICE, Setting, effective_sizes, search
from benchmarks.sampling import by_cholesky, by_determinant, workload_of
from benchmarks.sizes import sized
from benchmarks.timing import CORES, cold_and_warm
from benchmarks.workloads import imaging

#: Channels, the size n of the determinant, and datasets.
CASES = sized([(1, 3, 10), (1, 3, 960), (1, 30, 96), (4, 16, 480), (4, 60, 48)], [(1, 3, 10)])
WIDTHS = 5.0, 10.0
#: From this size, the peer is given LAPACK, one dataset at a time.
LAPACK_SIZE = 60


def peer_speed(model, xs, size):
    likelihood = by_cholesky if size >= LAPACK_SIZE else by_determinant
    lanes = 0 if size >= LAPACK_SIZE else NARROW
    workload = workload_of(model, xs[:LEAST_DATASETS], likelihood)
    return CORES * search(workload, SLICE, WIDTHS, Setting(lanes), [])[0].speeds[0]


def measure():
    for channels, size, datasets in CASES:
        model, xs = imaging((size + 5, channels, size // channels), datasets)
        job = partial(rocopt.sample, model, xs, DRAWS)
        cold, warm = cold_and_warm(job)
        ours = effective_sizes(job().log_lr01).sum() / warm
        row = {"L": channels, "n": size, "Datasets": datasets, "Seconds to compile": cold - warm}
        row["Nanoseconds of a core per draw"] = 1e9 * CORES * warm / datasets / DRAWS
        yield "shapes", row | {"rocopt's speed ÷ peer's": ours / peer_speed(model, xs, size)}
