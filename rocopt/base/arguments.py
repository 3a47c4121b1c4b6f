"""Checks on the arguments that users pass, with messages that name the argument."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

_LARGEST = 2**63 - 1
_LONGEST_NAME = 200


def whole_number(name: str, value: Any, low: int, high: int = _LARGEST) -> int:
    """`value` as an int in [low, high]. A float such as 1e5 is accepted if it is whole."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    if not (low <= value <= high and value == int(value)):  # type: ignore[operator, call-overload]
        top = "2**63 - 1" if high == _LARGEST else f"{high:,}"
        raise ValueError(f"{name} must be a whole number from {low:,} to {top}, got {value!r}.")
    return int(value)  # type: ignore[call-overload]


def real_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as a finite float in [low, high]."""
    try:
        if isinstance(value, bool | str):
            raise TypeError
        number = float(value)
    except TypeError:
        raise TypeError(f"{name} must be one number, got {value!r}.") from None
    if not (math.isfinite(number) and low <= number <= high):
        raise ValueError(f"{name} must be a finite number in [{low:g}, {high:g}], got {value!r}.")
    return number


def positive(name: str, value: Any) -> float:
    """`value` as a finite float above zero."""
    number = real_number(name, value)
    if number <= 0:
        raise ValueError(f"{name} must be above 0, got {value!r}.")
    return number


def probability(name: str, value: Any) -> float:
    """`value` as a float strictly between 0 and 1."""
    number = real_number(name, value)
    if getattr(value, "dtype", None) == np.float32:  # so that 0.29 is not 0.28999999
        number = float(str(np.float32(number)))
    if not 0 < number < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, got {value!r}.")
    return number


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """`value`, if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return value


def evidence_bounds(low: Any, high: Any) -> tuple[float, float]:
    """Two bounds on BF01, in order."""
    low, high = positive("low", low), positive("high", high)
    if low > high:
        raise ValueError(f"low must not exceed high: they bound BF01. Got {low:g} and {high:g}.")
    return low, high


def label_text(value: Any) -> str:
    """A name for tables and legends."""
    if not isinstance(value, str) or not value.strip() or len(value) > _LONGEST_NAME:
        raise ValueError(f"name must be text of 1 to {_LONGEST_NAME} characters, got {value!r}.")
    return value


def seed_number(value: Any) -> int:
    """A seed. All of its 63 bits reach the random streams."""
    return whole_number("seed", value, 0)


def log_of(name: str, value: float | None, log_value: float | None) -> float | None:
    """The log of a threshold that may be given on either scale."""
    if value is not None and log_value is not None:
        raise ValueError(f"Give {name} or log_{name}, not both.")
    if value is not None:
        return math.log(positive(name, value))
    return None if log_value is None else real_number(f"log_{name}", log_value)
