"""Which rows `training_batches` gives, and in what order: batching, shuffling, epochs, shards and workers."""

import gzip
import multiprocessing
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import example, frame, run_python, write_records


@pytest.fixture
def shuffling(tune, chunk_bytes):
    """Windows and chunks are made tiny."""
    tune(WINDOW_BYTES=2000)
    chunk_bytes(20_000)


def write_files(folder, sizes, compress=bytes):
    first = 0
    for number, size in enumerate(sizes):
        rows = [
            {"id": n, "name": f"row {n}", "wide": [n] * 40, "some": [n] * (n % 3 + 1)}
            | ({"odd": n / 2} if n % 2 else {})
            for n in range(first, first + size)
        ]
        write_records(folder / f"part-{number}", rows, compress)
        first += size
    return folder


def ids(batches):
    return [row for batch in batches for row in batch["id"].tolist()]


def test_only_the_last_batch_is_short(tmp_path, chunk_bytes):
    chunk_bytes(3000)
    write_files(tmp_path, [70, 0, 33])
    batches = list(tfr.training_batches(tmp_path, 50, epochs=2))
    assert [len(batch["id"]) for batch in batches] == [50, 50, 50, 50, 6]
    assert ids(batches) == [*range(103), *range(103)]
    assert ids(tfr.training_batches(tmp_path, 50, drop_last=True)) == list(range(100))
    assert ids(tfr.training_batches(tmp_path, 50, epochs=0)) == []


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("batch_size", [7, 400])
def test_shuffled_rows_stay_whole_and_come_once_an_epoch(tmp_path, shuffling, compress, batch_size):
    write_files(tmp_path, [300, 5, 0, 150, 200, 45], compress)
    batches = list(tfr.training_batches(tmp_path, batch_size, shuffle_buffer=100, seed=1, epochs=2))
    assert {len(batch["id"]) for batch in batches[:-1]} == {batch_size}
    for batch in batches:
        rows = batch["id"].tolist()
        assert batch["name"].tolist() == [f"row {n}" for n in rows]
        assert batch["wide"].tolist() == [[n] * 40 for n in rows]
        assert [some.tolist() for some in batch["some"]] == [[n] * (n % 3 + 1) for n in rows]
        assert batch["odd"].tolist() == [n / 2 if n % 2 else None for n in rows]
    first, second = ids(batches)[:700], ids(batches)[700:]
    assert sorted(first) == sorted(second) == list(range(700)) and first != second


