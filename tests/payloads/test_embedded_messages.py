"""The `messages` option: protobufs inside bytes features and bytes fields, checked against the protobuf library."""

import json
import pickle
import random
import tracemalloc
import zlib

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from google.protobuf import descriptor_pb2
from google.protobuf.message import DecodeError

import tfr_arrow as tfr
from tests.payloads.test_tfds import named, prepared, sequence, tensor
from tests.protos_support import assert_same, file_proto, message_class, mutated
from tests.support import parse, run_command, unframe, write_records

TYPES = {
    "Variant": [
        "int64 start=1",
        "string contig=2",
        "repeated Call calls=3",
        "map<string,bytes> info=4",
        "bytes more=5",
    ],
    "Call": ["repeated int32 genotype=1", "optional float quality=2"],
    "Frame": ["int64 time=1", "repeated Laser lasers=2"],
    "Laser": ["string name=1", "optional bytes range_image=2"],
    "Matrix": ["repeated float data=1", "repeated int32 dims=2"],
    "Late": ["int64 last=15", "string text=16"],
    "Nothing": [],
}
Variant, Call, Frame, Matrix, Late, Nothing = (
    message_class(**{name: TYPES[name]} | TYPES) for name in ("Variant", "Call", "Frame", "Matrix", "Late", "Nothing")
)
PACKINGS = [bytes, zlib.compress]
V = {"messages": {"v": Variant}}


def variant(n, **more):
    calls = [{"genotype": [0, n], "quality": n / 2 if n % 2 else None}] * (n % 3)
    return Variant(start=n, contig=f"chr{n % 23}", calls=calls, **more).SerializeToString()


def descriptor_set(folder):
    path = folder / "set.pb"
    path.write_bytes(descriptor_pb2.FileDescriptorSet(file=[file_proto("proto3", **TYPES)]).SerializeToString())
    return path


def starts(table):
    return [row and row["start"] for row in table["v"].to_pylist()]


@pytest.mark.parametrize("size", [300, 1 << 20])
def test_plain_and_zlib_values_read_as_protobuf_reads_them(tmp_path, chunk_bytes, size):
    chunk_bytes(size)
    packings = [*PACKINGS, lambda data: zlib.compress(data, 1, 9), lambda data: zlib.compress(data, 0), bytes]
    records = [{"v": packings[n % 5](variant(n))} if n % 7 else {"other": 1} for n in range(300)]
    table = tfr.read_table(write_records(tmp_path / "a", [*records, {"v": b""}, {"v": zlib.compress(b"")}]), **V)
    table.validate(full=True)
    *rows, empty, packed_empty = table["v"].to_pylist()
    for n, row in enumerate(rows):
        assert (row is None) == (n % 7 == 0)
        if row:
            assert_same(row, Variant.FromString(variant(n)))
    assert empty == packed_empty == {"start": 0, "contig": "", "calls": [], "info": [], "more": b""}


def test_a_message_that_begins_as_zlib_does(tmp_path):
    late, early = Late(last=156, text="long enough").SerializeToString(), variant(29)
    assert late.startswith(zlib.compress(b"")[:2]) and int.from_bytes(early[:2]) % 31 == 0
    path = write_records(tmp_path / "a", [{"late": pack(late), "v": pack(early)} for pack in PACKINGS])
    table = tfr.read_table(path, messages={"late": Late, "v": Variant})
    assert table["late"].to_pylist() == [{"last": 156, "text": "long enough"}] * 2 and starts(table) == [29, 29]


def test_a_column_that_widens_as_it_is_read(tmp_path, chunk_bytes):
    """Its first values pass for text, and its last are several."""
    chunk_bytes(200)
    text = Variant(contig="a" * 40).SerializeToString()
    records = [{"id": 0}] * 20 + [{"v": text}] * 20 + [{"v": variant(200)}] * 20 + [{"v": [variant(1), variant(2)]}]
    rows = tfr.read_table(write_records(tmp_path / "a", records), **V)["v"].to_pylist()
    assert [row and [item["start"] for item in row] for row in rows] == [None] * 20 + [[0]] * 20 + [[200]] * 20 + [
        [1, 2]
    ]


def frames(path):
    def laser(n):
        matrix = Matrix(data=np.arange(6) + n, dims=[2, 3]).SerializeToString()
        return {"name": "top", "range_image": zlib.compress(matrix) if n else None}

    return write_records(path, [Frame(time=n, lasers=map(laser, range(n))).SerializeToString() for n in range(4)])


