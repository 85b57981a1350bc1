"""Name TFRecord files, and write records to them, compressing on all cores."""

from dataclasses import replace
from typing import Self

from tfr_arrow._core.outputs import Files, Sink
from tfr_arrow._formats.compressed import write_compressed
from tfr_arrow._formats.records import RecordOutput
from tfr_arrow._payloads.framed import Framed
from tfr_arrow._storage.compress import SUFFIXES, Compressor, compression_by_name
from tfr_arrow._storage.destinations import Destination


class TFRecordOutput(RecordOutput):
    suffix = ".tfrecord"

    def checked(self, dest: Destination) -> Self:
        options = self.options.changed(compression=self.options.compression or compression_by_name(dest.path))
        Compressor(options.compression, options.compression_level)  # This checks the options.
        return RecordOutput.checked(replace(self, options=options), dest)

    @property
    def part_suffix(self) -> str:
        return self.suffix + SUFFIXES[self.options.compression]

    @property
    def suffix_pattern(self) -> str:
        return r"\.tfrecord(\.gz|\.zz|\.zst)?"

    @property
    def also_replaces(self) -> list[str]:
        """A folder's parts, ours or Spark's, may also be in one of Hadoop's codecs."""
        others = super().also_replaces
        return others if self.name else [rf"{part}(\.deflate|\.bz2|\.snappy)?" for part in (self.members, *others)]

    @property
    def is_numbered_before_extension(self) -> bool:
        return compression_by_name(self.name) != "none"

    def write_records(self, files: Files[Framed], sink: Sink) -> None:
        write_compressed(((part, (records.content for records in own)) for part, own in files), self.options, sink)
