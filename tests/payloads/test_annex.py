"""The annex is a stored format, and a hint that must never cause a misread of joined, shuffled or edited files."""

import datetime
import decimal
import itertools
import math
import pickle
import random
import re
import struct
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from crc32c import crc32c
from google.protobuf.message import DecodeError

import tfr_arrow as tfr
from tests.support import ROOT, SequenceExample, example, parse, unframe, write_records
from tests.tables import assert_same, random_table
from tfr_arrow._payloads.example.encoder import check_agreement

GOLDEN = ROOT / "tests" / "golden"
# What annex-v1-*.tfrecord hold. Those files are never written again: every later release must read them so.
GOLDEN_TABLES = {
    "scalars": pa.table({
        "z double": [0.1, 1700000001.0, 1e300, None, -0.0, math.nan],
        "unsigned": pa.array([0, 2**64 - 1, 2**63, None, 1, 2], pa.uint64()),
        "small": pa.array([-128, 127, None, 0, 1, 2], pa.int8()),
        "flag": [True, False, None, True, True, False],
        "when": pa.array([0, 1, -1, None, 1_700_000_000_123, 5], pa.timestamp("ms", "Asia/Tokyo")),
        "day": [datetime.date(2024, 2, 29), *[None] * 5],
        "price": pa.array([decimal.Decimal("1.50"), decimal.Decimal("-0.01"), *[None] * 4], pa.decimal128(9, 2)),
        "text": ["", "é", None, "nul\0", "a", "b"],
        "bytes": [b"looks like text", b"", None, b"a", b"b", b"c"],
        "grade": pa.DictionaryArray.from_arrays(pa.array([2, 0, None, 2, 2, 0], pa.uint8()), list("cba"), ordered=True),
        "nothing": pa.nulls(6),
    }),
    "nested": pa.table({
        "struct": [{"a": 0.1, "t": {"b": "x"}}, None, {"a": None, "t": None}, {"a": None, "t": {"b": None}}],
        "doubles": [[0.1, 0.5], [], None, [1e-300, 0.2]],
        "pair": pa.array([[1, 2], None, [3, 4], [5, 6]], pa.list_(pa.int16(), 2)),
        "boxes": [[{"x": 1, "tags": ["a", "b"]}], [], None, [{"x": 2, "tags": []}, {"x": 3, "tags": ["c"]}]],
        "map": pa.array([[("k", 0.3)], None, [], [("a", 1.0), ("a", 2.0)]], pa.map_(pa.string(), pa.float64())),
        "steps": [[[0.1], None, []], [], None, [[1.0, 0.7]]],
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(16, dtype=np.uint8).reshape(4, 2, 2)),
    }),
}  # fmt: skip
# What annex-v1-items.tfrecord holds as feature lists, and annex-v2-items.tfrecord as flat features.
PAIR = pa.list_(pa.float64(), 2)
ITEMS = pa.table({
    "id": [0, 1, 2, 3],
    "actions": pa.array([[[0.1, 0.5], [2.0, 1e300]], [], None, [[3.0, 4.0]]], pa.list_(PAIR)),
    "objects": pa.array(
        [[{"label": 1, "names": ["a", "b"]}, {"label": 2, "names": ["c", "d"]}], None, [], []],
        pa.list_(pa.struct({"label": pa.int8(), "names": pa.list_(pa.string(), 2)})),
    ),
    "frames": pa.ListArray.from_arrays(
        [0, 1, 1, 3, 4], pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(16, dtype=np.uint8).reshape(4, 2, 2))
    ),
})  # fmt: skip
OLD_ITEMS, NEW_ITEMS = GOLDEN / "annex-v1-items.tfrecord", GOLDEN / "annex-v2-items.tfrecord"
SCHEMA_TAG, EXTRAS_TAG = b"\xf2\x7f", b"\xfa\x7f"


@pytest.fixture
def payloads(tmp_path):
    """The records that we write for some columns."""

    def write(columns, **options):
        tfr.write_tfrecord(pa.table(columns), tmp_path / "own", overwrite=True, **options)
        return unframe((tmp_path / "own").read_bytes())

    return write


