"""What goes into MindRecord comes back, what cannot is refused, and nothing is lost on the way."""

import os
import shutil
import signal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.mindrecord_support import (
    MIXED_FIELDS,
    SMALL,
    flat_rows,
    header_of,
    index_rows,
    mixed_table,
    set_header,
    typed_table,
    write_shard,
)
from tests.support import ROOT, comparable, run_python

TABLE = mixed_table(500)
GOLDEN = ROOT / "tests" / "golden" / "typed.mindrecord"


def write(data, dest, **options):
    return tfr.write_mindrecord(data, dest, **(SMALL | options))


def names_in(folder):
    return sorted(os.listdir(folder))


COLUMNS = [
    *(
        pa.array([0, np.iinfo(kind).min, np.iinfo(kind).max], kind)
        for kind in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
    ),
    *(pa.array(np.array([-0.0, np.nan, np.inf, 0.1, np.finfo(kind).tiny], kind)) for kind in ("f2", "f4", "f8")),
    *(pa.array(["", "a\0b", "é" * 40], kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *(pa.array([b"ab", b"\0\xff"], kind) for kind in (pa.binary_view(), pa.binary(2))),
    *(pa.array([0, 5], kind) for kind in (pa.time32("s"), pa.time64("ns"), pa.duration("us"), pa.decimal256(50, 9))),
    *(pa.array([[True], [], [False, True]], kind(pa.bool_())) for kind in (pa.list_, pa.list_view, pa.large_list_view)),
    pa.array([0, 86_400_000], pa.date64()),
    pa.array([bytes(16), bytes(range(16))], pa.uuid()),
    pa.array(["b", "a", "b"]).dictionary_encode(),
    pa.array([[], []]),
    pa.array([[1, 2], [3, 4]], pa.list_(pa.timestamp("s"), 2)),
    pa.array([[[1], [2]], [[], []], [[3, 4], [5, 6]]], pa.list_(pa.list_(pa.int8()), 2)),
    pa.array([[[[1.0, 2.0]], [[3.0, 4.0]]]] * 2, pa.list_(pa.list_(pa.list_(pa.float64(), 2)), 2)),
    pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(24, dtype=np.uint8).reshape(2, 3, 4)),
    pa.array([{"a": {"b": [1]}, "c": b"x"}, {"a": {"b": []}, "c": b""}]),
]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.type))
def test_a_column_comes_back(tmp_path, column):
    table = pa.table({"x": pa.chunked_array([column, column[1:]])})
    found = tfr.read_table(write(table, tmp_path / "x").files)
    found.validate(full=True)
    assert found.schema == table.schema
    assert comparable(found.to_pylist()) == comparable(table.to_pylist())


def test_names_order_and_metadata_come_back(tmp_path):
    write(typed_table(), tmp_path / "x", description="mine\ntfr_arrow: too")
    assert tfr.read_table(tmp_path / "x").equals(typed_table(), check_metadata=True)
    assert tfr.read_table(tmp_path / "x", columns=["user", "image/encoded"]) == typed_table().select(
        ["user", "image/encoded"]
    )
    assert tfr.read_table(tmp_path / "x", scalars=False)["user_name"].to_pylist() == ["ann", ""]


def test_the_golden_file_reads_as_it_was_written():
    assert tfr.read_table(GOLDEN).equals(typed_table(), check_metadata=True)


def test_a_note_is_refused_if_newer_or_damaged_and_ignored_if_it_does_not_fit(tmp_path):
    path = shutil.copy(GOLDEN, tmp_path / "x")
    header = header_of(path)
    desc = header["schema"][0]["desc"]
    for changed, message in (
        (desc.replace(":1:", ":2:"), "a newer tfr_arrow"),
        (desc.replace("AAB", "AAC"), "damaged"),
    ):
        header["schema"][0]["desc"] = changed
        set_header(path, header)
        with pytest.raises(tfr.TFRecordError, match=f"{message}.*scalars=False"):
            tfr.read_table(path)
        assert tfr.read_table(path, scalars=False) == tfr.read_table(GOLDEN, scalars=False)
    header["schema"][0]["desc"] = desc
    header["schema"][0]["schema"]["day"]["type"] = "int64"
    set_header(path, header)
    assert tfr.read_table(path)["day"].to_pylist() == [-364, 22040]


