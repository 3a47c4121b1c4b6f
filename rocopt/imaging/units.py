"""Units of angles, from headings and from Astropy, and numbers that must have no unit."""

import math
import re
from typing import TypeVar

Value = TypeVar("Value")

#: The degrees in each unit, under its spellings.
_SPELLINGS = {
    "deg degs degree degrees °": 1.0,
    "rad rads radian radians": 180 / math.pi,
    "mrad milliradian milliradians": 0.18 / math.pi,
    "urad µrad μrad": 0.00018 / math.pi,
    "arcmin arcmins arcminute arcminutes": 1 / 60,
    "arcsec arcsecs arcsecond arcseconds": 1 / 3600,
    "mas": 1 / 3_600_000,
    "hourangle hour hours": 15.0,
    "turn turns cycle cycles rev revs revolution revolutions": 360.0,
    "gon gradian gradians": 0.9,
}
_DEGREES = {word: degrees for words, degrees in _SPELLINGS.items() for word in words.split()}
#: "Grad" is recognised only to be refused: it is a gradian in English, and a degree in German.
_UNIT_WORDS = {*_DEGREES, "grad", "grads"}
#: Units that are everyday words too, as in the title "Second cycle".
_EVERYDAY = re.compile("hour|turn|cycle|rev")
ANGLE_NAME = re.compile(r"ang|rot|(?<![a-z])pa(?![a-z])", re.IGNORECASE)
_BRACKETED = re.compile(r"[(\[]\s*(?:in\s+)?([^)\]]+?)\s*[)\]]", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]+|°")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_VALUE = re.compile(r"(?<!\w)\d")
_FACTOR = re.compile(r"[\d/*π]|\bpi\b")
_OTHER_THAN_DEGREES = re.compile(r"(?<![a-z])(m?rad(ian)?s?|arc(min|sec)[a-z]*)(?![a-z])")


def degrees_per(unit: object, where: str) -> float:
    """The degrees in one `unit`, a word or an Astropy unit. `where` names its source in errors."""
    if hasattr(unit, "is_equivalent") and unit.is_equivalent("deg"):
        return float(unit.to("deg"))  # type: ignore[attr-defined]
    if (word := str(unit).strip().lower()) in _DEGREES:
        return _DEGREES[word]
    raise ValueError(
        f"angles: {where} has the unit {str(unit)!r}, which is not a known unit of angle. Give "
        "the angles in deg or rad, and name that unit, as in 'angle (deg)'."
    )


def unit_in_heading(heading: str) -> str | None:
    """The unit in a heading such as "angle (rad)", "PA_rad", "angles in radians" or "rad".

    It may be one that `degrees_per` refuses. A title that speaks of something else has none, and
    nor has a line that states a value, such as "rotation centre (arcsec): 0.1 0.2".
    """
    name = _BRACKETED.sub(" ", heading)
    if _VALUE.search(name):
        return None
    names_angles, is_one_word = bool(ANGLE_NAME.search(name)), len(name.split()) <= 1
    if (names_angles or is_one_word) and (unit := _bracketed_unit(heading)):
        return unit
    *before, last = _WORD.findall(_CAMEL_CASE.sub(" ", name).lower()) or [""]
    if names_angles and before[-1:] == ["in"]:
        return last
    if last not in _UNIT_WORDS:
        return None
    if not before or (names_angles and is_one_word):
        return last
    return last if len(before) == 1 and not _EVERYDAY.match(last) else None


def _bracketed_unit(heading: str) -> str | None:
    """The unit in "(rad)" or "[deg E of N]", or else any single word in brackets."""
    bracketed = [text.lower() for text in _BRACKETED.findall(heading)]
    for text in bracketed:
        if units := [word for word in _WORD.findall(text) if word in _UNIT_WORDS]:
            # A multiple such as "0.01 deg" is left whole, to be refused.
            return text if _FACTOR.search(text) or len(units) > 1 else units[0]
    return next((text for text in bracketed if len(text.split()) == 1), None)


def mentioned_unit(line: str) -> str | None:
    """A unit other than degrees that a line of free text could be giving for the angles."""
    match = _OTHER_THAN_DEGREES.search(line.lower())
    if match is None:
        return None
    # Arcseconds mostly describe the pixels or the seeing, so they count only beside an angle.
    about_angles = "rad" in match[1] or ANGLE_NAME.search(line)
    return match[1] if about_angles else None


def unit_of(value: object) -> object | None:
    """The unit that an Astropy, Pint or xarray object carries, if any."""
    unit = getattr(value, "unit", None)
    return getattr(value, "units", None) if unit is None else unit


def without_unit(name: str, value: Value, meaning: str = "in pixels") -> Value:
    """`value`, unless it carries a unit, which would be ignored. The unit "pix" is dropped."""
    parts = value if isinstance(value, list | tuple) else [value]
    for unit in map(unit_of, parts):
        if unit is not None and str(unit) and str(unit) != "pix":
            raise ValueError(f"{name} has the unit {unit}. Give plain numbers, {meaning}.")
    if all(unit_of(part) is None for part in parts):
        return value
    if isinstance(value, list | tuple):
        return [getattr(part, "value", part) for part in value]  # type: ignore[return-value]
    return getattr(value, "value", value)