@pytest.fixture(params=["one chunk", "many chunks"])
def read(request, tmp_path, chunk_bytes):
    """Read records eagerly, and check that a lazy reader and inference agree."""
    if request.param == "many chunks":
        chunk_bytes(64)

    def read_records(records, **options):
        path = write_records(tmp_path / "joined", records)
        table = tfr.read_table(path, **options)
        assert_same(tfr.read_batches(path, **options).read_all(), table)
        assert "columns" in options or tfr.infer_schema(path, **options) == table.schema
        return table

    return read_records


def edited(payload, **features):
    """As another tool would, with protobuf, which keeps the fields that it does not know."""
    message = SequenceExample.FromString(payload)
    for name, values in features.items():
        if name in message.context.map:
            del message.context.map[name]
        if values is not None:
            message.MergeFromString(example({name: values}))
    return message.SerializeToString()


@pytest.mark.parametrize("name", GOLDEN_TABLES)
def test_version_1_files_open(name):
    table = tfr.read_table(GOLDEN / f"annex-v1-{name}.tfrecord")
    assert_same(table, GOLDEN_TABLES[name])
    assert name != "scalars" or table["grade"].chunk(0).dictionary.to_pylist() == list("cba")


@pytest.mark.parametrize("name", GOLDEN_TABLES)
def test_notes_are_still_written_as_version_1_has_them(name, payloads):
    assert payloads(GOLDEN_TABLES[name])[1:] == unframe((GOLDEN / f"annex-v1-{name}.tfrecord").read_bytes())[1:]


@pytest.mark.parametrize("path", [OLD_ITEMS, NEW_ITEMS], ids=["version 1", "version 2"])
def test_lists_of_fixed_size_items_open_and_are_copied_in_their_own_version(path, tmp_path):
    assert_same(tfr.read_table(path), ITEMS)
    version = b"tfa\x01" if path == OLD_ITEMS else b"tfa\x02"
    for row, copy in enumerate(tfr.convert(path, tmp_path / "copy.tfrecord", shards=4).files):
        assert_same(tfr.read_table(copy), ITEMS[row : row + 1])
        assert version in Path(copy).read_bytes()
    tfr.convert(path, tmp_path / "some.tfrecord", filter=pc.field("id") > 0)
    assert_same(tfr.read_table(tmp_path / "some.tfrecord"), ITEMS[1:])


def test_a_list_of_fixed_size_items_is_one_flat_feature(payloads):
    records = payloads(ITEMS)
    assert records[1:] == unframe(NEW_ITEMS.read_bytes())[1:] and b"tfa\x02" in records[0]
    assert parse(records[0]) == (
        {
            "id": [0], "actions": [float(np.float32(0.1)), 0.5, 2.0, math.inf], "frames": [0, 1, 2, 3],
            "objects/label": [1, 2], "objects/names": [b"a", b"b", b"c", b"d"],
        },
        {},
    )  # fmt: skip


def test_a_null_item_needs_a_feature_list(read, payloads):
    table = pa.table({"x": pa.array([[[1.0, 2.0], None]], pa.list_(PAIR))})
    with pytest.raises(tfr.SchemaError, match=r"column 'x' .* null inside a list.* name the column in feature_lists"):
        payloads(table)
    records = payloads(table, feature_lists=["x"])
    assert parse(records[0]) == ({}, {"x": [[1.0, 2.0], None]}) and b"tfa\x01" in records[0]
    flat = pa.table({"x": pa.array([[[0.1, 0.2]]], pa.list_(PAIR))})
    assert_same(read(payloads(flat) + records), pa.concat_tables([flat, table]))


@pytest.mark.parametrize("paths", [(OLD_ITEMS, NEW_ITEMS), (NEW_ITEMS, OLD_ITEMS)], ids=["old first", "new first"])
def test_both_versions_read_as_one_table(paths, read, tmp_path):
    records, both = [record for path in paths for record in unframe(path.read_bytes())], pa.concat_tables([ITEMS] * 2)
    assert_same(read(records), both)
    assert_same(read(records, columns=["objects"]), both.select(["objects"]))
    assert_same(read(records, schema=ITEMS.schema), both)
    assert_same(tfr.dataset(list(paths)).take([7, 0, 4]), both.take([7, 0, 4]))
    copies = tfr.convert(list(paths), tmp_path / "copy.tfrecord", shards=3).files
    assert_same(pa.concat_tables(map(tfr.read_table, copies)), both)
    assert all(b"tfa\x02" in Path(copy).read_bytes() for copy in copies)


