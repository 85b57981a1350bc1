"""pyarrow's calls on our dataset give what they give on Parquet."""

import pickle
import random

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest
from pyarrow import acero
from pyarrow.compute import field

import tfr_arrow as tfr
from tests.querying import ROWS, assert_same, values_decoded, watch_decoding
from tests.support import example, frame, write_records

FILTERS = [
    None,
    field("label") == 1,
    field("price") > 1,
    ~(field("price") > 1),
    field("price").is_null(nan_is_null=True),
    field("a.b").isin([1, None]),
    (field("day") == 2) & (field("label") == 0),
    (field("day") == 2) | (field("id") < 5),
    ~((field("day") == 1) & (field("label") == 0)),
    field("zip").is_null() & field("site").is_valid(),
    (field("zip") != "00123") & (field("id") > 320),
    field("day") > 7,
    pc.list_value_length(field("tags")) == 2,
    pc.match_substring_regex(field("site"), "^.l"),
    field("late") == "yes",
    field(3) == 1,
    pc.scalar(False),
]
PROJECTIONS = [
    None,
    [],
    ["site", "a.b"],
    ["zip", "id", "id"],
    ["day"],
    {"twice": field("id") * 2, "where": field("zip"), "one": pc.scalar(1)},
    {"one": pc.scalar(1)},
    {},
]


@pytest.fixture(scope="module")
def ours(twins):
    return tfr.dataset(twins[0], fragment_bytes=10_000)


@pytest.fixture(scope="module")
def parquet(twins):
    return twins[1]


def test_it_is_a_dataset_with_the_twins_schema(ours, twins):
    assert isinstance(ours, ds.Dataset)
    assert ours.schema == twins[1].schema
    assert len(ours.files) == 5


@pytest.mark.parametrize("condition", FILTERS, ids=str)
def test_scans_match(ours, parquet, condition, chunk_bytes):
    chunk_bytes(16_000)
    count = parquet.count_rows(filter=condition)
    assert ours.count_rows(filter=condition) == count
    indices = random.Random(1).choices(range(count), k=min(count, 9))
    for columns in PROJECTIONS:
        expected = parquet.to_table(columns, condition)
        assert_same(ours.to_table(columns, condition), expected)
        assert_same(ours.head(7, columns, condition), parquet.head(7, columns, condition))
        if indices and expected.num_columns:
            assert_same(ours.take(indices, columns, condition), expected.take(indices))


@pytest.mark.parametrize("condition", FILTERS[1:], ids=str)
def test_arrows_own_scanner_matches(ours, parquet, condition):
    assert_same(ds.Scanner.from_dataset(ours, filter=condition).to_table(), parquet.to_table(filter=condition))


def test_a_scanner_can_be_read_again_and_in_small_batches(ours, parquet):
    scanner = ours.scanner(columns=["id"], batch_size=64, use_threads=False)
    assert (scanner.dataset_schema, scanner.projected_schema.names) == (parquet.schema, ["id"])
    assert max(map(len, scanner.to_batches())) == 64
    for table in (scanner.to_table(), scanner.to_reader().read_all(), pa.table(scanner)):
        assert_same(table, parquet.to_table(["id"]))
    assert sum(map(len, ours.to_batches(columns=[], batch_size=64))) == ROWS
    assert len(ours.head(0)) == len(ours.take([])) == 0
    assert len(ours.take([3, 3, 1], columns=[])) == 3


def test_batches_know_their_fragments(ours, twins):
    for batch, fragment in ours.scanner(["id"]).scan_batches():
        assert set(batch["id"].to_pylist()) <= set(fragment.to_table()["id"].to_pylist())
    columns = ["id", "__filename"]
    names = twins[1].to_table(columns)["__filename"].to_pylist()
    expected = [name.replace("/parquet/", "/records/").removesuffix(".parquet") for name in names]
    assert ours.to_table(columns)["__filename"].to_pylist() == expected
    assert ours.take([999, 0], columns)["__filename"].to_pylist() == [expected[999], expected[0]]


@pytest.mark.parametrize(
    "call",
    [
        lambda data: data.to_table(columns=["nope"]),
        lambda data: data.to_table(columns="id"),
        lambda data: data.to_table(filter=field("nope") == 1),
        lambda data: data.to_table(filter=field("site") == 1),
        lambda data: data.to_table(filter=1),
        lambda data: data.to_table(batch_size=0),
        lambda data: data.head(-1),
        lambda data: data.take([ROWS]),
        lambda data: data.take([600], filter=field("label") == 1),
        lambda data: data.take([0, None]),
    ],
)
def test_mistakes_raise_what_pyarrow_raises(ours, parquet, call):
    with pytest.raises((ValueError, TypeError, IndexError, NotImplementedError)) as theirs:
        call(parquet)
    with pytest.raises(next(kind for kind in theirs.type.__mro__ if kind.__module__ == "builtins")):
        call(ours)