def test_files_are_interleaved_in_a_new_order_each_epoch(tmp_path, shuffling):
    files = np.array(
        ids(tfr.training_batches(write_files(tmp_path, [250] * 8), 64, shuffle_buffer=50, seed=0, epochs=4))
    )
    starts = [frozenset(epoch[:40] // 250) for epoch in files.reshape(4, -1)]
    assert min(map(len, starts)) >= 3 and len(set(starts)) > 1


def test_a_buffer_as_large_as_the_source_shuffles_it_all(tmp_path, shuffling):
    order = ids(tfr.training_batches(write_files(tmp_path, [1500]), 64, shuffle_buffer=10**12, seed=0))
    assert abs(np.corrcoef(order, range(1500))[0, 1]) < 0.1


def test_the_seed_decides_the_order_whatever_the_threads(tmp_path, shuffling):
    write_files(tmp_path, [400, 300, 10, 200, 90])

    def order(**options):
        return ids(tfr.training_batches(tmp_path, 32, shuffle_buffer=150, epochs=2, **options))

    assert order(seed=5, threads=1) == order(seed=5, threads=2) == order(seed=5, threads=9) == order(seed=5)
    assert order(seed=5) != order(seed=6) and order() != order()


def test_the_order_of_a_large_source_does_not_follow_the_threads(tmp_path):
    """Other readers take larger chunks when they have fewer threads."""
    path = write_records(tmp_path / "large", [bytes(5000)], lambda record: record * 20_000)
    options = {"payload": "raw", "columns": ["offset"], "shuffle_buffer": 10, "seed": 0}
    one, many = (next(tfr.training_batches(path, 10_000, threads=n, **options))["offset"] for n in (1, 8))
    assert (one == many).all()


def test_epochs_of_none_repeat_for_ever_unless_there_is_nothing(tmp_path):
    write_files(tmp_path, [3])
    assert ids(islice(tfr.training_batches(tmp_path, 5, epochs=None, drop_last=True), 6)) == [0, 1, 2] * 10
    assert ids(tfr.training_batches(tmp_path, 5, epochs=None, shard=(0, 4), shuffle_buffer=9)) == []
    assert ids(tfr.training_batches(write_files(tmp_path / "empty", [0]), 5, epochs=None)) == []


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("most_counted", [0, 1 << 30])
def test_shuffled_shards_need_no_common_seed(tmp_path, shuffling, tune, compress, most_counted):
    tune(MOST_BYTES_COUNTED=most_counted)
    write_files(tmp_path, [20, 500], compress)
    parts = [ids(tfr.training_batches(tmp_path, 16, shuffle_buffer=64, shard=(index, 3))) for index in range(3)]
    assert sorted(row for part in parts for row in part) == list(range(520))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("batch_size", "epochs", "drop_last", "batches", "rows"),
    [
        (8, 1, False, 13, 403),
        (8, 1, True, 12, 384),
        (10, 1, False, 10, 400),
        (7, 3, False, 43, 1203),
        (1, 1, False, 100, 400),
    ],
)
def test_equal_shards(tmp_path, tune, compress, batch_size, epochs, drop_last, batches, rows):
    tune(MOST_BYTES_COUNTED=0)
    write_records(tmp_path / "a", [{"id": n, "pad": bytes(2000)} for n in range(13)], compress)
    write_records(tmp_path / "b", [{"id": n} for n in range(13, 403)], compress)
    options = {"equal_shards": True, "epochs": epochs, "drop_last": drop_last, "shuffle_buffer": 50}
    parts = [list(tfr.training_batches(tmp_path, batch_size, shard=(index, 4), **options)) for index in range(4)]
    assert [len(part) for part in parts] == [batches] * 4
    found = [row for part in parts for row in ids(part)]
    assert len(found) == rows and max(np.bincount(found)) == epochs


def test_equal_shards_need_a_row_each(tmp_path):
    with pytest.raises(ValueError, match="too few rows for 4 equal shards"):
        tfr.training_batches(write_files(tmp_path, [3]), 2, shard=(0, 4), equal_shards=True)


def test_skipped_records_are_reported_once_and_not_counted(tmp_path, shuffling):
    records = [frame(example({"id": n})) for n in range(130)]
    for n in range(5, 15):
        records[2 * n] = frame(b"\xff\xff") if n % 2 else records[2 * n][:-5] + b"\xee" + records[2 * n][-4:]
    (tmp_path / "damaged").write_bytes(b"".join(records))
    problems = []
    options = {"on_error": "skip", "on_problem": problems.append, "shuffle_buffer": 20, "equal_shards": True}
    parts = [ids(tfr.training_batches(tmp_path, 8, shard=(index, 3), **options)) for index in range(3)]
    assert list(map(len, parts)) == [40] * 3
    assert sorted(problem.record for problem in problems) == list(range(10, 30, 2))


def test_interleaved_files_share_max_errors_and_progress(tmp_path, shuffling):
    for name in "abc":
        write_records(tmp_path / name, [{"id": 1}, b"\xff\xff"])
    reports = []
    options = {"on_error": "skip", "on_problem": lambda problem: None, "shuffle_buffer": 5}
    assert (
        len(ids(tfr.training_batches(tmp_path, 2, max_errors=3, progress=lambda *at: reports.append(at), **options)))
        == 3
    )
    assert reports[-1] == (3 * (tmp_path / "a").stat().st_size,) * 2
    with pytest.raises(tfr.DecodeError, match="max_errors=2"):
        list(tfr.training_batches(tmp_path, 2, max_errors=2, **options))


def test_row_numbers_follow_their_rows(tmp_path):
    write_files(tmp_path, [30] * 12)
    for shard in [None, (1, 2)]:
        [batch] = tfr.training_batches(tmp_path, 999, shuffle_buffer=9, row_index_name="row", shard=shard)
        assert (batch["row"] == batch["id"]).all()


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("most_counted", [0, 1 << 30])
def test_mindrecord(tmp_path, tune, most_counted, on_error):
    tune(MOST_BYTES_COUNTED=most_counted)
    path = tmp_path / "rows.mindrecord"
    table = pa.table({"id": range(1000), "v": [[n] * 30 for n in range(1000)]})
    tfr.write_mindrecord(table, path, shards=2, page_size=1 << 15)
    readers = [tfr.read_batches(tmp_path, shard=(index, 7), on_error=on_error) for index in range(7)]
    parts = [reader.read_all()["id"].to_pylist() for reader in readers]
    assert sorted(row for part in parts for row in part) == list(range(1000)) and min(map(len, parts)) > 125
    options = {"shuffle_buffer": 99, "equal_shards": True, "on_error": on_error}
    batches = [batch for n in range(5) for batch in tfr.training_batches(tmp_path, 200, shard=(n, 5), **options)]
    assert len(batches) == 5 and sorted(ids(batches)) == list(range(1000))
    assert all((batch["v"] == batch["id"][:, None]).all() for batch in batches)


def worker_ids(folder, index):
    return ids(tfr.training_batches(folder, 16, shuffle_buffer=64, seed=3, shard=(index, 3), equal_shards=True))


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
@pytest.mark.parametrize("method", [m for m in multiprocessing.get_all_start_methods() if m != "forkserver"])
def test_worker_processes_give_what_this_one_does(tmp_path, method):
    write_files(tmp_path, [200, 100], gzip.compress)
    here = [worker_ids(tmp_path, index) for index in range(3)]
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.starmap_async(worker_ids, [(tmp_path, index) for index in range(3)]).get(100) == here


LOADER = """
import sys
import torch
import tfr_arrow as tfr

class Rows(torch.utils.data.IterableDataset):
    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        shard = worker and (worker.id, worker.num_workers)
        options = {"shuffle_buffer": 64, "equal_shards": True, "pad_to": {"some": 3}}
        return tfr.training_batches(sys.argv[1], 25, shard=shard, **options)

if __name__ == "__main__":
    for workers, context in [(0, None), *((2, method) for method in sys.argv[2:])]:
        batches = list(torch.utils.data.DataLoader(Rows(), None, num_workers=workers, multiprocessing_context=context))
        assert torch.cat([batch["id"] for batch in batches]).sort().values.tolist() == list(range(300))
        for batch in batches:
            assert batch["some"].shape == (25, 3) and batch["name"][0] == f"row {batch['id'][0]}"
            assert batch["odd"].mask.tolist() == (batch["id"] % 2 == 0).tolist()
        print(len(batches))
"""


def test_a_pytorch_loader_with_forked_and_spawned_workers(tmp_path):
    pytest.importorskip("torch", reason="PyTorch's DataLoader runs the workers")
    (tmp_path / "loader.py").write_text(LOADER)
    methods = [method for method in multiprocessing.get_all_start_methods() if method != "forkserver"]
    done = run_python(tmp_path / "loader.py", write_files(tmp_path / "data", [300]), *methods)
    assert done.stdout.split() == ["12"] * (1 + len(methods)) and "not writable" not in done.stderr


@pytest.mark.parametrize("shuffle_buffer", [None, 10])
def test_a_manifests_count_is_checked(tmp_path, shuffling, shuffle_buffer):
    names = [write_records(tmp_path / f"part{n}", [{"id": n}] * 7).name for n in range(6)]

    def rows(claimed):
        (manifest := tmp_path / "all.list_tfrecord").write_text("\n".join([str(claimed), *names]))
        return sum(len(batch["id"]) for batch in tfr.training_batches(manifest, 4, shuffle_buffer=shuffle_buffer))

    assert rows(42) == 42
    with pytest.raises(tfr.CorruptRecordError, match="counts 43 records, but its files hold 42"):
        rows(43)


@pytest.fixture
def large_records(tmp_path, tune):
    tune(WINDOW_BYTES=100_000, HOP_BYTES=70_000)
    for number, rows in enumerate([range(90), range(0), range(90, 130)]):
        write_records(tmp_path / f"part-{number}", [{"id": n, "data": b"\xff" * (20_000 - 150 * n)} for n in rows])
    return tmp_path


@pytest.mark.parametrize("options", [{}, {"shard": (1, 3)}, {"filter": "id % 2 = 0"}], ids=str)
def test_large_records_come_in_the_same_order_when_they_are_read_late(large_records, tune, options):
    def batches():
        return tfr.training_batches(large_records, 8, shuffle_buffer=20, seed=0, epochs=2, **options)

    late, states = batches(), []
    found = [batch for batch in late if not states.append(late.state_dict())]
    assert all(list(map(len, batch["data"])) == (20_000 - 150 * batch["id"]).tolist() for batch in found)
    for least in (16 << 10, 1 << 30):
        tune(LARGE_RECORD_BYTES_READ_LATE=least)
        assert ids(batches()) == ids(found)
        for done in (2, 7):
            (resumed := batches()).load_state_dict(states[done])
            assert ids(resumed) == ids(found[done + 1 :])


@pytest.mark.parametrize("damage", ["header", "payload", "cut"])
def test_damage_to_large_records_names_its_place(large_records, damage):
    path = large_records / "part-0"
    offset = tfr.read_table(path, payload="raw")["offset"][50].as_py()
    content = bytearray(path.read_bytes())
    content[offset + (3 if damage == "header" else 900)] ^= 1
    path.write_bytes(content[: offset + 800] if damage == "cut" else content)
    with pytest.raises(tfr.CorruptRecordError, match=f"part-0, record 50, byte {offset}"):
        list(tfr.training_batches(large_records, 8, shuffle_buffer=20, infer_schema_bytes=1000))
    with pytest.raises(tfr.CorruptRecordError, match=f"part-0, record 50, byte {offset}"):
        list(tfr.training_batches(large_records, 8, shuffle="global", infer_schema_bytes=1000))


def test_large_records_have_the_same_global_order_however_they_are_found(large_records, tune):
    hopped = ids(tfr.training_batches(large_records, 8, shuffle="global", seed=0))
    tune(LARGE_RECORD_BYTES_READ_LATE=1 << 30)
    assert hopped == ids(tfr.training_batches(large_records, 8, shuffle="global", seed=0))
    assert sorted(hopped) == list(range(130))
