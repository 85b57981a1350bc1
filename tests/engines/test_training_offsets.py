"""Lists and text in `training_batches`: as offsets, padded to the longest, truncated, and with their lengths."""

import random
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfr_arrow as tfr
from tests.support import example, write_records

ORDERS = {"none": {}, "buffer": {"shuffle_buffer": 50}, "global": {"shuffle": "global"}}
each_order = pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)


def plain(value):
    """Nested lists, with None for whatever is missing, and bytes for text that came as offsets."""
    if isinstance(value, np.ndarray | list):
        items = value if isinstance(value, list) else value.tolist()
        return [plain(item) if isinstance(item, np.ndarray | list) else item for item in items]
    values, offsets, missing = value
    assert offsets.dtype == np.int64 and offsets[0] == 0
    items = values.tobytes() if getattr(values, "dtype", None) == np.uint8 else plain(values)
    assert len(items) == offsets[-1] and getattr(values, "dtype", None) != np.dtype(object)
    rows = [items[start:stop] for start, stop in pairwise(offsets)]
    return rows if missing is None else [None if absent else row for row, absent in zip(rows, missing, strict=True)]


@pytest.fixture(scope="module")
def table():
    draw = random.Random(0)

    def some(make, most=4):
        return None if draw.random() < 0.1 else [make() for _ in range(draw.randrange(most))]

    def word():
        return "".join(draw.choices("aé日\0", k=draw.randrange(5)))

    return pa.Table.from_pylist([
        {
            "id": n,
            **{name: None if draw.random() < 0.1 else word() for name in ("a", "b")},
            "data": b"\xff" + draw.randbytes(n % 9),
            "ids": some(lambda: draw.randrange(1, 99), 3 + n // 40),
            "words": some(word),
            "steps": [[draw.randrange(1, 9) for _ in range(draw.randrange(4))] for _ in range(draw.randrange(4))],
            "pair": [n / 2, n / 4],
        }
        for n in range(300)
    ])  # fmt: skip


@pytest.fixture
def path(tmp_path, table, tune, chunk_bytes):
    """Slabs are tiny, so that many batches are joined from several."""
    tfr.write_tfrecord(table, tmp_path / "rows")
    tune(WINDOW_BYTES=3000, PIECE_BYTES=2000, MOST_PIECE_BYTES=3000)
    chunk_bytes(2500)
    return tmp_path / "rows"


def encoded(value):
    return value.encode() if isinstance(value, str) else list(map(encoded, value)) if type(value) is list else value


@each_order
@pytest.mark.parametrize("batch_size", [1, 7, 120])
def test_offsets_hold_every_value(path, table, order, batch_size):
    found = []
    for batch in tfr.training_batches(path, batch_size, ragged="offsets", **order):
        assert type(batch["pair"]) is np.ndarray and batch["a"].values.flags.writeable
        found += [dict(zip(batch, row, strict=True)) for row in zip(*map(plain, batch.values()), strict=True)]
    expected = [{name: encoded(value) for name, value in row.items()} for row in table.to_pylist()]
    assert sorted(found, key=lambda row: row["id"]) == expected


def test_offsets_take_defaults(path, table):
    defaults = {"a": "", "b": "?", "ids": -1, "words": []}
    [batch] = tfr.training_batches(path, 300, ragged="offsets", defaults=defaults)
    for name, default in (defaults | {"ids": [-1]}).items():
        assert batch[name].missing is None
        assert plain(batch[name]) == encoded([default if row is None else row for row in table[name].to_pylist()])


def test_offsets_of_other_layouts(tmp_path):
    hidden = pa.array(["ab", "cd", "e"]).buffers()[1:]
    table = pa.table({
        "hidden": pa.Array.from_buffers(pa.string(), 3, [pa.py_buffer(b"\x05"), *hidden]),
        "large": pa.array(["ab", None, "e"], pa.large_string()),
        "view": pa.array(["ab", None, "e"], pa.string_view()),
        "coded": pa.array(["ab", None, "e"]).dictionary_encode(),
        "fixed": pa.array([b"ab", None, b"ee"], pa.binary(2)),
    })  # fmt: skip
    with pa.ipc.new_file(tmp_path / "rows.arrow", table.schema) as writer:
        writer.write_table(table)
    for order in ({}, {"shuffle_buffer": 2}):
        [batch] = tfr.training_batches(tmp_path / "rows.arrow", 3, ragged="offsets", **order)
        for name in batch:
            assert set(plain(batch[name])) == set(encoded(table[name].to_pylist()))


def padded(rows, size, filler):
    return [row[:size] + [filler] * (size - len(row)) for row in rows]


@each_order
@pytest.mark.parametrize("most", [None, 2])
def test_longest_is_the_batchs_own(path, table, order, most):
    options = {"pad_to": "longest", "lengths": True, "defaults": {"ids": -1, "words": []}, "truncate": most or False}
    widths = set()
    for batch in tfr.training_batches(path, 23, **options, **order):
        rows = table.take(batch["id"]).to_pydict()
        for name, filler in (("ids", -1), ("words", "")):
            lists = [(row or [])[:most] for row in rows[name]]
            assert batch[name].tolist() == padded(lists, max(map(len, lists)), filler)
            assert batch[f"{name}/lengths"].tolist() == list(map(len, lists))
        steps = [row[:most] for row in rows["steps"]]
        count, width = max(map(len, steps)), max(len(step) for row in steps for step in row or [[]])
        assert batch["steps"].tolist() == padded([padded(row, width, 0) for row in steps], count, [0] * width)
        assert batch["steps/lengths2"].tolist() == padded([list(map(len, row)) for row in steps], count, 0)
        widths.add(batch["ids"].shape[1])
    assert most or len(widths) > 1


def test_lengths_tell_padding_from_zeros(tmp_path):
    path = write_records(tmp_path / "rows", [{"v": [0, 0], "w": [1]}, {"v": [0, 5, 6, 7], "w": [1, 2, 3]}, {"w": [4]}])
    [batch] = tfr.training_batches(path, 3, pad_to={"v": 3}, truncate=True, lengths=["v"], masked=True)
    assert {name: plain(array) for name, array in batch.items()} == {
        "v": [[0, 0, 0], [0, 5, 6], [None] * 3],
        "v/lengths": [2, 3, 0],
        "w": [[1], [1, 2, 3], [4]],
    }
    for ragged in ("objects", "offsets"):
        [batch] = tfr.training_batches(path, 3, truncate={"w": 2}, ragged=ragged)
        assert plain(batch["w"]) == [[1], [1, 2], [4]] and plain(batch["v"])[1] == [0, 5, 6, 7]
    with pytest.raises(tfr.SchemaError, match=r"record 2.*'v' has no value here"):
        next(tfr.training_batches(path, 3, pad_to="longest"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"pad_to": {"s": (None, "longest")}}, [[[1, 0], [2, 3]], [[4, 0]]]),
        ({"pad_to": {"s": (None, "longest")}, "ragged": "offsets"}, [[[1, 0], [2, 3]], [[4, 0]]]),
        ({"pad_to": {"s": ("longest", None)}}, [[[1], [2, 3]], [[4], []]]),
        ({"pad_to": {"s": (3, "longest")}}, [[[1, 0], [2, 3], [0, 0]], [[4, 0], [0, 0], [0, 0]]]),
        ({"pad_to": {"s": (1, 1)}, "truncate": {"s": True}}, [[[1]], [[4]]]),
        ({"truncate": {"s": (None, 1)}, "ragged": "offsets"}, [[[1], [2]], [[4]]]),
    ],
)
def test_each_level_has_its_own_form(tmp_path, options, expected):
    path = write_records(tmp_path / "rows", [example({}, {"s": [[1], [2, 3]]}), example({}, {"s": [[4]]})])
    assert plain(next(tfr.training_batches(path, 2, **options))["s"]) == expected


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ragged": "flat"}, ValueError, "'objects' or 'offsets'"),
        ({"pad_to": "max"}, ValueError, "at least 1, or 'longest'"),
        ({"pad_to": {"id": "longest"}}, tfr.SchemaError, "declare a list type"),
        ({"truncate": True, "pad_to": "longest"}, ValueError, "truncate=512"),
        ({"truncate": {"ids": True}}, ValueError, "needs a length"),
        ({"truncate": {"idz": 3}}, tfr.SchemaError, "no column 'idz'"),
        ({"truncate": 0}, ValueError, "at least 1"),
        ({"lengths": True}, ValueError, "pass pad_to too"),
        ({"lengths": ["ids"], "pad_to": {"words": 4}}, ValueError, "name 'ids' in pad_to too"),
        ({"filter": 3}, TypeError, "filter must be"),
    ],
)
def test_bad_arguments_are_refused_at_once(path, options, error, message):
    with pytest.raises(error, match=message):
        tfr.training_batches(path, 2, **options)


