import os
from pathlib import Path

import pytest

from rocopt import imaging
from tests.imaging.scenes import PLANETS, scene


@pytest.fixture(scope="session")
def found():
    """A search of a scene with a bright planet, and a faint one in its wings."""
    return imaging.search(*scene(PLANETS), radii=(4, 12))


@pytest.fixture(scope="session")
def naco():
    """The paths of a beta Pictoris cube, its angles and its PSF, given the cube's name."""
    folder = os.environ.get("ROCOPT_BETA_PICTORIS")
    if not folder:
        pytest.skip("ROCOPT_BETA_PICTORIS does not name the folder of the NACO data")
    return lambda cube: [Path(folder, f"naco_betapic_{name}.fits") for name in (cube, "pa", "psf")]