def test_frames_come_back(tmp_path):
    frame = pl.DataFrame({"n": [1, 2], "s": ["x", "y"], "e": ["b", "b"], "c": ["u", "v"], "a": [[1, 2], [3, 4]]})
    frame = frame.cast({"e": pl.Enum(["c", "b", "a"]), "c": pl.Categorical, "a": pl.Array(pl.UInt8, 2)})
    for name, data in (("eager", frame), ("lazy", frame.lazy())):
        found = tfr.scan_mindrecord(write(data, tmp_path / name, shards=2).files[0]).collect()
        assert found.schema == frame.schema and found.equals(frame)
    table = pd.DataFrame({"n": [1.5, 2.5], "c": pd.Categorical(["x", "x"], ["y", "x"], ordered=True)})
    pd.testing.assert_frame_equal(tfr.read_table(write(table, tmp_path / "pandas").files).to_pandas(), table)


@pytest.mark.parametrize("streamed", [False, True])
def test_shards_hold_consecutive_rows(tmp_path, streamed):
    result = write(TABLE.to_reader(max_chunksize=7) if streamed else TABLE, tmp_path / "x", shards=11)
    assert result == tfr.WriteResult([str(tmp_path / f"x{number:02d}") for number in range(11)], 500)
    assert {tfr.count([file]) for file in result.files} == {45, 46}
    assert tfr.read_table(result.files[4]) == TABLE


@pytest.mark.parametrize("columns", [["b"], ["a", "b"]])
def test_large_values_are_written_as_an_independent_writer_does(tmp_path, columns):
    table = pa.table({"a": [b"", b"a"] * 4, "b": [bytes([n]) * 50_000 * n for n in range(8)]}).select(columns)[1:]
    write(table, tmp_path / "x", page_size=1 << 21, header_size=16384)
    write_shard(tmp_path / "y", {name: {"type": "bytes"} for name in columns}, [table.to_pylist()], page_size=1 << 21)
    expected = (tmp_path / "y").read_bytes()[16384 + (1 << 21) :]
    assert (tmp_path / "x").read_bytes()[16384:][: len(expected)] == expected
    assert tfr.read_table(write(table, tmp_path / "paged", page_size=1 << 19).files) == table


def test_no_rows_keep_their_schema(tmp_path):
    for shards in (1, 2):
        files = write(typed_table()[:0].to_reader(), tmp_path / f"x{shards}_", shards=shards).files
        assert tfr.read_table(files[0]) == typed_table().schema.empty_table()
    assert index_rows(tmp_path / "x1_") == []


def test_the_bytes_do_not_depend_on_the_threads(tmp_path):
    table = pa.table({"n": np.arange(400_000)})
    for threads in (1, 3):
        tfr.write_mindrecord(table, f"{tmp_path}/{threads}/", threads=threads, header_size=1 << 14, page_size=1 << 20)
    for name in ("part.mindrecord", "part.mindrecord.db"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "3" / name).read_bytes()
    assert tfr.read_table(tmp_path / "1") == table


@pytest.mark.parametrize("lengths", [[5], [3] * 5000, range(16_300, 16_400), [70_000, 0, 32_700, 40], [9000] * 1300])
def test_the_index_is_sound_and_locates_every_row(tmp_path, lengths):
    """The lengths make one leaf, many, cells about to overflow, chains of overflow pages, and three levels."""
    numbers = [(-1) ** row * (1 << row % 63) - row % 2 for row in range(len(lengths))]
    table = pa.table({"text": ["t" * length for length in lengths], "n": numbers, "f": np.arange(len(lengths)) / 3})
    write(table, path := tmp_path / "x", index_fields=["text", "n", "f"], page_size=1 << 17, header_size=1 << 16)
    rows, data = index_rows(path), path.read_bytes()
    assert [row[9::2] for row in rows] == [tuple(row.values()) for row in table.to_pylist()]
    assert [row[0] for row in rows] == list(range(len(table)))
    for row in rows:
        for page, start, end in (row[1:4], row[5:8]):
            at = (1 << 16) + (page << 17) + start
            assert int.from_bytes(data[at : at + 8], "little") == end - start - 8


