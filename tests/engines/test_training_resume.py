"""Going on from a saved state: the very next batch comes, little is read again, and other states are refused."""

import gzip
import json
import random
import shutil
from itertools import islice, pairwise
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.support import example, frame, write_records
from tfr_arrow._formats.tfrecord.ranges import Range

GOLDEN = Path(__file__).parent.parent / "golden" / "training_states_v1.json"
SHUFFLES = {"none": {}, "buffer": {"shuffle_buffer": 40, "seed": 3}, "global": {"shuffle": "global", "seed": 3}}
each_shuffle = pytest.mark.parametrize("shuffle", SHUFFLES.values(), ids=SHUFFLES)


def rows_of(first, stop):
    return [{"id": n, "label": n % 3, "text": "x" * (n % 50 + 1)} for n in range(first, stop)]


def write_files(folder, compress=bytes, bounds=(0, 130, 130, 135, 140, 200, 290, 300)):
    for number, (first, stop) in enumerate(pairwise(bounds)):
        write_records(folder / f"part-{number}", rows_of(first, stop), compress)
    return folder


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def states_and_batches(batches):
    """The state before each batch and after the last, as JSON gives them back."""
    states, found = [json.dumps(batches.state_dict())], []
    for batch in batches:
        found.append(batch["id"].tolist())
        states.append(json.dumps(batches.state_dict()))
    return list(map(json.loads, states)), found


