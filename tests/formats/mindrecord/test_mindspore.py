"""Real MindSpore reads what we write, and we read what it writes."""

import importlib.util
import pickle
from types import SimpleNamespace

import numpy as np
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
    typed_table,
    write_shard,
)
from tests.support import ROOT, run_command, run_python

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("mindspore"), reason="mindspore is not installed")

TABLE, MORE = mixed_table(600), mixed_table(300, first=600)
BOTH = pa.concat_tables([TABLE, MORE])
SELECTIONS = {
    "mixed": list(MIXED_FIELDS),
    "scalars": ["big", "label", "name", "weight"],
    "blobs": ["ids", "image"],
    "bytes": ["image"],
    "integers": ["pairs"],
    "floats": ["grid"],
}
STATISTICS = [
    {"desc": "labels", "statistics": {"level": [{"key": "a", "count": 2, "level": [{"key": "b", "count": 1}]}]}}
]
AWKWARD = pa.table({"id": [b"x", b"ENCRYPT"]}), pa.table({"text": ["a" * 12000, "b" * 12000, "ENCRYPT"]})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """All that MindSpore is to do, in one process, since it takes seconds to start."""
    folder = tmp_path_factory.mktemp("mindspore")

    def ours(name, table, **options):
        return tfr.write_mindrecord(table, folder / name, **(SMALL | options)).files[-1]

    def theirs(name, columns, *options):
        rows = flat_rows(TABLE.select(columns))
        schema = {column: MIXED_FIELDS[column] for column in columns}
        return "write", str(folder / name), schema, [rows[:250], rows[250:]], *options

    calls = {}
    for name, columns in SELECTIONS.items():
        calls["write", name] = theirs(f"their_{name}", columns)
        calls["read", name] = "file_reader", ours(f"our_{name}", TABLE.select(columns))
    sharded = ours("our_set", TABLE, shards=3, index_fields=["name", "label", "score"], statistics=STATISTICS)
    ours("our_append", TABLE, shards=2)
    old = write_shard(folder / "old", MIXED_FIELDS, [flat_rows(TABLE[:20])], version="2.0")
    tfr.write_mindrecord(TABLE[20:], old, append=True)
    more = MIXED_FIELDS, [flat_rows(MORE)[:5], flat_rows(MORE)[5:]]
    calls |= {
        "write set": theirs("their_set", list(MIXED_FIELDS), 3, ["label", "name"]),
        "append to their set": ("append", str(folder / "their_set0"), *more),
        "their set": ("file_reader", str(folder / "their_set1")),
        "their paging": ("paging", str(folder / "their_set1"), "label", "3", 2, 25),
        "our set": ("file_reader", sharded),
        "dataset": ("dataset", sharded),
        "from the index": ("dataset", sharded, ["label", "name", "score"]),
        "our paging": ("paging", sharded, "label", "-1", 1, 20),
        "our append": ("file_reader", ours("our_append", MORE, append=True)),
        "version 2": ("file_reader", str(old)),
        "append to ours": ("append", ours("extended", TABLE[::-1].select(list(MIXED_FIELDS)[::-1])), *more),
        "typed": ("file_reader", ours("typed", typed_table())),
        "defaults": ("file_reader", tfr.write_mindrecord(TABLE, folder / "defaults").files[0]),
        "empty shards": ("file_reader", ours("few", TABLE[:2], shards=11)),
        "awkward shard": ("file_reader", ours("awkward_shard", AWKWARD[0])),
        "awkward index": ("file_reader", ours("awkward_index", AWKWARD[1], index_fields=["text"])),
        "write encrypted": ("write_encrypted", *theirs("secret", ["label"])[1:]),
        "write NUL": ("write", str(folder / "nul"), {"s": {"type": "string"}}, [[{"s": "a\0b"}, {"s": "a\0c"}]]),
    }
    for table in (MORE, TABLE):
        options = {"partition_by": ["label"], "shards": 2, "shuffle": 4, "overwrite": True}
        files = tfr.write_mindrecord(table, folder / "folders", **SMALL, **options).files
    calls |= {("folder", path): ("file_reader", path) for path in files[::2]}
    calls["shuffled"] = "file_reader", ours("shuffled", TABLE, shuffle=4, shards=3)
    exchange = folder / "exchange"
    exchange.write_bytes(pickle.dumps(calls))
    run_python(ROOT / "tests" / "mindspore_oracle.py", exchange, cwd=folder)
    return SimpleNamespace(folder=folder, results=pickle.loads(exchange.read_bytes()))


