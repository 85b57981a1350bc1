"""With a catalog, a missing value that the sample does not show is found before the first batch."""

import numpy as np
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import Empty, example, write_records

USUAL = {"n": 1, "x": 0.5, "pair": [1, 2], "text": "a"}


def catalogued(tmp_path, odd, usual=USUAL, **options):
    write_records(tmp_path / "data" / "a", [usual] * 900)
    write_records(tmp_path / "data" / "b", [usual] * 700 + [odd] + [usual] * 900)
    tfr.write_catalog(tmp_path / "data", tmp_path / "catalog", **options)
    catalog = {"catalog": tmp_path / "catalog", "infer_schema_bytes": 2000}
    return lambda **options: tfr.training_batches(tmp_path / "data", 5000, **catalog, **options)


def without(name):
    return {key: value for key, value in USUAL.items() if key != name}


@pytest.mark.parametrize("columns", [None, []], ids=["copied", "not copied"])
@pytest.mark.parametrize("order", [{}, {"shuffle": "global"}, {"shuffle_buffer": 9, "shard": (0, 2)}], ids=str)
@pytest.mark.parametrize("name", ["n", "pair"])
def test_a_missing_integer_is_refused_at_the_start(tmp_path, name, order, columns):
    batches = catalogued(tmp_path, without(name), columns=columns)
    offset = 700 * (len(example(USUAL)) + 16)
    with pytest.raises(tfr.SchemaError, match=rf"b, record 700, byte {offset}: feature '{name}' has no value here"):
        batches(**order)


def test_what_the_user_has_provided_for_is_no_error(tmp_path):
    batches = catalogued(tmp_path, without("n"))
    assert next(batches(masked=True))["n"].mask.nonzero()[0].tolist() == [1600]
    assert next(batches(defaults={"n": 7}))["n"][1600] == 7
    assert len(next(batches(filter="n IS NOT NULL"))["n"]) == 2500
    assert len(next(batches(columns=["x"]))["x"]) == 2501


def test_a_missing_float_is_masked_from_the_first_batch(tmp_path):
    [batch] = catalogued(tmp_path, without("x"))()
    assert batch["x"].mask.nonzero()[0].tolist() == [1600] and type(batch["n"]) is np.ndarray


def test_an_empty_list_makes_its_column_ragged_from_the_first_batch(tmp_path):
    [batch] = catalogued(tmp_path, USUAL | {"pair": Empty(int)})()
    assert [row.tolist() for row in batch["pair"][1599:1602]] == [[1, 2], [], [1, 2]]


def test_a_missing_step(tmp_path):
    batches = catalogued(tmp_path, example({}, {"s": [[1], None]}), example({}, {"s": [[1], [2]]}))
    with pytest.raises(tfr.SchemaError, match=r"record 700.*'s' has no value"):
        batches()


@pytest.mark.parametrize("values", [[1, None], [{"at": 1}, {"at": None}], [[1], None], [True, None]], ids=str)
def test_files_with_stored_types(tmp_path, values):
    table = pa.table({"label": values[:1] * 3000 + values[1:] + values[:1] * 3000})
    tfr.write_tfrecord(table, tmp_path / "rows")
    tfr.write_catalog(tmp_path / "rows", tmp_path / "catalog")
    with pytest.raises(tfr.SchemaError, match=r"record 3000.*'label.*has no value"):
        tfr.training_batches(tmp_path / "rows", 8, catalog=tmp_path / "catalog", infer_schema_bytes=2000)
