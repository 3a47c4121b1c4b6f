"""The search of a whole field."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from rocopt.base.arguments import positive, seed_number
from rocopt.base.display import Table, Tabular
from rocopt.compute.blas import one_blas_thread
from rocopt.imaging.candidates import MAX_STRONG, Candidate, Source, find_candidates
from rocopt.imaging.field import Field
from rocopt.imaging.noise import StationaryNoise
from rocopt.imaging.observation import Observation, load, pair
from rocopt.imaging.reading import Input
from rocopt.imaging.scores import Arrays, Scorer, Scores, blank, chunk_size
from rocopt.imaging.writing import (
    CANDIDATES,
    FILES,
    refuse_to_replace,
    write_candidates,
    write_maps,
)
from rocopt.runs.collect import Progress, Task, collect
from rocopt.runs.matching import digest
from rocopt.runs.store import folder_path, read_manifest

#: The most candidates that a printed search lists.
SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class Search(Scores, Tabular):
    """The maps of a search for point sources, and the candidates in them.

    Each attribute of `Scores` is a map here, indexed [y, x] for rotation angle 0.

    Attributes:
        candidates: The sources with BF < zeta, strongest first.
        subtracted: The position and the fluxes of each strong source, which `residual` lacks.
        radii: The least and the greatest separation that were searched, in pixels.
        field: The observation and its priors.
        scorer: The settings with which positions were scored: `zeta` and `seed`.
    """

    candidates: tuple[Candidate, ...]
    subtracted: tuple[Source, ...]
    radii: tuple[float, float]
    field: Field
    scorer: Scorer

    @cached_property
    def residual(self) -> Field:
        """The field without its strong sources."""
        return self.field.without(self.subtracted)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write candidates.csv, and each map as FITS.

        Args:
            folder: Where to write them. It is made if it does not exist.
            overwrite: Whether to replace existing files. Otherwise they are refused.
        """
        folder, observation = Path(folder), self.field.observation
        if not overwrite:
            refuse_to_replace(folder / name for name in FILES)
        folder.mkdir(parents=True, exist_ok=True)
        cards = {
            "STAR_X": (observation.center[0], "0-based pixel"),
            "STAR_Y": (observation.center[1], "0-based pixel"),
            "FWHM": (observation.fwhm, "pixels"),
            "ZETA": (self.scorer.zeta, "threshold on LR of the PLR"),
            "SEED": (self.scorer.seed, ""),
        }
        write_maps(folder, self, cards)
        write_candidates(folder, self.candidates, len(self.field.spectra))

    def _table(self) -> Table:
        title = f"Candidates with BF < {self.scorer.zeta:g}: {len(self.candidates)}."
        if len(self.candidates) > SHOWN:
            title += f" The strongest {SHOWN}:"
        forms = {"x": ".2f", "y": ".2f", "separation": ".2f", "theta": ".1f"}
        forms |= {"log_bf01": ".1f", "plr": ".3f", "snr": ".1f", "flux": ".4g", "flux_sd": ".3g"}
        rows = [
            [format(getattr(candidate, name), form) for name, form in forms.items()]
            for candidate in self.candidates[:SHOWN]
        ]
        return Table(title, list(forms), rows, notes=self._notes())

    def _notes(self) -> list[str]:
        inner, outer = self.radii
        skipped = _annulus(self.field.observation, self.radii).sum() - self.covered.sum()
        notes = [
            *str(self.field.observation).splitlines(),
            f"Searched {self.covered.sum():,} positions, {inner:g} to {outer:g} px from the star."
            + (f" {skipped:,} more lie mostly on missing pixels." if skipped else "")
            + (f" The fit failed at {self.failed.sum():,}." if self.failed.any() else ""),
        ]
        if len(self.subtracted) == MAX_STRONG:
            notes.append(
                f"Only {MAX_STRONG} strong sources were subtracted; others may be listed with "
                "their side lobes. Check the centre and the angles, or search narrower radii."
            )
        return notes


