"""A source as a `pyarrow.dataset.Dataset`.

Arrow's file formats cannot be written in Python. So the dataset has two faces: Python callers (pyarrow's own methods,
DuckDB, Polars, DataFusion) get our `scanner` and `fragments`, with pushdown, and Arrow's C++ gets the `native` view.
"""

# Fragments are large because each costs a search for its two ends.
FRAGMENT_BYTES = 128 << 20
