"""The `mbr` command: arguments and messages. Heavy imports wait until a command runs."""

import os
import sys
import warnings
from typing import Any

import typer

from mbr.cli.fit import fit
from mbr.cli.generate import sample, translate
from mbr.cli.report import report
from mbr.cli.score import score
from mbr.cli.select import select

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (translate, sample, select, score, report, fit):
    app.command()(command)


@app.callback()
def overview() -> None:
    """Minimum Bayes Risk decoding: sample outputs, and keep the one that the others agree with most."""


def main() -> None:
    warnings.formatwarning = _one_line
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        sys.exit(app(prog_name="mbr", standalone_mode=False))
    except typer.Abort:
        sys.exit(130)
    except Exception as error:
        if hasattr(error, "format_message"):  # a usage error
            message = error.format_message()
            print(message if "Usage:" in message else f"mbr: {message}", file=sys.stderr)
            sys.exit(2)
        if os.environ.get("MBR_DEBUG") or not isinstance(error, ValueError | OSError | LookupError | ImportError):
            raise
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        sys.exit(f"mbr: {' '.join(str(cause).split())}")


def _one_line(message: Any, *details: Any, **more: Any) -> str:
    return f"mbr: {message}\n"
