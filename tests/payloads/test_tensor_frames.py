"""Tensors keep their shape in Polars and pandas, and through every other interface."""

import json

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.payloads.test_tensor_shapes import as_struct, counting, proto
from tests.support import CORPUS, example, needs_corpus, parse, run_command, unframe, write_records

SHAPES = {
    "float32[2,3]": [(2, 3)] * 3,
    "float32[2,1,3]": [(2, 1, 3)] * 3,
    "float32[-1,3]": [(2, 3), (0, 3), (4, 3)],
    "float32[-1,2,3]": [(1, 2, 3), (0, 2, 3), (4, 2, 3)],
    "float32[2,-1]": [(2, 3), (2, 0), (2, 1)],
    "float32[-1,-1,-1]": [(1, 2, 3), (0, 5, 2), (4, 1, 1)],
}
GRIDS = pa.FixedShapeTensorArray.from_numpy_ndarray(counting(5, 2, 3))


def as_array(value, shape):
    """A Python value as NumPy's, where only a tensor with no values needs to be told its shape."""
    if isinstance(value, dict):
        return np.reshape(value["data"], value["shape"])
    return np.array(value) if len(value) else np.zeros((0, *shape[1:]))


def assert_tensors(values, arrays):
    assert [value is None for value in values] == [array is None for array in arrays]
    for value, array in zip(values, arrays, strict=True):
        if array is not None:
            assert np.array_equal(as_array(value, array.shape), array)


@pytest.fixture(params=[*SHAPES, "steps"])
def source(request, tmp_path):
    """A file with a tensor missing, the option that reads it, and its tensors."""
    name = "float32[-1,3]" if request.param == "steps" else request.param
    arrays = [counting(*shape) + index for index, shape in enumerate(SHAPES[name])]
    arrays.insert(1, None)
    records = []
    for index, array in enumerate(arrays):
        if array is not None and request.param == "steps":
            records.append(example({"id": index}, {"x": [[step.tobytes()] for step in array]}))
        else:
            records.append(example({"id": index} | ({} if array is None else {"x": proto(array)})))
    return write_records(tmp_path / "source.tfrecord", records), {"x": name}, arrays


def test_polars_has_the_shape_and_writes_it_back(source, tmp_path):
    path, tensors, arrays = source
    table = tfr.read_table(path, tensors=tensors)
    frame, lazy = tfr.read_tfrecord(path, tensors=tensors), tfr.scan_tfrecord(path, tensors=tensors)
    assert_tensors(frame["x"].to_list(), arrays)
    assert lazy.collect_schema() == frame.schema
    assert_tensors(lazy.filter(pl.col("id") > 0).collect()["x"].to_list(), arrays[1:])
    for index, data in enumerate([frame, lazy]):
        tfr.write_tfrecord(data, back := tmp_path / f"back{index}")
        assert tfr.read_tfrecord(back).equals(frame)
        assert tfr.read_table(back)["x"].to_pylist() == table["x"].to_pylist()


def test_pandas_has_the_shape_and_writes_it_back(source, tmp_path):
    path, tensors, arrays = source
    frame = tfr.read_pandas(path, tensors=tensors)
    tfr.write_tfrecord(frame[frame["id"] >= 0], tmp_path / "back")
    for found in (frame, tfr.read_pandas(tmp_path / "back")):
        assert found["id"].tolist() == [0, 1, 2, 3] and found["x"][1] is None
        for row in (0, 2, 3):
            np.testing.assert_array_equal(found["x"][row], arrays[row], strict=True)


@pytest.mark.parametrize("name", ["float32[2,3]", "float32[2,1,3]", "float32[-1,3]", "float32[-1,2,3]"])
def test_a_polars_frame_that_went_through_pandas_keeps_the_shape(tmp_path, name):
    arrays = [counting(*shape) for shape in SHAPES[name] if all(shape)]
    path = write_records(tmp_path / "x", [*({"x": proto(array)} for array in arrays), {}])
    tfr.write_tfrecord(tfr.read_tfrecord(path, tensors={"x": name}).to_pandas(), tmp_path / "back")
    assert_tensors(tfr.read_tfrecord(tmp_path / "back")["x"].to_list(), [*arrays, None])


