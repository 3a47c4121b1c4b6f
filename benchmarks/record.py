"""Run one benchmark in this process, and save its tables. `python -m benchmarks` starts it.

A benchmark is a module whose `measure()` yields pairs of a table's name and a row. A row maps each
column's heading to a number, to text, or to None for an empty cell.
"""

import datetime
import importlib
import json
import platform
import re
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks import page
from benchmarks.sizes import QUICK
from benchmarks.timing import CORES
from rocopt.compute.platform import current_device, on_cpu

#: Packages whose versions are recorded if the benchmark loaded them: (module, distribution).
PEERS = {
    "NumPyro": ("numpyro", "numpyro"),
    "BlackJAX": ("blackjax", "blackjax"),
    "dynesty": ("dynesty", "dynesty"),
    "nautilus": ("nautilus", "nautilus-sampler"),
    "scikit-learn": ("sklearn", "scikit-learn"),
    "vip_hci": ("vip_hci", "vip_hci"),
}


def processor():
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return named[1] if named else platform.processor() or platform.machine()


def versions():
    found = {"rocopt": importlib.import_module("rocopt").__version__}
    found |= {"Python": platform.python_version(), "JAX": version("jax")}
    for name, (module, distribution) in PEERS.items():
        if module in sys.modules:
            found[name] = version(distribution)
    return found


def plain(value):
    """A cell as JSON can hold it, without digits that mean nothing."""
    value = value if value is None or isinstance(value, str) else np.asarray(value).item()
    return float(f"{value:.4g}") if isinstance(value, float) else value


def record(name):
    began, tables = time.perf_counter(), {}
    for table, row in importlib.import_module(f"benchmarks.{name}").measure():
        row = {heading: plain(value) for heading, value in row.items()}
        tables.setdefault(table, []).append(row)
        print(f"[{time.perf_counter() - began:4.0f} s] {table}:", *row.values(), flush=True)
    results = {
        "date": datetime.date.today().isoformat(),
        "processor": processor(),
        "cores": CORES,
        **({} if on_cpu() else {"gpu": current_device().device_kind}),
        "versions": versions(),
        "tables": tables,
    }
    if not QUICK:
        page.RESULTS.mkdir(exist_ok=True)
        text = json.dumps(results, indent=1, ensure_ascii=False)
        (page.RESULTS / f"{name}.json").write_text(text + "\n", "utf-8")
    print(f"\n{page.part(name, results)}")


if __name__ == "__main__":
    record(sys.argv[1])
