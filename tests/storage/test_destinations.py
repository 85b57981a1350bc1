"""Where an output may go, what it replaces, and what happens when two writes meet."""

import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.s3_server import serving_s3
from tests.storage.test_atomic_outputs import Killed, everything, posix_only, stop_at
from tests.support import ROOT, parse, run_command, run_python, unframe

FOUR = pa.table({"x": [1, 2, 3, 4]})


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def new_bucket():
    with serving_s3() as make:
        yield make


def values(source):
    return tfr.read_table(source)["x"].to_pylist()


def days(by_day):
    return pa.table({"day": list(by_day), "x": list(by_day.values())})


def interrupted_by(other_write, table=FOUR):
    """A stream of the table twice, with another write in between."""

    def batches():
        yield from table.to_batches()
        other_write()
        yield from table.to_batches()

    return pa.RecordBatchReader.from_batches(table.schema, batches())


# An output and its source


@pytest.mark.parametrize(
    ("source", "dest", "options"),
    [
        ("logs/", "logs/all.tfrecord", {}),
        ("logs", "logs/deep/all.parquet", {}),
        ("logs", "other/../logs/all.arrow", {"shards": 2}),
        ("logs/", "logs/all.mindrecord", {}),
        ("logs/", "logs/out/", {"resume": True}),
        ("logs/", "logs/", {"partition_by": "x"}),
        (".", "all.tfrecord", {}),
        ("logs/", "logs/.", {}),
        ("logs/*.tfrecord", "logs/all.tfrecord", {}),
        ("**/*.tfrecord", "other/all.tfrecord", {}),
        ("l*", "later/", {}),
        (["logs/a.tfrecord", "logs/b.tfrecord"], "logs/a.tfrecord", {}),
        (["logs/a.tfrecord", "other/"], "other/all.tfrecord", {}),
        (["logs/a.tfrecord", "other/s@2"], "other/s@2", {"to": "tfrecord"}),
        ("other/x=[1]/*", "other/", {"partition_by": "x"}),
    ],
)
def test_an_output_that_its_source_would_find_is_refused(source, dest, options, tmp_path):
    for path in ("logs/a.tfrecord", "logs/b.tfrecord", "other/s@2", "other/x=1/mine"):
        tfr.write_tfrecord(pa.table({"x": [1, 1], "y": [1, 2]}), path)
    before = everything(tmp_path)
    with pytest.raises(ValueError, match="twice"):
        tfr.convert(source, dest, overwrite=True, **options)
    assert everything(tmp_path) == before


@pytest.mark.parametrize(
    ("source", "dest"),
    [
        ("logs/*.tfrecord", "logs/all.parquet"),
        ("logs/*.tfrecord", "logs/out/all.tfrecord"),
        ("logs/", "logs/_out/all.tfrecord"),
        ("logs/", "logs2/all.tfrecord"),
        ("logs/", "logs/../all.tfrecord"),
        ("logs/a.tfrecord", "logs/b.tfrecord"),
        ("logs/", "logs/a.tfrecord"),
    ],
)
def test_an_output_that_stays_out_of_its_source_or_replaces_it_can_be_written_again(source, dest):
    tfr.write_tfrecord(FOUR, "logs/a.tfrecord")
    assert [tfr.convert(source, dest, overwrite=True).rows for _ in range(3)] == [4, 4, 4]


@posix_only
def test_links_do_not_hide_that_an_output_is_in_its_source():
    tfr.write_tfrecord(FOUR, "far/a")
    Path("logs").mkdir()
    Path("logs/linked").symlink_to("../far")
    Path("alias").symlink_to("logs")
    for dest in ("alias/all.tfrecord", "far/all.tfrecord"):
        with pytest.raises(ValueError, match="twice"):
            tfr.convert("logs", dest)


def test_other_writers_keep_out_of_their_source(tmp_path):
    tfr.write_tfrecord(FOUR, "logs/a.tfrecord")
    tfr.write_mindrecord(FOUR, "m/a.mindrecord")
    before = everything(tmp_path)
    for write in (
        lambda: tfr.repair("logs/", "logs/fixed.tfrecord"),
        lambda: tfr.repair("logs/", "logs/fixed/"),
        lambda: tfr.write_tfrecord(tfr.dataset("logs/").filter(ds.field("x") > 1), "logs/b"),
        lambda: tfr.write_mindrecord(tfr.dataset("logs/").scanner(), "logs/b"),
        lambda: tfr.convert("m/a.mindrecord", "m/a.mindrecord", append=True),
    ):
        with pytest.raises(ValueError, match="twice"):
            write()
    assert everything(tmp_path) == before


