"""What to compute for each dataset, from a user's checked options."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rocopt.base.arguments import one_of, whole_number
from rocopt.inference.engines.adaptive import FEW_PARAMETERS
from rocopt.inference.engines.choose_sampler import SAMPLERS
from rocopt.inference.evidence import MIN_EVALUATIONS
from rocopt.models import BaseModel

MIN_DRAWS, MAX_DRAWS = 8, 10_000_000
MAX_EVALUATIONS = 2**20
MAX_KEPT_BYTES = 2**34


@dataclass(frozen=True)
class Plan:
    """What to compute for each dataset.

    Attributes:
        draws: The length of the chain, or 0 for none.
        sampler: "auto", "slice" or "nuts".
        evaluations: Importance samples in a round, or 0 for none. The rest need them.
        powers: The values of b at which to estimate m(b).
        weighted: Whether to keep log LR at the importance samples.
        maximum: Whether to find the GLRT.
        keep_params: Whether to keep the parameters beside log LR.
        pooled: How many lanes' estimates will be averaged for each dataset.
        samples: Whether to keep both hypotheses' importance samples, for other posterior means.
    """

    draws: int = 0
    sampler: str = "auto"
    evaluations: int = 0
    powers: tuple[float, ...] = (0.0, 0.5)
    weighted: bool = False
    maximum: bool = False
    keep_params: bool = False
    pooled: int = 1
    samples: bool = False


def offered_plan(model: BaseModel, draws: Any, sampler: Any, evaluations: Any) -> Plan:
    """A plan with a user's checked settings. `evaluations` defaults to what the model needs."""
    if draws != 0:
        draws = whole_number("draws", draws, MIN_DRAWS, MAX_DRAWS)
    if evaluations is None:
        evaluations = 2048 if max(space.size for space in model.spaces) <= FEW_PARAMETERS else 4096
    evaluations = whole_number("evaluations", evaluations, MIN_EVALUATIONS, MAX_EVALUATIONS)
    if evaluations & (evaluations - 1):
        raise ValueError(f"evaluations must be a power of 2, such as 4096; got {evaluations}.")
    return Plan(int(draws), one_of("sampler", sampler, SAMPLERS), evaluations)


def check_memory(model: BaseModel, datasets: int, draws: int, keep_params: bool) -> None:
    """Refuse to keep more draws than a machine is likely to hold."""
    width = 1 + keep_params * model.spaces[1].size
    needed = datasets * draws * width * np.dtype(model.precision).itemsize
    if needed > MAX_KEPT_BYTES:
        raise ValueError(
            f"{datasets:,} datasets × {draws:,} draws would take {needed / 2**30:,.0f} GiB; the "
            f"limit is {MAX_KEPT_BYTES >> 30} GiB. Pass fewer at a time, or use run_study."
        )
