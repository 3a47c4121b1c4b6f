import contextlib
import os

import jax.monitoring
import numpy as np
import numpyro.distributions as dist
import pytest

from rocopt.models import Exoplanet, spot_profiles

# Each process would otherwise take three quarters of a GPU, and the tests start many.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="session")
def imaging_model():
    """The model of the default study."""
    return Exoplanet(spot_profiles(), dist.LogNormal(np.log(300), 3.5))


@pytest.fixture
def compilations():
    """`with compilations() as names:` lists what XLA compiles inside the block."""

    @contextlib.contextmanager
    def watch():
        names = []

        def listen(event, duration, **details):
            if event.endswith("backend_compile_duration"):
                names.append(details.get("fun_name"))

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield names
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return watch