def test_every_reader_gives_the_same(source):
    path, tensors, _ = source
    table = tfr.read_table(path, tensors=tensors)
    assert tfr.infer_schema(path, tensors=tensors) == table.schema
    assert tfr.read_batches(path, tensors=tensors, batch_size=3).read_all() == table
    assert tfr.read_table(path, tensors=tensors, filter="id > 1") == table[2:]
    assert tfr.read_table(path, tensors=tensors, schema=table.schema) == table
    rows = tfr.random_access(path, tensors=tensors)
    assert rows.take([3, 1, 0]) == table.take([3, 1, 0])
    records = tfr.dataset(path, tensors=tensors)
    assert records.to_table() == table
    found = duckdb.sql("select x from records where id > 0 order by id").to_arrow_table()
    assert found["x"].to_pylist() == table["x"].to_pylist()[1:]


def test_a_catalog_changes_nothing(source, tmp_path):
    path, tensors, _ = source
    table = tfr.read_table(path, tensors=tensors)
    tfr.write_catalog(path, catalog := tmp_path / "catalog")
    assert tfr.read_table(path, tensors=tensors, catalog=catalog) == table
    assert tfr.read_table(path, tensors=tensors, catalog=catalog, filter="id = 3") == table[3:]
    assert (
        tfr.scan_tfrecord(path, tensors=tensors, catalog=catalog)
        .collect()
        .equals(tfr.read_tfrecord(path, tensors=tensors))
    )


def test_to_parquet_and_back(source, tmp_path):
    path, tensors, arrays = source
    table = tfr.read_table(path, tensors=tensors)
    tfr.convert(path, parquet := tmp_path / "x.parquet", tensors=tensors)
    tfr.convert(parquet, back := tmp_path / "back.tfrecord")
    assert tfr.read_table(parquet) == tfr.read_table(back) == tfr.read_table(back, tensors=tensors) == table
    assert_tensors(tfr.read_tfrecord(parquet)["x"].to_list(), arrays)
    tfr.convert(path, as_bytes := tmp_path / "bytes.parquet")
    assert tfr.read_table(as_bytes, tensors=tensors) == table


def test_json_lines_have_the_shape(source, tmp_path):
    path, tensors, arrays = source
    tfr.convert(path, lines := tmp_path / "x.jsonl", tensors=tensors)
    assert_tensors([json.loads(line)["x"] for line in lines.read_text().splitlines()], arrays)


def test_nested_lists_may_be_declared_as_tensors(tmp_path):
    tfr.write_tfrecord(pa.table({"x": GRIDS}), tmp_path / "x")
    tfr.convert(tmp_path / "x", lines := tmp_path / "x.jsonl")
    assert tfr.read_table(lines, schema={"x": "float32[2,3]"})["x"].combine_chunks() == GRIDS
    with pytest.raises(tfr.SchemaError, match="should have 3 values, found 2"):
        tfr.read_table(lines, schema={"x": "float32[3,2]"})


def test_mindrecord_takes_a_polars_array_and_a_fill_of_its_shape(tmp_path):
    frame = pl.DataFrame({"x": [[[1, 2], [3, 4]], None]}, {"x": pl.Array(pl.Int64, (2, 2))})
    fill = {"x": [[5, 6], [7, 8]]}
    tfr.write_mindrecord(frame.to_arrow(), path := tmp_path / "x.mindrecord", fill_null=fill)
    tfr.write_mindrecord(frame, path, fill_null=fill, append=True)
    assert tfr.scan_mindrecord(path).collect()["x"].to_list() == [[[1, 2], [3, 4]], fill["x"]] * 2


