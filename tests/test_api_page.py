"""The API reference is the one that the docstrings give."""

import runpy
from pathlib import Path

import rocopt

DOCS = Path(__file__).parent.parent / "docs"


def test_the_page_is_current_and_has_every_public_name():
    page = (DOCS / "api.md").read_text("utf-8")
    built = runpy.run_path(str(DOCS / "build_api.py"))["page"]()
    assert page == built, "Run `python docs/build_api.py`."
    assert all(f"**`{name}" in page for name in rocopt.__all__)
