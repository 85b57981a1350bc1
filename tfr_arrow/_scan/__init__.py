"""Settle a schema, and read batches of it."""
