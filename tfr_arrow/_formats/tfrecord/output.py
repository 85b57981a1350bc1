"""Name TFRecord files, and write records to them, compressing on all cores."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, Self

from tfr_arrow._core.outputs import Files, Sink, map_files
from tfr_arrow._formats.records import RecordOutput
from tfr_arrow._payloads.framed import Framed
from tfr_arrow._storage.compress import SUFFIXES, Compressor, compression_by_name, in_blocks
from tfr_arrow._storage.destinations import Destination


class TFRecordOutput(RecordOutput):
    suffix = ".tfrecord"

    def checked(self, dest: Destination) -> Self:
        options = self.options.changed(compression=self.options.compression or compression_by_name(dest.path))
        Compressor(options.compression, options.compression_level)
        return RecordOutput.checked(replace(self, options=options), dest)

    @property
    def part_suffix(self) -> str:
        return self.suffix + SUFFIXES[self.options.compression]

    @property
    def suffix_pattern(self) -> str:
        return r"\.tfrecord(\.gz|\.zz|\.zst)?"

    @property
    def is_numbered_before_extension(self) -> bool:
        return compression_by_name(self.name) != "none"

    def write_records(self, files: Files[Framed], sink: Sink) -> None:
        compressor = Compressor(self.options.compression, self.options.compression_level)
        contents = ((part, (records.content for records in own)) for part, own in files)
        if compressor.compression == "none":
            _write(contents, sink)
            return
        blocks = ((part, in_blocks(content)) for part, content in contents)
        with closing(map_files(compressor.block, blocks, sink.threads)) as compressed:
            _write(((part, compressor.stream(own)) for part, own in compressed), sink)


def _write(files: Iterator[Any], sink: Sink) -> None:
    for part, content in files:
        with sink.store.create(part.path) as file:
            for piece in content:
                file.write(piece)
