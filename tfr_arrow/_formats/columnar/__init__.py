"""Parquet and Arrow IPC files, to read and to write."""
