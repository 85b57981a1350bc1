"""Lazy Polars queries give what they give on Parquet."""

import pickle

import polars as pl
import pyarrow as pa
import pytest
from polars import col
from polars.testing import assert_frame_equal

import tfr_arrow as tfr
from tests.querying import ROWS, values_decoded, watch_decoding, write_twins
from tests.support import example, run_python, write_records

QUERIES = {
    "all": lambda lf: lf,
    "length": lambda lf: lf.select(pl.len()),
    "filtered length": lambda lf: lf.filter(day=2, label=1).select(pl.len()),
    "no columns": lambda lf: lf.select(),
    "a literal": lambda lf: lf.with_columns(one=1).select("one"),
    "reordered": lambda lf: lf.select("zip", "site", "a.b"),
    "nan": lambda lf: lf.filter(col("price") > 1).select("id"),
    "negated null": lambda lf: lf.filter(~(col("site") == "beta")),
    "mixed and": lambda lf: lf.filter((col("day") == 1) & (col("a.b") > 0) & (col("zip") != "00123")),
    "mixed or": lambda lf: lf.filter((col("day") == 3) | (col("id") < 4)),
    "negated and": lambda lf: lf.filter(~((col("day") == 1) & (col("label") == 1))),
    "xor": lambda lf: lf.filter((col("day") == 1) ^ (col("label") == 1)),
    "null folder": lambda lf: lf.filter(col("zip").is_null()),
    "nothing": lambda lf: lf.filter(col("day") > 9),
    "false": lambda lf: lf.filter(pl.lit(False)),
    "lists": lambda lf: lf.filter(col("tags").list.contains("y"), col("site").is_in(["", "élan"])),
    "selector": lambda lf: lf.filter(pl.any_horizontal(pl.selectors.string().is_null())).select("id"),
    "python": lambda lf: lf.filter(col("id").map_elements(lambda n: str(n).count("1") == 2, pl.Boolean)),
    "head": lambda lf: lf.head(310),
    "head then filter": lambda lf: lf.head(310).filter(label=1).select("id"),
    "filter then head": lambda lf: lf.filter(label=1).head(310),
    "slice": lambda lf: lf.slice(290, 20),
    "tail": lambda lf: lf.tail(3),
    "numbered": lambda lf: lf.with_row_index().filter(day=2),
    "mean": lambda lf: lf.filter(col("id") > col("id").mean()),
    "shift": lambda lf: lf.filter(col("day") != col("day").shift()),
    "window": lambda lf: lf.filter(col("id") == col("id").max().over("label")),
    "first distinct": lambda lf: lf.filter(col("site").is_first_distinct()),
    "in a column": lambda lf: lf.filter(col("id").is_in(col("day").implode())),
    "top": lambda lf: lf.sort("id", descending=True).head(5),
    "top, filtered": lambda lf: lf.filter(label=0).sort("day", "id").head(5),
    "group": lambda lf: lf.group_by("site").agg(col("id").sum()).sort("site"),
    "self join": lambda lf: lf.filter(label=1).join(lf.filter(day=2).select("id", "blob"), on="id").sort("id"),
    "semi join": lambda lf: lf.join(pl.LazyFrame({"id": [7, 800]}), on="id", how="semi").sort("id"),
}


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    folder, parquet = write_twins(tmp_path_factory.mktemp("twins"))
    pl.from_arrow(parquet.to_table()).write_parquet(folder.parent / "whole.parquet")
    return folder, pl.scan_parquet(folder.parent / "whole.parquet"), parquet


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize("name", QUERIES)
def test_answers_match(twins, name, engine, chunk_bytes):
    chunk_bytes(8000)
    query = QUERIES[name]
    assert_frame_equal(query(tfr.scan_tfrecord(twins[0])).collect(engine=engine), query(twins[1]).collect())


@pytest.mark.parametrize("name", ["all", "length", "nan", "mixed and", "head then filter", "group", "self join"])
def test_answers_through_the_dataset_match(twins, name):
    ours, theirs = (QUERIES[name](pl.scan_pyarrow_dataset(data)) for data in (tfr.dataset(twins[0]), twins[2]))
    assert_frame_equal(ours.collect(), theirs.collect())


