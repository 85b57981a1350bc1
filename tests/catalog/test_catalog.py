"""A catalog changes how much is read, and never what a read gives."""

import datetime
import decimal
import json
import os
import pickle
import shutil
import stat
import warnings

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from crc32c import crc32c

import tfr_arrow as tfr
from tests.catalog.conftest import opened_in, rows_of
from tests.support import ROOT, example, run_command, write_records

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SMALL = ["id", "label", "name", "tags"]


def same_with_and_without(source, read=tfr.read_table, **options):
    found, expected = read(source, **options), read(source, catalog=False, **options)
    assert found.schema.equals(expected.schema, check_metadata=True)
    assert found.to_pylist() == expected.to_pylist()
    return found


def streamed(source, **options):
    return tfr.read_batches(source, **options).read_all()


def test_queries_of_small_columns_open_no_data_file(data):
    result = tfr.write_catalog(data)
    assert (result.rows, len(result.files), result.columns) == (200, 4, SMALL)
    expected = [{name: row[name] for name in SMALL} for shard in range(4) for row in rows_of(shard)]
    with opened_in(data) as opened:
        assert tfr.read_table(data, columns=SMALL).to_pylist() == expected
        assert tfr.read_table(data, columns=SMALL, n_rows=3).to_pylist() == expected[:3]
        assert tfr.read_table(f"{data}/[13]*", columns=SMALL).to_pylist() == expected[50:100] + expected[150:]
        assert tfr.scan_tfrecord(data).filter(pl.col("label") == 3).select(SMALL).collect().to_dicts() == expected[3::7]
        assert tfr.scan_tfrecord(data).select(pl.len()).collect().item() == 200
        dataset = pickle.loads(pickle.dumps(tfr.dataset(data, fragment_bytes=9000)))
        assert duckdb.sql("select sum(id) from dataset where label = 3").fetchall() == [(sum(range(3, 200, 7)),)]
        fragments = [fragment.to_table(columns=SMALL) for fragment in dataset.get_fragments()]
        assert pa.concat_tables(fragments).to_pylist() == expected
        shards = [streamed(data, columns=SMALL, shard=(index, 3)) for index in range(3)]
        assert pa.concat_tables(shards).to_pylist() == expected
        assert (tfr.count(data), tfr.count(data, filter="label = 3")) == (200, 29)
        assert tfr.infer_schema(data).field("image").type == pa.binary()
        assert "in use for 4 of 4 files" in str(tfr.inspect(data, columns=SMALL))
        assert tfr.convert(data, data.parent / "out.parquet", columns=SMALL).rows == 200
        assert tfr.write_catalog(data).read == []
    assert not opened
    assert len(list(data.iterdir())) == 4


@pytest.mark.parametrize("read", [tfr.read_table, streamed])
def test_results_are_the_same_under_every_option(data, read):
    tfr.write_catalog(data)
    for options in [
        {},
        {"scalars": False},
        {"payload": "raw"},
        {"payload": "example"},
        {"on_error": "skip", "filter": "label = 3"},
        {"schema_overrides": {"label": pa.int8()}, "columns": ["label", "id"]},
        {"schema": {"name": pa.binary(), "absent": pa.float32(), "id": pa.int64()}},
        {"tensors": {"image": pa.fixed_shape_tensor(pa.uint8(), [800])}, "filter": "label = 3"},
        {"row_index_name": "row", "offset_name": "at", "include_file_paths": "file", "filter": "id % 9 = 0"},
        {"row_index_name": "row", "offset_name": "at", "columns": ["at", "row", "id"], "filter": "label = 2"},
        {"offset_name": "at", "include_file_paths": "file", "filter": "label = 1 and file like '%2.tfrecord'"},
        {"filter": pc.field("label") == 3, "n_rows": 9},
        {"filter": "label = 99"},
        {"columns": []},
        {"n_rows": 0},
    ]:
        same_with_and_without(data, read, **options)
    with pytest.raises(tfr.TFRecordError, match="max_record_bytes"):
        read(data, columns=["id"], max_record_bytes=100)