def test_the_bytes_are_as_the_manual_says(payloads):
    first, exact, rounded = payloads({"x": [1.0, 0.5, 0.1]})
    assert exact == example({"x": 0.5})
    visible = struct.pack("<d", np.float32(0.1))
    correction = struct.unpack("<q", struct.pack("<d", 0.1))[0] - struct.unpack("<q", visible)[0]
    assert rounded == example({"x": 0.1}) + EXTRAS_TAG + struct.pack(
        "<BIBIi", 13, crc32c(b"dcx"), 8, crc32c(visible), correction
    )
    stored = first[first.index(b"tfa\x01") + 4 :]
    assert first.startswith(example({"x": 1.0}) + SCHEMA_TAG) and stored[:4] == struct.pack("<I", len(stored) - 4)
    assert pa.ipc.read_schema(pa.py_buffer(stored[4:])) == pa.schema({"x": pa.float64()})


def test_a_shuffled_file_has_its_schema_late(read, payloads):
    table = GOLDEN_TABLES["nested"]
    backwards = pa.concat_tables(table[row : row + 1] for row in reversed(range(len(table))))
    records = payloads(table)[::-1]
    assert_same(read(records), backwards)
    assert_same(read(records, columns=["struct", "doubles"]), backwards.select(["struct", "doubles"]))
    assert_same(read(records, schema=table.schema), backwards)


def test_without_the_schema_the_wire_types_apply(read, payloads):
    records = payloads({"x": [0.1, 0.2], "flag": [True, False]})
    assert read(records[1:]) == pa.table({"flag": [0], "x": [0.2]})
    assert read(records[1:], schema={"x": pa.float64()})["x"].to_pylist() == [0.2]
    assert read(records, scalars=False).schema == pa.schema({"flag": pa.list_(pa.int64()), "x": pa.list_(pa.float32())})


EXACT = {
    "double": [0.5] * 20 + [0.1],
    "doubles": [[0.5, 1.0]] * 20 + [[1e300, 0.2]],
    "steps": [[[0.5], []]] * 20 + [[[0.1, 0.2]]],
    "unsigned": pa.array([1] * 20 + [2**64 - 1], pa.uint64()),
    "wide": pa.array([[1, 2]] * 20 + [[2**63, 0]], pa.list_(pa.uint64())),
}


def test_notes_need_no_schema(read, payloads):
    records, rest = payloads(EXACT)[1:], pa.table(EXACT)[1:]
    assert read(records) == rest
    assert read(records, columns=["unsigned"]) == rest.select(["unsigned"])
    assert read(records, schema_overrides={"unsigned": pa.string()})["unsigned"][-1].as_py() == str(2**64 - 1)
    for name, kind in [("double", pa.float32()), ("unsigned", pa.int64())]:
        with pytest.raises(tfr.SchemaError, match=f"record 19, .*'{name}' should be"):
            read(records, schema_overrides={name: kind})


def test_notes_overrule_the_schema_of_another_file(read, payloads):
    narrow = payloads({"x": pa.array([0.5], pa.float32()), "n": [1]})
    wide = payloads({"x": [0.1, 0.1], "n": pa.array([2**63] * 2, pa.uint64())})
    assert read(narrow + wide[1:]).to_pydict() == {"x": [0.5, 0.1], "n": [1, 2**63]}
    assert read(narrow + wide, schema={"x": pa.float64()})["x"].to_pylist() == [0.5, 0.1, 0.1]


def test_a_lazy_reader_names_a_note_that_its_sample_missed(tmp_path, payloads):
    path = write_records(tmp_path / "lost", payloads({"x": [0.5] * 50_000 + [0.1] + [0.5] * 50_000})[1:])
    with pytest.raises(tfr.SchemaError, match=r"record 49999, .*'x' was float in the sample, but has a float64"):
        tfr.read_batches(path, infer_schema_bytes=1000).read_all()


