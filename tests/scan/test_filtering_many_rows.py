"""A filter that keeps most rows decodes them all and then drops some. Nothing but the time may show that."""

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfr_arrow as tfr
from tests.support import example, write_records

ROWS = 3000
KEPT = [n for n in range(ROWS) if n % 4]


def source(folder, odd_one):
    """Row 2000, which the filter drops, has another value."""
    rows = ({"keep": n % 4, "value": odd_one if n == 2000 else n % 100, "text": str(n)} for n in range(ROWS))
    return write_records(folder / "rows", list(map(example, rows)))


@pytest.mark.parametrize("odd_one", [7, 1000, 0.5, "text", [1, 2]])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_value_in_a_row_that_is_dropped_need_not_fit(tmp_path, chunk_bytes, odd_one, threads):
    chunk_bytes(5000)
    schema = {"keep": pa.int64(), "value": pa.int8(), "text": pa.string()}
    options = {"schema": schema, "infer_schema_bytes": 1000, "threads": threads}
    path = source(tmp_path, odd_one)
    table = tfr.dataset(path, **options).to_table(columns=["text", "value"], filter=pc.field("keep") > 0)
    assert table.to_pydict() == {"text": list(map(str, KEPT)), "value": [n % 100 for n in KEPT]}
    frame = tfr.scan_tfrecord(path, row_index_name="row", **options).filter(pl.col("keep") > 0).collect()
    assert frame["row"].to_list() == KEPT and frame["value"].to_list() == table["value"].to_pylist()


def test_a_value_in_a_row_that_is_kept_must_fit(tmp_path, chunk_bytes):
    chunk_bytes(5000)
    data = tfr.dataset(source(tmp_path, 1000), schema_overrides={"value": pa.int8()}, threads=1)
    with pytest.raises(tfr.SchemaError, match="record 2000"):
        data.to_table(filter=pc.field("keep") < 3)


def test_an_eager_read_widens_as_it_filters(tmp_path, chunk_bytes):
    chunk_bytes(5000)
    table = tfr.read_table(source(tmp_path, 0.5), filter="keep < 3", threads=1)
    assert table["value"].to_pylist() == [0.5 if n == 2000 else n % 100 for n in range(ROWS) if n % 4 < 3]