def test_other_jobs_give_the_same(data, tmp_path):
    def results():
        batches = tfr.training_batches(data, columns=["id"], batch_size=16, shuffle_buffer=60, seed=1)
        tfr.convert(data, tmp_path / "copy.tfrecord", filter="label = 1", overwrite=True)
        tfr.convert(data, f"{tmp_path}/out/", engine="threads", resume=True, overwrite=True, columns=["id"])
        converted = tfr.read_table(tmp_path / "out")
        shutil.rmtree(tmp_path / "out")
        taken = tfr.dataset(data).take([199, 3, 77])
        ids = [batch["id"].tolist() for batch in batches]
        return ids, tfr.feature_spec(data), (tmp_path / "copy.tfrecord").read_bytes(), converted, taken

    expected = results()
    tfr.write_catalog(data)
    assert results() == expected


def test_a_filter_opens_only_the_files_with_a_match(data):
    tfr.write_catalog(data)
    with opened_in(data) as opened:
        assert tfr.read_table(data, filter="id = 60").to_pylist() == [rows_of(1)[10]]
        assert tfr.read_table(f"{data}/[12]*", filter="id in (3, 99)").to_pylist() == [rows_of(1)[49]]
    assert opened == {"1.tfrecord"}


def test_matching_records_alone_are_read(plain):
    tfr.write_catalog(plain)
    lazy = tfr.dataset(plain)
    assert lazy.to_table(filter="id = 40")["image"].to_pylist() == [rows_of(0)[40]["image"]]
    read_bytes = lambda: int(open("/proc/self/io").read().split()[1])  # noqa: E731, SIM115
    if os.path.exists("/proc/self/io"):
        before = read_bytes()
        lazy.to_table(filter="id = 40")
        assert read_bytes() - before < 10_000


def test_a_file_replaced_with_the_same_size_and_time_is_read(plain):
    tfr.write_catalog(plain)
    lazy, path = tfr.scan_tfrecord(plain).select("label"), plain / "2.tfrecord"
    before = path.stat()
    write_records(path, [row | {"label": 9} for row in rows_of(2)])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert lazy.collect()["label"].to_list()[100:150] == [9] * 50
    write_records(plain / "4.tfrecord", [row | {"extra": 1.5} for row in rows_of(4)])
    with opened_in(plain) as opened:
        table = tfr.read_table(plain, columns=["label", "extra"])
        result = tfr.write_catalog(plain)
    assert opened == {"2.tfrecord", "4.tfrecord"}
    assert table == tfr.read_table(plain, columns=["label", "extra"], catalog=False)
    assert (len(result.read), result.columns) == (2, ["extra", *SMALL])
    with opened_in(plain) as opened:
        assert tfr.read_table(plain, columns=["label", "extra"]) == table
    assert not opened


def test_schemas_that_drift(tmp_path, tune):
    tune(SAMPLED_FILES=1, LEAST_PART_BYTES=1)
    data = tmp_path / "data"
    write_records(data / "0.tfrecord", [{"a": 1, "b": "x", "odd": 1}] * 3)
    write_records(data / "1.tfrecord", [{"a": 1}, {"a": [1, 2], "b": b"\xff", "late": 2.5, "big": b"\xff" * 9000}])
    write_records(data / "2.tfrecord", [])
    write_records(data / "3.tfrecord", [example({"a": 5}, {"steps": [[1], [2, 3]]})])
    assert tfr.write_catalog(data).columns == ["a", "b", "late", "odd", "steps"]
    with opened_in(data) as opened:
        tfr.read_table(data, columns=["a", "b", "late", "steps"])
    assert not opened
    for source in [data, data / "0.tfrecord", data / "2.tfrecord", [data / "3.tfrecord", data / "0.tfrecord"]]:
        same_with_and_without(source)
        same_with_and_without(source, n_rows=1)
    write_records(data / "4.tfrecord", [{"odd": "text"}])
    for _ in range(2):
        same_with_and_without(data, columns=["a", "late"])
        with pytest.raises(tfr.SchemaError, match=r"4\.tfrecord.*odd"):
            tfr.read_table(data)
        assert "odd" not in tfr.write_catalog(data).columns


