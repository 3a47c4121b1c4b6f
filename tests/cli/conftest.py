import warnings
from dataclasses import replace
from types import SimpleNamespace

import pytest

from rocopt.cli import analyses, main


@pytest.fixture
def no_figures(monkeypatch):
    for name, entry in analyses.ANALYSES.items():
        monkeypatch.setitem(analyses.ANALYSES, name, replace(entry, figure=None))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty folder. `study` is saved as study.toml."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("ROCOPT_TRACEBACK", raising=False)

    def run(*words, study=None):
        if study is not None:
            (tmp_path / "study.toml").write_text(study, encoding="utf-8")
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # as in a shell
            status = main([str(word) for word in words])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run
