"""The example of Smith and Ferrari (arXiv:1001.4970, section 4), on a simulation of our own.

    pip install hcipy
    python examples/sphere_detection.py [FIGURE.png]

Two neighbouring boxes of 17 x 25 pixels, one crossed by a planet, give two datasets of size
(K, L, M) = (20, 2, 425).
"""

import sys

import numpy as np
import numpyro.distributions as dist
from matplotlib.figure import Figure
from sphere_simulation import simulate

import rocopt
from rocopt import imaging

CONTRAST = np.array([1e-6, 0.5e-6])  # methane dims the second band
SEPARATION = 33  # pixels, or 0.4 arcseconds
PLACES = {"planet": (0, SEPARATION), "no planet": (-25, 27)}  # from the star
ZETA = 0.1


def box(observation, x, y):
    """The data and profiles in a box about a position, each (K, L, 17, 25)."""
    window = np.s_[..., y - 9 : y + 8, x - 12 : x + 13]
    return (a[window].swapaxes(0, 1) for a in (observation.cube, observation.profiles(x, y)))


def papers_model(data, profiles):
    """ν = 2M, a white Ψ of the data's variance, and a prior centred 1,000 times too high."""
    prior = dist.LogNormal(np.log(1000 * CONTRAST), 3.5)
    model = rocopt.models.Exoplanet(
        profiles.reshape(20, 2, 425), prior=prior, scale=data.var(axis=0).mean(), kappa=0.0
    )
    return model, data.reshape(20, 2, 425)


def describe(label, model, data, detection):
    log_glrt2 = -float(model.white_noise_glrt(data))
    estimates = zip(1e6 * detection.mean, 1e6 * detection.sd, strict=True)
    print(
        f"{label:26}{detection.log_bf01:10.1f}{detection.plr(ZETA):10.3f}{log_glrt2:11.0f}  "
        + "  ".join(f"{mean:.2f} ± {sd:.2f}" for mean, sd in estimates)
    )


def draw(data, profiles, detections, path):
    figure = Figure(figsize=(8.6, 6.0), layout="constrained")
    figure.get_layout_engine().set(hspace=0.06)
    top, bottom = figure.subplots(2, 2, height_ratios=(1, 1.15))
    for ax, images, name in zip(top, (data, profiles), ("Data", "Profile"), strict=True):
        ax.imshow(images[-1, 1].clip(0) ** 0.2, origin="lower", cmap="magma")
        ax.set(title=f"{name} to the power 0.2: frame 20, channel 2", xticks=[], yticks=[])
        ax.title.set_fontsize("medium")
    for ax, place, truth in zip(bottom, PLACES, (CONTRAST, 0 * CONTRAST), strict=True):
        for prior, colour in (("fitted", "#0072B2"), ("white", "#D55E00")):
            detection = detections[place, prior]
            label = f"{prior} Ψ: ln BF$_{{01}}$ = {detection.log_bf01:.1f}".replace("-", "−")
            ax.scatter(
                *1e6 * detection.params[::20].T, s=3, lw=0, color=colour, alpha=0.5, label=label
            )
        ax.plot(*1e6 * truth, "k+", markersize=12, clip_on=False)
        ax.set(xlim=(0, 1.8), ylim=(0, 1.4), title=f"Posterior draws, {place} (+ is the truth)")
        ax.set(xlabel="Contrast in channel 1 (×10$^{-6}$)", ylabel="Channel 2 (×10$^{-6}$)")
        ax.title.set_fontsize("medium")
        ax.legend(frameon=False, markerscale=4, loc="upper left")
    figure.savefig(path, dpi=100)


def check_priors():
    """How honest and how sensitive each Ψ is, by injection into a sequence with no planet."""
    sequence = simulate(0, 0, 0.0)
    for name, noise in {"white": imaging.StationaryNoise(), "fitted": None}.items():
        found = imaging.search(*sequence, radii=(SEPARATION, SEPARATION + 0.3), noise=noise)
        curve = imaging.contrast_curve(found, pfa=1e-3, separations=SEPARATION)
        print(f"{name} Ψ: {imaging.inject(found, CONTRAST[0], SEPARATION)}")
        print(f"    contrast {curve.contrast[0]:.2g} for {curve.label}")


def main():
    observation = imaging.load(*simulate(*PLACES["planet"], CONTRAST))
    field = imaging.Field(observation)
    pixels = {name: np.add(observation.center, at).astype(int) for name, at in PLACES.items()}
    print(f"{'':26}{'ln BF01':>10}{f'PLR({ZETA})':>10}{'ln GLRT2':>11}  contrasts in millionths")
    detections = {}
    for place, (x, y) in pixels.items():
        tests = {"white": papers_model(*box(observation, x, y)), "fitted": field.model(x, y)}
        for prior, (model, data) in tests.items():
            detections[place, prior] = rocopt.detect(model, data, draws=100_000)
            describe(f"{place}, {prior} Ψ", model, data, detections[place, prior])
    path = sys.argv[1] if len(sys.argv) > 1 else "sphere.png"
    draw(*box(observation, *pixels["planet"]), detections, path)
    check_priors()


if __name__ == "__main__":
    main()
