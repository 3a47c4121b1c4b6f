"""The study file's keys and their types. Reading it needs no JAX, so mistakes show at once."""

import difflib
import hashlib
import json
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic
from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from rocopt.base.files import read_text

MAX_BYTES = 50_000_000
#: Of tables and lists within one another.
MAX_DEPTH = 32
#: Of `detectors`, and of each list under [analysis].
MAX_LISTED = 256


def known(name: str, choices: Collection[str], what: str = "key") -> str:
    """The choice that `name` spells, in any case. Otherwise the error suggests one."""
    folded = {_folded(choice): choice for choice in choices}
    if name in choices:
        return name
    if _folded(name) in folded:
        return folded[_folded(name)]
    close = difflib.get_close_matches(_folded(name), folded, 1)
    hint = f"Did you mean {folded[close[0]]!r}?" if close else f"Use one of: {', '.join(choices)}."
    if what == "key" and name in StudyFile.model_fields:
        hint = "It belongs at the top of the file, above the first [table]."
    elif what == "key" and name in Analysis.model_fields:
        hint = "It belongs under [analysis]."
    raise ValueError(f"unknown {what} {name!r}. {hint}")


def known_keys(table: Mapping[str, Any], choices: Collection[str]) -> dict[str, Any]:
    """`table`, with each key spelt as among the `choices`."""
    spelt: dict[str, Any] = {}
    for key, value in table.items():
        if (name := known(key, choices)) in spelt:
            raise ValueError(f"{name} is given twice.")
        spelt[name] = value
    return spelt


def _folded(name: str) -> str:
    return name.strip().lower().replace("-", "").replace("_", "").replace(" ", "")


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _as_pairs(value: object) -> object:
    """A list of pairs. A single pair may be written without the outer brackets."""
    return [value] if isinstance(value, list) and value and isinstance(value[0], str) else value


