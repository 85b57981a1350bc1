"""Row filters: pyarrow expressions, Polars expressions and SQL conditions."""