def test_a_filter_must_be_boolean_and_an_index_not_negative(ours):
    with pytest.raises(TypeError, match="true or false"):
        ours.to_table(filter=field("id"))
    with pytest.raises(IndexError):
        ours.take([-1])


def test_a_filtered_dataset_is_filtered_on_every_path(ours, parquet):
    first, second = field("label") == 1, field("day") < 3
    filtered, expected = ours.filter(first).filter(second), parquet.to_table(filter=first & second)
    for table in (
        filtered.to_table(),
        pa.table(filtered),
        pickle.loads(pickle.dumps(filtered)).to_table(),
        ds.Scanner.from_dataset(filtered).to_table(),
        filtered.sort_by("id").to_table(),
        filtered.replace_schema(ours.schema).to_table(),
        pa.concat_tables(fragment.to_table() for fragment in filtered.get_fragments()),
    ):
        assert_same(table, expected)
    assert filtered.count_rows() == len(expected)
    assert ours.count_rows() == ROWS


def test_sorts_joins_and_unions_match(ours, parquet):
    order = [("site", "descending"), ("id", "ascending")]
    assert_same(ours.sort_by(order).to_table(), parquet.sort_by(order).to_table())
    flat = pa.schema([column for column in ours.schema if column.name != "tags"])  # Arrow cannot join lists.
    assert_same(ours.replace_schema(flat).to_table(), parquet.to_table(flat.names))
    assert_same(ds.dataset([ours, parquet]).to_table(), ds.dataset([parquet, parquet]).to_table())
    scan = acero.Declaration("scan", acero.ScanNodeOptions(ours))
    assert_same(scan.to_table().select(ours.schema.names), parquet.to_table(), ordered=False)


def test_joins_match(twins, parquet):
    flat = pa.schema([column for column in parquet.schema if column.name != "tags"])
    ours, theirs = tfr.dataset(twins[0], schema=flat), ds.dataset(parquet.to_table(flat.names))
    odd = field("label") == 1
    expected = theirs.join(theirs.filter(odd), "id", right_suffix="_r").to_table()
    for left, right in ((ours, ours), (ours, theirs), (theirs, ours)):
        assert_same(left.join(right.filter(odd), "id", right_suffix="_r").to_table(), expected, ordered=False)
    marks = ds.dataset(pa.table({"id": [0, 500], "label": [0, 1], "mark": ["a", "b"]}))
    assert_same(*(data.join_asof(marks, "id", "label", -100).to_table() for data in (ours, theirs)))


def test_write_dataset_matches(ours, parquet, tmp_path):
    ds.write_dataset(ours, tmp_path / "all", format="ipc", preserve_order=True)
    assert_same(ds.dataset(tmp_path / "all", format="ipc").to_table(), parquet.to_table())
    query = {"columns": ["id", "label"], "filter": field("day") == 2}
    split = {"format": "parquet", "partitioning": ds.partitioning(pa.schema({"label": pa.int64()}), flavor="hive")}
    ds.write_dataset(ours.scanner(**query), tmp_path / "some", **split)
    assert_same(ds.dataset(tmp_path / "some", **split).to_table(), parquet.to_table(**query), ordered=False)


@pytest.mark.parametrize("size", [97, 10_000, 1 << 30])
def test_fragments_hold_each_row_once_in_order(twins, parquet, size):
    data = tfr.dataset(twins[0], fragment_bytes=size, row_index_name="row")
    fragments = pickle.loads(pickle.dumps(list(data.get_fragments(field("day") != 2))))
    table = pa.concat_tables(fragment.to_table(columns=["id", "row"]) for fragment in fragments)
    assert table["id"].to_pylist() == table["row"].to_pylist() == [*range(500), *range(900, ROWS)]
    assert sum(fragment.path.endswith(".gz") for fragment in fragments) == 1
    assert (len(fragments) > 4) == (size < 1 << 30)


def test_a_fragment_reads_as_pyarrows_does(ours, parquet):
    fragment = list(ours.get_fragments((field("day") == 2) & (field("label") == 1)))[1]
    assert ds.get_partition_keys(fragment.partition_expression) == {"day": 2, "zip": "00123"}
    assert fragment.path.endswith("day=2/zip=00123/a") and fragment.byte_range[0] > 0
    native = pickle.loads(pickle.dumps(fragment.to_native()))
    other_schema = pa.schema({"id": pa.int32(), "new": pa.string()})
    for call in (
        lambda it: it.to_table(),
        lambda it: it.to_table(other_schema),
        lambda it: pa.Table.from_batches(it.to_batches(columns=["id"], filter=field("label") == 1)),
        lambda it: it.head(3, ["site"]),
        lambda it: it.take([5, 2], ["id", "day"]),
        lambda it: pa.table({"count": [it.count_rows(), it.count_rows(field("label") == 1)]}),
    ):
        assert_same(call(fragment), call(native))
    with pytest.raises(TypeError):
        ds.Scanner.from_fragment(fragment)


