"""Numbers as the cells and records of a report's tables."""

import math
from collections.abc import Callable, Sequence

from rocopt.base.display import Record


def share(value: float) -> str:
    """A probability to three decimals, or to two figures where those would hide it."""
    return f"{value:.3f}" if value == 0 or not abs(value) < 0.0095 else f"{value:.2g}"


def span(interval: Sequence[float], form: Callable[[float], str] = share) -> str:
    """An interval's two ends."""
    return "unknown" if math.isnan(interval[0]) else f"{form(interval[0])} to {form(interval[1])}"


def with_interval(name: str, value: float, interval: Sequence[float]) -> Record:
    """An estimate as the three fields `name`, `name_low` and `name_high`."""
    return {name: value, f"{name}_low": interval[0], f"{name}_high": interval[1]}