def records_of(path, kind):
    """The used bytes of all pages of a kind, in the order of their rows."""
    header, data = header_of(path), path.read_bytes()
    pages = [page for page in header["page"] if page["page_type"] == kind]
    return b"".join(data[header["header_size"] + p["page_id"] * header["page_size"] :][: p["page_size"]] for p in pages)


@pytest.mark.parametrize("name", SELECTIONS)
def test_each_reads_the_other_and_the_records_are_the_same_bytes(run, name):
    table = TABLE.select(SELECTIONS[name])
    assert tfr.read_table(run.folder / f"their_{name}") == table
    assert run.results["read", name] == flat_rows(table)
    for kind in ("RAW_DATA", "BLOB_DATA"):
        assert records_of(run.folder / f"our_{name}", kind) == records_of(run.folder / f"their_{name}", kind)


def test_it_reads_shuffled_and_partitioned_sets_that_replaced_others(run):
    tfr.write_tfrecord(TABLE, run.folder / "shuffled.tfrecord", shuffle=4)
    shuffled = flat_rows(tfr.read_table(run.folder / "shuffled.tfrecord"))
    assert run.results["shuffled"] == shuffled != flat_rows(TABLE)
    for label in set(TABLE["label"].to_pylist()):
        path = run.folder / "folders" / f"label={label}" / "part.mindrecord0"
        assert run.results["folder", str(path)] == [row for row in shuffled if row["label"] == label]


def test_we_read_a_set_that_it_appended_to_in_its_order(run):
    assert len(run.results["their set"]) == 900
    assert flat_rows(tfr.read_table(run.folder / "their_set2")) == run.results["their set"]


@pytest.mark.parametrize(
    ("key", "table"),
    [
        ("our set", TABLE),
        ("defaults", TABLE),
        ("our append", BOTH),
        ("version 2", TABLE),
        ("empty shards", TABLE[:2]),
        ("awkward shard", AWKWARD[0]),
        ("awkward index", AWKWARD[1]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_its_file_reader_reads_ours(run, key, table):
    assert run.results[key] == flat_rows(table)


def test_its_dataset_reads_our_values_and_shapes(run):
    for key in ("dataset", "from the index"):
        for found, row in zip(run.results[key], flat_rows(TABLE), strict=True):
            assert all(values == np.ravel(row[name]).tolist() for name, (_, values) in found.items())
    assert {name: run.results["dataset"][2][name][0] for name in ("grid", "pairs")} == {"grid": (2, 3), "pairs": (3, 2)}


@pytest.mark.parametrize(("whose", "arguments"), [("their", (3, 2, 25)), ("our", (-1, 1, 20))])
def test_paging_agrees(run, whose, arguments):
    counts, rows = run.results[f"{whose} paging"]
    path = run.folder / f"{whose}_set0"
    assert {str(value): count for value, count in tfr.mindrecord.categories(path, "label").items()} == counts
    assert len(rows) == arguments[2]
    assert flat_rows(tfr.mindrecord.page(path, "label", *arguments)) == rows


def test_categories_are_whole_where_its_index_holds_a_nul(run):
    assert tfr.mindrecord.categories(run.folder / "nul", "s") == {"a\0b": 1, "a\0c": 1}
    assert len(tfr.mindrecord.page(run.folder / "nul", "s", "a\0c", 0, 5)) == 1


def test_its_encrypted_file_is_named(run):
    with pytest.raises(tfr.TFRecordError, match=r"is encrypted \(AES-GCM\)"):
        tfr.read_table(run.folder / "secret")


def test_our_note_survives_its_append(run):
    assert tfr.read_table(run.folder / "extended") == pa.concat_tables([TABLE[::-1], MORE]).select(
        list(MIXED_FIELDS)[::-1]
    )


def test_it_reads_other_types_under_the_nearest_names(run):
    first = run.results["typed"][0]
    assert (first["image_encoded"], first["image_encoded_2"], first["user_name"]) == (1, b"\xff\xd8", "ann")
    assert (first["grade"], first["price"], first["boxes_class"]) == ("high", "1.50", [255])


def test_a_rebuilt_index_has_the_rows_of_its_own(run):
    shards = [run.folder / name for name in ("their_set0", "their_set1", "their_set2", "their_mixed", "their_blobs")]
    originals = [index_rows(shard) for shard in shards]
    for shard in shards:
        shard.with_name(f"{shard.name}.db").unlink()
    for name in ("their_mixed", "their_blobs"):
        tfr.write_index(run.folder / name)
    run_command("index", shards[0])
    assert [index_rows(shard) for shard in shards] == originals
