"""The built-in engines by name, and which of them a job starts with."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from rocopt.base.arguments import one_of
from rocopt.compute.axes import Mask
from rocopt.inference.engines.adaptive import AdaptiveEngine
from rocopt.inference.engines.guided import GuidedEngine
from rocopt.inference.engines.interface import Engine
from rocopt.inference.engines.scanning import MOST_PARAMETERS, ScanningEngine
from rocopt.inference.engines.tempering import TemperingEngine
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries

#: Cheapest first. A dataset that fails with one goes on to the next.
ADAPTIVE, SCAN, SMC = NAMES = "adaptive", "scan", "smc"
GUIDED, _ADAPTIVE, _TEMPERING = GuidedEngine(), AdaptiveEngine(), TemperingEngine()

#: A name for H0, and one for H1.
Names = tuple[str, str]


@dataclass(frozen=True)
class Choice:
    """What a pilot chose, and what it measured.

    Attributes:
        posterior: The engines for the chain and the evidence.
        maximum: Those for the likelihoods' maxima, once they have been chosen.
        breadth: Of the scanning engine's search.
        missed_mass: The audit's estimate and its 95% interval, if it could make one.
        checks: What a pilot on the user's own data compared, and what it had to skip, in words.
        affordable_draws: The most that are worth making only to sharpen one dataset's PLR.
    """

    posterior: Names = (ADAPTIVE, ADAPTIVE)
    maximum: Names | None = None
    breadth: int = 1
    missed_mass: tuple[float, float, float] | None = None
    checks: str = ""
    affordable_draws: float = math.inf

    def only(self, name: str) -> tuple[Engine, ...]:
        """The ladder of one engine alone."""
        engines = {ADAPTIVE: _ADAPTIVE, SCAN: ScanningEngine(self.breadth), SMC: _TEMPERING}
        return (engines[name],)  # type: ignore[return-value]

    def ladder(self, names: Names | None = None) -> tuple[Engine, ...]:
        """The engines in the order in which they are offered a dataset."""
        names = names or self.posterior
        rest = sum((self.only(name) for name in NAMES[max(map(NAMES.index, names)) :]), ())
        if names[0] == names[1]:
            return rest
        return _OneForEach(self.only(names[0]) + self.only(names[1]), rest[0]), *rest

    def at_least(self, other: "Choice") -> "Choice":
        """With the costlier of the two choices, wherever they differ."""

        def costlier(first: Names, second: Names) -> Names:
            under0, under1 = (
                max(pair, key=NAMES.index) for pair in zip(first, second, strict=True)
            )
            return under0, under1

        maximum = costlier(self.maximum or self.posterior, other.maximum or other.posterior)
        posterior, breadth = (
            costlier(self.posterior, other.posterior),
            max(self.breadth, other.breadth),
        )
        return replace(self, posterior=posterior, maximum=maximum, breadth=breadth)

    def as_settings(self) -> dict[str, Any]:
        """Plain values for a manifest. The adaptive engine goes without saying."""
        settings: dict[str, Any] = {}
        if {*self.posterior, *(self.maximum or ())} != {ADAPTIVE}:
            maximum = None if self.maximum is None else list(self.maximum)
            chosen = {
                "posterior": list(self.posterior),
                "maximum": maximum,
                "breadth": self.breadth,
            }
            settings["engines"] = chosen
        if self.missed_mass is not None:
            settings["missed_mass"] = list(self.missed_mass)
        return settings

    @staticmethod
    def from_settings(settings: Mapping[str, Any]) -> "Choice | None":
        """The inverse of `as_settings`, or None if the settings hold no trace of a pilot."""
        if not {"engines", "missed_mass"} & set(settings):
            return None
        chosen, missed = settings.get("engines") or {}, settings.get("missed_mass")
        posterior, maximum = chosen.get("posterior", Choice.posterior), chosen.get("maximum")
        names = tuple(posterior), maximum and tuple(maximum)
        return Choice(*names, chosen.get("breadth", 1), missed and tuple(missed))


def named(model: BaseModel, name: object) -> str:
    """A user's name of an engine, if that engine can take the model."""
    name = one_of("engine", name, ("auto", *NAMES))
    if not Choice().only(name)[0].suits(model, None, 1.0):
        limits = {
            SCAN: f"it takes at most {MOST_PARAMETERS} parameters",
            SMC: "a prior is improper",
        }
        reason = "the model has a search of its own" if model.guided else limits[name]
        raise ValueError(f"engine={name!r} cannot take this model: {reason}. Leave it out.")
    return name


@dataclass(frozen=True, repr=False)
class _OneForEach(Engine[object]):
    """A first attempt with an engine for each hypothesis, at the effort of the `costlier` one."""

    engines: tuple[Engine, ...]
    costlier: Engine

    efforts = ScanningEngine.efforts[:1]

    def suits(self, model: BaseModel, summaries: Summaries, power: float) -> Mask | bool:
        return self.costlier.suits(model, summaries, power)

    def under(self, h: int) -> Engine:
        return self.engines[h]
