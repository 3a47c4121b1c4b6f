"""The radar GLRT receiver against SciPy and an exhaustive search, and the time of a whole study."""

from functools import partial

import numpy as np
import scipy.fft
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

import rocopt
from benchmarks.sizes import sized
from benchmarks.timing import timed
from rocopt.models import Radar, chirp

SAMPLES, SNR_DB, TOLERANCE = 256, 15.0, 1e-3
CODE = np.exp(2j * np.pi * np.random.default_rng(0).random(192))
#: A waveform, its largest Doppler shift and its largest delay.
SCENES = {
    "chirp": (chirp(128), 0.05, 128),
    "code": (CODE, 0.05, 64),
    "whole": (chirp(64), 0.5, 192),
}
#: (oversampling, share) for SciPy, from the cheapest.
PEER_SETTINGS = (2, 1.0), (4, 1.0), (4, 0.98), (4, 0.96), (4, 0.9)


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


def maxima(search, xs):
    with threadpool_limits(1):  # BLAS's threads only slow such small problems down
        return np.array([search(x) for x in xs])


def shortfalls(search, xs, exhaustive):
    return int((exhaustive - maxima(search, xs) > TOLERANCE).sum())


def compare(scene, checked):
    xs, model = datasets(scene, sized(4096, 16)), model_of(scene)
    exhaustive = maxima(Search(scene, 8, 0.97), xs[:checked])
    gaps = exhaustive + rocopt.glrt(model, xs).log_glrt01[:checked]
    ours = timed(partial(rocopt.glrt, model, xs))
    for settings in PEER_SETTINGS:
        theirs = timed(partial(shortfalls, Search(scene, *settings), xs[:checked], exhaustive))
        if theirs.result <= max(1, (gaps > TOLERANCE).sum()):
            break
    waveform, doppler, longest = SCENES[scene]
    case = {"Scene": f"{scene}: {len(waveform)} samples, ±{doppler:g}, 0 to {longest}"}
    row = {"Datasets": checked, "rocopt is short in": (gaps > TOLERANCE).sum()}
    row["rocopt's largest shortfall"] = f"{gaps.max():.3f}"
    row |= {"SciPy's setting": str(settings), "SciPy is short in": theirs.result}
    yield "maxima", case | row
    each = theirs.wall / checked
    row = {"Scene": scene, "`glrt`, ms per dataset": 1e3 * ours.wall / len(xs)}
    row["SciPy on one core, ms per dataset"] = 1e3 * each
    yield "speed", row | {"rocopt's speed ÷ SciPy's, per core": each * len(xs) / ours.cpu}


def measure():
    for scene, checked in sized({"chirp": 600, "code": 600, "whole": 150}, {"chirp": 16}).items():
        yield from compare(scene, checked)
    count = sized(10_000, 100)
    _, wall, cpu = timed(partial(rocopt.run_study, model_of("chirp"), datasets=count))
    yield "study", {"Scene": "chirp", "Datasets": count, "Seconds": wall, "CPU seconds": cpu}
