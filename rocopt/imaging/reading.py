"""Cubes, PSFs and angle lists, from files or arrays to native float64."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rocopt.base.files import NUMPY_SUFFIXES, read_numpy
from rocopt.base.formats import binary_format, conversion
from rocopt.base.table_numbers import data_columns, read_numbers
from rocopt.base.text_tables import TextTable
from rocopt.imaging import fits_files, units
from rocopt.imaging.fits_files import Hdu, NotFits

Input = ArrayLike | str | os.PathLike[str]

MAX_VALUES = 10**9
MAX_TEXT_BYTES = 10**7
_FITS = re.compile(r"\.(fits?|fts)(\.(gz|bz2|fz))?$", re.IGNORECASE)
_OTHER_COLUMN = re.compile(r"frame|index|time|m?jd", re.IGNORECASE)


def read_image(source: Input, name: str, ndim: int) -> tuple[np.ndarray, list[str]]:
    """An array of at least `ndim` axes, and notes on where it was found.

    `source` is an array, one of Astropy's `NDData`, `CCDData`, HDUs or `HDUList`, or a file. A
    file's name may choose an HDU or an array: "cube.fits[SCI]" or "night.npz[cube]".
    """

    def suits(hdu: Hdu) -> bool:
        return hdu.is_image and len(hdu.shape) >= ndim

    found: object = source
    notes: list[str] = []
    if isinstance(source, str | os.PathLike):
        path, part = _split_path(source, name)
        if path.suffix.lower() in NUMPY_SUFFIXES:
            return _to_float(_numpy_array(path, part, name), name), []
        try:
            found, notes = fits_files.read_hdu(path, part, name, suits)
        except NotFits:
            if _FITS.search(path.name):
                raise
            kind = known.description if (known := binary_format(path)) else "not FITS, .npy or .npz"
            raise ValueError(f"{name}: {path} is {kind}. {conversion(path)}") from None
    elif fits_files.is_hdu_list(source):
        found, notes = fits_files.choose_hdu(source, None, name, suits)
    return _to_float(found, name), notes


def read_angles(source: Input, counts: Collection[int] = ()) -> np.ndarray:
    """Rotation angles in degrees, one per frame, with jumps of 360 removed.

    Args:
        source: An array, a table, or a FITS, NumPy or text file. Of several columns, the one whose
            name holds "ang", "rot" or "pa" is taken. A unit that it states is converted.
        counts: The numbers of frames that the cube may have. They settle whether a first line of
            text is pandas' heading 0, and whether a blank line is a missing angle.
    """
    if isinstance(source, str | os.PathLike):
        angles = _angle_file(source, counts)
    else:
        angles = _in_degrees(source)
    if angles.size == 0 or angles.squeeze().ndim > 1:
        raise ValueError(f"angles must be one row or one column, got shape {angles.shape}.")
    angles = angles.ravel()
    if not np.isfinite(angles).all():
        frame = int(np.argmin(np.isfinite(angles)))
        found = "no angle" if np.isnan(angles[frame]) else angles[frame]
        raise ValueError(f"angles: frame {frame} has {found}. Fix it or drop that frame.")
    return np.unwrap(angles, period=360.0)


def _to_float(values: object, name: str) -> np.ndarray:
    """A new float64 array without any unit, in which masked values are NaN."""
    if fits_files.is_hdu(values):
        values = fits_files.image_values(values, name)
    if isinstance(values, list | tuple) and values and _needs_unpacking(values[0]):
        values = [_to_float(part, name) for part in values]
    mask = getattr(values, "mask", None)
    if hasattr(values, "uncertainty"):  # NDData, and its subclass CCDData
        values = values.data  # type: ignore[attr-defined]
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "fiu":
        found = f"a {type(values).__name__} of dtype {array.dtype}"
        raise TypeError(f"{name} must be a file name or an array of real numbers, got {found}.")
    if array.size > MAX_VALUES:
        raise ValueError(f"{name} has {array.size:,} values; the limit is {MAX_VALUES:,}. Crop it.")
    array = array.astype(np.float64)
    if isinstance(mask, np.ndarray) and mask.any():
        array[np.broadcast_to(np.asarray(mask, bool), array.shape)] = np.nan
    return array


def _needs_unpacking(frame: object) -> bool:
    """Whether NumPy would refuse a list of frames like this one, or would lose their masks."""
    return fits_files.is_hdu(frame) or hasattr(frame, "mask") or hasattr(frame, "unit")


def _split_path(source: str | os.PathLike[str], name: str) -> tuple[Path, str | None]:
    """The file, and what follows it in square brackets."""
    path, part = Path(source).expanduser(), None
    if not path.is_file() and (match := re.fullmatch(r"(.+)\[(.+)\]", str(path))):
        path, part = Path(match[1]), match[2]
    if not path.is_file():
        raise ValueError(f"{name}: there is no file {path}.")
    return path, part


def _numpy_array(path: Path, key: str | None, name: str) -> np.ndarray:
    """The array of a .npy file. Of an .npz file, the one named `key`, or else its only one."""
    found = read_numpy(path)
    if not isinstance(found, dict):
        return found
    if key is None and len(found) == 1:
        (key,) = found
    if key not in found:
        options = " or ".join(f"'{path.name}[{option}]'" for option in found)
        raise ValueError(f"{name}: say which array of {path} is meant. Use {options}.")
    return found[key]


def _angle_file(source: str | os.PathLike[str], counts: Collection[int]) -> np.ndarray:
    """The angles in a NumPy, FITS or text file, in degrees."""
    path, part = _split_path(source, "angles")
    if path.suffix.lower() in NUMPY_SUFFIXES:
        unit = units.unit_in_heading(part or "")
        return _converted(_numpy_array(path, part, "angles"), unit, str(path))
    if _FITS.search(path.name):
        hdu, _ = fits_files.read_hdu(path, part, "angles", lambda hdu: True)
        return _angle_hdu(hdu, str(path))
    return _angle_text(path, counts)


def _in_degrees(source: Input) -> np.ndarray:
    """The angles in an object in memory: an array with or without a unit, a table, or an HDU."""
    values: Any = source
    if fits_files.is_hdu_list(values):
        values, _ = fits_files.choose_hdu(values, None, "angles", lambda hdu: True)
    if fits_files.is_hdu(values):
        return _angle_hdu(values, "the HDU")
    if isinstance(values, list | tuple) and any(units.unit_of(v) is not None for v in values):
        return np.array([_in_degrees(value) for value in values])
    if hasattr(values, "formats"):  # the data of a table HDU, whose columns know their units
        return _angle_hdu(fits_files.astropy_fits().BinTableHDU(values), "the table")
    if hasattr(values, "columns") and len(values) > 1:  # a table of Astropy's or pandas'
        keys = list(values.dtype.names if hasattr(values, "dtype") else values.columns)
        values = values[keys[_angle_column([str(key) for key in keys], "the table")]]
    unit = units.unit_of(values)
    if unit is None:
        unit = units.unit_in_heading(str(getattr(values, "name", None) or ""))
    return _converted(values, unit, "the array")


def _angle_hdu(hdu: Hdu, where: str) -> np.ndarray:
    """The angles in an image or table HDU, in degrees. `where` names it in error messages."""
    if hdu.is_image:
        return _converted(hdu, hdu.header.get("BUNIT") or None, f"BUNIT in {where}")
    column = hdu.columns[_angle_column(hdu.columns.names, where)]
    unit = column.unit or units.unit_in_heading(column.name)
    values = fits_files.column_values(hdu, column.name)
    return _converted(values, unit, f"column {column.name} of {where}")


def _converted(values: object, unit: object | None, where: str) -> np.ndarray:
    """`values` in degrees. Without a `unit` they are in degrees already."""
    factor = 1.0 if unit is None else units.degrees_per(unit, where)
    return factor * _to_float(values, "angles")


def _angle_column(names: Sequence[str], where: str) -> int:
    """Which of the columns with these names holds the angles."""
    if len(names) == 1:
        if _OTHER_COLUMN.fullmatch(names[0]):
            raise ValueError(f"angles: the only column of numbers in {where} is {names[0]!r}.")
        return 0
    matches = [index for index, name in enumerate(names) if units.ANGLE_NAME.search(name)]
    if len(matches) != 1:
        raise _which_column(len(names), where)
    return matches[0]


def _which_column(count: int, where: str) -> ValueError:
    """The error for a table in which the column of angles cannot be identified."""
    return ValueError(
        f"angles: cannot tell which of the {count} columns of {where} holds them. Keep one "
        "column, with decimal points, or give just one column the heading 'angle'."
    )


def _angle_text(path: Path, counts: Collection[int]) -> np.ndarray:
    """The angles in a text file, in degrees: one row, one column, or a table with headings."""
    table = TextTable(path, MAX_TEXT_BYTES)
    columns = data_columns(table)
    # Without headings, the number of frames can still tell an index from the angles beside it.
    may_be_indexed = len(columns) == 2 and bool(counts) and not table.headings
    if len(table.rows) > 1 and not may_be_indexed:
        names = [" ".join(row[i] for row in table.headings) for i in columns]
        columns = [columns[_angle_column(names, str(path))]]
    expected = [shape for count in counts for shape in ((count, 1), (1, count))]
    values = read_numbers(table, columns, expected, may_group_thousands=False)
    if min(values.shape) > 1:
        raise _which_column(len(columns), str(path))
    return _converted(values, _text_unit(table, columns[-1]), f"the heading in {path}")


def _text_unit(table: TextTable, column: int) -> str | None:
    """The unit in the heading of the angles. One that is only mentioned elsewhere is refused."""
    headings = [row[column] for row in table.headings[-2:]]  # a name, and perhaps a row of units
    if len(table.columns) == 1 or len(table.rows) == 1:  # all numbers are angles
        headings += [line for line in table.above[-1:] if len(line.split()) > 1 or not headings]
    if unit := next(filter(None, map(units.unit_in_heading, headings)), None):
        return unit
    if len(table.columns) > 1 and len(table.rows) > 1 and len(headings) == 2:
        name, below = headings
        if units.ANGLE_NAME.search(name) and below.isalpha() and not units.ANGLE_NAME.search(below):
            return below  # a row of units, with one that is not known
    for number, line in enumerate(table.lines, start=1):
        if unit := units.mentioned_unit(line):
            raise table.fault(
                number,
                f"the word {unit!r}, but the angles' heading has no unit. Give them a heading "
                f"such as 'angle ({unit})' or 'angle (deg)'",
            )
    return None
