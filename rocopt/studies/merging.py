"""`merge`: several studies into one."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from rocopt.runs.matching import Fingerprint, fingerprint_differences, setting_differences
from rocopt.runs.store import Folder
from rocopt.studies.fingerprint import fingerprint
from rocopt.studies.loading import load
from rocopt.studies.merged_folder import save_merged
from rocopt.studies.replay import end_to_end
from rocopt.studies.saved import score_layout
from rocopt.studies.study import Study

_FREE_TO_DIFFER = {"seed", "batch_size", "missed_mass"}


def merge(studies: Iterable[Study | Folder], *, out: Folder | None = None) -> Study:
    """One study from several that differ only in their seeds and sizes.

    Args:
        studies: Studies, or their folders. Their rows follow one another in this order.
        out: A folder to save the merged study in, for `rocopt.load`.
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
        differences = setting_differences(_compared(first), _compared(study))
        for earlier in prints[:number]:
            differences += fingerprint_differences(earlier, prints[number])
        if differences:
            raise ValueError(
                f"Study {number + 1} differs from the first in: "
                f"{'; '.join(dict.fromkeys(differences))}. Only the seeds and the sizes may differ "
                "in a merge."
            )
    planned = [study.planned or study.datasets for study in opened]
    merged = replace(
        first,
        settings={**first.settings, "seed": seeds if len(seeds) > 1 else seeds[0]},
        h0=end_to_end([study.h0 for study in opened]),
        h1=end_to_end([study.h1 for study in opened]),
        design=next((study.design for study in opened if study.design is not None), None),
        parts=parts,
        fingerprint=prints[0],
        planned=(sum(n[0] for n in planned), sum(n[1] for n in planned)),
    )
    if out is not None:
        save_merged(merged, out)
    return merged


def _fingerprint(study: Study) -> Fingerprint:
    if study.fingerprint is not None:
        return study.fingerprint
    if study.design is None:
        raise ValueError("A study with neither a model nor a folder cannot be merged.")
    study.design.require_unchanged()
    return fingerprint(study.design)


def _compared(study: Study) -> dict[str, Any]:
    """The settings that must be the same."""
    return {
        **{key: value for key, value in study.settings.items() if key not in _FREE_TO_DIFFER},
        **score_layout(study.scorers, map(study.members, study.scorers)),
    }
