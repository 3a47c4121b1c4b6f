"""The choice between a measurement and a quick run, which only shows that the code works."""

import os

QUICK_VARIABLE = "ROCOPT_QUICK_BENCHMARKS"
QUICK = bool(os.environ.get(QUICK_VARIABLE))


def sized(full, quick):
    return quick if QUICK else full