def test_types_of_the_annex_survive(tmp_path):
    table = pa.table(
        {
            "kind": pa.DictionaryArray.from_arrays(
                pa.array([2, None, 0], pa.int8()), ["z", "unused", "a"], ordered=True
            ),
            "at": pa.array([1, None, 3], pa.timestamp("s", "UTC")),
            "day": pa.array([datetime.date(2020, 1, 1), None, None], pa.date64()),
            "price": [decimal.Decimal("1.50"), None, None],
            "pair": pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int16(), 2)),
            "point": [{"x": 1.5, "y": ["a"]}, None, {"x": None, "y": []}],
            "map": pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.uint64())),
            "half": pa.array([1, 2, None], pa.float32()).cast(pa.float16()),
            "a.b": pa.array(["x", None, ""], pa.large_string()),
            "nothing": pa.nulls(3),
        }
    )
    data = tmp_path / "data"
    tfr.write_tfrecord(table, f"{data}/", shards=2)
    columns = tfr.write_catalog(data).columns
    assert {"kind", "at", "price", "point", "a.b"} <= set(columns)
    assert tfr.read_table(data, columns=columns).equals(table.select(columns), check_metadata=True)
    assert (
        tfr.scan_tfrecord(data)
        .select(columns)
        .collect()
        .equals(tfr.read_tfrecord(data, columns=columns, catalog=False))
    )
    same_with_and_without(data)


def test_a_file_without_the_annex_that_breaks_anothers(tmp_path):
    data = tmp_path / "data"
    write_records(data / "1.tfrecord", [{"x": 300}])
    tfr.write_catalog(data)
    tfr.write_tfrecord(pa.table({"x": pa.array([1], pa.int8())}), data / "0.tfrecord")
    assert same_with_and_without(data)["x"].to_pylist() == [1, 300]
    tfr.write_catalog(data)
    assert same_with_and_without(data)["x"].to_pylist() == [1, 300]
    assert same_with_and_without(data / "0.tfrecord").schema.types == [pa.int8()]


def test_partitions_raw_records_and_tfds(tmp_path):
    for day in (1, 2):
        write_records(tmp_path / "days" / f"day={day}" / "a.tfrecord", rows_of(day))
    write_records(tmp_path / "raw" / "a.tfrecord", [b"\xff\xfe not an example"] * 3)
    shutil.copytree(ROOT / "tests" / "tfds_sample" / "prepared", tmp_path / "tfds")
    for name in ("days", "raw", "tfds"):
        columns = tfr.write_catalog(tmp_path / name).columns
        same_with_and_without(tmp_path / name)
        with opened_in(tmp_path / name) as opened:
            tfr.read_table(tmp_path / name, columns=columns)
        assert columns
        assert name == "raw" or not [file for file in opened if "tfrecord" in file]
    assert len(same_with_and_without(tmp_path / "days", filter="day = 2 and label = 1")) == 7
    same_with_and_without(tmp_path / "days" / "day=2", columns=["id"])
    same_with_and_without(tmp_path / "tfds", split="train")
    same_with_and_without(f"{tmp_path}/tfds/*train*")