def test_lengths_never_hide_a_column(tmp_path):
    with pytest.raises(tfr.SchemaError, match="would hide the column 'v/lengths'"):
        tfr.training_batches(
            write_records(tmp_path / "rows", [{"v": [1, 2], "v/lengths": 9}]), 1, pad_to=3, lengths=True
        )


@each_order
@pytest.mark.parametrize("filter", ["id >= 200", pc.field("id") >= 200, pl.col("id") >= 200], ids=["sql", "pa", "pl"])
def test_a_filter_leaves_whole_batches_and_equal_shards(path, order, filter):
    options = {"columns": ["pair"], "filter": filter, "equal_shards": True, **order}
    shards = [list(tfr.training_batches(path, 10, shard=(index, 3), **options)) for index in range(3)]
    assert [[len(batch["pair"]) for batch in shard[:-1]] for shard in shards] == [[10, 10, 10]] * 3
    assert sorted(2 * row[0] for shard in shards for batch in shard for row in batch["pair"]) == list(range(200, 300))


@each_order
def test_tensors_of_varying_shape(tmp_path, order):
    sounds = [np.arange(2 * n, dtype=np.float32).reshape(2, n) + 1 for n in (1, 3, 2)]
    path = write_records(tmp_path / "rows", [{"id": n, "sound": sound.tobytes()} for n, sound in enumerate(sounds)])
    options = {"tensors": {"sound": "float32[2,-1]"}, **order}
    for pad_to, width in (("longest", 3), ({"sound": (2, 5)}, 5)):
        [batch] = tfr.training_batches(path, 3, pad_to=pad_to, lengths=True, **options)
        for n, sound, lengths in zip(batch["id"], batch["sound"], batch["sound/lengths2"], strict=True):
            assert sound.tolist() == padded(sounds[n].tolist(), width, 0) and set(lengths) == {sounds[n].shape[1]}
    [batch] = tfr.training_batches(path, 3, ragged="offsets", **options)
    for n, data, shape in zip(batch["id"], plain(batch["sound/data"]), batch["sound/shape"], strict=True):
        assert np.reshape(data, shape).tolist() == sounds[n].tolist()
