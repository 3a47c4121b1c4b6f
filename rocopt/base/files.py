"""Reading users' files, and writing results so that a failure never damages an earlier file."""

import errno
import io
import json
import math
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from rocopt.base.formats import binary_format

FilePath = str | os.PathLike[str]
NUMPY_SUFFIXES = ".npy", ".npz"


def read_text(path: Path, limit: int, if_binary: str) -> str:
    """A UTF-8 file of at most `limit` bytes. `if_binary` says what to do with a binary one."""
    _require(path)
    if path.stat().st_size > limit:
        raise ValueError(f"{path} is over {limit // 10**6:,} MB. Keep large arrays in .npy files.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" not in text:
            return text
    except UnicodeDecodeError:
        pass
    if known := binary_format(path):
        raise ValueError(f"{path} is {known.description}. {if_binary}")
    raise ValueError(
        f"{path} is not UTF-8 text. If it is text, save it as UTF-8. If it is binary: {if_binary}"
    )


def read_numpy(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    """The array of a .npy file, or those of an .npz file by name."""
    _require(path)
    try:
        with path.open("rb") as file:
            found = np.load(file, allow_pickle=False)
            return found if isinstance(found, np.ndarray) else dict(found)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise ValueError(
            f"{path} is not a complete NumPy file of plain arrays. Save it again with numpy.save."
        ) from None


def _require(path: Path) -> None:
    if not path.exists() or path.is_dir():
        raise ValueError(f"There is no file {path}.")


def write_atomically(
    path: Path, content: bytes, *, draft_folder: Path | None = None, flush: bool = True
) -> None:
    """Write a draft and rename it to `path`, which so holds either its old content or all the new.

    Every file that rocopt writes goes through here.

    Args:
        draft_folder: Where the draft goes, on the same disk. By default it is beside the file.
        flush: Whether to wait for the disk, so that a power cut cannot tear the file either.
    """
    if path.exists() and not path.is_file():  # a pipe or a device, which a rename would remove
        path.write_bytes(content)
        return
    target = path.resolve()  # a link is followed, and stays a link
    draft = (draft_folder or target.parent) / f".rocopt-{uuid.uuid4().hex}.draft"
    try:
        with open(draft, "wb") as file:
            file.write(content)
            if flush:
                file.flush()
                os.fsync(file.fileno())
        if target.exists():
            if not os.access(target, os.W_OK):
                raise PermissionError(errno.EACCES, "The file is read-only")
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:  # the user knows the file's name, and not the draft's
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def rendered(save: Callable[[BinaryIO], object]) -> bytes:
    """The bytes that a function such as `figure.savefig` would write to a file."""
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def write_file(path: FilePath, content: bytes, overwrite: bool) -> None:
    """Write `content`. Without `overwrite`, a file that holds anything else is refused."""
    path = Path(path)
    if path.exists() and not overwrite and path.read_bytes() != content:
        raise FileExistsError(f"{path} exists. Choose another name, or pass overwrite=True.")
    write_atomically(path, content)


def as_json(value: object, indent: int | None = 1) -> str:
    """Strict JSON, in which NaN is null, and infinities are the strings "inf" and "-inf"."""
    return json.dumps(plain(value), indent=indent, allow_nan=False)


def write_json(path: FilePath, value: object, overwrite: bool, indent: int | None = 1) -> None:
    """Write `as_json(value)`."""
    write_file(path, f"{as_json(value, indent)}\n".encode(), overwrite)


def plain(value: object) -> Any:
    """`value` in the types of strict JSON."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value
