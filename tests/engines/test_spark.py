"""Reading, writing and converting on a real Spark, with two executors on loopback.

The executors get the package only as a zip, and begin with an empty kernel cache.
"""

import gzip
import json
import os
import re
import sys
import sysconfig
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
import tfr_arrow.spark
from benchmarks.local_spark import local_spark
from tests.s3_server import serving_s3
from tests.support import ROOT, example, frame, parse, unframe, write_records

errors = pytest.importorskip("pyspark.errors", reason="needs the spark extra")
HADOOP = "org.apache.hadoop.io.compress."
QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    with zipfile.ZipFile(folder / "package.zip", "w") as package:
        for path in (ROOT / "tfr_arrow").rglob("*.py"):
            package.write(path, path.relative_to(ROOT))
    settings = {
        "spark.submit.pyFiles": str(folder / "package.zip"),
        "spark.task.maxFailures": "2",
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.timeType.enabled": "true",
        "spark.driver.extraJavaOptions": QUICK_JAVA,
        "spark.executor.extraJavaOptions": QUICK_JAVA,
    }
    # Without its `site` module, Python has the dependencies, but not this package, which is an editable install.
    python = folder / "python"
    python.write_text(
        f'#!/bin/sh\nPYTHONPATH="$PYTHONPATH:{sysconfig.get_path("purelib")}" exec "{sys.executable}" -S -P "$@"\n'
    )
    python.chmod(0o755)
    environment = {"PYTHONPATH": "", "PYSPARK_PYTHON": str(python), "NUMBA_CACHE_DIR": str(folder / "kernels")}
    with local_spark("local-cluster[2,1,1024]", settings, **environment) as session:
        tfr_arrow.spark.register(session)
        yield session


def load(spark, source, schema=None, **options):
    return spark.read.format("tfrecord").load(source, schema=schema, **options)


def save(rows, dest, mode=None, **options):
    rows.write.format("tfrecord").mode(mode).save(str(dest), **options)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def records_in(folder, unpack=bytes):
    return [payload for path in sorted(folder.rglob("part-*")) for payload in unframe(unpack(path.read_bytes()))]


def ids_in(folder):
    return sorted(parse(payload)[0]["id"][0] for payload in records_in(folder))


def record(number):
    return {"id": number, "site": f"site-{number % 7}"} | ({"price": number / 4} if number % 3 else {})


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """A plain file to be split, a compressed one and an empty one. The last record widens the schema."""
    folder = tmp_path_factory.mktemp("logs")
    write_records(folder / "day=1" / "a", map(record, range(2000)))
    write_records(folder / "day=2" / "b", [*map(record, range(2000, 2100)), {"site": [b"\xff", b"b"]}], gzip.compress)
    write_records(folder / "day=2" / "empty", [])
    return folder


def jobs_of(spark, action):
    """The result of `action`, and how many jobs it ran."""
    context, group = spark.sparkContext, str(time.time())
    context.setJobGroup(group, "")
    result = action()
    context._jsc.sc().listenerBus().waitUntilEmpty()
    return result, len(context.statusTracker().getJobIdsForGroup(group))


# Reading


def test_reading_splits_large_files_and_infers_on_the_cluster(spark, logs):
    rows, jobs = jobs_of(spark, lambda: load(spark, str(logs), task_bytes="50000", row_index_name="row"))
    assert jobs >= rows.rdd.getNumPartitions() >= 4
    assert dict(rows.dtypes)["site"] == "array<binary>"
    assert rows.toArrow().to_pydict() == tfr.read_table(logs, row_index_name="row").to_pydict()


def test_two_executors_run_the_package_from_its_zip(spark):
    def where(_):
        from tfr_arrow._kernels import cache

        return cache.__file__, len(os.listdir(cache.folder_to_write()))

    load(spark, str(ROOT / "examples" / "sample.tfrecord"))
    [(path, kernels)] = spark.sparkContext.parallelize([0], 1).map(where).collect()
    assert "package.zip" in path and kernels
    assert spark.sparkContext.defaultParallelism == 2
    assert spark.sparkContext._jsc.sc().getExecutorIds().size() == 2