def test_a_lazy_frame_keeps_out_of_its_sources():
    for folder in ("logs", "more"):
        tfr.write_tfrecord(FOUR, f"{folder}/a")
    query = pl.concat([tfr.scan_tfrecord("logs/"), tfr.scan_tfrecord("more/")]).filter(pl.col("x") > 3)
    with pytest.raises(ValueError, match=r"'more/'.* twice"):
        tfr.write_tfrecord(query, "more/b")
    tfr.write_tfrecord(tfr.scan_tfrecord("logs/").head(1), "logs/a", overwrite=True)
    assert values("logs/") == [1]


# Replacing


def test_the_refusal_says_all_that_would_be_removed():
    tfr.write_tfrecord(days({1: 1, 2: 2}), "lake/", partition_by="day")
    with pytest.raises(FileExistsError, match=r'all its 2 files \(day=1/.*, day=2/.*overwrite="partitions"'):
        tfr.write_tfrecord(days({3: 3}), "lake/", partition_by="day")
    tfr.write_tfrecord(FOUR, "t@50")
    with pytest.raises(FileExistsError, match=r"all its 50 files \(t-00000-of-00050 to t-00049-of-00050\)$"):
        tfr.write_tfrecord(FOUR, "t@2")


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("to", ["tfrecord", "parquet", "ipc"])
def test_replacing_partitions_leaves_the_others(to, resume):
    for name, table in [("old", days({1: 1, 2: 2})), ("new", days({2: 20, 3: 30})), ("none", days({1: 1}).slice(1))]:
        pq.write_table(table, name)
        tfr.convert(name, "lake/", to=to, partition_by="day", overwrite="partitions", resume=resume)
    tfr.convert("lake/", "all.parquet")
    assert pq.read_table("all.parquet") == days({1: 1, 2: 20, 3: 30})


def test_replacing_partitions_from_the_command():
    tfr.write_tfrecord(days({1: 1, 2: 2}), "lake/", partition_by="day", shards=3)
    tfr.write_tfrecord(days({2: 20}), "new")
    run_command("convert", "new", "lake/", "--to", "tfrecord", "--partition-by", "day", "--overwrite-partitions")
    assert values("lake/") == [1, 20]


def test_replacing_partitions_needs_the_same_partitions():
    tfr.write_tfrecord(days({1: 1}), "lake/", partition_by="day")
    for options, reason in [
        ({"overwrite": "partitions"}, "needs partition_by"),
        ({"overwrite": "partition", "partition_by": "day"}, "must be True, False or 'partitions'"),
        ({"overwrite": "partitions", "partition_by": "x"}, "not partitioned by x"),
        ({"overwrite": "partitions", "partition_by": ["day", "x"]}, "not partitioned by day, x"),
    ]:
        with pytest.raises(ValueError, match=reason):
            tfr.write_tfrecord(days({1: 5}), "lake/", **options)
    assert values("lake/") == [1]


def test_finishing_a_killed_write_gives_no_right_to_the_other_partitions(monkeypatch):
    for step in range(30):
        lake = f"{step}/"
        tfr.write_tfrecord(days({1: 1, 2: 2}), lake, partition_by="day")
        with monkeypatch.context() as patch, pytest.raises(Killed):
            stop_at(step, patch, for_good=True)
            tfr.write_tfrecord(days({2: 20}), lake, partition_by="day", overwrite="partitions")
            raise Killed
        with pytest.raises((FileExistsError, tfr.TFRecordError)):
            tfr.write_tfrecord(days({2: 99}), f"{lake}day=2/")
        with pytest.raises(FileExistsError):
            tfr.write_tfrecord(days({2: 20}), lake, partition_by="day")
        assert values(lake) in ([1, 2], [1, 20])


# Shard sets and standard output


