"""Stores that are reached over a network: object storage, and any other pyarrow or fsspec file system."""
