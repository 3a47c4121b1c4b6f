"""Maps as FITS and tables as CSV."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rocopt.base.files import rendered, write_atomically
from rocopt.imaging.candidates import Candidate
from rocopt.imaging.fits_files import astropy_fits
from rocopt.imaging.scores import Scores

MAPS = {
    "log_bf01": "ln BF, no source over source",
    "plr": "P(LR <= ZETA | data)",
    "log_glrt2": "ln GLRT for white noise",
    "snr": "signed S/N",
    "flux": "posterior mean, in units of the PSF",
    "flux_sd": "posterior sd, in units of the PSF",
}
COLUMNS = ("x", "y", "separation", "theta", "log_bf01", "plr", "flux", "flux_sd")
CANDIDATES = "candidates.csv"
FILES = (CANDIDATES, *(f"{name}.fits" for name in MAPS))


def refuse_to_replace(paths: Iterable[Path]) -> None:
    """Raise if any of these files exists."""
    for path in paths:
        if path.exists():
            raise ValueError(f"{path} exists. Move it, or choose another place.")


def write_maps(folder: Path, maps: Scores, cards: Mapping[str, tuple[float, str]]) -> None:
    """A FITS file for each of `MAPS`. `cards` has the value and comment of each header keyword."""
    for name, meaning in MAPS.items():
        hdu = astropy_fits().PrimaryHDU(getattr(maps, name))
        hdu.header["CONTENT"] = name, meaning
        hdu.header.update(cards)
        hdu.header["COMMENT"] = "Positions are at rotation angle 0. NaN: not searched, or failed."
        write_atomically(folder / f"{name}.fits", rendered(hdu.writeto))


def write_candidates(folder: Path, candidates: Iterable[Candidate], fluxes: int) -> None:
    """One row per candidate. If each has several `fluxes`, one per channel, all are listed."""
    channels = range(fluxes) if fluxes > 1 else range(0)
    header = list(COLUMNS)
    for channel in channels:
        header += [f"flux_{channel}", f"flux_sd_{channel}"]
    rows = []
    for candidate in candidates:
        row = [getattr(candidate, name) for name in COLUMNS]
        for channel in channels:
            row += [candidate.channel_flux[channel], candidate.channel_flux_sd[channel]]
        rows.append(row)
    write_table(folder / CANDIDATES, header, rows)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """A CSV file, with numbers to 7 significant digits."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    for row in rows:
        writer.writerow([cell if isinstance(cell, str) else f"{cell:.7g}" for cell in row])
    write_atomically(path, text.getvalue().encode())
