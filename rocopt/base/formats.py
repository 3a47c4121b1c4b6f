"""Binary formats that users have their data in, and how to convert each for rocopt."""

from pathlib import Path
from typing import NamedTuple


class Format(NamedTuple):
    """What a kind of file is called, and how to get its numbers into a file that rocopt reads."""

    description: str
    conversion: str


def _through_numpy(expression: str) -> str:
    return f"Convert it in Python: numpy.save('data.npy', {expression})."


_FORMATS = {
    ".npy .npz": Format("a NumPy file", "Save it again with numpy.save."),
    ".mat": Format(
        "a MATLAB file",
        _through_numpy("scipy.io.loadmat(file, squeeze_me=True)['name']")
        + " For that, MATLAB must save it with -v7, not -v7.3.",
    ),
    ".fits .fit .fts .fz": Format("a FITS file", _through_numpy("astropy.io.fits.getdata(file)")),
    ".h5 .hdf5 .hdf": Format("an HDF5 file", _through_numpy("h5py.File(file)['name']")),
    ".nc": Format("a netCDF file", _through_numpy("xarray.load_dataset(file)['name']")),
    ".parquet": Format("a Parquet file", _through_numpy("pandas.read_parquet(file)")),
    ".feather .arrow": Format("an Arrow file", _through_numpy("pandas.read_feather(file)")),
    ".wav": Format("a sound file", _through_numpy("scipy.io.wavfile.read(file)[1]")),
    ".png .tif .tiff .jpg .jpeg": Format(
        "a picture", _through_numpy("matplotlib.image.imread(file)")
    ),
    ".pkl .pickle .pt": Format(
        "a Python pickle", "Load it in Python, and save its array with numpy.save."
    ),
    ".xlsx .xlsm .xls .ods .numbers": Format("a spreadsheet", "Save its sheet as CSV in UTF-8."),
    ".rds .rda .rdata": Format("an R data file", "Save its numbers from R with write.csv."),
    ".sav .dta .sas7bdat": Format("a statistics package's file", "Export its numbers as CSV."),
    ".zip .gz .bz2 .xz .7z .tar": Format("an archive", "Unpack it first."),
}
_BY_SUFFIX = {suffix: kind for suffixes, kind in _FORMATS.items() for suffix in suffixes.split()}


def binary_format(path: Path) -> Format | None:
    """The binary format that the file's suffix stands for, if any."""
    return _BY_SUFFIX.get(path.suffix.lower())


def conversion(path: Path) -> str:
    """How to turn a binary file of numbers into one that rocopt reads."""
    known = binary_format(path)
    return known.conversion if known else "Save its numbers as a .npy file, with numpy.save."
