"""Compile some kernels on another core. Numba compiles one function at a time in a process, whatever its threads do."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from tfr_arrow._kernels import cache
from tfr_arrow._threads.cores import usable_cores

# Numba imports SciPy if it can, which is slow and which no kernel needs.
_PROGRAM = """
import sys
sys.modules["scipy"] = None
_, module, *sys.path[:] = sys.argv
from tfr_arrow._kernels.jit import compile_module
compile_module(module)
"""
MOST_SECONDS_WAITED = 60


@contextmanager
def compiling_meanwhile(module: str) -> Iterator[None]:
    """While the block runs, another process puts a module's kernels in the cache. It has ended when the block has.

    If it cannot, nothing is lost: a kernel that is not in the cache is compiled when it is first called.
    """
    with ExitStack() as stack:
        process = None
        # In a frozen or embedded program, `sys.executable` is that program and not Python.
        if usable_cores() > 1 and os.path.basename(sys.executable or "").startswith("python"):
            with suppress(OSError):
                cache.folder_to_write()
                command = [sys.executable, "-B", "-c", _PROGRAM, module, *map(str, sys.path)]
                silent = subprocess.DEVNULL
                process = stack.enter_context(subprocess.Popen(command, stdin=silent, stdout=silent, stderr=silent))
                stack.callback(process.kill)
        yield
        if process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(MOST_SECONDS_WAITED)
