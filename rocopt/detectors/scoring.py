"""One detector's scores on the host, with a status of its own for each dataset."""

from typing import Annotated

import numpy as np

from rocopt.detectors.analysed import Analysed
from rocopt.detectors.base import Detector
from rocopt.detectors.needs import Needs, stages_for
from rocopt.inference.status import Status, Statuses, failing, first_failure


def scored(
    scorer: Detector, needs: Needs, analysed: Analysed
) -> tuple[Annotated[np.ndarray, "datasets members"], Statuses]:
    """The scores, and their first failure in the stages that this detector `needs`.

    Stages that ran only for other detectors play no part.
    """
    with np.errstate(all="ignore"):  # failed lanes hold NaN, and a PLR of 1 scores infinity
        scores = np.asarray(scorer.score(analysed, np))
    scores = scores.reshape(len(scores), -1)
    own_stages = stages_for(analysed.model, [needs], analysed.stages.options).names
    undefined = failing(np.isnan(scores).any(1), Status.NAN_SCORE)
    return scores, first_failure(analysed.posterior.status(own_stages), undefined)
