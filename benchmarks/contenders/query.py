"""Queries through each engine, on our dataset and on a table in memory."""

from functools import partial

import tfr_arrow as tfr

TWO = ["C0", "label"]


def _pyarrow(data, key):
    table = data.to_table(columns=[key, "label"]) if hasattr(data, "to_table") else data
    return table.group_by(key).aggregate([("label", "sum")])


def _polars(data, key):
    import polars as pl

    frame = pl.scan_pyarrow_dataset(data) if hasattr(data, "to_table") else data
    frame = frame if isinstance(frame, pl.LazyFrame) else pl.from_arrow(frame, rechunk=False).lazy()
    return frame.group_by(key).agg(pl.col("label").sum()).collect()


def _engine(name, query=None, key="C0"):
    """A function that runs the query, by default a sum of labels for each `key`, on a dataset or a table."""
    query = query or f'select "{key}", sum(label) from data group by 1'
    if name == "DuckDB":
        import duckdb

        connection = duckdb.connect()
        return lambda data: connection.register("data", data).sql(query).fetchall()
    if name == "DataFusion":
        import datafusion

        context = datafusion.SessionContext()

        def run(data):
            context.deregister_table("data")
            if hasattr(data, "to_table"):
                context.register_dataset("data", data)
            else:
                context.register_record_batches("data", [data.to_batches()])
            return context.sql(query).collect()

        return run
    return partial(_pyarrow if name == "pyarrow" else _polars, key=key)


def group_by(path, engine):
    run, data = _engine(engine), (tfr.scan_tfrecord if engine == "scan_tfrecord" else tfr.dataset)(path)
    return lambda: run(data)


def open_and_group_by(path, engine, key="C0"):
    run = _engine(engine, key=key)
    return lambda: run((tfr.scan_tfrecord if engine == "scan_tfrecord" else tfr.dataset)(path))


def read_then_group_by(path, engine):
    run = _engine(engine)
    return lambda: run(tfr.read_table(path, columns=TWO))


def duckdb_labels(path):
    run, data = _engine("DuckDB", "select label, count(*) from data group by 1"), tfr.dataset(path)
    return lambda: run(data)


def to_table(path):
    return tfr.dataset(path).to_table


def one_percent(path):
    import pyarrow.compute as pc

    data, condition = tfr.dataset(path), pc.field("I0") > 89
    assert 0.008 < data.count_rows(condition) / data.count_rows() < 0.012
    return lambda: data.to_table(filter=condition)


def head(path):
    return lambda: tfr.dataset(path).head(5)