@pytest.mark.parametrize(
    ("dest", "first"),
    [
        ("t.tfrecord@2", "t.tfrecord-00000-of-00002"),
        ("t.tfrecord.gz@2", "t.tfrecord-00000-of-00002.gz"),
        ("t.tfrecord@2.gz", "t.tfrecord-00000-of-00002.gz"),
        ("t@2.tfrecord", "t-00000-of-00002.tfrecord"),
        ("t.parquet@2", "t-00000-of-00002.parquet"),
        ("t@2.arrow", "t-00000-of-00002.arrow"),
    ],
)
def test_a_shard_set_is_written_where_it_is_read(dest, first):
    tfr.write_tfrecord(FOUR, "in/a")
    tfr.convert("in/a", f"out/{dest}".replace("@2", "@3"))
    tfr.convert("in/a", f"out/{dest}", overwrite=True)
    assert sorted(os.listdir("out")) == [first, first.replace("00000", "00001")]
    tfr.convert(f"out/{dest}", "back.parquet")
    assert pq.read_table("back.parquet") == FOUR


def test_shard_sets_of_the_other_writers():
    assert tfr.write_mindrecord(FOUR, "m.mindrecord@2").files == ["m.mindrecord0", "m.mindrecord1"]
    assert tfr.write_tfrecord(FOUR, "icon@2x.tfrecord").files == ["icon@2x.tfrecord"]
    tfr.write_tfrecord(FOUR, "t@2")
    assert tfr.repair("t@2", "fixed@2").files == ["fixed-00000-of-00002", "fixed-00001-of-00002"]
    assert values("fixed@2") == [1, 2, 3, 4]
    for write, reason in [
        (lambda: tfr.write_tfrecord(FOUR, "u@2", shards=3), "says @2, but shards=3"),
        (lambda: tfr.write_tfrecord(FOUR, "u@2", partition_by="x"), "exactly N files"),
        (lambda: tfr.write_tfrecord(FOUR, "u@0"), "at least 1"),
        (lambda: tfr.repair("t@2", "u@3"), "the source has 2"),
        (lambda: tfr.RecordWriter("u@2"), "one file"),
    ]:
        with pytest.raises(ValueError, match=reason):
            write()


def piped(*arguments):
    command = [sys.executable, "-m", "tfr_arrow", *arguments]
    return subprocess.run(command, env={**os.environ, "PYTHONPATH": str(ROOT)}, capture_output=True, check=True)


def test_the_commands_write_only_data_to_standard_output():
    tfr.write_tfrecord(FOUR, "a")
    converted = piped("convert", "a", "-", "--to", "parquet")
    assert pq.read_table(pa.BufferReader(converted.stdout)) == FOUR and b"wrote 4 rows" in converted.stderr
    assert piped("repair", "a", "-", "--json").stdout == Path("a").read_bytes()
    assert len(piped("index", "a", "-").stdout.splitlines()) == 4
    assert os.listdir() == ["a"]


def test_standard_output_from_python(capfdbinary):
    tfr.write_tfrecord(FOUR, "-")
    with tfr.RecordWriter("-") as writer:
        writer.write(b"last")
    *records, last = unframe(capfdbinary.readouterr().out)
    assert [parse(record)[0]["x"][0] for record in records] == [1, 2, 3, 4] and last == b"last"
    for write in (lambda: tfr.write_tfrecord(FOUR, "-", shards=2), lambda: tfr.write_mindrecord(FOUR, "-")):
        with pytest.raises(ValueError, match="standard output takes one file"):
            write()
    assert os.listdir() == []


# Writes that meet


@pytest.mark.parametrize(
    ("write", "dest", "options"),
    [
        (tfr.write_tfrecord, "out/t", {"overwrite": True}),
        (tfr.write_tfrecord, "out/t@2", {"overwrite": True}),
        (tfr.write_tfrecord, "out/", {"partition_by": "x", "overwrite": "partitions"}),
        (tfr.write_mindrecord, "out/t", {"append": True}),
    ],
)
def test_a_second_write_of_a_set_is_refused(write, dest, options, tmp_path):
    def second():
        with pytest.raises(FileExistsError, match="another write"):
            write(pa.table({"x": [9]}), dest, **options)

    files = write(interrupted_by(second), dest, **options).files
    assert sorted(values("out/")) == [1, 1, 2, 2, 3, 3, 4, 4]
    assert {name.removesuffix(".db") for name in everything(tmp_path)} == set(files)


