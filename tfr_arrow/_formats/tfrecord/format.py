"""TFRecord's entry in the registry of formats."""

from typing import Any

from tfr_arrow._core.decoder import RawDecoder
from tfr_arrow._core.formats import Format, Source
from tfr_arrow._core.framing import header_length
from tfr_arrow._core.options import ReadOptions, RecordKeywords
from tfr_arrow._core.outputs import Output
from tfr_arrow._formats.tfrecord.container import TFRecordContainer
from tfr_arrow._formats.tfrecord.identify import HEAD_BYTES, compression_of, is_tf_agents_spec, resembles_tfrecord
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import Listing
from tfr_arrow._storage.outputs import WriteResult


class TFRecord(Format):
    name, title = "tfrecord", "TFRecord"
    extension = r"\.(tfrecords?|tfrec|tfr|records?)([-.][^/]*)?/?$|tfevents[^/]*$"
    write_keywords = RecordKeywords
    holds_records = is_sequential = allows_empty_files = True

    def opens(self, file: DataFile, head: bytes, options: ReadOptions) -> bool:
        return header_length(head) is not None

    def resembles(self, file: DataFile, head: bytes) -> bool:
        return resembles_tfrecord(file, head) and not is_tf_agents_spec(file, head)

    def open(self, listing: Listing, options: ReadOptions) -> Source:
        return self.source(listing, TFRecordContainer(options), RawDecoder(), options)

    def output_class(self) -> type[Output]:
        from tfr_arrow._formats.tfrecord.output import TFRecordOutput

        return TFRecordOutput

    def compression_of(self, file: DataFile, options: ReadOptions) -> str:
        return compression_of(file.read(0, HEAD_BYTES), options.compression)

    def write_indexes(self, source: Source, dest: Any, overwrite: bool) -> WriteResult:
        from tfr_arrow._formats.tfrecord.index import write_indexes

        return write_indexes(source, dest, overwrite)
