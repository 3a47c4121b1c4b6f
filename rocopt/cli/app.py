"""The commands' arguments, and how their errors are shown."""

import atexit
import gc
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import rocopt
from rocopt.base.spelling import SPELL_OUT
from rocopt.cli import compile_cache
from rocopt.cli.image import image

INTERRUPTED = 130
_PLAIN_ERRORS = ValueError, TypeError, OSError, ImportError
_ERROR_LENGTH = 1000

app = typer.Typer(add_completion=False, rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def options(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Print the version and stop.")] = False,
    no_cache: Annotated[
        bool, Option("--no-cache", envvar="ROCOPT_NO_CACHE", help="Keep no compiled code on disk.")
    ] = False,
) -> None:
    """Which detector should I use, with what threshold, and how well will it do?"""
    if version or context.invoked_subcommand is None:
        print(f"rocopt {rocopt.__version__}" if version else context.get_help())
        raise typer.Exit
    if no_cache:
        compile_cache.turn_off()
    else:
        compile_cache.turn_on()


@app.command()
def study(
    file: Annotated[
        Path | None, Argument(metavar="[STUDY.toml]", help="By default, the imaging study.")
    ] = None,
    datasets: Annotated[
        float | None, Option(metavar="N", help="How many to simulate under each hypothesis.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="S", help="Fixes everything random.")] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="By default ./results, or ./results-2 if that is taken."),
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run on.")
    ] = None,
) -> None:
    """Run an ROC study, or resume or extend one."""
    from rocopt.cli.study_file import read_study_file

    changes = {"datasets": datasets, "seed": seed, "out": out, "scheduler": scheduler}
    settings = read_study_file(file, **changes)

    from rocopt.cli.study import run

    run(settings)


@app.command()
def detect(
    file: Annotated[Path, Argument(metavar="STUDY.toml", help="It gives the model.")],
    data: Annotated[Path, Argument(metavar="DATA", help="One dataset: .npy, .npz, CSV or text.")],
    detector: Annotated[
        str | None,
        Option(metavar="FILE", help="A tuned detector's JSON, or one like 'PLR(zeta0=1, p0=0.9)'."),
    ] = None,
    seed: Annotated[int | None, Option(metavar="S", help="Fixes everything random.")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write detection.json and detection.png here.")
    ] = None,
) -> None:
    """Weigh H1 against H0 on one dataset."""
    from rocopt.cli.study_file import read_study_file

    settings = read_study_file(file, seed=seed)

    from rocopt.cli.detect import run

    run(settings, data, detector, out)


@app.command()
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A study or sweep, finished or not.")],
    pfa: Annotated[
        list[float] | None,
        Option(metavar="P", help="Another PFA; repeat for more. Files then need --out."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write the files here, not beside the study.")
    ] = None,
) -> None:
    """Print a saved study's tables and draw its plots, without its model."""
    from rocopt.cli.study import report_saved

    report_saved(folder, pfa, out)


@app.command()
def merge(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="Studies that differ only in seed and size.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the merged study.")],
) -> None:
    """Join saved studies into one, and print its tables and draw its plots."""
    from rocopt.cli.study import merge_saved

    merge_saved(folders, out)


app.command()(image)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if arguments is None:
        # The process is ours. Imports and tracing make many objects but little garbage, so
        # collecting it less often, and not at all on exit, saves time.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    for stream in sys.stdout, sys.stderr:
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors=SPELL_OUT)
    command = typer.main.get_command(app)
    words = sys.argv[1:] if arguments is None else arguments
    try:
        with warnings.catch_warnings(), command.make_context("rocopt", list(words)) as context:
            warnings.showwarning = _show_warning
            warnings.filterwarnings("always", compile_cache.UNREADABLE)
            command.invoke(context)
        return 0
    except typer.Exit as stop:
        return stop.exit_code
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr, flush=True)
        if arguments is None:  # Python would wait for the threads that are still compiling
            sys.stdout.flush()
            os._exit(INTERRUPTED)
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("ROCOPT_TRACEBACK"):
            raise
        print(f"Error: {_explain(error)}", file=sys.stderr)
        return getattr(error, "exit_code", 1)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if not compile_cache.heal(str(message)):
        print(f"Warning: {_one_line(str(message))}", file=sys.stderr)


def _explain(error: Exception) -> str:
    """The error on one line, with the place in the user's own file if it arose there."""
    if hasattr(error, "format_message"):
        return _one_line(error.format_message())
    text = str(error) if isinstance(error, _PLAIN_ERRORS) else f"{type(error).__name__}: {error}"
    places = [
        f"{Path(frame.f_code.co_filename).name}, line {line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == "rocopt_user_file"
    ]
    innermost = places[-1] if places else ""
    return innermost + _one_line(text)


def _one_line(text: str) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return text if len(text) <= _ERROR_LENGTH else f"{text[:_ERROR_LENGTH]}…"
