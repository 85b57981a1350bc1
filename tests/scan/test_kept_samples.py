"""A lazy reader's first query uses the sample that opening decoded, and gives what a fresh read would."""

import gzip
import os
import pickle

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfr_arrow as tfr
from tests.s3_server import serving_s3
from tests.support import example, frame, write_records

ROWS = 6000
# A sample of this size has four ranges, and is about two fifths of the records.
SPREAD = {"infer_schema_bytes": 1 << 20}
PLACES = {"row_index_name": "row", "offset_name": "offset", "include_file_paths": "path"}


@pytest.fixture(autouse=True)
def keep_small_samples_of_new_files(tune):
    tune(SMALLEST_KEPT_RANGE=1000, TICK_SECONDS=0)


@pytest.fixture(scope="module")
def records():
    return [example({"id": row, "tags": [row % 7] * (row % 3 + 1), "text": f"{row:400}"}) for row in range(ROWS)]


def stream_of(records):
    return b"".join(map(frame, records))


def lay_out(folder, records, files, compress):
    step = ROWS // files
    for number in range(files):
        write_records(folder / f"day={number % 2}" / f"part-{number}", records[number * step :][:step], compress)
    return folder


@pytest.mark.parametrize("sample", [{}, SPREAD], ids=["all", "spread"])
@pytest.mark.parametrize(("files", "compress"), [(1, bytes), (3, bytes), (100, bytes), (6, gzip.compress)])
@pytest.mark.parametrize("columns", [None, ["tags", "row", "day"], []])
@pytest.mark.parametrize("condition", [None, "id % 5 = 1 and day = 0"])
def test_every_query_gives_the_same_rows(tmp_path, records, sample, files, compress, columns, condition):
    source = lay_out(tmp_path, records, files, compress)
    whole = tfr.read_table(source, **PLACES)
    assert sorted(whole["id"].to_pylist()) == list(range(ROWS))
    expected = tfr.read_table(source, columns=columns, filter=condition, **PLACES)
    streamed = tfr.read_batches(source, columns=columns, filter=condition, **sample, **PLACES).read_all()
    assert (len(streamed), streamed) == (len(expected), expected)
    data = tfr.dataset(source, **sample, **PLACES)
    for table in (data.to_table(columns, condition), data.to_table(columns, condition)):
        assert (len(table), table) == (len(expected), expected)


@pytest.mark.parametrize("sample", [{}, SPREAD], ids=["all", "spread"])
def test_a_file_that_changes_after_opening_is_an_error(tmp_path, records, sample):
    path = write_records(tmp_path / "data", records)
    data = tfr.dataset(path, **sample)
    write_records(path, records[:-1])
    with pytest.raises(tfr.TFRecordError, match="changed after the read was planned"):
        next(data.to_batches())


@pytest.mark.parametrize("sample", [{}, SPREAD], ids=["all", "spread"])
def test_a_change_that_keeps_the_size_and_time_gives_the_new_rows(tmp_path, records, sample):
    path = write_records(tmp_path / "data", records)
    data, before = tfr.dataset(path, **sample), path.stat()
    write_records(path, records[::-1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert data.to_table()["id"].to_pylist() == list(range(ROWS))[::-1]


def test_sampled_records_that_were_inside_a_payload_give_no_rows(tmp_path, records):
    host = example({"id": -1, "tags": [1, 2], "text": stream_of(records[:4000])})
    rows = [example({"id": -2, "tags": [1, 2], "text": b"\xff"}), *records[:900], host, *records[:900]]
    path = write_records(tmp_path / "nested", rows)
    options = SPREAD | {"schema_overrides": {"text": pa.binary()}}
    assert tfr.dataset(path, **options).to_table()["id"].to_pylist() == [-2, *range(900), -1, *range(900)]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_damage_in_the_sample_is_raised_by_the_query(tmp_path, records, compress):
    write_records(tmp_path / "part-0", records[:3000], compress)
    (tmp_path / "part-1").write_bytes(compress(stream_of(records[3000:])[:-9]))
    write_records(tmp_path / "part-2", records[:3000], compress)
    data = tfr.dataset(tmp_path)
    with pytest.raises(tfr.TruncatedFileError, match="part-1, record 2999"):
        data.to_table()


def test_a_feature_that_comes_late_in_the_sample_is_null_before(tmp_path, records, tune):
    tune(CHUNK_BYTES=100_000)
    path = write_records(tmp_path / "late", [*records, {"id": 1.5, "late": 1}])
    table = tfr.dataset(path).to_table()
    assert table["id"].to_pylist() == [*range(ROWS), 1.5]
    assert table["late"].to_pylist() == [None] * ROWS + [1]


def test_open_sources_and_narrow_results_hold_little_memory(tmp_path, records):
    path = write_records(tmp_path / "data", records)
    before = pa.total_allocated_bytes()
    opened = [tfr.dataset(path) for _ in range(5)]
    assert pa.total_allocated_bytes() - before < 1.5 * path.stat().st_size
    assert len(pickle.dumps(opened[-1])) < 20_000
    ids = opened[-1].to_table(columns=["id"])
    assert pa.total_allocated_bytes() - before < 2 * ids.nbytes
    assert pc.sum(ids["id"]).as_py() == sum(range(ROWS))


@pytest.fixture(scope="module")
def new_bucket():
    with serving_s3() as make:
        yield make


@pytest.mark.parametrize("sample", [{}, {"infer_schema_bytes": 4 << 20}], ids=["all", "spread"])
def test_a_bucket_sends_the_sample_once(new_bucket, records, sample):
    bucket, content = new_bucket(), stream_of(records) * 4
    bucket.put("data", content)
    ids = tfr.scan_tfrecord(bucket.uri("data"), **sample).select("id").collect()["id"]
    assert ids.to_list() == list(range(ROWS)) * 4
    assert sum(bucket.relay.sent) < 1.05 * len(content)


def test_an_object_that_is_replaced_after_opening_is_an_error(new_bucket, records):
    bucket = new_bucket()
    bucket.put("data", stream_of(records))
    data = tfr.dataset(bucket.uri("data"))
    bucket.put("data", stream_of(records[::-1]))
    with pytest.raises(tfr.TFRecordError, match="changed after the read was planned"):
        data.to_table()


def test_records_inside_a_remote_payload_add_no_column_but_true_ones_do(new_bucket):
    usual = frame(example({"id": 1, "blob": b"\xff" * 100})) * 4000
    host = frame(example({"id": 1, "blob": frame(example({"id": 1.5, "phantom": 1})) * 60_000}))
    middle = frame(example({"id": 1, "blob": b"\xff" * 100, "real": 1})) * 16_000
    bucket = new_bucket()
    bucket.put("data", usual + host + middle + usual)
    table = tfr.scan_tfrecord(bucket.uri("data"), **SPREAD).collect()
    assert table.schema == {"blob": pl.Binary, "id": pl.Int64, "real": pl.Int64}
    assert (table["id"].sum(), table["real"].sum()) == (24_001, 16_000)
