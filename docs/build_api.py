"""Write docs/api.md from the docstrings: `python docs/build_api.py`.

The page holds no type annotation and no inherited docstring of another library, since those read
differently under each version of Python and JAX.
"""

import dataclasses
import enum
import importlib
import inspect
import re
import textwrap
import typing
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import rocopt
from rocopt.compute.caches import cached

PAGE = Path(__file__).with_name("api.md")
SOURCE = Path(rocopt.__file__).parent
PACKAGES = {
    "rocopt": "Models, detectors, studies and their results",
    "rocopt.models": "The models that come with rocopt",
    "rocopt.roc": "ROC statistics for any scores",
    "rocopt.imaging": "Searches of image sequences",
    "rocopt.plot": "Figures",
    "rocopt.plot.imaging": "Maps and contrast curves",
    "rocopt.report": "Tables and exports",
    "rocopt.inference": "The interface for an engine of your own",
}
OTHER_RESULTS = "Other results"
INTRODUCTION = """# API reference

This page is built from the docstrings by `python docs/build_api.py`. The [glossary](glossary.md)
defines its terms. A name that two packages export stands under the first.

Some arguments mean the same everywhere, and are not always explained again:

- `model`: The test, such as a `Model` or a `Composite`.
- `study`, `sweep`, `result`: What `run_study`, `sweep` or `load` returned.
- `found`: The result to draw or to go on from, such as a `Detection` or a `Search`.
- `detector`, `detectors`: One detector, such as `PLR()`, or a list. By default, all of a study's.
- `pfa`, `pfas`: A target probability of false alarm, or a list of them.
- `costs`: A `Costs`. By default a `BayesRule`'s own, or else those that count errors.
- `low`, `high`: The bounds on BF01 below and above which the evidence counts as strong.
- `level`: The coverage of an interval, such as 0.95.
- `confidence`: The probability with which a threshold must keep its true PFA under the target.
- `h0_weights`: The importance weights p0/q of H0 datasets that were drawn from q.
- `h0_failed`, `h1_failed`: Boolean masks of the datasets whose scores mean nothing.
- `ax`, `figure`: The Matplotlib axes or figure to draw on. By default, a new figure.
- `path`, `folder`, `overwrite`: Where to write, and whether to replace a file with other contents.
"""
#: Names that one part of rocopt needs from another, and users do not.
INTERNAL = """
    Analysed.chain_lr Analysed.lr Analysed.model Analysed.posterior Analysed.scaled_evidence
    Analysed.stages Analysed.true_log_lr01 BaseModel.has_own_null_parameters BaseModel.null_params
    BaseModel.refreshed BaseModel.workspace Composite.spaces ConditionalLR.between Costs.at
    Costs.functions Costs.varies Detector.as_json Detector.formula Detector.from_json
    Detector.from_settings Detector.function Detector.is_anonymous Detector.is_named_by
    Detector.log_zeta_per_score Detector.own_costs Detector.probe_name Detector.saturates
    Detector.score_dtype Detector.settings Detector.tuned Detector.user_code
    Detector.with_code Detector.with_function Detector.with_scorer
    Diagnostics.of Diagnostics.warn Family.calibration_rows Family.require Field.products
    Field.whitener Field.without PLR.score_dtype
    Search.scorer Statistic.stored Study.design Study.fingerprint Study.grids Study.identity
    Study.model_identity Study.origins Study.parts Sweep.at_point
""".split()  # noqa: SIM905
#: Dataclasses and named tuples that users construct. They only read the others.
CONSTRUCTED = """
    Chain Costs Effort Evidence Integrals Maximum Needs Samples StationaryNoise
""".split()  # noqa: SIM905
SECTIONS = {"Args": "Arguments", "Attributes": "Attributes"}
PROPERTIES = property, cached_property, cached
WIDTH = 96


def public_names() -> dict[str, dict[str, Any]]:
    """Each package's names, functions first, without those that an earlier package has."""
    packages: dict[str, dict[str, Any]] = {}
    for path in PACKAGES:
        package = importlib.import_module(path)
        own = [n for n, item in vars(package).items() if inspect.getmodule(item) is package]
        names = getattr(package, "__all__", [name for name in own if name[0] != "_"])
        seen = {id(item) for earlier in packages.values() for item in earlier.values()}
        items = [(name, getattr(package, name)) for name in names]
        items = [(n, item) for n, item in items if not inspect.ismodule(item)]
        items.sort(key=lambda pair: (not inspect.isfunction(pair[1]), pair[0].lower()))
        packages[path] = {name: item for name, item in items if id(item) not in seen}
    return packages