def test_pandas_has_mindrecords_arrays_whose_last_length_varies(tmp_path):
    arrays = [counting(2, 3), counting(2, 1)]
    column = pa.array([array.tolist() for array in arrays], pa.list_(pa.list_(pa.float32()), 2))
    tfr.write_mindrecord(pa.table({"x": column}), path := tmp_path / "x.mindrecord")
    frame = tfr.read_pandas(path)
    assert [cell.shape for cell in frame["x"]] == [(2, 3), (2, 1)]
    tfr.write_tfrecord(frame, tmp_path / "back")
    assert tfr.read_table(tmp_path / "back")["x"].combine_chunks() == column


def test_the_first_axis_of_a_polars_array_may_be_the_steps(tmp_path):
    tfr.write_tfrecord(pl.DataFrame({"x": counting(1, 2, 3)}), tmp_path / "x", feature_lists=["x"])
    [payload] = unframe((tmp_path / "x").read_bytes())
    assert parse(payload)[1]["x"] == counting(2, 3).tolist()


def test_the_command_converts_a_shape_that_varies(tmp_path):
    path = write_records(tmp_path / "x.tfrecord", [{"x": counting(2, 5).tobytes()}])
    run_command("convert", path, tmp_path / "x.parquet", "--tensors", "x=float32[2,-1]")
    assert duckdb.sql(f"from '{tmp_path}/x.parquet'").to_arrow_table().to_pylist() == [{"x": as_struct(counting(2, 5))}]


def test_a_tensor_from_polars_is_a_tensor_again(tmp_path):
    steps = pa.ListArray.from_arrays([0, 2, 2, 3, 4, 5], pa.StructArray.from_arrays([GRIDS], ["image"]))
    tfr.write_tfrecord(pa.table({"x": GRIDS, "steps": steps}), tmp_path / "first")
    frame = tfr.read_tfrecord(tmp_path / "first")
    assert np.array_equal(frame["x"].to_numpy(), counting(5, 2, 3))
    assert frame.schema["steps"] == pl.List(pl.Struct({"image": pl.Array(pl.Float32, (2, 3))}))
    tfr.write_tfrecord(frame[1:], tmp_path / "back")
    back = tfr.read_table(tmp_path / "back")
    assert back["x"].combine_chunks() == GRIDS[1:] and back["steps"].to_pylist() == steps[1:].to_pylist()
    assert back.schema.field("steps").type.value_type.field("image").type == GRIDS.type


def test_files_of_tensors_and_of_lists_of_that_shape_read_together(tmp_path):
    tfr.write_tfrecord(pa.table({"x": GRIDS}), tmp_path / "tensors")
    tfr.write_tfrecord(pl.DataFrame({"x": counting(5, 2, 3)}).to_arrow(), tmp_path / "lists")
    for names in (["tensors", "lists"], ["lists", "tensors"]):
        frame = tfr.read_tfrecord([tmp_path / name for name in names])
        assert np.array_equal(frame["x"].to_numpy(), np.concatenate([counting(5, 2, 3)] * 2))


def test_permuted_axes_are_in_the_order_that_they_are_meant_in(tmp_path):
    array = counting(2, 2, 3, 4).transpose(0, 3, 1, 2)
    kind = pa.fixed_shape_tensor(pa.float32(), (2, 3, 4), permutation=[2, 0, 1])
    tensors = pa.ExtensionArray.from_storage(kind, pa.array(counting(2, 24).tolist(), kind.storage_type))
    tfr.write_tfrecord(pa.table({"x": tensors}), tmp_path / "x")
    assert np.array_equal(tfr.read_tfrecord(tmp_path / "x")["x"].to_numpy(), array)
    assert np.array_equal(np.stack(tfr.read_pandas(tmp_path / "x")["x"]), array)
    declared = tfr.read_table(tmp_path / "x", schema={"x": pl.Array(pl.Float32, (4, 2, 3))})
    assert declared["x"].to_pylist() == array.tolist()
    tfr.rewrite(tmp_path / "x", tmp_path / "doubled", set={"x": pl.col("x") * 2})
    assert np.array_equal(tfr.read_tfrecord(tmp_path / "doubled")["x"].to_numpy(), array * 2)


