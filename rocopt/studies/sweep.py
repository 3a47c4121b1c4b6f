"""`sweep`: PD against the signal's strength, or against any setting of the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rocopt.base.arguments import probability
from rocopt.detectors import Clairvoyant
from rocopt.models import BaseModel
from rocopt.models.simulation import Truth
from rocopt.runs.collect import Progress, Task, collect, resumable
from rocopt.studies.design import Design, Records
from rocopt.studies.loading import Saved
from rocopt.studies.saved import manifest_of, open_study
from rocopt.studies.setup import dataset_counts, describe, make_design
from rocopt.studies.sizing import Sizing
from rocopt.studies.study import Study, tasks_of
from rocopt.studies.sweep_result import Sweep

MAX_POINTS = 1000


def sweep(
    model: BaseModel | Callable[[Any], BaseModel],
    signals: Sequence[Any] | None = None,
    pfa: float = 0.1,
    *,
    values: Sequence[float] | None = None,
    name: str | None = None,
    datasets: int | tuple[int, int] = 4000,
    out: Any = None,
    executor: Any = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Sweep:
    """Run a study at each of several signals, or of several models.

    Args:
        model: A model, to sweep its signal. Or a function that builds one from each of `values`.
        signals: The signal at each point, as for `run_study`. With one model, the points share
            their H0 datasets.
        pfa: The PFA at which to read PD.
        values: One number a point. For signals it defaults to their strength: the one number
            that changes, or else their distance from the null.
        name: What `values` are, for an axis label.
        datasets: As for `run_study`, at each point. So are `out`, `executor`, `progress` and the
            other `settings`.
    """
    counts, pfa = dataset_counts(datasets), probability("pfa", pfa)
    if settings.get("min_pfa") is None and pfa * (counts[0] + 1) < 1:
        raise ValueError(
            f"{counts[0]:,} H0 datasets cannot resolve pfa={pfa:g}. Raise datasets, or pass "
            f"min_pfa={pfa:g}."
        )
    if signals is not None and "signal" in settings:
        raise ValueError("Give signals= or signal=, not both.")
    shared = isinstance(model, BaseModel)
    if not shared and not callable(model):
        raise TypeError(f"model must be a model, or a function that builds one; got {model!r}.")
    sizing = Sizing(settings.pop("batch_size", None), max(counts), out, executor)
    with resumable(out):
        if isinstance(model, BaseModel):
            designs = _signal_designs(model, _points("signals", signals), settings, sizing)
            values = _strengths(designs) if values is None else values  # type: ignore[assignment]
        else:
            designs = _model_designs(model, _points("values", values), signals, settings, sizing)
        axis = _checked_values(values, len(designs))
        name = name or ("signal" if shared else "setting")
        tasks: dict[str, Task] = {}
        for i, design in enumerate(designs):
            tasks |= dict(
                zip(_task_names(i, shared), tasks_of(design, counts).values(), strict=True)
            )
        about = {"name": name, "values": axis.tolist(), "pfa": pfa}
        manifest = None if out is None else about | _manifest(designs)
        records = collect(tasks, out=out, manifest=manifest, executor=executor, progress=progress)

    studies = []
    for i, design in enumerate(designs):
        h0, h1 = (records[task] for task in _task_names(i, shared))
        study = Study(describe(design), design.detectors, h0, h1, design)
        studies.append(_against_own_signal(study, i))
        studies[-1].diagnostics.warn()
    return Sweep(name, axis, tuple(studies), pfa)


def open_sweep(saved: Saved) -> Sweep:
    """The sweep in a folder. See `rocopt.load`."""
    studies, about = [], saved.settings
    for i in range(len(about["values"])):
        names = dict(zip(("h0", "h1"), _task_names(i, "h0" in saved.rows), strict=True))
        parts: dict[str, Any] = {
            field: {side: getattr(saved, field)[task] for side, task in names.items()}
            for field in ("rows", "indices", "planned")
        }
        settings = about[f"point {i}"] | {"rocopt_version": about["rocopt_version"]}
        point = replace(saved, settings=settings, fingerprint=None, **parts)
        studies.append(_against_own_signal(open_study(point), i))
    return Sweep(about["name"], np.array(about["values"]), tuple(studies), about["pfa"])


def _task_names(point: int, shared: bool) -> tuple[str, str]:
    return "h0" if shared else f"h0_{point}", f"h1_{point}"


def _manifest(designs: list[Design]) -> dict[str, Any]:
    manifest: dict[str, Any] = {"kind": "sweep"}
    whole: dict[str, Any] = {"probes": {}, "programs": {}}
    for i, design in enumerate(designs):
        point = manifest[f"point {i}"] = manifest_of(replace(design, rivals=()))
        own = point.pop("fingerprint")
        del point["kind"]
        whole["environment"] = own["environment"]
        for group in "probes", "programs":
            whole[group] |= {f"{part} at point {i}": value for part, value in own[group].items()}
    return manifest | {"fingerprint": whole}


def _against_own_signal(study: Study, point: int) -> Study:
    """Points that share their H0 datasets differ in the clairvoyant scores of those."""
    h0: Records = dict(study.h0)
    if (rivals := h0.pop("rival_scores", None)) is not None:
        h0[f"scores_{study.detectors.index(Clairvoyant())}"] = rivals[:, point : point + 1]
    return replace(study, h0=h0)


def _signal_designs(
    model: BaseModel, signals: list[Any], settings: dict[str, Any], sizing: Sizing
) -> list[Design]:
    first = make_design(model, signals[0], sizing, **settings)
    rivals = tuple(Truth(first.source.spaces[1], signal, "signals") for signal in signals)
    return [replace(first, truths=(first.truths[0], truth), rivals=rivals) for truth in rivals]


def _model_designs(
    build: Callable[[Any], BaseModel],
    values: list[Any],
    signals: Any,
    settings: dict[str, Any],
    sizing: Sizing,
) -> list[Design]:
    """One design a value, all at the batch width that suits the largest model."""
    signals = [settings.pop("signal", None)] * len(values) if signals is None else signals
    _checked_values(values, len(signals))
    pairs = list(zip(map(build, values), signals, strict=True))
    designs = [make_design(model, signal, sizing, **settings) for model, signal in pairs]
    width = min(design.width for design in designs)
    return [
        design if design.width == width else make_design(model, signal, Sizing(width), **settings)
        for design, (model, signal) in zip(designs, pairs, strict=True)
    ]


def _points(argument: str, points: Any) -> list[Any]:
    if isinstance(points, str | Mapping) or not hasattr(points, "__len__"):
        raise TypeError(f"{argument} must be a list, with one entry a point; got {points!r}.")
    if not 1 <= len(points) <= MAX_POINTS:
        raise ValueError(f"{argument} must have 1 to {MAX_POINTS:,} entries, got {len(points):,}.")
    return list(points)


def _strengths(designs: list[Design]) -> np.ndarray:
    truths, null = [design.truths[1] for design in designs], designs[0].source.spaces[0].fixed
    names = list(truths[0].values)
    if not names or any(list(truth.values) != names for truth in truths):
        raise ValueError("These signals have no plain strength. Give values=, a number for each.")
    table = np.array([np.concatenate([t.values[k].ravel() for k in names]) for t in truths])
    origin = [null.get(k, np.zeros_like(truths[0].values[k])).ravel() for k in names]
    changing = np.ptp(table, axis=0) > 0
    if not changing.any() or (table[:, changing] == table[:, changing][:, :1]).all():
        return table[:, changing.argmax()]
    return np.linalg.norm((table - np.concatenate(origin))[:, changing], axis=1)


def _checked_values(values: Any, count: int) -> np.ndarray:
    array = np.array(values)
    if array.shape != (count,) or array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise ValueError(f"values must be {count} finite numbers, one a point; got {values!r}.")
    return array.astype(float)