@one_blas_thread()
def search(
    cube: Input,
    angles: Input,
    psf: Input,
    center: Sequence[float] | None = None,
    radii: Sequence[float] | None = None,
    flux_prior: dist.Distribution | None = None,
    *,
    reverse: bool = False,
    psf_center: Sequence[float] | None = None,
    fwhm: float | None = None,
    noise: StationaryNoise | None = None,
    tie_channels: bool | None = None,
    zeta: float = 0.1,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Search:
    """Test every pixel between two radii for a point source, in angular differential imaging.

    Args:
        cube: The frames, as (frames, y, x) or (channels, frames, y, x): an array or a file.
        angles: The rotation of each frame in degrees: an array or a file.
        psf: The image of a source of unit flux, as (y, x) or (channels, y, x): an array or a file.
        center: The star's (x, y); by default (width // 2, height // 2).
        radii: The least and greatest separation in pixels; by default from one FWHM to one FWHM
            short of the frame's nearest edge.
        flux_prior: A NumPyro distribution on positive fluxes. See `Field` for the default.
        reverse: Whether a source lies at theta + angle in each frame, not theta - angle.
        psf_center: The source's (x, y) in `psf`; by default the centroid of its core.
        fwhm: The resolution in pixels; by default measured on `psf`.
        noise: A fixed prior on the noise, in place of the fitted one.
        tie_channels: Whether one flux multiplies the PSFs of all channels. See `Field`.
        zeta: The PLR is P(LR ≤ zeta | data), and candidates have BF < zeta.
        seed: It fixes the importance samples.
        out: A folder for what `Search.save` writes, and for the positions as they are scored, so
            that a stopped search resumes. One that holds other results is refused.
        progress: A function to call with the number of positions scored, and their total.
    """
    scorer = Scorer(positive("zeta", zeta), seed_number(seed))
    folder = None if out is None else folder_path(out)
    if folder and read_manifest(folder) is None:
        refuse_to_replace(folder / name for name in FILES)
    observation = load(
        cube, angles, psf, center=center, reverse=reverse, psf_center=psf_center, fwhm=fwhm
    )
    radii = _checked_radii(radii, observation)
    field = Field(observation, flux_prior=flux_prior, noise=noise, tie_channels=tie_channels)
    maps = _maps(field, radii, scorer, folder, progress)
    candidates, strong = find_candidates(field, maps["log_bf01"], maps["snr"], scorer)
    found = Search(
        **maps,
        candidates=candidates,
        subtracted=tuple(strong),
        radii=radii,
        field=field,
        scorer=scorer,
    )
    if folder and not (folder / CANDIDATES).exists():  # the last file to be written
        found.save(folder, overwrite=True)
    return found


def _maps(
    field: Field,
    radii: tuple[float, float],
    scorer: Scorer,
    folder: Path | None,
    progress: Progress | None,
) -> Arrays:
    """Score every pixel between the radii, from the star outwards, and return maps by name."""
    y, x = np.nonzero(_annulus(field.observation, radii))
    outwards = np.argsort(field.observation.polar(x, y)[0], kind="stable")
    x, y = x[outwards], y[outwards]
    if not any(map(field.cells.patch, x.tolist(), y.tolist())):
        raise ValueError(f"radii {radii} hold no position whose track lies on usable pixels.")

    def work(padded: np.ndarray) -> Arrays:
        # The runner pads the last batch with repeats, which need not be scored.
        indices = np.unique(padded)
        return scorer.chunk(field, x[indices], y[indices], np.zeros(indices.size))

    scores = collect(
        {"positions": Task(work, x.size, chunk_size(field))},
        out=folder,
        manifest=_manifest(field, radii, scorer) if folder else None,
        progress=progress,
    )
    maps = blank(field, field.observation.usable.shape)
    for name, values in scores["positions"].items():
        maps[name][y, x] = values
    return maps


def _manifest(field: Field, radii: tuple[float, float], scorer: Scorer) -> dict[str, Any]:
    """Everything that the maps depend on, so that a folder resumes only the same search."""
    observation, prior = field.observation, field.flux_prior
    return {
        "kind": "search",
        "cube": digest(observation.cube),
        "angles": digest(observation.angles),
        "psf": digest(observation.psf.stamps),
        "psf_center": observation.psf.centers.round(6).tolist(),
        "center": observation.center,
        "fwhm": round(observation.fwhm, 6),
        "radii": radii,
        "flux_prior": prior and [type(prior).__name__, *map(digest, jax.tree.leaves(prior))],
        "noise": repr(field.noise.fixed),
        "fluxes": len(field.spectra),
        "zeta": scorer.zeta,
        "seed": scorer.seed,
    }


def _checked_radii(radii: Sequence[float] | None, observation: Observation) -> tuple[float, float]:
    if radii is None:
        (x, y), (height, width) = observation.center, observation.usable.shape
        edge = min(x, y, width - 1 - x, height - 1 - y)
        inner, outer = np.round([observation.fwhm, edge - observation.fwhm])
        if outer < inner:
            raise ValueError("The star is within 2 FWHM of the frame's edge: give radii.")
        return float(inner), float(outer)
    inner, outer = pair(radii, "radii")
    if not 0 <= inner < outer:
        raise ValueError(f"radii must be (min, max) in pixels, with 0 ≤ min < max; got {radii!r}.")
    return inner, outer


def _annulus(observation: Observation, radii: tuple[float, float]) -> np.ndarray:
    """A [y, x] mask of the pixels between two separations."""
    y, x = np.indices(observation.usable.shape)
    separation, _ = observation.polar(x, y)
    return (radii[0] <= separation) & (separation <= radii[1])
