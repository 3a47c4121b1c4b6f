"""Sending a function and all that it refers to, by value, to a process that lacks the user's files.

These bytes only travel to the user's own workers. They are never saved.
"""

import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from rocopt.compute.kernels import precise

_ON_EVERY_WORKER = {"rocopt", "jax", "jaxlib", "numpy", "numpyro", "optax", "scipy", "__main__"}


def pack(item: object) -> bytes:
    """`item`, with the code that it takes from any module that is not an installed package."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [m for name, m in sys.modules.copy().items() if _is_loose(name, m)]
    modules = [module for module in modules if module.__name__ not in registered]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(item)
    except Exception as error:
        raise TypeError(
            f"The model cannot be sent to the workers: {error}. Its functions may refer to arrays "
            "and other functions, but not to open files, locks or the Dask client."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def unpack(content: bytes) -> Any:
    """What `pack` was given. Outside 64-bit mode its JAX arrays would be rounded to float32."""
    with precise():
        return cloudpickle.loads(content)


def _is_loose(name: str, module: object) -> bool:
    if type(module) is not ModuleType or name.partition(".")[0] in _ON_EVERY_WORKER:
        return False
    if module.__name__ != name or name.partition(".")[0] in sys.stdlib_module_names:
        return False
    file = vars(module).get("__file__")
    if not isinstance(file, str) or not file.endswith(".py"):
        return False
    installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return not installed and not file.startswith(sysconfig.get_path("stdlib"))
