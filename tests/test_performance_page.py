"""docs/performance.md is what the benchmarks' saved results give."""

import json

import pytest

from benchmarks import page
from benchmarks.catalogue import SECTIONS, SLOW, USUAL


def test_the_page_is_up_to_date():
    assert page.PAGE.read_text("utf-8") == page.text(), "Run `python -m benchmarks.page`."


def test_every_benchmark_has_a_module_a_method_and_one_place_on_the_page():
    names = sorted([*USUAL, *SLOW])
    assert sorted(name for section in SECTIONS.values() for name in section) == names
    assert {path.stem for path in page.METHODS.glob("*.md")} == {*names, "introduction"}
    assert {path.stem for path in page.RESULTS.glob("*.json")} <= set(names)
    assert all((page.METHODS.parent / f"{name}.py").exists() for name in names)


def test_only_benchmarks_with_results_are_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "RESULTS", tmp_path)
    results = {"date": "2000-01-02", "processor": "Abacus", "cores": 3, "versions": {"JAX": "9.9"}}
    results["tables"] = {"commands": [{"Job": "a"}, {"Job": "b", "Seconds": 0.1234}]}
    (tmp_path / "commands.json").write_text(json.dumps(results))
    text = page.text()
    assert "| Job | Seconds |\n| --- | --- |\n| a |  |\n| b | 0.12 |\n" in text
    assert all(fact in text for fact in ("2000-01-02", "3 cores", "Abacus", "JAX 9.9"))
    assert text.count("### ") == 1


def test_a_table_that_the_method_does_not_place_is_refused():
    with pytest.raises(ValueError, match="exactly the tables"):
        page.part("commands", {"tables": {"commands": [{"A": 1}], "stray": [{"A": 1}]}})


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (4096, "4,096"),
        (18_765_000.0, "19,000,000"),
        (9.97, "10"),
        (1.0, "1.0"),
        (-0.0035, "-0.0035"),
    ],
)
def test_numbers_keep_two_digits_and_counts_keep_all(value, shown):
    assert page.cell(value) == shown
