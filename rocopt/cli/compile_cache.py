"""The folder in which the commands keep compiled code between runs."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

MAX_BYTES = 500_000_000
#: JAX's warning about an entry that it cannot read. It names the function, but not the file.
UNREADABLE = r"Error reading persistent compilation cache entry for '([\w.-]+)'"
_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_LOCK_SECONDS = 10


def turn_off() -> None:
    """Keep no compiled code on disk."""
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"


def turn_on() -> None:
    """Point JAX at the user's cache folder, unless they have chosen another."""
    if "jax" in sys.modules:  # it reads these settings only once, as it is imported
        return
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    with suppress(OSError):
        folder = user_cache_path("rocopt", appauthor=False, ensure_exists=True)
        if os.access(folder, os.W_OK) and _FOLDER not in os.environ:
            os.environ[_FOLDER] = str(folder)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MAX_BYTES))
            _remove_unfinished(folder)


def heal(warning: str) -> bool:
    """If `warning` is of an unreadable entry, remove that entry, and say whether that worked.

    JAX goes on to compile the function. It never overwrites an entry, so unless the torn one is
    removed, it would compile and warn in every later run too.
    """
    match = re.match(UNREADABLE, warning)
    if match is None or _FOLDER not in os.environ:
        return False
    folder = Path(os.environ[_FOLDER])
    return _remove(folder, list(folder.glob(f"{match[1]}-*-cache")))


def _remove_unfinished(folder: Path) -> None:
    """Remove the entries of a process that was killed before it wrote their time of last use.

    While one of those is there, JAX 0.10 fails to add any other entry.
    """
    names = set(os.listdir(folder))
    keys = (name.removesuffix("-cache") for name in names if name.endswith("-cache"))
    _remove(folder, [folder / f"{key}-cache" for key in keys if f"{key}-atime" not in names])


def _remove(folder: Path, entries: list[Path]) -> bool:
    """Whether there were `entries`, and they are gone. The lock is the one that JAX takes."""
    if not entries:
        return False
    import filelock

    try:
        with filelock.FileLock(folder / ".lockfile", timeout=_LOCK_SECONDS):
            for entry in entries:
                last_use = folder / f"{entry.name.removesuffix('-cache')}-atime"
                entry.unlink(missing_ok=True)
                last_use.unlink(missing_ok=True)
    except OSError:
        return False
    return True
