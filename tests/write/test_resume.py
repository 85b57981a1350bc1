"""Conversions that go on after a kill or a failure, on one machine."""

import gzip
import io
import json
import os
import random
import shutil
import signal
import threading
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

import tfr_arrow as tfr
from tests.s3_server import serving_s3
from tests.support import ROOT, example, frame, parse, run_command, run_python, unframe, write_records
from tfr_arrow._scan.dividing import tasks as scan_tasks
from tfr_arrow._storage import journal
from tfr_arrow._storage.stores import LocalStore
from tfr_arrow._write import tasks as write_tasks

ROWS = 4000


@pytest.fixture(autouse=True)
def small_tasks(tune):
    tune(LEAST_TASK_BYTES=20_000)


@pytest.fixture
def source(tmp_path):
    """A plain file to be cut, a compressed one, and last a record that widens the schema."""
    write_records(tmp_path / "in" / "a", [{"id": number, "site": f"site-{number}"} for number in range(3000)])
    write_records(tmp_path / "in" / "b", [{"id": number} for number in range(3000, ROWS - 1)], gzip.compress)
    write_records(tmp_path / "in" / "c", [{"id": ROWS - 1, "site": ["x", "y"], "late": 0.5}])
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def tasks_run(monkeypatch):
    """The plans of the tasks that were read for their schema, and of those that were written."""
    run = {"read": [], "wrote": []}
    look, write = scan_tasks._look, write_tasks._Conversion.__call__
    monkeypatch.setattr(scan_tasks, "_look", lambda *given: run["read"].append(given[1]) or look(*given))
    monkeypatch.setattr(
        write_tasks._Conversion, "__call__", lambda *given: run["wrote"].append(given[1]) or write(*given)
    )
    return run


def convert(source, out, **options):
    return tfr.convert(source, f"{out}/", resume=True, **options)


def interrupt(source, out, share=0.6, phase=2, **options):
    """Stop as Ctrl-C would, at a share of the first pass over the source or of the second."""
    ends = []

    def progress(done, total):
        if len(ends) + 1 == phase and done >= share * total:
            raise KeyboardInterrupt
        ends.extend([done] * (done == total))

    with pytest.raises(KeyboardInterrupt):
        convert(source, out, progress=progress, threads=1, **options)
    assert not list(out.glob("[!.]*"))


def contents(result):
    return {Path(path).name: Path(path).read_bytes() for path in result.files}


def ids(result):
    return pq.read_table(result.files)["id"].to_pylist()


KILLED = """
import os, signal, sys, pyarrow.compute as pc, tfr_arrow as tfr
from tfr_arrow._write import tasks as write_tasks
from tfr_arrow._storage import journal
write_tasks.LEAST_TASK_BYTES, journal.WAITING_SHARE = 20_000, 0
write, calls = write_tasks._Conversion.__call__, []
def dying(*given):
    calls.append(write(*given))
    return calls[-1] if len(calls) < 7 else os.kill(os.getpid(), signal.SIGKILL)
write_tasks._Conversion.__call__ = dying
tfr.convert(*sys.argv[1:3], to=sys.argv[3], filter=~pc.field("id").isin([5, 3500]), resume=True, threads=1)
"""


@pytest.mark.parametrize("to", ["parquet", "ipc", "tfrecord"])
@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_after_a_kill_only_what_is_left_is_done(source, out, tmp_path, tasks_run, to):
    options = {"to": to, "filter": ~pc.field("id").isin([5, 3500])}
    assert run_python("-c", KILLED, source, f"{out}/", to, check=False).returncode == -signal.SIGKILL
    assert not list(out.glob("[!.]*"))
    resumed = convert(source, out, **options)
    read, wrote = len(tasks_run["read"]), len(tasks_run["wrote"])
    clean = convert(source, tmp_path / "clean", **options)
    assert read <= 2 and wrote == len(clean.files) - 6
    assert contents(resumed) == contents(clean)
    assert len(list(out.iterdir())) == len(resumed.files) + 1
    if to == "tfrecord":
        found = [parse(payload)[0]["id"][0] for data in contents(resumed).values() for payload in unframe(data)]
        assert found == [number for number in range(ROWS) if number not in (5, 3500)]
    else:
        tables = [
            pq.read_table(path) if to == "parquet" else pa.ipc.open_file(path).read_all() for path in resumed.files
        ]
        assert pa.concat_tables(tables).to_pylist() == tfr.read_table(source, filter=options["filter"]).to_pylist()