@pytest.mark.parametrize("scan", [tfr.scan_tfrecord, lambda source: pl.scan_pyarrow_dataset(tfr.dataset(source))])
def test_pushdown_reaches_the_decoder(twins, scan, monkeypatch):
    lf, built = scan(twins[0]), watch_decoding(monkeypatch)
    assert len(lf.filter(col("day") == 2, col("id") < 510).select("site").collect()) == 10
    assert [values_decoded(built, name) for name in ("site", "blob")] == [10, 0]
    assert values_decoded(built, "id") in (400, 410)


def test_a_row_limit_reaches_the_decoder(twins, monkeypatch):
    lf, built = tfr.scan_tfrecord(twins[0]), watch_decoding(monkeypatch)
    assert len(lf.head(3).collect()) == values_decoded(built, "blob") == 3


def test_a_query_can_be_pickled(twins):
    pytest.importorskip("cloudpickle", reason="Polars pickles Python sources with it")
    query = tfr.scan_tfrecord(twins[0]).filter(label=1)
    assert_frame_equal(pickle.loads(pickle.dumps(query)).collect(), query.collect())


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_our_errors_reach_the_caller(tmp_path, engine):
    path = write_records(tmp_path / "a", [{"id": 1}] * 3000 + [{"id": [1, 2]}] + [{"id": 1}] * 3000)
    with pytest.raises(tfr.SchemaError, match="record 3000") as caught:
        tfr.scan_tfrecord(path, infer_schema_bytes=1000).filter(id=1).collect(engine=engine)
    assert caught.value.record == 3000


def test_odd_names_and_types_are_kept(tmp_path, chunk_bytes):
    chunk_bytes(300)
    rows = [
        {"": n, "column_0": -n, "*": n, "^c.*$": n, "void": None, "kind": f"k{n // 5}", "grid": [n] * 4}
        for n in range(20)
    ]
    path = write_records(tmp_path / "a", rows)
    rows = [row | {"grid": [row["grid"][:2], row["grid"][2:]]} for row in rows]
    types = {"kind": pa.dictionary(pa.int32(), pa.string()), "grid": pa.fixed_shape_tensor(pa.int64(), [2, 2])}
    lf = tfr.scan_tfrecord(path, schema_overrides=types)
    assert lf.collect().to_dicts() == tfr.read_tfrecord(path, schema_overrides=types).to_dicts() == rows
    assert lf.collect().schema == lf.collect_schema()
    assert lf.filter(col("") > 17).collect().to_dicts() == rows[18:]
    assert lf.filter(col("kind") == "k1", col("void").is_null()).collect().to_dicts() == rows[5:10]


def test_rows_without_columns_are_counted(tmp_path):
    lf = tfr.scan_tfrecord(write_records(tmp_path / "a", [example({})] * 3), payload="example")
    assert lf.collect().shape == (3, 0)
    assert lf.select(pl.len()).collect().item() == 3


def test_many_filtered_scans_at_once_do_not_starve_polars_threads(twins):
    code = f"""
import polars as pl, tfr_arrow as tfr
scans = [tfr.scan_tfrecord({str(twins[0])!r}, threads=2) for _ in range(6)]
scans = [scan.filter(pl.col("id") + 1 > pl.col("label") * 0 + n) for n, scan in enumerate(scans, 1)]
for engine in ("in-memory", "streaming"):
    print(len(pl.concat(scans).collect(engine=engine)), sum(map(len, pl.collect_all(scans, engine=engine))))
"""
    done = run_python("-c", code, env={"POLARS_MAX_THREADS": "2"}, timeout=25)
    assert done.stdout.split() == [str(6 * ROWS - 21)] * 4


def test_scan_mindrecord_refuses_tfrecord(twins):
    with pytest.raises(tfr.TFRecordError, match="not a MindRecord file"):
        tfr.scan_mindrecord(twins[0])


def test_counting_rows_decodes_no_column(tmp_path):
    """The column does not fit its declared type, so decoding it would be an error."""
    path = write_records(tmp_path / "data", [{"tfr_arrow.row": 1000 + row} for row in range(50)])
    scan = tfr.scan_tfrecord(path, schema_overrides={"tfr_arrow.row": pl.Int8})
    assert scan.collect_schema().names() == ["tfr_arrow.row"]
    assert [query.select(pl.len()).collect().item() for query in (scan, scan.head(7))] == [50, 7]
    with pytest.raises(tfr.SchemaError):
        scan.collect()
