"""Thin edges from the plans to other libraries."""
