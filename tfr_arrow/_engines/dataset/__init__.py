"""A source as a `pyarrow.dataset.Dataset`.

Arrow's file formats cannot be written in Python. So the dataset has two faces: Python callers (pyarrow's own methods,
DuckDB, Polars, DataFusion) get our `scanner` and `fragments`, with pushdown, and Arrow's C++ gets the `native` view.
"""

from tfr_arrow._engines.dataset.datasets import RecordDataset, dataset
from tfr_arrow._engines.dataset.fragments import RecordFragment
from tfr_arrow._engines.dataset.scanner import RecordScanner

__all__ = ["RecordDataset", "RecordFragment", "RecordScanner", "dataset"]
