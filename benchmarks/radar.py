"""The radar GLRT receiver against SciPy and an exhaustive search, and the time of a whole study.

    python -m benchmarks.radar accuracy [SCENE] [DATASETS]
    python -m benchmarks.radar speed [SCENE]
    python -m benchmarks.radar study [SCENE]

Amplitude, phase, frequency and delay are all unknown, in 256 samples. Half the datasets are noise,
and half hold a Swerling 1 echo at 15 dB.
"""

import sys
import time

import numpy as np
import scipy.fft
from scipy.optimize import minimize

import rocopt
from rocopt.models import Radar, chirp

SAMPLES, SNR_DB, TOLERANCE = 256, 15.0, 1e-3
CODE = np.exp(2j * np.pi * np.random.default_rng(0).random(192))
#: A waveform, its largest Doppler shift and its largest delay.
SCENES = {
    "chirp": (chirp(128), 0.05, 128),
    "code": (CODE, 0.05, 64),
    "whole": (chirp(64), 0.5, 192),
}


class Search:
    """One dataset at a time: an FFT grid, then L-BFGS-B from each peak above `share` of the top."""

    def __init__(self, scene, oversampling, share):
        waveform, self.doppler, self.longest = SCENES[scene]
        self.spectrum = np.fft.fft(waveform / np.linalg.norm(waveform), SAMPLES)
        self.times, self.tones = np.arange(SAMPLES) / SAMPLES - 0.5, np.fft.fftfreq(SAMPLES)
        self.oversampling, self.share, self.size = oversampling, share, oversampling * SAMPLES
        reach = int(np.ceil(self.doppler * self.size))
        self.bins = np.arange(-reach, reach + 1)
        signed = np.rint(self.tones * SAMPLES).astype(int)
        self.picks = (self.bins[:, None] + oversampling * signed) % self.size
        self.places = signed % self.size
        self.replica = (self.spectrum.conj() * oversampling).astype(np.complex64)

    def echo(self, delay):
        lagged = self.spectrum * np.exp(-2j * np.pi * delay * self.tones)
        return scipy.fft.ifft(np.stack([lagged, -2j * np.pi * self.tones * lagged]))

    def loss(self, point, x):
        """Minus the filter's squared envelope, and its gradient. Frequency is in DFT bins."""
        mixed = x * np.exp(-2j * np.pi * point[0] * self.times)
        echo, slope = self.echo(point[1]).conj()
        output = echo @ mixed
        slopes = np.array([-2j * np.pi * (echo * self.times) @ mixed, slope @ mixed])
        return -(abs(output) ** 2), -2 * (output.conjugate() * slopes).real

    def __call__(self, x):
        table = np.zeros((len(self.bins), self.size), np.complex64)
        table[:, self.places] = scipy.fft.fft(x.astype(np.complex64), self.size)[self.picks]
        table[:, self.places] *= self.replica
        table = scipy.fft.ifft(table, overwrite_x=True)[:, : self.longest * self.oversampling + 1]
        power = table.real**2 + table.imag**2
        box = [(-self.doppler * SAMPLES, self.doppler * SAMPLES), (0, self.longest)]
        best = 0.0
        for i, j in np.argwhere(power >= self.share * power.max()):
            if power[i, j] == power[max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2].max():
                start = np.clip(np.array([self.bins[i], j]) / self.oversampling, *np.transpose(box))
                fit = minimize(self.loss, start, (x,), "L-BFGS-B", True, bounds=box, tol=1e-7)
                best = max(best, -fit.fun)
        return best


def model_of(scene):
    waveform, doppler, longest = SCENES[scene]
    return Radar(waveform, SNR_DB, swerling=1, frequency=(-doppler, doppler), delay=(0, longest))


def datasets(scene, count):
    rng, search = np.random.default_rng(1), Search(scene, 1, 1.0)
    xs = rng.normal(size=(count, SAMPLES + 1, 2)) @ [1, 1j] / np.sqrt(2)
    for x in xs[::2]:
        carrier = np.exp(2j * np.pi * search.doppler * rng.uniform(-1, 1) * np.arange(SAMPLES))
        echo = search.echo(rng.uniform(0, search.longest))[0]
        x[:-1] += 10 ** (SNR_DB / 20) * x[-1] * echo * carrier
    return xs[:, :-1]


# (oversampling, share) for SciPy, from the cheapest. `accuracy` stops at the first to reach 99.9%.
PEERS = [(2, 1.0), (4, 1.0), (4, 0.98), (4, 0.96), (4, 0.9)]
CHEAPEST = {"chirp": (4, 0.9), "code": (4, 0.9), "whole": (4, 0.98)}


def accuracy(scene, count=3000):
    xs = datasets(scene, int(count))
    exhaustive = np.array(list(map(Search(scene, 8, 0.97), xs)))
    gaps = exhaustive + rocopt.glrt(model_of(scene), xs).log_glrt01
    print(
        f"rocopt: {(gaps > TOLERANCE).sum()} of {len(xs)} short; worst by {gaps.max():.2g}",
        flush=True,
    )
    for settings in PEERS:
        search, start = Search(scene, *settings), time.process_time()
        misses = (exhaustive - np.array(list(map(search, xs))) > TOLERANCE).sum()
        each = 1e3 * (time.process_time() - start) / len(xs)
        print(f"SciPy {settings}: {misses} short; {each:.2f} ms a dataset", flush=True)
        if misses <= len(xs) / 1000:
            break


def speed(scene):
    xs, model = datasets(scene, 4096), model_of(scene)
    search = Search(scene, *CHEAPEST[scene])
    jobs = {
        "rocopt": lambda: len(rocopt.glrt(model, xs).status),
        "SciPy": lambda: len(list(map(search, xs[:500]))),
    }
    times = {}
    for name, job in jobs.items():
        job()
        wall, cpu = time.perf_counter(), time.process_time()
        count = job()
        times[name] = (
            1e3 * np.array([time.perf_counter() - wall, time.process_time() - cpu]) / count
        )
        print("{}: {:.3f} ms a dataset, and {:.3f} ms of CPU".format(name, *times[name]))
    # SciPy works on one core. Its CPU time can count idle BLAS threads too, so it is left out.
    print("Ratios: {:.1f} in time, {:.1f} a core".format(*times["SciPy"][0] / times["rocopt"]))


def study(scene):
    wall, cpu = time.perf_counter(), time.process_time()
    found = rocopt.run_study(model_of(scene), datasets=10_000)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{found}\n{wall:.1f} s, compiling included; {cpu:.1f} s of CPU")
    for rival in found.detectors[2:]:
        gap = rocopt.compare_risks(found, rival, rocopt.BayesRule())
        print(
            f"Risk of {rival.name} minus the Bayes rule's: {gap.difference:+.4f} ± {gap.error:.4f}"
        )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    {"accuracy": accuracy, "speed": speed, "study": study}[sys.argv[1]](*sys.argv[2:] or ["chirp"])
