"""How users want their posteriors computed, and which stages of that are to run."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rocopt.base.arguments import one_of, whole_number
from rocopt.inference.engines.choice import ADAPTIVE, GUIDED, Choice, named
from rocopt.inference.engines.choose_sampler import SAMPLERS
from rocopt.inference.engines.interface import Engine
from rocopt.inference.evidence import MIN_EVALUATIONS
from rocopt.inference.fit.pseudo_target import FEW_PARAMETERS
from rocopt.inference.results import CHAIN, EVIDENCE, MAXIMUM, RATIO
from rocopt.models import BaseModel

MIN_DRAWS, MAX_DRAWS = 8, 10_000_000
MAX_EVALUATIONS = 2**20
MAX_KEPT_BYTES = 2**34


@dataclass(frozen=True)
class Options:
    """A user's settings, which do not depend on what is asked for.

    Attributes:
        draws: The length of a chain, or 0 for none.
        sampler: "auto", "slice" or "nuts".
        evaluations: The importance samples in one round.
        engine: The name of the only one to use, or one to try before the built-in ones.
        pooled: How many lanes each dataset has, whose results will be pooled.
        choice: What a pilot chose, if there has been one.
    """

    draws: int
    sampler: str
    evaluations: int
    engine: Engine | str | None = None
    pooled: int = 1
    choice: Choice | None = None

    @staticmethod
    def of(
        model: BaseModel,
        draws: object = 0,
        sampler: object = "auto",
        evaluations: object = None,
        engine: object = None,
    ) -> "Options":
        """Checked options. `evaluations` defaults to what the model's size needs."""
        length = 0 if draws == 0 else whole_number("draws", draws, MIN_DRAWS, MAX_DRAWS)
        if evaluations is None:
            few = max(space.size for space in model.spaces) <= FEW_PARAMETERS
            evaluations = 2048 if few else 4096
            evaluations //= 4 if model.integrated else 1  # each is itself an integral
        points = whole_number("evaluations", evaluations, MIN_EVALUATIONS, MAX_EVALUATIONS)
        if points.bit_count() != 1:
            raise ValueError(f"evaluations must be a power of 2, such as 4096; got {points}.")
        options = Options(length, one_of("sampler", sampler, SAMPLERS), points)
        if isinstance(engine, Engine):
            return replace(options, engine=engine)
        if not isinstance(engine, str | None):
            raise TypeError(f"engine must be a name or a rocopt.inference.Engine, got {engine!r}.")
        return (
            options if engine in (None, "auto") else replace(options, engine=named(model, engine))
        )

    def engine_names(self, model: BaseModel) -> tuple[str, str]:
        """Those that a dataset is first offered to, under H0 and H1."""
        if self.engine is None and not model.guided:
            return (self.choice or Choice()).posterior
        name = "guided" if self.engine is None else str(self.engine)
        return name, name

    def engine_settings(self) -> dict[str, Any]:
        """The user's engine and the pilot's choice, as plain values. Defaults are left out."""
        own = self.engine if isinstance(self.engine, str | None) else repr(self.engine)
        return ({} if own is None else {"engine": own}) | (self.choice or Choice()).as_settings()

    def engines(self, stage: str) -> tuple[Engine, ...]:
        """In the order in which they are offered a dataset."""
        choice = self.choice or Choice()
        if isinstance(self.engine, str):
            return choice.only(self.engine)
        if stage == CHAIN and self.sampler != "auto" and set(choice.posterior) == {ADAPTIVE}:
            ladder = choice.only(ADAPTIVE)
        else:
            ladder = choice.ladder(choice.maximum if stage == MAXIMUM else None)
        return (GUIDED, *ladder) if self.engine is None else (self.engine, GUIDED, *ladder)


@dataclass(frozen=True)
class Stages:
    """What to compute for each dataset.

    Attributes:
        chain: A chain of log LR.
        powers: The powers b at which to estimate the evidence Z(b). Without any, that is not done.
        weighted: log LR at H1's importance samples. It needs the evidence, as `samples` do.
        samples: Both hypotheses' importance samples.
        maximum: Each likelihood's maximum.
        ratio: The maximum of their ratio.
        keep_params: H1's parameters along the chain, or without one, beside `weighted`.
    """

    options: Options
    chain: bool = False
    powers: tuple[float, ...] = ()
    weighted: bool = False
    samples: bool = False
    maximum: bool = False
    ratio: bool = False
    keep_params: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        """The stages that run."""
        runs = {CHAIN: self.chain, EVIDENCE: self.powers, MAXIMUM: self.maximum, RATIO: self.ratio}
        return tuple(name for name, wanted in runs.items() if wanted)

    @property
    def draws(self) -> int:
        """The length of each chain, or 0 if none is run."""
        return self.options.draws if self.chain else 0


def check_kept_draws(model: BaseModel, datasets: int, draws: int, keep_params: bool) -> None:
    """Refuse to keep more draws than a machine is likely to hold."""
    values_per_draw = 1 + (model.spaces[1].size if keep_params else 0)
    needed = datasets * draws * values_per_draw * np.dtype(model.precision).itemsize
    if needed > MAX_KEPT_BYTES:
        raise ValueError(
            f"{datasets:,} datasets × {draws:,} draws would take {needed / 2**30:,.0f} GiB; the "
            f"limit is {MAX_KEPT_BYTES >> 30} GiB. Pass fewer at a time, or use run_study."
        )