def is_ours(item: Any) -> bool:
    return inspect.isclass(item) and item.__module__.startswith("rocopt.")


def is_shown(cls: type, name: str) -> bool:
    return name[0] != "_" and f"{cls.__name__}.{name}" not in INTERNAL


def is_constructed(cls: type) -> bool:
    """Whether users call it, so that its signature is of use."""
    if cls.__name__ in CONSTRUCTED:
        return True
    # The constructor that `dataclass` writes has no file.
    code = getattr(cls.__init__, "__code__", None)
    return code is not None and Path(code.co_filename).is_relative_to(SOURCE)


def lineage(cls: type, public: list[Any]) -> list[type]:
    """The class, and those of its bases that have no entry of their own."""
    described = {base for item in cls.__mro__[1:] if item in public for base in item.__mro__}
    return [base for base in cls.__mro__ if is_ours(base) and base not in described]


def members(cls: type, public: list[Any]) -> dict[str, Any]:
    """Its methods that have a docstring, and its properties that have one or override nothing."""
    found: dict[str, Any] = {}
    for owner in lineage(cls, public):
        if owner is not cls and not dataclasses.is_dataclass(owner):
            continue  # such a base holds a model's inner workings
        for name, member in vars(owner).items():
            member = getattr(member, "__func__", member)
            if is_shown(cls, name) and (inspect.isfunction(member) or is_property(member)):
                overrides = any(hasattr(base, name) for base in owner.__mro__[1:])
                if member.__doc__ or (is_property(member) and not overrides):
                    found.setdefault(name, member)
    return found


def is_property(member: Any) -> bool:
    return isinstance(member, PROPERTIES)


def fields(cls: type) -> dict[str, Any]:
    """The annotation of each field of a result."""
    if is_constructed(cls) or issubclass(cls, rocopt.Detector):
        return {}
    if dataclasses.is_dataclass(cls):
        found = {field.name: field.type for field in dataclasses.fields(cls)}
    else:
        found = {name: cls.__annotations__[name] for name in getattr(cls, "_fields", ())}
    return {name: kind for name, kind in found.items() if is_shown(cls, name)}


def classes_in(annotation: Any) -> Iterator[type]:
    """rocopt's classes in an annotation, at any depth."""
    if is_ours(annotation):
        yield annotation
    for part in typing.get_args(annotation):
        yield from classes_in(part)


def returned(member: Any) -> list[type]:
    """rocopt's classes in what a function or a property returns."""
    function = next(filter(None, (getattr(member, key, None) for key in ("fget", "func"))), member)
    return list(classes_in(getattr(function, "__annotations__", {}).get("return")))


def other_results(public: list[Any]) -> dict[str, type]:
    """The classes that public functions and results hand out, but that no package exports."""
    found, waiting = {}, list(public)
    while waiting:
        item = waiting.pop()
        reached = returned(item) if inspect.isfunction(item) else []
        if is_ours(item):
            reached += [kind for one in members(item, public).values() for kind in returned(one)]
            reached += [kind for one in fields(item).values() for kind in classes_in(one)]
        for kind in reached:
            name = kind.__name__
            if kind not in public and name[0] != "_" and name not in found:
                found[name] = kind
                waiting.append(kind)
    return dict(sorted(found.items()))


def signature(name: str, function: Any) -> str:
    """The call, without annotations or `self`."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    # A module's own text would hold the path that it is installed at.
    return re.sub(r"<module '(\w+)'[^>]*>", r"\1", f"{name}{inspect.Signature(bare)}")


def call_block(name: str, function: Any) -> str:
    call = textwrap.fill(
        signature(name, function), WIDTH, subsequent_indent="    ", break_long_words=False
    )
    return f"```py\n{call}\n```"


def parsed(item: Any) -> tuple[list[str], dict[str, dict[str, str]]]:
    """A docstring's paragraphs, and the entries of its sections of arguments and attributes."""
    paragraphs, sections = [], {}
    for block in filter(None, inspect.cleandoc(item.__doc__ or "").split("\n\n")):
        heading, _, rest = block.partition(":\n")
        if heading in SECTIONS:
            entries = (e.split(": ", 1) for e in re.split(r"\n(?=\S)", textwrap.dedent(rest)))
            sections[heading] = {name: " ".join(text.split()) for name, text in entries}
        elif block.startswith("    "):
            paragraphs.append(f"```text\n{textwrap.dedent(block)}\n```")
        else:
            paragraphs.append(block if block.startswith("- ") else " ".join(block.split()))
    return paragraphs, sections


