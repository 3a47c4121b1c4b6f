"""The features of the Python interface, cold and warm, small and large, beside their baselines."""

import tempfile
from functools import partial

import numpy as np

import rocopt
from benchmarks import baselines
from benchmarks.baselines import NUMPY, NUTS_IN_FLOAT64, Baseline
from benchmarks.sizes import sized
from benchmarks.timing import cold_and_warm
from benchmarks.workloads import DEFAULT, FOUR_CHANNELS, ONE_CHANNEL, PAPER, imaging, student
from rocopt.models import GaussianMean
from rocopt.models.exoplanet.default import DEFAULT_SIGNAL, default_model
from rocopt.studies.default import imaging_detectors

#: Shapes, and datasets per hypothesis. The first is the default study.
STUDIES = sized([(DEFAULT, 4000), (ONE_CHANNEL, 20_000), (FOUR_CHANNELS, 1000)], [(DEFAULT, 200)])
DRAWS = 1000
#: The H0 datasets with which plain simulation can bound a PFA of 1e-6.
PLAIN_DATASETS = 3_000_000
SWEPT_SIGNALS = sized(10, 2)


def row(label, job, baseline=None):
    cold, warm = cold_and_warm(job)
    found = {"Job": label, "Cold, s": cold, "Warm, s": warm}
    return found | (baseline.columns(warm) if baseline else {})


def slow_twin(shape, datasets):
    """The baseline of a study with `datasets` under each hypothesis."""
    return Baseline(NUMPY, baselines.numpy_scores(*imaging(shape), 2 * datasets), True)


def study_row(shape, datasets):
    model = imaging(shape)[0]
    detectors = imaging_detectors(model, DRAWS)
    job = partial(rocopt.run_study, model, DEFAULT_SIGNAL, datasets, detectors=detectors)
    return row(f"`run_study`, {shape}, {datasets:,} datasets", job, slow_twin(shape, datasets))


def studies():
    datasets, model = STUDIES[0][1], default_model()
    job = partial(rocopt.default_study, datasets)
    yield (default := row(f"`default_study`, {datasets:,} datasets", job, slow_twin(*STUDIES[0])))
    for case in [(DEFAULT, sized(10, datasets)), *STUDIES[1:]]:
        yield study_row(*case)

    plain = default["Warm, s"] * PLAIN_DATASETS / (2 * datasets)
    baseline = Baseline(f"A plain study of {PLAIN_DATASETS:,} H0 datasets", plain, True)
    yield row("`default_study` with `min_pfa=1e-6`", partial(job, min_pfa=1e-6), baseline)

    signals, detectors = np.linspace(0.1, 1, SWEPT_SIGNALS), imaging_detectors(model, DRAWS)
    job = partial(rocopt.sweep, model, signals, datasets=datasets, detectors=detectors)
    baseline = Baseline("A study at each signal", SWEPT_SIGNALS * default["Warm, s"], True)
    yield row(f"`sweep` of {SWEPT_SIGNALS} signals", job, baseline)
    yield row(
        "`plan_study`", partial(rocopt.plan_study, model, DEFAULT_SIGNAL, detectors=detectors)
    )


def detection():
    long, short = sized(100_000, 1000), 4000
    for shape in sized([PAPER, (65, 4, 15)], [ONE_CHANNEL]):
        model, xs = imaging(shape)
        job = partial(rocopt.detect, model, xs[1], draws=long)
        baseline = Baseline(NUTS_IN_FLOAT64, baselines.imaging_nuts(model, xs[1], long), True)
        yield row(f"`detect`, {shape}, {long:,} draws", job, baseline)
    for shape, count in sized([(DEFAULT, 10), (ONE_CHANNEL, 10_000)], [(ONE_CHANNEL, 10)]):
        model, xs = imaging(shape, count)
        job = partial(rocopt.detect_many, model, xs, draws=short)
        theirs = baselines.imaging_nuts(model, xs[1], short * count)
        label = f"`detect_many`, {shape}, {count:,} datasets of {short:,} draws"
        yield row(label, job, Baseline(NUTS_IN_FLOAT64, theirs, True))

    model, trials = student(), sized(2000, 200)
    x = rocopt.simulate(model)[0]
    per_draw = baselines.numpyro_nuts(model.prior, partial(model.log_likelihood, x), 1)
    job = partial(rocopt.detect, model, x, draws=long)
    baseline = Baseline(NUTS_IN_FLOAT64, long * per_draw, True)
    yield row(f"`detect`, a user's Student t, {long:,} draws", job, baseline)
    baseline = Baseline("Ranks among 200 draws of NUTS", trials * 200 * per_draw, True)
    job = partial(rocopt.check, model, trials)
    yield row(f"`check`, the same model, {trials:,} datasets", job, baseline)


def questions():
    model, plr, costs = GaussianMean(4), rocopt.PLR(), rocopt.Costs()
    asks = {
        "operating_point": lambda study: study.operating_point(plr, 0.1),
        "surface": lambda study: study.surface(plr),
        "risk": lambda study: rocopt.risk(study, plr, costs),
    }
    for datasets in sized((200, 100_000), (200,)):
        with tempfile.TemporaryDirectory() as folder:
            study = rocopt.run_study(model, 0.5, datasets, draws=100, evaluations=256, out=folder)
            theirs = baselines.scikit_learn_rocs(*study.scores(plr))
            baseline = Baseline("scikit-learn on each column", theirs, False)
            for name, ask in asks.items():
                fresh = [rocopt.load(folder) for _ in range(4)]  # a study remembers its sorts
                job = partial(lambda ask, fresh: ask(fresh.pop()), ask, fresh)
                yield row(f"`{name}` of the best PLR, {datasets:,} datasets", job, baseline)
            baseline = Baseline("`numpy.load`, with no checks", baselines.numpy_load(folder), False)
            yield row(f"`load`, {datasets:,} datasets", partial(rocopt.load, folder), baseline)


def composite():
    model = baselines.normal_model()
    for points, datasets in sized([(4, 2000), (40, 20_000)], [(4, 2000)]):
        means = np.append(-0.2, np.linspace(0.2, 0.8, points - 1))
        sizes = f"{points} points, {datasets:,} datasets"
        job = partial(rocopt.least_favourable, model, means, datasets=datasets)
        theirs = baselines.maximin_by_highs(means, datasets)
        baseline = Baseline("A linear programme in HiGHS", theirs, False)
        yield row(f"`least_favourable`, {sizes}", job, baseline)
        job = partial(rocopt.power_envelope, model, means, datasets=datasets)
        found = row(f"`power_envelope`, {sizes}", job)
        theirs = baselines.envelope_by_numpy(job(seed=1))
        baseline = Baseline("Plain simulation in NumPy, to the same error", theirs, False)
        yield found | baseline.columns(found["Warm, s"])


def measure():
    for part in studies, detection, questions, composite:
        for found in part():
            yield part.__name__, found
