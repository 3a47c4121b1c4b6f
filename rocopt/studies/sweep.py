"""`sweep`: PD against the signal's strength, or against any setting of the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rocopt.base.arguments import probability
from rocopt.detectors.identities import identified
from rocopt.models import BaseModel
from rocopt.models.axes import SignalLike
from rocopt.runs.cluster import Client
from rocopt.runs.collect import Progress, Task, collect, resumable
from rocopt.runs.reading import Saved
from rocopt.runs.store import Folder
from rocopt.studies.design import Design
from rocopt.studies.saved import manifest_of, open_study
from rocopt.studies.setup import Counts, Sizing, dataset_counts, describe, make_design
from rocopt.studies.study import Study
from rocopt.studies.sweep_result import Sweep

MAX_POINTS = 1000


def sweep(
    model: BaseModel | Callable[[Any], BaseModel],
    signals: Sequence[SignalLike] | None = None,
    pfa: float = 0.1,
    *,
    values: Sequence[float] | None = None,
    name: str | None = None,
    datasets: Counts = 4000,
    out: Folder | None = None,
    executor: Client | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Sweep:
    """Run a study at each of several signals, or of several models.

    Args:
        model: A model, to sweep its signal. Or a function that builds one from each of `values`.
        signals: The signal at each point, as for `run_study`. With one model, the points share
            their H0 datasets.
        pfa: The PFA at which to read the PD of a detector that has no threshold.
        values: One number per point. For signals it defaults to their strength: the one number
            that changes, or else their distance from the null.
        name: What `values` are, for an axis label.
        datasets: How many to simulate under each hypothesis, at each point.
        out: A folder to save the sweep in as it runs. The same call resumes it.
        executor: A Dask client to run it on.
        progress: A function to call with the number of datasets finished, and their total.
        **settings: The other arguments of `run_study`.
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
            tasks.update(zip(_task_names(i, shared), design.tasks(counts).values(), strict=True))
        axes = {"name": name, "values": axis.tolist(), "pfa": pfa}
        manifest = None if out is None else axes | _manifest(designs, shared)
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
    studies, axes, abouts = [], saved.settings, saved.about or [None]
    for i in range(len(axes["values"])):
        names = dict(zip(("h0", "h1"), _task_names(i, "h0" in saved.rows), strict=True))
        parts: dict[str, Any] = {
            field: {side: getattr(saved, field)[task] for side, task in names.items()}
            for field in ("rows", "indices", "planned")
        }
        settings = axes[f"point {i}"] | {"rocopt_version": axes["rocopt_version"]}
        about = abouts[min(i, len(abouts) - 1)]
        point = replace(saved, settings=settings, fingerprint=None, about=about, **parts)
        studies.append(_against_own_signal(open_study(point), i))
    return Sweep(axes["name"], np.array(axes["values"]), tuple(studies), axes["pfa"])


def _task_names(point: int, shared: bool) -> tuple[str, str]:
    return "h0" if shared else f"h0_{point}", f"h1_{point}"


def _manifest(designs: list[Design], shared: bool) -> dict[str, Any]:
    """Each point's settings, and one fingerprint for all. Points with one model share "about"."""
    manifest: dict[str, Any] = {"kind": "sweep", "about": []}
    whole: dict[str, Any] = {"probes": {}, "programs": {}}
    for i, design in enumerate(designs):
        point = manifest[f"point {i}"] = manifest_of(design)
        own, about = point.pop("fingerprint"), point.pop("about")
        del point["kind"]
        if i == 0 or not shared:
            manifest["about"].append(about)
        whole["environment"] = own["environment"]
        for group in "probes", "programs":
            whole[group] |= {f"{part} at point {i}": value for part, value in own[group].items()}
    return manifest | {"fingerprint": whole}


def _against_own_signal(study: Study, point: int) -> Study:
    """Points that share their H0 datasets differ in the clairvoyant scores of those."""
    h0 = dict(study.h0)
    if (rivals := h0.pop("rival_scores", None)) is not None:
        bound = next(i for i, scorer in enumerate(study.scorers) if scorer.is_bound)
        h0[f"scores_{bound}"] = rivals[:, point : point + 1]
    return replace(study, h0=h0)


def _signal_designs(
    model: BaseModel, signals: list[SignalLike], settings: dict[str, Any], sizing: Sizing
) -> list[Design]:
    first = make_design(model, signals[0], replace(sizing, point=0), signals, **settings)
    return [replace(first, truths=(first.truths[0], truth)) for truth in first.rivals]


def _model_designs(
    build: Callable[[Any], BaseModel],
    values: list[float],
    signals: Sequence[SignalLike] | None,
    settings: dict[str, Any],
    sizing: Sizing,
) -> list[Design]:
    """One design per value, all at the batch width that suits the largest model."""
    signals = [settings.pop("signal", None)] * len(values) if signals is None else signals
    _checked_values(values, len(signals))
    models: list[BaseModel] = []
    designs: list[Design] = []
    for value, signal in zip(values, signals, strict=True):
        models.append(build(value))
        designs.append(
            make_design(models[-1], signal, replace(sizing, point=len(designs)), **settings)
        )
    for value, design in zip(values, designs, strict=True):
        _require_independent(design, value)
    narrowest = replace(sizing, batch_size=min(design.width for design in designs))
    return [
        make_design(model, signal, replace(narrowest, point=i), **settings)
        if design.width != narrowest.batch_size
        else design
        for i, (design, model, signal) in enumerate(zip(designs, models, signals, strict=True))
    ]


def _require_independent(design: Design, value: float) -> None:
    """Refuse a point whose code was changed by building a later one, as through a global."""
    remedy = "let each model's functions take the value from a closure, and not from a global"
    design.require_unchanged(f"the sweep built it for the value {value:g}", remedy)
    for scorer in design.scorers:
        if scorer.code is not None:
            now = identified(scorer, design.model, scorer.code.examples, None).code
            if now is not None and now.programs != scorer.code.programs:
                raise ValueError(
                    f"{scorer!r} reads a variable that the sweep's function changes. Every point "
                    "must have the same detectors, so run a study for each value instead."
                )


def _points(argument: str, points: Any) -> list[Any]:
    if isinstance(points, str | Mapping) or not hasattr(points, "__len__"):
        raise TypeError(f"{argument} must be a list, with one entry per point; got {points!r}.")
    if not 1 <= len(points) <= MAX_POINTS:
        raise ValueError(f"{argument} must have 1 to {MAX_POINTS:,} entries, got {len(points):,}.")
    return list(points)


def _strengths(designs: list[Design]) -> np.ndarray:
    """The one number that changes among the signals, or else their distances from the null."""
    truths, null = [design.truths[1] for design in designs], designs[0].simulator.spaces[0].fixed
    names = list(truths[0].values)
    if not names or any(list(truth.values) != names for truth in truths):
        raise ValueError("These signals have no plain strength. Give values=, a number for each.")
    table = np.array([np.concatenate([t.values[k].ravel() for k in names]) for t in truths])
    origin = [null.get(k, np.zeros_like(truths[0].values[k])).ravel() for k in names]
    changing = np.ptp(table, axis=0) > 0
    if not changing.any() or (table[:, changing] == table[:, changing][:, :1]).all():
        return table[:, changing.argmax()]
    return np.linalg.norm((table - np.concatenate(origin))[:, changing], axis=1)


def _checked_values(values: object, count: int) -> np.ndarray:
    array = np.array(values)
    if array.shape != (count,) or array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise ValueError(f"values must be {count} finite numbers, one per point; got {values!r}.")
    return array.astype(float)
