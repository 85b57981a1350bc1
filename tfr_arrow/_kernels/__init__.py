"""Numba loops: arrays in, arrays out. No I/O, no pyarrow, no allocation."""
