"""Which detector should I use, with what threshold, and how well will it do?

The public names are listed in `__init__.pyi`, which editors read too. Each loads on first use, so
importing rocopt neither imports JAX nor changes its settings.
"""

from typing import Any

import lazy_loader

_load, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
_PACKAGES = {"imaging", "inference", "models", "plot", "report", "roc"}
__all__ = [name for name in _names if name not in _PACKAGES]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("rocopt")
    return _load(name)
