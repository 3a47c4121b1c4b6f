"""The models that a study file can name. A [model] table's keys are the function's arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import numpyro.distributions as dist
from numpy.typing import ArrayLike

from rocopt.base.arguments import whole_number
from rocopt.cli.study_file import known, known_keys
from rocopt.models import (
    BaseModel,
    Composite,
    Exoplanet,
    GaussianMean,
    Hypothesis,
    Model,
    Radar,
    chirp,
    spot_profiles,
    tone,
)
from rocopt.models.exoplanet.default import default_model
from rocopt.models.radar.settings import MAX_SAMPLES

#: A known value, or the range (low, high) of an unknown one.
ValueOrRange = float | tuple[float, float]


def exoplanet(
    profiles: ArrayLike | None = None,
    frames: int | None = None,
    channels: int | None = None,
    pixels: int | None = None,
    prior: dist.Distribution | None = None,
    dof: float | None = None,
    scale: ArrayLike = 1.0,
    kappa: float = 1.0,
) -> Exoplanet:
    """The imaging model. Whatever is left out is as in the default study."""
    shape = {"frames": frames, "channels": channels, "pixels": pixels}
    given = {key: size for key, size in shape.items() if size is not None}
    if profiles is not None and given:
        raise ValueError(f"profiles has its own shape, so leave out {' and '.join(given)}.")
    return default_model(spot_profiles(**given) if given else profiles, prior, dof, scale, kappa)


def radar(
    snr_db: float,
    waveform: str | ArrayLike = "tone",
    length: int | None = None,
    bandwidth: float | None = None,
    swerling: int = 0,
    rice_factor: float = 0.0,
    phase: float | str | None = "unknown",
    frequency: ValueOrRange = 0.0,
    delay: ValueOrRange = 0.0,
    samples: int | None = None,
    pulses: int = 1,
    noise_power: ValueOrRange = 1.0,
    covariance: ArrayLike | None = None,
) -> Radar:
    """The radar model, with its waveform by name or as samples."""
    shape = known(waveform, ("tone", "chirp"), "waveform") if isinstance(waveform, str) else None
    if shape != "chirp" and bandwidth is not None:
        raise ValueError('bandwidth goes with waveform = "chirp".')
    if shape is None and length is not None:
        raise ValueError("waveform has its own length, so leave out length.")
    if shape is not None:
        if length is None and samples is None and shape == "chirp":
            raise ValueError("length must be given, as the chirp's number of samples.")
        if length is None:
            length = 1 if samples is None else samples
        length = whole_number("length", length, 1, MAX_SAMPLES)
        sweep = {} if bandwidth is None else {"bandwidth": bandwidth}
        waveform = tone(length) if shape == "tone" else chirp(length, **sweep)
    if isinstance(phase, str):
        known(phase, ("unknown",), "phase")  # any other word is refused
        phase = None
    return Radar(
        waveform,
        snr_db,
        swerling=swerling,
        rice_factor=rice_factor,
        phase=phase,
        frequency=frequency,
        delay=delay,
        samples=samples,
        pulses=pulses,
        noise_power=noise_power,
        covariance=covariance,
    )


def composite(
    h0: Hypothesis | dict[str, Any], h1: Hypothesis | dict[str, Any], shared: Sequence[str] = ()
) -> Composite:
    """Two hypotheses, each a table of `Hypothesis`'s arguments or an object of the user's."""

    def hypothesis(name: str, given: Hypothesis | dict[str, Any]) -> Hypothesis:
        if not isinstance(given, dict):
            return given
        arguments = known_keys(given, ("log_likelihood", "prior", "simulate"))
        if "log_likelihood" not in arguments:
            raise ValueError(f"{name}: log_likelihood must be given.")
        return Hypothesis(**arguments)

    return Composite(hypothesis("h0", h0), hypothesis("h1", h1), shared)


MODELS: dict[str, Callable[..., BaseModel]] = {
    "Composite": composite,
    "Exoplanet": exoplanet,
    "GaussianMean": GaussianMean,
    "Model": Model,
    "NumPyro": Model.from_numpyro,
    "Radar": radar,
}
