"""Any protobuf message as a table: its types, its limits and its errors."""

import json
import pickle

import pyarrow as pa
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, struct_pb2

import tfr_arrow as tfr
from tests.protos_support import assert_same, delimited, file_proto, message_class, number_field, tag
from tests.support import CORPUS, SequenceExample, needs_corpus, run_command, unframe, write_records

ORDER = {
    "Order": [
        *("uint64 id=1", "optional string note=2", "Colour colour=3", "repeated Item items=4"),
        *("map<string,sint32> counts=5", "Item best=6"),
    ],
    "Item": ["string name=1", "repeated float sizes=2"],
}
Order = message_class(**ORDER)
Node = message_class(Node=["int32 id=1", "Node next=2"])


def read(tmp_path, payloads, payload, **options):
    return tfr.read_table(write_records(tmp_path / "messages", payloads), payload=payload, **options)


def chain(links):
    payload = b""
    for _ in range(links):
        payload = delimited(2, payload)
    return payload


def test_fields_become_columns(tmp_path):
    order = Order(id=2**64 - 1, note="", colour=1, items=[{"name": "é", "sizes": [0.5]}], counts={"a": -1}, best={})
    table = read(tmp_path, [order.SerializeToString(), b"", number_field(3, -77)], Order)
    item = pa.struct({"name": pa.string(), "sizes": pa.list_(pa.float32())})
    kinds = [pa.uint64(), pa.string(), pa.string(), pa.list_(item), pa.map_(pa.string(), pa.int32()), item]
    assert table.schema.types == kinds
    assert table.to_pydict() == {
        "id": [2**64 - 1, 0, 0],
        "note": ["", None, None],
        "colour": ["RED", "NO_COLOUR", "-77"],
        "items": [[{"name": "é", "sizes": [0.5]}], [], []],
        "counts": [[("a", -1)], [], []],
        "best": [{"name": "", "sizes": []}, None, None],
    }
    assert table["note"].null_count == 2


def test_no_records_give_the_columns(tmp_path):
    assert read(tmp_path, [], Order).column_names == ["id", "note", "colour", "items", "counts", "best"]


def test_overrides_apply(tmp_path):
    table = read(tmp_path, [number_field(1, 5)], Order, schema={"id": pa.timestamp("s"), "colour": pa.large_string()})
    assert table.schema == pa.schema({"id": pa.timestamp("s"), "colour": pa.large_string()})
    with pytest.raises(tfr.SchemaError, match=r"record 1, .*'id' should be int8, found 300"):
        read(tmp_path, [b"", number_field(1, 300)], Order, schema_overrides={"id": pa.int8()})


def test_a_cut_message_is_refused_wherever_it_is_cut(tmp_path):
    whole = Order(items=[{"name": "abc", "sizes": [1, 2]}]).SerializeToString()
    for size in range(1, len(whole)):
        with pytest.raises(tfr.DecodeError, match=r"record 1, byte \d+: .*not a valid test.Order: field 'items'"):
            read(tmp_path, [whole, whole[:size]], Order)


def test_unwanted_fields_are_not_looked_into(tmp_path):
    payloads = [number_field(1, 7) + delimited(6, b"\xff")]
    assert read(tmp_path, payloads, Order, columns=["id"]).to_pydict() == {"id": [7]}
    with pytest.raises(tfr.DecodeError, match="field 'best'"):
        read(tmp_path, payloads, Order)


@pytest.mark.parametrize(
    "text", [b"\xff", b"\xc0\x80", b"\xe0\x9f\xbf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe2\x82"]
)
def test_a_string_must_be_utf8_unless_read_as_stored(tmp_path, text):
    payloads = [delimited(2, b"x" * 70 + text) + number_field(3, 1)]
    with pytest.raises(tfr.DecodeError, match=r"field 'note' of test.Order is not UTF-8; scalars=False"):
        read(tmp_path, payloads, Order)
    [row] = read(tmp_path, payloads, Order, scalars=False).to_pylist()
    assert (row["note"], row["colour"]) == (b"x" * 70 + text, 1)


def test_a_map_entry_with_an_unknown_field_is_kept(tmp_path):
    entry = delimited(5, delimited(1, b"a"), number_field(9, 1), number_field(2, 4))
    assert read(tmp_path, [entry], Order)["counts"].to_pylist() == [[("a", 2)]]


def test_the_last_of_many_equal_keys_wins(tmp_path):
    entries = [delimited(5, delimited(1, b"%d" % (n % 5000)), number_field(2, 2 * n)) for n in range(20_000)]
    [found] = read(tmp_path, [b"".join(entries)], Order)["counts"].to_pylist()
    assert found == [(str(n % 5000), n) for n in range(15_000, 20_000)]


def test_a_recursive_type_unfolds_twice_and_then_stays_bytes(tmp_path):
    [row] = read(tmp_path, [chain(6)], Node).to_pylist()
    assert row == {"id": 0, "next": {"id": 0, "next": {"id": 0, "next": chain(3)}}}


def test_a_recursive_type_unfolds_less_to_keep_within_max_columns(tmp_path):
    assert read(tmp_path, [chain(6)], Node, max_columns=2).to_pylist() == [{"id": 0, "next": chain(5)}]
    with pytest.raises(tfr.SchemaError, match="max_columns=1"):
        read(tmp_path, [], Node, max_columns=1)


