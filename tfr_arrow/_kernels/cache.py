"""Where compiled kernels are kept, and under what names.

A kernel's name is a digest of all that went into it, so one folder can serve many versions and machines at once.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import typing
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np

from tfr_arrow._kernels.numba_internals import load_compiled, save_compiled, target_cpu, user_cache_folder

# The source and the globals of each module that has compiled functions, by the module's name.
_modules: dict[str, tuple[bytes, dict[str, Any]]] = {}


def note_source(names: dict[str, Any]) -> None:
    """Call it with a module's globals while it is imported. Later, an upgrade may have replaced its file."""
    if names["__name__"] not in _modules:
        spec = names["__spec__"]
        _modules[spec.name] = spec.loader.get_data(spec.origin), names


def load(dispatcher: Any) -> bool:
    """Give a kernel's dispatcher its compiled code, if any folder has it."""
    for folder in _folders()[0]:
        # A crash or a full disk may have cut a file, and another user's may be closed to us.
        with contextlib.suppress(pickle.UnpicklingError, EOFError, OSError):
            if load_compiled(dispatcher, str(folder), _name(dispatcher.py_func)):
                return True
    return False


def save(dispatcher: Any) -> None:
    folder = folder_to_write()
    folder.mkdir(parents=True, exist_ok=True)
    save_compiled(dispatcher, str(folder), _name(dispatcher.py_func))


def folder_to_write() -> Path:
    if folder := _folders()[1]:
        return folder
    raise PermissionError("there is nowhere to keep compiled code; set NUMBA_CACHE_DIR to a folder that can be written")


@cache
def _folders() -> tuple[list[Path], Path | None]:
    """The folders to read, and the one to write. The first writable folder hides later ones, but no read-only one."""
    chosen = [Path(numba.config.CACHE_DIR, "tfr_arrow")] if numba.config.CACHE_DIR else []
    folders = [*chosen, Path(__file__).parent / "__pycache__", Path(user_cache_folder(), "tfr_arrow")]
    writable = [folder for folder in folders if _is_writable(folder)]
    return [folder for folder in folders if folder not in writable[1:]], next(iter(writable), None)


def _is_writable(folder: Path) -> bool:
    nearest = next((path for path in (folder, *folder.parents) if os.path.exists(path)), folder)
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK)


def _name(function: Any) -> str:
    settings = numba.__version__, sys.implementation.cache_tag, target_cpu(), bool(numba.config.BOUNDSCHECK)
    digest = hashlib.sha256(repr((settings, _digest(function.__module__))).encode())
    return f"{function.__name__}-{digest.hexdigest()[:16]}"


@cache
def _digest(module: str) -> bytes:
    """Covers the module's source, the constants that it holds, and the modules of the functions that it imported."""
    source, names = _modules[module]
    digest = hashlib.sha256(source)
    for name, value in names.items():
        origin = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        if origin in _modules and origin != module:
            digest.update(_digest(origin))
        elif isinstance(value, np.ndarray):
            digest.update(value.tobytes())
        elif isinstance(value, int | float | bytes | tuple | np.generic | np.dtype) or typing.get_origin(value):
            digest.update(f"{name}={value!r}".encode())
    return digest.digest()
