"""The commands with a damaged compile cache, and with Windows' encodings."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

import rocopt
from rocopt.cli import main
from tests.report import synthetic

#: Compiles a function inside a command.
COMPILING = """
import sys
from rocopt.cli import main, study_file
def compile_and_stop(*_, **__):
    import jax
    def first(x): return x + 1
    jax.jit(first)(1.0)
    sys.exit()
study_file.read_study_file = compile_and_stop
main(["study"])
"""


def test_torn_entries_in_the_compile_cache_heal(tmp_path):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "ROCOPT_"))}
    home = {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    path = os.pathsep.join([str(Path(rocopt.__file__).parents[1]), *sys.path])
    env = kept | home | {"PYTHONPATH": path}

    def run():
        words = [sys.executable, "-c", COMPILING]
        return subprocess.run(words, env=env, cwd=tmp_path, capture_output=True, check=True).stderr

    run()
    (torn,) = tmp_path.rglob("jit_first-*-cache")
    whole = torn.stat().st_size
    os.truncate(torn, whole // 2)
    (unfinished := torn.with_name("jit_killed-0-cache")).write_bytes(b"")
    assert b"compilation cache" not in run()
    assert torn.stat().st_size > 0.9 * whole
    assert not unfinished.exists()


@pytest.fixture
def redirect(monkeypatch):
    """Replaces a stream by one in an encoding, and gives a function that reads what was written."""

    def redirect(name, encoding):
        stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
        monkeypatch.setattr(sys, name, stream)
        return lambda: stream.buffer.getvalue().decode(encoding)

    return redirect


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_windows_encoding_prints_a_table_readably_and_aligned(redirect, encoding):
    table = rocopt.report.table(synthetic.study(200), 0.1)
    written = redirect("stdout", encoding)
    print(table)
    lines = written().splitlines()
    assert "GLRT2" in written()
    assert "zeta0=" in written()
    assert "\\u" not in written()
    start = lines[2].index("PD")
    assert all(line[start - 1 : start + 2] in (" 0.", " 1.") for line in lines[4:10])


def test_windows_encoding_gives_readable_output_and_errors(redirect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text("[model]\ndof = 2")
    out, err = redirect("stdout", "cp1252"), redirect("stderr", "cp1252")
    main(["report", str(Path(__file__).parents[1] / "studies/format_1"), "--pfa", "0.2"])
    main(["study", "study.toml"])
    assert "zeta" in out()
    assert "L·M - 1" in err()
    assert "\\u" not in out() + err()
