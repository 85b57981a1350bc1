"""MindSpore's MindRecord format, as a container and a decoder for the scan plan, and as files to write.

`categories` and `page` read through that plan, so they live above this package and are loaded on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfr_arrow.mindrecord_paging import categories, page

__all__ = ["categories", "page"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("tfr_arrow.mindrecord_paging"), name)
