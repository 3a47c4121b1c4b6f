"""`rocopt study`, `rocopt report` and `rocopt merge`."""

import copy
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import rocopt
from rocopt.cli import folders
from rocopt.cli.analyses import Result, check_analysis
from rocopt.cli.building import Builder, naming, split
from rocopt.cli.findings import Findings, Requested
from rocopt.cli.outputs import publish
from rocopt.cli.progress import showing
from rocopt.cli.study_file import Analysis, StudyFile, checked
from rocopt.models import BaseModel
from rocopt.models.exoplanet.default import DEFAULT_SIGNAL
from rocopt.runs import cluster
from rocopt.runs.collect import OtherRun
from rocopt.runs.store import MANIFEST
from rocopt.studies.default import imaging_detectors
from rocopt.studies.planning import plan_study
from rocopt.studies.setup import default_detectors
from rocopt.studies.sweep import sweep

_AS_GIVEN = {"draws", "seed", "sampler", "engine", "evaluations", "min_pfa", "batch_size"}


def run(file: StudyFile) -> None:
    """Check all of the file, run it, and publish the results."""
    if file.out is not None:
        folders.refuse_foreign(Path(file.out).expanduser())
    builder, analysis, points = Builder(file.folder), file.analysis, file.sweep
    if points is not None and points.setting is not None:
        if not points.values:
            raise ValueError("sweep.values is empty.")
        model_at = partial(_model_at, file, builder, points.setting)
        model = model_at(points.values[0])
    else:
        model_at, model = None, builder.model(file.model)
    settings = _settings(file, builder, model)
    requested = Requested.of(file, builder, model)
    settings["detectors"] += [detector.scorer for detector in requested.detectors]
    check_analysis(analysis, settings["detectors"])
    datasets = file.datasets[0], file.datasets[-1]
    if file.plan is not None:
        pfa = min(analysis.pfas or [file.min_pfa or 0.1])
        plan = plan_study(model, pfa=pfa, half_width=file.plan.half_width, **settings)
        print(f"For PD within ±{file.plan.half_width:g} at PFA {pfa:g}: {plan}")
        if not file.plan.run:
            return
        datasets = plan.datasets, plan.datasets
    job: Callable[..., Result] = partial(rocopt.run_study, model)
    if points is not None:
        job = partial(sweep, model_at or model, pfa=file.min_pfa or 0.1, values=points.values)
        job = partial(job, name=points.name or points.setting)
        if points.signals is not None:
            del settings["signal"]
            settings["signals"] = [builder.value(s, "sweep.signals") for s in points.signals]
    with ExitStack() as stack:
        if file.scheduler is not None:
            settings["executor"] = stack.enter_context(cluster.connect(file.scheduler))
        result, folder = _run_saved(partial(job, datasets=datasets, **settings), file)
    publish(result, analysis, folder, requested.findings(result, analysis))


def report_saved(folder: Path, pfas: list[float] | None, out: Path | None) -> None:
    """Publish what `folder` holds, with the analysis that its study asked for."""
    folder = folder.expanduser()
    result = rocopt.load(folder)
    digest, analysis = folders.read_request(folder)
    findings = Findings.load(folder)
    if pfas:
        analysis = checked(Analysis, analysis.model_dump() | {"pfas": pfas}, "--pfa: ")
    if out is not None:
        out = out.expanduser()
        folders.refuse_taken(out, folders.OUTPUTS)
    elif not pfas:
        folders.refuse_foreign(folder)
        folders.write_request(folder, digest, analysis)
        out = folder
    publish(result, analysis, out, findings)


def merge_saved(sources: list[Path], out: Path) -> None:
    """Save the studies in `sources` as one, and publish it with the first one's analysis."""
    sources, out = [source.expanduser() for source in sources], out.expanduser()
    folders.refuse_taken(out, [MANIFEST, *folders.OUTPUTS])
    _, analysis = folders.read_request(sources[0])
    # Risks come from the datasets, so those of one part are left out. The rest hold for them all.
    findings = replace(Findings.load(sources[0]), risks=None)
    merged = rocopt.merge(sources, out=out)
    folders.write_request(out, None, analysis)
    publish(merged, analysis, out, findings)


def _settings(file: StudyFile, builder: Builder, model: BaseModel) -> dict[str, Any]:
    """The arguments of `run_study` that decide what is computed."""
    settings = file.model_dump(include=_AS_GIVEN)
    for key in "truth", "family":
        if (table := getattr(file, key)) is not None:
            settings[key] = builder.model(table, key)
    for key in "signal", "null_signal":
        given = getattr(file, key)
        settings[key] = None if str(given).lower() == "prior" else builder.value(given, key)
    if file.signal is None and _is_imaging(file.model if file.truth is None else file.truth):
        settings["signal"] = DEFAULT_SIGNAL
    if file.detectors is not None:
        with naming("detectors"):
            return settings | {"detectors": [builder.detector(text) for text in file.detectors]}
    if _is_imaging(file.model):
        return settings | {"detectors": imaging_detectors(model, file.draws)}
    return settings | {"detectors": list(default_detectors(model))}


def _is_imaging(table: dict[str, Any]) -> bool:
    """Whether a model's table is of the default kind, which takes the default study's settings."""
    return str(split(table, "kind")[0] or "exoplanet").lower() == "exoplanet"


def _model_at(file: StudyFile, builder: Builder, setting: str, value: float) -> BaseModel:
    """The file's model with one `setting` changed, such as "frames" or "prior.scale"."""
    *parents, last = setting.removeprefix("model.").split(".")
    table = inner = copy.deepcopy(file.model)
    for key in parents:
        if not isinstance(inner.get(key), dict):
            raise ValueError(f"sweep.setting: write out {key} under [model], to sweep {last}.")
        inner = inner[key]
    inner[last] = value
    return builder.model(table, f"model, with {last} = {value}")


def _run_saved(job: Callable[..., Result], file: StudyFile) -> tuple[Result, Path]:
    """The job's result, and the folder that took it: the one given, or else the first that fits."""

    def run_in(folder: Path) -> tuple[Result, Path]:
        claim = partial(folders.write_request, folder, file.digest, file.analysis)
        with showing("datasets", folder, claim) as show:
            return job(out=folder, progress=show), folder

    *earlier, last = [Path(file.out).expanduser()] if file.out else folders.defaults(file.digest)
    for folder in earlier:
        with suppress(OtherRun):  # as when the model's code has changed
            return run_in(folder)
    return run_in(last)
