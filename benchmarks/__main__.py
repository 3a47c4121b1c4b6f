"""Run benchmarks, save their results, and rewrite docs/performance.md. Use an idle machine."""

import argparse
import os
import subprocess
import sys

from benchmarks import page
from benchmarks.catalogue import ON_GPU, ON_REAL_DATA, SLOW, USUAL
from benchmarks.sizes import QUICK_VARIABLE


def succeeds(name, quick):
    """Run one benchmark in a process of its own, with nothing compiled beforehand."""
    environment = os.environ | {QUICK_VARIABLE: "1" if quick else ""}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    if name in ON_GPU:
        command = [sys.executable, "-m", f"benchmarks.{name}"]
    else:
        command = [sys.executable, "-m", "benchmarks.record", name]
        environment["JAX_PLATFORMS"] = "cpu"
    return subprocess.run(command, env=environment, cwd=page.ROOT).returncode == 0


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    names = f"by default {', '.join(USUAL)}; only when named, {', '.join(SLOW)}"
    parser.add_argument("names", nargs="*", default=USUAL, help=names)
    parser.add_argument("--quick", action="store_true", help="use tiny sizes, and save nothing")
    chosen = parser.parse_args()
    if unknown := set(chosen.names) - {*USUAL, *SLOW}:
        parser.error(f"unknown benchmarks {sorted(unknown)}; choose from {[*USUAL, *SLOW]}")

    failed = []
    for name in chosen.names:
        print(f"\n== {name}", flush=True)
        if name in ON_REAL_DATA and not os.environ.get(ON_REAL_DATA[name]):
            print(f"Skipped: {ON_REAL_DATA[name]} names no folder of data.", flush=True)
        elif not succeeds(name, chosen.quick):
            failed.append(name)
    if not chosen.quick:
        page.write()
    if failed:
        sys.exit(f"These failed, and any earlier results of theirs remain: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
