"""The speed of the ROC statistics, against scikit-learn where it offers the same quantity."""

import itertools
import tracemalloc

import numpy as np
from sklearn import metrics

from benchmarks.sizes import sized
from benchmarks.timing import seconds
from rocopt.roc import Family, roc_curve


def against_scikit_learn(count, tied):
    labels = np.arange(count) >= count // 2
    pooled = np.random.default_rng(0).normal(size=count) + labels
    pooled = np.round(pooled, 2) if tied else pooled
    h0, h1 = np.split(pooled, 2)
    jobs = {
        "AUC with its interval, against `roc_auc_score`": (
            lambda: roc_curve(h0, h1).auc_interval,
            lambda: metrics.roc_auc_score(labels, pooled),
        ),
        "Vertices, against `roc_curve`": (
            lambda: ((curve := roc_curve(h0, h1)).pfa, curve.pd),
            lambda: metrics.roc_curve(labels, pooled, drop_intermediate=False),
        ),
    }
    for quantity, pair in jobs.items():
        ours, theirs = (seconds(job, 2 if count > 10**5 else 20) for job in pair)
        row = {"Quantity": quantity, "Scores": count, "Ties": "many" if tied else "none"}
        row |= {"rocopt, s": ours, "scikit-learn, s": theirs}
        yield "curves", row | {"rocopt's speed ÷ scikit-learn's": theirs / ours}


def tuned_family(datasets, weighted, columns=128):
    rng = np.random.default_rng(0)
    h0, h1 = (rng.standard_normal((columns, datasets), np.float32).T for _ in range(2))
    for side, shift in ((h0, 0), (h1, 2 * np.cos(np.linspace(-0.5, 0.5, columns)))):
        side *= 0.05
        side += rng.standard_normal((datasets, 1), np.float32)
        side += np.float32(shift)
    weights = rng.uniform(0.5, 1.5, datasets) if weighted else None
    plain = Family(h0[:, 0], h1[:, 0], h0_weights=weights)

    def optimum():
        family = Family(h0, h1, h0_weights=weights)
        family.operating_point(0.01)
        return family

    tracemalloc.start()
    family = optimum()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    jobs = {
        "First optimum": optimum,
        "Each further one": lambda: family.operating_point(0.1),
        "Whole ROC": family.roc,
        "Surface": family.surface,
        "Comparison": lambda: family.compare(plain, 0.01),
    }
    row = {"Datasets": datasets, "Weighted": "yes" if weighted else "no"}
    row |= {f"{name}, s": seconds(job) for name, job in jobs.items()}
    return "families", row | {"An optimum's memory, MB": peak / 1e6}


def measure():
    for count, tied in itertools.product(sized((200, 10_000_000), (200,)), (False, True)):
        yield from against_scikit_learn(count, tied)
    for datasets in sized((100_000, 1_000_000), (20_000,)):
        yield tuned_family(datasets, weighted=False)
        yield tuned_family(datasets, weighted=True)
