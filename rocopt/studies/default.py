"""The default study: the imaging study of Smith and Ferrari (arXiv:1001.4970), reconstructed."""

from typing import Any

from rocopt.detectors import BayesFactor, Detector
from rocopt.models import BaseModel
from rocopt.models.exoplanet.default import DEFAULT_SIGNAL, default_model
from rocopt.studies.run import run_study
from rocopt.studies.setup import Counts, default_detectors
from rocopt.studies.study import Study


def imaging_detectors(model: BaseModel, draws: int) -> list[Detector]:
    """The usual detectors, and the paper's chain-average Bayes factor if there is one."""
    papers = [BayesFactor(estimator="chain")] if draws > 0 and not model.improper else []
    return [*default_detectors(model), *papers]


def default_study(datasets: Counts = 4000, **settings: Any) -> Study:
    """The study that `rocopt study` runs without a file.

    Args:
        datasets: How many to simulate under each hypothesis, or the pair (h0, h1).
        **settings: Any other arguments of `run_study`, such as `seed`, `signal` or `out`.
    """
    model = default_model()
    detectors = imaging_detectors(model, settings.get("draws", 1))
    settings.setdefault("signal", DEFAULT_SIGNAL)
    settings.setdefault("detectors", detectors)
    return run_study(model, datasets=datasets, **settings)
