"""Ray Data and conversions on a real Ray: two nodes on loopback, compared with one process."""

import gzip
import json
import os
import pickle
import shutil
import signal
import warnings
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from benchmarks.local_ray import local_ray
from tests.s3_server import serving_s3
from tests.support import Empty, example, frame, parse, run_command, unframe, write_records

ray = pytest.importorskip("ray", reason="needs the ray extra")
col = pytest.importorskip("ray.data.expressions", reason="needs the ray extra").col


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with local_ray(1, 1):
        ray.data.DataContext.get_current().execution_options.preserve_order = True
        yield


@pytest.fixture(autouse=True)
def small_tasks(tune):
    tune(LEAST_TASK_BYTES=50_000)


def record(number):
    return {"id": number, "site": f"site-{number % 7}", "tags": [b"a", b"b"][: number % 2 + 1]} | (
        {"price": number / 4} if number % 3 else {}
    )


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """A plain file to be split, a compressed one, an empty one and many small ones, in two key=value folders."""
    folder = tmp_path_factory.mktemp("logs")
    write_records(folder / "day=1" / "a", map(record, range(2000)))
    write_records(folder / "day=1" / "b", map(record, range(2000, 3000)), gzip.compress)
    write_records(folder / "day=2" / "empty", [])
    for number in range(30):
        write_records(folder / "day=2" / f"small-{number}", map(record, range(3000 + 10 * number, 3010 + 10 * number)))
    return folder


def table_of(dataset):
    return pa.concat_tables(block for block in ray.get(dataset.to_arrow_refs()) if len(block))


def read(source, **options):
    return tfr.ray.read_tfrecord(source, task_bytes=50_000, **options)


def read_tasks(dataset):
    return dataset._logical_plan.dag.datasource.get_read_tasks(1)


def test_reading_gives_the_rows_of_one_process(logs):
    dataset = read(logs, include_file_paths="path")
    expected = tfr.read_table(logs, include_file_paths="path")
    assert dataset.schema().base_schema == expected.schema
    assert table_of(dataset) == expected
    assert expected["id"].to_pylist() == list(range(3300))
    assert dataset.count() == 3300
    assert [row["id"] for row in dataset.limit(3).take_all()] == [0, 1, 2]


def test_large_files_are_split_and_small_ones_grouped(logs):
    files = [task.metadata.input_files for task in read_tasks(read(logs))]
    assert files.count((str(logs / "day=1" / "a"),)) >= 3
    assert max(map(len, files)) >= 30


def test_a_task_does_not_grow_with_the_number_of_files(tmp_path):
    def largest_pickle(count):
        for number in range(count):
            write_records(tmp_path / f"{count:05}" / f"{number:05}", [{"id": 1}])
        return max(len(pickle.dumps(task)) for task in read_tasks(read(tmp_path / f"{count:05}")))

    assert largest_pickle(3000) < 1.02 * largest_pickle(600)


def test_projection_and_filter_are_pushed_down(tmp_path):
    # Only a read that decodes neither `bad` nor the other day's damaged file can succeed.
    write_records(tmp_path / "day=1" / "a", [record(number) | {"bad": 1000} for number in range(100)])
    damaged = write_records(tmp_path / "day=2" / "a", map(record, range(100)))
    damaged.write_bytes(damaged.read_bytes()[:-1])
    dataset = read(tmp_path, schema_overrides={"bad": pa.int8()})
    query = dataset.filter(expr=(col("day") == 1) & (col("price") > 24)).select_columns(["site", "id"])
    assert table_of(query).to_pydict() == {"site": ["site-6", "site-0"], "id": [97, 98]}
    assert table_of(query.select_columns(["id", "site"])).column_names == ["id", "site"]
    assert query.count() == 2
    assert dataset.filter(expr=col("day") == 3).count() == 0
    with pytest.raises(tfr.SchemaError, match="no column 'price'"):
        query.select_columns(["price"]).take_all()


def test_exact_inference_and_row_numbers_run_on_the_cluster(logs, tmp_path):
    late = write_records(tmp_path / "late", [*map(record, range(2000)), {"id": [1, 2], "late": 1}])
    assert table_of(read(late, infer_schema_bytes=None)) == tfr.read_table(late)
    numbered = table_of(read(logs, columns=["row", "id"], row_index_name="row"))
    assert numbered.to_pydict() == {"row": list(range(3300)), "id": list(range(3300))}


