"""The SQL of `--where`, with DuckDB's meanings. What is not written here is refused."""
