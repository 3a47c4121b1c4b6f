"""Studies to manifests and back, and several studies into one."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from rocopt.detectors import Clairvoyant, Detector, Statistic
from rocopt.runs.matching import fingerprint_differences, setting_differences
from rocopt.studies.design import Design
from rocopt.studies.fingerprint import fingerprint
from rocopt.studies.loading import Saved, load
from rocopt.studies.replay import Part, end_to_end
from rocopt.studies.setup import describe, make_design
from rocopt.studies.sizing import Sizing
from rocopt.studies.study import Study

_FREE_IN_A_MERGE = {"seed", "batch_size"}


def manifest_of(design: Design) -> dict[str, Any]:
    """What `collect` needs to save a study."""
    return {
        "kind": "study",
        **describe(design),
        "precision": design.model.precision,
        "detectors": [detector.settings() for detector in design.detectors],
        "columns": [[member.settings() for member in d.members()] for d in design.detectors],
        "fingerprint": fingerprint(design),
    }


def open_study(saved: Saved, model: Any = None, **arguments: Any) -> Study:
    """The study in a folder. See `rocopt.load`."""
    if not (saved.rows.get("h0") and saved.rows.get("h1")):
        raise ValueError(f"{saved.folder} does not yet hold datasets under both H0 and H1.")
    settings = dict(saved.settings)
    detectors = tuple(map(_detector, settings.pop("detectors")))
    columns = [tuple(map(_detector, members)) for members in settings.pop("columns")]
    del settings["precision"], settings["rocopt_version"]
    indices = saved.indices["h0"], saved.indices["h1"]
    study = Study(
        settings,
        detectors,
        saved.rows["h0"],
        saved.rows["h1"],
        grids=dict(zip(detectors, columns, strict=True)),
        parts=(Part(settings["seed"], settings["batch_size"], indices),),
        fingerprint=saved.fingerprint,
        planned=(saved.planned["h0"], saved.planned["h1"]),
    )
    if model is None and not arguments:
        return study
    return replace(study, design=_design(study, model, **arguments))


def _detector(settings: dict[str, Any]) -> Detector:
    """A kind that this rocopt lacks keeps its scores, as a statistic named by its settings."""
    if settings["kind"] in Detector.kinds:
        return Detector.from_settings(settings)
    values = ", ".join(f"{k}={v}" for k, v in settings.items() if k != "kind" and v is not None)
    label = f"{settings['kind']}({values})"
    return Detector.from_settings(
        Statistic(label[:200]).settings() | {"label": label, "supplied": False}
    )


def _design(
    study: Study,
    model: Any,
    signal: Any = None,
    null_signal: Any = None,
    truth: Any = None,
    family: Any = None,
) -> Design:
    """The design that made `study`, if these arguments rebuild it."""
    settings = study.settings
    known = [d for d in study.detectors if not isinstance(d, Statistic) or d.supplied]
    design = make_design(
        model,
        _values(settings["signal"]) if signal is None else signal,
        Sizing(settings["batch_size"]),
        null_signal=_values(settings["null_signal"]) if null_signal is None else null_signal,
        truth=truth,
        detectors=known or [Clairvoyant()],
        evaluations=settings["evaluations"] or None,
        family=family,
        **{key: settings[key] for key in ("draws", "sampler", "seed", "min_pfa")},
    )
    truths = [{k: s[k] for k in ("signal", "null_signal")} for s in (settings, describe(design))]
    differences = setting_differences(*truths)
    if differences := differences or fingerprint_differences(
        study.fingerprint, fingerprint(design)
    ):
        raise ValueError(
            f"This is not the model of the saved study. It differs in: {'; '.join(differences)}. "
            "Give load the run's model=, truth= and family=, and any signal= or null_signal= that "
            "held a distribution."
        )
    return design


def _values(described: Any) -> Any:
    """The fixed values in a truth's description, where a word stands for a distribution."""
    if isinstance(described, Mapping):
        return {name: v for name, v in described.items() if not isinstance(v, str)} or None
    return None if isinstance(described, str) else described


def merge(studies: Iterable[Study | str | os.PathLike[str]]) -> Study:
    """One study from several that differ only in their seeds and sizes.

    Args:
        studies: Studies, or their folders. Their rows follow one another in this order.
    """
    if isinstance(studies, str | os.PathLike | Study):
        raise TypeError("merge takes a list of studies or folders, as in merge([first, second]).")
    opened = [load(s) if isinstance(s, str | os.PathLike) else s for s in studies]
    if not opened or not all(isinstance(study, Study) for study in opened):
        raise TypeError(f"merge takes a list of studies or their folders, got {opened!r}.")
    parts = tuple(part for study in opened for part in study.origins)
    seeds = [part.seed for part in parts]
    if repeated := {seed for seed in seeds if seeds.count(seed) > 1}:
        raise ValueError(
            f"Two studies have seed {min(repeated)}, so merging would count datasets twice. "
            "Run each with a seed of its own."
        )
    first, prints = opened[0], [_fingerprint(study) for study in opened]
    for number, study in enumerate(opened[1:], 1):
        differences = setting_differences(_identity(first), _identity(study))
        if differences := differences + fingerprint_differences(prints[0], prints[number]):
            raise ValueError(
                f"Study {number + 1} differs from the first in: {'; '.join(differences)}. "
                "Only the seeds and the sizes may differ in a merge."
            )
    planned = [study.planned or study.datasets for study in opened]
    return replace(
        first,
        settings={**first.settings, "seed": seeds if len(seeds) > 1 else seeds[0]},
        h0=end_to_end([study.h0 for study in opened]),
        h1=end_to_end([study.h1 for study in opened]),
        design=next((study.design for study in opened if study.design is not None), None),
        parts=parts,
        fingerprint=prints[0],
        planned=(sum(n[0] for n in planned), sum(n[1] for n in planned)),
    )


def _fingerprint(study: Study) -> Any:
    if study.fingerprint is None and study.design is None:
        raise ValueError("A study with neither a model nor a folder cannot be merged.")
    return study.fingerprint or fingerprint(study.design)  # type: ignore[arg-type]


def _identity(study: Study) -> dict[str, Any]:
    return {
        **{key: value for key, value in study.settings.items() if key not in _FREE_IN_A_MERGE},
        "detectors": [detector.settings() for detector in study.detectors],
        "columns": [[member.settings() for member in study.members(d)] for d in study.detectors],
        "arrays": sorted({*study.h0, *study.h1}),
    }
