"""However a write ends, what has a final name is whole, and old and new files never pass for one set."""

import os
import random
import signal
import stat
import sys
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.support import parse, run_python, unframe
from tfr_arrow._storage.stores import LocalStore

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals, limits and modes")


def table(age, rows=12):
    return pa.table({"age": [age] * rows, "id": range(rows), "odd": [row % 2 for row in range(rows)]})


def everything(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def ages_that_other_programs_see(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and "/." not in f"/{path.relative_to(folder)}"]
    if any(path.suffix == ".parquet" for path in paths):
        return {age for path in paths for age in pq.ParquetFile(path).read()["age"].to_pylist()}
    return {parse(payload)[0]["age"][0] for path in paths for payload in unframe(path.read_bytes())}


def test_an_existing_output_needs_overwrite_which_removes_only_its_own_set(tmp_path):
    tfr.write_tfrecord(table(0), tmp_path / "t", shards=4)
    bystanders = {"t", "t2-00000-of-00001", "t-00000-of-00004.gz", "t-00000-of-00004.json", "at-00000-of-00004"}
    for name in bystanders:
        (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        tfr.write_tfrecord(table(1), tmp_path / "t", shards=2)
    tfr.write_tfrecord(table(1), tmp_path / "t", shards=2, overwrite=True)
    assert everything(tmp_path).keys() == bystanders | {"t-00000-of-00002", "t-00001-of-00002"}


@pytest.mark.parametrize(
    ("to", "ending"),
    [("tfrecord", "-c000.tfrecord"), ("tfrecord", ".c000.tfrecord.bz2"), ("parquet", "-c000.snappy.parquet")],
)
def test_parts_that_spark_wrote_are_an_existing_output(tmp_path, to, ending):
    tfr.write_tfrecord(table(1), tmp_path / "source")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / f"part-00000-0b1f4a6e-5c1d-4e0a-9d55-3f2c8a7b6e10{ending}").write_text("old rows")
    with pytest.raises(FileExistsError, match="0b1f4a6e"):
        tfr.convert(tmp_path / "source", f"{tmp_path}/out/", to=to)
    tfr.convert(tmp_path / "source", f"{tmp_path}/out/", to=to, overwrite=True)
    assert len(everything(tmp_path / "out")) == 1
    assert tfr.read_table(tmp_path / "out") == table(1)


def test_overwriting_a_folder_removes_the_partitions_that_are_gone(tmp_path):
    tfr.write_tfrecord(table(0), tmp_path, partition_by="id")
    (tmp_path / "id=5" / "notes.txt").write_text("mine")
    tfr.write_tfrecord(table(1, rows=2), tmp_path, partition_by="id", overwrite=True, compression="gzip")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["id=0", "id=1", "id=5"]
    assert tfr.read_table(tmp_path) == table(1, rows=2)


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize(
    "options", [{}, {"max_rows_per_file": 999, "compression": "gzip"}, {"shards": 2}, {"partition_by": "odd"}]
)
def test_a_failing_source_leaves_the_old_output_and_no_threads(options, failure, tmp_path):
    def batches():
        yield from table(1, 20_000).to_batches() * 8
        raise failure

    tfr.write_tfrecord(table(0), tmp_path / "t", **options)
    before, threads = everything(tmp_path), threading.active_count()
    with pytest.raises(failure):
        reader = pa.RecordBatchReader.from_batches(table(1).schema, batches())
        tfr.write_tfrecord(reader, tmp_path / "t", overwrite=True, threads=3, **options)
    assert everything(tmp_path) == before
    assert threading.active_count() <= threads


class Killed(BaseException):
    pass


def stop_at(step, patch, *, for_good):
    """Fail one change to the disk, or like a killed process that one and all after it."""
    steps = iter(range(10**6))

    def guarded(call):
        def run(*arguments):
            number = next(steps)
            if number == step or (for_good and number > step):
                raise Killed
            return call(*arguments)

        return run

    for name in ("create", "make_folder", "sync", "move", "remove", "remove_if_empty"):
        patch.setattr(LocalStore, name, guarded(getattr(LocalStore, name)))


@pytest.mark.parametrize("for_good", [True, False], ids=["killed", "interrupted"])
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("t.tfrecord", {}, {}),
        ("t.tfrecord", {"shards": 3}, {"shards": 3}),
        ("t.tfrecord", {"shards": 3}, {"shards": 2}),
        ("t.tfrecord/", {"partition_by": ["odd", "age"]}, {"partition_by": "odd"}),
        ("t.parquet/", {"max_rows_per_file": 4}, {"max_rows_per_file": 6}),
    ],
)
def test_stopping_at_each_step(name, old, new, for_good, tmp_path, monkeypatch):
    sources = [tfr.write_tfrecord(table(age), tmp_path / f"source{age}").files for age in (0, 1)]
    for step in range(1000):
        folder = tmp_path / str(step)
        tfr.convert(sources[0], f"{folder}/{name}", **old)
        with monkeypatch.context() as patch:
            stop_at(step, patch, for_good=for_good)
            try:
                tfr.convert(sources[1], f"{folder}/{name}", overwrite=True, **new)
                break
            except Killed:
                pass
        assert len(ages_that_other_programs_see(folder)) <= 1
        try:
            tfr.convert(folder, tmp_path / "seen.arrow", overwrite=True)
        except (tfr.TFRecordError, FileNotFoundError) as error:
            assert for_good and ("being replaced" in str(error) or "no data files" in str(error))
        else:
            assert pa.ipc.open_file(tmp_path / "seen.arrow").read_all().sort_by("id") in (table(0), table(1))
        files = tfr.convert(sources[1], f"{folder}/{name}", overwrite=True, **new).files
        assert {str(folder / name) for name in everything(folder)} == set(files)
    assert step > 3


