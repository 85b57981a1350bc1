"""Queries in Polars and DuckDB. Each opens its source afresh."""

import duckdb
import polars as pl

import tfr_arrow as tfr


def _sum_in_polars(frame, key):
    return frame.group_by(key).agg(pl.col("label").sum()).collect()


def _sum_in_duckdb(relation, key):
    return relation.aggregate(f'"{key}", sum(label)').fetchall()


def group_by(engine, path, key, catalog="auto"):
    if engine == "Polars":
        return lambda: _sum_in_polars(tfr.scan_tfrecord(path, catalog=catalog), key)
    return lambda: _sum_in_duckdb(duckdb.from_arrow(tfr.dataset(path, catalog=catalog)), key)


def group_by_on_parquet(engine, path, key):
    if engine == "Polars":
        return lambda: _sum_in_polars(pl.scan_parquet(path), key)
    return lambda: _sum_in_duckdb(duckdb.read_parquet(path), key)


def everything(engine, path, options):
    if engine == "Polars":
        return lambda: tfr.scan_tfrecord(path, **options).collect()
    return lambda: duckdb.from_arrow(tfr.dataset(path, **options)).to_arrow_table()