def test_a_fragments_pickle_does_not_grow_with_the_files(tmp_path):
    sizes = []
    for name, count in (("few", 2), ("lot", 200)):
        for index in range(count):
            write_records(tmp_path / name / f"k={index}" / "f", [{"id": index}])
        sizes.append(len(pickle.dumps(next(tfr.dataset(tmp_path / name).get_fragments()))))
    assert sizes[1] < sizes[0] + 50


def test_only_what_is_needed_is_decoded(ours, monkeypatch):
    built = watch_decoding(monkeypatch)
    assert ours.count_rows() == ROWS and not built
    ours.to_table({"double": field("price") * 2}, field("id") < 10)
    assert [values_decoded(built, name) for name in ("id", "price", "blob")] == [ROWS, 10, 0]
    ours.take([4, 700, 4], ["blob"])
    assert values_decoded(built, "blob") == 2


def test_take_uses_an_index_only_while_it_matches(tmp_path):
    payloads = [example({"id": number, "pad": bytes(2000)}) for number in range(600)]
    path = write_records(tmp_path / "a", payloads)
    sizes = [len(frame(payload)) for payload in payloads]
    lines = [f"{sum(sizes[:number])} {size}\n" for number, size in enumerate(sizes)]
    content = bytearray(path.read_bytes())
    content[sum(sizes[:100]) + 500] ^= 1  # Only a scan would meet this.
    path.write_bytes(content)
    write_records(tmp_path / "b", [{"id": 600}])
    (tmp_path / "a.idx").write_text("".join(lines))
    data = tfr.dataset(tmp_path, schema={"id": pa.int64()}, row_index_name="row")
    assert data.take([599, 600, 3]).to_pydict() == {"row": [599, 600, 3], "id": [599, 600, 3]}
    with pytest.raises(tfr.CorruptRecordError, match="record 100"):
        data.take([100])
    (tmp_path / "a.idx").write_text("".join(lines[:-1]))
    with pytest.raises(tfr.CorruptRecordError):
        tfr.dataset(tmp_path, schema={"id": pa.int64()}).take([599])


def test_skipped_records_have_no_row_number(tmp_path):
    path = write_records(tmp_path / "a", [{"id": 0}, b"\xff\xff", {"id": 1}, {"id": 2}])
    data = tfr.dataset(path, on_error="skip", on_problem=lambda problem: None, row_index_name="row", fragment_bytes=30)
    assert data.count_rows() == 3
    assert data.take([1]).to_pylist() == [{"row": 1, "id": 1}]
    assert ds.Scanner.from_dataset(data).to_table().to_pydict() == {"row": [0, 1, 2], "id": [0, 1, 2]}


def test_our_errors_reach_the_caller(tmp_path):
    path = write_records(tmp_path / "a", [{"id": 1}] * 3000 + [{"id": [1, 2]}] + [{"id": 1}] * 3000)
    data = tfr.dataset(path, infer_schema_bytes=1000)
    for call in (data.to_table, lambda: data.take([3000]), ds.Scanner.from_dataset(data).to_table):
        with pytest.raises(tfr.SchemaError, match="record 3000"):
            call()
    write_records(path, [{"id": 1}])
    with pytest.raises((tfr.TFRecordError, OSError), match="changed"):
        data.to_table()


@pytest.mark.parametrize("records", [[], [b""] * 3])
def test_a_source_without_columns_keeps_its_rows(tmp_path, records):
    data = tfr.dataset(write_records(tmp_path / "a", records), payload="example")
    assert data.count_rows() == len(data.to_table()) == ds.Scanner.from_dataset(data).count_rows() == len(records)


def test_dictionaries_and_tensors_pass_through_both_scanners(tmp_path, chunk_bytes):
    chunk_bytes(500)
    rows = [{"name": f"n{number // 9}", "grid": [number] * 4} for number in range(50)]
    types = {"name": pa.dictionary(pa.int32(), pa.string()), "grid": pa.fixed_shape_tensor(pa.int64(), [2, 2])}
    data = tfr.dataset(write_records(tmp_path / "a", rows), schema_overrides=types)
    for scanner in (data.scanner, lambda **query: ds.Scanner.from_dataset(data, **query)):
        assert scanner(filter=field("name") == "n1").to_table().to_pylist() == rows[9:18]
        assert scanner().take([40, 1]).to_pylist() == [rows[40], rows[1]]


def test_struct_members_can_be_picked_and_tested(tmp_path):
    table = pa.table({"id": [0, 1, 2], "s": [{"a": 1, "b": "x"}, None, {"a": 3, "b": None}]})
    tfr.write_tfrecord(table, tmp_path / "a.tfrecord")
    for query in ((["s.a", "id"], field("s", "a") > 1), ({"b": field("s", "b")}, field("s").is_valid())):
        assert_same(tfr.dataset(tmp_path).to_table(*query), ds.dataset(table).to_table(*query))
