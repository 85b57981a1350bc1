"""A source as a `pyarrow.dataset.Dataset`.

Arrow's file formats cannot be written in Python. So the dataset is read in two ways. Python callers (pyarrow's own
methods, DuckDB, Polars, DataFusion) get our `scanner` and `fragments`, which decode only what a query needs. Arrow's
C++ code gets the `native` view, which decodes everything.
"""

# Fragments are large because each costs a search for its two ends.
FRAGMENT_BYTES = 128 << 20
