"""Google's reader and writer: in this process or, where that would crash, in a helper process.

Their zstd code keeps a background thread. A forked process, such as a DataLoader's worker, inherits that thread's locks
without the thread, and gets a segmentation fault when it uses them. So it starts a fresh Python to make the calls.
"""

import multiprocessing
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from tfr_arrow.errors import needing

# Calls a method once for each tuple of arguments, and gives the last result.
Call = Callable[[str, Sequence[tuple[Any, ...]]], Any]

HELPER = """
import pickle, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:], name, arguments = pickle.load(sys.stdin.buffer)
from array_record.python import array_record_module
target = None
while sys.stdin.buffer.peek(1):
    method, calls = pickle.load(sys.stdin.buffer)
    try:
        target = target or getattr(array_record_module, name)(*arguments)
        result = [getattr(target, method)(*each) for each in calls][-1]
    except Exception as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)
    sys.stdout.buffer.flush()
"""
# The one process in which the calls are safe. A worker may also have inherited the package from its parent's own use.
_SAFE_IN = None if multiprocessing.parent_process() and "array_record.python" in sys.modules else os.getpid()


def google_module() -> Any:
    with needing("tfr-arrow[array-record]", "ArrayRecord"):
        from array_record.python import array_record_module
    return array_record_module


@contextmanager
def google_object(name: str, file: str | IO[bytes], options: str) -> Iterator[Call]:
    """An instance of one of the module's classes, on a local path or a temporary file. The caller closes it."""
    descriptors = [] if isinstance(file, str) else [file.fileno()]
    arguments = os.fsencode(file if isinstance(file, str) else f"/dev/fd/{file.fileno()}"), options
    if os.getpid() == _SAFE_IN:
        target = getattr(google_module(), name)(*arguments)

        def call_here(method: str, calls: Sequence[tuple[Any, ...]]) -> Any:
            bound = getattr(target, method)
            return [bound(*each) for each in calls][-1]

        yield call_here
        return
    google_module()
    command, pipe = [sys.executable, "-I", "-c", HELPER], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, pass_fds=descriptors) as helper:

        def call_there(method: str, calls: Sequence[tuple[Any, ...]]) -> Any:
            assert helper.stdin and helper.stdout
            pickle.dump((method, calls), helper.stdin)
            helper.stdin.flush()
            if isinstance(result := pickle.load(helper.stdout), Exception):
                raise result
            return result

        try:
            assert helper.stdin
            pickle.dump((sys.path, name, arguments), helper.stdin)
            yield call_there
        finally:
            helper.kill()
