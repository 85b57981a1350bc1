"""`shuffle="global"`: one uniform order of all rows, which any number of shards share."""

import gzip
import itertools
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import example, frame, write_records
from tfr_arrow._kernels.shuffling import permute


@pytest.fixture
def source(tmp_path, tune):
    tune(REQUEST_BYTES=4000, REQUEST_ROWS_A_FILE=1)
    for number, rows in enumerate([range(700), range(0), range(700, 703), range(703, 1003)]):
        write_records(tmp_path / "data" / f"part-{number}", [{"id": n, "name": f"row {n}"} for n in rows])
    return tmp_path / "data"


def shuffled(source, batch_size=16, **options):
    return tfr.training_batches(source, batch_size, shuffle="global", **{"seed": 1} | options)


def ids(batches):
    return [row for batch in batches for row in batch["id"].tolist()]


def in_turn(shards):
    return ids(batch for step in itertools.zip_longest(*shards) for batch in step if batch)


def test_each_epoch_has_all_rows_in_a_new_order(source):
    batches = list(shuffled(source, epochs=2, row_index_name="row"))
    assert [len(batch["id"]) for batch in batches] == [16] * 125 + [6]
    for batch in batches:
        assert batch["name"].tolist() == [f"row {n}" for n in batch["id"]] and (batch["row"] == batch["id"]).all()
    first, second = np.reshape(ids(batches), (2, -1))
    assert sorted(first) == sorted(second) == list(range(1003))
    assert np.abs(np.corrcoef([first, second, range(1003)]) - np.eye(3)).max() < 0.12
    assert ids(shuffled(source, 100, threads=1)) == first.tolist() != ids(shuffled(source, seed=2))
    assert ids(shuffled(source, seed=None)) != ids(shuffled(source, seed=None))


def test_all_orders_of_a_few_rows_are_equally_likely(tmp_path):
    path = write_records(tmp_path / "rows", [{"id": n} for n in range(4)])
    counts = Counter(map(tuple, np.reshape(ids(shuffled(path, 4000, epochs=4800)), (-1, 4))))
    # Chi-squared with 23 degrees of freedom passes 50 once in a thousand times.
    assert len(counts) == 24 and sum((count - 200) ** 2 / 200 for count in counts.values()) < 50


def test_a_place_in_a_vast_order_needs_no_memory():
    places = np.arange(100_000)
    permute(places, 10**15, 7)
    assert len(set(places)) == 100_000 and abs(np.corrcoef(places[1:], places[:-1])[0, 1]) < 0.02
    assert np.abs(np.histogram(places, 10, (0, 10**15))[0] - 10_000).max() < 400


@pytest.mark.parametrize("options", [{}, {"equal_shards": True}, {"filter": "id % 3 = 1"}, {"seed": None}])
def test_shards_take_turns_in_one_order(source, options):
    whole = ids(shuffled(source, epochs=2, **options | {"seed": options.get("seed", 1) or 0}))
    assert "filter" not in options or sorted(whole[:334]) == list(range(1, 1003, 3))
    for count in (2, 5):
        assert in_turn([shuffled(source, epochs=2, shard=(n, count), **options) for n in range(count)]) == whole


@pytest.mark.parametrize(
    ("batch_size", "drop_last", "sizes"),
    [(100, False, [100, 100, 50]), (100, True, [100, 100]), (250, False, [250])],
)
def test_equal_shards_have_as_many_batches(source, batch_size, drop_last, sizes):
    for index in range(4):
        batches = shuffled(source, batch_size, shard=(index, 4), equal_shards=True, drop_last=drop_last)
        found = [len(batch["id"]) for batch in batches]
        assert found[:-1] == sizes[:-1] and found[-1] - sizes[-1] in (0, 1)


@pytest.mark.parametrize("filter", [None, "id % 3 = 1"])
def test_a_job_goes_on_with_other_numbers_of_shards(source, filter):
    options, state, found = {"epochs": 3, "filter": filter}, None, []
    for count, batch_size, steps in [(4, 16, 7), (3, 16, 9), (1, 64, 2), (7, 5, None)]:
        shards = [shuffled(source, batch_size, shard=(n, count), **options) for n in range(count)]
        for shard in shards if state else ():
            shard.load_state_dict(state)
        found += in_turn([islice(shard, steps) for shard in shards])
        state = shards[-1].state_dict()
    assert found == ids(shuffled(source, **options))


def test_offsets_may_come_from_an_index_or_a_catalog(source, tmp_path):
    expected = ids(shuffled(source))
    tfr.write_catalog(source, tmp_path / "catalog")
    assert ids(shuffled(source, catalog=tmp_path / "catalog")) == expected
    tfr.write_index(source)
    assert ids(shuffled(source)) == expected


def test_mindrecord(tmp_path):
    tfr.write_mindrecord(pa.table({"id": range(500)}), tmp_path / "rows.mindrecord", shards=2)
    found = ids(shuffled(tmp_path))
    assert found != sorted(found) == list(range(500))


def test_errors_name_the_record(tmp_path):
    path = write_records(tmp_path / "rows", [{"id": 1, "n": 1}] * 70 + [{"id": 1}] + [{"id": 1, "n": 1}] * 30)
    size = len(frame(example({"id": 1, "n": 1})))
    with pytest.raises(tfr.SchemaError, match=rf"record 70, byte {70 * size}: feature 'n' has no value"):
        list(shuffled(path))
    tfr.write_index(path)
    content = bytearray(path.read_bytes())
    content[50 * size + 20] ^= 1
    path.write_bytes(content)
    with pytest.raises(tfr.CorruptRecordError, match="record 50"):
        list(shuffled(path, columns=["id"], infer_schema_bytes=100))


def test_what_cannot_be_shuffled_is_refused(tmp_path, source):
    with pytest.raises(tfr.TFRecordError, match=r"gzip-compressed.*tfr-arrow convert"):
        shuffled(write_records(tmp_path / "rows.gz", [{"id": 1}], gzip.compress))
    with pytest.raises(ValueError, match="leave out shuffle_buffer"):
        shuffled(source, shuffle_buffer=10)
    with pytest.raises(ValueError, match="shuffle must be 'global' or None, not True"):
        tfr.training_batches(source, 4, shuffle=True)


def test_endless_epochs_of_nothing_end(source):
    assert ids(shuffled(source, epochs=None, filter="id < 0")) == []
    for options in ({}, {"shuffle_buffer": 5}):
        assert ids(tfr.training_batches(source, 4, epochs=None, filter="id < 0", **options)) == []


def test_scattered_records_of_a_large_file(tmp_path):
    path = write_records(tmp_path / "rows", [{"id": n, "pad": b"\xff" * (n % 900)} for n in range(9000)])
    batches = shuffled(path, 50, shard=(3, 20))
    first = next(batches)
    assert list(map(len, first["pad"])) == (first["id"] % 900).tolist()
    batches = shuffled(path, 50, shard=(3, 20))
    path.write_bytes(path.read_bytes()[:2_000_000])
    with pytest.raises(tfr.TFRecordError, match="the file changed"):
        next(batches)
