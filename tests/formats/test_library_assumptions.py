"""What the formats assume of other libraries, and which of those they load."""

import pyarrow as pa
import pyarrow.parquet as pq

import tfr_arrow as tfr
from tests.support import run_python, write_records


def test_pyarrow_still_has_the_private_reader_that_columnar_reading_uses(tmp_path):
    pq.write_table(pa.table({"a.b": range(9), "a": [{"b": 1}] * 9}), tmp_path / "rows")
    reader = pq.ParquetFile(tmp_path / "rows").reader
    assert reader.column_paths == [["a.b"], ["a", "b"]]
    batches = reader.iter_batches(2, [0], [0])
    assert next(batches).to_pydict() == {"a.b": [0, 1]}
    reader.set_batch_size(5)
    assert len(next(batches)) == 5


def test_many_views_in_a_struct_go_to_parquet_though_pyarrow_cannot_slice_them(tmp_path):
    values = pa.array([{"a": str(row)} for row in range(3000)], pa.struct({"a": pa.string_view()}))
    table = pa.table({"value": values}, metadata={"made": "here"})
    with pa.ipc.new_file(tmp_path / "in.arrow", table.schema) as writer:
        writer.write_table(table)
    tfr.convert(tmp_path / "in.arrow", tmp_path / "out.parquet")
    found = pq.read_table(tmp_path / "out.parquet")
    assert found == table
    assert found.schema.metadata == {b"made": b"here"}


def test_reading_a_record_at_an_offset_does_not_load_numba(tmp_path):
    code = "import sys, tfr_arrow; tfr_arrow.RandomRecordReader(sys.argv[1]).read(0); assert 'numba' not in sys.modules"
    assert run_python("-c", code, write_records(tmp_path / "rows", [{"id": 1}])).returncode == 0
