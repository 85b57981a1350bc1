"""How kernels are compiled.

A `@kernel` is called from Python, and is compiled, or loaded from the cache, on its first call. `@inlined` and
`@helper` functions are called from kernels only. The annotations of each are its one signature.

Reference counting is off, since it made these loops seven times slower, so nothing here may allocate an array.
To compile sooner, Numba's passes for closures and for arithmetic on whole arrays are off too.
Keep integers signed: Numba turns a mix of int64 and uint64 into a float.
"""

import functools
import importlib
import os
import pkgutil
import sys
import threading
import typing
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Annotated, Any, ParamSpec, TypeVar

import numba
import numpy as np

from tfr_arrow._kernels import cache, numba_internals

P = ParamSpec("P")
R = TypeVar("R")

# Loads and short copies are a word or a vector wide, so every byte buffer has this much room after its content.
PAD = 64


def array_of(dtype: Any, *, ndim: int = 1, readonly: bool = False) -> Any:
    """Numba's type of a contiguous array, for use in `Annotated`."""
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C", readonly=readonly)


Bytes = Annotated[np.ndarray, array_of(np.uint8, readonly=True)]
Ints = Annotated[np.ndarray, array_of(np.int64, readonly=True)]
Int32s = Annotated[np.ndarray, array_of(np.int32, readonly=True)]
Table = Annotated[np.ndarray, array_of(np.int64, ndim=2, readonly=True)]
MutableBytes = Annotated[np.ndarray, array_of(np.uint8)]
MutableInts = Annotated[np.ndarray, array_of(np.int64)]
MutableInt32s = Annotated[np.ndarray, array_of(np.int32)]
MutableTable = Annotated[np.ndarray, array_of(np.int64, ndim=2)]

_SCALARS = {int: numba.int64, bool: numba.boolean, float: numba.float64}
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# A run that needs the first module's kernels nearly always needs the second's, so the two are compiled side by side.
_NEEDED_NEXT = {f"{__package__}.example.survey": f"{__package__}.example.fill"}
# These two modules have a part in every kernel.
cache.note_source(globals())
cache.note_source(vars(numba_internals))
_kernels: list[Any] = []
_compiling = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child that inherits the lock held would wait on it for ever.
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """A function for kernels to call, merged into each caller."""
    return _callee(function, forceinline=True)


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """A function for kernels to call, left out of line: for rare paths and whole loops."""
    return _callee(function, forceinline=False)


def _callee(function: Any, *, forceinline: bool) -> Any:
    cache.note_source(function.__globals__)
    options = _OPTIONS | {"pipeline_class": numba_internals.CalleeCompiler, "no_cpython_wrapper": True}
    dispatcher = numba.njit(forceinline=forceinline, **options)(function)
    numba_internals.fix_signature(dispatcher, lambda: _signature(function))
    return dispatcher


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A loop for Python to call. It releases the GIL."""
    cache.note_source(function.__globals__)
    compiled: Any = None
    _kernels.append(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal compiled
        if compiled is None:
            with _compiling:
                compiled = compiled or _load(function) or _compile_on_demand(function)
        return compiled(*args, **kwargs)

    return call


def compile_all() -> int:
    """Put every kernel in the cache, and return how many there are."""
    for module in pkgutil.walk_packages(sys.modules[__package__].__path__, f"{__package__}."):
        importlib.import_module(module.name)
    for function in _kernels:
        _put_in_cache(function)
    return len(_kernels)


def compile_module(name: str) -> None:
    """Put one module's kernels in the cache."""
    importlib.import_module(name)
    for function in _kernels:
        if function.__module__ == name:
            _put_in_cache(function)


def _put_in_cache(function: Any) -> None:
    with _compiling:
        if _load(function) is None:
            cache.folder_to_write()  # Fail before the wait, and not after it.
            _explain_the_wait()
            cache.save(_compile(function))


def _signature(function: Any) -> tuple[Any, ...]:
    hints = typing.get_type_hints(function, include_extras=True)
    return tuple(_SCALARS.get(hint) or hint.__metadata__[0] for name, hint in hints.items() if name != "return")


def _load(function: Any) -> Any:
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    return dispatcher if cache.load(dispatcher) else None


def _compile(function: Any) -> Any:
    options = _OPTIONS | {"nogil": True, "pipeline_class": numba_internals.KernelCompiler}
    with numba_internals.shortcuts():
        return numba.njit([_signature(function)], **options)(function)


def _compile_on_demand(function: Any) -> Any:
    from tfr_arrow._kernels.second_process import compiling_meanwhile  # Most runs compile nothing.

    _explain_the_wait()
    following = _NEEDED_NEXT.get(function.__module__)
    with compiling_meanwhile(following) if following else nullcontext():
        dispatcher = _compile(function)
    with suppress(OSError):  # Where nothing can be written, the next process compiles the kernel again.
        cache.save(dispatcher)
    return dispatcher


@functools.cache
def _explain_the_wait() -> None:
    """Say so once in a process, and only to a terminal, so that logs and pipes stay clean."""
    if not os.isatty(2):
        return
    try:
        cache.folder_to_write()
        outlook = "Later runs start at once."
    except OSError as error:
        outlook = f"Every run will, since {error}."
    print(f"tfr_arrow is compiling for this machine, which takes a few seconds. {outlook}", file=sys.stderr)