def test_a_bytes_field_of_another_message(tmp_path):
    options = {"payload": Frame, "messages": {"lasers.range_image": Matrix}}
    table = tfr.read_table(path := frames(tmp_path / "a"), **options)
    images = [None, *({"data": list(range(n, n + 6)), "dims": [2, 3]} for n in (1, 2))]
    assert [[laser["range_image"] for laser in row] for row in table["lasers"].to_pylist()] == [
        images[:n] for n in range(4)
    ]
    assert tfr.scan_tfrecord(path, **options).collect().to_dicts() == table.to_pylist()
    flags = ["--descriptor", descriptor_set(tmp_path), "--message", "test.Frame"]
    run_command("convert", path, tmp_path / "a.parquet", *flags, "--messages", "lasers.range_image=test.Matrix")
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == table.to_pylist()


def test_messages_and_tensors_inside_messages(tmp_path):
    call = Call(genotype=[7]).SerializeToString()
    outer = variant(0, info={"k": zlib.compress(call)}, more=zlib.compress(variant(4, more=b"\1\2")))
    path = write_records(tmp_path / "a", [{"v/encoded": zlib.compress(outer)}, {"id": 1}])
    messages = {"v/encoded.more": Variant, "v/encoded": Variant, "v/encoded/info": Call}
    options = {"messages": messages, "tensors": {"v/encoded.more.more": pa.list_(pa.uint8())}}
    table = tfr.read_table(path, **options)
    row, absent = table["v/encoded"].to_pylist()
    assert row["info"] == [("k", {"genotype": [7], "quality": None})] and absent is None
    assert (row["more"]["start"], row["more"]["more"]) == (4, [1, 2])
    assert tfr.read_table(path, schema=table.schema, **options) == table
    assert pickle.loads(pickle.dumps(tfr.dataset(path, **options))).to_table() == table


def test_other_sources(tmp_path):
    values = [variant(1), None, zlib.compress(variant(2))]
    for kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        with pa.ipc.new_file(tmp_path / "a.arrow", pa.schema({"v": kind})) as writer:
            writer.write(pa.table({"v": pa.array(values, kind)}))
        assert starts(tfr.read_table(tmp_path / "a.arrow", **V)) == [1, None, 2]
    tfr.write_mindrecord(pa.table({"v": values[::2]}), tmp_path / "a.mindrecord")
    assert starts(tfr.read_table(tmp_path / "a.mindrecord", **V)) == [1, 2]
    whole = tfr.read_table(write_records(tmp_path / "raw", values[::2]), payload="raw", messages={"record": Variant})
    assert [row["start"] for row in whole["record"].to_pylist()] == [1, 2]
    folder = prepared(tmp_path / "set", named(steps=sequence(named(v=tensor("string")))), [{"steps/v": values[::2]}])
    [steps] = tfr.read_table(folder, messages={"steps/v": Variant})["steps"].to_pylist()
    assert [step["v"]["start"] for step in steps] == [1, 2]


@pytest.fixture
def variants(tmp_path):
    return write_records(tmp_path / "data" / "a", [{"id": n, "v": PACKINGS[n % 2](variant(n))} for n in range(50)])


@pytest.mark.parametrize("has_catalog", [False, True])
def test_filters_and_rows_by_number(variants, tmp_path, has_catalog):
    table = tfr.read_table(variants, **V)
    options = V | {"catalog": tfr.write_catalog(variants, tmp_path / "catalog").folder if has_catalog else False}
    for late in (pc.field("v", "start") > 46, pl.col("v").struct.field("start") > 46, "id > 46"):
        assert tfr.read_table(variants, filter=late, **options) == table.slice(47)
    assert tfr.read_table(variants, n_rows=3, **options) == table.slice(0, 3)
    assert (
        tfr.scan_tfrecord(variants, **options).select(pl.col("v").struct.field("start").sum()).collect().item() == 1225
    )
    rows = pickle.loads(pickle.dumps(tfr.random_access(variants, **options)))
    assert rows[31] == table.to_pylist()[31] and rows.take([9, 2]) == table.take([9, 2])


def test_writing(variants, tmp_path):
    odd = V | {"filter": "id % 2 = 1"}  # The others have a null inside a list, which no feature can hold.
    tfr.convert(variants, tmp_path / "flat.tfrecord", **odd)
    assert parse(unframe((tmp_path / "flat.tfrecord").read_bytes())[3])[0]["v/start"] == [7]
    assert tfr.read_table(tmp_path / "flat.tfrecord") == tfr.read_table(variants, **odd)
    for _ in range(2):
        assert tfr.convert(variants, f"{tmp_path}/parts/", to="parquet", resume=True, **V).rows == 50
    tfr.rewrite(variants, tmp_path / "edited", set={"twice": pl.col("v").struct.field("start") * 2}, **V)
    edited = tfr.read_table(tmp_path / "edited")
    assert edited["v"] == tfr.read_table(variants)["v"] and edited["twice"][7].as_py() == 14
    with pytest.raises(ValueError, match="would not be bytes"):
        tfr.rewrite(variants, tmp_path / "refused", set={"v": pl.col("v")}, **V)


