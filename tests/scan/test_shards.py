"""`shard=(index, count)`: parts of near-equal size that together hold every row once."""

import gzip
import io
import random

import pyarrow.compute as pc
import pytest

import tfr_arrow as tfr
from tests.support import example, frame, write_records


@pytest.fixture(params=["by rows", "by bytes"])
def cut(request, tune):
    """Small sources are cut by rows, and large ones by bytes."""
    if request.param == "by bytes":
        tune(MOST_BYTES_COUNTED=0)
    return request.param


def write_files(folder, sizes, compress=bytes):
    first = 0
    for number, size in enumerate(sizes):
        rows = [{"id": row, "noise": random.Random(row).randbytes(40)} for row in range(first, first + size)]
        write_records(folder / f"part-{number}", rows, compress)
        first += size
    return folder


def parts(source, count, column="id", **options):
    readers = [tfr.read_batches(source, shard=(index, count), **options) for index in range(count)]
    return [reader.read_all()[column].to_pylist() for reader in readers]


def joined(lists):
    return [item for items in lists for item in items]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("sizes", [[1200], [600, 600], [3, 0, 1100, 1, 96], [30] * 40])
@pytest.mark.parametrize("count", [2, 7])
def test_parts_are_even_and_hold_every_row_once(tmp_path, cut, chunk_bytes, compress, sizes, count):
    chunk_bytes(9000)
    found = parts(write_files(tmp_path, sizes, compress), count)
    assert sorted(joined(found)) == list(range(1200))
    assert all(part == sorted(part) for part in found)
    spread = max(map(len, found)) - min(map(len, found))
    assert spread <= (1 if cut == "by rows" else 0.1 * 1200 / count)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("rows", [1, 3])
def test_more_workers_than_rows(tmp_path, cut, compress, rows):
    assert sorted(joined(parts(write_files(tmp_path, [0, rows, 0], compress), 5))) == list(range(rows))


def test_a_source_with_no_rows(tmp_path, cut):
    assert parts(write_files(tmp_path, [0, 0]), 3, "record", payload="raw") == [[], [], []]


def test_plain_and_gzip_files_together(tmp_path):
    write_records(tmp_path / "a", [{"id": row} for row in range(500)])
    write_records(tmp_path / "b", [{"id": row} for row in range(500, 1000)], gzip.compress)
    assert parts(tmp_path, 4) == [list(range(start, start + 250)) for start in range(0, 1000, 250)]


@pytest.mark.parametrize("inner_bytes", [3000, 11 << 20])
def test_payloads_that_hold_tfrecords(tmp_path, cut, inner_bytes):
    """The long payloads outrun the stretch that a guess is checked on. The cut ones end in a header that lies.

    The file's first records give no warning of them.
    """
    inner = frame(bytes(300)) * (inner_bytes // 316)
    payloads = [*[b"first"] * 70, inner, b"between", inner[: len(inner) // 2 + 50], *(b"%d" % n for n in range(20))]
    path = write_records(tmp_path / "nested", payloads)
    assert joined(parts(path, 9, "record", payload="raw")) == payloads


def test_random_nestings(tmp_path, cut, chunk_bytes):
    chunk_bytes(700)
    draw = random.Random(1)
    for attempt in range(30):
        inner = b"".join(frame(draw.randbytes(draw.randrange(60))) for _ in range(40))
        payloads = [inner[draw.randrange(50) : draw.randrange(len(inner))] for _ in range(draw.randrange(1, 12))]
        payloads[:0] = [b"plain"] * (70 * (attempt % 2))
        path = write_records(tmp_path / str(attempt), payloads)
        found = parts(path, draw.randrange(2, 9), "record", payload="raw", max_record_bytes=2500)
        assert sorted(joined(found)) == sorted(payloads)


class Metered(io.BytesIO):
    bytes_read = 0

    def readinto(self, buffer):
        self.bytes_read += len(buffer)
        return super().readinto(buffer)


def test_a_worker_reads_little_more_than_its_part_of_a_plain_file():
    file = Metered(frame(bytes(1000)) * 120_000)
    reader = tfr.read_batches(file, payload="raw", shard=(7, 12), max_record_bytes=1 << 20, threads=1)
    assert sum(map(len, reader)) == 10_000
    assert 10_000_000 < file.bytes_read < 50_000_000


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_filter_and_n_rows_apply_within_each_part(tmp_path, cut, compress):
    write_files(tmp_path, [700, 300], compress)
    odd = pc.bit_wise_and(pc.field("id"), 1) == 1
    whole, filtered = parts(tmp_path, 3), parts(tmp_path, 3, filter=odd)
    assert filtered == [[row for row in part if row % 2] for part in whole]
    assert parts(tmp_path, 3, n_rows=50, batch_size=7) == [part[:50] for part in whole]
    assert parts(tmp_path, 3, n_rows=50, filter=odd) == [part[:50] for part in filtered]


def test_folders_that_a_filter_rules_out_do_not_unbalance_the_parts(tmp_path, cut):
    for day in range(4):
        write_files(tmp_path / f"day={day}", [200])
    found = parts(tmp_path, 4, filter=pc.field("day") == 2)
    assert joined(found) == list(range(200)) and min(map(len, found)) > 45


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_row_numbers_are_those_of_the_whole_source(tmp_path, cut, compress):
    write_files(tmp_path, [70, 330], compress)
    assert parts(tmp_path, 3, "row", row_index_name="row") == parts(tmp_path, 3, row_index_name="row")
    assert joined(parts(tmp_path, 3, row_index_name="row", filter=pc.field("row") >= 390)) == list(range(390, 400))


def test_skipping_loses_only_the_damaged_records(tmp_path, cut, chunk_bytes):
    chunk_bytes(500)
    records = [frame(example({"id": row})) for row in range(300)]
    records[100] = b"\xff" + records[100][1:]
    records[149] = records[149][:-1] + bytes([records[149][-1] ^ 1])
    records[200] = frame(b"\xff\xff")
    (tmp_path / "damaged").write_bytes(b"".join(records))
    found = parts(tmp_path, 6, on_error="skip", on_problem=lambda problem: None)
    assert sorted(joined(found)) == sorted(set(range(300)) - {100, 149, 200})


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("fraction", [0.1, 0.34, 0.5, 0.99])
def test_damage_is_an_error_in_some_worker(tmp_path, cut, compress, fraction):
    path = write_files(tmp_path, [300], compress) / "part-0"
    content = bytearray(path.read_bytes())
    content[int(len(content) * fraction)] ^= 1
    path.write_bytes(content)
    with pytest.raises(tfr.TFRecordError):
        parts(path, 3, "record", payload="raw")


@pytest.mark.parametrize("shard", [(2, 2), (-1, 2), (0, 0), (0.5, 2), 3, (0, 1, 2)])
def test_a_bad_shard_is_refused(tmp_path, shard):
    with pytest.raises(ValueError, match="shard"):
        tfr.read_batches(write_files(tmp_path, [1]), shard=shard)
