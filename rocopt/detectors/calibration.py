"""What a study learnt of a tuned detector, and whether that still holds for a model."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from rocopt.compute.axes import PerRow
from rocopt.models import BaseModel
from rocopt.models.axes import Dataset, DatasetShapes
from rocopt.models.base import label_of
from rocopt.models.examples import Examples
from rocopt.models.identity import Identity
from rocopt.models.pinning import SIMULATOR, model_parts, simulator_part
from rocopt.models.simulation import parameter_shapes

_RETUNE = "Tune it in a study of this model."


@dataclass(frozen=True, eq=False)
class Calibration:
    """A tuned detector's score under H0, and the model for which that was found.

    Attributes:
        pfa: The PFA that it was tuned for.
        scores: Rising values of the score.
        p_values: The H0 probability of a score at least each of `scores`, and last, above them all.
        draws: The length of the study's chains.
        model: The model in words.
        identity: The model itself. Files from rocopt 0.2 and earlier have only the words.
        engines: Those that the study chose, as its settings name them.
    """

    pfa: float
    scores: np.ndarray
    p_values: np.ndarray
    draws: int
    model: str | None
    identity: Identity | None
    engines: dict[str, Any] | None = None

    def p_value(self, score: PerRow) -> PerRow:
        return np.where(np.isnan(score), np.nan, self.p_values[self.scores.searchsorted(score)])

    def require_same_model(self, model: BaseModel, x: Dataset) -> None:
        """Refuse a model, or a shape of data, for which the threshold and p-values do not hold."""
        if self.identity is None:
            differences = [] if self.model in (None, label_of(model)) else ["its settings"]
        else:
            differences = _model_differences(self.identity, model, x)
        if differences:
            raise ValueError(
                f"The detector was tuned on another model, {self.model}, which differs from this "
                f"one in {differences[0]}. Its PFA and p-values would not hold. {_RETUNE}"
            )

    def as_json(self) -> dict[str, Any]:
        """All but the identity's examples."""
        identity = None if self.identity is None else self.identity.as_json()
        return vars(self) | {"identity": identity}

    @staticmethod
    def from_json(content: dict[str, Any], examples: Examples | None) -> "Calibration":
        scores, p_values = (np.array(content[name], float) for name in ("scores", "p_values"))
        identity = content.get("identity")
        if identity is not None:
            assert examples is not None
            identity = Identity.from_json(identity, examples)
        model, engines = content.get("model"), content.get("engines")
        return Calibration(
            content["pfa"], scores, p_values, content["draws"], model, identity, engines
        )


def _model_differences(known: Identity, model: BaseModel, x: Dataset) -> list[str]:
    tuned_on, *params = known.examples.shapes
    if _sizes(tuned_on) != _sizes(x):
        shown = (jax.tree.map(lambda a: str(a.shape), tree) for tree in (tuned_on, x))
        raise ValueError(
            "The detector was tuned on datasets of shape {}, and these have shape {}. Its PFA and "
            "p-values would not hold. Tune it on datasets of this shape.".format(*shown)
        )
    if params != [parameter_shapes(space) for space in model.spaces]:
        return ["its parameters"]
    known = known.with_structure_of(x)
    parts = model_parts(model)
    if model.can_simulate and not known.rests_on_probes:
        parts[SIMULATOR] = simulator_part(model)
    return known.differences_from(parts)


def _sizes(x: DatasetShapes) -> list[list[int]]:
    """Each array's shape, without the axes of length 1."""
    return [[n for n in leaf.shape if n != 1] for leaf in jax.tree.leaves(x)]
