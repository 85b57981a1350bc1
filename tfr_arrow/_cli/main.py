"""The command's entry point: its subcommands, and errors as one line."""

import gc
import os
import sys
import warnings

import typer

from tfr_arrow._cli import checking as care
from tfr_arrow._cli import convert, sql
from tfr_arrow._cli import inspecting as look
from tfr_arrow._cli.interrupts import insisting_on_ctrl_c
from tfr_arrow.errors import TFRecordError, printable

app = typer.Typer(
    help="Look inside TFRecord and MindRecord files, and convert them, without TensorFlow.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (*convert.COMMANDS, *look.COMMANDS, *sql.COMMANDS, *care.COMMANDS):
    app.command()(command)


def main() -> None:
    warnings.showwarning = lambda message, *details: print(f"warning: {printable(str(message))}", file=sys.stderr)
    # Loading Numba makes many objects and no garbage; collecting as it goes, and at exit, takes a fifth of a short run.
    gc.set_threshold(500_000)
    try:
        with insisting_on_ctrl_c():
            app(prog_name="tfr-arrow")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (TFRecordError, OSError, ValueError, NotImplementedError, ImportError) as error:
        sys.exit(f"error: {printable(str(error).strip())}")
    finally:
        gc.freeze()
