"""One detector's scores on the host, with a status of its own for each dataset."""

from dataclasses import replace
from typing import Annotated

import jax
import numpy as np

from rocopt.compute.axes import PerRow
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


def scored_as_tuned(detector: Detector, analysed: Analysed) -> tuple[PerRow, Statuses]:
    """The score of a detector with one member, as the study that tuned it would have computed it.

    A score that is read from the chain depends on the chain's length, so it takes the study's.
    """
    scorer, tuning, chain = detector.scorer, detector.calibration, analysed.posterior.chain
    needs = scorer.needs(analysed.model)
    if tuning is not None and (needs.chain or needs.params):
        if chain is None or chain.log_lr01.shape[1] < tuning.draws:
            raise ValueError(
                f"{detector!r} was tuned on {tuning.draws:,} draws: raise draws to that."
            )
        draws = chain.log_lr01, chain.params
        log_lr01, params = jax.tree.map(lambda x: x[:, : tuning.draws], draws)
        chain = chain._replace(log_lr01=log_lr01, params=params)
        analysed = replace(analysed, posterior=analysed.posterior._replace(chain=chain))
    scores, status = scored(scorer, needs, analysed)
    return scores[:, 0].astype(float), status