def test_a_null_row_inside_a_polars_array_is_refused(tmp_path):
    frame = pl.DataFrame({"x": [[[1, 2], None]]}, {"x": pl.Array(pl.Int64, (2, 2))})
    with pytest.raises(tfr.SchemaError, match="null inside a list"):
        tfr.write_tfrecord(frame, tmp_path / "x")


def test_rewrite_computes_on_the_shape(tmp_path):
    tfr.write_tfrecord(pa.table({"x": GRIDS}), tmp_path / "x")
    tfr.rewrite(tmp_path / "x", tmp_path / "new", set={"x": pl.col("x") * 2, "row": pl.col("x").arr.get(1)})
    new = tfr.read_table(tmp_path / "new")
    assert np.array_equal(new["x"].combine_chunks().to_numpy_ndarray(), counting(5, 2, 3) * 2)
    assert new["row"].to_pylist() == counting(5, 2, 3)[:, 1].tolist()


def test_pandas_has_tensors_inside_lists_and_structs(tmp_path):
    meshes = [counting(2, 4), counting(0, 3)]
    rows = [{"steps": [{"mesh": proto(mesh), "image": counting(2, 3).tobytes(), "id": 2**60} for mesh in meshes]}]
    tfr.write_tfrecord(rows, tmp_path / "x")
    tensors = {"steps/mesh": "float32[-1,-1]", "steps/image": "float32[2,3]"}
    table = tfr.read_table(tmp_path / "x", tensors=tensors)
    frame = tfr.read_pandas(tmp_path / "x", tensors=tensors)
    assert [(step["mesh"].shape, step["image"].shape) for step in frame["steps"][0]] == [
        ((2, 4), (2, 3)),
        ((0, 3), (2, 3)),
    ]
    tfr.write_tfrecord(frame, tmp_path / "back")
    assert tfr.read_table(tmp_path / "back").to_pylist() == table.to_pylist()


def test_pandas_keeps_its_index_and_large_integers(tmp_path):
    numbers = pd.array([2**60 + 1, None], "Int64")
    frame = pd.DataFrame({"x": list(counting(2, 2, 3)), "n": numbers}, pd.Index(["a", "b"], name="key"))
    tfr.write_tfrecord(frame, tmp_path / "x")
    tfr.write_tfrecord({"n": [2**60 + 1, None]}, tmp_path / "n")
    back = tfr.read_pandas(tmp_path / "x", columns=["key", "x", "n"])
    assert np.array_equal(back["x"]["b"], frame["x"]["b"]) and back["n"].equals(frame["n"])
    assert tfr.read_pandas(tmp_path / "n")["n"].tolist() == [2**60 + 1, None]


@needs_corpus
def test_the_arrays_of_other_programs_files():
    path = CORPUS / "octo/bridge_dataset/1.0.0/bridge_dataset-val.tfrecord-00000-of-00001"
    actions = [np.reshape(parse(payload)[0]["steps/action"], (-1, 7)) for payload in unframe(path.read_bytes())]
    shaped = {"schema": {"steps/action": "float32[-1,7]"}}
    assert_tensors(tfr.read_tfrecord(path, **shaped)["steps/action"].to_list(), actions)
    assert [cell.shape for cell in tfr.read_pandas(path, **shaped)["steps/action"]] == [(10, 7)] * 25

    path = CORPUS / "data/sequence_example.tfrecord"
    steps = [parse(payload)[1]["x_byte_seq"] for payload in unframe(path.read_bytes())]
    found = tfr.read_table(path, tensors={"x_byte_seq": "uint8[-1,-1]"})["x_byte_seq"]
    assert found.to_pylist() == [[list(value) for [value] in record] for record in steps]
