"""Each package imports only from those above it, and every public name exists."""

import ast
from pathlib import Path

import pytest

import rocopt

LAYERS = "base", "compute", "runs", "roc", "models", "inference", "detectors", "detection"
LAYERS += "checking", "studies", "optimal", "imaging", "report", "plot", "cli"
SOURCE = Path(rocopt.__file__).parent


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_upwards(layer):
    paths = [*SOURCE.glob(f"{layer}.py"), *SOURCE.glob(f"{layer}/**/*.py")]
    assert paths
    for path in paths:
        for top, *rest in imported(path):
            if top == "rocopt" and rest and rest[0] in LAYERS:
                assert LAYERS.index(rest[0]) <= LAYERS.index(layer), f"{path} imports {rest[0]}"
            if layer in ("base", "roc"):
                assert top not in ("jax", "numpyro"), f"{path} imports {top}"
                assert top != "rocopt" or rest[0] in ("base", "roc"), f"{path} imports {rest[0]}"


def test_every_module_has_a_layer():
    assert {path.stem for path in SOURCE.glob("[a-z]*") if path.name != "py.typed"} == set(LAYERS)


@pytest.mark.parametrize("name", dir(rocopt))
def test_public_names_load_and_are_documented(name):
    assert getattr(rocopt, name).__doc__
