"""`rocopt detect`."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
from matplotlib.axes import Axes

import rocopt
from rocopt.base.display import printable
from rocopt.base.files import write_json
from rocopt.cli import folders
from rocopt.cli.building import Builder, naming, parse_detector
from rocopt.cli.data import read_arrays
from rocopt.cli.figures import panels, save_png
from rocopt.cli.study_file import StudyFile
from rocopt.detection.result import Detection
from rocopt.detectors import Detector, load_detector
from rocopt.models import BaseModel
from rocopt.models.axes import Dataset, DatasetShapes
from rocopt.models.simulation import dataset_shapes

OUTPUTS = "detection.json", "detection.png"


def run(file: StudyFile, data: Path, detector_text: str | None, out: Path | None) -> None:
    """Print what one dataset says, and with `out` write it too."""
    if out is not None:
        out = out.expanduser()
        folders.refuse_taken(out, OUTPUTS)
    builder = Builder(file.folder)
    model = builder.model(file.model)
    detector = None if detector_text is None else _detector(detector_text, file, builder)
    expected = _simulated_shapes(model)
    x = read_arrays(data.expanduser(), expected)
    _check_data(x, expected, data, exact=detector is not None and detector.calibration is not None)
    options: dict[str, Any] = file.model_dump(include={"seed", "sampler", "engine", "evaluations"})
    found = rocopt.detect(model, x, detector=detector, **options)
    rows = found.summary()
    if not (model.improper or model.tested_hyperparameters):
        rows["log FBF01(0.5)"] = f"{found.log_fbf01(0.5):.4f} ± {found.log_fbf01_error(0.5):.2g}"
    if bounds := file.analysis.evidence_bounds:
        low, high = bounds
        rows[f"BF01 against {low:g}, {high:g}"] = found.decision(low, high)
    shown = {printable(label): printable(text) for label, text in rows.items()}
    width = max(map(len, shown))
    print("\n".join(f"{label:<{width}}  {text}" for label, text in shown.items()))
    if out is not None:
        _write(found, out)
        print(f"\nWrote in {out}: {', '.join(OUTPUTS)}")


def _detector(text: str, file: StudyFile, builder: Builder) -> Detector:
    """The detector written in `text`, or saved in that file. A statistic gets its function."""
    with naming("--detector"):
        path = Path(text).expanduser()
        if "(" in text and not path.is_file():
            return parse_detector(text)
        if not path.is_file():
            raise ValueError(f"there is no file {path}.")
        # The file's own detectors come first, since that defines their classes.
        listed = [builder.detector(text) for text in file.detectors or []]
        detector = load_detector(path)
        for own in listed:
            if own.function is not None and own.scorer == detector.scorer:
                return detector.with_function(own.function)
        return detector


def _simulated_shapes(model: BaseModel) -> DatasetShapes:
    """The shapes of the model's own datasets, or None if it cannot simulate."""
    with suppress(ValueError, NotImplementedError):
        return dataset_shapes(model)
    return None


def _check_data(x: Dataset, expected: DatasetShapes, path: Path, exact: bool) -> None:
    """Refuse data of another shape than the model simulates.

    A likelihood that sums over its data accepts any shape, so it would not notice a stray column.
    Another length of the first axis gets only a warning, unless the shape must be `exact` because
    a threshold was tuned for it.
    """
    if expected is None:
        return
    found, wanted = (jax.tree.map(lambda a: str(a.shape), tree) for tree in (x, expected))
    if found == wanted:
        return
    text = f"{path} holds data of shape {found}, but the model's datasets have shape {wanted}."
    inner = [jax.tree.map(lambda a: f"{a.ndim} {a.shape[1:]}", tree) for tree in (x, expected)]
    if exact or inner[0] != inner[1]:
        raise ValueError(f"{text} Give one such dataset, without other columns.")
    warnings.warn(text, stacklevel=1)


def _write(found: Detection, folder: Path) -> None:
    names = "log_bf01 log_bf01_error lr_sd log_glrt01 mean sd mle ess rhat divergences status"
    content = {"interval": found.interval()}
    plots: list[Callable[..., Axes]] = [rocopt.plot.posterior]
    with suppress(ValueError):  # a null on a hyperparameter has no LR
        content |= {"plr": found.plr(), "plr_error": found.plr_error()}
        plots += [rocopt.plot.lr_histogram, rocopt.plot.lr_cdf]
    for name in [*names.split(), "score", "detected", "p_value"]:
        with suppress(ValueError):  # no Bayes factor, or no detector
            content[name] = getattr(found, name)
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / OUTPUTS[0], content, overwrite=True)
    figure, axes = panels(len(plots))
    for draw, ax in zip(plots, axes, strict=True):
        draw(found, ax=ax)
    save_png(figure, folder / OUTPUTS[1])
