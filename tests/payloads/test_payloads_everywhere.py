"""Messages, events, tensors and TFDS folders give the same rows through every reader, engine and command."""

import json
import pickle

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from google.protobuf import descriptor_pb2

import tfr_arrow as tfr
from tests import tfds_sample
from tests.payloads.test_embedded_messages import PACKINGS, Variant, descriptor_set, variant
from tests.payloads.test_messages import ORDER, Order
from tests.payloads.test_tensorboard import EVERY_KIND, NAME
from tests.payloads.test_tensors import GRID, PROTO, RAW
from tests.protos_support import event, file_proto, simple_value, write_log
from tests.support import run_command, write_records


@pytest.fixture(params=["messages", "embedded", "events", "tensors", "tfds"])
def case(request, tmp_path):
    """A source, its options in Python and in a shell, and a column of integers."""
    source = tmp_path / "source"
    if request.param == "messages":
        orders = [
            Order(id=n, counts={"a": n}, items=[{"sizes": [n]}] * n, best={} if n % 2 else None) for n in range(7)
        ]
        write_records(source, [order.SerializeToString() for order in orders])
        described = descriptor_pb2.FileDescriptorSet(file=[file_proto("proto3", **ORDER)])
        (tmp_path / "set.pb").write_bytes(described.SerializeToString())
        return source, {"payload": Order}, ["--descriptor", tmp_path / "set.pb", "--message", "test.Order"], "id"
    if request.param == "embedded":
        write_records(source, [{"id": n, "variant/encoded": PACKINGS[n % 2](variant(n))} for n in range(7)])
        flags = ["--descriptor", descriptor_set(tmp_path), "--messages", "variant/encoded=test.Variant"]
        return source, {"messages": {"variant/encoded": Variant}}, flags, "id"
    if request.param == "events":
        write_log(source / "a" / NAME, [event(1, *EVERY_KIND), event(4, *EVERY_KIND)])
        write_log(source / "b" / NAME, [event(n, simple_value("x", n)) for n in range(7)])
        return source, {}, [], "step"
    if request.param == "tensors":
        write_records(source, [{"id": n, "x": [RAW, PROTO][n % 2], "many": [RAW, PROTO]} for n in range(7)])
        flags = ["--tensors", "x=int16[2,3]", "--tensors", "many=int16[2,3]"]
        return source, {"tensors": {"x": GRID, "many": GRID}}, flags, "id"
    # DuckDB has no float16.
    return tfds_sample.FOLDER, {"schema_overrides": {"half": pa.float32()}}, [], "id"


def test_readers(case):
    source, options, _, key = case
    table = tfr.read_table(source, **options)
    late = pc.field(key) > 2
    assert tfr.count(source, **options) == len(table) and tfr.infer_schema(source, **options) == table.schema
    assert tfr.read_batches(source, batch_size=2, **options).read_all() == table
    assert tfr.read_table(source, filter=late, n_rows=3, **options) == table.filter(late).slice(0, 3)
    assert tfr.read_table(source, row_index_name="n", **options)["n"].to_pylist() == list(range(len(table)))
    shares = [tfr.read_batches(source, shard=(n, 3), **options).read_all() for n in range(3)]
    assert sorted(map(str, pa.concat_tables(shares).to_pylist())) == sorted(map(str, table.to_pylist()))
    batches = tfr.training_batches(source, 2, columns=[key], **options)
    assert [value for batch in batches for value in batch[key].tolist()] == table[key].to_pylist()


def test_engines(case):
    duckdb = pytest.importorskip("duckdb", reason="DuckDB is optional")
    source, options, _, key = case
    table = tfr.read_table(source, **options)
    dataset = pickle.loads(pickle.dumps(tfr.dataset(source, **options)))
    assert dataset.to_table() == table
    assert duckdb.from_arrow(dataset).aggregate(f"sum({key})").fetchall() == [(pc.sum(table[key]).as_py(),)]
    frame = tfr.scan_tfrecord(source, **options).collect()
    assert frame.columns == table.column_names and frame[key].to_list() == table[key].to_pylist()
    assert frame.to_dicts() == tfr.read_tfrecord(source, **options).to_dicts()


def test_conversions(case, tmp_path):
    source, options, _, _ = case
    table = tfr.read_table(source, **options)
    tfr.convert(source, tmp_path / "out.parquet", **options)
    tfr.convert(source, tmp_path / "out.arrow", **options)
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == table.to_pylist()
    assert pa.ipc.open_file(tmp_path / "out.arrow").read_all() == table


def test_commands(case):
    source, options, flags, key = case
    table = tfr.read_table(source, **options)
    lines = run_command("head", source, "--json", "-n", 3, *flags).stdout.splitlines()
    assert [json.loads(line)[key] for line in lines] == table[key].to_pylist()[:3]
    assert table.column_names[-1] in run_command("inspect", source, *flags).stdout
