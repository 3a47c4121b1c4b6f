"""Write docs/performance.md from the saved results: `python -m benchmarks.page`.

The words are in methods/, one file per benchmark, where `$name` stands for the table of that name.
"""

import json
import math
import textwrap
from pathlib import Path
from string import Template

from benchmarks.catalogue import SECTIONS, SLOW

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "performance.md"
METHODS, RESULTS = ROOT / "benchmarks" / "methods", ROOT / "benchmarks" / "results"


def cell(value):
    """Counts are given in full, and other numbers to two significant digits."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, int):
        return f"{value:,}"
    if abs(value) < 1e-4 or not math.isfinite(value):
        return f"{value:.2g}"
    rounded = float(f"{value:.2g}")
    decimals = max(0, 1 - math.floor(math.log10(abs(rounded))))
    return f"{rounded:,.{decimals}f}"


def table(rows):
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    body = [[cell(row.get(heading)) for heading in headings] for row in rows]
    lines = [headings, ["---"] * len(headings), *body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def method(name):
    return Template((METHODS / f"{name}.md").read_text("utf-8"))


def part(name, results):
    """One benchmark's method and tables, and where they came from."""
    tables = {key: table(rows) for key, rows in results["tables"].items()}
    if set(tables) != set(method(name).get_identifiers()):
        raise ValueError(f"methods/{name}.md must place exactly the tables {sorted(tables)}.")
    versions = ", ".join(f"{package} {number}" for package, number in results["versions"].items())
    machine = f"{results['cores']} cores of {results['processor']}"
    if "gpu" in results:
        machine = f"one {results['gpu']} and {machine}"
    source = (
        f"From `python -m benchmarks {name}` on {results['date']}, with {machine} ({versions})."
    )
    return f"{method(name).substitute(tables)}\n{textwrap.fill(source, 100)}\n"


def text():
    parts = [method("introduction").substitute(slow=", ".join(f"`{name}`" for name in SLOW))]
    for heading, names in SECTIONS.items():
        saved = [path for name in names if (path := RESULTS / f"{name}.json").exists()]
        parts += [f"## {heading}\n"] if saved else []
        parts += [part(path.stem, json.loads(path.read_text("utf-8"))) for path in saved]
    return "\n".join(parts)


def write():
    PAGE.write_text(text(), "utf-8")


if __name__ == "__main__":
    write()
