"""TFRecord parts as Spark's programs expect them: in Hadoop's codecs, and with names that can be appended."""

import bz2
import struct
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from tfr_arrow._core.outputs import Files, Sink
from tfr_arrow._formats.records import RecordOutput
from tfr_arrow._formats.tfrecord.output import TFRecordOutput
from tfr_arrow._payloads.framed import Framed
from tfr_arrow._storage.compress import SNAPPY_BLOCK_BYTES, in_blocks
from tfr_arrow._storage.destinations import Destination

# Hadoop knows a file's codec only by its name.
HADOOP_SUFFIXES = {"zlib": ".deflate", "bzip2": ".bz2", "hadoop_snappy": ".snappy"}


def _hadoop_snappy(data: bytes) -> bytes:
    pieces = []
    for start in range(0, len(data), SNAPPY_BLOCK_BYTES):
        plain = data[start : start + SNAPPY_BLOCK_BYTES]
        packed = pa.compress(plain, "snappy", asbytes=True)
        pieces += [struct.pack(">II", len(plain), len(packed)), packed]
    return b"".join(pieces)


# TensorFlow cannot read these, so our other writers do not offer them. In both, blocks may simply follow each other.
HADOOP_ONLY = {"bzip2": bz2.compress, "hadoop_snappy": _hadoop_snappy}


@dataclass(frozen=True)
class SparkOutput(TFRecordOutput):
    """With a `first_number`, parts are numbered from there, and their names do not say how many there are."""

    first_number: int | None = None

    def checked(self, dest: Destination) -> Self:
        if self.options.compression not in HADOOP_ONLY:
            return super().checked(dest)
        if self.options.compression_level is not None:
            raise ValueError(f"with compression {self.options.compression!r}, compression_level must be left out")
        return RecordOutput.checked(self, dest)

    @property
    def part_suffix(self) -> str:
        suffix = HADOOP_SUFFIXES.get(self.options.compression)
        return self.suffix + suffix if suffix else super().part_suffix

    def file_name(self, number: int, count: int) -> str:
        if self.first_number is None:
            return super().file_name(number, count)
        return f"part-{self.first_number + number}{self.part_suffix}"

    def write_records(self, files: Files[Framed], sink: Sink) -> None:
        if not (compress := HADOOP_ONLY.get(self.options.compression)):
            return super().write_records(files, sink)
        for part, own in files:
            with sink.store.create(part.path) as file:
                for block in in_blocks(records.content for records in own):
                    file.write(compress(b"".join(block)))
