"""Write any format that holds serialized records. Rows become Examples, and raw records stay as they are."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfr_arrow._core.outputs import Files, Output, Sink, Writer
from tfr_arrow._kernels.example.tape import STEPS
from tfr_arrow._payloads.example.encoder import ExampleEncoder
from tfr_arrow._payloads.example.leaves import unstorable
from tfr_arrow._payloads.framed import Framed
from tfr_arrow._payloads.origins import RawEncoder, without_raw_mark, writes_raw
from tfr_arrow._payloads.pieces import sized_pieces
from tfr_arrow._storage.patterns import shard_name

LARGE_OPENING_BYTES = 64 << 10


class RecordOutput(Output):
    """A subclass has only to put finished records into files."""

    holds_records = True

    @abstractmethod
    def write_records(self, files: Files[Framed], sink: Sink) -> None: ...

    def writer(self, schema: pa.Schema, first: pa.RecordBatch | None, sink: Sink) -> Writer:
        options = self.options
        if writes_raw(schema, options):
            return EncodingWriter(self, sink, b"", RawEncoder.of(schema, options.partition_by), [], len(schema))
        encoder = ExampleEncoder.of(without_raw_mark(schema), first, options.feature_lists, options.plain)
        with_dictionaries = []
        for name, hint in encoder.hints.columns.items():
            if options.payload == "example" and any(leaf.key[0] == STEPS for leaf in hint.leaves):
                raise unstorable(name, "it needs a feature list, which payload='example' rules out")
            with_dictionaries += [name] * any(leaf.dictionary is not None for leaf in hint.leaves)
        return EncodingWriter(self, sink, encoder.opening, encoder, with_dictionaries, len(schema))

    def copier(self, opening: bytes, sink: Sink) -> Writer:
        return CopyingWriter(self, sink, opening)

    def file_name(self, number: int, count: int) -> str:
        """A part's name includes the count, so that readers notice a missing part."""
        return super().file_name(number, count) if self.name else shard_name("part", number, count, self.part_suffix)

    @property
    def part_suffix(self) -> str:
        return self.suffix

    @property
    def is_numbered_before_extension(self) -> bool:
        return False


@dataclass
class CopyingWriter(Writer):
    """Writes framed records. `opening` is the annex's schema, which is appended to each file's first record."""

    output: RecordOutput
    sink: Sink
    opening: bytes

    def room(self, most_bytes: int) -> int:
        if self.output.options.compression not in (None, "none"):  # Compression can add a little.
            most_bytes -= most_bytes // 256 + 64
        if len(self.opening) > max(most_bytes, LARGE_OPENING_BYTES):  # Every row would need its own file.
            raise ValueError(
                f"the schema and its categories take {len(self.opening):,} bytes in each file; raise "
                "max_bytes_per_file, or cast the dictionary columns to the type of their values"
            )
        return most_bytes - len(self.opening)

    def byte_bounds(self, batch: pa.RecordBatch) -> np.ndarray:
        return Framed.of_batch(batch).bounds

    def write(self, files: Files[pa.RecordBatch]) -> None:
        self.output.write_records(((part, self._with_opening(batches)) for part, batches in files), self.sink)

    def _with_opening(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Framed]:
        records = map(Framed.of_batch, batches)
        if self.opening and (first := next(records, None)):
            yield first.first_with(self.opening)
            yield first.slice(1, len(first))
            del first
        yield from records


@dataclass
class EncodingWriter(CopyingWriter):
    encoder: ExampleEncoder | RawEncoder
    with_dictionaries: list[str]
    columns: int

    encodes_in_threads = True

    def pieces(self, batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
        return sized_pieces(batches, self.encoder.row_bytes, self.with_dictionaries, self.columns)

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return self.encoder.encode(batch).to_batch()
