"""A SPHERE-like dual-band sequence from physical optics. Needs `pip install hcipy`.

The VLT pupil feeds an ideal coronagraph, which removes all light of a flat wavefront. Each frame
averages short exposures through the turbulence that adaptive optics leaves, on top of static and
slowly drifting aberrations of the optics, and has photon and read noise.
"""

import hcipy
import numpy as np

DIAMETER = 8.0  # m
WAVELENGTHS = (1.593e-6, 1.667e-6)  # m: the H2 and H3 filters
PIXEL = np.radians(12.25e-3 / 3600)
SIZE, FRAMES, SCREENS = 111, 20, 6
ANGLES = np.linspace(-14, 14, FRAMES)  # degrees
STAR_PHOTONS, READ_NOISE = 2e10, 10.0  # per frame and channel
CONTROL_CYCLES = 20  # across the pupil
TURBULENCE, STATIC, DRIFT = 70e-9, 25e-9, 3e-9  # m rms
DRIFT_FRAMES = 6.0


class Instrument:
    def __init__(self):
        self.grid = hcipy.make_pupil_grid(128, DIAMETER)
        self.pupil = hcipy.evaluate_supersampled(hcipy.make_vlt_aperture(), self.grid, 2)
        detector = hcipy.make_uniform_grid([SIZE, SIZE], SIZE * PIXEL, has_center=True)
        self.lens = hcipy.FraunhoferPropagator(self.grid, detector)
        self.coronagraph = hcipy.PerfectCoronagraph(self.pupil)

    def image(self, path_error, *, masked):
        """(channels, y, x), as a share of the source's light."""
        images = []
        for wavelength in WAVELENGTHS:
            wave = hcipy.Wavefront(
                self.pupil * np.exp(2j * np.pi * path_error / wavelength), wavelength
            )
            wave.total_power = 1.0
            images.append(self.lens(self.coronagraph(wave) if masked else wave).power.shaped)
        return np.array(images)

    def screen(self, rng, spectrum, rms):
        """A random path error whose power is `spectrum` of the frequency in cycles per pupil."""
        cycles = np.fft.fftfreq(256, 1 / 128)
        amplitude = np.sqrt(spectrum(np.hypot(*np.meshgrid(cycles, cycles)).clip(1)))
        error = np.fft.ifft2(amplitude * np.fft.fft2(rng.normal(size=(256, 256)))).real
        return rms * error[:128, :128].ravel() / error.std()


def corrected_turbulence(cycles):
    return np.where(cycles > CONTROL_CYCLES, 1.0, 0.15) * cycles.clip(CONTROL_CYCLES) ** (-11 / 3)


def polishing(cycles):
    return cycles**-2.0


def simulate(x, y, contrast, seed=0):
    """(cube, angles, psf), with a planet that is (x, y) pixels from the star at angle 0.

    The cube is (channels, frames, y, x). The PSF is the star's, so fluxes are contrasts.
    """
    rng, instrument = np.random.default_rng(seed), Instrument()
    static, drift = (instrument.screen(rng, polishing, rms) for rms in (STATIC, DRIFT))
    # Minutes of turbulence average to a steady halo. The same screens in every frame, each with
    # both signs, give such a halo from few propagations.
    air = [instrument.screen(rng, corrected_turbulence, TURBULENCE) for _ in range(SCREENS)]
    memory = np.exp(-1 / DRIFT_FRAMES)
    frames, stars = [], []
    for angle in np.radians(ANGLES):
        drift = memory * drift + np.sqrt(1 - memory**2) * instrument.screen(rng, polishing, DRIFT)
        seeing = rng.lognormal(0, 0.1)
        errors = [static + drift + sign * seeing * screen for screen in air for sign in (1, -1)]
        offset = complex(x, y) * np.exp(-1j * angle) * PIXEL
        tilt = offset.real * instrument.grid.x + offset.imag * instrument.grid.y
        halo = np.mean([instrument.image(error, masked=True) for error in errors], axis=0)
        planet = instrument.image(errors[0] + tilt, masked=True)
        frames.append(halo + np.reshape(contrast, (-1, 1, 1)) * planet)
        stars.append(instrument.image(errors[1], masked=False))
    cube = rng.poisson(STAR_PHOTONS * np.stack(frames, axis=1)).astype(float)
    core = slice(SIZE // 2 - 20, SIZE // 2 + 21)
    psf = STAR_PHOTONS * np.mean(stars, axis=0)[:, core, core]
    return cube + rng.normal(0, READ_NOISE, cube.shape), ANGLES, psf
