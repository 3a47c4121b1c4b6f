"""The API reference is the one that the docstrings give."""

import importlib
import inspect
import runpy
from pathlib import Path

import pytest

import rocopt

DOCS = Path(__file__).parent.parent / "docs"
PACKAGES = "", ".models", ".roc", ".imaging", ".plot", ".report", ".inference"
#: Results that no package exports.
RESULTS = "DetectorSurface", "EvidenceRates", "Rate", "Rates", "Requirement", "SweepCurve"


@pytest.fixture(scope="module")
def page():
    return (DOCS / "api.md").read_text("utf-8")


def test_the_page_is_current(page):
    built = runpy.run_path(str(DOCS / "build_api.py"))["page"]()
    assert page == built, "Run `python docs/build_api.py`."


@pytest.mark.parametrize("suffix", PACKAGES)
def test_every_public_name_has_an_entry(page, suffix):
    package = importlib.import_module(f"rocopt{suffix}")
    for name in package.__all__:
        if not inspect.ismodule(item := getattr(package, name)):
            assert f"### {'class ' if inspect.isclass(item) else ''}`{name}`\n" in page


@pytest.mark.parametrize("name", RESULTS)
def test_the_results_of_methods_have_an_entry(page, name):
    assert f"### class `{name}`\n" in page


def test_arguments_are_explained(page):
    entry = page.partition("### `run_study`\n")[2].partition("\n### ")[0]
    assert all(
        f"\n- `{name}`: " in entry for name in inspect.signature(rocopt.run_study).parameters
    )


def test_the_page_holds_nothing_of_the_machine_that_built_it(page):
    assert not any(text in page for text in ("site-packages", " at 0x", "<module", "<class"))
