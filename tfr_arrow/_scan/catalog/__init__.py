"""The catalog: what one pass learnt of some TFRecord files, kept for later reads.

docs/reference/catalog.md has its format.
"""
