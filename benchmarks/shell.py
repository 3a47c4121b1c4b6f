"""Running a command of rocopt's in a new process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import rocopt


def command(arguments, folder):
    """The seconds that a command takes in `folder`, which holds its cache, and its peak MB."""
    settings = os.environ | {"XDG_CACHE_HOME": str(folder)}
    settings["PYTHONPATH"] = str(Path(rocopt.__file__).parent.parent)
    settings.pop("JAX_COMPILATION_CACHE_DIR", None)
    line, peak = [sys.executable, "-m", "rocopt", *map(str, arguments)], 0
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        child = psutil.Popen(line, cwd=folder, env=settings, stdout=subprocess.DEVNULL, stderr=log)
        while child.poll() is None:
            peak = max(peak, child.memory_info().rss)
            time.sleep(0.02)
        took = time.perf_counter() - began
        if child.returncode:
            log.seek(0)
            raise RuntimeError(f"{line} failed: {log.read()}")
    return took, peak / 1e6