def bullets(entries: dict[str, str]) -> str:
    return "\n".join(f"- `{name}`: {text}" for name, text in entries.items())


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def links(kinds: Iterable[type]) -> str:
    """Links to the entries of these classes."""
    names = dict.fromkeys(kind.__name__ for kind in kinds if kind.__name__[0] != "_")
    return ", ".join(f"[`{name}`](#class-{name.lower()})" for name in names)


def function_entry(name: str, function: Any) -> list[str]:
    paragraphs, sections = parsed(function)
    parts = [f"### `{name}`", call_block(name, function), *paragraphs]
    parts += map(bullets, sections.values())
    return parts + ([f"Returns {text}."] if (text := links(returned(function))) else [])


def member_entry(name: str, member: Any) -> str:
    """A method or a property, as an item of a list."""
    paragraphs, sections = parsed(member)
    if text := links(returned(member)):
        paragraphs.append(f"See {text}.")
    head = f"- **`.{name if is_property(member) else signature(name, member)}`**"
    lines = [f"{head}: {' '.join(paragraphs)}"]
    return "\n".join(lines + [textwrap.indent(bullets(one), "  ") for one in sections.values()])


def class_entry(name: str, cls: type, public: list[Any]) -> list[str]:
    paragraphs, sections = parsed(cls)
    for base in lineage(cls, public)[1:]:
        inherited = parsed(base)[1]
        if "Args" in inherited and cls.__init__ is base.__init__:
            sections.setdefault("Args", inherited["Args"])
        if "Attributes" in inherited and dataclasses.is_dataclass(base):
            sections["Attributes"] = inherited["Attributes"] | sections.get("Attributes", {})

    parts = [f"### class `{name}`"]
    if cls in public and is_constructed(cls):
        parts.append(call_block(name, cls if issubclass(cls, tuple) else cls.__init__))
    parts += paragraphs
    if parent := next((base for base in cls.__mro__[1:] if base in public), None):
        parts.append(f"It is a kind of {links([parent])}.")
    if issubclass(cls, Exception):
        builtin = (base.__name__ for base in cls.__bases__ if not is_ours(base))
        parts.append(f"It derives from {listed(builtin)}.")
    if issubclass(cls, enum.Enum):
        parts.append("\n".join(f"- `{one.name}`, {one.value}: {one.reason}." for one in cls))

    for heading, entries in sections.items():
        parts += [f"{SECTIONS[heading]}:", bullets(entries)]
    explained = {name for entries in sections.values() for name in entries}
    found = members(cls, public)
    bare = [*fields(cls), *(name for name, member in found.items() if not member.__doc__)]
    if rest := [name for name in bare if name not in explained]:
        heading = "Other attributes" if "Attributes" in sections else "Attributes"
        parts.append(f"{heading}: {listed(rest)}.")
    held = [kind for one in fields(cls).values() for kind in classes_in(one)]
    held += [kind for member in found.values() if not member.__doc__ for kind in returned(member)]
    if text := links(held):
        parts.append(f"See also {text}.")
    if entries := [member_entry(name, member) for name, member in found.items() if member.__doc__]:
        parts += ["Methods and properties:", "\n".join(entries)]
    return parts


def entry(name: str, item: Any, public: list[Any]) -> list[str]:
    if inspect.isclass(item):
        return class_entry(name, item, public)
    return function_entry(name, item) if callable(item) else [f"### `{name}`", f"It is {item!r}."]


def page() -> str:
    packages = public_names()
    public = [item for items in packages.values() for item in items.values()]
    contents = [f"| [`{p}`](#{p.replace('.', '')}) | {text} |" for p, text in PACKAGES.items()]
    anchor = OTHER_RESULTS.lower().replace(" ", "-")
    contents.append(f"| [{OTHER_RESULTS}](#{anchor}) | What methods return, and you only read |")
    parts = [INTRODUCTION.strip(), "\n".join(["| Part | Holds |", "|---|---|", *contents])]

    groups = {f"`{path}`": items for path, items in packages.items()}
    for title, items in (groups | {OTHER_RESULTS: other_results(public)}).items():
        parts.append(f"## {title}")
        parts += (part for name, item in items.items() for part in entry(name, item, public))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
