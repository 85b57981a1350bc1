"""Batches or records to hidden files."""
