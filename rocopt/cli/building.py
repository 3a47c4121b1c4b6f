"""From a study file's plain values to models, priors and detectors."""

import ast
import inspect
import os
import re
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import numpyro.distributions as dist

from rocopt.base.formats import binary_format
from rocopt.cli.data import read_arrays
from rocopt.cli.kinds import MODELS
from rocopt.cli.study_file import known, known_keys
from rocopt.compute.kernels import precise, to_host
from rocopt.detectors import BayesFactor, Detector, Statistic
from rocopt.models import BaseModel, Phase, Radar

_PRIORS = (
    "Beta Cauchy Chi2 Dirichlet Exponential Gamma Gumbel HalfCauchy HalfNormal InverseGamma "
    "Laplace LogNormal LogUniform Logistic MultivariateNormal Normal Pareto StudentT "
    "TruncatedCauchy TruncatedNormal Uniform VonMises Weibull"
)
PRIORS: dict[str, Any] = {name: getattr(dist, name) for name in _PRIORS.split()} | {"Phase": Phase}
_REFERENCE = re.compile(r"\s*(.+\.py)\s*:\s*(\w+)\s*", re.IGNORECASE)
_ARRAY_FILE = re.compile(r".+\.(npy|npz|csv|tsv|txt|dat)", re.IGNORECASE)


class Builder:
    """Builds what one study file names. Paths start at `folder`, and each Python file runs once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: dict[Path, dict[str, Any]] = {}

    def model(self, table: Mapping[str, Any], where: str = "model") -> BaseModel:
        """The model of a table: its `kind`, called with its other keys."""
        with naming(where):
            kind, arguments = split(table, "kind")
            kind = "Exoplanet" if kind is None else str(kind)
            is_own = ".py" in kind.lower()
            model = self.python(kind) if is_own else MODELS[known(kind, MODELS, "kind")]
            if not isinstance(model, BaseModel) and callable(model):
                arguments = _matched(model, arguments)
                model = model(**{k: self.value(v, k, is_own) for k, v in arguments.items()})
            elif arguments:
                raise ValueError(
                    f"{kind} is not a function, so it takes no {', '.join(arguments)}. Make it a "
                    "function of those, or move the study's own keys above the first [table]."
                )
            if not isinstance(model, BaseModel):
                raise TypeError(f"{kind} must give a rocopt model, got {type(model).__name__}.")
            return model

    def value(self, item: object, where: str, for_own_code: bool = False) -> Any:
        """`item`, with its distributions, array files and Python names replaced by the objects.

        The user's own code may open other kinds of file itself, so it gets their names as text.
        """
        with naming(where):
            if isinstance(item, str) and _REFERENCE.fullmatch(item):
                return self.python(item)
            if isinstance(item, str) and self._names_array_file(item, for_own_code):
                return read_arrays(self.folder / Path(item).expanduser())
            if not isinstance(item, dict):
                return item
            name, rest = split(item, "distribution")
            rest = {key: self.value(part, key, for_own_code) for key, part in rest.items()}
            return rest if name is None else _distribution(str(name), rest)

    def _names_array_file(self, text: str, for_own_code: bool) -> bool:
        if _ARRAY_FILE.fullmatch(text):
            return True
        if for_own_code or not Path(text).suffix:
            return False
        return binary_format(Path(text)) is not None or os.path.isfile(self.folder / text)

    def detector(self, text: str) -> Detector:
        """A built-in detector as it is written in Python, or one from the user's file."""
        if ".py" not in text.lower():
            return parse_detector(text)
        found = self.python(text)
        return found if isinstance(found, Detector) else Statistic(found, short_name(text))

    def python(self, reference: str) -> Any:
        """The object that "file.py:name" names."""
        if (match := _REFERENCE.fullmatch(reference)) is None:
            raise ValueError(f"{reference!r} must name an object too, as in 'file.py:name'.")
        path = (self.folder / Path(match[1]).expanduser()).resolve()
        if path not in self._files:
            self._files[path] = _run_file(path)
        names = self._files[path]
        public = [name for name in names if not name.startswith("__")]
        return names[known(match[2], public, f"name in {path.name},")]


@contextmanager
def naming(where: str) -> Iterator[None]:
    """Make an error name the key of the study file that it arose under."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{where}: {error}").with_traceback(error.__traceback__) from None


def split(table: Mapping[str, Any], key: str) -> tuple[Any, dict[str, Any]]:
    """The value of `key`, in any case, or None; and the rest of the table."""
    name = next((name for name in table if name.lower() == key), None)
    return table.get(name or key), {k: v for k, v in table.items() if k != name}


def short_name(text: str) -> str:
    """A detector's text without the file that it comes from."""
    return match[2] if (match := _REFERENCE.fullmatch(text)) else text.strip()


