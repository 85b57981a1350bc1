"""Parquet files as Hugging Face's `load_dataset` expects them. They are read as any other Parquet."""