def test_writing_over_the_input_survives_a_kill_at_each_step(tmp_path, monkeypatch):
    for step in range(30):
        dest = tmp_path / str(step) / "t.tfrecord"
        tfr.write_tfrecord(table(0), dest, shards=3)
        with monkeypatch.context() as patch, pytest.raises(Killed):
            stop_at(step, patch, for_good=True)
            tfr.convert(f"{dest}-*", dest, shards=2, overwrite=True)
            raise Killed
        tfr.convert(f"{dest}-*", dest, shards=2, overwrite=True)
        assert tfr.read_table(dest.parent) == table(0)


def test_what_replaces_a_file_is_synced_first(tmp_path, monkeypatch):
    tfr.write_tfrecord(table(0), tmp_path / "t")
    synced, sync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (synced.append(ages_that_other_programs_see(tmp_path)), sync(file)))
    tfr.write_tfrecord(table(1), tmp_path / "t", overwrite=True)
    assert synced == [{0}]


FULL_DISK = """
import resource, signal, sys, tfr_arrow as tfr
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for dest, options in eval(sys.argv[2]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    tfr.convert(sys.argv[1], "warm/" + dest, overwrite=True, **options)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, resource.RLIM_INFINITY))
    try:
        tfr.convert(sys.argv[1], "out/" + dest, overwrite=True, **options)
    except OSError:
        print("refused")
"""


@posix_only
def test_a_full_disk(tmp_path):
    jobs = [("a.tfrecord", {}), ("b.tfrecord.gz", {"shards": 2}), ("c.tfrecord", {"shuffle": 1})]
    jobs += [("d.parquet", {}), ("e.arrow", {})]
    small = tfr.write_tfrecord(table(0), tmp_path / "small").files
    for dest, options in jobs:
        tfr.convert(small, tmp_path / "out" / dest, **options)
    before = everything(tmp_path / "out")
    tfr.write_tfrecord({"noise": random.Random(0).sample(range(1 << 40), 30_000)}, tmp_path / "large")
    assert run_python("-c", FULL_DISK, "large", jobs, cwd=tmp_path).stdout.split() == ["refused"] * len(jobs)
    assert everything(tmp_path / "out") == before


SIGNALLED = """
import os, sys, pyarrow as pa, tfr_arrow as tfr
batch = pa.record_batch({"age": [1] * 200_000})
def batches():
    for count in range(10**6):
        if count == 12:
            os.kill(os.getpid(), int(sys.argv[1]))
        yield batch
reader = pa.RecordBatchReader.from_batches(batch.schema, batches())
tfr.write_tfrecord(reader, "t", max_rows_per_file=10**5, overwrite=True)
"""


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_real_signals(name, tmp_path):
    tfr.write_tfrecord(table(0), tmp_path / "t", shards=2)
    before, number = everything(tmp_path), getattr(signal, name)
    assert run_python("-c", SIGNALLED, int(number), cwd=tmp_path, check=False).returncode == -number
    left = everything(tmp_path).keys() - before.keys()
    assert bool(left) == (name == "SIGKILL") and all(name.startswith(".") for name in left)
    assert tfr.read_table(tmp_path) == table(0)
    tfr.write_tfrecord(table(0), tmp_path / "t", shards=2, overwrite=True)
    assert everything(tmp_path) == before


@posix_only
def test_odd_destinations(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    for name, reason in [("pipe", "pipe or a device"), ("folder", "end it with /")]:
        with pytest.raises(OSError, match=reason):
            tfr.write_tfrecord(table(0), tmp_path / name, overwrite=True)
    with pytest.raises(OSError, match="too long"):
        tfr.write_tfrecord(table(0), tmp_path / ("n" * 250), shards=2)
    assert sorted(os.listdir(tmp_path)) == ["folder", "pipe"]


@posix_only
def test_two_partitions_never_share_a_folder(tmp_path):
    """A link stands in for a file system that ignores case."""
    (tmp_path / "k=a").mkdir()
    (tmp_path / "k=A").symlink_to("k=a")
    with pytest.raises(OSError, match="are the same folder"):
        tfr.write_tfrecord(pa.table({"k": ["a", "A"]}), tmp_path, partition_by="k")
    assert not everything(tmp_path)


@posix_only
def test_a_private_file_stays_private(tmp_path):
    (tmp_path / "t").touch(0o600)
    tfr.write_tfrecord(table(0), tmp_path / "t", overwrite=True)
    assert stat.S_IMODE((tmp_path / "t").stat().st_mode) == 0o600


def test_a_commit_that_version_0_2_left_unfinished_is_refused(tmp_path):
    [path] = tfr.write_tfrecord(pa.table({"a": [1]}), tmp_path / "a.tfrecord").files
    (tmp_path / ".tfr_arrow-swaps").mkdir()
    marker = tmp_path / ".tfr_arrow-swaps" / "0123456789ab-0123456789ab.json"
    marker.write_text('{"renames": {"a.tfrecord": ".tfr_arrow-0.tmp"}, "stale": ["a.tfrecord"]}')
    with pytest.raises(tfr.TFRecordError, match="is being replaced"):
        tfr.read_table(path)