def parse_detector(text: str) -> Detector:
    """The detector that text such as "PLR" or "FBF(b=0.5)" stands for. No code is run."""
    name, bracket, rest = text.replace("ζ", "zeta").replace("₂", "2").partition("(")
    if name.lower().replace(" ", "").replace("_", "") == "bayesrule":
        raise ValueError("leave out the Bayes rule here: a [costs] table adds it, with the risks.")
    kinds = _detector_kinds()
    kind = kinds[known(name, kinds, "detector")]
    try:
        source = f"f({rest.strip()}" if bracket else "f()"
        call = ast.parse(source, mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise ValueError
        values = [ast.literal_eval(node) for node in call.args]
        named = {str(word.arg): ast.literal_eval(word.value) for word in call.keywords}
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two: deep nesting
        raise ValueError(f"cannot read {text!r}. Write it like PLR(zeta0=1, p0=0.9).") from None
    with naming(text):
        return kind(*values, **known_keys(named, inspect.signature(kind).parameters))


def _detector_kinds() -> dict[str, Callable[..., Detector]]:
    """What a file can name: the registered detectors, "BF", and the radar model's statistics."""
    kinds: dict[str, Callable[..., Detector]] = {**Detector.kinds, "BF": BayesFactor}
    del kinds["BayesRule"]
    return kinds | {name: partial(Statistic, name) for name in Radar.statistics}


def stored_detector(text: str, detectors: Sequence[Detector]) -> Detector:
    """The detector that `text` names. It is refused unless `detectors` give all its scores."""
    for detector in (*detectors, *(detector.scorer for detector in detectors)):
        if short_name(text) == detector.name:
            return detector
    wanted = parse_detector(text)
    for scorer in (detector.scorer for detector in detectors):
        if scorer.is_named_by(wanted):  # it stands for a function in the user's file
            return scorer if wanted.threshold is None else scorer.at(wanted.threshold)
    members = set(wanted.scorer.members())
    if not any(members <= set(detector.scorer.members()) for detector in detectors):
        raise ValueError(f"{text} is not among the study's detectors. Add it to them.")
    return wanted


def _matched(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """`arguments`, spelt as `function` spells them. Unknown and missing ones are refused."""
    parameters = dict(inspect.signature(function).parameters)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return dict(arguments)
    parameters.pop("validate_args", None)
    arguments = known_keys(arguments, parameters)
    missing = [k for k, p in parameters.items() if p.default is p.empty and k not in arguments]
    if missing:
        raise ValueError(f"{' and '.join(missing)} must be given.")
    return arguments


def _distribution(name: str, arguments: dict[str, Any]) -> dist.Distribution:
    name = known(name, PRIORS, "distribution")
    shape, arguments = split(arguments, "shape")
    kind = PRIORS[name] if name == "Phase" else partial(PRIORS[name], validate_args=True)
    arrays = {key: np.asarray(item) for key, item in _matched(kind, arguments).items()}
    for key, array in arrays.items():
        if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
            raise ValueError(f"{key} must be finite numbers, got {array.tolist()!r}.")
    if {"low", "high"} <= set(arrays) and not (arrays["low"] < arrays["high"]).all():
        raise ValueError("low must be below high.")
    with precise():
        site = kind(**{key: array.astype(float) for key, array in arrays.items()})
        return to_host(site if shape is None else site.expand(tuple(np.ravel(shape).tolist())))


def _run_file(path: Path) -> dict[str, Any]:
    """Run a Python file, and return the names that it defines.

    Neither it nor the modules beside it stay in `sys.modules`. Their functions are therefore sent
    to a cluster's workers by value, and the workers need no copy of the files.
    """
    if not path.is_file():
        raise ValueError(f"there is no file {path}.")
    before = set(sys.modules)
    sys.path.insert(0, str(path.parent))
    try:
        return runpy.run_path(str(path), run_name="rocopt_user_file")
    finally:
        sys.path.remove(str(path.parent))
        for name in set(sys.modules) - before:
            top, origin = name.partition(".")[0], getattr(sys.modules[name], "__file__", None)
            if top not in before and str(origin).startswith(str(path.parent / top)):
                del sys.modules[name]
