"""From a threshold that a study chose to a detector that is ready for real data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rocopt.detectors import Detector
from rocopt.detectors.calibration import Calibration
from rocopt.models.identity import Identity
from rocopt.roc import OperatingPoint
from rocopt.studies.stored import Scores
from rocopt.studies.ties import clear_of_ties

#: The most scores at which a tuned detector keeps its p-value.
_TABLE_POINTS = 2000


def with_tuned_detector(
    point: OperatingPoint,
    member: Detector,
    scores: Scores,
    settings: Mapping[str, Any],
    identity: Identity | None,
) -> OperatingPoint:
    """The operating point, with `member` at its threshold and with a table of its p-values."""
    family, column = scores.family, point.column
    rows = family.calibration_rows[~scores.failed[0][family.calibration_rows]]
    falling = np.unique(scores.matrices[0][rows, column].astype(float))[::-1]
    # Every one of the largest scores is kept, since they decide the small p-values.
    ranks = np.geomspace(1, max(len(falling), 1), _TABLE_POINTS).round().astype(int) - 1
    table = np.unique(np.append(falling[ranks[ranks < len(falling)]], point.threshold))
    p_values = family.p_value(np.nextafter(np.append(-np.inf, table), np.inf), column)
    threshold = point.threshold
    if scores.shared:
        seen = np.concatenate([matrix[:, column] for matrix in scores.matrices], dtype=float)
        table = clear_of_ties(table, seen)
        threshold = float(clear_of_ties(np.array(threshold), seen))
    p_values = np.asarray(p_values)
    model, engines = settings["model"], settings.get("engines")
    calibration = Calibration(
        point.target_pfa, table, p_values, scores.draws, model, identity, engines
    )
    return replace(point, threshold=threshold, detector=member.tuned(threshold, calibration))