def test_integers_with_usable_names_are_indexed_by_default(tmp_path):
    write(
        pa.table({"a": [1], "A": [1], "INC": [1], "1st": [1], "f": [np.nan], "s": ["\0"], "z": [True]}), tmp_path / "x"
    )
    assert [entry["index_field"] for entry in header_of(tmp_path / "x")["index_fields"]] == ["A", "z"]


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ([1, None], {}, r"column 'x' has a null in row 1.*fill_null=\{'x': 0\}"),
        ([[1], [2, None]], {}, "column 'x' has a null in row 1"),
        ([[1], None], {"fill_null": {"x": 0}}, r"column 'x' has a null in row 1.*\[\.\.\.\]"),
        ([{"a": 1}, None], {}, "column 'x/a' has a null in row 1"),
        (pa.DictionaryArray.from_arrays([0, 1], ["a", None]), {}, "column 'x' has a null in row 1"),
        ([None], {}, "column 'x' has a null in row 0"),
        ([1, None], {"fill_null": {"x": 1.5}}, "fill_null has 1.5 for column 'x', which is no int64"),
        ([1], {"fill_null": {"y": 0}}, "no column 'y'"),
        (pa.array([], pa.decimal128(9, 99)), {}, "column 'x': MindRecord cannot hold the type decimal128"),
        ([["a"]], {}, "column 'x': MindRecord cannot hold lists of string"),
        ([[[1]]], {}, "column 'x': MindRecord cannot hold lists of lists"),
        (pa.array([[(1, 2)]], pa.map_(pa.int8(), pa.int8())), {}, "column 'x': MindRecord cannot hold the type map"),
        (pa.array([[[1], []]], pa.list_(pa.list_(pa.int8()), 2)), {}, "lists of different lengths in row 0"),
        ([b"", bytes(32761)], {}, "row 1 needs a page of 32,769 bytes"),
        ([0.0, np.inf], {"index_fields": ["x"]}, "index field 'x' has inf in row 1"),
        (["a", "", "\0"], {"index_fields": ["x"]}, "index field 'x' has a NUL character in row 2"),
        ([b""], {"index_fields": ["x"]}, "column 'x' cannot be indexed"),
        ([1], {"index_fields": ["X"]}, "did you mean 'x'"),
        ([1], {"page_size": 100}, "page_size must be a multiple of 4 from 32768"),
        ([1], {"shards": 0}, "shards must be from 1 to 1000"),
        (
            [1],
            {"statistics": [{"desc": "", "statistics": {"mean": 1}}]},
            "MindSpore only opens a file whose statistics",
        ),
        ([bytes(20_000)] * 120, {"header_size": 16384}, "the header needs .* larger header_size"),
    ],
)
def test_what_cannot_be_held_is_refused_and_nothing_is_left(tmp_path, column, options, message):
    with pytest.raises((tfr.SchemaError, ValueError), match=message):
        write(pa.table({"x": column}), tmp_path / "x", **options)
    assert names_in(tmp_path) == []


@pytest.mark.parametrize(
    ("column", "fill", "filled"),
    [
        ([1, None], -1, -1),
        ([1, None], "-1", -1),
        ([1.0, None], "nan", np.nan),
        ([True, None], "false", False),
        (["a", None], "007", "007"),
        ([b"a", None], "", b""),
        (pa.array(["a", None]).dictionary_encode(), "b", "b"),
        ([[1], None], "[]", []),
        ([[1], [None]], 0, [0]),
        (pa.array([[1, 2], None], pa.list_(pa.int8(), 2)), [0, 0], [0, 0]),
        ([None, None], "2.5", 2.5),
    ],
)
def test_nulls_can_be_filled(tmp_path, column, fill, filled):
    write(pa.table({"x": column}), tmp_path / "x", fill_null={"x": fill})
    assert comparable(tfr.read_table(tmp_path / "x")["x"][1].as_py()) == comparable(filled)


def test_overwrite_replaces_the_set_and_spares_its_namesakes(tmp_path):
    write(TABLE, tmp_path / "x", shards=3)
    write(TABLE, tmp_path / "x7")
    write(TABLE, tmp_path / "x1_")
    (tmp_path / "x9").write_text("notes")
    with pytest.raises(FileExistsError):
        write(TABLE, tmp_path / "x")
    write(tfr.read_batches(tmp_path / "x0", n_rows=9), tmp_path / "x", overwrite=True)
    assert names_in(tmp_path) == ["x", "x.db", "x1_", "x1_.db", "x7", "x7.db", "x9"]
    assert tfr.read_table(tmp_path / "x") == TABLE[:9]


