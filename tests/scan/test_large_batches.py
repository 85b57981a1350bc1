"""Batches are sized by what they hold, and a column may pass 2 GiB."""

import random
import sys

import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import example, frame, run_python, write_records

PEAK = "print(int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) // 1024)"


def peak_megabytes(code):
    if sys.platform != "linux":
        pytest.skip("it reads the peak of memory from /proc")
    return int(run_python("-c", f"import pyarrow.dataset as ds, tfr_arrow as tfr\n{code}\n{PEAK}").stdout.split()[-1])


def test_short_records_in_a_wide_schema_are_read_in_bounded_memory(tmp_path):
    wide = frame(example({f"f{number}": number for number in range(1000)}))
    (tmp_path / "a").write_bytes(wide * 400 + frame(example({"f0": 1})) * 200_000)
    assert peak_megabytes(f"assert tfr.inspect({str(tmp_path)!r}).rows == 200_400") < 700


@pytest.mark.parametrize(
    "code",
    [
        "assert sum(len(batch['f0']) for batch in tfr.training_batches(path, 1000, masked=True)) == 220_400",
        "assert tfr.count(path, filter='f0 = 1') == 200_000",
        "assert tfr.read_table(path, filter='f0 = 1', n_rows=5).shape == (5, 1000)",
        "assert tfr.convert(path, path + '.out/', resume=True).rows == 220_400",
        "app(['get', path, '-r', '140000', '--infer-schema-bytes', '1000'], standalone_mode=False)",
    ],
    ids=["training", "count", "head", "resume", "get"],
)
def test_short_records_after_wide_ones_stay_in_bounded_memory_everywhere(tmp_path, code):
    wide = frame(example({f"f{number}": number for number in range(1000)}))
    path = tmp_path / "a"
    path.write_bytes(frame(example({"f0": 2})) * 20_000 + wide * 400 + frame(example({"f0": 1})) * 200_000)
    assert peak_megabytes(f"from tfr_arrow._cli.main import app\npath = {str(path)!r}\n{code}") < 1000


def test_arrows_own_scanner_does_not_hold_a_compressed_file(tmp_path):
    batch = pa.record_batch({"id": range(50), "text": ["a" * 400_000] * 50})
    tfr.write_tfrecord(pa.RecordBatchReader.from_batches(batch.schema, [batch] * 40), tmp_path / "a.gz")
    code = f"assert len(ds.Scanner.from_dataset(tfr.dataset({str(tmp_path)!r}), columns=['id']).to_table()) == 2000"
    assert peak_megabytes(code) < 700


def test_a_column_past_two_gibibytes(tmp_path):
    path = write_records(tmp_path / "a", [{"id": number, "blob": bytes([number]) * (8 << 20)} for number in range(4)])
    order = [3, 0, 2] * 90
    taken = tfr.dataset(path).take(order)
    assert taken["id"].to_pylist() == order
    assert [value.as_buffer()[-1] for value in taken["blob"]] == order
    del taken
    with pytest.raises(tfr.SchemaError, match=r"column 'blob' has more than 2 GiB in 260 rows.*lower batch_size"):
        next(tfr.read_batches([path] * 65, batch_size=260))


@pytest.mark.parametrize("to", ["parquet", "arrow", "mindrecord"])
def test_a_tfrecord_index_beside_a_file_of_another_format_is_not_used(tmp_path, to):
    table = pa.table({"id": range(300), "blob": [random.Random(row).randbytes(4000) for row in range(300)]})
    tfr.write_tfrecord(table, tmp_path / "source")
    path = tmp_path / f"a.{to}"
    tfr.convert(tmp_path / "source", path)
    (tmp_path / f"a.{to}.idx").write_text(f"0 {path.stat().st_size}\n")
    assert tfr.dataset(path).take([299, 0, 7]).to_pylist() == table.take([299, 0, 7]).to_pylist()
