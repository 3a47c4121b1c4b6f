"""The features of the Python interface, cold and warm, small and large, beside their baselines.

    python -m benchmarks.features [studies] [detection] [questions] [composite]

Cold is the first call at that shape, and includes compiling. Ratios are for warm calls.
"""

import argparse
import tempfile
from functools import partial

import numpy as np
import numpyro.distributions as dist

import rocopt
from benchmarks import baselines
from benchmarks.timing import row
from benchmarks.user_models import student
from rocopt.models import Exoplanet, GaussianMean, spot_profiles

DEFAULT, ONE_CHANNEL, FOUR_CHANNELS = (10, 2, 4), (12, 1, 3), (18, 4, 3)
NUMPY, NUTS = "NumPy and SciPy, without chains", "NumPyro's NUTS"


def imaging(shape, datasets=10):
    model = Exoplanet(spot_profiles(*shape), dist.LogNormal(np.log(300), 3.5))
    return model, rocopt.simulate(model, 0.3, datasets)


def study_row(shape, datasets):
    model, xs = imaging(shape)
    job = partial(rocopt.run_study, model, 0.3, datasets)
    theirs = baselines.numpy_scores(model, xs, 2 * datasets)
    return row(f"run_study, {shape}, {datasets:,} a side", job, NUMPY, theirs)


def studies():
    study, model = study_row(DEFAULT, 4000), imaging(DEFAULT)[0]
    for shape, datasets in (DEFAULT, 10), (ONE_CHANNEL, 50_000), (FOUR_CHANNELS, 1000):
        study_row(shape, datasets)
    job = partial(rocopt.sweep, model, np.linspace(0.1, 1, 10))
    row("sweep of 10 signals", job, "a study at each", 10 * study)
    job = partial(rocopt.run_study, model, 0.3, min_pfa=1e-6)
    row("run_study, min_pfa=1e-6", job, "a plain study of 3 million", study * 3e6 / 8000)
    row("plan_study", partial(rocopt.plan_study, model, 0.3))


def detection():
    for shape in (20, 2, 425), (65, 4, 15):
        model, xs = imaging(shape)
        job = partial(rocopt.detect, model, xs[0], draws=10**5)
        row(f"detect, {shape}, 100,000 draws", job, NUTS, baselines.imaging_nuts(model, xs[0], 1e5))
    for shape, count in (DEFAULT, 10), (ONE_CHANNEL, 10_000):
        model, xs = imaging(shape, count)
        job = partial(rocopt.detect_many, model, xs)
        theirs = baselines.imaging_nuts(model, xs[0], 4000 * count)
        row(f"detect_many, {shape}, {count:,} datasets", job, NUTS, theirs)
    model = student()
    x = rocopt.simulate(model)[0]
    each = baselines.numpyro_nuts(model.prior, partial(model.log_likelihood, x), 1)
    job = partial(rocopt.detect, model, x, draws=10**5)
    row("detect, a user's Student t, 100,000 draws", job, NUTS, 1e5 * each)
    job = partial(rocopt.check, model)
    row("check, the same", job, "ranks from 200 such draws a dataset", 2000 * 200 * each)


def questions():
    model, plr, costs = GaussianMean(4), rocopt.PLR(), rocopt.Costs()
    for datasets in 200, 100_000:
        with tempfile.TemporaryDirectory() as folder:
            study = rocopt.run_study(model, 0.5, datasets, draws=100, evaluations=256, out=folder)
            theirs = "scikit-learn on each column", baselines.scikit_learn_rocs(*study.scores(plr))
            for name, ask in {
                "operating_point": lambda s: s.operating_point(plr, 0.1),
                "surface": lambda s: s.surface(plr),
                "risk": lambda s: rocopt.risk(s, plr, costs),
            }.items():
                fresh = [rocopt.load(folder) for _ in range(4)]  # a study remembers its sorts
                job = partial(lambda ask, fresh: ask(fresh.pop()), ask, fresh)
                row(f"{name} of the best PLR, {datasets:,} a side", job, *theirs)
            theirs = baselines.numpy_load(folder)
            row(f"load, {datasets:,} a side", partial(rocopt.load, folder), "numpy.load", theirs)


def composite():
    model = baselines.normal_model()
    for points, datasets in (4, 2000), (40, 20_000):
        means = np.append(-0.2, np.linspace(0.2, 0.8, points - 1))
        sizes = f"{points} points, {datasets:,} datasets"
        job = partial(rocopt.least_favourable, model, means, datasets=datasets)
        row(f"least_favourable, {sizes}", job, "HiGHS", baselines.maximin_by_highs(means, datasets))
        job = partial(rocopt.power_envelope, model, means, datasets=datasets)
        row(
            f"power_envelope, {sizes}",
            job,
            "NumPy",
            baselines.envelope_by_numpy(
                rocopt.power_envelope(model, means, datasets=datasets, seed=1)
            ),
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (studies, detection, questions, composite)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for chosen in parser.parse_args().parts:
        parts[chosen]()
