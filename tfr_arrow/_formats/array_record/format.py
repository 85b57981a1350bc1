"""ArrayRecord as a format. Recognising a file needs only its first bytes, and not Google's package."""

from dataclasses import replace

from tfr_arrow._core.decoder import RawDecoder
from tfr_arrow._core.formats import Format, Source
from tfr_arrow._core.options import ReadOptions, RecordKeywords
from tfr_arrow._core.outputs import Output
from tfr_arrow._formats.array_record.index import compression_of, has_signature
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import Listing


class ArrayRecord(Format):
    name, title, extension = "array_record", "ArrayRecord", r"\.array_?records?(-[^/.]*)?/?$"
    write_keywords = RecordKeywords
    holds_records = True

    def opens(self, file: DataFile, head: bytes, options: ReadOptions) -> bool:
        return has_signature(head)

    def resembles(self, file: DataFile, head: bytes) -> bool:
        return has_signature(head)

    def open(self, listing: Listing, options: ReadOptions) -> Source:
        from tfr_arrow._formats.array_record.container import ArrayRecordContainer

        if options.compression not in ("auto", "none"):
            raise ValueError("an ArrayRecord file says how it is compressed; leave the input's compression out")
        container = ArrayRecordContainer(options)
        source = self.source(listing, container, RawDecoder(), options)
        if options.on_error == "skip":  # Then a read may give fewer records than the index lists.
            return source
        counts = container.counts(listing.files)
        # Where a manifest claims another count, the files must be read, since that is what reports it.
        if any(sum(counts.get(file.number, 0) for file in files) != records for _, files, records in listing.claims):
            return source
        return replace(source, known_counts=counts)

    def output_class(self) -> type[Output]:
        from tfr_arrow._formats.array_record.output import ArrayRecordOutput

        return ArrayRecordOutput

    def compression_of(self, file: DataFile, options: ReadOptions) -> str:
        return compression_of(file)
