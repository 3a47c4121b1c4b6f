"""The speed of the ROC statistics, against scikit-learn where it offers the same quantity.

python -m benchmarks.roc_speed [--large]
"""

import argparse
import tracemalloc

import numpy as np
from sklearn import metrics

from benchmarks.timing import seconds
from rocopt.roc import Family, roc_curve


def against_scikit_learn(scores: int) -> None:
    rng = np.random.default_rng(0)
    labels = np.arange(scores) >= scores // 2
    smooth = rng.normal(size=scores) + labels
    for name, pooled in (("distinct", smooth), ("tied", np.round(smooth, 2))):
        h0, h1 = np.split(pooled, 2)
        jobs = {
            "AUC": (
                lambda h0=h0, h1=h1: roc_curve(h0, h1).auc_interval,
                lambda pooled=pooled: metrics.roc_auc_score(labels, pooled),
            ),
            "vertices": (
                lambda h0=h0, h1=h1: ((curve := roc_curve(h0, h1)).pfa, curve.pd),
                lambda pooled=pooled: metrics.roc_curve(labels, pooled, drop_intermediate=False),
            ),
        }
        for quantity, pair in jobs.items():
            ours, theirs = (seconds(job, 2 if scores > 10**5 else 20) for job in pair)
            print(
                f"{quantity} of {scores:,} {name} scores: {ours:.2g} s, "
                f"scikit-learn {theirs:.2g} s, {theirs / ours:.1f} times faster"
            )


def tuned_family(datasets: int, *, weighted: bool, columns: int = 128) -> None:
    rng = np.random.default_rng(0)
    h0, h1 = (rng.standard_normal((columns, datasets), np.float32).T for _ in range(2))
    for side, shift in ((h0, 0), (h1, 2 * np.cos(np.linspace(-0.5, 0.5, columns)))):
        side *= 0.05
        side += rng.standard_normal((datasets, 1), np.float32)
        side += np.float32(shift)
    weights = rng.uniform(0.5, 1.5, datasets) if weighted else None
    plain = Family(h0[:, 0], h1[:, 0], h0_weights=weights)

    def optimum() -> Family:
        family = Family(h0, h1, h0_weights=weights)
        family.operating_point(0.01)
        return family

    tracemalloc.start()
    family = optimum()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    jobs = {
        "first optimum": optimum,
        "next optimum": lambda: family.operating_point(0.1),
        "ROC": family.roc,
        "surface": family.surface,
        "PD comparison": lambda: family.compare_pd(plain, 0.01),
        "full comparison": lambda: family.compare(plain, 0.01),
    }
    print(
        f"{datasets:,} x {columns} a side{', weighted' if weighted else ''}: "
        + ", ".join(f"{name} {seconds(job):.2f} s" for name, job in jobs.items())
        + f"; an optimum allocates {peak / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="also a million datasets a side")
    sizes = (100_000, 1_000_000) if parser.parse_args().large else (100_000,)
    for count in 200, 10_000_000:
        against_scikit_learn(count)
    for size in sizes:
        tuned_family(size, weighted=False)
        tuned_family(size, weighted=True)
