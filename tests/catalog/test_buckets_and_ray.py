"""The catalog of files in a bucket, a catalog that is kept in one, and both on a real Ray."""

import gzip
from urllib.parse import quote

import polars as pl
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from benchmarks.local_ray import local_ray
from tests.catalog.conftest import opened_in, rows_of
from tests.s3_server import KEY, SECRET, serving_s3
from tests.support import example, frame, write_records

LOGIN = f"{KEY}:{quote(SECRET, safe='')}@"
ROWS = [row for shard in range(4) for row in rows_of(shard)]


@pytest.fixture(scope="module")
def new_bucket():
    with serving_s3() as make:
        yield make


@pytest.fixture
def bucket(new_bucket):
    bucket = new_bucket()
    for shard in range(4):
        bucket.put(f"data/{shard}.tfrecord", stream(rows_of(shard)))
    return bucket


def stream(rows):
    return b"".join(frame(example(row)) for row in rows)


def data_requests(bucket):
    return [(method, path) for method, path in bucket.requests if ".tfrecord" in path.partition("?")[0]]


QUERIES = {
    "read_table": (lambda uri: tfr.read_table(uri, columns=["id"])["id"].to_pylist(), list(range(200))),
    "polars": (lambda uri: tfr.scan_tfrecord(uri).filter(pl.col("label") == 3).select(pl.len()).collect().item(), 29),
    "count": (tfr.count, 200),
    "take": (lambda uri: tfr.dataset(uri).take([199, 3], ["id"])["id"].to_pylist(), [199, 3]),
    "random_access": (lambda uri: tfr.random_access(uri, columns=["id"])[150], {"id": 150}),
}


@pytest.mark.parametrize("name", QUERIES)
def test_a_query_of_small_columns_is_one_listing(bucket, name):
    query, expected = QUERIES[name]
    tfr.write_catalog(bucket.uri("data/", LOGIN))
    bucket.requests.clear()
    assert query(bucket.uri("data/", LOGIN)) == expected
    assert data_requests(bucket) == []
    assert sum("list-type" in path for _, path in bucket.requests) == 1


def test_a_large_value_by_number_is_one_request(bucket):
    tfr.write_catalog(bucket.uri("data/", LOGIN))
    bucket.requests.clear()
    assert tfr.random_access(bucket.uri("data/", LOGIN))[60] == ROWS[60]
    assert [method for method, _ in data_requests(bucket)].count("GET") == 1


def test_an_object_replaced_at_once_by_one_of_the_same_size_is_read(bucket):
    uri = bucket.uri("data/", LOGIN)
    tfr.write_catalog(uri)
    changed = [row | {"label": 9} for row in rows_of(1)]
    assert len(stream(changed)) == len(stream(rows_of(1)))
    bucket.put("data/1.tfrecord", stream(changed))
    expected = [row["label"] for row in ROWS[:50] + changed + ROWS[100:]]
    assert tfr.read_table(uri, columns=["label"])["label"].to_pylist() == expected
    assert tfr.random_access(uri, columns=["label"]).take(range(200))["label"].to_pylist() == expected
    bucket.requests.clear()
    tfr.write_catalog(uri)
    assert {path.partition("?")[0].rpartition("/")[2] for _, path in data_requests(bucket)} == {"1.tfrecord"}


def test_the_cache_holds_no_credentials(bucket, cache):
    tfr.write_catalog(bucket.uri("data/", LOGIN))
    files = [path for path in cache.rglob("*") if path.is_file()]
    assert files
    for secret in (SECRET, quote(SECRET, safe=""), f"{KEY}:"):
        assert not [path for path in files if secret in str(path) or secret.encode() in path.read_bytes()]


def test_a_catalog_in_a_bucket_is_shared(bucket, cache):
    uri, shared = bucket.uri("data/", LOGIN), bucket.uri("catalog/", LOGIN)
    tfr.write_catalog(uri, shared)
    bucket.requests.clear()
    assert tfr.read_table(uri, columns=["id"], catalog=shared)["id"].to_pylist() == list(range(200))
    assert data_requests(bucket) == [] and not [path for path in cache.rglob("*") if path.is_file()]
    assert tfr.random_access(uri, catalog=shared).take([7, 170]).to_pylist() == [ROWS[7], ROWS[170]]


def test_ray_makes_and_uses_a_catalog(tmp_path, tune):
    ray = pytest.importorskip("ray", reason="needs the ray extra")
    tune(LEAST_TASK_BYTES=20_000)
    data, shared = tmp_path / "data", tmp_path / "shared"
    for shard in range(4):
        write_records(data / f"{shard}.tfrecord", rows_of(shard), gzip.compress if shard == 2 else bytes)
    with local_ray(1):
        assert tfr.write_catalog(data, shared, engine="ray").rows == 200
        for columns in (["id", "name"], ["id", "image"]):
            blocks = ray.get(tfr.ray.read_tfrecord(data, columns=columns, catalog=shared).to_arrow_refs())
            table = pa.concat_tables(block for block in blocks if len(block)).sort_by("id")
            assert table.to_pylist() == [{name: row[name] for name in columns} for row in ROWS]
    with opened_in(data) as opened:
        assert tfr.read_table(data, columns=["id"], catalog=shared)["id"].to_pylist() == list(range(200))
    assert not opened