BAD = {
    "not a valid test.Variant: field 'contig' is cut short": b"\x12\x05a",
    "not a valid test.Variant": zlib.compress(b"\x12\x05a"),
    "is not UTF-8": b"\x12\x01\xff",
    "damaged zlib": zlib.compress(variant(5))[:-1] + b"?",
    "has damaged zlib": zlib.compress(variant(5))[:-2],
    "max_record_bytes=1000": zlib.compress(variant(5, more=bytes(1000))),
}


@pytest.mark.parametrize("complaint", BAD)
def test_a_bad_value_is_named_or_skipped(tmp_path, complaint):
    records = [{"id": n, "v": BAD[complaint] if n in (3, 8) else PACKINGS[n % 2](variant(n))} for n in range(9)]
    path, options = write_records(tmp_path / "a", [*records, b"\x0a\x09"]), V | {"max_record_bytes": 1000}
    with pytest.raises(tfr.SchemaError, match=rf"a, record 3, byte \d+: feature 'v' .*{complaint}"):
        tfr.read_table(path, n_rows=9, **options)
    problems = []
    table = tfr.read_table(path, on_error="skip", on_problem=problems.append, **options)
    assert starts(table) == table["id"].to_pylist() == [0, 1, 2, 4, 5, 6, 7]
    assert [problem.record for problem in problems] == [3, 8, 9] and complaint in problems[0].reason
    assert [problem.record for problem in tfr.verify(path, **options).problems] == [3, 8, 9]
    assert len(tfr.read_table(path, columns=["id"], n_rows=9, **options)) == 9


def test_the_limit_on_inflating_is_for_each_record(tmp_path):
    value = zlib.compress(variant(1, more=bytes(600)))
    path = write_records(tmp_path / "a", [{"v": [value]}] * 9 + [{"v": [value] * 2}])
    assert len(tfr.read_table(path, n_rows=9, max_record_bytes=1000, **V)) == 9
    with pytest.raises(tfr.SchemaError, match=r"record 9, .* max_record_bytes=1000"):
        tfr.read_table(path, max_record_bytes=1000, **V)


def test_a_low_limit_keeps_batches_small(tmp_path):
    path = write_records(tmp_path / "a", [{"v": zlib.compress(variant(0, more=bytes(1_000_000)))}] * 200)
    sizes = [len(batch) for batch in tfr.read_batches(path, max_record_bytes=1 << 20, **V)]
    assert sum(sizes) == 200 and max(sizes) < 70


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_values_that_expand_greatly_come_in_small_batches(tmp_path, tune, on_error):
    tune(LARGEST_BATCH_BYTES=1 << 20)
    sizes = [200_000] * 60 + [10] * 1000 + [3 << 20] + [10] * 1000
    values = (zlib.compress(variant(n, more=bytes(size))) for n, size in enumerate(sizes))
    path = write_records(tmp_path / "a", [{"v": value} for value in values])
    batches = list(tfr.read_batches(path, on_error=on_error, **V))
    assert max(batch.nbytes for batch in batches if len(batch) > 1) < 1.1 * 2**20 and len(batches) < 150
    table = pa.Table.from_batches(batches)
    assert starts(table) == list(range(len(sizes)))
    assert [len(row["more"]) for row in table["v"].to_pylist()] == sizes
    assert tfr.read_table(path, n_rows=1500, filter=pc.field("v", "start") >= 30, **V) == table.slice(30, 1500)


def test_a_bad_value_among_large_ones_is_named_or_skipped(tmp_path, tune):
    tune(LARGEST_BATCH_BYTES=1 << 20)
    values = [zlib.compress(variant(n, more=bytes(200_000)))[: -1 if n == 41 else None] for n in range(60)]
    path = write_records(tmp_path / "a", [{"v": value} for value in values])
    with pytest.raises(tfr.SchemaError, match=r"record 41, .* damaged zlib"):
        list(tfr.read_batches(path, **V))
    problems = []
    table = tfr.read_batches(path, on_error="skip", on_problem=problems.append, **V).read_all()
    assert starts(table) == [n for n in range(60) if n != 41] and [each.record for each in problems] == [41]