def test_inference_resumes_too(source, out, tmp_path, tasks_run):
    interrupt(source, out, phase=1)
    tasks_run["read"].clear()
    resumed = convert(source, out)
    assert len(tasks_run["read"]) < 0.7 * len(resumed.files)
    assert pq.read_table(resumed.files).to_pylist() == tfr.read_table(source).to_pylist()


def test_a_finished_job_is_not_done_again(source, out, tasks_run):
    first = convert(source, out)
    tasks_run["wrote"].clear()
    assert (convert(source, out), tasks_run["wrote"]) == (first, [])
    with pytest.raises(FileExistsError):
        convert(source, out, columns=["id"])
    os.remove(first.files[1])
    with pytest.raises(FileExistsError):
        convert(source, out)
    assert ids(convert(source, out, overwrite=True)) == list(range(ROWS))
    for path in first.files:
        os.remove(path)
    assert pq.read_table(convert(source, out, columns=["id"]).files).column_names == ["id"]


def edit_in_place(source):
    write_records(source / "c", [{"id": ROWS - 1, "site": ["x", "z"], "late": 0.5}])
    os.utime(source / "c", (1, 1))


@pytest.mark.parametrize(
    ("name", "change", "options"),
    [
        ("the input files", edit_in_place, {}),
        ("the input files", lambda source: write_records(source / "d", [{"id": ROWS}]), {}),
        ("the input files", lambda source: (source / "b").unlink(), {}),
        ("columns", None, {"columns": ["id"]}),
        ("filter", None, {"filter": pc.field("id") > 7}),
        ("schema_overrides", None, {"schema_overrides": {"id": pa.int32()}}),
        ("compression", None, {"compression": "zstd"}),
    ],
)
def test_a_change_is_noticed(source, out, tmp_path, name, change, options):
    interrupt(source, out)
    before = sorted(out.iterdir())
    if change:
        change(source)
    with pytest.raises(tfr.TFRecordError, match=f"cannot resume: {name} changed .* overwrite=True"):
        convert(source, out, **options)
    assert sorted(out.iterdir()) == before
    result = convert(source, out, overwrite=True, **options)
    assert contents(result) == contents(convert(source, tmp_path / "clean", **options))
    assert len(list(out.iterdir())) == len(result.files) + 1


def test_the_old_output_stays_until_the_new_one_is_whole(source, out, tasks_run):
    old = convert(source, out, columns=["id"])
    before = contents(old)

    def stop_late(done, total):
        if len(tasks_run["wrote"]) >= len(old.files) + 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        convert(source, out, overwrite=True, progress=stop_late, threads=1)
    assert contents(old) == before
    tasks_run["wrote"].clear()
    assert "late" in pq.read_table(convert(source, out, overwrite=True).files).column_names
    assert len(tasks_run["wrote"]) == len(old.files) - 4


@pytest.mark.parametrize("moves", [0, 1, 4])
def test_a_failure_while_publishing_is_mended_without_writing(source, out, monkeypatch, tasks_run, moves):
    move, left = LocalStore.move, [None] * moves

    def failing(*given):
        if not left:
            raise OSError("unplugged")
        left.pop()
        move(*given)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="unplugged"):
        patch.setattr(LocalStore, "move", failing)
        convert(source, out)
    tasks_run["wrote"].clear()
    assert (ids(convert(source, out)), tasks_run["wrote"]) == (list(range(ROWS)), [])


