"""Categories keep their codes in every shard, whether or not any row uses them."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfr_arrow as tfr

NAMES = ["unused", "dog", "bird", "cat"]
WRITERS = {"tfrecord": tfr.write_tfrecord, "mindrecord": tfr.write_mindrecord}


def coded(codes, names=NAMES, index=None):
    return pa.DictionaryArray.from_arrays(pa.array(codes, index or pa.int32()), names)


def codes_in(files, names=NAMES, **options):
    """Each row's code by its id, from files that are read one at a time and must have all the categories."""
    codes = {}
    for file in files:
        for batch in tfr.read_table(file, **options).to_batches():
            assert batch["c"].dictionary.equals(pa.array(names))
            codes |= zip(batch["id"].to_pylist(), batch["c"].indices.to_pylist(), strict=True)
    return [codes[key] for key in sorted(codes)]


@pytest.mark.parametrize(
    "options",
    [{}, {"shards": 4}, {"shards": 2, "shuffle": 1}, {"partition_by": "id"}, {"max_rows_per_file": 1}],
    ids=str,
)
def test_every_shard_and_every_copy_has_all_categories(options, tmp_path):
    table = pa.table({"id": range(4), "c": coded([3, None, 1, 3])})
    files = tfr.write_tfrecord(table, f"{tmp_path}/out/", **options).files
    assert codes_in(files) == [3, None, 1, 3]
    for name, chosen in {"copied": {}, "encoded": {"columns": ["id", "c"]}}.items():
        copy = tfr.convert(files, tmp_path / f"{name}.tfrecord", shards=2, filter=pc.field("id") > 0, **chosen)
        assert codes_in(copy.files) == [None, 1, 3]


@pytest.mark.parametrize("to", WRITERS)
@pytest.mark.parametrize("names", [NAMES, [9, -1, 5, 0], [f"category {n:015}" for n in range(700_000)]], ids=len)
def test_any_number_of_categories(to, names, tmp_path):
    table = pa.table({"id": range(2), "c": coded([len(names) - 1, 1], names)})
    files = WRITERS[to](table, tmp_path / "out", shards=2).files
    assert codes_in(files if to == "tfrecord" else files[:1], names) == [len(names) - 1, 1]


@pytest.mark.parametrize("to", WRITERS)
def test_a_pandas_categorical(to, tmp_path):
    pd = pytest.importorskip("pandas", reason="pandas is optional")
    frame = pd.DataFrame({"c": pd.Categorical(["cat", "dog"], NAMES)})
    files = WRITERS[to](frame, tmp_path / "out", shards=2).files
    pd.testing.assert_frame_equal(tfr.read_table(files).to_pandas(), frame)


@pytest.mark.parametrize("to", WRITERS)
def test_a_tables_chunks_share_their_categories(to, tmp_path):
    chunks = [coded([1], ["a", "b"]), coded([2], ["c", "a", "d"])]
    files = WRITERS[to](pa.table({"id": range(2), "c": pa.chunked_array(chunks)}), tmp_path / "out", shards=2).files
    assert codes_in(files, list("abcd")) == [1, 3]


@pytest.mark.parametrize("to", WRITERS)
def test_a_streams_later_values_need_not_fit_beside_the_first_categories(to, tmp_path):
    batches = [pa.record_batch({"c": coded([7], range(start, start + 128), pa.int8())}) for start in (0, 128)]
    WRITERS[to](pa.RecordBatchReader.from_batches(batches[0].schema, batches), tmp_path / "out")
    column = tfr.read_table(tmp_path / "out")["c"]
    assert (column.type, column.to_pylist()) == (batches[0]["c"].type, [7, 135])


def test_categories_inside_lists_and_structs(tmp_path):
    lists = pa.ListArray.from_arrays([0, 0, 2], pa.StructArray.from_arrays([coded([3, 1])], ["c"]))
    for file in tfr.write_tfrecord(pa.table({"x": lists}), tmp_path / "out", shards=2).files:
        assert tfr.read_table(file)["x"].chunk(0).values.field("c").dictionary.to_pylist() == NAMES


def test_another_index_type_keeps_the_codes(tmp_path):
    files = tfr.write_tfrecord(pa.table({"id": [0], "c": coded([3])}), tmp_path / "out").files
    assert codes_in(files, schema_overrides={"c": pa.dictionary(pa.int8(), pa.string())}) == [3]


def test_categories_that_would_fill_every_file_are_refused(tmp_path):
    table = pa.table({"c": coded([0, 1], list(map(str, range(50_000))))})
    with pytest.raises(ValueError, match=r"schema and its categories take .* max_bytes_per_file"):
        tfr.write_tfrecord(table, tmp_path / "out", max_bytes_per_file=100_000)