@pytest.fixture
def nested(tmp_path):
    """Payloads that hold TFRecords, so that a range's guessed start is wrong."""
    inner = b"".join(frame(example({"id": -1})) for _ in range(3000))
    return write_records(tmp_path / "nested", [{"id": number, "blob": inner} for number in range(3)])


def test_a_wrong_guess_of_a_start_never_gives_rows(nested, tmp_path):
    try:
        ids = table_of(read(nested, columns=["id"]))["id"].to_pylist()
    except tfr.TFRecordError as error:
        assert "cannot be read in separate parts" in str(error)
    else:
        assert ids == [0, 1, 2]
    result = tfr.convert(nested, f"{tmp_path}/out/", engine="ray")
    assert pq.read_table(result.files)["id"].to_pylist() == [0, 1, 2]


def visible(folder):
    return sorted(str(path) for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))


def test_writing_gives_examples_and_the_same_table(logs, tmp_path):
    expected = tfr.read_table(logs).append_column("time", pa.array(range(3300), pa.timestamp("ms")))
    dataset = ray.data.from_arrow([expected.slice(start, 1100) for start in (0, 3300, 1100, 2200)])
    result = tfr.ray.write_tfrecord(dataset, f"{tmp_path}/out/", compression="gzip")
    assert (result.rows, sorted(map(str, (tmp_path / "out").iterdir()))) == (3300, result.files)
    payloads = [payload for path in result.files for payload in unframe(gzip.decompress(Path(path).read_bytes()))]
    assert [parse(payload)[0]["id"] for payload in payloads] == [[number] for number in range(3300)]
    assert tfr.read_table(tmp_path / "out") == expected
    with pytest.raises(FileExistsError):
        tfr.ray.write_tfrecord(dataset, f"{tmp_path}/out/", compression="gzip")
    result = tfr.ray.write_tfrecord(dataset.limit(5), f"{tmp_path}/out/", compression="gzip", overwrite=True)
    assert (visible(tmp_path / "out"), tfr.count(tmp_path / "out")) == (result.files, 5)


def test_writing_takes_partitions_pandas_blocks_and_tensors(tmp_path):
    def with_columns(frame):
        return frame.assign(odd=frame["id"].astype(int) % 2, text=frame["id"].astype(str))

    dataset = ray.data.range(10, override_num_blocks=2).map_batches(with_columns, batch_format="pandas")
    tfr.ray.write_tfrecord(dataset, f"{tmp_path}/out/", partition_by=["odd"])
    assert tfr.read_table(tmp_path / "out" / "odd=1")["text"].to_pylist() == list("13579")
    tfr.ray.write_tfrecord(ray.data.range_tensor(3, shape=(2, 2), override_num_blocks=1), f"{tmp_path}/tensors/")
    tensors = tfr.read_table(tmp_path / "tensors")["data"].combine_chunks().to_numpy_ndarray()
    assert tensors.tolist() == [[[number] * 2] * 2 for number in range(3)]


def test_blocks_that_disagree_about_a_type_publish_nothing(tmp_path):
    blocks = [pa.table({"time": pa.array([1], pa.timestamp(unit))}) for unit in ("ms", "us")]
    dataset = ray.data.range(2, override_num_blocks=2).map_batches(
        lambda batch: blocks[batch["id"][0]], batch_size=None
    )
    with pytest.raises(tfr.SchemaError, match="time"):
        tfr.ray.write_tfrecord(dataset, f"{tmp_path}/out/")
    assert not (tmp_path / "out").exists()


def test_a_block_of_nulls_agrees_with_any_type(tmp_path):
    blocks = [pa.table({"id": [0], "note": pa.nulls(1)}), pa.table({"id": [1], "note": ["x"]})]
    dataset = ray.data.range(2, override_num_blocks=2).map_batches(
        lambda batch: blocks[batch["id"][0]], batch_size=None
    )
    tfr.ray.write_tfrecord(dataset, f"{tmp_path}/out/")
    assert tfr.read_table(tmp_path / "out").to_pydict() == {"id": [0, 1], "note": [None, "x"]}


@pytest.mark.parametrize(
    "columns",
    [
        (pa.array([[]]), pa.array([[1]])),
        (pa.array(["a"]), pa.array(["b"], pa.large_string())),
        (pa.array([[0.5]], pa.large_list(pa.float64())), pa.array([[1.5]])),
    ],
    ids=["no type", "text", "lists"],
)
def test_blocks_agree_if_their_records_will(tmp_path, columns):
    tfr.ray.write_tfrecord(ray.data.from_arrow([pa.table({"x": column}) for column in columns]), f"{tmp_path}/out/")
    assert tfr.read_table(tmp_path / "out")["x"].to_pylist() == [column[0].as_py() for column in columns]