def test_lost_parts_and_damaged_pages_only_cost_work(source, out, tmp_path):
    interrupt(source, tmp_path / "interrupted")
    draw = random.Random(8)
    for _ in range(25):
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(tmp_path / "interrupted", out)
        for path in draw.sample(sorted(out.iterdir()), 4):
            data = bytearray(path.read_bytes())
            place = draw.randrange(len(data))
            if draw.random() < 0.3:
                path.unlink()
            elif path.suffix == ".tmp" or draw.random() < 0.3:
                path.write_bytes(data[:place])
            else:
                data[max(place, 14)] = draw.choice(b'0123456789"[]{}x\xff')
                path.write_bytes(data)
        assert ids(convert(source, out)) == list(range(ROWS))


def rewrite_pages(out, edit):
    for path in out.glob("*journal*"):
        page = json.loads(path.read_text())
        edit(page)
        path.write_text(json.dumps(page | {"digest": journal.digest([page["job"], page["notes"]])}))


def test_a_later_versions_journal_is_refused(source, out):
    interrupt(source, out)
    rewrite_pages(out, lambda page: page.update(version=2))
    with pytest.raises(tfr.TFRecordError, match="a later version"):
        convert(source, out)


def test_a_journal_cannot_send_a_part_out_of_the_folder(source, out):
    def edit(page):
        for key, note in page["notes"].items():
            if key.startswith("wrote"):
                note["parts"][0][0] = ".."

    interrupt(source, out)
    rewrite_pages(out, edit)
    result = convert(source, out)
    assert {Path(path).parent for path in result.files} == {out}
    assert ids(result) == list(range(ROWS))


def test_a_run_without_resume_clears_what_was_kept(source, out):
    interrupt(source, out)
    assert tfr.convert(source, f"{out}/").files == list(map(str, out.iterdir()))


def test_row_numbers_run_on_across_tasks(source, out):
    options = {"row_index_name": "row", "columns": ["row", "id"], "filter": pc.field("id") > 10}
    interrupt(source, out, **options)
    numbers = list(range(11, ROWS))
    assert pq.read_table(convert(source, out, **options).files).to_pydict() == {"row": numbers, "id": numbers}


def test_a_filter_that_nothing_passes_leaves_one_part_with_the_schema(source, out):
    result = convert(source, out, filter=pc.field("id") < 0)
    assert (result.rows, len(result.files), pq.read_schema(result.files[0]).names) == (0, 1, ["id", "late", "site"])


@pytest.mark.parametrize("payload", ["example", "raw"])
def test_a_file_that_cannot_be_cut_is_converted_whole(tmp_path, out, payload):
    inner = b"".join(frame(example({"ghost": -1})) for _ in range(3000))
    path = write_records(tmp_path / "nested", [{"id": number, "blob": inner} for number in range(4)])
    result = convert(path, out, payload=payload)
    assert pq.read_table(result.files) == tfr.read_table(path, payload=payload)
    assert len(list(out.iterdir())) == len(result.files) + 1


def test_features_that_clash_across_tasks_are_refused(source, out):
    write_records(source / "c", [{"id": "text"}])
    with pytest.raises(tfr.SchemaError, match="'id'") as caught:
        convert(source, out)
    assert str(source / "a") in str(caught.value) and str(source / "c") in str(caught.value)


def test_a_manifests_count_is_checked(source, out, tmp_path):
    manifest = tmp_path / "all.list_tfrecord"
    manifest.write_text(f"{ROWS}\n{source}/a\n{source}/b\n")
    with pytest.raises(tfr.CorruptRecordError, match="it counts 4,000 records, but its files hold 3,999"):
        convert(manifest, out)


def test_partitioned_tfrecord_output(tmp_path, out):
    path = write_records(tmp_path / "in", [{"id": number, "odd": number % 2} for number in range(ROWS)])
    options = {"to": "tfrecord", "partition_by": ["odd"], "compression": "gzip"}
    interrupt(path, out, **options)
    assert convert(path, out, **options).rows == ROWS
    assert tfr.read_table(out / "odd=1")["id"].to_pylist() == list(range(1, ROWS, 2))