@pytest.fixture
def check_resumes(tune, chunk_bytes):
    """Save a state after each batch, and go on from some of them with other chunks, pieces and threads."""

    def check(source, batch_size=17, **options):
        tune(WINDOW_BYTES=500)
        chunk_bytes(900)
        states, batches = states_and_batches(tfr.training_batches(source, batch_size, epochs=2, **options))
        chunk_bytes(2500)
        tune(PIECE_BYTES=700, REQUEST_BYTES=3000)
        again = tfr.training_batches(source, batch_size, epochs=2, threads=3, **options)
        for done in {*range(0, len(states), 3), len(states) // 2, len(states) - 1}:
            again.load_state_dict(states[done])
            assert again.state_dict() == states[done]
            later_states, later = states_and_batches(again)
            assert later == batches[done:]
            # A job may be stopped any number of times.
            again.load_state_dict(later_states[len(later) // 2])
            assert ids(islice(again, 2)) == later[len(later) // 2 :][:2]
        assert max(len(json.dumps(state)) for state in states) < 1000
        return [row for batch in batches for row in batch]

    return check


@each_shuffle
@pytest.mark.parametrize("filter", [None, "label = 1"])
def test_plain_files(tmp_path, check_resumes, shuffle, filter):
    found = check_resumes(write_files(tmp_path), filter=filter, **shuffle)
    assert sorted(found) == sorted(2 * list(range(1, 300, 3) if filter else range(300)))


@pytest.mark.parametrize("shuffle", ["none", "buffer"])
@pytest.mark.parametrize("kind", ["gzip", "parquet", "csv", "mindrecord", "array_record"])
def test_other_sources(tmp_path, check_resumes, shuffle, kind):
    table, path = pa.Table.from_pylist(rows_of(0, 300)), tmp_path / f"rows.{kind}"
    if kind == "gzip":
        path = write_files(tmp_path, gzip.compress)
    elif kind == "parquet":
        pq.write_table(table, path, row_group_size=70)
    elif kind == "csv":
        pl.from_arrow(table).write_csv(path)
    elif kind == "mindrecord":
        tfr.write_mindrecord(table.append_column("wide", [[bytes(900)] * 300]), path, page_size=1 << 15)
    else:
        pytest.importorskip("array_record")
        tfr.write_array_record(table, path)
    assert sorted(check_resumes(path, 37, **SHUFFLES[shuffle])) == sorted(2 * list(range(300)))


@pytest.mark.parametrize("shuffle", ["none", "buffer"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("options", [{}, {"equal_shards": True}, {"row_index_name": "row", "filter": "row % 2 = 0"}])
def test_shards(tmp_path, tune, check_resumes, shuffle, compress, options):
    tune(MOST_BYTES_COUNTED=0)
    write_files(tmp_path, compress, (0, 290, 301))
    found = check_resumes(tmp_path, 10, shard=(1, 3), **options, **SHUFFLES[shuffle])
    assert "filter" not in options or sorted(set(found)) == list(range(100, 200, 2))


@each_shuffle
@pytest.mark.parametrize("shard", [None, (1, 2)])
def test_skipped_damage(tmp_path, tune, check_resumes, shuffle, shard):
    tune(MOST_BYTES_COUNTED=0)
    records = [frame(example(row)) for row in rows_of(0, 200)]
    for n in range(7, 200, 20):
        records[n], records[n + 9] = frame(b"\xff\xff"), records[n + 9][:-5] + b"\xee" + records[n + 9][-4:]
    (tmp_path / "damaged").write_bytes(b"".join(records))
    found = check_resumes(tmp_path, shard=shard, on_error="skip", on_problem=lambda problem: None, **shuffle)
    assert shard or sorted(set(found)) == [n for n in range(200) if n % 20 not in (7, 16)]


@pytest.mark.parametrize("shuffle", [{"shuffle_buffer": 40}, {"shuffle": "global"}])
def test_a_state_brings_the_seed_that_was_drawn(tmp_path, shuffle):
    write_files(tmp_path)
    first, second = (tfr.training_batches(tmp_path, 50, epochs=None, **shuffle) for _ in range(2))
    list(islice(first, 8))
    second.load_state_dict(first.state_dict())
    assert ids(islice(second, 9)) == ids(islice(first, 9))


@each_shuffle
def test_a_copy_of_the_files_or_a_new_catalog_changes_nothing(tmp_path, shuffle):
    states, batches = states_and_batches(tfr.training_batches(write_files(tmp_path / "here"), 64, **shuffle))
    there = shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copyfile)
    tfr.write_catalog(there, tmp_path / "catalog")
    again = tfr.training_batches(there, 64, catalog=tmp_path / "catalog", **shuffle)
    again.load_state_dict(states[2])
    assert ids(again) == batches[2:]


@pytest.mark.parametrize("shuffle", ["none", "buffer"])
def test_a_plain_file_is_not_read_again(tmp_path, tune, chunk_bytes, monkeypatch, shuffle):
    tune(WINDOW_BYTES=5000)
    chunk_bytes(5000)
    path = write_records(tmp_path / "rows", rows_of(0, 3000))
    states, batches = states_and_batches(tfr.training_batches(path, 100, **SHUFFLES[shuffle]))
    again = tfr.training_batches(path, 100, **SHUFFLES[shuffle])
    again.load_state_dict(states[27])
    starts, read = [], Range.read
    monkeypatch.setattr(Range, "read", lambda self, *rest: (starts.append(self.start), read(self, *rest))[1])
    assert ids(again) == batches[27:]
    # The first record is looked at again, since it may hold the columns' types.
    assert 0.8 * path.stat().st_size < min(start for start in starts if start > 20_000)


def test_compressed_files_that_are_finished_are_not_opened_again(tmp_path, chunk_bytes):
    chunk_bytes(900)
    write_files(tmp_path, gzip.compress)
    first, again = (tfr.training_batches(tmp_path, 50) for _ in range(2))
    list(islice(first, 5))
    again.load_state_dict(first.state_dict())
    first.close()
    for number in range(5):
        (tmp_path / f"part-{number}").unlink()
    assert ids(again) == [list(range(250, 300))]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch_size": 9}, "batch_size: 8 then, 9 now"),
        ({"seed": 2}, "seed: 1 then, 2 now"),
        ({"shuffle_buffer": 31}, "shuffle_buffer: 30 then, 31 now"),
        ({"shuffle_buffer": None, "shuffle": "global"}, 'shuffle: not given then, "global" now'),
        ({"shard": (1, 2)}, r"shard: not given then, \[1, 2\] now"),
        ({"epochs": 2}, "epochs: 1 then, 2 now"),
        ({"columns": ["id"]}, "columns: not given then"),
        ({"filter": pc.field("id").isin([*range(50), 61, *range(99, 150)])}, "filter changed"),
        ({"filter": pl.col("id") > 1}, "filter changed"),
        ({"defaults": {"id": 0}}, "defaults"),
        ({"on_error": "skip"}, "on_error"),
        ({"schema_overrides": {"id": pa.int32()}}, "schema_overrides"),
    ],
)
def test_a_state_of_other_arguments_is_refused(tmp_path, changes, message):
    condition = pc.field("id").isin([*range(50), 60, *range(99, 150)])
    options = {"batch_size": 8, "shuffle_buffer": 30, "seed": 1, "filter": condition}
    state = tfr.training_batches(write_files(tmp_path), **options).state_dict()
    with pytest.raises(ValueError, match=f"another run.*{message}"):
        tfr.training_batches(tmp_path, **options | changes).load_state_dict(state)


@each_shuffle
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: path.unlink(), "the number of files: 7 then, 6 now"),
        (lambda path: path.rename(path.with_name("part-9")), "the files' names changed"),
        (lambda path: write_records(path, rows_of(290, 299)), "the files' sizes"),
        (lambda path: write_records(path, rows_of(390, 400)), r"\(the files' contents changed\)"),
    ],
    ids=["removed", "renamed", "shorter", "rewritten"],
)
def test_a_state_of_other_files_is_refused(tmp_path, shuffle, change, message):
    state = tfr.training_batches(write_files(tmp_path), 8, **shuffle).state_dict()
    change(tmp_path / "part-6")
    with pytest.raises(ValueError, match=message):
        tfr.training_batches(tmp_path, 8, **shuffle).load_state_dict(state)


