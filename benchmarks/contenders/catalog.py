"""Queries through a catalog and on a Parquet copy. Each opens its source afresh."""

import shutil

import duckdb
import polars as pl

import tfr_arrow as tfr


def _on_polars(frame, query, key, value):
    if query == "group-by":
        return frame.group_by(key).agg(pl.col(value).mean().alias("mean")).collect()
    if query == "filtered count":
        return frame.filter(pl.col(value) > 50).select(pl.len()).collect()
    return frame.select(key, value).top_k(10, by=value).collect()


def _on_duckdb(connection, table, query, key, value):
    text = {
        "group-by": f'select "{key}", avg("{value}") from {table} group by 1',
        "filtered count": f'select count(*) from {table} where "{value}" > 50',
        "top 10": f'select "{key}", "{value}" from {table} order by 2 desc limit 10',
    }[query]
    return connection.execute(text).fetchall()


def query(engine, path, catalog, *what):
    """Without a catalog, `path` is the Parquet copy."""
    if engine == "Polars":
        return lambda: _on_polars(tfr.scan_tfrecord(path, catalog=catalog) if catalog else pl.scan_parquet(path), *what)
    connection = duckdb.connect()

    def run():
        if catalog:
            connection.register("records", tfr.dataset(path, catalog=catalog))
        return _on_duckdb(connection, "records" if catalog else f"'{path}'", *what)

    return run


def filtered(path, catalog, condition):
    return lambda: tfr.read_table(path, filter=condition, catalog=catalog)


def labels(path, catalog):
    return lambda: tfr.read_table(path, columns=["label"], catalog=catalog)


def make(path, dest):
    def run():
        shutil.rmtree(dest, ignore_errors=True)
        return tfr.write_catalog(path, dest)

    return run


def convert(path, dest, columns):
    return lambda: tfr.convert(path, dest, columns=columns, catalog=False)
