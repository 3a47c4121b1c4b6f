"""`plan_study`: how many datasets a precision takes, and what they will cost."""

import math
import time
from dataclasses import dataclass
from typing import Any

from rocopt.base.arguments import probability
from rocopt.compute.devices import size_in_bytes, workers
from rocopt.models import BaseModel
from rocopt.models.axes import SignalLike
from rocopt.roc import TooFewDatasets, datasets_for_precision
from rocopt.runs.collect import collect
from rocopt.studies.setup import Sizing, describe, make_design
from rocopt.studies.study import Study

_PILOT_FALSE_ALARMS = 40
_PILOT_SIZES = (2000, 100_000)
_WEIGHTED_PILOT = 8000


@dataclass(frozen=True, repr=False)
class StudyPlan:
    """Estimates from a pilot study.

    Attributes:
        datasets: How many per hypothesis the detector with the widest interval needs.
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
            f"About {self.datasets:,} datasets per hypothesis, {self.seconds:,.0f} s and "
            f"{self.memory / 1e6:,.0f} MB, from a pilot of {self.pilot.datasets[0]:,}."
        )
        return (
            f"{text} Unresolved there: {', '.join(self.unresolved)}." if self.unresolved else text
        )


def plan_study(
    model: BaseModel,
    signal: SignalLike = None,
    *,
    pfa: float = 0.1,
    half_width: float = 0.01,
    **settings: Any,
) -> StudyPlan:
    """Size a study so that every 95% interval for PD at `pfa` is within ± `half_width`.

    Args:
        model: The test.
        signal: As for `run_study`.
        pfa: The PFA at which PD is wanted.
        half_width: Half the width of the widest interval to allow.
        **settings: The other arguments of `run_study` that decide what is computed.
    """
    pfa, half_width = probability("pfa", pfa), probability("half_width", half_width)
    count = max(math.ceil(_PILOT_FALSE_ALARMS / pfa), _PILOT_SIZES[0])
    count = count if settings.get("min_pfa") is None else _WEIGHTED_PILOT
    if count > _PILOT_SIZES[1]:
        raise ValueError(f"pfa={pfa:g} is too low for a plain pilot. Pass min_pfa={pfa:g}.")
    design = make_design(model, signal, Sizing(settings.pop("batch_size", None), count), **settings)
    first = design.width * len(workers())
    count = math.ceil(count / first) * first
    collect(design.tasks((first, first)))  # compile before timing
    began = time.perf_counter()
    records = collect(design.tasks((count, count)))
    seconds = time.perf_counter() - began

    pilot = Study(describe(design), design.detectors, records["h0"], records["h1"], design)
    needs, unresolved = [], []
    for detector in design.scorers:
        try:
            point = pilot.family(detector).operating_point(pfa)
            needs.append(datasets_for_precision(point, count, half_width))
        except TooFewDatasets:
            unresolved.append(detector.name)
    if not needs:
        raise TooFewDatasets(f"The pilot could not resolve pfa={pfa:g} for any detector.")
    scale = max(needs) / count
    memory = round(size_in_bytes(records) * scale)
    return StudyPlan(max(needs), seconds * scale, memory, tuple(unresolved), pilot)
