"""`plan_study`: how many datasets a precision takes, and what they will cost."""

import math
import time
from dataclasses import dataclass
from typing import Any

from rocopt.base.arguments import probability
from rocopt.compute.devices import size_in_bytes, workers
from rocopt.models import BaseModel
from rocopt.roc import TooFewDatasets, datasets_for_precision
from rocopt.runs.collect import collect
from rocopt.studies.setup import describe, make_design
from rocopt.studies.sizing import Sizing
from rocopt.studies.study import Study, tasks_of

_PILOT_FALSE_ALARMS = 40
_PILOT_SIZES = (2000, 100_000)
_WEIGHTED_PILOT = 8000


@dataclass(frozen=True, repr=False)
class StudyPlan:
    """Estimates from a pilot study.

    Attributes:
        datasets: How many a side the detector with the widest interval needs.
        seconds: The time that they would take on this machine, once compiled.
        memory: The bytes that their scores would take.
        unresolved: Detectors that the pilot could not resolve at the PFA, and so left out.
        pilot: The pilot study. A study with its seed begins with its datasets.
    """

    datasets: int
    seconds: float
    memory: int
    unresolved: tuple[str, ...]
    pilot: Study

    def __repr__(self) -> str:
        text = (
            f"About {self.datasets:,} datasets a side, {self.seconds:,.0f} s and "
            f"{self.memory / 1e6:,.0f} MB, from a pilot of {self.pilot.datasets[0]:,} a side."
        )
        return text + f" Unresolved there: {', '.join(self.unresolved)}." * bool(self.unresolved)


def plan_study(
    model: BaseModel,
    signal: Any = None,
    *,
    pfa: float = 0.1,
    half_width: float = 0.01,
    **settings: Any,
) -> StudyPlan:
    """Size a study so that every 95% interval for PD at `pfa` is within ± `half_width`.

    The other `settings` are those of `run_study` that decide what is computed.
    """
    pfa, half_width = probability("pfa", pfa), probability("half_width", half_width)
    count = max(math.ceil(_PILOT_FALSE_ALARMS / pfa), _PILOT_SIZES[0])
    count = count if settings.get("min_pfa") is None else _WEIGHTED_PILOT
    if count > _PILOT_SIZES[1]:
        raise ValueError(f"pfa={pfa:g} is too low for a plain pilot. Pass min_pfa={pfa:g}.")
    design = make_design(model, signal, Sizing(settings.pop("batch_size", None), count), **settings)
    first = design.width * len(workers())
    count = math.ceil(count / first) * first
    collect(tasks_of(design, (first, first)))  # compile before timing
    began = time.perf_counter()
    records = collect(tasks_of(design, (count, count)))
    seconds = time.perf_counter() - began

    pilot = Study(describe(design), design.detectors, records["h0"], records["h1"], design)
    needs, unresolved = [], []
    for detector in design.detectors:
        try:
            point = pilot.operating_point(detector, pfa)
            needs.append(datasets_for_precision(point, count, half_width))
        except TooFewDatasets:
            unresolved.append(detector.name)
    if not needs:
        raise TooFewDatasets(f"The pilot could not resolve pfa={pfa:g} for any detector.")
    scale = max(needs) / count
    memory = round(size_in_bytes(records) * scale)
    return StudyPlan(max(needs), seconds * scale, memory, tuple(unresolved), pilot)