@each_shuffle
def test_a_damaged_or_foreign_state_is_refused_and_changes_nothing(tmp_path, shuffle):
    states, expected = states_and_batches(tfr.training_batches(write_files(tmp_path), 50, **shuffle))
    batches, draw, text = tfr.training_batches(tmp_path, 50, **shuffle), random.Random(0), json.dumps(states[3])
    next(batches)
    strays = [None, 0, -1, 2**70, 1.5, "", "x", b"x", [], [0], {}, {1: 2, "a": 3}, object(), float("nan")]
    damaged = [*strays, text, {"epoch": 1}, states[3] | {"more": 1}]
    for name in states[3]:
        damaged += [{key: value for key, value in states[3].items() if key != name}]
        damaged += [states[3] | {name: stray} for stray in strays]
    for _ in range(3000):
        at = draw.randrange(len(text))
        try:
            damaged.append(json.loads(text[:at] + draw.choice('0159-."[]{},a ') * draw.randrange(2) + text[at + 1 :]))
        except json.JSONDecodeError:
            continue
    for state in damaged:
        if state != states[3]:
            with pytest.raises(ValueError, match=r"is not a state|is damaged|upgrade it"):
                batches.load_state_dict(state)
    assert ids(batches) == expected[1:]


def golden_source(folder):
    """Large enough for several windows and, when sharded, to be divided by bytes."""
    rows = [{"id": n, "label": n % 3, "data": bytes(3000 + n % 7 * 1000)} for n in range(6000)]
    for number, (first, stop) in enumerate([(0, 3500), (3500, 3510), (3510, 4000), (4000, 4700), (4700, 6000)]):
        write_records(folder / f"part-{number}", rows[first:stop])
    return folder


GOLDEN_CASES = {
    "in order": {},
    "buffer": {"shuffle_buffer": 100, "seed": 7},
    "large buffer, no seed": {"shuffle_buffer": 4000},
    "buffer, shard by bytes": {"shuffle_buffer": 100, "seed": 7, "shard": (0, 2)},
    "buffer, equal shard, filter": {
        "shuffle_buffer": 100, "seed": 7, "shard": (2, 3), "equal_shards": True, "filter": "label <> 1",
    },
    "buffer of decoded rows": {"shuffle_buffer": 100, "seed": 7, "row_index_name": "row"},
    "global": {"shuffle": "global", "seed": 7, "defaults": {"id": 0}, "schema_overrides": {"label": pa.int8()}},
    "global, shard, filter": {"shuffle": "global", "seed": 7, "shard": (1, 3), "filter": "label <> 1"},
}  # fmt: skip


def test_states_of_version_1_still_lead_to_the_same_rows(tmp_path):
    """Each case has a state from its second epoch, the next rows, and a checksum of the order of all the rest."""
    source, golden = golden_source(tmp_path), json.loads(GOLDEN.read_text())
    assert golden.keys() == GOLDEN_CASES.keys()
    for name, options in GOLDEN_CASES.items():
        batches = tfr.training_batches(source, 50, epochs=3, **options)
        batches.load_state_dict(golden[name]["state"])
        rest = [row for batch in ids(batches) for row in batch]
        assert rest[:10] == golden[name]["next"], name
        assert sum(place * row for place, row in enumerate(rest)) == golden[name]["checksum"], name
