"""TFRecord and MindRecord as Apache Arrow, Polars and Parquet, without TensorFlow.

Each name's module is loaded on first use, so importing the package loads neither Numba nor Polars.
"""

import contextlib
import importlib
from typing import TYPE_CHECKING, Any

from tfr_arrow._core.options import ReadOptions
from tfr_arrow.errors import CorruptRecordError, DecodeError, SchemaError, TFRecordError, TruncatedFileError

# pyarrow, pandas and Polars load this when first used, which Python refuses once the main thread has ended.
with contextlib.suppress(RuntimeError):
    importlib.import_module("concurrent.futures.thread")

if TYPE_CHECKING:
    from tfr_arrow._api.checking import repair as repair
    from tfr_arrow._api.checking import verify as verify
    from tfr_arrow._api.checking import write_index as write_index
    from tfr_arrow._api.inspecting import inspect as inspect
    from tfr_arrow._api.reading import count as count
    from tfr_arrow._api.reading import infer_schema as infer_schema
    from tfr_arrow._api.reading import read_batches as read_batches
    from tfr_arrow._api.reading import read_table as read_table
    from tfr_arrow._api.reading import read_tfrecord as read_tfrecord
    from tfr_arrow._api.training import training_batches as training_batches
    from tfr_arrow._api.writing import convert as convert
    from tfr_arrow._api.writing import write_mindrecord as write_mindrecord
    from tfr_arrow._api.writing import write_tfrecord as write_tfrecord
    from tfr_arrow._engines.dataset import dataset as dataset
    from tfr_arrow._engines.polars import scan_mindrecord as scan_mindrecord
    from tfr_arrow._engines.polars import scan_tfrecord as scan_tfrecord
    from tfr_arrow._engines.tensorflow_spec import feature_spec as feature_spec
    from tfr_arrow._formats.tfrecord.iterator import RecordIterator as RecordIterator
    from tfr_arrow._formats.tfrecord.open_file import RandomRecordReader as RandomRecordReader
    from tfr_arrow._formats.tfrecord.writer import RecordWriter as RecordWriter
    from tfr_arrow._formats.tfrecord.writer import ZlibOptions as ZlibOptions
    from tfr_arrow._storage.outputs import WriteResult as WriteResult

_MODULES = {
    "_api.checking": ["repair", "verify", "write_index"],
    "_api.inspecting": ["inspect"],
    "_api.reading": ["count", "infer_schema", "read_batches", "read_table", "read_tfrecord"],
    "_api.training": ["training_batches"],
    "_api.writing": ["convert", "write_mindrecord", "write_tfrecord"],
    "_engines.dataset": ["dataset"],
    "_engines.polars": ["scan_mindrecord", "scan_tfrecord"],
    "_engines.tensorflow_spec": ["feature_spec"],
    "_formats.tfrecord.iterator": ["RecordIterator"],
    "_formats.tfrecord.random_reader": ["RandomRecordReader"],
    "_formats.tfrecord.writer": ["RecordWriter", "ZlibOptions"],
    "_storage.outputs": ["WriteResult"],
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names}

__all__ = ["CorruptRecordError", "DecodeError", "ReadOptions", "SchemaError", "TFRecordError", "TruncatedFileError"]
__all__ += sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name in ("mindrecord", "ray"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
