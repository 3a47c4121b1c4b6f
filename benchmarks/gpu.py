"""A GPU's results against the CPU's, and its speed against BlackJAX's: `python -m benchmarks.gpu`.

It saves its results and rewrites docs/performance.md. Without a GPU it does nothing.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

import rocopt
from benchmarks import page
from benchmarks.peers import DRAWS, HMC, SLICE, Setting, Workload, search
from benchmarks.record import record
from benchmarks.sampling import by_determinant, workload_of
from benchmarks.sizes import QUICK, sized
from benchmarks.timing import CORES, timed
from benchmarks.workloads import DEFAULT, imaging
from rocopt.compute.platform import current_device, on_cpu

Rows = Iterator[tuple[str, dict[str, Any]]]

#: Datasets per hypothesis in the small study and in the large one.
SMALL, LARGE = sized((4000, 2**18), (256, 512))
#: The largest study is the longest of these that should end within `LONGEST` seconds.
LARGEST, LONGEST = sized((1_000_000, 500_000), (1024,)), 40
#: The datasets that every sampler runs, and how many of a peer's chains are judged.
CHAINS, JUDGED = sized((2**18, 2**12), (64, 32))
VALUES = {HMC: (2, 3, 4, 6), SLICE: (5.0, 10.0, 20.0)}
PFA = 0.1


class Disagreement(AssertionError):
    """The GPU's results are further from the CPU's than Monte Carlo error explains."""


def study_row(device: str, study: rocopt.Study, cold: float | None, warm: float) -> dict[str, Any]:
    row = {"Device": device, "Datasets": study.datasets[0]}
    row |= {"Batch": study.settings["batch_size"], "Cold, s": cold, "Warm, s": warm}
    row["µs per dataset"] = 1e6 * warm / sum(study.datasets)
    return row | {"Failed": sum(study.diagnostics.failed)}


def twice(device: str, datasets: int) -> tuple[rocopt.Study, dict[str, Any]]:
    """The default study and its row. A second run must repeat the first, bit for bit."""
    cold, warm = (timed(partial(rocopt.default_study, datasets)) for _ in range(2))
    for detector in cold.result.detectors:
        np.testing.assert_array_equal(cold.result.scores(detector), warm.result.scores(detector))
    return warm.result, study_row(device, warm.result, cold.wall, warm.wall)


def pds(gpu: rocopt.Study, cpu: rocopt.Study) -> Rows:
    """The same study on both devices. A difference is divided by its standard error."""
    for detector in cpu.detectors:
        ours, theirs = (study.operating_point(detector, PFA) for study in (gpu, cpu))
        error = np.ptp(theirs.pd_interval) / (2 * 1.96)
        gap = (ours.pd - theirs.pd) / error
        row = {"Detector": detector.name, "GPU's PD": f"{ours.pd:.4f}"}
        yield "pds", row | {"CPU's PD": f"{theirs.pd:.4f}", "Difference, in errors": gap}
        if not abs(gap) < 1:
            raise Disagreement(f"The PD of {detector.name} is off by {gap:.2g} standard errors.")


def scores(gpu: rocopt.Study, cpu: rocopt.Study) -> Rows:
    """Each dataset's scores on both devices, in units of the Monte Carlo error on the CPU."""

    def on_both(detector: rocopt.Detector) -> np.ndarray:
        return np.stack([np.concatenate(study.scores(detector)) for study in (gpu, cpu)])

    size, bf_error = (np.concatenate([cpu.h0[k], cpu.h1[k]]) for k in ("ess", "evidence_error"))
    plr = -np.expm1(-on_both(rocopt.PLR(zeta0=1.0)))
    quantities = {
        "log BF": (-on_both(rocopt.BayesFactor()), bf_error),
        "PLR(1)": (plr, np.sqrt((plr[1] * (1 - plr[1]) + 1 / size) / size)),
    }
    for name, ((ours, theirs), error) in quantities.items():
        gap = (ours - theirs) / error  # NaN, and so a disagreement, if a dataset failed
        mean, rms = gap.mean(), np.sqrt(np.mean(gap**2))
        row = {"Quantity": name, "Datasets": len(gap), "Mean": mean, "Rms": rms}
        yield "scores", row | {"Largest": np.abs(gap).max()}
        # Two runs with independent noise would have an rms of √2.
        if not (rms < 2 and abs(mean) < 5 * np.sqrt(2 / len(gap))):
            raise Disagreement(f"{name} is off by {mean:.2g} errors on average, and {rms:.2g} rms.")


def studies() -> Rows:
    gpu, row = twice("GPU", SMALL)
    yield "studies", row
    row = twice("GPU", LARGE)[1]
    yield "studies", row
    for datasets in LARGEST:
        if row["Warm, s"] * datasets / LARGE < LONGEST:
            study, warm, _ = timed(partial(rocopt.default_study, datasets))
            yield "studies", study_row("GPU", study, None, warm)
            break
    with jax.default_device("cpu"):
        cpu, row = twice(f"{CORES} cores", SMALL)
    yield "studies", row
    yield from scores(gpu, cpu)
    yield from pds(gpu, cpu)


def judged_in_part(workload: Workload) -> Workload:
    """The same workload, with its effective draws scaled up from those of its first chains."""

    def effective(data: Any, positions: jax.Array, densities: jax.Array) -> float:
        part = workload.effective(data, positions[:JUDGED], densities[:JUDGED])
        return part * len(positions) / JUDGED

    return workload._replace(effective=effective)


def samplers() -> Rows:
    model, xs = imaging(DEFAULT, CHAINS)

    def speed() -> float:
        chains, wall, _ = timed(partial(rocopt.sample, model, xs, DRAWS, keep_params=False))
        return chains.ess[~chains.failed].sum(dtype=float) / wall

    ours = max(speed() for _ in range(3))
    yield "samplers", {"Sampler": "rocopt", "Best setting": "its defaults", "Speed": ours}
    workload = judged_in_part(workload_of(model, xs, by_determinant))
    for peer, values in VALUES.items():
        changes = [{"forward": True}] if peer.has_gradient else []
        best = search(workload, peer, values, Setting(lanes=CHAINS), changes)[0]
        row = {"Sampler": peer.name, "Best setting": str(best), "Speed": best.speeds[0]}
        yield "samplers", row | {"rocopt's speed ÷ peer's": ours / best.speeds[0]}


def measure() -> Rows:
    with jax.default_device(current_device()):  # one GPU, however many there are
        yield from studies()
        yield from samplers()


def main() -> None:
    if on_cpu():
        print("Skipped: JAX finds no GPU.")
        return
    jax.config.update("jax_enable_compilation_cache", False)
    record("gpu")
    if not QUICK:
        page.write()


if __name__ == "__main__":
    main()
