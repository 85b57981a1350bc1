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
    from tfr_arrow import mindrecord as mindrecord
    from tfr_arrow import ray as ray
    from tfr_arrow import spark as spark
    from tfr_arrow import torch as torch
    from tfr_arrow._api.cataloguing import CatalogResult, write_catalog
    from tfr_arrow._api.checking import CheckReport, repair, verify, write_index
    from tfr_arrow._api.files import extract, pack
    from tfr_arrow._api.frames import read_pandas
    from tfr_arrow._api.hparams import read_hparams
    from tfr_arrow._api.inspecting import feature_spec, inspect
    from tfr_arrow._api.querying import dataset, scan_mindrecord, scan_tfrecord
    from tfr_arrow._api.reading import count, infer_schema, read_batches, read_table, read_tfrecord
    from tfr_arrow._api.rewriting import rewrite
    from tfr_arrow._api.rows import random_access
    from tfr_arrow._api.training import training_batches
    from tfr_arrow._api.writing import convert, write_array_record, write_mindrecord, write_tfrecord
    from tfr_arrow._engines.dataset.datasets import RecordDataset
    from tfr_arrow._engines.dataset.fragments import RecordFragment
    from tfr_arrow._engines.dataset.scanner import RecordScanner
    from tfr_arrow._engines.numpy.cells import Ragged
    from tfr_arrow._engines.numpy.runs import TrainingBatches
    from tfr_arrow._formats.tfrecord.iterator import RecordIterator
    from tfr_arrow._formats.tfrecord.open_file import RandomRecordReader
    from tfr_arrow._formats.tfrecord.writer import RecordWriter, ZlibOptions
    from tfr_arrow._inspect.report import Feature, Report
    from tfr_arrow._scan.rows.sequence import RandomAccess
    from tfr_arrow._storage.outputs import WriteResult

# Type checkers understand only a list that is written out.
__all__ = [
    "CatalogResult", "CheckReport", "CorruptRecordError", "DecodeError", "Feature", "Ragged", "RandomAccess",
    "RandomRecordReader", "ReadOptions", "RecordDataset", "RecordFragment", "RecordIterator", "RecordScanner",
    "RecordWriter", "Report", "SchemaError", "TFRecordError", "TrainingBatches", "TruncatedFileError", "WriteResult",
    "ZlibOptions", "convert", "count", "dataset", "extract", "feature_spec", "infer_schema", "inspect", "pack",
    "random_access", "read_batches", "read_hparams", "read_pandas", "read_table", "read_tfrecord", "repair", "rewrite",
    "scan_mindrecord", "scan_tfrecord", "training_batches", "verify", "write_array_record", "write_catalog",
    "write_index", "write_mindrecord", "write_tfrecord",
]  # fmt: skip

_MODULES = {
    "_api.cataloguing": ["CatalogResult", "write_catalog"],
    "_api.checking": ["CheckReport", "repair", "verify", "write_index"],
    "_api.files": ["extract", "pack"],
    "_api.frames": ["read_pandas"],
    "_api.hparams": ["read_hparams"],
    "_api.inspecting": ["feature_spec", "inspect"],
    "_api.querying": ["dataset", "scan_mindrecord", "scan_tfrecord"],
    "_api.reading": ["count", "infer_schema", "read_batches", "read_table", "read_tfrecord"],
    "_api.rows": ["random_access"],
    "_api.rewriting": ["rewrite"],
    "_api.training": ["training_batches"],
    "_api.writing": ["convert", "write_array_record", "write_mindrecord", "write_tfrecord"],
    "_engines.dataset.datasets": ["RecordDataset"],
    "_engines.dataset.fragments": ["RecordFragment"],
    "_engines.dataset.scanner": ["RecordScanner"],
    "_engines.numpy.cells": ["Ragged"],
    "_engines.numpy.runs": ["TrainingBatches"],
    "_formats.tfrecord.iterator": ["RecordIterator"],
    "_formats.tfrecord.open_file": ["RandomRecordReader"],
    "_formats.tfrecord.writer": ["RecordWriter", "ZlibOptions"],
    "_inspect.report": ["Feature", "Report"],
    "_scan.rows.sequence": ["RandomAccess"],
    "_storage.outputs": ["WriteResult"],
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names}


def _load(name: str) -> Any:
    if name in ("mindrecord", "ray", "spark", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # A type checker that saw this would accept any name.
    __getattr__ = _load