def test_columns_and_where_narrow_the_read(spark, logs):
    rows = load(spark, logs, columns="price, id", where="day = 2 and id < 2003")
    assert [tuple(row) for row in rows.collect()] == [(500.0, 2000), (None, 2001), (500.5, 2002)]
    assert rows.rdd.getNumPartitions() == 1
    assert load(spark, logs, columns=["id"], filter=pl.col("day") == 3).collect() == []


def test_a_spark_schema_or_a_catalog_needs_no_first_pass(spark, logs, tmp_path):
    rows, jobs = jobs_of(spark, lambda: load(spark, logs, "id int not null, price double, absent string"))
    assert (jobs, rows.columns) == (0, ["id", "price", "absent", "day"])
    assert tuple(rows.where("id = 5").first()) == (5, 1.25, None, 1)
    tfr.write_catalog(logs, tmp_path, engine="spark")
    rows, jobs = jobs_of(spark, lambda: load(spark, logs, catalog=str(tmp_path)))
    assert jobs == 0
    assert rows.toArrow().to_pydict() == tfr.read_table(logs).to_pydict()


def test_options_may_be_python_objects(spark, tmp_path):
    from google.protobuf.duration_pb2 import Duration

    path = write_records(tmp_path / "a", [Duration(seconds=7).SerializeToString()])
    rows = spark.read.format("tfrecord").option("payload", Duration).option("columns", ["seconds"]).load(path)
    assert [tuple(row) for row in rows.collect()] == [(7,)]
    path = write_records(tmp_path / "b", [{"d": Duration(seconds=300).SerializeToString()}])
    assert load(spark, path, messages={"d": Duration}).first().d.seconds == 300


def test_hadoops_paths_and_sparks_options_for_files(spark, logs):
    def days(source, **options):
        rows = load(spark, source, "id long", **options)
        return rows.groupBy(*rows.columns[1:]).count().toArrow().to_pylist()

    assert days(f"file:{logs}/day={{2,9}}", basePath=str(logs)) == [{"day": 2, "count": 101}]
    assert days(f"{logs}/*/[^b]", recursiveFileLookup="true") == [{"count": 2000}]
    assert days([str(logs)], pathGlobFilter="{b,c}") == [{"day": 2, "count": 101}]


def test_a_path_without_a_scheme_is_in_hadoops_default_file_system(spark, logs):
    settings = spark.sparkContext._jsc.hadoopConfiguration()
    settings.set("fs.defaultFS", "unheard://cluster")
    try:
        with pytest.raises(ValueError, match="unheard"):
            load(spark, str(logs))
    finally:
        settings.set("fs.defaultFS", "file:///")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colums": "id"}, "no option 'colums'; did you mean 'columns'"),
        ({"max_errors": "few"}, "'max_errors' takes a number"),
        ({"recordType": "Row"}, "recordType must be Example, SequenceExample or ByteArray"),
        ({"where": "id = 1", "filter": "id = 2"}, "give only one"),
    ],
)
def test_a_bad_option_is_refused(spark, logs, options, message):
    with pytest.raises(ValueError, match=message):
        load(spark, logs, **options)


def test_an_error_in_the_middle_of_a_split_file_names_its_record(spark, tmp_path):
    path = write_records(tmp_path / "a", [record(number) | {"n": 1000 * (number == 1500)} for number in range(2000)])
    with pytest.raises(errors.PythonException, match=rf"{path}, record 1500, byte \d+: .*'n' should be int8"):
        load(spark, path, "n tinyint", task_bytes=70_000).collect()
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(tfr.CorruptRecordError) as raised:
        load(spark, path, task_bytes=70_000)
    assert (raised.value.path, raised.value.record) == (str(path), 1999)
    assert load(spark, path, "id long", ignoreCorruptFiles=True).count() == 1999


# Types