def test_a_bomb_is_not_inflated(tmp_path):
    path = write_records(tmp_path / "a", [{"v": zlib.compress(variant(1))}, {"v": zlib.compress(bytes(100 << 20), 1)}])
    tfr.read_table(path, n_rows=1, **V)
    tracemalloc.start()
    try:
        with pytest.raises(tfr.SchemaError, match="max_record_bytes"):
            tfr.read_table(path, max_record_bytes=1 << 20, **V)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_damaged_values_are_skipped_just_where_protobuf_refuses_them(tmp_path):
    draw = random.Random(0)
    values, good = [mutated(draw, variant(n)) for n in range(400)], {}
    for n, value in enumerate(values):
        try:
            good[n] = Variant.FromString(value)
        except DecodeError:
            continue
    path = write_records(tmp_path / "a", [{"id": n, "v": PACKINGS[n % 2](value)} for n, value in enumerate(values)])
    rows = tfr.read_table(path, on_error="skip", on_problem=lambda problem: None, **V).to_pylist()
    assert [row["id"] for row in rows] == list(good) and 20 < len(good) < 350
    for row in rows:
        assert_same(row["v"], good[row["id"]])


@pytest.mark.parametrize(
    ("messages", "error", "complaint"),
    [
        ({"w": Variant}, tfr.SchemaError, "no column 'w'"),
        ({"id": Variant}, tfr.SchemaError, "`messages` names 'id', which holds int64, not bytes"),
        ({"v": Variant, "v.mor": Call}, tfr.SchemaError, "did you mean 'v.more'"),
        ({"v": "Variant"}, ValueError, r"messages\['v'\] must be a protobuf message class"),
        ({"v": Nothing}, ValueError, "has no fields"),
        (Variant, TypeError, "messages must be a dict"),
    ],
)
def test_mistakes(variants, messages, error, complaint):
    with pytest.raises(error, match=complaint):
        tfr.scan_tfrecord(variants, messages=messages)


def test_the_command(variants, tmp_path):
    flags = ["--descriptor", descriptor_set(tmp_path), "--messages", "v=test.Variant"]
    assert json.loads(run_command("head", variants, "--json", "-n", 1, *flags).stdout)["v"]["contig"] == "chr0"
    assert "needs --descriptor" in run_command("head", variants, *flags[2:], check=False).stderr
    assert "nearest are test.Variant" in run_command("head", variants, *flags[:3], "v=Variant", check=False).stderr


def zlib_streams(draw, count):
    """Each is its content, and that compressed in one of the many ways that zlib has."""
    strategies = zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE
    for _ in range(count):
        words = [draw.randbytes(draw.choice([1, 1, 3, 9, 300])) for _ in range(draw.randint(1, 40))]
        weights = [0.7**rank for rank in range(len(words))]
        content = b"".join(draw.choices(words, weights, k=draw.choice([0, 1, 30, 300])))
        packer = zlib.compressobj(draw.randint(0, 9), wbits=draw.choice([9, 15, 15]), strategy=draw.choice(strategies))
        cut = draw.randint(0, len(content))
        first = packer.compress(content[:cut]) + packer.flush(draw.choice([zlib.Z_NO_FLUSH, zlib.Z_SYNC_FLUSH]))
        yield content, first + packer.compress(content[cut:]) + packer.flush()


def test_the_kernel_inflates_just_what_zlib_does():
    """Its failures would not show in a table, since ISA-L takes over whatever it leaves."""
    from tfr_arrow._kernels.inflate import FAILED, SCRATCH_SIZE, inflate_streams

    def by_zlib(stream):
        inflater = zlib.decompressobj()
        try:
            content = inflater.decompress(stream)
        except zlib.error:
            return None
        return content if inflater.eof and not inflater.unused_data else None

    draw = random.Random(0)
    streams = [stream for _, stream in zlib_streams(draw, 1500)]
    streams += [bad for stream in streams * 4 if len(bad := stream[:2] + mutated(draw, stream[2:])) >= 8]
    expected, bounds = list(map(by_zlib, streams)), np.cumsum([0, *map(len, streams)])
    room = sum(len(content or b"") for content in expected) + 1
    out, sizes = np.empty(room + 64, np.uint8), np.empty(len(streams), np.int64)
    data = np.frombuffer(b"".join([*streams, bytes(64)]), np.uint8)
    inflate_streams(out, room, sizes, np.empty(SCRATCH_SIZE, np.int32), data, bounds[:-1], bounds[1:])
    assert sizes.tolist() == [FAILED if content is None else len(content) for content in expected]
    assert out[: room - 1].tobytes() == b"".join(filter(None, expected))


def test_short_and_long_zlib_values_side_by_side(tmp_path):
    contents = [content for content, _ in zlib_streams(random.Random(1), 300)] + [bytes(1 << 20)]
    path = write_records(tmp_path / "a", [{"v": zlib.compress(variant(0, more=content))} for content in contents])
    assert [row["more"] for row in tfr.read_table(path, **V)["v"].to_pylist()] == contents
    assert tfr.random_access(path, **V)[300]["v"]["more"] == contents[300]
