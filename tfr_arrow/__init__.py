"""TFRecord and MindRecord as Apache Arrow, Polars and Parquet, without TensorFlow.

Each name's module is loaded on first use, so importing the package loads neither Numba nor Polars.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfr_arrow.errors import CorruptRecordError, DecodeError, SchemaError, TFRecordError, TruncatedFileError
from tfr_arrow.options import ReadOptions

if TYPE_CHECKING:
    from tfr_arrow.converting import convert as convert
    from tfr_arrow.engines.polars import read_tfrecord as read_tfrecord
    from tfr_arrow.engines.polars import scan_tfrecord as scan_tfrecord
    from tfr_arrow.reading import count as count
    from tfr_arrow.reading import infer_schema as infer_schema
    from tfr_arrow.reading import read_batches as read_batches
    from tfr_arrow.reading import read_table as read_table
    from tfr_arrow.storage.outputs import WriteResult as WriteResult

_MODULES = {
    "converting": ["convert"],
    "engines.polars": ["read_tfrecord", "scan_tfrecord"],
    "reading": ["count", "infer_schema", "read_batches", "read_table"],
    "storage.outputs": ["WriteResult"],
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names}

__all__ = ["CorruptRecordError", "DecodeError", "ReadOptions", "SchemaError", "TFRecordError", "TruncatedFileError"]
__all__ += sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
