"""Finding the right HDU of a FITS file, and its values with the missing ones masked."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from astropy.io.fits import BinTableHDU, HDUList, ImageHDU, PrimaryHDU, TableHDU

Hdu: TypeAlias = "PrimaryHDU | ImageHDU | BinTableHDU | TableHDU"
_SCIENCE = "PRIMARY", "SCI", "DATA"


class NotFits(ValueError):
    """A file is not FITS, or is cut short."""


class _NoChoice(ValueError):
    """A sound FITS file has no HDU that suits, or several."""


def astropy_fits() -> ModuleType:
    """Import `astropy.io.fits`, an optional dependency that only FITS files need."""
    try:
        from astropy.io import fits
    except ImportError:
        raise ImportError("FITS files need Astropy: pip install astropy") from None
    return fits


def is_hdu(source: object) -> bool:
    """Whether `source` is one of Astropy's HDUs. Asking does not import Astropy."""
    return hasattr(type(source), "is_image")


def is_hdu_list(source: object) -> bool:
    """Whether `source` is an open FITS file."""
    return isinstance(source, list) and hasattr(source, "index_of")


def read_hdu(
    path: Path, extension: str | None, argument: str, suits: Callable[[Hdu], bool]
) -> tuple[Hdu, list[str]]:
    """Open a FITS file, and return the result of `choose_hdu` with its data read into memory."""
    try:
        with astropy_fits().open(path, memmap=False, uint=False) as hdus:
            return choose_hdu(hdus, extension, argument, suits, path)
    except _NoChoice:
        raise
    except (OSError, TypeError, ValueError, EOFError) as error:
        raise NotFits(f"{argument}: {path} is not a complete FITS file ({error}).") from None


def choose_hdu(
    hdus: "HDUList",
    extension: str | None,
    argument: str,
    suits: Callable[[Hdu], bool],
    path: Path | None = None,
) -> tuple[Hdu, list[str]]:
    """The HDU to read, and a note on it if it is not the primary one.

    That is the `extension` asked for. Otherwise, among those that suit, it is the primary HDU, the
    science extension, or the only one.
    """
    labels = [hdu.name or str(index) for index, hdu in enumerate(hdus)]
    usable = [index for index, hdu in enumerate(hdus) if hdu.size and suits(hdu)]
    if extension is not None:
        chosen = [i for i in usable if extension.upper() in (str(i), labels[i])]
    elif 0 in usable:
        chosen = [0]
    else:
        chosen = [i for i in usable if labels[i] in _SCIENCE] or usable
    file = "the HDUList" if path is None else path.name
    if len(chosen) == 1 and hdus[chosen[0]].data is not None:  # this reads the data
        (index,) = chosen
        note = f"The {argument} was read from extension {labels[index]} of {file}."
        return hdus[index], [note] if index else []
    if not usable:
        raise _NoChoice(f"{argument}: no HDU of {path or file} holds an array of the right shape.")
    problem = f"HDU {extension} is empty or missing" if extension else "several HDUs could be meant"
    form = "hdus[{index}] ({label})" if path is None else "'{file}[{index}]' ({label})"
    options = " or ".join(form.format(file=file, index=i, label=labels[i]) for i in usable)
    raise _NoChoice(f"{argument}: in {path or file}, {problem}. Use {options}.")


def image_values(hdu: Hdu, argument: str) -> np.ndarray:
    """An image's pixels. Astropy applies BLANK to a file's, but not to those set in memory."""
    if not hdu.is_image or hdu.data is None:
        raise ValueError(f"{argument}: this HDU holds no image. Give the one that does.")
    if hdu.data.dtype.kind in "iu" and "BLANK" in hdu.header:
        return np.ma.masked_equal(hdu.data, hdu.header["BLANK"] + hdu.header.get("BZERO", 0))
    return hdu.data


def column_values(hdu: Hdu, name: str) -> np.ndarray:
    """A table's column, masked where it holds its TNULL, which is a value before any scaling."""
    values, null = hdu.data[name], hdu.columns[name].null
    stored = np.asarray(hdu.data)[name]
    if stored.dtype.kind == "S" and values.dtype.kind in "iuf":
        # In an ASCII table, Astropy reads a blank or null integer as 0.
        text = np.char.strip(stored)
        missing = (text == str(null).strip().encode()) | ((text == b"") & (values == 0))
        return np.ma.masked_where(missing, values)
    return values if null is None else np.ma.masked_where(stored == null, values)
