"""Finding the line of a user's code that JAX cannot follow, and saying what to write instead."""

import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jax import errors

_LIBRARIES = "rocopt", "jax", "jaxlib", "numpyro", "optax", "numpy", "scipy", "pandas"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_LONGEST_QUOTE = 120

_BRANCH = (
    "A Python `if`, `while`, `and`, `or`, `min` or `max` needs a value that is not known yet. Use "
    "jnp.where, jnp.minimum, jnp.maximum or jax.lax.cond."
)
_MASK = "A boolean index gives an array of unknown length. Use jnp.where(mask, values, 0)."
_INDEX = (
    "A Python loop, list or shape needs a whole number that is not known yet. Index a jnp.asarray, "
    "or use jax.lax.scan."
)
_FOREIGN = (
    "NumPy, SciPy, pandas and `math` cannot compute with JAX's values. Use jax.numpy, jax.scipy or "
    "numpyro.distributions in their place, and jax.random with the key for random numbers. Convert "
    "a pandas object with .to_numpy(), and index a table as jnp.asarray(table)[i]."
)
_NUMBER = (
    "`math`, float(), int(), .item(), an entry of a NumPy array or a shape needs a number that is "
    "not known yet. Use jax.numpy, such as jnp.log for math.log, and keep every shape fixed."
)
_ASSIGNMENT = "JAX's arrays cannot be changed in place. Write x = x.at[i].set(value)."
#: Subclasses come before their bases.
_REMEDIES = (
    (errors.TracerBoolConversionError, _BRANCH),
    (errors.NonConcreteBooleanIndexError, _MASK),
    (errors.TracerIntegerConversionError, _INDEX),
    (errors.TracerArrayConversionError, _FOREIGN),
    (errors.ConcretizationTypeError, _NUMBER),
)


class UnsuitableCode(TypeError, ValueError):
    """A user's function is not one that JAX can trace and repeat."""


def is_library(file: str) -> bool:
    """Whether a source file belongs to rocopt, to a library that it builds on, or to Python."""
    folders = (module.__path__[0] + os.sep for module in map(sys.modules.get, _LIBRARIES) if module)
    if file.startswith(("<frozen", *folders)):
        return True
    if file.endswith((".pyx", ".pxi")):  # compiled parts of NumPy, SciPy and pandas
        return True
    return file.startswith(_STANDARD_LIBRARY) and "site-packages" not in file


def user_line(frames: Iterable[tuple[str, int]]) -> str | None:
    """The first of some (file, line) pairs that is in the user's own code, with its text."""
    own = [(file, number) for file, number in frames if not is_library(file)]
    if not own:
        return None
    # Libraries generate some code from strings, so a line that has a file is the better guess.
    file, number = min(own, key=lambda frame: frame[0] == "<string>")
    text = linecache.getline(file, number).strip()[:_LONGEST_QUOTE]
    return f"{Path(file).name}, line {number}" + (f" (`{text}`)" if text else "")


@contextmanager
def explaining_errors() -> Iterator[None]:
    """Replace JAX's complaints about a user's code by one that names the line and the remedy."""
    try:
        yield
    except UnsuitableCode:
        raise
    except Exception as error:
        frames = [
            (f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)
        ]
        remedy, place = _remedy(error), user_line(reversed(frames))
        if remedy is None or place is None:
            raise
        explained = UnsuitableCode(f"JAX cannot trace {place}. {remedy}")
        raise explained.with_traceback(error.__traceback__) from None


def _remedy(error: BaseException | None) -> str | None:
    """What to do about an error that tracing caused. Libraries may wrap it in one of their own."""
    while error is not None:
        for kind, remedy in _REMEDIES:
            if isinstance(error, kind):
                return remedy
        if isinstance(error, TypeError | ValueError):
            if "JAX arrays are immutable" in str(error):
                return _ASSIGNMENT
            if any(word in str(error) for word in ("pandas", "Series", "Tracer", "PRNGKeyArray")):
                return _FOREIGN
        error = error.__cause__ or error.__context__
    return None