def test_every_spark_type_comes_back(spark, tmp_path):
    from pyspark.ml.linalg import Vectors

    values = [
        *("true", "-128Y", "32767S", "7", "9223372036854775807L", "1.1F", "0.1D", "'é'", "x'ff00'", "null"),
        *("1234567890123456789012345678.0123456789BD", "date'1500-01-01'", "time'12:00:00.123456'"),
        *("timestamp'2024-05-01 12:00:00.000001'", "timestamp_ntz'2024-05-01 12:00:00'", "interval 3 days"),
        *("interval '1 02:03:04.5' day to second", "'A' collate utf8_lcase", "cast('a' as varchar(3))"),
        *("parse_json('{\"a\": [1]}')", "array(0.1D)", "array(array(1), array())", "map('k', 0.1D)"),
        "named_struct('a', 1, 'b', array(named_struct('c', 'x')))",
    ]
    columns = [f"if(id = 0, {value}, null) as c{number}" for number, value in enumerate(values)]
    vectors = [(0, Vectors.dense(0.1, 2)), (1, None), (2, Vectors.sparse(9, {4: 0.5}))]
    rows = spark.createDataFrame(vectors, ["id", "vector"]).selectExpr("*", *columns)
    rows = rows.withMetadata("id", {"comment": "the key"})
    save(rows, tmp_path)
    back = load(spark, tmp_path)
    assert back.schema == rows.schema.toNullable()
    expected = repr(rows.collect())
    assert repr(back.collect()) == repr(load(spark, tmp_path, rows.schema).collect()) == expected


ODD_TYPES = ["interval 1 year", "make_interval(1)", "array(array(array(1)))", "struct()", "map()"]


@pytest.mark.parametrize("value", [*ODD_TYPES, "array(1, null)", "array(string(x'ff'))"])
def test_what_could_not_come_back_is_refused_by_column(spark, tmp_path, value):
    with pytest.raises((tfr.SchemaError, errors.PythonException), match=r"column 'odd' cannot be"):
        save(spark.sql(f"select 1 as id, {value} as odd"), tmp_path / "out")
    assert os.listdir(tmp_path) == []


def test_types_that_spark_lacks_read_as_the_nearest(spark, tmp_path):
    moment, category = datetime(2024, 5, 1, tzinfo=UTC), pa.dictionary(pa.int8(), pa.string())
    cases = [
        (pa.array([255], pa.uint8()), "smallint", 255),
        (pa.array([65535], pa.uint16()), "int", 65535),
        (pa.array([[2**32 - 1]], pa.large_list(pa.uint32())), "array<bigint>", [2**32 - 1]),
        (pa.array([2**64 - 1], pa.uint64()), "decimal(20,0)", Decimal(2**64 - 1)),
        (pa.array(np.array([0.5], np.float16)), "float", 0.5),
        (pa.array([[1, 2]], pa.list_(pa.uint64(), 2)), "array<decimal(20,0)>", [1, 2]),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 3), np.uint8)), "array<smallint>", [1] * 6),
        (pa.array([{"a": "x"}], pa.struct({"a": category})), "struct<a:string>", {"a": "x"}),
        (pa.array([[(1, b"ab")]], pa.map_(pa.uint8(), pa.binary(2))), "map<smallint,binary>", [(1, b"ab")]),
        (pa.array(["x"], pa.string_view()), "string", "x"),
        (pa.array([moment], pa.timestamp("ms", "Europe/Paris")), "timestamp", moment),
        (pa.array([1], pa.timestamp("ns")), "bigint", 1),
        (pa.array([1], pa.duration("s")), "interval day to second", timedelta(seconds=1)),
        (pa.array([date(2024, 5, 1)], pa.date64()), "date", date(2024, 5, 1)),
        (pa.array([1], pa.time32("s")), "time(6)", time_of_day(0, 0, 1)),
        (pa.array([10**40], pa.decimal256(41, 0)), "string", str(10**40)),
    ]  # fmt: skip
    tfr.write_tfrecord({f"c{number}": case[0] for number, case in enumerate(cases)}, tmp_path / "a")
    rows = load(spark, tmp_path / "a")
    assert [kind for _, kind in rows.dtypes] == [kind for _, kind, _ in cases]
    assert list(rows.toArrow().to_pylist()[0].values()) == [value for *_, value in cases]
    assert rows.schema["c6"].metadata == {"shape": [2, 3], "permutation": [0, 1]}