def test_parquet_to_tfrecord_resumes(tmp_path, out, tasks_run):
    table = pa.table({"id": range(40_000), "time": pa.array(range(40_000), pa.timestamp("ms"))})
    (tmp_path / "in").mkdir()
    for number in range(10):
        pq.write_table(table.slice(4000 * number, 4000), tmp_path / "in" / f"{number}.parquet")
    interrupt(tmp_path / "in", out, phase=1, to="tfrecord")
    tasks_run["wrote"].clear()
    assert len(convert(tmp_path / "in", out, to="tfrecord").files) == 10
    assert 0 < len(tasks_run["wrote"]) <= 4
    assert tfr.read_table(out) == table


@pytest.mark.parametrize("to", ["parquet", "tfrecord"])
def test_types_stored_in_the_first_record_reach_every_task(tmp_path, out, to):
    table = pa.table({"time": pa.array(range(ROWS), pa.timestamp("ms")), "exact": [n / 3 for n in range(ROWS)]})
    files = convert(tfr.write_tfrecord(table, tmp_path / "in").files, out, to=to).files
    read = pq.read_table if to == "parquet" else tfr.read_table
    assert len(files) > 2 and pa.concat_tables(map(read, files)) == table


def test_resuming_through_a_file_system(source, out, tmp_path, tasks_run):
    filesystem = SubTreeFileSystem(str(tmp_path), LocalFileSystem())
    interrupt("in", Path("out"), filesystem=filesystem)
    tasks_run["wrote"].clear()
    result = convert("in", "out", filesystem=filesystem)
    assert len(tasks_run["wrote"]) < len(result.files) / 2
    assert pq.read_table(out)["id"].to_pylist() == list(range(ROWS))


def test_in_a_bucket_a_rewritten_object_is_noticed(source):
    with serving_s3() as new_bucket:
        bucket = new_bucket()
        bucket.put("in/a", (source / "a").read_bytes())
        paths = f"{bucket.name}/in/", Path(bucket.name, "out")
        interrupt(*paths, filesystem=bucket.filesystem)
        interrupt(*paths, share=0, phase=1, filesystem=bucket.filesystem)
        time.sleep(1)  # S3 keeps times to the second.
        bucket.put("in/a", (source / "a").read_bytes())
        with pytest.raises(tfr.TFRecordError, match="the input files changed"):
            convert(*paths, filesystem=bucket.filesystem)
        assert convert(*paths, filesystem=bucket.filesystem, overwrite=True).rows == 3000


def test_an_interrupted_run_leaves_no_threads(source, out):
    before = set(threading.enumerate())
    interrupt(source, out)
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()


def test_requests_that_cannot_be_resumed_are_refused(source, out):
    with pytest.raises(ValueError, match=r"end .* with /"):
        tfr.convert(source, f"{out}.parquet", resume=True)
    with pytest.raises(ValueError, match="opened again by name"):
        convert(io.BytesIO((source / "a").read_bytes()), out)
    with pytest.raises(ValueError, match="engine must be one of threads, ray, spark, not 'dask'"):
        convert(source, out, engine="dask")
    for options in ({"shards": 2}, {"shuffle": 1}):
        with pytest.raises(ValueError, match=next(iter(options))):
            convert(source, out, to="tfrecord", **options)
    assert not out.exists()


def test_the_command_resumes(source, out):
    first, again = (run_command("convert", source, f"{out}/", "--resume", "--json").stdout for _ in range(2))
    assert first == again
    assert pq.read_table(json.loads(first)["files"])["id"].to_pylist() == list(range(ROWS))


def test_a_job_that_version_0_2_began_is_finished(tmp_path, monkeypatch):
    """The golden folder has the journal of this job, and the part of its first task."""
    monkeypatch.chdir(tmp_path)
    for number in range(260):
        write_records(Path(f"in/{number}"), [example({"id": number})])
        os.utime(f"in/{number}", ns=(10**18, 10**18))
    shutil.copytree(ROOT / "tests" / "golden" / "journal-v1", "out")
    [part] = [path.stat().st_ino for path in Path("out").glob("*.tmp")]
    os.link(next(Path("out").glob("*.tmp")), "held")  # So that a new file cannot get its number.
    result = tfr.convert("in/", "out/", to="tfrecord", resume=True)
    assert os.stat(result.files[0]).st_ino == part
    assert tfr.read_table("out/")["id"].to_pylist() == list(range(260))
