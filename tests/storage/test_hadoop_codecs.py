"""bzip2 and Hadoop's framing of Snappy, which Spark writes."""

import bz2
import random
import struct

import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import example, frame


def hadoop_snappy(data, block_bytes=250_000, piece_bytes=100_000):
    """As Hadoop's BlockCompressorStream does: a block's size, then its pieces, and at the end an empty block."""
    out = []
    for start in range(0, len(data), block_bytes):
        block = data[start : start + block_bytes]
        out.append(struct.pack(">I", len(block)))
        for at in range(0, len(block), piece_bytes):
            piece = pa.compress(block[at : at + piece_bytes], "snappy", asbytes=True)
            out += [struct.pack(">I", len(piece)), piece]
    return b"".join(out) + bytes(4)


CODECS = pytest.mark.parametrize("pack", [hadoop_snappy, lambda data: bz2.compress(data, 1)], ids=["snappy", "bzip2"])
PAYLOADS = [example({"i": i, "b": random.Random(i).randbytes(i % 900 + 1)}) for i in range(1500)]
STREAM = b"".join(map(frame, PAYLOADS))


@CODECS
def test_many_blocks_and_joined_streams_through_every_reader(tmp_path, pack):
    path = tmp_path / "part"
    path.write_bytes(pack(b"") + pack(STREAM[:400_001]) + pack(b"") + pack(STREAM[400_001:]))
    expected = list(range(1500))
    assert tfr.read_table(path)["i"].to_pylist() == expected
    assert tfr.scan_tfrecord(path).collect()["i"].to_list() == expected
    assert tfr.dataset(path).take([1400])["i"].to_pylist() == [1400]
    assert list(tfr.RecordIterator(path)) == PAYLOADS
    tfr.repair(path, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == STREAM


@CODECS
def test_a_folder_of_small_and_empty_parts(tmp_path, pack):
    for number, payloads in enumerate([[], PAYLOADS[:2], [], PAYLOADS[2:3]]):
        (tmp_path / f"part-{number}").write_bytes(pack(b"".join(map(frame, payloads))))
    assert tfr.read_table(tmp_path)["i"].to_pylist() == [0, 1, 2]


def test_the_codecs_can_be_named(tmp_path):
    for name, pack in (("snappy", hadoop_snappy), ("hadoop_snappy", hadoop_snappy), ("bzip2", bz2.compress)):
        (tmp_path / name).write_bytes(pack(frame(PAYLOADS[0])))
        assert tfr.count(tmp_path / name, compression=name) == 1
    with pytest.raises(ValueError, match="compression"):
        tfr.RecordWriter(tmp_path / "new", compression="bzip2")


@CODECS
def test_every_cut_is_reported(tmp_path, pack):
    whole = pack(b"".join(map(frame, PAYLOADS[:3])))
    # Hadoop's last, empty block is optional.
    for size in set(range(1, len(whole))) - {len(whole) - 4 if pack is hadoop_snappy else 0}:
        (tmp_path / "a").write_bytes(whole[:size])
        with pytest.raises(tfr.CorruptRecordError):
            tfr.count(tmp_path / "a")


@CODECS
@pytest.mark.parametrize(
    "damage", [lambda tail: b"\xff" * 50 + tail[50:], lambda tail: bytes(len(tail)), lambda _: b""]
)
def test_damage_is_reported_and_what_came_before_is_kept(tmp_path, pack, damage):
    whole, path = pack(STREAM), tmp_path / "a"
    path.write_bytes(whole[:400_000] + damage(whole[400_000:]))
    with pytest.raises(tfr.CorruptRecordError):
        tfr.count(path)
    losses = []
    kept = tfr.read_table(path, payload="raw", on_error="skip", on_problem=losses.append)["record"].to_pylist()
    assert losses and kept[:500] == PAYLOADS[:500] and set(kept) < set(PAYLOADS)


def test_blocks_that_were_wiped_are_not_empty_blocks(tmp_path):
    (tmp_path / "a").write_bytes(hadoop_snappy(frame(PAYLOADS[0])) + bytes(4096))
    with pytest.raises(tfr.CorruptRecordError, match="zero bytes"):
        tfr.count(tmp_path / "a")