def test_a_long_chain_of_types_stays_within_what_arrow_can_nest(tmp_path):
    deep = message_class(**{f"T{n}": [f"repeated T{n + 1} next=2"] for n in range(90)}, T90=["int32 id=1"])
    table = read(tmp_path, [chain(80)], deep)
    assert_same(table.to_pylist()[0], deep.FromString(chain(80)))
    tfr.convert(tmp_path / "messages", tmp_path / "out.parquet", payload=deep)
    assert pa.table(pa.RecordBatchReader.from_stream(table)) == table


def test_types_that_come_with_protobuf(tmp_path):
    value = struct_pb2.Struct()
    value.update({"a": [1, None, {"b": {"c": [[["deep"]]]}}], "d": True})
    file = descriptor_pb2.FileDescriptorProto.FromString(descriptor_pb2.DESCRIPTOR.serialized_pb)
    assert_same(read(tmp_path, [value.SerializeToString()], struct_pb2.Struct).to_pylist()[0], value)
    [row] = read(tmp_path, [file.SerializeToString()], type(file)).to_pylist()
    assert [item["name"] for item in row["message_type"]] == [item.name for item in file.message_type]


def test_extensions_are_columns(tmp_path):
    base = file_proto("proto2", Base=["int32 id=1"])
    base.message_type[0].extension_range.add(start=100, end=200)
    more = descriptor_pb2.FileDescriptorProto(name="more.proto", package="more", dependency=["test.proto"])
    more.extension.add(name="rank", number=100, type="TYPE_INT32", label="LABEL_OPTIONAL", extendee=".test.Base")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(base), pool.Add(more)
    extended = message_factory.GetMessageClass(pool.FindMessageTypeByName("test.Base"))
    assert read(tmp_path, [number_field(100, 3)], extended).to_pylist() == [{"id": None, "more.rank": 3}]


def test_max_depth(tmp_path):
    assert len(read(tmp_path, [chain(100)], Node)) == len(read(tmp_path, [chain(3000)], Node, max_depth=10**12)) == 1
    for payload, options in [(chain(101), {}), (chain(3), {"max_depth": 2}), (tag(9, 3) * 5_000_000, {})]:
        with pytest.raises(tfr.DecodeError, match=r"record 0, byte 0: .*deeper than the limit, max_depth=(100|2)$"):
            read(tmp_path, [payload], Node, **options)


def test_many_fields_on_short_records_come_in_small_batches(tmp_path):
    wide = message_class(Wide=[f"optional int64 f{n}={n}" for n in range(1, 1001)])
    path = write_records(tmp_path / "messages", [number_field(700, 1)] * 12_000)
    sizes = [(len(batch), batch.get_total_buffer_size()) for batch in tfr.read_batches(path, payload=wide)]
    assert sum(rows for rows, _ in sizes) == 12_000 and max(size for _, size in sizes) < 40e6


def test_a_few_bytes_cannot_unfold_without_bound(tmp_path, tune):
    tune(MOST_CELL_BYTES=1 << 24)
    wide = message_class(Root=["repeated Wide all=1"], Wide=[f"int64 f{n}={n}" for n in range(1, 1001)])
    with pytest.raises(tfr.SchemaError, match=r"record 0, .*far more cells"):
        read(tmp_path, [delimited(1) * 100_000], wide)


def test_a_dataset_of_a_class_made_from_descriptors_can_be_pickled(tmp_path):
    path = write_records(tmp_path / "messages", [number_field(1, 4)])
    assert pickle.loads(pickle.dumps(tfr.dataset(path, payload=Order))).to_table()["id"].to_pylist() == [4]


def test_the_command_takes_a_descriptor_set(tmp_path):
    path = write_records(tmp_path / "messages", [Order(id=4, colour=1).SerializeToString()])
    descriptor = tmp_path / "set.pb"
    descriptor.write_bytes(descriptor_pb2.FileDescriptorSet(file=[file_proto("proto3", **ORDER)]).SerializeToString())
    done = run_command("head", path, "--json", "-c", "id,colour", "--descriptor", descriptor, "--message", "test.Order")
    assert json.loads(done.stdout) == {"id": 4, "colour": "RED"}
    for arguments, complaint in [
        (["--descriptor", descriptor, "--message", "Order"], "no message 'Order'; the nearest are test.Order"),
        (["--descriptor", path, "--message", "test.Order"], "no descriptor set"),
        (["--message", "test.Order"], "--descriptor and --message go together"),
    ]:
        done = run_command("count", path, *arguments, check=False)
        assert done.returncode == 1 and complaint in done.stderr


@needs_corpus
@pytest.mark.parametrize(("name", "count"), [("eval_elwc", 10), ("test_numerical_elwc", 9)])
def test_ranking_lists(name, count):
    file = descriptor_pb2.FileDescriptorProto.FromString(SequenceExample.DESCRIPTOR.file.serialized_pb)
    file.message_type.add(name="Example").field.add(name="features", number=1, type=11, type_name=".Features")
    lists = file.message_type.add(name="ExampleListWithContext")
    lists.field.add(name="examples", number=1, type=11, type_name=".Example", label="LABEL_REPEATED")
    lists.field.add(name="context", number=2, type=11, type_name=".Example")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName("ExampleListWithContext"))
    path = CORPUS / "ranking" / f"{name}.tfrecord"
    rows = tfr.read_table(path, payload=kind).to_pylist()
    assert len(rows) == count and all(row["examples"] for row in rows)
    for row, payload in zip(rows, unframe(path.read_bytes()), strict=True):
        assert_same(row, kind.FromString(payload))
