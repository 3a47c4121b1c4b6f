"""Reading users' files, and writing results without replacing any."""

import json
import math
import os
import zipfile
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np


def read_text(path: Path, limit: int) -> str:
    """A text file of at most `limit` bytes."""
    _require(path)
    if path.stat().st_size > limit:
        raise ValueError(f"{path} is over {limit // 10**6:,} MB. Keep large arrays in .npy files.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_numpy(path: Path) -> Any:
    """The array of a .npy file, or those of an .npz file by name."""
    _require(path)
    try:
        with path.open("rb") as file:
            found = np.load(file, allow_pickle=False)
            return found if isinstance(found, np.ndarray) else dict(found)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise ValueError(
            f"{path} is not a complete NumPy file of plain arrays. Save it again with numpy.save."
        ) from None


def _require(path: Path) -> None:
    if not path.exists() or path.is_dir():
        raise ValueError(f"There is no file {path}.")


def write_file(path: str | os.PathLike[str], content: bytes, overwrite: bool) -> None:
    """Write `content`, unless that would replace something else."""
    path = Path(path)
    if path.exists() and not overwrite and path.read_bytes() != content:
        raise FileExistsError(f"{path} exists. Choose another name, or pass overwrite=True.")
    path.write_bytes(content)


def as_json(value: Any, indent: int | None = 1) -> str:
    """Strict JSON, in which NaN is null, and infinities are the strings "inf" and "-inf"."""
    return json.dumps(plain(value), indent=indent, allow_nan=False)


def write_json(
    path: str | os.PathLike[str], value: Any, overwrite: bool, indent: int | None = 1
) -> None:
    """Write `as_json(value)`."""
    write_file(path, f"{as_json(value, indent)}\n".encode(), overwrite)


def plain(value: Any) -> Any:
    """`value` in the types of strict JSON."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value
