"""Telling detectors apart by what they compute."""

from collections.abc import Sequence

from rocopt.compute.gathering import VECTOR_LANES
from rocopt.detectors.base import CODE, Detector
from rocopt.models import BaseModel
from rocopt.models.axes import Dataset
from rocopt.models.examples import Examples
from rocopt.models.identity import Identity


def identified(
    detector: Detector, model: BaseModel | None, examples: Examples, width: int | None
) -> Detector:
    """The detector with the identity that its user's code has now, if it runs any.

    With a `width` its values are recorded too, by kernels of that width.
    """
    if (part := detector.scorer.user_code(model)) is None:
        return detector
    digest = part.program(f"the function of {detector.scorer!r}", examples.shapes).digest
    detector = detector.with_code(Identity.of({CODE: part}, examples, {CODE: digest}))
    if width is None:
        return detector
    # Only now does the part select the kernels that were compiled from that very program.
    assert detector.code is not None
    part = detector.scorer.user_code(model) or part
    return detector.with_code(detector.code.with_probes({CODE: part}, width))


def same_score(first: Detector, second: Detector) -> bool:
    """Whether two detectors without thresholds, `identified` on one study, give the same score."""
    if first.code is None or second.code is None:
        return first.code is second.code and first == second
    if first.formula() != second.formula():
        return False
    if first.code is second.code:
        return True
    comparable = first.code.examples is second.code.examples
    return comparable and not first.code.differences(second.code)


def distinct_scorers(detectors: Sequence[Detector]) -> tuple[Detector, ...]:
    """The scores that some `identified` detectors decide by. Each label must stand for one."""
    scorers: dict[Detector, Detector] = {}
    for scorer in (detector.scorer for detector in detectors):
        if not same_score(scorers.setdefault(scorer, scorer), scorer):
            raise ValueError(f"Two detectors are called {scorer.name!r}. Give each a name=.")
    return tuple(scorers)


def for_data(detector: Detector, model: BaseModel, x: Dataset) -> Detector:
    """The detector, `identified` for a user's datasets like `x`.

    A tuned one is refused unless the model, and any code of its own, are those it was tuned with.
    """
    if detector.calibration is not None:
        detector.calibration.require_same_model(model, x)
    if detector.calibration is None or detector.code is None:
        return identified(detector, model, Examples.of_shapes(model, x), None)
    known = detector.code.with_structure_of(x)
    width = VECTOR_LANES if known.rests_on_probes else None
    now = identified(detector, model, known.examples, width)
    if now.code is not None and known.differences(now.code):
        raise ValueError(
            f"{detector.scorer!r} was tuned with another function, or with other values of the "
            "variables that it reads. Its threshold would not hold. Give it the function that it "
            "was tuned with, or tune it again."
        )
    return now