@pytest.mark.parametrize("dest", ["x", "x0"])
def test_an_append_follows_the_old_rows(tmp_path, dest):
    write(TABLE[:200], tmp_path / "x", shards=2, append=True)
    reordered = TABLE[200:].select(TABLE.column_names[::-1])
    wider = reordered.set_column(4, "label", reordered["label"].cast(pa.int64()))
    assert tfr.write_mindrecord(wider, tmp_path / dest, append=True) == tfr.WriteResult([str(tmp_path / "x1")], 300)
    assert tfr.read_table(tmp_path) == TABLE
    assert len(index_rows(tmp_path / "x1")) == 400


def test_an_append_keeps_the_note_and_adds_categories(tmp_path):
    write(typed_table(), tmp_path / "x", shards=2)
    grades = pa.DictionaryArray.from_arrays(pa.array([0, 1], pa.int8()), ["top", "low"], ordered=True)
    write(typed_table().set_column(6, "grade", grades), tmp_path / "x", append=True)
    found = tfr.read_table(tmp_path / "x0")["grade"]
    assert found.to_pylist() == ["high", "low", "top", "low"]
    assert found.chunk(0).dictionary.to_pylist() == ["low", "mid", "high", "top"]


@pytest.mark.parametrize("version", ["2.0", "3.0"])
def test_an_append_to_a_foreign_file_keeps_its_version(tmp_path, version):
    path = write_shard(tmp_path / "x", MIXED_FIELDS, [flat_rows(TABLE[:9])], version=version)
    path.chmod(0o600)
    mode = path.stat().st_mode
    tfr.write_mindrecord(TABLE[9:], path, append=True)
    assert path.stat().st_mode == mode
    assert tfr.read_table(path) == TABLE
    assert (header_of(path)["version"], header_of(path)["schema"][0]["desc"]) == (version, "")


def test_a_failed_append_changes_nothing(tmp_path):
    write(pa.table({"n": pa.array([1], pa.int8())}), path := tmp_path / "x")
    before = path.read_bytes()
    for table, options, message in [
        (pa.table({"n": [1, 300]}), {}, "record 1: feature 'n' should be int8, found 300"),
        (pa.table({"m": [1]}), {}, r"have the columns \['m'\], but the set has \['n'\]"),
        (pa.table({"n": [1]}), {"shards": 2}, "an append keeps the set's shards"),
    ]:
        with pytest.raises((tfr.SchemaError, ValueError), match=message):
            tfr.write_mindrecord(table, path, append=True, **options)
    assert (path.read_bytes(), names_in(tmp_path)) == (before, ["x", "x.db"])
    path.write_bytes(before + bytes(32) + b"\0\0\0\x20HASH")
    assert tfr.count(path) == len(tfr.read_table(path)) == 1
    with pytest.raises(tfr.TFRecordError, match="ends in a hash"):
        tfr.write_mindrecord(pa.table({"n": [1]}), path, append=True)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
@pytest.mark.parametrize("renames", [0, 1])
def test_a_killed_append_leaves_the_old_rows_or_all(tmp_path, renames):
    write(pa.table({"n": [1, 2]}), path := tmp_path / "x")
    script = f"""if True:
        import os, signal, pyarrow as pa, tfr_arrow as tfr
        from tfr_arrow._storage.stores import LocalStore
        steps = [os.replace] * {renames} + [lambda *_: os.kill(os.getpid(), signal.SIGKILL)]
        LocalStore.move = lambda self, old, new: steps.pop(0)(old, new)
        tfr.write_mindrecord(tfr.read_table({str(path)!r}), {str(path)!r}, append=True)"""
    assert run_python("-c", script, check=False).returncode == -signal.SIGKILL
    assert tfr.mindrecord.categories(path, "n") == {1: 1 + renames, 2: 1 + renames}
    write(pa.table({"n": [3]}), path, append=True)
    assert [row[-1] for row in index_rows(path)] == [1, 2] * (1 + renames) + [3]
    assert names_in(tmp_path) == ["x", "x.db"]