def test_a_write_in_another_process_is_refused():
    def second():
        done = run_command("convert", "a", "out/", "--to", "tfrecord", "--overwrite", "--resume", check=False)
        assert done.returncode == 1 and "another write" in done.stderr

    tfr.write_tfrecord(FOUR, "a")
    tfr.write_tfrecord(interrupted_by(second), "out/")
    assert values("out/") == [1, 2, 3, 4] * 2


def test_a_write_of_one_partition_keeps_out_a_write_of_the_whole():
    def whole():
        with pytest.raises(FileExistsError, match=r"another write to '.*lake/day=1'"):
            tfr.write_tfrecord(days({1: 9, 2: 9}), "lake/", partition_by="day")

    tfr.write_tfrecord(interrupted_by(whole), "lake/day=1/")
    assert values("lake/") == [1, 2, 3, 4] * 2


def test_different_sets_in_one_folder_do_not_disturb_each_other():
    def write_and_read(name):
        for _ in range(40):
            tfr.write_tfrecord(FOUR, f"out/{name}@2", overwrite=True)
            assert values(f"out/{name}@2") == [1, 2, 3, 4]

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write_and_read, "abcdef"))
    assert len(os.listdir("out")) == 12


def test_in_a_bucket_a_write_removes_nothing_of_another(new_bucket):
    bucket = new_bucket()
    theirs = []

    def second(method, path, headers):
        # The first write's parts are all uploaded by the time that it begins its marker.
        if "marker" in path and not theirs:
            theirs.extend(bucket.objects() or [None])
            with pytest.raises(tfr.SchemaError):
                tfr.write_tfrecord(pa.table({"x": [[None, 1]]}), bucket.uri("t@2"))

    bucket.meddle(second)
    tfr.write_tfrecord(FOUR, bucket.uri("t@2"))
    assert len(theirs) == 2 and values(bucket.uri("t@2")) == [1, 2, 3, 4]
    assert len(bucket.client.list_objects_v2(Bucket=bucket.name)["Contents"]) == 2


def test_in_a_bucket_two_writes_that_publish_at_once_do_not_mix(new_bucket):
    bucket, both_ready = new_bucket(), threading.Barrier(2)

    def write(value):
        try:
            return tfr.write_tfrecord(interrupted_by(both_ready.wait, pa.table({"x": [value] * 2})), bucket.uri("t@4"))
        except FileExistsError:
            return None

    with ThreadPoolExecutor(2) as pool:
        winners = [value for value, result in enumerate(pool.map(write, (0, 1))) if result]
    assert len(winners) == 1 and values(bucket.uri("t@4")) == winners * 4 and len(bucket.objects()) == 4
    with pytest.raises(ValueError, match="twice"):
        tfr.convert(bucket.uri(""), bucket.uri("deep/all.parquet"))


# A full disk

FULL_DISK = """
import resource, signal, sys, tfr_arrow as tfr
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for dest, options in eval(sys.argv[1]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    tfr.convert("large", "warm/" + dest, **options)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, resource.RLIM_INFINITY))
    try:
        tfr.convert("large", dest, **options)
    except OSError as error:
        print(error.filename)
"""


@posix_only
def test_a_full_disk_names_the_destination_or_the_temporary_folder(tmp_path):
    tfr.write_tfrecord(pa.table({"x": random.Random(0).sample(range(1 << 40), 30_000)}), "large")
    jobs = [("a.tfrecord", {}), ("b.tfrecord", {"shuffle": 1}), ("out/c.parquet", {}), ("d.arrow", {"shards": 2})]
    jobs += [
        ("e.mindrecord", {}),
        ("f/", {"resume": True}),
        ("g.mindrecord", {"shards": 2}),
        ("memory://h", {"to": "tfrecord", "shuffle": 1}),
    ]
    (spools := tmp_path / "spools").mkdir()
    named = run_python("-c", FULL_DISK, jobs, env={"TMPDIR": str(spools)}).stdout.split()
    assert named == [dest for dest, _ in jobs[:-1]] + [str(spools)]
