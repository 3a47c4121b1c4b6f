"""The package's structure: its layers, its imports, its types and its public names."""

import ast
import inspect
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import rocopt
from rocopt.models import BaseModel

LAYERS = "base", "compute", "runs", "roc", "models", "inference", "detectors", "detection"
LAYERS += "checking", "studies", "optimal", "imaging", "report", "plot", "cli"
SOURCE = Path(rocopt.__file__).parent
TREES = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): (
        ast.parse(path.read_text("utf-8"))
    )
    for path in SOURCE.rglob("*.py")
}


def imported(module):
    """What it imports anywhere: at the top, in a function, for types alone, or in a string."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                if node.module == "rocopt" and submodule not in TREES:  # a name that loads lazily
                    yield getattr(getattr(rocopt, alias.name), "__module__", "rocopt")
                else:
                    yield submodule if submodule in TREES else node.module
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            named = re.fullmatch(r"(rocopt\.[\w.]+)(:\w+)?", node.value)
            if named and named[1] in TREES:
                yield named[1]


def layer_of(module):
    return module.split(".")[1] if module.startswith("rocopt.") else None


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_upwards(layer):
    modules = [module for module in TREES if layer_of(module) == layer]
    assert modules
    allowed = {"base", "roc"} if layer == "roc" else LAYERS[: LAYERS.index(layer) + 1]
    for module in modules:
        for name in imported(module):
            assert layer_of(name) in (None, *allowed), f"{module} imports {name}"
            if layer in ("base", "roc"):
                assert not name.startswith(("jax", "numpyro")), f"{module} imports {name}"


def test_every_module_has_a_layer():
    assert {layer_of(module) for module in TREES} == {None, "__main__", *LAYERS}


def test_there_is_no_circle_of_imports():
    graph = {module: set(imported(module)) & set(TREES) - {module} for module in TREES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(TREES)


def descendants(kind):
    children = (child for child in kind.__subclasses__() if child.__module__.startswith("rocopt."))
    return [found for child in children for found in (child, *descendants(child))]


@pytest.mark.parametrize(("base", "home"), [(rocopt.Detector, "detectors"), (BaseModel, "models")])
def test_no_other_package_tests_for_a_kind_of_detector_or_model(base, home):
    kinds = {kind.__name__ for kind in descendants(base)}
    assert len(kinds) > 5
    for module in (module for module in TREES if layer_of(module) != home):
        for node in ast.walk(TREES[module]):
            text = ast.unparse(node) if isinstance(node, ast.Call | ast.Compare) else ""
            if isinstance(node, ast.MatchClass):
                text = "isinstance(" + ast.unparse(node.cls)
            if text.startswith(("isinstance(", "issubclass(", "type(")):
                assert not kinds & set(re.findall(r"\w+", text)), f"{module}: {text}"


def test_few_parameters_are_a_bare_any():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    types = [ast.unparse(n.annotation) for n in nodes if isinstance(n, ast.arg) and n.annotation]
    assert sum(name in ("Any", "Any | None") for name in types) <= 0.05 * len(types)


@pytest.mark.parametrize("name", rocopt.__all__)
def test_public_names_load_and_have_a_docstring_of_their_own(name):
    found = getattr(rocopt, name)
    assert ast.get_docstring(
        TREES[found.__name__]
        if inspect.ismodule(found)
        else ast.parse(inspect.getsource(found)).body[0]
    )