@pytest.mark.parametrize("suffix", ["json", "parquet", "offsets"])
@pytest.mark.parametrize("harm", ["flip early", "flip late", "cut", "remove later"])
def test_a_damaged_catalog_is_ignored_with_one_warning(data, cache, suffix, harm):
    options = {"columns": [*SMALL, "at"], "offset_name": "at"}
    tfr.write_catalog(data)
    expected, [path] = tfr.read_table(data, catalog=False, **options), cache.rglob(f"*.{suffix}")
    content = bytearray(path.read_bytes())
    content[40 if harm == "flip early" else len(content) // 2] ^= 1
    if harm == "remove later":
        dataset = tfr.dataset(data, **options)
        path.unlink()
    else:
        path.write_bytes(content[:-9] if harm == "cut" else content)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert (dataset.to_table() if harm == "remove later" else tfr.read_table(data, **options)) == expected
    assert len(caught) == ((harm, suffix) != ("remove later", "json"))
    assert len(tfr.write_catalog(data).read) == 4
    assert tfr.read_table(data, **options) == expected
    assert len(list(cache.rglob("catalog-*"))) == 3


def test_damaged_data_is_refused_or_left_out_and_verify_reads_it_all(plain):
    path = plain / "1.tfrecord"
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(tfr.TruncatedFileError):
        tfr.write_catalog(plain)
    problems = []
    assert len(tfr.write_catalog(plain, on_error="skip", on_problem=problems.append).files) == 3
    assert len(problems) == 1
    with pytest.raises(tfr.TruncatedFileError):
        tfr.count(plain)
    with opened_in(plain) as opened:
        assert tfr.verify(plain, payload="example").records == 199
    assert len(opened) == 4


def test_an_interrupted_run_resumes(plain, tune):
    tune(LEAST_PART_BYTES=1)

    def stop(done, total):
        if done > total // 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tfr.write_catalog(plain, progress=stop, threads=1)
    same_with_and_without(plain)
    assert len(tfr.write_catalog(plain).read) == 2


def test_nothing_is_cached_unasked_and_the_cache_is_private(plain, cache):
    tfr.read_table(plain)
    assert not cache.exists()
    tfr.write_catalog(plain)
    assert not [path for path in [cache, *cache.rglob("*")] if stat.S_IMODE(path.stat().st_mode) & 0o077]


def test_a_shared_catalog(plain, tmp_path, cache):
    shared = tmp_path / "shared"
    write_records(shared / "notes.txt", [])
    assert tfr.write_catalog(plain, shared, columns=["image"]).columns == ["image"]
    assert not cache.exists()
    with opened_in(plain) as opened:
        assert len(tfr.read_table(plain, columns=["image"], catalog=shared)) == 200
    assert not opened
    run_command("catalog", "--remove", "--dest", shared)
    assert [path.name for path in shared.glob("[!.]*")] == ["notes.txt"]
    with pytest.warns(UserWarning, match="shared has none"):
        assert tfr.count(plain, catalog=shared) == 200
    for dest in (plain, plain / "catalog"):
        with pytest.raises(ValueError, match="would be taken for data"):
            tfr.write_catalog(plain, dest)
    with pytest.raises(tfr.SchemaError, match="lable"):
        tfr.write_catalog(plain, columns=["lable"])


def test_polars_reads_the_copy_as_it_would_the_records(tmp_path, cache, tune):
    tune(GROUP_ROWS=2, SPAN_CELLS=1, MOST_CELLS_AT_ONCE=1)
    data = tmp_path / "data"
    for shard, value in enumerate([1.0, float("nan"), -0.0]):
        write_records(data / f"{shard}.tfrecord", [{"x": value, "": "é", "v": [b"\xff", b""]}, {"x": 2.0}, {"v": b"a"}])
    tfr.write_catalog(data)

    def results(**options):
        frame = tfr.scan_tfrecord([data / "2.tfrecord", data / "0.tfrecord", data / "1.tfrecord"], **options)
        return [repr((each.schema, each.rows())) for each in pl.collect_all([frame, frame.filter(pl.col("x") > 5)])]

    assert results() == results(catalog=False)
    [path] = cache.rglob("*.parquet")
    path.write_bytes(path.read_bytes().replace("é".encode(), b"ab"))
    with pytest.warns(UserWarning, match="is damaged"):
        assert results() == results(catalog=False)


def test_a_catalog_of_version_1_opens(tmp_path):
    """The golden catalog is of these very bytes. Only its file's place and stamp are made anew."""
    golden, folder = ROOT / "tests" / "golden", tmp_path / "catalog"
    path = tmp_path / "data" / "a.tfrecord"
    path.parent.mkdir()
    shutil.copy(golden / "annex-v1-scalars.tfrecord", path)
    [index_path] = shutil.copytree(golden / "catalog-v1", folder).glob("*.json")
    index, now = json.loads(index_path.read_text())["part"], path.stat()
    stamp = f"{now.st_size} {now.st_ino} {now.st_uid} {now.st_gid} {now.st_mtime_ns} {now.st_ctime_ns}"
    body = json.dumps(index | {"keys": [str(path.resolve())], "stamps": [stamp]})
    index_path.write_text(f'{{"version": 1, "crc32c": {crc32c(body.encode())}, "part": {body}}}')
    columns = tfr.write_catalog(path, tmp_path / "fresh").columns
    with opened_in(path.parent) as opened:
        table = tfr.read_table(path, columns=columns, catalog=folder)
    assert not opened
    expected = tfr.read_table(path, columns=columns, catalog=False)
    assert (table.schema, str(table)) == (expected.schema, str(expected))
    index_path.write_text(index_path.read_text().replace('"version": 1', '"version": 2'))
    with pytest.warns(UserWarning, match="later version"):
        assert tfr.count(path, catalog=folder) == len(expected)


def test_the_command(plain, cache):
    assert "200 rows in 4 files (4 read now): 4 columns" in run_command("catalog", plain).stdout
    [listed] = json.loads(run_command("catalog", "--list", "--json").stdout)
    assert (listed["source"], listed["rows"]) == (f"{plain}/", 200)
    assert listed["bytes"] == sum(path.stat().st_size for path in cache.rglob("catalog-*"))
    assert "in use" not in run_command("inspect", plain, "--catalog", "none").stdout
    shutil.rmtree(plain)
    assert "removed 1 catalog" in run_command("catalog", "--remove", plain).stdout
    assert not list(cache.rglob("catalog-*"))
