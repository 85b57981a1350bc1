"""A file's first record carries its schema. Losing it changes no other value, and the problem says what is lost."""

import gzip

import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import unframe

TABLE = pa.table({"f": [0.1] * 9, "u": pa.array([2**63 + 1] * 9, pa.uint64()), "flag": [True] * 9})


def skipping(path):
    problems = []
    return tfr.read_table(path, on_error="skip", on_problem=problems.append), [problem.reason for problem in problems]


def written(path, **options):
    """The file's bytes, and the size of its first record."""
    tfr.write_tfrecord(TABLE, path, **options)
    return bytearray(path.read_bytes()), len(unframe(path.read_bytes())[0]) + 16


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_flipped_bit_anywhere_in_the_first_record(compress, tmp_path):
    content, size = written(path := tmp_path / "t.tfrecord")
    magic = content.index(b"tfa")
    for position in [*range(9, size, 37), *range(magic - 4, magic + 20)]:
        content[position] ^= 4
        path.write_bytes(compress(content))
        content[position] ^= 4
        table, [reason] = skipping(path)
        assert table.to_pylist() == [{"f": 0.1, "u": 2**63 + 1, "flag": 1}] * 8
        assert "the file's column types are lost with it" in reason


def test_verify_and_repair_say_so_once(tmp_path):
    content, _ = written(path := tmp_path / "t.tfrecord")
    path.write_bytes(content[:30] + b"?" + content[31:])
    for report in (tfr.verify(path), tfr.repair(path, tmp_path / "mended.tfrecord")):
        assert [problem.reason.count("types are lost") for problem in report.problems] == [1]
    assert tfr.read_table(tmp_path / "mended.tfrecord").select(["f", "u"]) == TABLE.select(["f", "u"])[1:]


def test_a_wiped_first_record_may_have_held_types(tmp_path):
    content, size = written(path := tmp_path / "t.tfrecord")
    path.write_bytes(bytes(size) + content[size:])
    assert "if write_tfrecord made this file, its column types are lost" in skipping(path)[1][0]


@pytest.mark.parametrize(("plain", "position"), [(True, 2), (True, 30), (False, -9)])
def test_other_losses_take_no_types(plain, position, tmp_path):
    content, _ = written(path := tmp_path / "t.tfrecord", plain=plain)
    content[position] ^= 4
    path.write_bytes(content)
    [reason] = skipping(path)[1]
    assert "types" not in reason
