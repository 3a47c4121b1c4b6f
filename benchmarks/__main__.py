"""Every speed benchmark in turn, each in a process of its own. Run it on an idle machine.

    python -m benchmarks

A search of real images is included if ROCOPT_BETA_PICTORIS names their folder.
"""

import os
import subprocess
import sys

RUNS = [
    ["features"],
    ["commands"],
    ["sampling"],
    ["shapes"],
    ["user_models"],
    ["roc_speed"],
    ["radar", "speed"],
    ["radar", "study"],
    ["imaging_speed"],
    ["long_runs", "workers"],
]
if folder := os.environ.get("ROCOPT_BETA_PICTORIS"):
    RUNS += [["imaging_field", folder, "time"], ["imaging_field", folder, "scaling"]]

for module, *arguments in RUNS:
    print(f"\n== {module} {' '.join(arguments)}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *arguments], check=True)