def test_nan_in_the_lists_of_a_pandas_block_is_a_value(tmp_path):
    frame = pd.DataFrame({"id": [0, 1], "e": [[1.0, float("nan")], []]})
    tfr.ray.write_tfrecord(ray.data.from_pandas(frame), f"{tmp_path}/out/")
    assert repr(tfr.read_table(tmp_path / "out")["e"].to_pylist()) == "[[1.0, nan], []]"


def test_raw_records_stay_raw(tmp_path):
    source = write_records(tmp_path / "in", [b"not", b"examples"])
    [path] = tfr.ray.write_tfrecord(tfr.ray.read_tfrecord(source), f"{tmp_path}/out/").files
    assert Path(path).read_bytes() == source.read_bytes()


def test_a_worker_killed_in_mid_write_repeats_and_loses_nothing(logs, tmp_path):
    out, marker = tmp_path / "out", tmp_path / "killed"

    def die_once(batch):
        yield batch
        if 3000 in batch["id"].to_pylist() and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    result = tfr.ray.write_tfrecord(
        read(logs).map_batches(die_once, batch_format="pyarrow", batch_size=None), f"{out}/"
    )
    assert marker.exists()
    assert sorted(map(str, out.iterdir())) == result.files
    assert tfr.read_table(out) == tfr.read_table(logs)


@pytest.mark.parametrize("to", ["parquet", "ipc", "tfrecord"])
def test_conversion_is_exact_and_equals_that_of_threads(logs, tmp_path, to):
    # No task sees both an empty list and an absent key, which together make a list column.
    sources = [write_records(tmp_path / "first", [{"id": -1, "rare": 1}, {"id": -2, "rare": Empty(int)}] * 2000), logs]
    on_ray = tfr.convert(sources, f"{tmp_path}/ray/", to=to, engine="ray")
    on_threads = tfr.convert(sources, f"{tmp_path}/threads/", to=to, resume=True)
    assert len(on_ray.files) > 4
    assert [Path(path).read_bytes() for path in on_ray.files] == [Path(path).read_bytes() for path in on_threads.files]
    assert sorted(map(str, (tmp_path / "ray").iterdir())) == on_ray.files
    if to == "parquet":
        assert pq.read_table(on_ray.files).to_pylist() == tfr.read_table(sources).to_pylist()


def dying_once(marker):
    """A Polars filter that kills its worker the first time that it meets row 1500."""

    def passes(ids):
        if 1500 in ids and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return ids.is_not_null()

    return pl.col("id").map_batches(passes, pl.Boolean, is_elementwise=True)


def test_a_worker_killed_in_mid_conversion_repeats_and_loses_nothing(logs, tmp_path):
    result = tfr.convert(logs, f"{tmp_path}/out/", engine="ray", filter=dying_once(tmp_path / "killed"))
    assert (tmp_path / "killed").exists()
    assert pq.read_table(result.files)["id"].to_pylist() == list(range(3300))
    assert sorted(map(str, (tmp_path / "out").iterdir())) == result.files


