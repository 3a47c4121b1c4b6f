"""What every detector is: a score that is larger under H1, and a threshold on it."""

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np

from rocopt.base.files import FilePath, plain, read_text, write_json
from rocopt.compute.namespaces import AnyArray, Namespace
from rocopt.detectors.analysed import Analysed
from rocopt.detectors.calibration import Calibration
from rocopt.detectors.needs import Needs
from rocopt.detectors.own_code import score_part
from rocopt.models import BaseModel
from rocopt.models.examples import Examples
from rocopt.models.identity import Identity, Part

FILE_FORMAT = 1
_MAX_FILE_BYTES = 100_000_000
#: The name under which a detector's `code` knows its one part.
CODE = "the detector's function"

Scores = Annotated[AnyArray, "datasets, or datasets members"]
#: A detector's kind and its parameters, as plain values.
Settings = dict[str, Any]


class Rule(NamedTuple):
    """Decide for H1 when the score of `scorer` is above `threshold`, if that is given."""

    scorer: "Detector"
    threshold: float | None


@dataclass(frozen=True, repr=False)
class Detector:
    """The base of all detectors. Parameters left open are the ones that a study optimises.

    To write one of your own, subclass `ScoreDetector`.
    """

    #: The registry: every subclass by its name, through which files name their detectors.
    kinds: ClassVar[dict[str, type["Detector"]]] = {}
    #: Whether it sees the true parameters, so that it bounds the others and is only for studies.
    is_bound: ClassVar[bool] = False
    #: Whether its score is a function of the data alone, which no inference can fail.
    from_data_alone: ClassVar[bool] = False
    #: Whether datasets with the same likelihood function have the same score, but for its noise.
    from_likelihood_alone: ClassVar[bool] = False
    #: The parameter that differs among its `members`, if it has several.
    axis: ClassVar[str | None] = None

    #: For a tuned detector, what the study learnt.
    calibration: Calibration | None = field(default=None, init=False, compare=False, repr=False)
    #: The very score and threshold that were tuned, which its parameters give only to rounding.
    tuned_rule: Rule | None = field(default=None, init=False, compare=False, repr=False)
    #: What any code of the user's in it computed when a study took it in.
    code: Identity | None = field(default=None, init=False, compare=False, repr=False)

    def __init_subclass__(cls, abstract: bool = False) -> None:
        if abstract:
            return
        known = Detector.kinds.get(cls.__name__)
        if known is not None and known.__module__.startswith("rocopt."):
            raise TypeError(f"rocopt has a detector called {cls.__name__}. Choose another name.")
        Detector.kinds[cls.__name__] = cls

    def needs(self, model: BaseModel) -> Needs:
        """What `score` reads. It raises a ValueError if `model` cannot give that."""
        return Needs()

    def score(self, analysed: Analysed, xp: Namespace) -> Scores:
        """Each dataset's score, computed with `xp`, which is `numpy` or `jax.numpy`.

        A detector with several `members` gives a column for each.
        """
        raise NotImplementedError

    def at(self, threshold: float) -> Self:
        """This detector, deciding for H1 when its score is above `threshold`."""
        raise NotImplementedError

    def _rule(self) -> Rule:
        """The rule that its parameters give."""
        raise NotImplementedError

    def members(self) -> tuple["Detector", ...]:
        """The detectors, with one score each, among which a study chooses."""
        return (self.scorer,)

    @property
    def scorer(self) -> "Detector":
        """This detector with its threshold left open."""
        return (self.tuned_rule or self._rule()).scorer

    @property
    def threshold(self) -> float | None:
        """The score above which it decides for H1, or None if that is left open."""
        return (self.tuned_rule or self._rule()).threshold

    @property
    def name(self) -> str:
        """A short label for tables and legends."""
        return repr(self)

    @property
    def tuned_to(self) -> str:
        """Its parameters and threshold, briefly."""
        return self.name.partition("(")[2].rpartition(")")[0]

    @property
    def score_dtype(self) -> type[np.floating]:
        """The type in which a study stores its scores."""
        return np.float64

    @property
    def saturates(self) -> bool:
        """Whether an infinite score means only that the samples ran out."""
        return False

    @property
    def log_zeta_per_score(self) -> float:
        """The change in log ζ, on the paper's scale, for each unit of the threshold."""
        return -1.0

    @property
    def own_costs(self) -> object:
        """The `Costs` that it was built for, if any."""
        return None

    def user_code(self, model: BaseModel | None) -> Part | None:
        """The code of the user's that its score runs, if there is any and it is at hand."""
        own = not type(self).score.__module__.startswith("rocopt.")
        return score_part(self.scorer.needs, self.scorer.score, model) if own else None

    @property
    def probe_name(self) -> str:
        """What a study's fingerprint calls that code."""
        return repr(self)

    @property
    def is_anonymous(self) -> bool:
        """Whether its label is a default, which says nothing of its code."""
        return False

    def is_named_by(self, other: "Detector") -> bool:
        """Whether `other` has no code of its own, and only refers to this detector by its label."""
        return False

    def formula(self) -> Settings:
        """What fixes its score beside its `code`. A label counts only if no code is known."""
        return self.settings() | ({} if self.code is None else {"label": None})

    def _set(self, **values: object) -> None:
        """For constructors, which cannot assign to a frozen object's fields."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _with(self, **changes: object) -> Self:
        """A copy with other fields, which skips the constructor's checks and is no longer tuned."""
        twin = copy.copy(self)
        twin._set(**{"calibration": None, "tuned_rule": None, **changes})
        return twin

    def tuned(self, threshold: float, calibration: Calibration | None) -> Self:
        """This scorer at exactly that `threshold`."""
        return self.at(threshold)._with(tuned_rule=Rule(self, threshold), calibration=calibration)

    def with_scorer(self, change: Callable[["Detector"], "Detector"]) -> Self:
        """The same rule, once `change` has given it other code or functions."""
        twin = copy.copy(change(self))
        rule = self.tuned_rule and self.tuned_rule._replace(scorer=change(self.scorer))
        twin._set(calibration=self.calibration, tuned_rule=rule)
        return twin  # type: ignore[return-value]

    def with_code(self, code: Identity | None) -> Self:
        return self.with_scorer(lambda detector: detector._with(code=code))

    @property
    def function(self) -> object:
        """What `with_function` takes, if this detector has it."""
        return None

    def with_function(self, fn: object) -> Self:
        """A detector from a file, with the function or costs that the file could not hold."""
        return self

    def settings(self) -> Settings:
        """The kind and the parameters, as plain values from which `from_settings` rebuilds it."""
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.compare}
        return {"kind": type(self).__name__, **plain(values)}

    @staticmethod
    def from_settings(settings: Settings) -> "Detector":
        if (kind := Detector.kinds.get(settings["kind"])) is None:
            raise ValueError(f"import or define its class, {settings['kind']}, first")
        detector = object.__new__(kind)
        for part in fields(kind):
            value = settings[part.name] if part.compare else None
            # JSON has neither infinities nor tuples.
            if value in ("inf", "-inf") and part.type not in (str, "str"):
                value = float(value)
            detector._set(**{part.name: tuple(value) if isinstance(value, list) else value})
        return detector

    def as_json(self) -> dict[str, Any]:
        """Its settings, its rule if that was tuned, and its code without the examples."""
        content: dict[str, Any] = {"detector": self.settings(), "name": self.scorer.name}
        if self.tuned_rule is not None:
            content["rule"] = {"scorer": self.scorer.settings(), "threshold": plain(self.threshold)}
        return content if self.code is None else content | {"code": self.code.as_json()}

    @staticmethod
    def from_json(content: dict[str, Any], examples: Examples | None) -> "Detector":
        detector = Detector.from_settings(content["detector"])
        if (rule := content.get("rule")) is not None:
            scorer = Detector.from_settings(rule["scorer"])
            detector = detector._with(tuned_rule=Rule(scorer, float(rule["threshold"])))
        if "code" not in content:
            return detector
        assert examples is not None
        return detector.with_code(Identity.from_json(content["code"], examples))

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write this detector as JSON, for `rocopt.load_detector`.

        Args:
            path: The file.
            overwrite: Whether to replace one that holds something else.
        """
        content, identity = {"format": FILE_FORMAT, **self.as_json()}, self.code
        if self.calibration is not None:
            content["calibration"] = content.pop("rule") | self.calibration.as_json()
            identity = identity or self.calibration.identity
        if identity is not None:
            content["examples"] = identity.examples.as_json()
        write_json(path, content, overwrite, indent=None)


def check_detector(detector: object) -> Detector:
    """`detector`, if it is one."""
    if not isinstance(detector, Detector):
        raise TypeError(f"A detector is an object such as rocopt.PLR(), got {detector!r}.")
    return detector


def load_detector(path: FilePath, fn: object = None) -> Detector:
    """The detector that `Detector.save` wrote.

    Args:
        path: The file.
        fn: A `Statistic`'s function, or a `BayesRule`'s costs, which a file cannot hold.
    """
    text = read_text(Path(path), _MAX_FILE_BYTES, "Give the JSON file of a saved detector.")
    try:
        content = json.loads(text)
        if content["format"] > FILE_FORMAT:
            raise ValueError("a later version of rocopt wrote it")
        examples = Examples.from_json(content["examples"]) if "examples" in content else None
        tuning = content.get("calibration")
        detector = Detector.from_json({"rule": tuning} | content, examples)
        if tuning is not None:
            detector._set(calibration=Calibration.from_json(tuning, examples))
    except (AssertionError, KeyError, RecursionError, TypeError, ValueError) as error:
        cause = f"it lacks the key {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"{path} is not a detector that rocopt can read: {cause}.") from None
    return detector if fn is None else detector.with_function(fn)