def test_an_edited_value_stands(read, payloads):
    records = payloads({"x": [0.1, 0.2, 0.3], "y": [[0.1, 0.2]] * 3, "s": [{"a": 1}, None, {"a": None}]})
    records[0] = edited(records[0], x=2.5, new=b"n")
    records[1] = edited(records[1], y=[0.1, 4.0], **{"s/a": 7})
    records[2] = edited(records[2], x=None, y=[0.1])
    rounded = float(np.float32(0.1))
    assert read(records).to_pydict() == {
        "x": [2.5, 0.2, None],
        "y": [[0.1, 0.2], [rounded, 4.0], [rounded]],
        "s": [{"a": 1}, {"a": 7}, {"a": None}],
        "new": ["n", None, None],
    }


@pytest.mark.parametrize(
    ("own", "foreign", "kind", "values"),
    [
        (pa.array([1], pa.int8()), 300, pa.int64(), [1, 300]),
        (pa.array([True]), 2, pa.int64(), [1, 2]),
        (pa.array([1], pa.int32()), [2, 3], pa.list_(pa.int64()), [[1], [2, 3]]),
        (pa.array([0.1]), [2.0, 3.0], pa.list_(pa.float64()), [[0.1], [2.0, 3.0]]),
        (pa.array([0.1]), 5, pa.float64(), [0.1, 5.0]),
        (pa.array([2**63], pa.uint64()), [1, 2], pa.list_(pa.uint64()), [[2**63], [1, 2]]),
        (pa.array(["a"]), b"\xff", pa.binary(), [b"a", b"\xff"]),
        (pa.array([decimal.Decimal("1.5")]), "1.55", pa.string(), ["1.5", "1.55"]),
        (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), [1], pa.list_(pa.int64()), [[1, 2], [1]]),
        (pa.DictionaryArray.from_arrays([0], ["a"], ordered=True), "b", pa.string(), ["a", "b"]),
        (pa.array(["a"]).dictionary_encode(), "b", pa.dictionary(pa.int32(), pa.string()), ["a", "b"]),
        (pa.nulls(1), 4, pa.int64(), [None, 4]),
    ],
)
def test_a_record_that_belies_the_schema_widens_the_column(own, foreign, kind, values, read, payloads):
    column = read([*payloads({"x": own}), {"x": foreign}])["x"]
    assert (column.type, column.to_pylist()) == (kind, values)


def test_a_lazy_reader_names_the_record_that_belies_the_schema(tmp_path, payloads):
    own = payloads({"x": pa.array([1] * 50_000, pa.int8())})
    for foreign, reason in [(300, "should be int8, found 300"), ([1, 2], "written as int8, but has more than one")]:
        path = write_records(tmp_path / "joined", [*own, {"x": foreign}, *own])
        with pytest.raises(tfr.SchemaError, match=f"record 50000, .*{reason}.*schema_overrides"):
            tfr.read_batches(path, infer_schema_bytes=1000).read_all()
        assert tfr.convert(path, tmp_path / "out.parquet", overwrite=True).rows == 100_001


def test_a_negative_integer_is_never_taken_for_a_uint64(read, payloads):
    with pytest.raises(tfr.SchemaError, match=r"record 1, .*should be uint64, found a negative"):
        read([*payloads({"x": pa.array([2**64 - 1], pa.uint64())}), {"x": -1}])


def test_a_struct_whose_features_do_not_fit_falls_apart(read, payloads):
    own = payloads({"s": [[{"a": 1, "b": 0.1}]]})
    uneven = [*own, {"s/a": [1, 2], "s/b": [0.5]}]
    assert read(uneven).to_pydict() == {"s/a": [[1], [1, 2]], "s/b": [0.1, 0.5]}
    assert read([*own, {"s": 5}]).to_pydict() == {"s": [None, 5], "s/a": [1, None], "s/b": [0.1, None]}
    with pytest.raises(tfr.SchemaError, match="lists of one length"):
        read(uneven, columns=["s"])


