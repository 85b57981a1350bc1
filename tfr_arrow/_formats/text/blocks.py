"""Cut text files, plain or compressed, into blocks of whole rows that threads can parse side by side."""

import codecs
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.formats import Container
from tfr_arrow._core.options import ReadOptions, require_at_least
from tfr_arrow._core.records import Chunk, Read, Split, as_read
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._formats.columnar.reading import BatchRows
from tfr_arrow._storage.compress import compression_by_name
from tfr_arrow._storage.decompress import Inflater, compression_by_magic
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import CorruptRecordError, SchemaError, TFRecordError

TEXT_HEAD_BYTES = 256 << 10
LINE_BREAK = re.compile(rb"\r\n?|\n")


class Block(NamedTuple):
    """Whole rows in UTF-8. `line` is the number of the first line, counting from 1."""

    text: bytes
    path: str
    line: int

    def line_at(self, position: int) -> int:
        return self.line + count_lines(self.text, position)


class Parsed(NamedTuple):
    """`problems` are rows that were left out. `conflicts` are columns that no one type holds, which are null here."""

    batch: pa.RecordBatch
    problems: Sequence[TFRecordError] = ()
    conflicts: Mapping[str, SchemaError] = {}


@dataclass(slots=True)
class TextRows(BatchRows):
    line: int
    conflicts: Mapping[str, SchemaError]


class Parser(ABC):
    """Parses one file, whose rows begin after `header_bytes`."""

    header_bytes = 0

    @abstractmethod
    def last_row_end(self, block: Block, *, is_last: bool) -> int:
        """The position of the line break that ends the last whole row, or 0."""

    @abstractmethod
    def parse(self, block: Block) -> Parsed: ...


@dataclass(frozen=True)
class TextContainer(Container):
    options: ReadOptions

    def __post_init__(self) -> None:
        require_at_least(0, "skip_rows", self.options.skip_rows)
        try:
            "".encode(self.options.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"unknown encoding {self.options.encoding!r}; try 'cp1252' or 'utf-16'") from None

    @abstractmethod
    def parser(self, head: Block, *, is_whole: bool) -> Parser:
        """`head` is the start of a file, and may end within a row unless it `is_whole`."""

    def with_options(self, options: ReadOptions) -> Container:
        return replace(self, options=options)

    def streams(self, splits: Iterable[Split], chunk_bytes: int, columns: Columns) -> Iterator[Iterator[Read]]:
        return (self._reads(file, chunk_bytes) for file, start, stop in splits if start < stop or not file.size)

    def _reads(self, file: DataFile, chunk_bytes: int) -> Iterator[Read]:
        start = stored = 0
        try:
            with closing(_Text(file, self.options.encoding)) as text:
                for parser, block in self._blocks(text, chunk_bytes):
                    yield partial(_chunk, parser, block, file, start, text.stored - stored)
                    start, stored = start + len(block.text), text.stored
        except CorruptRecordError as error:
            lost = "; the rest of the file is lost" * (self.options.on_error == "skip")
            parsed = Parsed(pa.record_batch([]), [type(error)(error.reason + lost, file.path)])
            yield as_read(_chunk_of(parsed, Block(b"", file.path, 0), file, start, file.size - stored))

    def _blocks(self, text: "_Text", size: int) -> Iterator[tuple[Parser, Block]]:
        """Blocks of about `size` bytes. The line break between two blocks belongs to the later one."""
        for _ in range(self.options.skip_rows):
            if text.ends_within(0):
                break
            text.drop(text.first_line_bytes())
        head = text.peek(text.first_line_bytes() + TEXT_HEAD_BYTES)
        parser = self.parser(head, is_whole=text.ends_within(len(head.text)))
        text.drop(parser.header_bytes)
        wanted = size
        while True:
            block = text.peek(wanted)
            is_last = text.ends_within(wanted)
            end = parser.last_row_end(block._replace(text=block.text + b"\n") if is_last else block, is_last=is_last)
            if is_last:
                yield parser, block
                return
            if end:
                yield parser, block._replace(text=block.text[:end])
                text.drop(end)
            elif wanted >= self.options.max_record_bytes:
                raise CorruptRecordError(f"the row after line {block.line:,} does not end within {wanted:,} bytes")
            wanted = size if end else min(2 * wanted, self.options.max_record_bytes)


