"""The fractional Bayes factor of a user's datasets, at any b that is asked for later."""

import numpy as np

from rocopt.compute.axes import PerRow
from rocopt.detection.any_power import log_z_at
from rocopt.detection.replicates import ReplicatedDatasets
from rocopt.detectors import Analysed
from rocopt.inference import Status
from rocopt.inference.results import EVIDENCE
from rocopt.models.datasets import take
from rocopt.models.pinning import require_unchanged

#: The standard error under which the posterior's own importance samples serve for another b.
_GOOD_ERROR = 0.005


class Fractions:
    """log FBF(b) and its standard error, each computed once. At b = 0 that is log BF."""

    def __init__(self, analysed: Analysed, lanes: ReplicatedDatasets) -> None:
        self._analysed, self._lanes = analysed, lanes
        self._known: dict[float, tuple[PerRow, PerRow]] = {}
        values, errors = analysed.scaled_evidence
        sound = analysed.posterior.status([EVIDENCE]) == Status.OK
        proper = not any(space.improper for space in analysed.model.spaces)
        for b, value, error in zip(analysed.stages.powers, values.T, errors.T, strict=True):
            error = error * abs(1 - b)
            if b in (0, 1) or (proper and (error[sound] < _GOOD_ERROR).all()):
                self._known[b] = np.zeros_like(value) if b == 1 else value * (1 - b), error

    def __call__(self, b: float) -> tuple[PerRow, PerRow]:
        if b not in self._known:
            self._known[b] = self._with_own_fit(b)
        return self._known[b]

    def _with_own_fit(self, b: float) -> tuple[PerRow, PerRow]:
        model, stages = self._analysed.model, self._analysed.stages
        require_unchanged(model, take(self._lanes.xs, 0), "detect ran", "call detect again")
        log_z1, error1 = log_z_at(self._lanes, stages, 1, b)
        log_z0, error0 = b * self._analysed.posterior.point_null, np.zeros(1)
        if model.spaces[0].size:
            log_z0, error0 = log_z_at(self._lanes, stages, 0, b)
        log_bf, error = self._known[0.0]  # any improper constants in it cancel here
        with np.errstate(invalid="ignore"):
            return log_bf + log_z1 - log_z0, np.sqrt(error**2 + error0**2 + error1**2)
