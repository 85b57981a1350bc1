"""MindRecord has no checksums, so every length and offset is tested: damage is a clean error, never a crash."""

import random
import shutil
import struct
import zlib

import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.mindrecord_support import (
    HEADER,
    MIXED_FIELDS,
    PAGE,
    flat_rows,
    header_of,
    mixed_table,
    patch,
    set_header,
    write_shard,
)
from tests.support import ROOT, comparable

TABLE = mixed_table(30)
ROWS = flat_rows(TABLE)


@pytest.fixture
def path(tmp_path):
    return write_shard(tmp_path / "x", MIXED_FIELDS, [ROWS[:10], ROWS[10:20], ROWS[20:]])


def skipping(path, **options):
    problems = []
    table = tfr.read_table(path, on_error="skip", on_problem=problems.append, **options)
    table.validate(full=True)
    return table, problems


def test_a_cut_file(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1])
    for read in (tfr.read_table, tfr.count):
        with pytest.raises(tfr.TruncatedFileError, match=f"record 20, byte {len(data) - 1}: the file is cut short"):
            read(path)
    assert skipping(path)[0] == tfr.read_table(path, n_rows=20) == TABLE[:20]
    for size, message in ((5000, "its next 10 rows reach"), (100, "inside its MindRecord header")):
        path.write_bytes(data[:size])
        with pytest.raises(tfr.TruncatedFileError, match=message):
            tfr.read_table(path)


def test_an_unfinished_file(path):
    patch(path, 0, bytes(HEADER))
    with pytest.raises(tfr.CorruptRecordError, match="unfinished MindRecord file"):
        tfr.read_table(path)


def test_an_encrypted_file_but_not_one_that_only_ends_like_it(tmp_path):
    ending = b"\0\0\0\0AES-GCMENCRYPT"
    (tmp_path / "secret").write_bytes(struct.pack(">I", 500) + random.Random(0).randbytes(500) + ending)
    with pytest.raises(tfr.TFRecordError, match=r"is encrypted \(AES-GCM\)"):
        tfr.read_table(tmp_path / "secret")
    plain = write_shard(tmp_path / "plain", {"b": {"type": "bytes"}}, [[{"b": ending}]])
    assert tfr.read_table(plain)["b"].to_pylist() == [ending]


@pytest.mark.parametrize("page", [2, 3], ids=["raw", "blob"])
@pytest.mark.parametrize("length", [PAGE, 2**63, 2**64 - 8])
def test_a_length_past_its_page_loses_only_its_group(path, page, length):
    patch(path, HEADER + page * PAGE, struct.pack("<Q", length))
    with pytest.raises(tfr.CorruptRecordError, match=r"record 10, .* runs past the end .* rows cannot be found"):
        tfr.read_table(path)
    table, problems = skipping(path)
    assert table == pa.concat_tables([TABLE[:10], TABLE[20:]])
    assert (len(problems), tfr.count(path, on_error="skip", on_problem=problems.append)) == (1, 20)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("label", 2**31, "'label' is too large for int32; make it int64 in schema_overrides"),
        ("score", 1e39, "'score' is too large for float32"),
        ("label", 1.5, "'label' should be int32"),
        ("big", b"\xcf" + b"\xff" * 8, "'big' should be int64"),
        ("name", b"\xa1\xff", "'name' is not valid UTF-8"),
        ("name", b"\xdb\xff\xff\xff\xff", "not a well-formed MessagePack map"),
        ("weight", None, "'weight' is missing"),
        ("ids", b"\xff\xff\xff\xff", "'ids' is not a well-formed array of int32"),
        ("ids", b"\0\0\0\1\xc0" + bytes(8), "'ids' is not a well-formed array of int32"),
        ("grid", bytes(23), "'grid' is not a well-formed array of float32"),
        ("grid", [1.0], r"'grid' has a number of values that does not fit its shape, \[2, 3\]"),
        ("pairs", [1, 2, 3], "'pairs' has a number of values that does not fit"),
    ],
)
def test_a_bad_value_is_named_and_can_be_skipped(tmp_path, field, value, message):
    bad = {name: item for name, item in (ROWS[6] | {field: value}).items() if item is not None}
    path = write_shard(tmp_path / "x", MIXED_FIELDS, [ROWS[:5], [ROWS[5], bad, ROWS[7]]])
    with pytest.raises(tfr.DecodeError, match=f"record 6, byte .*{message}"):
        tfr.read_table(path)
    assert skipping(path)[0] == pa.concat_tables([TABLE[:6], TABLE[7:8]])


