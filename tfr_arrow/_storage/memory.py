"""Scratch and output buffers. Arrow's pool hands back warm pages, where malloc would fault in fresh ones."""

from typing import Any

import numpy as np
import pyarrow as pa


def allocate(count: int, dtype: Any = np.uint8) -> np.ndarray:
    """An uninitialised array."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)


def enlarged(buffer: np.ndarray, used: int, size: int) -> np.ndarray:
    """A buffer of at least `size` bytes that starts with the `used` bytes of this one."""
    if size <= len(buffer):
        return buffer
    larger = allocate(size)
    larger[:used] = buffer[:used]
    return larger
