"""Detection statistics and flux estimates at a list of positions."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike

from rocopt.compute.devices import in_parallel
from rocopt.detection.detecting import detect_many
from rocopt.imaging.field import Field
from rocopt.imaging.reduction import Reduction, log_glrt2
from rocopt.models.exoplanet.gram import Gram

CHUNK_BYTES = 2**25
#: The engine's likelihood evaluations per position, and its most positions per batch.
EVALUATIONS, LANES = 512, 16
Arrays = dict[str, np.ndarray]

# Reducing patches holds Python's global interpreter lock, so one thread does it at a time. The
# other threads run the engine meanwhile.
_reducing = threading.Lock()


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """Detection statistics and flux estimates, with one value per position.

    The values are NaN where a position is not `covered`, or its fit `failed`.

    Attributes:
        log_bf01: The log Bayes factor of no source to a source. It is negative for a detection.
        log_bf01_error: Its Monte Carlo standard error.
        plr: The posterior probability that the likelihood ratio is at most `zeta`.
        log_glrt2: The log GLRT of no source to a source, if the noise were white.
        snr: The signed S/N, for a source with the same flux in every channel.
        flux: The posterior mean flux, averaged over channels, in multiples of the PSF.
        flux_sd: Its posterior standard deviation.
        channel_flux: The posterior mean flux in each channel, on a last axis. That has length 1 if
            the channels are tied.
        channel_flux_sd: Their posterior standard deviations.
        covered: Whether the position was tested. Its track must lie mostly on usable pixels.
        failed: Whether the engine failed there.
    """

    log_bf01: np.ndarray
    log_bf01_error: np.ndarray
    plr: np.ndarray
    log_glrt2: np.ndarray
    snr: np.ndarray
    flux: np.ndarray
    flux_sd: np.ndarray
    channel_flux: np.ndarray
    channel_flux_sd: np.ndarray
    covered: np.ndarray
    failed: np.ndarray


@dataclass(frozen=True)
class Scorer:
    """How positions are scored. `zeta` is the PLR's threshold on the likelihood ratio.

    With `promising_only`, positions that cannot have BF < zeta are left out as if not covered.
    """

    zeta: float
    seed: int
    promising_only: bool = False

    def __call__(
        self, field: Field, x: np.ndarray, y: np.ndarray, added: ArrayLike = 0.0
    ) -> Arrays:
        """Score the positions (x, y), and return the fields of `Scores` by name.

        A source of flux `added` is injected at each position, and is seen by that position alone.
        """
        added = np.broadcast_to(added, x.shape)
        size = chunk_size(field)
        parts = [slice(start, start + size) for start in range(0, max(x.size, 1), size)]

        def work(part: slice) -> Arrays:
            return self.chunk(field, x[part], y[part], added[part])

        return joined(in_parallel(work, parts))

    def chunk(self, field: Field, x: np.ndarray, y: np.ndarray, added: np.ndarray) -> Arrays:
        """Like a call of the scorer, for positions few enough to hold in memory at once."""
        arrays = blank(field, x.shape)
        with _reducing:
            reductions = self._reductions(field, x, y, added, arrays)
        if reductions:
            for name, values in self.posterior(field, reductions).items():
                arrays[name][arrays["covered"]] = values
        return arrays

    def _reductions(
        self, field: Field, x: np.ndarray, y: np.ndarray, added: np.ndarray, arrays: Arrays
    ) -> list[Reduction]:
        """Reduce each covered position, and fill in its "covered" and "log_glrt2" in `arrays`."""
        reductions = []
        for index in range(x.size):
            if patch := field.cells.patch(x[index], y[index]):
                patch = patch.with_source(added[index]) if added[index] else patch
                reduction = field.products(patch, x[index], y[index]).reduce()
                if self.promising_only and reduction.least_log_lr01 >= np.log(self.zeta):
                    continue
                reductions.append(reduction)
                arrays["covered"][index] = True
                arrays["log_glrt2"][index] = log_glrt2(patch, field.spectra)
        return reductions

    def posterior(self, field: Field, reductions: list[Reduction]) -> Arrays:
        """Run the engine on reduced positions, and return the fields of `Scores` that it gives.

        Each flux is measured in the units of its own prior, so that one model serves all positions.
        """
        noise = np.array([reduction.noise for reduction in reductions])
        units = noise if field.flux_prior is None else np.ones_like(noise)
        weights = np.insert(units, 0, 1.0, axis=1)
        blocks = np.stack([reduction.blocks for reduction in reductions])
        blocks *= weights[:, :, None, None, None] * weights[:, None, :, None, None]
        grams = Gram(blocks, np.array([reduction.power for reduction in reductions]))
        found = detect_many(
            field.gram_model,
            grams,
            self.seed,
            draws=0,
            evaluations=EVALUATIONS,
            sampler="slice",  # never NUTS, whose gradients would cost more than further samples
            glrt=False,
            batch_size=min(LANES, chunk_size(field)),  # one width, so that it compiles once
        )
        mean, sd = found.mean * units, found.sd * units
        # The channels' errors are taken to be correlated as they are in the likelihood.
        covariance = np.linalg.inv([reduction.information for reduction in reductions])
        variance = np.einsum("ni,nij,nj->n", sd / noise, covariance, sd / noise)
        return {
            "log_bf01": found.log_bf01,
            "log_bf01_error": found.log_bf01_error,
            "plr": found.plr(self.zeta),
            "snr": np.array([reduction.snr for reduction in reductions]),
            "flux": mean.mean(axis=1),
            "flux_sd": np.sqrt(variance) / mean.shape[1],
            "channel_flux": mean,
            "channel_flux_sd": sd,
            "failed": found.failed,
        }


def chunk_size(field: Field) -> int:
    """How many positions' reduced matrices to hold in memory together: a power of 2."""
    bytes_per_position = 8 * ((1 + len(field.spectra)) * len(field.observation.angles)) ** 2
    return 2 ** int(np.clip(np.log2(CHUNK_BYTES / bytes_per_position), 0, 8))


def blank(field: Field, shape: tuple[int, ...]) -> Arrays:
    """The fields of `Scores` for positions that are not covered."""
    arrays = {item.name: np.full(shape, np.nan) for item in fields(Scores)}
    for name in ("channel_flux", "channel_flux_sd"):
        arrays[name] = np.full((*shape, len(field.spectra)), np.nan)
    return arrays | {"covered": np.zeros(shape, bool), "failed": np.zeros(shape, bool)}


def joined(parts: Iterable[Mapping[str, np.ndarray]]) -> Arrays:
    """Concatenate the chunks' arrays, name by name."""
    parts = list(parts)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