def test_a_value_too_large_for_its_field_can_be_read_wider(tmp_path):
    path = write_shard(tmp_path / "x", {"n": {"type": "int32"}}, [[{"n": 2**40}]])
    assert tfr.read_table(path, schema_overrides={"n": pa.int64()})["n"].to_pylist() == [2**40]


def test_limits_name_their_options(path):
    for option in ("max_record_bytes", "max_columns"):
        with pytest.raises(tfr.TFRecordError, match=f"more than {option}=5"):
            tfr.read_table(path, **{option: 5})


def test_a_damaged_shard_is_neither_appended_to_nor_indexed(path):
    patch(path, HEADER + 3 * PAGE, struct.pack("<Q", PAGE))
    for attempt in (lambda: tfr.write_mindrecord(TABLE, path, append=True), lambda: tfr.write_index(path)):
        with pytest.raises(tfr.CorruptRecordError, match="record 10"):
            attempt()
    assert list(path.parent.iterdir()) == [path]


def test_mutated_pages_give_errors_or_valid_rows(path):
    original, chance = path.read_bytes(), random.Random(7)
    pages = [(HEADER + page["page_id"] * PAGE, page["page_size"]) for page in header_of(path)["page"][2:4]]
    outcomes = set()
    for _ in range(600):
        path.write_bytes(original)
        for _ in range(chance.randint(1, 3)):
            start, size = chance.choice(pages)
            patch(path, start + chance.randrange(size), chance.choice([chance.randbytes(1), b"\xff" * 4, bytes(2)]))
        table, problems = skipping(path, threads=1)
        assert table[:10] == TABLE[:10] and table[-10:] == TABLE[-10:]
        assert (len(table) < 30) == bool(problems)
        if problems:
            with pytest.raises(tfr.TFRecordError):
                tfr.read_table(path, threads=1)
        else:
            assert comparable(tfr.read_table(path, threads=1).to_pylist()) == comparable(table.to_pylist())
        outcomes |= {type(problem) for problem in problems}
    assert outcomes == {tfr.CorruptRecordError, tfr.DecodeError}


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("position", [0, 8, 16 + 40_000])
def test_lengths_are_tested_while_seeking_over_a_large_field(tmp_path, groups, position):
    fields = {"a": {"type": "bytes"}, "b": {"type": "bytes"}}
    path = write_shard(tmp_path / "x", fields, [[{"a": bytes(40_000), "b": b"b"}] * 3] * groups, page_size=1 << 17)
    assert tfr.read_table(path, columns=["b"])["b"].to_pylist() == [b"b"] * 3 * groups
    for length in (b"\xff" * 8, bytes(8)):
        patch(path, HEADER + (1 << 17) + position, length)
        with pytest.raises(tfr.TFRecordError, match="record 0"):
            tfr.read_table(path, columns=["b"])


def valid_rows(path):
    """How many rows a file has, or None if it gives a clean error."""
    try:
        table = tfr.read_table(path, threads=1)
    except tfr.TFRecordError:
        return None
    table.validate(full=True)
    return len(table)


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


def test_a_mutated_header_gives_an_error_or_valid_rows(path):
    original, chance = path.read_bytes(), random.Random(8)
    replacements = [None, -1, 0, 1, 11, 2**31, 2**70, 1.5, True, "", "\ud800", "int64", "bytes", [], {}, [[]], [-1, -1]]
    refused = 0
    for _ in range(1000):
        path.write_bytes(original)
        header = header_of(path)
        holder, key = chance.choice(list(places_in(header)))
        holder[key] = chance.choice(replacements)
        if isinstance(key, str) and chance.random() < 0.1:
            holder[chance.choice(["", "\ud800", "x"])] = holder.pop(key)
        set_header(path, header)
        rows = valid_rows(path)
        refused += rows is None
        assert rows in (None, 30) or not header["page"]
    assert 500 < refused < 1000


def test_a_mutated_note_with_a_mended_check_gives_an_error_or_valid_rows(tmp_path):
    path, chance = shutil.copy(ROOT / "tests" / "golden" / "typed.mindrecord", tmp_path / "x"), random.Random(9)
    header = header_of(path)
    note = header["schema"][0]["desc"].split(":", 3)[3]
    refused = 0
    for _ in range(1000):
        at = chance.randrange(len(note))
        text = note[:at] + chance.choice("ABCQgw019/+") + note[at + 1 :]
        header["schema"][0]["desc"] = f"\ntfr_arrow:1:{zlib.crc32(text.encode()):08x}:{text}"
        set_header(path, header)
        rows = valid_rows(path)
        refused += rows is None
        assert rows in (None, 2)
    assert 200 < refused < 1000
