"""A merged study as a folder. Its rows lie end to end, and each keeps its seed and its index."""

from dataclasses import replace

import numpy as np

from rocopt.compute.axes import Indices
from rocopt.runs.collect import Task, collect
from rocopt.runs.matching import digest
from rocopt.runs.reading import Saved
from rocopt.runs.store import Arrays, Folder
from rocopt.studies.replay import Part
from rocopt.studies.saved import about, open_study, score_layout
from rocopt.studies.study import Study

_CHUNK_ROWS = 8192


def save_merged(study: Study, out: Folder) -> None:
    """Write a merged study, for `rocopt.load` to open. It cannot be resumed or extended."""
    tasks = {}
    for h, side in enumerate((study.h0, study.h1)):
        indices = [part.indices[h] for part in study.parts]
        numbers = np.repeat(np.arange(len(indices)), list(map(len, indices)))
        rows = side | {"part": numbers, "index": np.concatenate(indices)}

        def chunk(chosen: Indices, rows: Arrays = rows) -> Arrays:
            return {name: array[chosen] for name, array in rows.items()}

        tasks[f"h{h}"] = Task(chunk, study.datasets[h], _CHUNK_ROWS)
    manifest = {
        "kind": "merge",
        **study.settings,
        **score_layout(study.scorers, map(study.members, study.scorers)),
        "precision": None,
        "parts": [
            {"seed": part.seed, "width": part.width, "rows": digest(*part.indices)}
            for part in study.parts
        ],
        "fingerprint": study.fingerprint,
        "about": about(study.detectors, study.model_identity, study.design),
    }
    collect(tasks, out=out, manifest=manifest)


def open_merged(saved: Saved) -> Study:
    """The study that `save_merged` wrote."""
    settings, rows = dict(saved.settings), {name: dict(side) for name, side in saved.rows.items()}
    origins = [(side.pop("part"), side.pop("index")) for side in rows.values() if side]
    parts = []
    for number, part in enumerate(settings.pop("parts") if len(origins) == 2 else ()):
        h0, h1 = (indices[numbers == number] for numbers, indices in origins)
        parts.append(Part(part["seed"], part["width"], (h0, h1)))
    return open_study(replace(saved, settings=settings, rows=rows), parts)
