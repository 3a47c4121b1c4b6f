"""`run_study`: simulate under both hypotheses, and score every dataset."""

from collections.abc import Sequence

from rocopt.detectors import Detector
from rocopt.inference import Engine
from rocopt.models import BaseModel
from rocopt.models.axes import SignalLike
from rocopt.runs.cluster import Client
from rocopt.runs.collect import Progress, collect, resumable
from rocopt.runs.store import Folder
from rocopt.studies.saved import manifest_of
from rocopt.studies.setup import Counts, Sizing, dataset_counts, describe, make_design
from rocopt.studies.study import Study


def run_study(
    model: BaseModel,
    signal: SignalLike = None,
    datasets: Counts = 4000,
    draws: int = 1000,
    seed: int = 0,
    *,
    null_signal: SignalLike = None,
    truth: BaseModel | None = None,
    detectors: Detector | Sequence[Detector] | None = None,
    sampler: str = "auto",
    evaluations: int | None = None,
    engine: Engine | str | None = None,
    min_pfa: float | None = None,
    family: BaseModel | None = None,
    batch_size: int | None = None,
    out: Folder | None = None,
    executor: Client | None = None,
    progress: Progress | None = None,
) -> Study:
    """Measure how well detectors tell H1 from H0.

    Args:
        model: The test.
        signal: The true parameters under H1, as values or distributions with the structure of the
            prior. Any that are left out are drawn from the prior.
        datasets: How many to simulate under each hypothesis, or the pair (h0, h1).
        draws: The length of each dataset's chain. With 0, the PLR comes from the importance
            samples alone.
        seed: With a dataset's hypothesis and index, it fixes everything random about it.
        null_signal: Like `signal`, under H0. By default it is the null.
        truth: Another model to simulate from. `signal` and `null_signal` are then its parameters.
        detectors: The detectors to score, at most 256. By default, every built-in one that the
            model supports. Tables and plots show one that has a threshold at that threshold.
        sampler: "slice", "nuts", or "auto" to choose for each dataset.
        evaluations: Importance samples in a round, a power of 2. Noisy datasets get more rounds.
        engine: "adaptive", "scan" or "smc", to use that alone; or one of your own, to try first.
        min_pfa: The lowest PFA of interest, if it is too low for plain simulation.
        family: With `min_pfa`, a model whose null is this H0, and whose other parameter values
            make false alarms common. By default the model supplies it.
        batch_size: Datasets to run at once. By default it is sized for the device.
        out: A folder to save the study in as it runs. The same call resumes it, and one with more
            `datasets` extends it.
        executor: A Dask client to run it on.
        progress: A function to call with the number of datasets finished, and their total.
    """
    counts = dataset_counts(datasets)
    with resumable(out):
        design = make_design(
            model,
            signal,
            Sizing(batch_size, max(counts), out, executor),
            null_signal=null_signal,
            truth=truth,
            detectors=detectors,
            draws=draws,
            sampler=sampler,
            evaluations=evaluations,
            engine=engine,
            seed=seed,
            min_pfa=min_pfa,
            family=family,
        )
        records = collect(
            design.tasks(counts),
            out=out,
            manifest=None if out is None else manifest_of(design),
            executor=executor,
            progress=progress,
        )
    study = Study(describe(design), design.detectors, records["h0"], records["h1"], design)
    study.diagnostics.warn()
    return study
