"""`rocopt image`: from a FITS cube to maps, candidates and a contrast curve."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from rocopt.imaging import ContrastCurve, Search

Pair = tuple[float, float] | None
_EXTRA_FILES = ("maps.png", "contrast.csv", "contrast.png")
_DPI = 160


def image(
    cube: Annotated[
        str, Argument(help="FITS or NumPy file of (frames, y, x) or (channels, frames, y, x).")
    ],
    angles: Annotated[
        str, Option(metavar="FILE", help="Rotation of each frame, by default in degrees.")
    ],
    psf: Annotated[str, Option(metavar="FILE", help="Image of a source of unit flux.")],
    center: Annotated[
        Pair, Option(metavar="X Y", help="The star's 0-based pixel; by default size // 2.")
    ] = None,
    radii: Annotated[
        Pair, Option(metavar="MIN MAX", help="Separations in pixels; by default all that fit.")
    ] = None,
    out: Annotated[
        Path, Option(metavar="DIR", help="Folder for the results. A stopped search resumes there.")
    ] = Path("image-results"),
    reverse: Annotated[
        bool, Option("--reverse", help="Sources lie at theta + angle, not theta - angle.")
    ] = False,
    psf_center: Annotated[
        Pair, Option(metavar="X Y", help="The source's pixel in the PSF; by default measured.")
    ] = None,
    fwhm: Annotated[float | None, Option(help="In pixels; by default measured on the PSF.")] = None,
    pfa: Annotated[float, Option(help="False-alarm probability of the contrast curve.")] = 2.87e-7,
    per: Annotated[str, Option(help="Whether that is per 'position' or per 'field'.")] = "position",
    completeness: Annotated[float, Option(help="Share of sources found on the curve.")] = 0.5,
    star_flux: Annotated[
        float | None, Option(help="The star's flux as a multiple of the PSF, for contrasts.")
    ] = None,
    seed: Annotated[int, Option(help="Fixes everything random.")] = 0,
) -> None:
    """Search a sequence of rotating frames for planets."""
    from rocopt import imaging
    from rocopt.cli.progress import showing
    from rocopt.imaging.contrast import checked_settings
    from rocopt.imaging.injection import NoPositions
    from rocopt.imaging.writing import refuse_to_replace
    from rocopt.runs.store import folder_path, read_manifest

    checked_settings(pfa, completeness, per, star_flux)
    out = folder_path(out, "--out")
    if read_manifest(out) is None:
        refuse_to_replace(out / name for name in _EXTRA_FILES)
    with showing("positions", out) as report:
        found = imaging.search(
            cube,
            angles,
            psf,
            center,
            radii,
            reverse=reverse,
            psf_center=psf_center,
            fwhm=fwhm,
            seed=seed,
            out=out,
            progress=report,
        )
    print(f"{found!r}\n")
    try:
        curve = imaging.contrast_curve(found, pfa, completeness, per=per, star_flux=star_flux)
    except NoPositions as error:
        curve = None
        print(f"There is no contrast curve. {error}\n")
    else:
        print(f"{curve!r}\n")
    for name, write in _writers(found, curve).items():
        if (out / name).exists():
            print(f"Kept {out / name} from an earlier run; remove it to have it written again.")
        else:
            write(out / name)
    print(f"The results are in {out}.")


def _writers(found: "Search", curve: "ContrastCurve | None") -> dict[str, Callable[[Path], None]]:
    """For each file that the search itself does not write, a function that writes it."""
    from matplotlib.figure import Figure

    from rocopt.cli.figures import save_png
    from rocopt.plot import imaging as plot

    def maps(path: Path) -> None:
        save_png(plot.detection_maps(found, Figure()), path, _DPI)

    if curve is None:
        return {"maps.png": maps}

    def contrast(path: Path) -> None:
        figure = Figure(figsize=(6.0, 4.2), layout="constrained")
        plot.contrast_curve(curve, figure.subplots())
        save_png(figure, path, _DPI)

    return dict(zip(_EXTRA_FILES, (maps, curve.save, contrast), strict=True))
