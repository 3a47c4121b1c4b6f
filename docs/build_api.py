"""Write docs/api.md from the docstrings: `python docs/build_api.py`."""

import dataclasses
import enum
import importlib
import inspect
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from rocopt import Costs, Detector, Hypothesis
from rocopt.imaging import StationaryNoise

PAGE = Path(__file__).with_name("api.md")
PACKAGES = ["", ".models", ".roc", ".imaging", ".plot", ".plot.imaging", ".report"]
INTRODUCTION = """# API reference

Built from the docstrings by `python docs/build_api.py`. Each name has its call and its summary.
`help(name)` adds the details of its arguments.
"""
# Names that one part of rocopt needs from another, and users do not.
INTERNAL = """
    BaseModel Detector.at Detector.calibrated Detector.members Detector.requires Detector.scorer
    Detector.scores Detector.scores_as_tuned Detector.settings BayesRule.same_function
    Statistic.same_function ConditionalLR.between Costs.varies Family.calibration_rows
    Family.require Field.products Field.whitener Field.without Search.scorer Study.design
    Study.family Study.fingerprint Study.grids Study.members Study.origins Study.parts
""".split()  # noqa: SIM905


def call(name: str, item: Any) -> str:
    """The signature, without annotations or `self`."""
    parameters = inspect.signature(item).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    return f"{name}{inspect.Signature(bare)}"


def summary(item: Any) -> str:
    """The docstring's first paragraph."""
    return " ".join(inspect.cleandoc(item.__doc__).partition("\n\n")[0].split())


def members(cls: type) -> Iterator[str]:
    """A line for a result's fields, and one for each documented method or property."""

    def public(name: str) -> bool:
        return name[0] != "_" and f"{cls.__name__}.{name}" not in INTERNAL

    if issubclass(cls, enum.Enum):
        yield ", ".join(f"`.{name}`" for name in cls.__members__)
    elif is_result(cls):
        yield ", ".join(f"`.{f.name}`" for f in dataclasses.fields(cls) if public(f.name))
    for name, member in vars(cls).items():
        member = getattr(member, "__func__", member)
        if not public(name):
            continue
        if inspect.isfunction(member) and member.__doc__:
            yield f"`.{call(name, member)}`: {summary(member)}"
        elif isinstance(member, property | cached_property) and member.__doc__:
            yield f"`.{name}`: {summary(member)}"


def is_result(cls: type) -> bool:
    """Whether rocopt builds it, and the user only reads it."""
    inputs = Costs, Detector, Hypothesis, StationaryNoise
    return dataclasses.is_dataclass(cls) and not issubclass(cls, inputs)


def entry(name: str, item: Any) -> str:
    if not inspect.isclass(item):
        return f"- **`{call(name, item)}`**: {summary(item)}"
    built = not (is_result(item) or issubclass(item, Exception | enum.Enum) or item is Detector)
    lines = [f"- **`{call(name, item.__init__) if built else name}`**: {summary(item)}"]
    return "\n  - ".join([*lines, *members(item)])


def page() -> str:
    parts, seen = [INTRODUCTION], []
    for package in (importlib.import_module(f"rocopt{suffix}") for suffix in PACKAGES):
        own = [n for n, item in vars(package).items() if inspect.getmodule(item) is package]
        names = getattr(package, "__all__", [name for name in own if name[0] != "_"])
        items = {name: getattr(package, name) for name in names if name not in INTERNAL}
        new = [(name, item) for name, item in items.items() if callable(item) and item not in seen]
        new.sort(key=lambda pair: (inspect.isclass(pair[1]), pair[0].lower()))
        seen += items.values()
        parts.append("\n".join([f"## `{package.__name__}`\n", *(entry(*pair) for pair in new), ""]))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
