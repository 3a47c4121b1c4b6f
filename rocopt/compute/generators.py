"""The random generators outside JAX that a user's function can reach.

JAX runs a function once, to trace it, so a number from such a generator would be drawn once and
then used for every dataset. Two traces usually differ by it. But not if it is a rare event or a
coin toss, which is why the generators' states are watched as well.
"""

import dis
import inspect
import pickle
import random
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType

import jax
import numpy as np

from rocopt.compute.user_code import is_library, user_line

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
#: Names that make a new generator, whose state cannot be watched.
_CONSTRUCTORS = {"default_rng", "Generator", "RandomState", "Random", "SystemRandom", "secrets"}
_GLOBAL_DRAWS = {"random", "rvs", "sample"}
_JITTED = type(jax.jit(abs))
_MOST_OBJECTS = 2000


class Generators:
    """Those that `root` refers to, through any of the user's own functions and objects.

    Attributes:
        makes_its_own: Whether that code seems to create generators as it runs.
        behind_jit: Whether it refers to a jitted function of the user's. JAX's cache can hide that
            function's variables, and with `inline=True` its trace shows no sign of the call.
    """

    def __init__(self, root: object) -> None:
        self._found: list[object] = []
        self._codes: list[CodeType] = []
        self._names: set[str] = set()
        self.behind_jit = False
        seen, waiting = set[int](), [("", root)]
        while waiting and len(seen) < _MOST_OBJECTS:
            name, item = waiting.pop()
            if isinstance(item, _GENERATORS):
                self._found.append(item)
                self._names.add(name)
            elif id(item) not in seen:
                seen.add(id(item))
                self.behind_jit |= _is_users_jit(item)
                waiting += self._referents(item)
        self.makes_its_own = any(_CONSTRUCTORS & _names_in(code) for code in self._codes)

    def state(self) -> bytes:
        """Something that changes with every draw from them, or from the two global generators."""
        watched = [g for g in self._found if not isinstance(g, random.SystemRandom)]
        numpy_global = np.random.get_state(legacy=False)  # noqa: NPY002 (users' code may use it)
        return pickle.dumps((watched, numpy_global, random.getstate()))

    def first_use(self) -> str | None:
        """The first line of the user's code that mentions a generator."""
        for words in self._names | _CONSTRUCTORS, _GLOBAL_DRAWS:
            for code in self._codes:
                if words & _names_in(code):
                    return user_line([(code.co_filename, _line_of(code, words))])
        return None

    def _referents(self, item: object) -> list[tuple[str, object]]:
        """What `item` refers to, with the names that it has for them."""
        if isinstance(item, partial):
            return [("", item.func), ("", item.args), *item.keywords.items()]
        if isinstance(item, MethodType):
            return [("", item.__func__), ("", item.__self__)]
        if isinstance(item, dict | list | tuple):
            parts = item.values() if isinstance(item, dict) else item
            return [("", part) for part in parts] if len(item) < _MOST_OBJECTS // 10 else []
        if isinstance(item, FunctionType):
            return self._variables(item)
        if isinstance(item, ModuleType | type):
            home = item if isinstance(item, ModuleType) else inspect.getmodule(item)
            if is_library(getattr(home, "__file__", None) or "<frozen>"):
                return []
        attributes = list(getattr(item, "__dict__", {}).items())
        return [*attributes, ("", getattr(item, "__self__", None)), ("", type(item))]

    def _variables(self, function: FunctionType) -> list[tuple[str, object]]:
        """A function's defaults and closure, and if it is the user's, the globals that it names."""
        code = function.__code__
        found: list[tuple[str, object]] = [("", function.__defaults__)]
        found += (function.__kwdefaults__ or {}).items()
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                found.append((name, cell.cell_contents))
            except ValueError:  # the variable has no value yet
                continue
        if not is_library(code.co_filename):
            self._codes.append(code)
            found += [(name, function.__globals__.get(name)) for name in _names_in(code)]
        return found


def _is_users_jit(item: object) -> bool:
    if type(item) is not _JITTED:
        return False
    code = getattr(getattr(item, "__wrapped__", None), "__code__", None)
    return code is not None and not is_library(code.co_filename)


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _names_in(code: CodeType) -> set[str]:
    return {name for part in _with_inner(code) for name in (*part.co_names, *part.co_freevars)}


def _line_of(code: CodeType, words: set[str]) -> int:
    """The first line that loads one of `words`, other than as a part of JAX."""
    for part in _with_inner(code):
        previous = None
        for step in dis.get_instructions(part):
            named = step.opname.startswith("LOAD") and isinstance(step.argval, str)
            if named and step.argval in words and previous != "jax" and step.positions:
                return step.positions.lineno or code.co_firstlineno
            previous = step.argval
    return code.co_firstlineno
