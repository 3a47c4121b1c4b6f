"""`load`: opening a saved study or sweep, finished or not."""

import warnings
from typing import Any

from rocopt.inference import Engine
from rocopt.models.axes import SignalLike
from rocopt.models.base import BaseModel, check_model
from rocopt.runs.reading import read
from rocopt.runs.store import Folder, IncompleteRun, damaged_manifest
from rocopt.studies.merged_folder import open_merged
from rocopt.studies.saved import NothingToOpen, open_study, with_model
from rocopt.studies.study import Study
from rocopt.studies.sweep import open_sweep

_OPENERS = {"study": open_study, "merge": open_merged, "sweep": open_sweep}


def load(
    folder: Folder,
    *,
    model: BaseModel | None = None,
    signal: SignalLike = None,
    null_signal: SignalLike = None,
    truth: BaseModel | None = None,
    family: BaseModel | None = None,
    engine: Engine | str | None = None,
) -> Any:
    """The `Study` or `Sweep` that a run with `out=folder` has saved so far.

    It needs neither the model nor a GPU. Every argument is checked against what was saved.

    Args:
        folder: The run's folder.
        model: A study's model, which lets it replay datasets and score other detectors.
        signal: The run's `signal`, if that held a distribution.
        null_signal: The run's `null_signal`, if that held a distribution.
        truth: The run's `truth`, if it had one.
        family: The run's `family`, if it had one.
        engine: The run's `engine`, if it had one.
    """
    saved = read(folder)
    if saved.kind not in _OPENERS:
        raise ValueError(
            f"{saved.folder} holds a run of kind {saved.kind!r}, which load cannot open. "
            "Run what made it again, with the same folder: saved chunks are not computed twice."
        )
    try:
        result = _OPENERS[saved.kind](saved)  # type: ignore[operator]
    except NothingToOpen:
        raise
    except (AssertionError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged_manifest(saved.folder, error) from None
    arguments = model, signal, null_signal, truth, family, engine
    if any(value is not None for value in arguments):
        if not isinstance(result, Study):
            raise TypeError(f"{saved.folder} holds a sweep, which is loaded without arguments.")
        options = (saved.about or {}).get("options", {})
        result = with_model(result, options, check_model(model), *arguments[1:])
    found, planned = sum(map(len, saved.indices.values())), sum(saved.planned.values())
    if found < planned:
        warnings.warn(
            f"{saved.folder} holds {found:,} of {planned:,} results: the run is unfinished, or "
            "chunks are damaged. Running it again computes the rest.",
            IncompleteRun,
            stacklevel=2,
        )
    return result
