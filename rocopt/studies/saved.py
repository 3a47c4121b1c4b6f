"""Studies to manifests, and back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rocopt.detectors import Detector, Statistic
from rocopt.detectors.base import Settings
from rocopt.inference import Engine, Status
from rocopt.inference.engines.choice import NAMES, Choice
from rocopt.inference.status import failing, first_failure
from rocopt.models import BaseModel
from rocopt.models.axes import ParamsLike, SignalLike
from rocopt.models.examples import Examples
from rocopt.models.identity import Identity
from rocopt.runs.matching import fingerprint_differences, setting_differences
from rocopt.runs.reading import Saved
from rocopt.runs.store import Arrays
from rocopt.studies.design import Design
from rocopt.studies.fingerprint import fingerprint
from rocopt.studies.replay import Part
from rocopt.studies.setup import Sizing, describe, make_design
from rocopt.studies.study import Study

#: A score that needs nothing of any model, for a design whose detectors are still to come.
_NO_DETECTOR = Statistic(lambda x: 0.0)
#: The settings that a study reads after it has been opened. Every release has saved them.
_SETTINGS = "model", "truth", "null_signal", "signal", "draws", "sampler", "evaluations", "min_pfa"


def manifest_of(design: Design) -> dict[str, Any]:
    """What `collect` needs to save a study."""
    return {
        "kind": "study",
        **describe(design),
        "precision": design.model.precision,
        **score_layout(design.scorers, [scorer.members() for scorer in design.scorers]),
        "fingerprint": fingerprint(design),
        "about": about(design.detectors, design.probes.identity, design),
    }


def score_layout(
    scorers: Iterable[Detector], members: Iterable[Sequence[Detector]]
) -> dict[str, Any]:
    """The detector behind each array of scores, and behind each of its columns."""
    return {
        "detectors": [scorer.settings() for scorer in scorers],
        "columns": [[member.settings() for member in columns] for columns in members],
    }


def about(
    detectors: Iterable[Detector], identity: Identity | None, design: Design | None
) -> dict[str, Any]:
    """What a saved study needs beside its scores. A run may change it and still resume."""
    content: dict[str, Any] = {"detectors": [detector.as_json() for detector in detectors]}
    if identity is not None:
        content |= {"model": identity.as_json(), "examples": identity.examples.as_json()}
    if design is not None:
        options = design.stages.options
        content["options"] = {"draws": options.draws, "evaluations": options.evaluations}
    return content


def open_study(saved: Saved, parts: Sequence[Part] = ()) -> Study:
    """The study in a folder, without its model. Its rows come from one seed, or else `parts`."""
    if not (saved.rows.get("h0") and saved.rows.get("h1")):
        raise NothingToOpen(f"{saved.folder} does not yet hold datasets under both H0 and H1.")
    settings, known = dict(saved.settings), saved.about or {}
    scorers = [{"detector": found} for found in settings.pop("detectors")]
    columns = settings.pop("columns")
    del settings["precision"], settings["rocopt_version"]
    if missing := [key for key in _SETTINGS if key not in settings]:
        raise KeyError(missing[0])
    examples = Examples.from_json(known["examples"]) if "examples" in known else None
    detectors = tuple(saved_detector(found, examples) for found in known.get("detectors", scorers))
    distinct = list(dict.fromkeys(detector.scorer for detector in detectors))
    members = (tuple(saved_detector({"detector": one}) for one in found) for found in columns)
    indices = saved.indices["h0"], saved.indices["h1"]
    return Study(
        settings,
        detectors,
        _with_statuses(saved.rows["h0"], distinct),
        _with_statuses(saved.rows["h1"], distinct),
        planned=(saved.planned["h0"], saved.planned["h1"]),
        grids=dict(zip(distinct, members, strict=True)),
        parts=tuple(parts) or (Part(settings["seed"], settings["batch_size"], indices),),
        fingerprint=saved.fingerprint,
        identity=None if examples is None else Identity.from_json(known["model"], examples),
    )


class NothingToOpen(ValueError):
    """A folder is sound, but has no results yet."""


def saved_detector(content: dict[str, Any], examples: Examples | None = None) -> Detector:
    """From `Detector.as_json`. A kind unknown here keeps its scores, as a named statistic."""
    settings: Settings = content["detector"]
    if settings["kind"] in Detector.kinds:
        return Detector.from_json(content, examples)
    values = ", ".join(f"{k}={v}" for k, v in settings.items() if k != "kind" and v is not None)
    stand_in = Statistic.stored(content.get("name", f"{settings['kind']}({values})"))
    threshold = settings.get("above")
    return stand_in if threshold is None else stand_in.at(float(threshold))


def _with_statuses(rows: Arrays, scorers: Sequence[Detector]) -> Arrays:
    """Up to rocopt 0.2, a dataset had one status. Each detector's own is worked out from it."""
    if "statuses" in rows:
        return rows
    of_posterior = np.where(rows["status"] == Status.NAN_SCORE, Status.OK, rows["status"])
    statuses = []
    for i, scorer in enumerate(scorers):
        undefined = failing(np.isnan(rows[f"scores_{i}"]).any(1), Status.NAN_SCORE)
        statuses.append(
            undefined if scorer.from_data_alone else first_failure(of_posterior, undefined)
        )
    return rows | {"statuses": np.stack(statuses, 1)}


def with_model(
    study: Study,
    options: Mapping[str, Any],
    model: BaseModel,
    signal: SignalLike = None,
    null_signal: SignalLike = None,
    truth: BaseModel | None = None,
    family: BaseModel | None = None,
    engine: Engine | str | None = None,
) -> Study:
    """The study with the design that made it, if these arguments rebuild that."""
    settings = study.settings
    design = make_design(
        model,
        _values(settings["signal"]) if signal is None else signal,
        Sizing(settings["batch_size"]),
        null_signal=_values(settings["null_signal"]) if null_signal is None else null_signal,
        truth=truth,
        detectors=_NO_DETECTOR,
        draws=options.get("draws", settings["draws"] or 1000),
        evaluations=options.get("evaluations", settings["evaluations"] or None),
        sampler=settings["sampler"],
        engine=settings["engine"] if engine is None and settings.get("engine") in NAMES else engine,
        seed=study.origins[0].seed,
        min_pfa=settings["min_pfa"],
        family=family,
    )
    chosen = replace(design.stages.options, choice=Choice.from_settings(settings))
    design = replace(design, stages=replace(design.stages, options=chosen)).scoring([])
    compared = "signal", "null_signal", "engine"
    old, new = ({key: s.get(key) for key in compared} for s in (settings, describe(design)))
    differences = setting_differences(old, new)
    differences = differences or fingerprint_differences(study.fingerprint, fingerprint(design))
    if differences:
        raise ValueError(
            f"This is not the model of the saved study. It differs in: {'; '.join(differences)}. "
            "Give load the run's model=, truth=, family= and engine=, and any signal= or "
            "null_signal= that held a distribution."
        )
    # Ties are kept in all of a study's scores, or in none.
    untied = (
        any(s.from_likelihood_alone for s in study.scorers) and "likelihood_key" not in study.h0
    )
    return replace(study, design=replace(design, may_tie=False) if untied else design)


def _values(described: ParamsLike) -> ParamsLike:
    """The fixed values in a truth's description, where a word stands for a distribution."""
    if isinstance(described, Mapping):
        return {name: v for name, v in described.items() if not isinstance(v, str)} or None
    return None if isinstance(described, str) else described