Whole = Annotated[int, BeforeValidator(_whole), Field(ge=0)]
Count = Annotated[Whole, Field(ge=1)]
Probability = Annotated[float, Field(gt=0, lt=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
#: A list, or its single entry.
Listed = BeforeValidator(_as_list)
Pair = Field(min_length=2, max_length=2)
Limited = Field(max_length=MAX_LISTED)
NotEmpty = Field(min_length=1)


class Section(pydantic.BaseModel):
    """A table of the file. Its fields are its keys."""

    model_config = pydantic.ConfigDict(strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _spelt(cls, table: object) -> dict[str, Any]:
        if not isinstance(table, dict):
            raise ValueError(f"it must be a [table] of keys, got {table!r}.")
        return known_keys(table, cls.model_fields)


class Analysis(Section):
    """What to ask of the scores. Changing it computes no dataset again."""

    pfas: Annotated[list[Probability], Listed, NotEmpty, Limited] | None = None
    confidence: Probability | None = None
    level: Probability = 0.95
    compare: Annotated[list[Annotated[list[str], Pair]], BeforeValidator(_as_pairs), Limited] = []
    rates: Annotated[list[str], Listed, Limited] = []
    evidence: Annotated[list[Positive], Listed, Field(max_length=2)] = []
    required_pd: Annotated[list[Probability], Listed, Limited] = []
    export: Annotated[list[Annotated[Literal["csv", "netcdf", "detectors"], Lower]], Listed] = []

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if (bounds := self.evidence_bounds) and bounds[0] > bounds[1]:
            raise ValueError("evidence bounds BF01 from low to high, as in [0.1, 10].")
        return self

    @property
    def evidence_bounds(self) -> tuple[float, float] | None:
        """The low and high bounds on BF01. Where only the low is given, the high is its inverse."""
        if not self.evidence:
            return None
        low = self.evidence[0]
        return low, self.evidence[1] if len(self.evidence) == 2 else 1 / low


class Sweep(Section):
    """Either `signals`, or a `setting` of the model with its `values`."""

    signals: list[Any] | None = None
    setting: str | None = None
    values: list[int | float] | None = None
    name: str | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        points = self.signals if self.setting is None else self.values
        if points is None:
            raise ValueError("give signals, or a setting of the model and its values.")
        return self


class Plan(Section):
    """The precision to size a study for, and whether to go on and run it."""

    half_width: Probability = 0.01
    run: bool = False


class Grid(Section):
    """Parameter values under each hypothesis, for `least_favourable` or `power_envelope`."""

    signals: list[Any] | dict[str, Any] | None = None
    null_signals: list[Any] | dict[str, Any] | None = None
    pfa: Probability | None = None
    datasets: Count | None = None


class StudyFile(Section):
    """The whole file. `cli.building` checks the keys of the three models."""

    model: dict[str, Any] = {}
    truth: dict[str, Any] | None = None
    family: dict[str, Any] | None = None
    signal: Any = None
    null_signal: Any = None
    detectors: Annotated[list[str], Listed, NotEmpty, Limited] | None = None
    datasets: Annotated[list[Count], Listed, Field(min_length=1, max_length=2)] = [4000]
    draws: Whole = 1000
    seed: Whole = 0
    sampler: Annotated[Literal["auto", "slice", "nuts"], Lower] = "auto"
    engine: Annotated[Literal["auto", "adaptive", "scan", "smc"], Lower] = "auto"
    evaluations: Count | None = None
    min_pfa: Probability | None = None
    batch_size: Count | None = None
    out: Annotated[str, Field(min_length=1)] | None = None
    scheduler: str | None = None
    analysis: Analysis = Analysis()
    sweep: Sweep | None = None
    plan: Plan | None = None
    costs: dict[str, Any] | None = None
    least_favourable: Grid | None = None
    power_envelope: Grid | None = None
    theory: str | None = None
    _folder: Path = PrivateAttr(Path())

    @property
    def folder(self) -> Path:
        """Where the file's relative paths start."""
        return self._folder

    @property
    def digest(self) -> str:
        """A hash of the keys that fix the scores, by which a study finds its earlier folder."""
        free = {"datasets", "out", "scheduler", "analysis", "plan"}
        free |= {"costs", "power_envelope", "theory"}
        text = json.dumps(self.model_dump(exclude=free), sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        asked = self.analysis
        if self.sweep is None:
            if asked.required_pd:
                raise ValueError("required_pd needs a [sweep] to read it from.")
            return self
        if self.plan is not None:
            raise ValueError("[plan] sizes a single study, so it cannot go with [sweep].")
        for key in "costs", "least_favourable", "power_envelope", "theory":
            if getattr(self, key) is not None:
                raise ValueError(f"{key} is for a single study, not a [sweep].")
        if self.sweep.signals is not None and self.signal is not None:
            raise ValueError("give signal or the sweep's signals, not both.")
        return self


def read_study_file(path: Path | None, **options: object) -> StudyFile:
    """The checked file, or the default study. The command's `options` win over the file's keys."""
    folder = Path() if path is None else path.expanduser().parent
    table = {} if path is None else _read_toml(path.expanduser())
    settings = checked(StudyFile, table, f"{path}: ")
    changes = {key: value for key, value in options.items() if value is not None}
    if "out" in changes:
        changes["out"] = str(changes["out"])
    elif settings.out is not None:
        changes["out"] = str(folder / Path(settings.out).expanduser())
    settings = checked(StudyFile, known_keys(table, StudyFile.model_fields) | changes, "--")
    settings._folder = folder
    return settings


AnySection = TypeVar("AnySection", bound=Section)


def checked(section: type[AnySection], table: object, prefix: str) -> AnySection:
    """`table` as a `section`, or a ValueError that names the first fault after `prefix`."""
    try:
        return section.model_validate(table)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
    keys = ".".join(part for part in fault["loc"] if isinstance(part, str) and part != "int")
    if fault["type"] == "value_error":
        reason = fault["ctx"]["error"]
        raise ValueError(f"{prefix}{keys}: {reason}" if keys else f"{prefix}{reason}")
    if fault["type"] == "too_long":
        limit, count = fault["ctx"]["max_length"], len(fault["input"])
        raise ValueError(f"{prefix}{keys} should have at most {limit} entries, got {count:,}.")
    # Pydantic's "Input should be a valid integer" becomes "datasets should be a whole number".
    rule = fault["msg"].split(" ", 1)[1].replace(" after validation", "")
    rule = rule.replace("valid integer", "whole number").replace("valid ", "")
    rule = rule.replace("dictionary", "[table]")
    raise ValueError(f"{prefix}{keys} {rule}, got {fault['input']!r}.")


def _read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_BYTES, "Give a study file, which is TOML text.")
    if not text.strip():
        raise ValueError(f"{path} is empty. For the default study, give no file.")
    too_deep = ValueError(
        f"{path} has lists or tables more than {MAX_DEPTH} deep within one another. Check its "
        "brackets, and keep large arrays in .npy files."
    )
    try:
        table = tomllib.loads(text.replace("\xa0", " "))
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise ValueError(
            f"{path} is not valid TOML: {error}. Write key = value, with text in straight quotes, "
            "numbers like 0.5 and paths with /."
        ) from None
    if _is_deeper(table, MAX_DEPTH):
        raise too_deep
    return table


def _is_deeper(value: object, levels: int) -> bool:
    """Whether `value` has more than `levels` of lists and tables."""
    if not isinstance(value, dict | list):
        return False
    parts = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(part, levels - 1) for part in parts)