def test_a_file_cannot_name_code_to_run(spark, tmp_path):
    named = {"type": "udt", "pyClass": "this.Type", "sqlType": "long"}
    note = json.dumps({"name": "a", "type": named, "nullable": True, "metadata": {}})
    schema = pa.schema([pa.field("a", pa.int64(), metadata={"tfr_arrow.spark_field": note})])
    tfr.write_tfrecord(pa.table({"a": [1]}, schema), tmp_path / "a")
    assert load(spark, tmp_path / "a").dtypes == [("a", "bigint")]


# Writing


def test_the_four_save_modes(spark, tmp_path):
    out = tmp_path / "out.tfrecord"
    spark.range(4).write.format("tfrecord").save(str(out))
    assert files_in(out) == ["_SUCCESS", "part-00000-of-00002.tfrecord", "part-00001-of-00002.tfrecord"]
    for mode in (None, "error", "errorifexists"):
        with pytest.raises(errors.AnalysisException, match="PATH_ALREADY_EXISTS"):
            save(spark.range(9), out, mode)
    save(spark.range(9), out, "ignore")
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda start: save(spark.range(start, start + 2), out, "append"), (4, 6)))
    assert ids_in(out) == list(range(8))
    (out / "labels.csv").write_text("a,b\n1,2\n")
    save(load(spark, out).where("id > 5").coalesce(1), out, "overwrite")
    assert ids_in(out) == [6, 7]
    assert files_in(out) == ["_SUCCESS", "labels.csv", "part-00000-of-00001.tfrecord"]
    save(spark.range(0), tmp_path / "empty", "ignore")
    assert load(spark, tmp_path / "empty").count() == 0


def test_partitions_are_replaced_as_spark_would(spark, tmp_path):
    def days(start, stop):
        return spark.range(start, stop, numPartitions=1).selectExpr("id", "int(id / 2) as day")

    days(0, 4).write.partitionBy("DAY").format("tfrecord").option("maxRecordsPerFile", 1).save(str(tmp_path))
    assert files_in(tmp_path)[1:3] == [f"day=0/part-0000{number}-of-00002.tfrecord" for number in (0, 1)]
    spark.conf.set("spark.sql.sources.partitionOverwriteMode", "dynamic")
    try:
        save(days(3, 5), tmp_path, "overwrite", partition_by="day")
    finally:
        spark.conf.unset("spark.sql.sources.partitionOverwriteMode")
    assert ids_in(tmp_path) == [0, 1, 3, 4]
    save(days(8, 9), tmp_path, "overwrite", partitionBy="day")
    assert sorted(os.listdir(tmp_path)) == ["_SUCCESS", "day=4"]


def test_an_overwrite_removes_nothing_outside_its_folder(spark, logs, tmp_path):
    (tmp_path / "linked").symlink_to(logs)
    with pytest.raises(OSError, match="is a link to other data"):
        save(spark.range(1), tmp_path, "overwrite")
    with pytest.raises(NotADirectoryError, match="is a file"):
        save(spark.range(1), logs / "day=1" / "a", "overwrite")
    assert (os.listdir(tmp_path), len(files_in(logs))) == (["linked"], 3)


def failing(spark, attempts):
    """Rows whose second partition fails its first `attempts`, after it has begun to write."""

    def pass_on(batches):
        from pyspark import TaskContext

        yield from batches
        if TaskContext.get().partitionId() == 1 and TaskContext.get().attemptNumber() < attempts:
            time.sleep(1)
            raise RuntimeError("this task fails")

    rows = spark.range(60_000, numPartitions=2).selectExpr("id", "repeat('x', 500) as text")
    return rows.mapInArrow(pass_on, rows.schema)


