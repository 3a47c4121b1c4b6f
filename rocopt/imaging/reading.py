"""Cubes, PSFs and angle lists, from files or arrays to native float64."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rocopt.base.files import read_numpy
from rocopt.base.text_tables import TextTable

Input = ArrayLike | str | os.PathLike[str]

MAX_VALUES = 10**9
MAX_TEXT_BYTES = 10**7
_FITS = re.compile(r"\.(fits?|fts)(\.(gz|bz2|fz))?$", re.IGNORECASE)
_ANGLE_COLUMN = re.compile(r"ang|rot|(?<![a-z])pa(?![a-z])", re.IGNORECASE)
_OTHER_COLUMN = re.compile(r"frame|index|time|m?jd", re.IGNORECASE)


def read_image(source: Input, name: str, ndim: int) -> tuple[np.ndarray, list[str]]:
    """An array of at least `ndim` axes, and notes on where it was found.

    `source` is an array, a .npy file, or a FITS file with an optional HDU: "cube.fits[SCI]".
    """
    if not isinstance(source, str | os.PathLike):
        return _to_float(source, name), []
    path, extension = _split_path(source, name)
    if path.suffix.lower() == ".npy":
        return _to_float(read_numpy(path), name), []
    hdu, notes = _read_hdu(path, extension, name, lambda h: h.is_image and len(h.shape) >= ndim)
    return _to_float(hdu.data, name), notes


def read_angles(source: Input) -> np.ndarray:
    """Rotation angles in degrees, one per frame, with jumps of 360 removed.

    `source` is an array, a FITS image or table, a .npy file, or text. In a table of several
    columns, the one whose name holds "ang", "rot" or "pa" is taken.
    """
    values = _angle_file(source) if isinstance(source, str | os.PathLike) else source
    angles = _to_float(values, "angles")
    if angles.size == 0 or angles.squeeze().ndim > 1:
        raise ValueError(f"angles must be one row or one column, got shape {angles.shape}.")
    angles = angles.ravel()
    if not np.isfinite(angles).all():
        frame = int(np.argmin(np.isfinite(angles)))
        raise ValueError(f"angles: frame {frame} has {angles[frame]}. Fix it or drop that frame.")
    return np.unwrap(angles, period=360.0)


def astropy_fits() -> Any:
    """The `astropy.io.fits` module, which only files need."""
    try:
        from astropy.io import fits
    except ImportError:
        raise ImportError("FITS files need Astropy: pip install astropy") from None
    return fits


def _to_float(values: Any, name: str) -> np.ndarray:
    try:
        array = np.ma.asanyarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must be a file name or real numbers, got dtype {array.dtype}.")
    if array.size > MAX_VALUES:
        raise ValueError(f"{name} has {array.size:,} values; the limit is {MAX_VALUES:,}. Crop it.")
    return np.array(array.astype(np.float64).filled(np.nan), copy=None)


def _split_path(source: str | os.PathLike[str], name: str) -> tuple[Path, str | None]:
    path, extension = Path(source).expanduser(), None
    if not path.is_file() and (match := re.fullmatch(r"(.+)\[(.+)\]", str(path))):
        path, extension = Path(match[1]), match[2]
    if not path.is_file():
        raise ValueError(f"{name}: there is no file {path}.")
    return path, extension


def _read_hdu(path: Path, extension: str | None, name: str, suits: Any) -> tuple[Any, list[str]]:
    """The HDU asked for; else the first that suits if it is primary, science or the only one."""
    fits = astropy_fits()
    try:
        with fits.open(path, memmap=False) as hdus:
            labels = [hdu.name or str(index) for index, hdu in enumerate(hdus)]
            usable = [index for index, hdu in enumerate(hdus) if hdu.size and suits(hdu)]
            if extension is None:
                chosen = [i for i in usable if labels[i] in ("PRIMARY", "SCI", "DATA")] or usable
                chosen = [0] if 0 in chosen else chosen
            else:
                chosen = [i for i in usable if extension.upper() in (str(i), labels[i])]
            if len(chosen) == 1 and hdus[chosen[0]].data is not None:
                note = f"The {name} was read from extension {labels[chosen[0]]} of {path.name}."
                return hdus[chosen[0]], [note] if chosen[0] else []
    except (OSError, TypeError, ValueError, EOFError) as error:
        raise ValueError(f"{name}: {path} is not a complete FITS file ({error}).") from None
    if not usable:
        raise ValueError(f"{name}: no HDU of {path} holds an array of the right shape.")
    problem = f"HDU {extension} is empty or missing" if extension else "several HDUs could be meant"
    options = " or ".join(f"'{path.name}[{index}]' ({labels[index]})" for index in usable)
    raise ValueError(f"{name}: in {path}, {problem}. Use {options}.")


def _angle_file(source: str | os.PathLike[str]) -> ArrayLike:
    path, extension = _split_path(source, "angles")
    if path.suffix.lower() == ".npy":
        return read_numpy(path)
    if not _FITS.search(path.name):
        return _angle_text(path)
    hdu, _ = _read_hdu(path, extension, "angles", lambda h: True)
    if hdu.is_image:
        values, unit = hdu.data, hdu.header.get("BUNIT")
    else:
        column = hdu.columns[_angle_column(hdu.columns.names, path)]
        values, unit = hdu.data[column.name], column.unit
    return np.degrees(values) if str(unit).lower().startswith("rad") else values


def _angle_column(names: list[str], path: Path) -> int:
    if len(names) == 1 and not _OTHER_COLUMN.fullmatch(names[0]):
        return 0
    matches = [index for index, name in enumerate(names) if _ANGLE_COLUMN.search(name)]
    if len(names) == 1:
        raise ValueError(f"angles: the only column of numbers in {path} is {names[0]!r}.")
    if len(matches) != 1:
        raise ValueError(
            f"angles: cannot tell which of the {len(names)} columns of {path} holds them. Keep "
            "one column, with decimal points, or give just one column the heading 'angle'."
        )
    return matches[0]


def _angle_text(path: Path) -> np.ndarray:
    """One row, one column, or a table with headings."""
    table = TextTable(path, MAX_TEXT_BYTES)
    columns = table.columns
    if len(table.rows) > 1:
        names = [" ".join(row[i] for row in table.headings) for i in columns]
        columns = [columns[_angle_column(names, path)]]
    return table.numbers(columns, may_group_thousands=False)
