"""Whole processes, start-up included."""

import subprocess
import sys


def _process(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def convert(path, scratch):
    return _process("-m", "tfr_arrow", "convert", path, f"{scratch}/out.arrow")


def tensorflow_parse(path):
    return _process("-c", f"from benchmarks.contenders.tensorflow_read import parse; parse({path!r})()")