def test_a_retried_task_adds_no_rows_and_a_failed_job_changes_nothing(spark, tmp_path):
    save(failing(spark, 1), tmp_path)
    before = files_in(tmp_path)
    assert len(before) == 3
    with pytest.raises(errors.PythonException, match="this task fails"):
        save(failing(spark, 2).selectExpr("-id as id", "text"), tmp_path, "overwrite")
    assert files_in(tmp_path) == before
    assert ids_in(tmp_path) == list(range(60_000))


def test_a_speculative_attempt_adds_no_rows(spark, tmp_path):
    """Spark's calls, in the orders that a second attempt can bring about."""
    from tfr_arrow._engines.spark.source import TFRecordDataSource

    writer = TFRecordDataSource({"path": str(tmp_path)}).writer(spark.range(1).schema, overwrite=False)
    batch = pa.record_batch({"id": [1, 2]})
    writer.write(iter([batch]))
    writer.commit([writer.write(iter([batch]))])
    with pytest.raises(tfr.TFRecordError, match="the write has ended"):
        writer.write(iter([batch]))
    assert (ids_in(tmp_path), len(files_in(tmp_path))) == ([1, 2], 2)


def test_sql_views_and_other_formats(spark, logs, tmp_path):
    options = f"""path '{logs}', columns 'id', where 'id < 2', schema_overrides '{{"id": "int16"}}'"""
    spark.sql(f"create temporary view some using tfrecord options ({options})")
    assert spark.table("some").dtypes == [("id", "smallint")]
    spark.sql(f"create temporary view copy (id int) using tfrecord options (path '{tmp_path}/copy')")
    spark.sql("insert into copy select * from some")
    assert [row.id for row in spark.table("copy").collect()] == ids_in(tmp_path / "copy") == [0, 1]
    spark.table("copy").write.mode("ignore").partitionBy().option("compression", "gzip").save(f"{tmp_path}/parquet")
    assert spark.read.schema("id int").load(f"{tmp_path}/parquet").count() == 2


def test_buckets(spark):
    with serving_s3() as new_bucket:
        bucket = new_bucket()
        path, options = f"{bucket.name}/out", {"filesystem": bucket.filesystem}
        for mode in ("error", "overwrite", "append"):
            save(spark.range(3, numPartitions=1), path, mode, **options)
        assert [len(unframe(bucket.get(key))) for key in bucket.objects()] == [0, 3, 3]
        assert load(spark, path, **options).count() == 6


# spark-tfrecord's programs and files


def through_hadoop(spark, codec, data, *, packs):
    java = spark.sparkContext._jvm
    settings = spark.sparkContext._jsc.hadoopConfiguration()
    codec = java.org.apache.hadoop.io.compress.CompressionCodecFactory(settings).getCodecByClassName(HADOOP + codec)
    if not packs:
        return bytes(codec.createInputStream(java.java.io.ByteArrayInputStream(data)).readAllBytes())
    held = java.java.io.ByteArrayOutputStream()
    stream = codec.createOutputStream(held)
    stream.write(data)
    stream.close()
    return bytes(held.toByteArray())


CODECS = {"GzipCodec": ".gz", "DefaultCodec": ".deflate", "BZip2Codec": ".bz2", "SnappyCodec": ".snappy"}


@pytest.mark.parametrize("codec", CODECS)
def test_hadoop_reads_each_codec(spark, tmp_path, codec):
    save(spark.range(3, numPartitions=1).selectExpr("id", "repeat('x', 500000)"), tmp_path, codec=HADOOP + codec)
    assert files_in(tmp_path)[1] == f"part-00000-of-00001.tfrecord{CODECS[codec]}"
    payloads = records_in(tmp_path, lambda data: through_hadoop(spark, codec, data, packs=False))
    assert [parse(payload)[0]["id"] for payload in payloads] == [[0], [1], [2]]
    tfr.write_tfrecord({"id": [9]}, f"{tmp_path}/", overwrite=True)
    assert ids_in(tmp_path) == [9]


