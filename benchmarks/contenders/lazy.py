"""Queries whose cost should be that of an eager function."""

import duckdb
import polars as pl

import tfr_arrow as tfr


def count_through(engine, path):
    if engine == "Polars":
        return tfr.scan_tfrecord(path).select(pl.len()).collect
    data = tfr.dataset(path)
    return lambda: duckdb.from_arrow(data).aggregate("count(*)").fetchall()


def filtered_group_by(reader, path):
    """It uses three of the click columns. `read_table` reads them all."""

    def run():
        frame = tfr.scan_tfrecord(path) if reader == "scan_tfrecord" else _three(tfr.read_table(path))
        return frame.filter(pl.col("I0") > 5).group_by("C0").agg(pl.col("label").sum()).collect()

    return run


def _three(table):
    return pl.from_arrow(table.select(["I0", "C0", "label"]), rechunk=False).lazy()
