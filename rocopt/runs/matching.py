"""Whether two runs are of the same thing, and if not, what differs."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

#: "probes" and "programs" by the name of a part, and the "environment": see `models.identity`.
Fingerprint = Mapping[str, Any]

_LONGEST = 120
_MOST_PHRASES = 8
_PROBE_TOLERANCE = 1e-5
_CONSTANT_TOLERANCE = 1e-9
# Where a likelihood cancels badly, another processor's rounding can change a probe outright.
_STRAY_PROBES = 1 / 8


def digest(*arrays: ArrayLike) -> str:
    """A hash of arrays' shapes, types and bits, to stand for input data in a manifest."""
    state = hashlib.sha256()
    for array in map(np.asarray, arrays):
        state.update(f"{array.dtype.str}{array.shape}".encode())
        state.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return state.hexdigest()[:32]


def setting_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """A phrase for each of the first few plain values that are not the same."""
    phrases = []
    for name in {**old, **new}:
        values = old.get(name), new.get(name)
        if all(isinstance(value, Mapping) for value in values):
            phrases += [f"{name}: {inner}" for inner in setting_differences(old[name], new[name])]
        elif values[0] != values[1]:
            before, after = (json.dumps(value, ensure_ascii=False) for value in values)
            brief = max(len(before), len(after)) <= _LONGEST
            phrases.append(f"{name} ({before}, now {after})" if brief else name)
    return phrases[:_MOST_PHRASES]


def fingerprint_differences(old: Fingerprint | None, new: Fingerprint | None) -> list[str]:
    """The first part that differs among those in both fingerprints: later ones follow from it.

    Values are always compared. Programs are compared only if both were traced by the same software.
    """
    if old is None or new is None:
        return []
    for part, values in new["probes"].items():
        before = np.array(old["probes"].get(part, values))
        if before.shape != np.shape(values):
            return [part]
        if np.mean(np.abs(before - values) > _PROBE_TOLERANCE) > _STRAY_PROBES:
            return [part]
    if old["environment"] == new["environment"]:
        for part, program in new["programs"].items():
            earlier = old["programs"].get(part, program)
            gaps = np.subtract(earlier["constants"], program["constants"])
            if earlier["operations"] != program["operations"]:
                return [f"the code of {part}"]
            if np.abs(gaps).max() > _CONSTANT_TOLERANCE:
                return [f"the constants of {part}"]
    return []