def test_files_with_other_columns_and_layouts_join(read, payloads):
    strict = pa.schema([pa.field("a", pa.int8(), False), ("t", pa.string()), ("n", pa.null())])
    records = payloads(pa.table([[1], ["x"], [None]], strict))
    records += payloads({"t": pa.array(["y"], pa.large_string()), "n": [0.1], "b": [True]})
    expected = {"a": pa.array([1, None], pa.int8()), "t": ["x", "y"], "n": [None, 0.1], "b": [None, True]}
    assert read(records) == pa.table(expected)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"x": pa.array([1], pa.timestamp("ms"))}, {"x": pa.array([1], pa.timestamp("us"))}),
        ({"x": [{"a": 1}]}, {"x/a": pa.array([1], pa.date32())}),
        tuple({"x": pa.DictionaryArray.from_arrays([0], list(order), ordered=True)} for order in ("ab", "ba")),
    ],
)
def test_schemas_that_disagree_are_an_error_for_that_column(first, second, read, payloads):
    records = payloads({"id": [0], **first}) + payloads({"id": [1], **second})
    with pytest.raises(tfr.SchemaError, match=r"column 'x(/a)?' was written as .* read them apart"):
        read(records)
    assert read(records, columns=["id"])["id"].to_pylist() == [0, 1]
    assert len(read(records, scalars=False)) == 2


@pytest.mark.parametrize(
    ("untyped", "typed"),
    [
        ([[], None], pa.array([[1], []], pa.large_list(pa.int8()))),
        ([[]], [[0.1]]),
        ([[]], [["a"]]),
        ([[]], pa.ListArray.from_arrays([0, 1], pa.DictionaryArray.from_arrays([1], ["a", "b"], ordered=True))),
        ([[], None], [[[1, 2], None], None]),
        ([[], None], [[{"a": 1, "b": ["x"]}], []]),
        ([[]], pa.array([[[0.1, 0.2]]], pa.list_(PAIR))),
        ([[]], pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int64()))),
        ([[[], None], []], [[[0.1]]]),
        ([[[], []]], [[[{"a": 1, "b": True}]]]),
        ([{"a": 1, "b": []}, None], [{"a": 2, "b": [0.1]}]),
        ([{"a": 1, "b": None}], [{"a": 2, "b": {"c": [3]}}]),
        ([[{"a": 1, "b": []}]], [[{"a": 2, "b": [3]}]]),
        ([[{"a": 1, "b": []}]], [[{"a": 2, "b": [{"c": 3}]}]]),
        (pa.array([None], pa.list_(pa.null())), pa.array([[0.1, 0.2]], PAIR)),
    ],
)
def test_a_list_of_no_type_agrees_with_any_type(untyped, typed, read, payloads, tmp_path):
    tables = [pa.table({"x": untyped}), pa.table({"x": typed})]
    check_agreement([table.schema for table in tables], [], plain=False)
    for first, second in itertools.permutations(tables):
        records = payloads(first) + payloads(second)
        expected = pa.table({"x": pa.array(first["x"].to_pylist() + second["x"].to_pylist(), tables[1]["x"].type)})
        assert_same(read(records), expected)
        assert_same(read(records, columns=["x"]), expected)
        copies = tfr.convert(tmp_path / "joined", tmp_path / "copy.tfrecord", shards=2, overwrite=True).files
        assert_same(pa.concat_tables(map(tfr.read_table, copies)), expected)


@pytest.mark.parametrize("typed", [[{"a": 0.1}], [[1, 2], []], [7]], ids=str)
def test_a_declared_type_reads_records_whose_own_schema_is_still_to_come(typed, read, payloads):
    table = pa.table({"x": [[], typed, typed]})
    records = payloads(pa.table({"x": [[]]})) + payloads(table[1:])[::-1]
    assert_same(read(records, schema=table.schema), table)
    assert_same(read(records[:2], schema=table.schema), table[:2])


def test_each_file_may_give_the_type_of_another_field(read, payloads):
    rows = [{"a": [], "b": [0.1]}, {"a": [True], "b": []}]
    assert read(payloads({"x": rows[:1]}) + payloads({"x": rows[1:]})) == pa.table({"x": rows})


def test_a_list_of_no_type_agrees_with_files_that_have_no_annex(read, payloads):
    assert read([*payloads({"x": [[]]}), {"x": 1}])["x"].to_pylist() == [[], [1]]
    assert read([*payloads({"x": [[]]}, plain=True), {"x": [1, 2]}])["x"].to_pylist() == [[], [1, 2]]


