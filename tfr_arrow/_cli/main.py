"""The command's entry point: its subcommands, and errors as one line."""

import _thread
import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from tfr_arrow._cli.catalog import catalog
from tfr_arrow._cli.commands import convert, count, head, index, inspect, repair, schema, verify
from tfr_arrow._cli.compile import compile
from tfr_arrow._cli.files import extract, pack
from tfr_arrow._cli.get import get
from tfr_arrow._cli.rewrite import rewrite
from tfr_arrow._cli.sql import sql
from tfr_arrow.errors import TFRecordError, printable

REPEAT_SECONDS = 0.3


@contextmanager
def insisting_on_ctrl_c() -> Iterator[None]:
    """Repeat a Ctrl-C until the block is left, in case a library swallows it. Cleaning up is not interrupted."""
    pressed, left = threading.Event(), threading.Event()

    def repeat() -> None:
        while not left.wait(REPEAT_SECONDS):
            _thread.interrupt_main()

    def on_interrupt(*details: object) -> None:
        if left.is_set() or (pressed.is_set() and sys.exception()):
            return
        if not pressed.is_set():
            pressed.set()
            threading.Thread(target=repeat, daemon=True).start()
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield
    finally:
        left.set()


app = typer.Typer(
    help="Inspect and convert TFRecord, MindRecord, ArrayRecord, Parquet and Arrow IPC files, without TensorFlow.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    convert,
    rewrite,
    pack,
    extract,
    inspect,
    head,
    schema,
    count,
    get,
    sql,
    verify,
    repair,
    catalog,
    index,
    compile,
):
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
