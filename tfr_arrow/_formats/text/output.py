"""Write CSV and JSON Lines. Polars spells the values, on all cores, and each row travels on as its finished line."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from io import BytesIO
from itertools import chain
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.arrays import batch_of
from tfr_arrow._core.outputs import Files, Output, Sink, Writer
from tfr_arrow._core.polars_frames import to_frame
from tfr_arrow._core.types import has_dictionary
from tfr_arrow._formats.compressed import write_compressed
from tfr_arrow._formats.text.spelling import cannot_hold, check_type, spellable
from tfr_arrow._payloads.pieces import MANY_COLUMNS, sized_pieces
from tfr_arrow._storage.compress import SUFFIXES, Compressor, compression_by_name
from tfr_arrow._storage.destinations import Destination
from tfr_arrow.errors import SchemaError

LINE_FEED, QUOTE = b'\n"'
TEXT_BYTES_A_VALUE = 8


class _TextOutput(Output):
    def checked(self, dest: Destination) -> Self:
        # We cannot write bzip2. Naming it makes `Compressor` refuse, where plain text would get a misleading name.
        named = "bzip2" if dest.path.lower().endswith(".bz2") else compression_by_name(dest.path)
        options = self.options.changed(compression=self.options.compression or named)
        Compressor(options.compression, options.compression_level)  # This checks the options.
        return Output.checked(replace(self, options=options), dest)

    def file_name(self, number: int, count: int) -> str:
        return super().file_name(number, count) + ("" if self.name else SUFFIXES[self.options.compression])

    @property
    def suffix_pattern(self) -> str:
        return rf"{re.escape(self.suffix)}(\.gz|\.zz|\.zst)?"

    @property
    def stem_and_suffix(self) -> tuple[str, str]:
        """Readers know text by its extension, so a shard's number goes before that of a compressed file too."""
        stem, suffix = super().stem_and_suffix
        if suffix.count(".") == 1 and compression_by_name(self.name) != "none" and "." in stem:
            stem, _, extension = stem.rpartition(".")
            return stem, f".{extension}{suffix}"
        return stem, suffix


class CsvOutput(_TextOutput):
    suffix = ".csv"

    def writer(self, schema: pa.Schema, first: pa.RecordBatch | None, sink: Sink) -> Writer:
        return _CsvWriter(self, sink, schema)


class JsonLinesOutput(_TextOutput):
    suffix = ".jsonl"

    def writer(self, schema: pa.Schema, first: pa.RecordBatch | None, sink: Sink) -> Writer:
        return _JsonLinesWriter(self, sink, schema)


@dataclass
class _LineWriter(Writer):
    output: Output
    sink: Sink
    schema: pa.Schema

    encodes_in_threads = True
    is_json = False
    header = b""

    def __post_init__(self) -> None:
        names = self.schema.names
        if len(set(names)) < len(names):
            raise SchemaError(f"two columns are named {max(names, key=names.count)!r}; rename one")
        for field in self.schema:
            check_type(field.name, field.type, is_json=self.is_json)

    @abstractmethod
    def lines(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """The rows' text, and the position of each one's line feed."""

    def pieces(self, batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
        names = self.schema.names
        row_bytes = TEXT_BYTES_A_VALUE * len(names) + self.is_json * sum(map(len, names))
        with_dictionaries = [field.name for field in self.schema if has_dictionary(field.type)]
        # Above MANY_COLUMNS, nulls would be counted as free. In text they take as much room as values.
        return sized_pieces(batches, row_bytes, with_dictionaries, min(len(names), MANY_COLUMNS))

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        names = batch.schema.names
        arrays = [
            spellable(name, array, is_json=self.is_json) for name, array in zip(names, batch.columns, strict=True)
        ]
        schema = pa.schema(zip(names, (array.type for array in arrays), strict=True))
        text, ends = self.lines(batch_of(arrays, schema, len(batch)))
        buffers = [None, pa.py_buffer(np.concatenate([[0], ends + 1])), pa.py_buffer(text)]
        return pa.record_batch([pa.Array.from_buffers(pa.large_binary(), len(batch), buffers)], ["line"])

    def room(self, most_bytes: int) -> int:
        return most_bytes - len(self.header)

    def byte_bounds(self, batch: pa.RecordBatch) -> np.ndarray:
        lines = batch.column(0)
        return np.frombuffer(lines.buffers()[1], np.int64, len(lines) + 1, 8 * lines.offset)

    def write(self, files: Files[pa.RecordBatch]) -> None:
        def text_of(batch: pa.RecordBatch) -> memoryview:
            bounds = self.byte_bounds(batch)
            return memoryview(batch.column(0).buffers()[2])[bounds[0] : bounds[-1]]

        contents = ((part, chain([self.header], map(text_of, filter(len, batches)))) for part, batches in files)
        write_compressed(contents, self.output.options, self.sink)


class _CsvWriter(_LineWriter):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.separator = "\t" if re.search(r"(?i)\.tsv(\.\w+)?$", self.output.name) else ","
        if "" in self.schema.names[1:]:
            raise cannot_hold("", "a column with no name", "rename it", is_json=False)
        if self.schema.names:
            self.header = f"{self.separator.join(map(_quoted, self.schema.names))}\n".encode()

    def lines(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        file = BytesIO()
        self._without_empty_rows(batch).write_csv(file, include_header=False, separator=self.separator)
        text = np.frombuffer(file.getbuffer(), np.uint8)
        ends = np.flatnonzero(text == LINE_FEED)
        if len(ends) > len(batch):  # A line feed after an odd number of quotes is inside a value.
            ends = ends[np.searchsorted(np.flatnonzero(text == QUOTE), ends) % 2 == 0]
        return text, ends

    def _without_empty_rows(self, batch: pa.RecordBatch) -> pl.DataFrame:
        """Readers pass over empty rows. So a row of nulls gets `""` in a column of numbers, where that is a null."""
        frame = to_frame(batch)
        if not batch.num_columns:
            raise SchemaError("CSV cannot hold rows that have no columns")
        if not all(column.null_count for column in batch.columns):
            return frame
        is_empty = pl.Series(reduce(pc.and_, map(pc.is_null, batch.columns)))
        if not is_empty.any():
            return frame
        for index, column in enumerate(frame):
            if column.dtype.is_numeric() or column.dtype == pl.Boolean:
                return frame.replace_column(index, column.cast(pl.String).set(is_empty, ""))
        what = "a row of only nulls, unless a column has numbers"
        raise cannot_hold(frame.columns[0], what, "filter such rows out, or write JSON Lines", is_json=False)


class _JsonLinesWriter(_LineWriter):
    is_json = True

    def lines(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        file = BytesIO()
        if batch.num_columns:
            to_frame(batch).write_ndjson(file)
        else:
            file.write(b"{}\n" * len(batch))
        text = np.frombuffer(file.getbuffer(), np.uint8)
        return text, np.flatnonzero(text == LINE_FEED)


def _quoted(name: str) -> str:
    """A name that holds any usual separator is quoted, so that no reader takes that one for the file's own."""
    return name if re.fullmatch(r'[^,;\t|"\r\n\ufeff]+', name) else '"' + name.replace('"', '""') + '"'
