"""Rows by their numbers: finding where they lie, reading them, and `random_access`."""