class _Text:
    """A file's text as UTF-8, from a place that moves forward. `stored` counts the file's bytes that have been read."""

    def __init__(self, file: DataFile, encoding: str | None) -> None:
        self.stored, self._line, self._held, self._has_ended = 0, 1, bytearray(), False
        self._file, self._encoding = file, encoding or "utf-8"
        self._is_utf8 = codecs.lookup(self._encoding).name == "utf-8"
        self._pieces = self._decoded()
        if self._is_utf8 and self.peek(len(codecs.BOM_UTF8)).text == codecs.BOM_UTF8:
            self.drop(len(codecs.BOM_UTF8))

    def peek(self, size: int) -> Block:
        while len(self._held) <= size and not self._has_ended:
            piece = next(self._pieces, None)
            self._held += piece or b""
            self._has_ended = piece is None
        return Block(bytes(memoryview(self._held)[:size]), self._file.path, self._line)

    def ends_within(self, size: int) -> bool:
        return self._has_ended and len(self._held) <= size

    def first_line_bytes(self) -> int:
        size = 256
        while True:
            text = self.peek(size).text
            found = LINE_BREAK.search(text)
            if self.ends_within(size) or (found and found.end() < size):
                return found.end() if found else len(text)
            size *= 2

    def drop(self, size: int) -> None:
        self._line += count_lines(self._held, size)
        del self._held[:size]

    def close(self) -> None:
        self._pieces.close()

    def _decoded(self) -> Generator[bytes | bytearray, None, None]:
        decoder = codecs.getincrementaldecoder(self._encoding)()
        try:
            for piece in self._inflated():
                text = decoder.decode(piece)  # UTF-8 is decoded only to check it.
                yield piece if self._is_utf8 else text.encode()
            yield decoder.decode(b"", final=True).encode()
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            line = self._line + count_lines(self._held + before, len(self._held) + len(before))
            reason = f"line {line:,} is not {self._encoding} text; name its encoding= (--encoding), such as "
            raise TFRecordError(f"{reason}'cp1252' or 'utf-16'{self._file.way_around()}", self._file.path) from None

    def _inflated(self) -> Iterator[bytes | bytearray]:
        compression = compression_of(self._file)
        inflater = None if compression == "none" else Inflater(compression)
        with self._file.reader() as read_into:
            while self.stored < self._file.size:
                piece = bytearray(min(max(self.stored, TEXT_HEAD_BYTES), CHUNK_BYTES, self._file.size - self.stored))
                read_into(self.stored, piece)
                self.stored += len(piece)
                yield from inflater.feed(bytes(piece)) if inflater else [piece]
        if inflater and (error := inflater.unfinished()):
            raise error


def compression_of(file: DataFile) -> str:
    """Text can start as a zlib stream does, so that one needs its extension too."""
    found = compression_by_magic(file.read(0, 16)) or "none"
    return "none" if found == "zlib" and compression_by_name(file.path) != "zlib" else found


def count_lines(text: bytes | bytearray, end: int) -> int:
    """The line breaks before `end`. Carriage returns count only in text that has no line feeds."""
    return text.count(b"\n" if b"\n" in text else b"\r", 0, end)


def _chunk(parser: Parser, block: Block, file: DataFile, start: int, stored_bytes: int) -> Chunk:
    return _chunk_of(parser.parse(block), block, file, start, stored_bytes)


def _chunk_of(parsed: Parsed, block: Block, file: DataFile, start: int, stored_bytes: int) -> Chunk:
    count = len(parsed.batch)
    numbers, file_numbers = np.arange(count), np.broadcast_to(file.number, count)
    rows = TextRows(
        {file.number: file}, file_numbers, numbers, numbers + start, parsed.batch, block.line, parsed.conflicts
    )
    end = start + len(block.text)
    return Chunk(rows, [(file, count)], start, end, stored_bytes, skipped=list(parsed.problems), opens_split=not start)
