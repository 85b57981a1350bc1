"""CSV and JSON Lines as formats. Text has no signature, so they are known by their names."""

import re

from tfr_arrow._core.formats import Format, Source
from tfr_arrow._core.options import CsvKeywords, FileKeywords, ReadOptions, TextKeywords
from tfr_arrow._core.outputs import Output
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import Listing

# What may follow the extension: the number of a shard, and a compression.
ENDING = r"(-[0-9]+-of-[0-9]+)?(\.(gz|gzip|zz|zlib|zst|zstd|bz2))?/?$"


class _Text(Format):
    write_keywords = FileKeywords

    def opens(self, file: DataFile, head: bytes, options: ReadOptions) -> bool:
        return re.search(self.extension, file.path, re.IGNORECASE) is not None

    def resembles(self, file: DataFile, head: bytes) -> bool:
        """Beside other data, text is a sidecar file. The listing takes it only where there is nothing else."""
        return False

    def compression_of(self, file: DataFile, options: ReadOptions) -> str:
        from tfr_arrow._formats.text.blocks import compression_of

        return compression_of(file)


class Csv(_Text):
    name, title, extension = "csv", "CSV", rf"\.[ct]sv{ENDING}"
    read_keywords = CsvKeywords

    def opens(self, file: DataFile, head: bytes, options: ReadOptions) -> bool:
        return options.separator is not None or super().opens(file, head, options)

    def open(self, listing: Listing, options: ReadOptions) -> Source:
        from tfr_arrow._formats.text.csv_reading import open_csv

        return open_csv(self, listing, options)

    def output_class(self) -> type[Output]:
        from tfr_arrow._formats.text.output import CsvOutput

        return CsvOutput


class JsonLines(_Text):
    name, title, extension = "jsonl", "JSON Lines", rf"\.(jsonl|ndjson){ENDING}"
    read_keywords = TextKeywords

    def opens(self, file: DataFile, head: bytes, options: ReadOptions) -> bool:
        """Spark and others name theirs `.json`, and a pipe has no name."""
        is_json = re.search(rf"\.json{ENDING}", file.path, re.IGNORECASE) or re.match(rb'\{"[^\0-\x08]+$', head)
        return bool(is_json) or super().opens(file, head, options)

    def open(self, listing: Listing, options: ReadOptions) -> Source:
        from tfr_arrow._formats.text.json_reading import open_json_lines

        return open_json_lines(self, listing, options)

    def output_class(self) -> type[Output]:
        from tfr_arrow._formats.text.output import JsonLinesOutput

        return JsonLinesOutput
