"""Maps as FITS and tables as CSV."""

import csv
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rocopt.imaging.reading import astropy_fits

if TYPE_CHECKING:
    from rocopt.imaging.maps import Search

MAPS = {
    "log_bf01": "ln BF, no source over source",
    "plr": "P(LR <= ZETA | data)",
    "log_glrt2": "ln GLRT for white noise",
    "snr": "signed S/N",
    "flux": "posterior mean, in units of the PSF",
    "flux_sd": "posterior sd, in units of the PSF",
}
COLUMNS = ("x", "y", "separation", "theta", "log_bf01", "plr", "flux", "flux_sd")
FILES = ("candidates.csv", *(f"{name}.fits" for name in MAPS))


def refuse_to_replace(paths: Iterable[Path]) -> None:
    """Raise if any of these files exists."""
    for path in paths:
        if path.exists():
            raise ValueError(f"{path} exists. Move it, or choose another place.")


def write_search(found: "Search", folder: str | os.PathLike[str], overwrite: bool) -> None:
    """Write `FILES`."""
    folder, fits, observation = Path(folder), astropy_fits(), found.field.observation
    if not overwrite:
        refuse_to_replace(folder / name for name in FILES)
    folder.mkdir(parents=True, exist_ok=True)
    for name, meaning in MAPS.items():
        hdu = fits.PrimaryHDU(getattr(found, name))
        hdu.header["CONTENT"] = name, meaning
        hdu.header["STAR_X"] = observation.center[0], "0-based pixel"
        hdu.header["STAR_Y"] = observation.center[1], "0-based pixel"
        hdu.header["FWHM"] = observation.fwhm, "pixels"
        hdu.header["ZETA"] = found.scorer.zeta, "threshold on LR of the PLR"
        hdu.header["SEED"] = found.scorer.seed
        hdu.header["COMMENT"] = "Positions are at rotation angle 0. NaN: not searched, or failed."
        hdu.writeto(folder / f"{name}.fits", overwrite=True)
    fluxes = len(found.field.spectra)
    channels = range(fluxes if fluxes > 1 else 0)
    header = [*COLUMNS, *(f"{name}_{c}" for c in channels for name in ("flux", "flux_sd"))]
    rows = [
        [getattr(candidate, name) for name in COLUMNS]
        + [v[c] for c in channels for v in (candidate.channel_flux, candidate.channel_flux_sd)]
        for candidate in found.candidates
    ]
    write_table(folder / "candidates.csv", header, rows)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Numbers to 7 digits."""
    with path.open("w", newline="", encoding="utf-8") as file:
        cells = ([v if isinstance(v, str) else f"{v:.7g}" for v in row] for row in rows)
        csv.writer(file, lineterminator="\n").writerows([header, *cells])