@pytest.mark.parametrize(
    ("first", "second", "agree", "agree_if_plain"),
    [
        (pa.string(), pa.large_string(), True, True),
        (pa.list_(pa.null()), pa.large_list(pa.int8()), True, True),
        (pa.int32(), pa.int64(), False, True),
        (pa.timestamp("s"), pa.timestamp("ms"), False, False),
        (pa.int64(), pa.string(), False, False),
        (pa.list_(pa.null()), pa.string(), False, False),
    ],
)
def test_whether_schemas_will_agree_is_known_before_reading(first, second, agree, agree_if_plain):
    for plain, expected in [(False, agree), (True, agree_if_plain)]:
        with nullcontext() if expected else pytest.raises(tfr.SchemaError, match=r"disagree about a column.*'x' is"):
            check_agreement([pa.schema({"x": first}), pa.schema({"x": second})], [], plain)


def test_overrides_convert_from_the_written_type(read, payloads):
    records = payloads({"t": pa.array([1500], pa.timestamp("ms")), "x": [0.1], "d": pa.array([3], pa.date32())})
    table = read(records, schema_overrides={"t": pa.timestamp("us"), "x": pa.list_(pa.float64()), "d": pa.int64()})
    assert table == pa.table({"t": pa.array([1_500_000], pa.timestamp("us")), "x": [[0.1]], "d": [3]})
    for name, kind in [("t", pa.timestamp("s")), ("t", pa.date32()), ("x", pa.float32())]:
        with pytest.raises(tfr.SchemaError, match=f"'{name}' should be"):
            read(records, schema_overrides={name: kind})
    with pytest.raises(tfr.SchemaError, match=r"written as timestamp\[ms\]"):
        read([{"t": 7}, *records], schema_overrides={"t": pa.timestamp("us")})


def test_a_later_version_is_refused_and_anothers_field_ignored(read, payloads):
    [record] = payloads({"x": [True]})
    with pytest.raises(tfr.SchemaError, match="annex has version 3; upgrade"):
        read([record.replace(b"tfa\x01", b"tfa\x03")])
    assert read([record.replace(b"tfa\x01", b"else")]) == pa.table({"x": [1]})


def test_a_fixed_size_is_not_allocated_on_the_schemas_word(read, payloads):
    [record] = payloads({"x": pa.array([None], pa.list_(pa.int8(), 0x1234))})
    huge = record.replace(struct.pack("<i", 0x1234), struct.pack("<i", 2**31 - 1))
    assert read([huge, *[{"id": 1}] * 50]).schema.names == ["id"]


def test_a_dataset_with_an_annex_can_be_pickled(tmp_path):
    tfr.write_tfrecord(GOLDEN_TABLES["scalars"], tmp_path / "t")
    assert_same(pickle.loads(pickle.dumps(tfr.dataset(tmp_path / "t"))).to_table(), GOLDEN_TABLES["scalars"])


def without_annex(payload):
    message = SequenceExample.FromString(payload)
    message.DiscardUnknownFields()
    return message


@pytest.mark.parametrize("seed", range(7))
def test_a_damaged_annex_is_refused_only_for_a_reason_that_the_manual_gives(seed, tmp_path, payloads):
    draw = random.Random(seed)
    table = [*GOLDEN_TABLES.values(), ITEMS, *map(random_table, range(4))][seed][:6]
    table = table.append_column("marker", [range(7, 7 + len(table))])
    records = payloads(table)
    starts = [without_annex(record).ByteSize() for record in records]
    annexed = [row for row, record in enumerate(records) if len(record) > starts[row]]
    read_whole = 0
    for _ in range(120):
        row = draw.choice([0, *annexed[:2]])
        damaged = bytearray(records[row])
        for _ in range(draw.randint(1, 3)):
            damaged[draw.randrange(starts[row], len(damaged))] = draw.choice([0, 1, 255, draw.randrange(256)])
        path = write_records(tmp_path / "damaged", [*records[:row], bytes(damaged), *records[row + 1 :]])
        try:
            found = tfr.read_table(path, payload="sequence_example")
        except tfr.DecodeError:
            with pytest.raises(DecodeError):
                without_annex(bytes(damaged))
        except tfr.SchemaError as error:
            assert re.search("annex has version|should be uint64, found a negative", error.reason)
        else:
            found.validate(full=True)
            assert len(found) == len(table) and "marker" in found.schema.names
            read_whole += 1
    assert read_whole > 60