def test_the_connectors_files_are_read_and_replaced(spark, tmp_path):
    for number, (codec, suffix) in enumerate(CODECS.items()):
        folder = tmp_path / ("word=a%3Ab" if number else "word=__HIVE_DEFAULT_PARTITION__")
        folder.mkdir(exist_ok=True)
        name = f"part-0000{number}-0b1f4a6e-5c1d-4e0a-9d55-3f2c8a7b6e10.c000.tfrecord{suffix}"
        (folder / name).write_bytes(through_hadoop(spark, codec, frame(example({"id": number})), packs=True))
        (folder / f".{name}.crc").write_bytes(b"crc\0\0\0\2\0abcd")
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "._SUCCESS.crc").write_bytes(b"crc\0\0\0\2\0")
    rows = load(spark, str(tmp_path), recordType="Example")
    assert sorted(map(tuple, rows.collect())) == [(0, None), (1, "a:b"), (2, "a:b"), (3, "a:b")]
    save(rows.coalesce(1), tmp_path, "overwrite", recordType="Example")
    assert sorted(os.listdir(tmp_path)) == ["_SUCCESS", "part-00000-of-00001.tfrecord"]


def test_sequence_examples_and_byte_arrays(spark, tmp_path):
    rows = spark.sql("select 1L as id, array(2L, 3L) as ids, array(array('a'), array('b', 'c')) as steps")
    with pytest.raises(tfr.SchemaError, match=r"'steps'.*feature list"):
        save(rows, tmp_path / "steps", recordType="Example")
    save(rows, tmp_path / "steps", recordType="SequenceExample")
    [payload] = records_in(tmp_path / "steps")
    assert parse(payload) == ({"id": [1], "ids": [2, 3]}, {"steps": [[b"a"], [b"b", b"c"]]})
    assert load(spark, tmp_path / "steps", recordType="SequenceExample").collect() == rows.collect()

    raw = load(spark, tmp_path / "steps", recordType="ByteArray")
    assert raw.dtypes == [("byteArray", "binary")]
    save(raw.selectExpr("byteArray as anything", "7 as k"), tmp_path / "raw", recordType="ByteArray", partitionBy="k")
    assert records_in(tmp_path / "raw") == [payload]
    assert load(spark, tmp_path / "raw", "b binary", recordType="ByteArray").first().asDict() == {"b": payload, "k": 7}
    with pytest.raises(tfr.SchemaError, match="ByteArray writes one binary column"):
        save(rows, tmp_path / "other", recordType="ByteArray")


def test_the_manuals_examples_run(spark, tmp_path, monkeypatch):
    (tmp_path / "sample.tfrecord").symlink_to(ROOT / "examples" / "sample.tfrecord")
    monkeypatch.chdir(tmp_path)
    namespace, manual = {}, "".join(page.read_text() for page in sorted((ROOT / "docs").rglob("*.md")))
    for code in re.findall(r"^```python spark\n(.*?)^```", manual, re.M | re.S):
        exec(code, namespace)
    assert namespace["spark"] is spark


# Tasks


def test_convert_and_rewrite_run_on_spark(spark, logs, tmp_path, tune):
    tune(LEAST_TASK_BYTES=70_000)
    result, jobs = jobs_of(spark, lambda: tfr.convert(logs, f"{tmp_path}/parquet/", engine="spark", resume=True))
    assert jobs >= 6
    assert pq.read_table(result.files).to_pydict() == tfr.read_table(logs).to_pydict()
    tfr.rewrite(logs / "day=1", f"{tmp_path}/new/", set={"id": pl.col("id") + 1}, engine="spark")
    assert [parse(payload)[0]["id"][0] for payload in unframe((tmp_path / "new" / "a").read_bytes())] == [
        *range(1, 2001)
    ]
    with pytest.raises(tfr.SchemaError) as raised:
        tfr.convert(logs / "day=1", f"{tmp_path}/bad/", engine="spark", schema={"id": pa.int8()})
    assert raised.value.record == 128
    assert not (tmp_path / "bad").exists()