def test_a_failed_job_publishes_nothing_and_resumes_on_ray(tmp_path):
    data = bytearray(write_records(tmp_path / "in", map(record, range(3000))).read_bytes())
    for offset in (len(data) // 2, len(data) - 2):
        data[offset] ^= 1
    (tmp_path / "in").write_bytes(data)
    with pytest.raises(tfr.CorruptRecordError) as caught:
        tfr.convert(tmp_path / "in", f"{tmp_path}/out/", engine="ray")
    assert type(caught.value) is tfr.CorruptRecordError
    assert 0 <= len(data) // 2 - caught.value.offset < 200
    with pytest.raises(tfr.CorruptRecordError):
        tfr.ray.write_tfrecord(read(tmp_path / "in"), f"{tmp_path}/out/")
    assert not (tmp_path / "out").exists()

    (tmp_path / "in").write_bytes(data[:-2] + bytes([data[-2] ^ 1]) + data[-1:])
    sources = [tmp_path / "in", shutil.copy(tmp_path / "in", tmp_path / "again")]
    skipping = {"engine": "ray", "resume": True, "on_error": "skip"}
    with warnings.catch_warnings(action="ignore"), pytest.raises(tfr.CorruptRecordError, match="max_errors=1"):
        tfr.convert(sources, f"{tmp_path}/out/", max_errors=1, **skipping)
    assert not visible(tmp_path / "out")
    kept = {path.stat().st_ino for path in (tmp_path / "out").glob("*.tmp")}
    problems = []
    result = tfr.convert(sources, f"{tmp_path}/out/", on_problem=problems.append, **skipping)
    assert (result.rows, len(problems)) == (5998, 1)
    assert kept and kept <= {os.stat(path).st_ino for path in result.files}


def test_workers_read_and_write_a_bucket(logs):
    with serving_s3() as new_bucket:
        bucket = new_bucket()
        bucket.put("in/a", (logs / "day=1" / "a").read_bytes())
        paths, options = (f"{bucket.name}/in/", f"{bucket.name}/out/"), {"filesystem": bucket.filesystem}
        result = tfr.convert(*paths, to="tfrecord", engine="ray", resume=True, **options)
        assert tfr.convert(*paths, to="tfrecord", resume=True, **options) == result
        receipt, *parts = bucket.objects()[1:]
        assert "journal" in receipt and len(parts) == len(result.files) > 2
        assert b"".join(map(bucket.get, parts)) == bucket.get("in/a")
        assert read(paths[1], **options).sum("id") == sum(range(2000))


def test_other_payloads_and_containers_reach_the_workers(tmp_path):
    from google.protobuf.duration_pb2 import Duration

    messages = write_records(tmp_path / "messages", [Duration(seconds=n).SerializeToString() for n in range(1, 9000)])
    assert table_of(read(messages, payload=Duration)) == tfr.read_table(messages, payload=Duration)
    inner = write_records(tmp_path / "set" / "t-00001-of-00002", [{"d": Duration(seconds=300).SerializeToString()}])
    options = {"messages": {"d": Duration}, "partial": True}
    assert table_of(read(inner.parent, **options)).to_pylist() == [{"d": {"seconds": 300, "nanos": 0}}]
    table = pa.table({"id": range(5000), "text": [f"row {number}" * 5 for number in range(5000)]})
    tfr.write_mindrecord(table, tmp_path / "data.mindrecord")
    assert table_of(read(tmp_path / "data.mindrecord")).to_pydict() == table.to_pydict()
    result = tfr.convert(tmp_path / "data.mindrecord", f"{tmp_path}/out/", engine="ray", resume=True)
    assert pq.read_table(result.files).to_pydict() == table.to_pydict()


def test_an_empty_dataset_gives_one_empty_file(logs, tmp_path):
    result = tfr.ray.write_tfrecord(read(logs).filter(expr=col("id") < 0), tmp_path / "out")
    assert (result.rows, [Path(path).read_bytes() for path in result.files]) == (0, [b""])


def test_the_command_joins_a_running_cluster(logs, tmp_path):
    done = run_command("convert", logs, f"{tmp_path}/out/", "--engine", "ray", "--resume", "--json")
    assert pq.read_table(json.loads(done.stdout)["files"])["id"].to_pylist() == list(range(3300))


def test_destinations_have_the_same_rules_on_ray(tmp_path):
    lake, replacing = f"{tmp_path}/lake/", {"partition_by": "day", "overwrite": "partitions"}
    tfr.ray.write_tfrecord(ray.data.from_arrow(pa.table({"day": [1, 2], "x": [1, 2]})), lake, **replacing)
    tfr.ray.write_tfrecord(ray.data.from_arrow(pa.table({"day": [2, 3], "x": [20, 3]})), lake, **replacing)
    new = tfr.write_tfrecord(pa.table({"day": [3], "x": [30]}), tmp_path / "new").files
    tfr.convert(new, lake, to="tfrecord", engine="ray", **replacing)
    with pytest.raises(ValueError, match="twice"):
        tfr.convert(lake, f"{lake}copy/", engine="ray")
    assert tfr.read_table(lake)["x"].to_pylist() == [1, 20, 30]


def test_rewrite_gives_the_same_files_on_ray(logs, tmp_path):
    changes = {"set": {"id": pl.col("id") + pl.col("day")}, "drop": ["tags"], "filter": "site <> 'site-0'"}
    here = tfr.rewrite(logs, tmp_path / "here", **changes)
    there = tfr.rewrite(logs, tmp_path / "there", engine="ray", resume=True, **changes)
    assert (there.rows, len(there.files)) == (here.rows, 33)
    assert [Path(path).read_bytes() for path in there.files] == [Path(path).read_bytes() for path in here.files]
